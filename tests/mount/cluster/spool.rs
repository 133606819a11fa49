//! The spool, on a host that loses power or runs out of room.

use std::fs::{self, File};

use crate::fixture::*;

#[test]
fn what_a_power_cut_leaves_in_the_spool_does_no_harm() {
    let s = scratch!();
    let mut expected = String::new();
    for (round, harm) in
        ["truncate -s 0", "truncate -s -3", "truncate -s +100k", "shred -n 1", "rm"].into_iter().enumerate()
    {
        s.mount("sync-interval=1h");
        s.sh(&format!("echo {round} >> m/log; sync m/log; echo unconfirmed >> m/other"));
        s.kill_daemon();
        s.sh(&format!("{harm} store/spool/*.journal"));
        // What is written over the remains must outlive the daemon, like any other write.
        s.mount("sync-interval=1h");
        s.sh("echo more >> m/log");
        s.kill_daemon();
        expected += &format!("{round}\nmore\n");
    }
    s.sh("bookiefs export store out");
    s.mount("");
    assert_eq!(s.sh("cmp out/log m/log; cat m/log"), expected.trim_end());
}

#[test]
fn a_spool_with_no_room_for_the_next_segment_fails_nothing_and_carries_on_when_there_is() {
    let s = scratch!("root");
    s.disk("small", "tmpfs", 64);
    // A new volume has small segments from the start, so that each round uses some up.
    s.sh("bookiefs volume destroy $CLUSTER $VOLUME; rm -r store");
    s.sh("bookiefs mount small/store m -o $ON,journal-size=4MiB,check-interval=1h,log-file=$D/small.log");
    // With no inode the segment's file cannot be made, and with no byte its space cannot be reserved.
    let take_last_inode = || {
        s.sh("mount -o remount,nr_inodes=$(df --output=iused small | tail -n 1 | xargs) small");
    };
    let take_last_byte = || s.take_last_byte("small");
    for take_room in [&take_last_inode as &dyn Fn(), &take_last_byte] {
        s.control("checkpoint");
        s.sh("head -c 100k /dev/urandom | tee -a expected >> m/log; sync m/log");
        // While these are open, deleting a spool file makes no room, as when another program takes it at once.
        let spool = fs::read_dir(s.path("small/store/spool")).unwrap();
        let _open: Vec<_> = spool.map(|entry| File::open(entry.unwrap().path()).unwrap()).collect();
        take_room();
        // This fills a segment, which the checkpoint frees and cannot recycle. Either may get ENOSPC.
        s.run("head -c 1500k /dev/urandom >> m/junk");
        s.run("echo checkpoint > m/.bookie/control");
        s.sh("cmp expected m/log; mount -o remount,nr_inodes=10000 small; rm -f small/filler");
        s.await_state("writable");
        s.sh("head -c 8M /dev/urandom | tee -a expected >> m/log; sync m/log");
    }
    assert_eq!(s.status()["worker_deaths"], 0);
    s.kill_daemon();
    s.sh("bookiefs mount store2 m -o $ON,takeover; cmp expected m/log");
}
