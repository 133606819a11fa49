//! Nothing optional holds up an append. These tests block the files of a local store.

use std::fs;
use std::io::Write;

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::fixture::*;

/// Mounts a store with the files `old1` to `old8`, whose index cannot be rebuilt until the process
/// that is returned has ended.
pub fn mount_with_stuck_rebuild(s: &Scratch) -> Pid {
    s.mount("");
    s.sh("for n in {1..8}; do seq 1000 >> m/old$n; done; bookiefs unmount m; rm -r store/index/sled*");
    // While another process has a lease on the entry log, opening it blocks: for the index's rebuild, and so for readers.
    let lease = "import fcntl, glob, signal, time
signal.signal(signal.SIGIO, lambda *_: open('blocked', 'w'))
log = open(glob.glob('store/ledgers/*.log')[0])
fcntl.fcntl(log, fcntl.F_SETLEASE, fcntl.F_WRLCK)
open('leased', 'w')
time.sleep(600)";
    fs::write(s.path("lease.py"), lease).unwrap();
    let lessee = s.spawn("exec python3 lease.py");
    wait_for("the lease", || s.path("leased").exists());
    s.mount("");
    wait_for("the rebuild to be stuck", || s.path("blocked").exists());
    lessee
}

#[test]
fn reads_that_wait_for_storage_hold_up_no_other_request() {
    let s = scratch!("python3");
    let lessee = mount_with_stuck_rebuild(&s);
    let readers = s.spawn("for n in {1..8}; do cat m/old$n > copy$n & done; wait");
    wait_for("each thread that reads to be stuck", || s.metric("block_reads_total{source=\"disk\"}") >= 4.0);

    assert_eq!(s.sh("echo fresh >> m/new; : < m/old1; cat m/new"), "fresh");
    assert_eq!(s.sh("cat copy* | wc -c"), "0", "the readers were not held up, so this shows nothing");
    s.finish(lessee, Some(Signal::SIGKILL));
    s.finish(readers, None);
    assert_eq!(s.sh("cat copy* | wc -l"), "8000");
}

#[test]
fn a_restart_that_waits_for_an_index_rebuild_holds_up_no_append() {
    let s = scratch!("python3");
    let lessee = mount_with_stuck_rebuild(&s);
    let restart = s.spawn("exec bookiefs restart m");
    let writer = s.spawn("for n in {1..100}; do echo $n >> m/log; sleep 0.02; done");
    assert_eq!(s.finish(writer, None), Some(0));
    s.finish(lessee, Some(Signal::SIGKILL));
    assert_eq!(s.finish(restart, None), Some(0));
    assert_eq!(s.sh("cat m/log m/old1 | wc -l"), "1100");
}

#[test]
fn a_scrub_that_waits_for_the_catalog_holds_up_no_append() {
    let s = scratch!("root", "strace");
    s.mount("write-cache=1MiB");
    // Only a scrub drops the catalog from the page cache while the store is mounted.
    let strace = s.spawn(&format!(
        "exec strace -f -p {} -P $D/store/ledgers/*.catalog -e fadvise64 -e inject=fadvise64:delay_enter=100s 2> trace",
        s.pid("worker")
    ));
    wait_for("strace to attach", || s.sh("cat trace || :").contains("attached"));
    let scrub = s.spawn("echo scrub > m/.bookie/control");
    wait_for("the scrub to be stuck", || s.sh("cat trace").contains("fadvise64("));

    // This goes on until checkpoints have moved the catalog to a new segment behind the scrub's back.
    let writer = s.spawn(
        "ls store/ledgers/0000000001.catalog > /dev/null
         while [ -e store/ledgers/0000000001.catalog ]; do
             dd if=/dev/zero bs=64k count=512 status=none >> m/log
         done",
    );
    assert_eq!(s.finish(writer, None), Some(0));
    s.finish(strace, Some(Signal::SIGKILL));
    assert_eq!(s.finish(scrub, None), Some(0));
    assert!(s.report("events").contains("found no damage"));
}

#[test]
fn a_stderr_that_nobody_reads_holds_up_neither_calls_nor_the_exit() {
    let s = scratch!();
    let daemon = s.spawn(
        "mkfifo pipe; exec 3<> pipe
         dd if=/dev/zero of=pipe oflag=nonblock 2> /dev/null || :
         exec bookiefs mount store m --foreground -o capacity=64MiB,when-full=stop 2> pipe",
    );
    wait_for("the mount", || s.is_mounted());
    // Each refusal names another file, so none is folded into an earlier one.
    for number in 0..2000 {
        let mut file = s.appender(&format!("m/{number}"), 0);
        file.write_all(b"x").unwrap();
        assert_eq!(errno(file.set_len(0)), Some(libc::EPERM));
    }
    // Refusals have only a share of the log, which these do not.
    s.control(&"trust-clock\n".repeat(2000));
    assert!(s.metric("dropped_log_lines_total") > 0.0);
    s.fails("cat /dev/urandom >> m/big", "No space left");
    assert_eq!(s.finish(daemon, None), Some(1));
}
