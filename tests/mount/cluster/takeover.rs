//! One writer a volume.

use std::time::Duration;

use nix::sys::signal::{Signal, kill};

use super::kill_with_worker;
use super::load::{BUSY, Load, assert_has};
use crate::fixture::*;

#[test]
fn a_second_mount_is_refused_until_the_first_lets_go() {
    let s = scratch!();
    s.mount("ensemble=2");
    s.sh("echo one >> m/log");
    let said = s.fails("bookiefs mount store2 m2 -o $ON", "-o takeover");
    assert!(said.contains(&s.sh("echo held by $(uname -n):$D/store since")), "{said}");
    s.sh("test ! -e store2; cp -a store copy");
    s.fails("bookiefs mount copy m2", "is held by");
    s.fails("bookiefs check store2 -o $ON", "is held by");
    s.unmount();
    s.sh("bookiefs mount store2 m -o $ON; echo two >> m/log");
    let cluster = &s.status()["cluster"];
    assert_eq!(
        ["ensemble", "write_quorum", "ack_quorum"].map(|key| &cluster[key]),
        [2, 2, 2],
        "the volume remembers"
    );
    s.unmount();
    s.mount("");
    assert_eq!(s.sh("cat m/log"), "one\ntwo");
}

#[test]
fn a_host_that_is_paused_and_resumed_confirms_and_deletes_nothing_more() {
    let s = scratch!();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut confirmed = Vec::new();
    // Each host has a mount point of its own, and `m` is a link to that of the holder.
    s.sh(&format!("bookiefs mount store m0 -o {BUSY}; rmdir m; ln -s m0 m"));
    let mut old = Load::start(&s, "m0", 0);
    for round in 1..=rounds(20, 100) as usize {
        let was = format!("m{}", round - 1);
        let now = format!("m{round}");
        let paused = s.pid("worker");
        let takeover = format!("-o $ON,takeover,{BUSY}");
        std::thread::sleep(Duration::from_millis(rng.u64(..100)));
        kill(paused, Signal::SIGSTOP).unwrap();
        if round % 2 == 0 {
            let crashing = s.spawn(&format!(
                "exec bookiefs mount crashed{round} c{round} {takeover} --foreground 2> /dev/null"
            ));
            std::thread::sleep(Duration::from_millis(rng.u64(20..200)));
            kill_with_worker(&s, crashing);
        }
        s.sh(&format!("bookiefs mount store{round} {now} {takeover}; ln -sfn {now} m"));
        let new = Load::start(&s, &now, 2 * round);
        kill(paused, Signal::SIGCONT).unwrap();
        confirmed.extend(std::mem::replace(&mut old, new).await_refusal());
        assert_has(&s, &now, &confirmed);
        let status = s.sh(&format!("cat {was}/.bookie/status"));
        // Whether it can still close cleanly depends on whether it had anything left to sync.
        let unmounted = s.run(&format!("bookiefs unmount {was}"));
        let said = String::from_utf8_lossy(&unmounted.stderr);
        assert!(unmounted.status.success() || said.contains("the store was not closed cleanly"), "{said}");
        assert!(
            status.starts_with("state: read-only") && status.contains("has been taken over by"),
            "{status}"
        );
    }
    confirmed.extend(old.stop());
    s.sh(&format!(
        "bookiefs unmount m{}; rm m; bookiefs check store; bookiefs mount store m",
        rounds(20, 100)
    ));
    assert_has(&s, "m", &confirmed);
}

#[test]
fn a_new_worker_does_not_take_back_what_was_taken_from_its_mount() {
    let s = scratch!();
    s.mount("takeover,sync-interval=1h");
    s.sh("echo confirmed >> m/log; sync m/log; echo stranded >> m/log; bookiefs mount store2 m2 -o $ON,takeover");
    s.kill_worker();
    s.fails("echo late >> m/log", "Read-only file system");
    assert!(s.report("status").contains("has been taken over by"));
    assert_eq!(s.sh("echo new >> m2/log; sync m2/log; cat m2/log"), "confirmed\nnew");
    s.sh("bookiefs unmount m; bookiefs unmount m2; bookiefs mount store m; grep -rq stranded store/spool/set-aside");
    assert_eq!(s.sh("cat m/log"), "confirmed\nnew");
}
