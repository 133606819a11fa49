//! Adding and removing the ledger directories of a mounted store.

use nix::sys::signal::Signal;

use crate::fixture::*;

#[test]
fn a_store_with_no_byte_left_takes_appends_as_soon_as_it_has_another_disk() {
    let s = scratch!("root");
    s.disk("store", "tmpfs", 64);
    s.disk("second", "tmpfs", 256);
    s.mount("check-interval=10ms");
    s.fails("cat /dev/urandom >> m/log", "No space left");
    s.exhaust("store");
    s.sh("cp m/log data; bookiefs disk add m second; head -c 40M /dev/urandom | tee -a data >> m/log");
    s.take_last_byte("store");
    s.sh("touch m/{1..5000}; head -c 10M /dev/urandom | tee -a data >> m/log");
    s.kill_worker();
    s.sh("cmp data m/log; bookiefs unmount m; bookiefs check store; bookiefs mount store m; cmp data m/log");
}

#[test]
fn the_cookie_finds_room_on_a_disk_that_has_just_filled_or_its_lack_is_named() {
    let s = scratch!("root");
    for disk in ["store", "first", "second"] {
        s.disk(disk, "tmpfs", 64);
    }
    s.mount("check-interval=1h");
    s.take_last_byte("store");
    s.sh("bookiefs disk add m first; rm store/filler; bookiefs disk add m second; bookiefs disk remove m store/ledgers");
    s.take_last_byte("store");
    s.fails("bookiefs disk remove m first", "STORE's own disk has no room");
    s.sh("rm store/filler; bookiefs disk remove m first");
}

#[test]
fn a_disk_is_emptied_under_a_writer_and_can_then_be_unmounted() {
    let s = scratch!("root");
    s.disk("first", "tmpfs", 256);
    let options = "ledger-dirs=$D/first:$D/second,entry-log-size=1MiB,compaction-rate=16MiB";
    s.mount(options);
    s.sh("head -c 24M /dev/urandom | tee data >> m/big; bookiefs attest m > receipt");
    let writer = s.spawn("for ((n = 1; ; n++)); do echo $n >> m/log; done");
    let removal = s.spawn("bookiefs disk remove m first > /dev/null");
    wait_for("the removal", || s.report("status").contains("is being removed"));
    s.kill_worker();
    assert_eq!(s.finish(removal, None), Some(0));
    s.finish(writer, Some(Signal::SIGKILL));
    assert_eq!(s.sh("ls -A first"), "");
    wait_for("the disk to be free", || s.run("umount first").status.success());

    // The settings still name it, and its bare mount point must not take its place.
    s.kill_worker();
    s.unmount();
    assert!(s.sh(&format!("bookiefs mount store m -o {options} 2>&1")).contains("which has been removed"));
    s.sh("cmp data m/big; seq $(wc -l < m/log) | cmp - m/log; bookiefs verify m --receipt receipt; ! grep first m/.bookie/disks");
    s.sh("test -z \"$(ls -A first)\"; bookiefs disk remove m first; bookiefs disk add m first; bookiefs disk remove m second
          bookiefs unmount m; rmdir second; bookiefs check store; bookiefs mount store m; cmp data m/big");
}

#[test]
fn a_removal_that_a_crash_cuts_short_loses_nothing_and_can_be_run_again() {
    let s = scratch!();
    s.mount("entry-log-size=1MiB,compaction-rate=4MiB");
    s.sh("head -c 12M /dev/urandom | tee data >> m/big; bookiefs disk add m second");
    let removal = s.spawn("bookiefs disk remove m store/ledgers 2> /dev/null");
    wait_for("some to have moved", || s.run("[ $(ls second/*.log | wc -l) -gt 2 ]").status.success());
    s.kill_daemon();
    assert_eq!(s.finish(removal, None), Some(1));
    s.sh("bookiefs check store");
    s.mount("compaction-rate=none");
    s.sh("cmp data m/big; bookiefs disk remove m store/ledgers; bookiefs backup m copy; bookiefs unmount m; bookiefs check store");
    s.sh("rm store/COOKIE; bookiefs check store --repair -o ledger-dirs=$D/second || [ $? = 1 ]; bookiefs mount store m; cmp data m/big");
}

#[test]
fn what_cannot_work_is_refused_at_the_start() {
    let s = scratch!("root");
    s.mount("");
    s.disk("small", "tmpfs", 16);
    s.sh("head -c 30M /dev/urandom >> m/big; mkdir used; touch used/file; bookiefs mount store2 m2");
    for (arguments, reason) in [
        ("add m used", "already holds something else"),
        ("add m store2/ledgers", "already holds something else"),
        ("add m store/ledgers/below", "overlaps"),
        ("add m store/index", "overlaps"),
        ("add m store/in-place", "belongs to a store"),
        ("add m store2/index/below", "belongs to a store"),
        ("add m m/dir", "on a bookiefs mount"),
        ("add m away/dir", "mount its disk"),
        ("remove m used", "no ledger directory"),
        ("remove m store/journal", "no ledger directory"),
        ("remove m store/ledgers", "the only ledger directory"),
    ] {
        s.fails(&format!("bookiefs disk {arguments}"), reason);
    }
    s.fails("bookiefs disk add m small; bookiefs disk remove m store/ledgers", "have room for");
    assert!(!s.report("events").contains("moving"));
}
