//! Appending, reading back, and outliving the daemon.

use std::fs;
use std::io::Write;
use std::sync::atomic::AtomicBool;

use nix::sys::signal::Signal;

use crate::fixture::*;

#[test]
fn files_grow_and_never_change() {
    let s = scratch!();
    s.mount("");
    s.sh("echo one >> m/log; echo two >> m/log; mkdir m/dir; mv m/log m/dir/log; chmod 640 m/dir/log; touch -d @1234567890.5 m/dir/log");
    s.fails("echo oops > m/dir/log", "Operation not permitted");
    let look = "cat m/dir/log; stat -c '%i %a %s %.1Y %u' m/dir/log; ls -A m";
    let before = s.sh(look);
    assert!(
        before.starts_with("one\ntwo\n")
            && before.contains(" 640 8 1234567890.5 ")
            && before.ends_with(".bookie\ndir"),
        "{before}"
    );
    s.unmount();
    s.mount("");
    assert_eq!(s.sh(look), before);
}

#[test]
fn an_unlinked_file_lasts_until_its_last_close() {
    let s = scratch!();
    s.mount("");
    assert_eq!(
        s.sh("exec 3>>m/f 4<m/f; echo a >&3; rm m/f; echo b >&3; cat <&4; stat -Lc %h /dev/fd/4; ls m"),
        "a\nb\n0"
    );
    wait_for("the ledger to go", || s.status()["ledgers"] == 0);
    let held = s.appender("m/g", 0);
    s.sh("rm m/g");
    s.kill_daemon();
    drop(held);
    s.mount("");
    assert_eq!(s.status()["ledgers"], 0);
}

#[test]
fn eight_processes_append_whole_lines_while_two_readers_follow() {
    let s = scratch!();
    s.mount("checkpoint-interval=50ms");
    s.sh(": >> m/log");
    let stop = AtomicBool::new(false);
    let path = s.path("m/log");
    let seen = std::thread::scope(|scope| {
        let readers = [(); 2].map(|()| scope.spawn(|| follow(&path, &stop)));
        let guard = Stop(&stop);
        s.sh(r#"x=$(printf 'x%.0s' {1..200})
            for w in {0..7}; do (for ((n = 0; n < 3000; n++)); do echo "$w $n ${x:0:n*37%200} end"; done >> m/log) & done; wait"#);
        drop(guard);
        readers.map(|reader| reader.join().unwrap())
    });
    let text = fs::read_to_string(&path).unwrap();
    assert_eq!((count_lines(&text), seen), ([3000; 8], [text.len() as u64; 2]));
}

#[test]
fn a_huge_file_and_many_small_ones_are_equal_after_a_remount() {
    let s = scratch!("root");
    s.mount("");
    let chunk = |index: u64| {
        [noise(index, 300_000), line(0, index).repeat(100_000).into_bytes()].concat()[..MIB as usize].to_vec()
    };
    let mut huge = s.appender("m/huge", 0);
    let mebibytes = s.rounds(rounds(500, 2048));
    for index in 0..mebibytes {
        huge.write_all(&chunk(index)).unwrap();
    }
    drop(huge);
    let small =
        |index: u64| (s.path(&format!("m/{}/{index}", index % 100)), noise(index, index as usize % 3000));
    s.sh("mkdir m/{0..99}");
    for (path, bytes) in (0..10_000).map(small) {
        fs::write(path, bytes).unwrap();
    }
    s.unmount();
    s.sh("rm -r store/index");
    s.mount("");
    let mut huge = fs::File::open(s.path("m/huge")).unwrap();
    let mut buffer = vec![0; MIB as usize];
    assert_eq!(huge.metadata().unwrap().len(), mebibytes * MIB);
    for index in 0..mebibytes {
        std::io::Read::read_exact(&mut huge, &mut buffer).unwrap();
        assert!(buffer == chunk(index), "MiB {index} differs");
    }
    assert!((0..10_000).map(small).all(|(path, bytes)| fs::read(path).unwrap() == bytes));
    assert_eq!(s.sh("find m -path m/.bookie -prune -o -type f -print | wc -l"), "10001");
}

#[test]
fn no_returned_write_is_lost_when_the_daemon_is_killed() {
    let s = scratch!();
    let mut returned = [0; 4];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..=s.rounds(100) {
        s.mount("journal-size=4MiB,write-cache=1MiB,entry-log-size=1MiB");
        let text = s.sh("touch m/0 m/1; cat m/0 m/1; echo .");
        let stored: [u64; 4] = count_lines(text.trim_end_matches('.'));
        // The write that was in flight may have landed too.
        assert!(
            (0..4).all(|w| (returned[w]..=returned[w] + 1).contains(&stored[w])),
            "{returned:?} returned, {stored:?} stored"
        );
        returned = std::thread::scope(|scope| {
            let writers = std::array::from_fn(|writer| {
                let mut file =
                    s.appender(&format!("m/{}", writer % 2), if writer == 3 { libc::O_DSYNC } else { 0 });
                scope.spawn(move || {
                    (stored[writer]..)
                        .find(|number| file.write_all(line(writer, *number).as_bytes()).is_err())
                        .unwrap()
                })
            });
            std::thread::sleep(std::time::Duration::from_micros(rng.u64(..20_000)));
            s.kill_daemon();
            writers.map(|writer| writer.join().unwrap())
        });
    }
    assert!(returned.iter().all(|count| *count > s.rounds(100)), "{returned:?}");
}

#[test]
fn a_signal_closes_the_store_cleanly() {
    let s = scratch!();
    for (round, signal) in [(1, Signal::SIGTERM), (2, Signal::SIGINT)] {
        let daemon = s.spawn("exec bookiefs mount store m --foreground 2>> stderr");
        wait_for("the mount", || s.path("m/.bookie/state").exists());
        assert_eq!(s.status()["bytes"]["live"].as_u64().unwrap() > 0, round == 2, "closing checkpoints");
        s.appender("m/log", 0).write_all(b"line\n").unwrap();
        let _busy = s.appender("m/log", 0);
        assert_eq!((s.finish(daemon, Some(signal)), s.is_mounted()), (Some(0), false));
        assert_eq!(s.sh("grep -c 'closed ' stderr"), round.to_string());
    }
}

#[test]
fn a_store_can_move_and_its_log_stays_bounded() {
    let s = scratch!();
    s.mount("");
    s.sh("for n in {1..2000}; do echo $n >> m/$n; (: > m/$n) 2>/dev/null || :; done");
    s.control(&"trust-clock\n".repeat(900));
    s.control(&"trust-clock\n".repeat(900));
    s.unmount();
    assert_eq!(s.sh("find store -name 'bookiefs.log*' -size -100k | wc -l"), "2");
    assert_eq!(
        s.sh(
            "mv store 'new, place'; bookiefs mount 'new, place' 'm 2'; cat 'm 2/7'; bookiefs unmount 'm 2/'"
        ),
        "7"
    );
}

#[test]
fn a_file_is_never_smaller_than_what_has_been_read_of_it() {
    let s = scratch!();
    s.mount("");
    let log = s.appender("m/log", libc::O_DSYNC);
    let stop = AtomicBool::new(false);
    let watch = |mut file: fs::File| {
        let mut read = 0;
        while !stop.load(std::sync::atomic::Ordering::Relaxed) {
            read += std::io::copy(&mut file, &mut std::io::sink()).unwrap();
            assert!(file.metadata().unwrap().len() >= read);
        }
    };
    std::thread::scope(|scope| {
        let _stop = Stop(&stop);
        for file in [(); 3].map(|()| fs::File::open(s.path("m/log")).unwrap()) {
            scope.spawn(move || watch(file));
        }
        for _ in 0..5000 {
            (&log).write_all(b"line\n").unwrap();
        }
    });
}
