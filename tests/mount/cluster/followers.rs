//! `ro` mounts of a volume that another host writes.

use std::fs;
use std::sync::atomic::AtomicBool;

use super::load::{BUSY, Load, assert_has};
use crate::fixture::*;

fn await_same(s: &Scratch, script: &str) {
    let seen_in = |mount: &str| s.run(&format!("cd {mount}; {script}")).stdout;
    let expected = seen_in("m");
    assert!(!expected.is_empty());
    wait_for("the follower", || seen_in("f") == expected);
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
    let (old, stop) = (Load::start(&s, "m", 0), AtomicBool::new(false));
    s.sh("bookiefs mount follower f -o $ON,ro,read-cache=1MiB");
    let (log, mut confirmed) = (s.path("f/log"), Vec::new());
    wait_for("the file", || log.exists());
    std::thread::scope(|scope| {
        let _stop = Stop(&stop);
        scope.spawn(|| {
            let mut seen = 0;
            while !stop.load(std::sync::atomic::Ordering::Relaxed) {
                let text = fs::read_to_string(&log).unwrap();
                count_lines::<4>(&text);
                assert!(std::mem::replace(&mut seen, text.len()) <= text.len(), "the file has shrunk");
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
        });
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
