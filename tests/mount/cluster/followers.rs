//! `ro` mounts of a volume that another host writes.

use std::fs;
use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};

use super::ledgers;
use super::load::{BUSY, Load, assert_has};
use crate::fixture::*;

fn await_same(s: &Scratch, script: &str) {
    let seen_in = |mount: &str| s.run(&format!("cd {mount}; {script}")).stdout;
    let expected = seen_in("m");
    assert!(!expected.is_empty());
    wait_for("the follower", || seen_in("f") == expected);
}

/// Runs `work`, and checks meanwhile that the follower's `log` only grows, by whole lines in order.
fn while_reading_the_follower(s: &Scratch, work: impl FnOnce()) {
    let log = s.path("f/log");
    let events = s.path("f/.bookie/events");
    wait_for("the file", || log.exists());
    let stop = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _stop = Stop(&stop);
        scope.spawn(|| {
            let mut seen = 0;
            while !stop.load(Ordering::Relaxed) {
                let text = fs::read_to_string(&log)
                    .unwrap_or_else(|error| panic!("{error}: {:?}", fs::read_to_string(&events)));
                count_lines::<4>(&text);
                assert!(text.len() >= seen, "the file has shrunk");
                seen = text.len();
                std::thread::sleep(Duration::from_millis(10));
            }
        });
        work();
    });
}

#[test]
fn a_follower_sees_what_is_confirmed_and_no_more() {
    let s = scratch!();
    s.mount("sync-interval=1h,on-truncate=retire");
    s.sh("echo first >> m/log; sync m/log; bookiefs mount follower f -o $ON,ro");
    await_same(&s, "cat log");
    let reader = s.spawn("exec bookiefs read f/log --follow > followed");
    s.sh("echo second >> m/log; sync m/log; echo unconfirmed >> m/log");
    wait_for("the second line", || s.sh("cat followed") == "first\nsecond");
    assert_eq!(s.sh("cat f/log; stat -c %s f/log"), "first\nsecond\n13");
    s.fails("echo x >> f/log", "Read-only file system");
    s.sh("mkdir m/d; echo anew > m/log; ln -s log m/link; chmod 600 m/log; seq 9 > m/a; mv m/a m/d/b; bookiefs seal m/log");
    await_same(&s, "stat -c '%n %i %a %s %Y' * d/*; cat log d/b .bookie/retired/*");
    assert_eq!(s.finish(reader, None), Some(0));
    // A writer may carry on in a ledger that has been retired under it, so the kernel must not cache that.
    s.sh("exec 3>> m/held; echo one >&3; touch m/new; mv m/new m/held; sync m
          until cat f/.bookie/retired/held~* 2> /dev/null; do sleep 0.05; done; exec 4< f/.bookie/retired/held~*; read -r _ <&4
          echo two >&3; sync m; until read -r line <&4; do sleep 0.05; done; test $line = two");
    assert_eq!(s.sh("cat followed; ls -A follower"), "first\nsecond\nunconfirmed\nanew");
}

#[test]
fn a_follower_keeps_up_through_checkpoints_compactions_and_a_takeover() {
    let s = scratch!();
    s.mount(BUSY);
    let old = Load::start(&s, "m", 0);
    s.sh("bookiefs mount follower f -o $ON,ro,read-cache=1MiB");
    let mut confirmed = Vec::new();
    while_reading_the_follower(&s, || {
        wait_for("compactions", || s.metric("written_bytes_total{by=\"compaction\"}") > 300_000.0);
        s.kill_daemon();
        confirmed.extend(old.await_refusal());
        s.sh(&format!("bookiefs mount store2 m -o $ON,takeover,{BUSY}"));
        confirmed.extend(Load::start(&s, "m", 2).stop());
    });
    await_same(&s, "ls; sha256sum log");
    assert_has(&s, "f", &confirmed);
    s.sh("grep -q '^bookiefs_damage_reports_total 0' f/.bookie/metrics; grep -q 'volume  follower' f/.bookie/status");
}

#[test]
fn a_follower_agrees_with_a_holder_whose_journal_is_fenced_as_autorecovery_does() {
    let s = scratch!();
    // With few checkpoints the follower has to get past the fences in the journal itself.
    s.mount("journal-size=256MiB,write-cache=256MiB,checkpoint-interval=1h");
    let load = Load::start(&s, "m", 0);
    s.sh("bookiefs mount follower f -o $ON,ro");
    let open_ledgers = || {
        s.sh("bookiefs volume ledgers $CLUSTER $VOLUME | awk '$2 == \"journal\" && $5 == \"open\" { print $1 }'")
    };
    while_reading_the_follower(&s, || {
        for _ in 0..3 {
            let fenced = open_ledgers();
            let commands: Vec<_> = fenced.lines().map(|ledger| format!("recover {ledger}")).collect();
            s.sh(&format!("$DEV java $PEER {} >&2", commands.join(" ")));
            load.await_progress();
            assert_ne!(open_ledgers(), fenced);
        }
    });
    let confirmed = load.stop();
    await_same(&s, "ls; sha256sum log");
    assert_has(&s, "f", &confirmed);
    s.sh("grep -q '^bookiefs_damage_reports_total 0' f/.bookie/metrics");
}

#[test]
fn a_follower_does_not_take_a_log_that_was_compacted_behind_its_back_for_damage() {
    let s = scratch!();
    s.sh("bookiefs mount store holder -o entry-log-size=4MiB; bookiefs mount follower m -o $ON,ro");
    let follower = s.pid("worker");
    for round in 0..2 {
        s.sh(&format!(
            "head -c 1M /dev/urandom | tee expected > holder/kept{round}; head -c 2M /dev/urandom > holder/junk
             echo checkpoint > holder/.bookie/control; touch holder/stored{round}; sync holder"
        ));
        wait_for("the follower", || s.path(&format!("m/stored{round}")).exists());
        let mut kept = fs::File::open(s.path(&format!("m/kept{round}"))).unwrap();
        let before = ledgers(&s, "log");
        kill(follower, Signal::SIGSTOP).unwrap();
        // The read is waiting when the follower wakes up, and still knows only the old logs.
        let reader = std::thread::spawn(move || {
            let mut bytes = Vec::new();
            kept.read_to_end(&mut bytes).map(|_| bytes)
        });
        s.sh("rm holder/junk; bookiefs gc holder");
        let after = ledgers(&s, "log");
        let compacted = before.iter().rfind(|ledger| !after.contains(ledger)).unwrap();
        s.sh(&format!("$DEV java $PEER await-collected {compacted} >&2"));
        kill(follower, Signal::SIGCONT).unwrap();
        assert!(reader.join().unwrap().unwrap() == fs::read(s.path("expected")).unwrap());
    }
    assert_eq!(s.metric("damage_reports_total"), 0.0);
}

#[test]
fn a_follower_keeps_to_its_own_write_cache_however_much_the_holder_has_not_stored() {
    let s = scratch!();
    s.sh("bookiefs mount store holder -o journal-size=128MiB,write-cache=128MiB,checkpoint-interval=1h
          bookiefs mount follower m -o $ON,ro,write-cache=1MiB
          head -c 16M /dev/urandom | tee expected > holder/data; sync holder/data");
    wait_for("the follower", || s.run("cmp expected m/data").status.success());
    assert_eq!(ledgers(&s, "log"), [0; 0]);
    let cached = s.metric("cache_bytes{cache=\"write\"}");
    assert!(cached < 4.0 * MIB as f64, "{cached}");

    // These stay in the journal too, in one block that grows from one look at the journal to the next.
    for number in 1..=3 {
        s.sh(&format!("echo {number} >> holder/lines; sync holder/lines"));
        wait_for("the follower", || {
            fs::metadata(s.path("m/lines")).is_ok_and(|file| file.len() == 2 * number)
        });
        s.sh("cmp holder/lines m/lines");
    }
}

#[test]
fn a_volume_is_searched_on_its_holder_and_from_a_follower() {
    let s = scratch!();
    s.mount("");
    s.sh("seq 100000 400000 > m/log; mv m/log m/log.1; bookiefs gc m; echo 234567 >> m/log; sync m/log
          bookiefs mount follower f -o $ON,ro");
    assert!(s.status()["bytes"]["filters"].as_u64().unwrap() > 0);
    await_same(&s, "bookiefs grep -w 234567");
    assert_eq!(s.sh("cd f; bookiefs grep -l 234567; bookiefs read log.1 | cmp - ../m/log.1"), "log.1\nlog");
    let follower = s.spawn("exec bookiefs grep -q news f --follow");
    s.sh("echo news >> m/new; sync m/new");
    assert_eq!(s.finish(follower, None), Some(0));
}

#[test]
fn a_follower_and_the_next_holder_verify_a_receipt_at_once() {
    let s = scratch!();
    s.mount("");
    s.sh("bookiefs mount follower f -o $ON,ro; echo one | tee m/kept m/doomed; bookiefs attest m > receipt");
    assert_eq!(crate::proof::verify(&s, "f"), (0, vec!["intact doomed".into(), "intact kept".into()]));
    s.sh("rm m/doomed; sync m");
    wait_for("the follower", || !s.path("f/doomed").exists());
    let expected = (0, vec!["intact kept".to_owned(), "deleted* doomed".to_owned()]);
    assert_eq!(crate::proof::verify(&s, "f"), expected);
    s.fails("bookiefs attest f", "read-only");
    s.kill_daemon();
    s.sh("bookiefs mount second n -o $ON,takeover");
    assert_eq!(crate::proof::verify(&s, "n"), expected);
    wait_for("the takeover's record", || {
        s.sh("bookiefs history f").contains("from whichever host held the volume")
    });
}

#[test]
fn a_backup_of_a_volume_is_a_local_store_that_a_follower_can_bring_up_to_date() {
    let s = scratch!();
    s.mount("");
    s.sh("seq 50000 >> m/log; echo checkpoint > m/.bookie/control; echo cached >> m/log; bookiefs backup m copy");
    s.sh("bookiefs mount follower f -o $ON,ro; echo later >> m/log; echo new >> m/other; sync m/other");
    await_same(&s, "cat log other");
    s.sh("bookiefs backup f copy; bookiefs scrub f; bookiefs check copy; bookiefs mount copy old -o ro");
    s.sh("cmp m/log old/log; cmp m/other old/other; test ! -e old/.bookie/bookies");
}
