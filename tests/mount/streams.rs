//! Ledgers as streams: `info`, `read`, cursors, `seal` and `fence`.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::fixture::*;

fn json(s: &Scratch, command: &str) -> Vec<Value> {
    serde_json::Deserializer::from_str(&s.sh(&format!("bookiefs {command} --json")))
        .into_iter()
        .map(Result::unwrap)
        .collect()
}

#[test]
fn entries_are_found_by_id_and_time_across_retired_ledgers() {
    let s = scratch!();
    s.mount_with_config("[[rule]]\npath = 'log'\nroll-size = '300KiB'");
    let mut log = s.appender("m/log", 0);
    for number in 0..9000 {
        log.write_all(line(0, number).as_bytes()).unwrap();
        if number % 700 == 0 {
            s.control("checkpoint");
        }
    }
    let all = json(&s, "read m/log");
    let info = &json(&s, "info m/log")[0];
    assert!(
        all.len() == 9000 && (0..).zip(&all).all(|(id, it)| it["entry"] == id && it["data"] == line(0, id))
    );
    assert_eq!((info["earlier"].as_array().unwrap().len(), &info["last_confirmed_entry"]), (3, &8999.into()));
    assert_eq!((&info["ledger"], &info["earlier"][0]["ledger"]), (&all[8999]["ledger"], &all[0]["ledger"]));
    for first in (0..8000).step_by(613) {
        assert_eq!(
            s.sh(&format!("bookiefs read m/log --from-entry {first} | head -1")) + "\n",
            line(0, first as u64)
        );
        let [since, until] = [first, first + 900].map(|id| all[id]["time"].as_str().unwrap());
        let expected: Vec<_> = all
            .iter()
            .filter(|it| (since..=until).contains(&it["time"].as_str().unwrap()))
            .cloned()
            .collect();
        assert!(json(&s, &format!("read m/log --since {since} --until {until}")) == expected);
    }
    assert_eq!(
        s.sh("bookiefs read m/log --since '1h ago' | wc -l; bookiefs read m/log --until yesterday | wc -l"),
        "9000\n0"
    );
    s.fails("bookiefs read m/log --since soon", "15m ago");
    s.fails("bookiefs info config.toml", "is not a ledger");
    s.fails("bookiefs info m/.bookie/state", "is not a ledger");
}

#[test]
fn large_and_binary_entries_come_whole() {
    let s = scratch!();
    s.mount("");
    s.sh(r"printf '\xff\0' >> m/f; head -c 700k /dev/urandom > big; dd if=big of=m/f bs=1M oflag=append conv=notrunc; bookiefs read m/f | cmp - m/f");
    let entries = json(&s, "read m/f");
    assert_eq!(
        (entries.len(), &entries[0]["encoding"], &entries[0]["data"]),
        (2, &"base64".into(), &"/wA=".into())
    );
}

#[test]
fn a_waiting_reader_is_woken_confirms_what_it_gets_and_ends_at_the_seal() {
    let s = scratch!();
    s.mount("sync-interval=1h");
    s.sh("echo 0 >> m/log");
    assert_eq!(json(&s, "info m/log")[0]["last_confirmed_entry"], Value::Null);
    let reader = s.spawn("exec bookiefs read m/log --follow > out");
    for (number, before) in [(1, ":"), (2, "bookiefs retire m/log"), (3, "bookiefs restart m"), (4, ":")] {
        s.sh(&format!("{before}; echo {number} >> m/log"));
        wait_for("the reader", || s.sh("tail -1 out") == number.to_string());
        assert_eq!(json(&s, "info m/log")[0]["last_confirmed_entry"], number);
    }
    assert_eq!(s.sh("bookiefs read m/log --follow 2>&1 | head -1"), "0", "a closed pipe ends it quietly");
    s.sh("bookiefs seal m/log");
    assert_eq!((s.finish(reader, None), s.sh("xargs < out").as_str()), (Some(0), "0 1 2 3 4"));
}

#[test]
fn a_consumer_killed_a_hundred_times_misses_no_entry() {
    let s = scratch!();
    s.mount_with_config("retired-max-age = '10ms'\n[[rule]]\npath = 'log'\nroll-size = '20KiB'");
    let mut log = s.appender("m/log", 0);
    let stop = AtomicBool::new(false);
    let mut rng = fastrand::Rng::with_seed(1);
    s.sh("bookiefs read m/log --cursor c");
    let written = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let write = |number| {
                log.write_all(line(0, number).as_bytes())
                    .map(|()| std::thread::sleep(Duration::from_micros(50)))
            };
            (0..).take_while(|_| !stop.load(Ordering::Relaxed)).map(write).map(Result::unwrap).count()
        });
        let guard = Stop(&stop);
        for round in 0..100 {
            let consumer =
                s.spawn("echo >> out; exec bookiefs read m/log --cursor c --follow >> out 2>> errors");
            std::thread::sleep(Duration::from_millis(rng.u64(..40)));
            if round % 5 == 0 {
                s.kill_worker();
            }
            assert_eq!(s.finish(consumer, Some(Signal::SIGKILL)), None);
        }
        drop(guard);
        writer.join().unwrap()
    });
    let seen = s.sh("echo >> out; bookiefs read m/log --cursor c >> out; cat errors; grep '^0 .* end$' out | sort -un -k2") + "\n";
    assert_eq!(count_lines(&seen), [written as u64]);
    wait_for("retention to delete what was read", || s.status()["retired_ledgers"] == 0);
}

#[test]
fn acknowledgements_leave_holes_that_outlast_crashes_renames_and_a_full_disk() {
    let s = scratch!();
    s.mount("capacity=64MiB,when-full=read-only");
    let unread = |file: &str| s.sh(&format!("bookiefs read m/{file} --cursor c --no-ack | xargs"));
    s.sh("for n in {0..9}; do echo $n >> m/log; done");
    assert_eq!(unread("log"), "0 1 2 3 4 5 6 7 8 9");
    s.sh("bookiefs ack m/log --cursor c 3 7 5 6; bookiefs ack m/log --cursor c --through 1; bookiefs retire m/log; mv m/log m/new");
    s.fails("bookiefs ack m/new --cursor c 10", "is not there yet");
    s.fails("bookiefs ack m/new --cursor typo 1", "has no cursor");
    s.kill_daemon();
    s.mount("capacity=64MiB,when-full=read-only");
    assert_eq!(
        (unread("new").as_str(), s.sh("tail -1 m/.bookie/cursors | cut -d ' ' -f 1,3-").as_str()),
        ("2 4 8 9", "c 2 2 4 new")
    );
    assert!(
        s.report("metrics")
            .lines()
            .any(|it| it.starts_with("bookiefs_cursor_backlog_entries{") && it.ends_with(" 4.0"))
    );
    s.fails("cat /dev/urandom >> m/big", "No space left");
    assert_eq!(
        s.sh("bookiefs read m/new --cursor c | sleep 0.2; bookiefs read m/new --cursor c | xargs"),
        "2 4 8 9"
    );
    assert_eq!(unread("new"), "");
    s.sh("bookiefs cursor m/new c --to-entry 8");
    assert_eq!(unread("new"), "8 9");
    assert_eq!(s.sh("bookiefs cursor m/new c --remove; bookiefs cursor m/new | wc -l"), "1");
}

#[test]
fn nothing_lands_after_the_entry_that_seal_or_fence_reported() {
    let s = scratch!();
    s.mount("");
    for command in ["fence", "seal"].repeat(5) {
        s.sh("rm -f m/log");
        let files: Vec<_> =
            (0..4).map(|writer| s.appender("m/log", if writer == 0 { libc::O_DSYNC } else { 0 })).collect();
        let (said, returned) = std::thread::scope(|scope| {
            let race = |mut file: &std::fs::File| {
                (0..).find(|_| errno(file.write(b"x\n")).inspect(|it| assert_eq!(*it, libc::EPERM)).is_some())
            };
            let writers: Vec<_> = files.iter().map(|file| scope.spawn(move || race(file).unwrap())).collect();
            let said = s.sh(&format!("until test -s m/log; do :; done; bookiefs {command} m/log 2>&1"));
            (said, writers.into_iter().map(|writer| writer.join().unwrap()).sum::<u64>())
        });
        s.kill_worker();
        assert!(
            files.iter().all(|mut file| errno(file.write(b"late\n")) == Some(libc::EPERM)
                && file.set_len(1 << 30).is_err())
        );
        assert!(said.ends_with(&format!("last entry {}", returned - 1)), "{said}");
        assert_eq!(s.sh("wc -l < m/log"), returned.to_string());
        if command == "seal" {
            assert_eq!(said.lines().next(), Some(s.sh("sha256sum m/log").as_str()));
            s.fails("echo x >> m/log", "Operation not permitted");
        } else {
            s.sh("echo new writer >> m/log");
        }
    }
}

#[test]
fn other_users_get_what_the_modes_allow_and_cursors_of_their_own() {
    let s = scratch!("root");
    s.mount("");
    s.sh(&format!("cp {BINARY} .; echo secret > m/log; chmod 600 m/log; bookiefs retire m/log; chmod 644 m/log; echo public >> m/log
                   echo x > m/dropbox; chmod 622 m/dropbox; bookiefs read m/log --cursor c"));
    let other = |command: &str| format!("{NOBODY} ./bookiefs {command}");
    assert_eq!(
        s.sh(&other("read m/log 2>&1")),
        "bookiefs: gap in m/log: entries 0 to 0 are in a retired ledger that you may not read\npublic"
    );
    assert!(
        s.sh(&format!("bookiefs seal m/dropbox; {}", other("info m/dropbox"))).ends_with("none"),
        "a digest tells of the content"
    );
    s.fails(&other("read m/dropbox"), "not open for reading");
    for command in ["seal", "fence", "retire"] {
        s.fails(&other(&format!("{command} m/log")), "owner and root");
    }
    s.fails(&other("cursor m/log c --remove --user 0"), "belongs to its user");
    assert_eq!(s.sh(&other("read m/log --cursor c --from-entry 1")), "public");
    s.fails(
        &format!("for n in {{1..64}}; do {}; done", other("read m/log --from-entry 1 --cursor $n")),
        "64 cursors are all",
    );
    assert_eq!(s.sh("bookiefs cursor m/log c --remove --user 65534; bookiefs cursor m/log | wc -l"), "65");
}
