//! Rolling beside: what writers, watchers and retention see.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::fixture::*;

/// Mounts with a rule that rolls `*.log` beside, and has these settings too.
fn mount_rolling(s: &Scratch, settings: &str) {
    s.mount_with_config(&format!("[[rule]]\npath = '*.log'\nroll-to = 'beside'\n{settings}"));
}

/// The rolled files in the order of their names, and then the live one.
fn all_parts(s: &Scratch) -> String {
    s.sh("cat m/app.log.* m/app.log") + "\n"
}

#[test]
fn the_full_file_keeps_its_inode_and_its_writers_go_on_in_a_new_one() {
    let s = scratch!("root");
    mount_rolling(&s, "roll-size = 10");
    let mut log = File::create(s.path("m/app.log")).unwrap();
    let inode = s.sh("chown 12:34 m/app.log; chmod 640 m/app.log; stat -c %i m/app.log");
    log.write_all(b"first part\n").unwrap();
    assert_eq!(fs::metadata(s.path("m/app.log")).unwrap().len(), 0);
    log.write_all(b"second\n").unwrap();

    let rolled = s.sh("cd m; ls app.log.* | grep -E '^app.log.[0-9]{8}-[0-9]{6}-000$'");
    assert_eq!(s.sh(&format!("stat -c '%i %u:%g %a %s' m/{rolled}")), format!("{inode} 12:34 640 11"));
    assert_eq!(s.sh("stat -c '%u:%g %a' m/app.log; cat m/app.log"), "12:34 640\nsecond");
    assert_eq!(
        s.sh("awk '$2 == \"rolled\" { print $7, $8 }' m/.bookie/ledgers"),
        format!("{rolled} app.log")
    );
    for change in ["echo x >>", ": >", "truncate -s 99"] {
        s.fails(&format!("{change} m/{rolled}"), "Operation not permitted");
    }

    s.sh(&format!("mkdir m/old; mv m/{rolled} m/old/; rm -r m/old"));
    log.write_all(b"3\n").unwrap();
    assert_eq!(log.metadata().unwrap().ino().to_string(), inode);
    assert_eq!(s.status()["retired_ledgers"], 0, "the writer keeps no deleted part");
    drop(log);
    assert_eq!(s.sh("cat m/app.log; bookiefs unmount m; bookiefs check store > /dev/null"), "second\n3");
}

#[test]
fn a_script_can_reopen_its_stderr_whatever_has_become_of_its_first_file() {
    let s = scratch!();
    mount_rolling(&s, "roll-size = 4\nroll-keep = 2");
    s.sh("for n in {101..106}; do echo $n >> /dev/stderr; done 2>> m/app.log");
    assert_eq!(s.sh("cat m/app.log*"), "105\n106");
}

#[test]
fn parts_of_a_stdio_writer_end_lines_and_are_near_the_size() {
    for (roll_to, parts) in [("beside", "m/app.log.*"), ("retired", "$(ls -v m/.bookie/retired/*)")] {
        let s = scratch!();
        s.mount_with_config(&format!(
            "[[rule]]\npath = '*.log'\nroll-size = '100KiB'\nroll-to = '{roll_to}'"
        ));
        let text: String = (0..10_000).map(|number| line(0, number)).collect();
        let mut log = File::create(s.path("m/app.log")).unwrap();
        for chunk in text.as_bytes().chunks(4096) {
            log.write_all(chunk).unwrap();
        }
        for size in s.sh(&format!("stat -c %s {parts}")).lines() {
            assert!((102_400..102_400 + 4400).contains(&size.parse().unwrap()), "{size}");
        }
        assert_eq!(s.sh(&format!("tail -qc 4 {parts} | sort -u")), "end");
        assert!(
            s.sh(&format!("cat {parts} m/app.log")) + "\n" == text
                && s.sh("bookiefs read m/app.log") + "\n" == text
        );
    }
}

#[test]
fn no_line_is_lost_doubled_or_torn_while_workers_are_killed() {
    let s = scratch!();
    mount_rolling(&s, "roll-size = '16KiB'");
    let stop = AtomicBool::new(false);
    let [shared, buffered] = ["m/app.log", "m/stdio.log"].map(|name| s.path(name));
    let write_until_stopped = |writer: usize, write: &mut dyn FnMut(&[u8])| {
        let numbers = (0..).take_while(|_| !stop.load(Ordering::Relaxed));
        numbers.map(|number| write(line(writer, number).as_bytes())).count() as u64
    };
    let open = |path| File::options().append(true).create(true).open(path).unwrap();
    let counts = std::thread::scope(|scope| {
        let writers = [
            scope.spawn(|| {
                let mut log = open(&shared);
                write_until_stopped(0, &mut |line| log.write_all(line).unwrap())
            }),
            scope.spawn(|| write_until_stopped(1, &mut |line| open(&shared).write_all(line).unwrap())),
            scope.spawn(|| {
                let mut log = BufWriter::with_capacity(1000, open(&buffered));
                write_until_stopped(0, &mut |line| {
                    for piece in line.chunks(7) {
                        log.write_all(piece).unwrap();
                    }
                })
            }),
        ];
        let guard = Stop(&stop);
        for _ in 0..s.rounds(30) {
            std::thread::sleep(std::time::Duration::from_millis(30));
            s.kill_worker();
        }
        drop(guard);
        writers.map(|writer| writer.join().unwrap())
    });
    assert_eq!(count_lines::<2>(&all_parts(&s)), counts[..2]);
    assert_eq!(count_lines(&(s.sh("cat m/stdio.log.* m/stdio.log") + "\n")), [counts[2]]);
    s.sh("bookiefs unmount m; bookiefs check store");
}

#[test]
fn inotify_reports_the_rename_the_new_file_and_later_appends() {
    let s = scratch!("inotifywait");
    mount_rolling(&s, "roll-size = 10");
    s.sh("mkdir m/d");
    let mut log = s.appender("m/d/app.log", 0);
    s.spawn("exec inotifywait -m -e move,create,modify --format '%e %f' m/d > heard 2> watching");
    wait_for("the watch", || s.sh("cat watching || :").contains("established"));
    let heard = || s.sh("sed 's/[0-9-]*$//' heard");
    log.write_all(b"first part\n").unwrap();
    wait_for("the roll", || {
        heard().ends_with("MOVED_FROM app.log\nMOVED_TO app.log.\nCREATE app.log\nMODIFY app.log")
    });

    // The notifier's death costs nothing but a moment.
    s.sh(&format!("kill -9 $(pgrep -P {})", s.pid("worker")));
    s.spawn("exec inotifywait -m -e modify --format %e m/d/app.log > heard_of_file 2> watching_file");
    wait_for("the watch", || s.sh("cat watching_file || :").contains("established"));
    log.write_all(b"more\n").unwrap();
    wait_for("the append", || s.sh("cat heard_of_file") == "MODIFY");
    assert_eq!(s.sh("cat m/d/app.log.* m/d/app.log; ls m/d | wc -l"), "first part\nmore\n2");
}

#[test]
fn the_notifier_is_not_led_out_of_the_mount() {
    let s = scratch!("root", "inotifywait");
    mount_rolling(&s, "roll-size = 5");
    s.sh("mkdir m/d m/e outside; touch -d 2001-01-01 outside/app.log outside");
    let [mut hidden, mut canary] = ["m/d/app.log", "m/e/app.log"].map(|name| s.appender(name, 0));
    s.sh("mount --bind outside m/d");
    s.spawn("exec inotifywait -m -e create m/e > heard 2> watching");
    wait_for("the watch", || s.sh("cat watching || :").contains("established"));
    for round in 1..=2 {
        hidden.write_all(b"a part\n").unwrap();
        canary.write_all(b"a part\n").unwrap();
        wait_for("the later notice", || s.sh("wc -l < heard") == round.to_string());
    }
    assert_eq!(
        s.sh("find outside -newermt 2002-01-01; ls outside; umount m/d; ls m/d | wc -l"),
        "app.log\n3"
    );
}

#[test]
fn retention_treats_rolled_files_as_retired_ledgers() {
    let s = scratch!();
    s.mount_with_config(
        "[[rule]]\npath = '*.log'\nroll-to = 'beside'\nroll-size = 1
         [[rule]]\npath = '{counted,read,young}.log'\nroll-keep = 2
         [[rule]]\npath = 'young.log'\nmin-age = '1h'
         [[rule]]\npath = 'aged.log'\nretired-max-age = '100ms'",
    );
    s.sh("touch m/read.log; bookiefs read m/read.log --cursor c; for n in {1..5}; do echo $n | tee -a m/{counted,read,young,aged}.log; done");
    assert_eq!(s.sh("cat m/counted.log*"), "4\n5");
    wait_for("retention", || s.sh("cd m; echo aged*") == "aged.log");
    s.fails("rm m/young.log.*", "Operation not permitted");
    assert_eq!(s.sh("cat m/young.log* | wc -l; bookiefs read m/read.log --cursor c | wc -l"), "5\n5");
    wait_for("the parts that were read to go", || s.sh("cat m/read.log* 2> /dev/null || :") == "4\n5");
    assert!(s.report("events").contains("beyond roll-keep=2"));
}

#[test]
fn a_rolled_file_that_was_moved_or_linked_is_under_the_rules_of_its_new_name_too() {
    let s = scratch!();
    s.mount_with_config("[[rule]]\npath = '*.log'\nroll-to = 'beside'\nroll-size = 1\nroll-keep = 2");
    s.sh(
        "cd m; mkdir saved; echo 1 >> a.log; mv a.log.* saved/moved; echo 2 >> a.log; ln a.log.* saved/linked
          for n in {3..7}; do echo $n >> a.log; done",
    );
    assert_eq!(
        s.sh("cat m/saved/{moved,linked}; bookiefs read --by-name m/a.log 2> /dev/null | xargs"),
        "1\n2\n1 2 6 7"
    );
}

#[test]
fn a_roll_that_cannot_be_made_costs_no_append_and_says_why() {
    let s = scratch!();
    s.mount_with_config("[[rule]]\npath = '*'\nroll-to = 'beside'\nroll-size = 1");
    s.sh("touch m/linked; ln m/linked m/other; now=$(date +%s)
          for second in $(seq $now $((now + 30))); do touch m/taken.$(date -ud @$second +%Y%m%d-%H%M%S)-0{00..15}; done");
    for (name, why) in
        [("$(printf %0240d 0)", "over 255 bytes"), ("linked", "several names"), ("taken", "are taken")]
    {
        assert_eq!(
            s.sh(&format!("echo one >> m/{name}; printf 'two\\nthr' >> m/{name}; cat m/{name}")),
            "one\ntwo\nthr"
        );
        assert!(s.report("events").contains(why), "{}", s.report("events"));
    }
    s.sh("seq 100000 | gzip > m/old.gz; gzip -t m/old.gz");
    assert_eq!(s.status()["retired_ledgers"], 0);
}

#[test]
fn bad_settings_for_rolls_are_refused_by_name() {
    let s = scratch!();
    for (setting, why) in [
        ("roll-to = 'next'", "roll-to=\"next\" is not one of retired, beside"),
        ("roll-keep = 0", "roll-keep=\"0\" would delete each part"),
        ("roll-keep = '7d'", "roll-keep=\"7d\" is not a number of parts"),
    ] {
        fs::write(s.path("config.toml"), format!("[[rule]]\npath = '*.log'\n{setting}")).unwrap();
        s.fails("bookiefs mount store m --config config.toml", why);
    }
}

#[test]
fn a_file_that_is_renamed_onto_a_log_just_after_its_roll_never_shows_under_the_rolled_name() {
    let s = scratch!();
    s.mount_with_config("[[rule]]\npath = 'log'\nroll-size = 2\nroll-to = 'beside'");
    for round in 0..20 {
        let dir = s.path(&format!("m/{round}"));
        std::fs::create_dir(&dir).unwrap();
        std::fs::write(dir.join("other"), "other").unwrap();
        std::fs::write(dir.join("log"), "rolled\n").unwrap();
        std::fs::rename(dir.join("other"), dir.join("log")).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(120));
        // A listing would have the kernel look at the name again.
        let rolled = s.sh(&format!("grep -o '{round}/log\\.[^ ]*' m/.bookie/ledgers | tail -n 1"));
        assert_eq!(std::fs::read_to_string(s.path("m").join(rolled)).unwrap(), "rolled\n");
    }
}
