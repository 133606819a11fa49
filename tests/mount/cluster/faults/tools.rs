//! Bookies fail under `check` and `check --repair`.

use nix::sys::signal::Signal;

use super::{ALL_BOOKIES, resume, signal};
use crate::cluster::{cluster, ledgers};
use crate::fixture::*;

#[test]
fn a_repair_gives_nothing_up_that_is_on_a_bookie_out_of_reach() {
    let s = scratch!();
    // Each log is on one bookie only, and there are enough of them to be on most.
    s.mount("ensemble=1,entry-log-size=1MiB");
    s.sh("head -c 12M /dev/urandom | tee expected > m/data");
    s.unmount();
    let logs = ledgers(&s, "log");
    let mut refusals = 0;
    for bookie in ALL_BOOKIES.split(' ') {
        cluster().sh(&format!("$DEV stop {bookie}"));
        let repair = s.run("bookiefs check store --repair -o cluster-timeout=1s");
        if !repair.status.success() {
            let said = String::from_utf8_lossy(&repair.stderr);
            assert!(repair.status.code() == Some(8) && said.contains("out of reach"), "{repair:?}");
            refusals += 1;
        }
        cluster().sh(&format!("$DEV start {bookie}"));
    }
    assert!(refusals > 0);
    assert_eq!(ledgers(&s, "log"), logs);
    assert_eq!(ledgers(&s, "set-aside"), [0; 0]);
    s.sh("bookiefs check store; bookiefs mount store m; cmp expected m/data");
}

#[test]
fn a_check_that_is_killed_does_not_make_a_stale_spool_current() {
    let s = scratch!();
    s.mount("sync-interval=1h");
    // The spool is longer than what the next holder adds, so its end would pass for unsent records.
    s.sh("echo confirmed >> m/log; sync m/log; for n in $(seq 100); do echo stranded >> m/log; done");
    s.kill_daemon();
    s.sh("bookiefs mount store2 m -o $ON,takeover; echo new >> m/log; bookiefs unmount m");

    signal("STOP", ALL_BOOKIES);
    let check = s.spawn("exec bookiefs check store");
    wait_for("the claim", || s.sh("bookiefs volume list $CLUSTER").contains(&s.sh("echo $D/store since")));
    assert_eq!(s.finish(check, Some(Signal::SIGKILL)), None);
    resume(&s, ALL_BOOKIES);

    s.mount("");
    assert_eq!(s.sh("grep -rq stranded store/spool/set-aside; cat m/log"), "confirmed\nnew");
    s.sh("bookiefs unmount m; bookiefs check store");
}
