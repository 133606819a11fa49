//! What `status` and `events` tell an operator who does not know what to look for.

use crate::fixture::*;

#[track_caller]
fn assert_status_has(s: &Scratch, expected: &str) {
    let status = s.report("status");
    assert!(status.contains(expected), "{status}");
}

#[test]
fn status_says_that_retired_ledgers_and_an_abandoned_cursor_fill_the_store() {
    let s = scratch!();
    s.mount("capacity=64MiB,on-truncate=retire,retired-max-age=10ms");
    s.sh("touch m/big.log; bookiefs read m/big.log --cursor abandoned");
    s.fails("cat /dev/urandom >> m/big.log", "No space left");
    s.sh(": > m/big.log");
    assert_status_has(&s, "which freed no room");
    assert_status_has(&s, "warning: retired ledgers take 59.");
    wait_for("the warning", || s.report("status").contains("warning: cursors keep 59."));
    s.sh("bookiefs cursor m/big.log abandoned --remove");
    s.await_state("writable");
}

#[test]
fn status_shows_capacity_beside_a_fuller_device_and_notes_refusals() {
    let s = scratch!("root");
    s.disk("store", "tmpfs", 256);
    s.mount("capacity=64MiB,check-interval=10ms");
    s.fill_to("store", 0.5);
    s.fails("echo x >> m/f; echo y > m/f", "Operation not permitted");
    assert_status_has(&s, "64.0 MiB capacity");
    assert_status_has(&s, "256.0 MiB device");
    assert_status_has(&s, "note: a program was refused with EPERM");
    s.sh("bookiefs status m");
}

#[test]
fn what_is_not_supported_leaves_an_event() {
    let s = scratch!("setfattr", "python3");
    s.mount("");
    s.sh("echo x >> m/f");
    for (attempt, error, event) in [
        ("fallocate -l 1M m/f", "not supported", "EOPNOTSUPP: fallocate f by fallocate"),
        ("setfattr -n other.a -v b m/f", "not supported", "start with user., trusted. or security."),
        ("python3 -c 'import os; os.open(\"m\", os.O_TMPFILE | os.O_RDWR)'", "not supported", "no O_TMPFILE"),
        (
            "python3 -c 'import mmap, os; mmap.mmap(os.open(\"m/f\", os.O_RDWR), 0)'",
            "No such device",
            "ENODEV, perhaps: f by python3",
        ),
    ] {
        s.fails(attempt, error);
        wait_for(event, || s.report("events").contains(event));
    }
}
