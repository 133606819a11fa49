//! A worker that hangs is replaced, and one that only waits is not.

use std::time::Duration;

use nix::sys::signal::{Signal, kill};

use crate::fixture::*;
use crate::stalls::mount_with_stuck_rebuild;

/// Twice the shortest `hang-timeout`, and a tick.
const WELL_PAST_THE_TIMEOUT: Duration = Duration::from_secs(5);

#[test]
fn a_stopped_worker_is_replaced_and_no_line_is_lost() {
    let s = scratch!();
    s.mount("");
    s.sh("bookiefs set m hang-timeout 2s");
    let worker = s.pid("worker");
    s.sh(&format!("exec 3>> m/log; echo before >&3; kill -STOP {worker}; echo after >&3"));
    assert_eq!(s.sh("cat m/log"), "before\nafter");
    assert_ne!(s.pid("worker"), worker);
    assert_eq!(s.metric("worker_hangs_total"), 1.0);
    let said = "no progress for 2 s, and is stopped by a signal or a debugger";
    assert!(s.report("events").contains(said) && s.report("history").contains(said));
    s.await_logged("killing the worker");
}

#[test]
fn status_and_restart_answer_while_the_worker_hangs() {
    let s = scratch!();
    s.sh("BOOKIEFS_TEST_HOOKS=1 bookiefs mount store m -o hang-timeout=none; echo kept >> m/log");
    kill(s.pid("worker"), Signal::SIGSTOP).unwrap();
    let status = s.run("bookiefs status m/log");
    assert_eq!(status.status.code(), Some(3));
    assert!(String::from_utf8_lossy(&status.stderr).contains("is stopped by a signal"), "{status:?}");
    assert!(s.sh("bookiefs restart m").contains("is serving"));

    let writer = s.spawn("exec 3>> m/other; touch opened; printf test-hang >&3");
    wait_for("the write", || s.path("opened").exists());
    wait_for("status to tell", || s.sh("bookiefs status m 2>&1 || :").contains("is stuck on a request"));
    // The next worker runs into the same write, and only the one after that is spared it.
    s.fails("bookiefs restart m", "the restart has not helped");
    s.sh("bookiefs restart m");
    assert_eq!(s.finish(writer, None), Some(1));
    assert!(s.report("events").contains("made the last worker panic or hang"));
    assert_eq!(s.sh("cat m/log m/other"), "kept");
}

#[test]
fn a_supervisor_that_is_still_closing_is_not_taken_for_that_of_the_next_mount() {
    let s = scratch!("root");
    s.mount("hang-timeout=none");
    let closing = s.pid("worker");
    kill(closing, Signal::SIGSTOP).unwrap();
    // This frees the number of the device, and the kernel gives out the lowest that is free.
    s.sh("umount --internal-only --no-canonicalize $D/m; bookiefs mount store2 m");
    s.sh("bookiefs restart m; bookiefs unmount m");
    kill(closing, Signal::SIGCONT).unwrap();
}

#[test]
fn a_worker_that_waits_for_a_disk_is_left_alone() {
    let s = scratch!("python3");
    let lessee = mount_with_stuck_rebuild(&s);
    s.control("set hang-timeout 2s");
    let reader = s.spawn("cat m/old1 > copy");
    std::thread::sleep(WELL_PAST_THE_TIMEOUT);
    assert_eq!(s.sh("wc -c < copy"), "0", "the reader was not held up, so this shows nothing");
    s.finish(lessee, Some(Signal::SIGKILL));
    assert_eq!((s.finish(reader, None), s.metric("worker_deaths_total")), (Some(0), 0.0));
}

#[test]
fn neither_a_slow_scrub_nor_a_suspended_host_is_a_hang() {
    let s = scratch!();
    s.mount("hang-timeout=3s,compaction-rate=4KiB");
    s.sh("head -c 24k /dev/urandom >> m/log; echo checkpoint > m/.bookie/control; echo scrub > m/.bookie/control");
    let [supervisor, worker] = [s.pid("supervisor"), s.pid("worker")];
    s.sh(&format!("kill -STOP {supervisor} {worker}"));
    std::thread::sleep(WELL_PAST_THE_TIMEOUT);
    s.sh(&format!("kill -CONT {supervisor}; sleep 0.2; kill -CONT {worker}; sleep 2; echo more >> m/log"));
    assert_eq!(s.pid("worker"), worker);
}
