//! Bookies and ZooKeeper fail under writers.

use std::io::Write;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};

use super::{ALL_BOOKIES, await_bookies, resume, signal};
use crate::cluster::load::{BUSY, Load, assert_has};
use crate::cluster::{cluster, kill_with_worker, ledgers};
use crate::fixture::*;

/// Reads it as a host would that has nothing but the cluster.
#[track_caller]
fn assert_survives_this_host(s: &Scratch, confirmed: &[(usize, u64)]) {
    assert_eq!(s.metric("damage_reports_total"), 0.0);
    s.kill_daemon();
    s.sh("bookiefs mount store2 m -o $ON,takeover");
    assert_has(s, "m", confirmed);
    s.sh("bookiefs unmount m; bookiefs check store2");
}

#[test]
fn writers_do_not_notice_bookies_and_zookeeper_dying_and_stalling() {
    let s = scratch!();
    s.mount(&format!("{BUSY},cluster-timeout=2min"));
    let load = Load::start(&s, "m", 0);
    // With two in turn, at least one is in the journal's ensemble.
    for bookie in ["bookie1", "bookie2"] {
        signal("STOP", bookie);
        load.await_progress();
        await_bookies(&s, "down", 1);
        load.await_progress();
        let manager = resume(&s, bookie);
        await_bookies(&s, "writable", 4);
        s.finish(manager, Some(Signal::SIGKILL));
    }
    cluster().sh("$DEV stop bookie3");
    await_bookies(&s, "down", 1);
    load.await_progress();
    s.await_logged(" replaces 127.0.0.1:");
    for nodes in [ALL_BOOKIES, "zookeeper"] {
        cluster().sh(&format!("$DEV stop {nodes}; $DEV start {nodes}"));
        await_bookies(&s, "writable", 4);
        // Only a journal that has moved on shows that ledgers can be made again.
        let before = ledgers(&s, "journal");
        wait_for("a new ledger", || ledgers(&s, "journal") != before);
        load.await_progress();
    }
    assert_survives_this_host(&s, &load.stop());
}

#[test]
fn with_too_few_bookies_writes_fail_after_a_while_and_then_resume() {
    let s = scratch!();
    s.mount(&format!("{BUSY},cluster-timeout=1s"));
    // It is more than the client keeps of what compactions and filters have read.
    s.sh("head -c 12M /dev/urandom | tee cold > m/cold; echo checkpoint > m/.bookie/control");
    let load = Load::start(&s, "m", 0);
    let mut held = s.appender("m/held", 0);
    signal("STOP", ALL_BOOKIES);
    let confirmed = load.await_refusal();
    assert_eq!(errno(held.write(b"refused\n")), Some(libc::EROFS));
    let status = s.report("status");
    assert!(status.starts_with("state: read-only") && status.contains("cluster-timeout=1s"), "{status}");
    for command in ["checkpoint", "gc", "scrub", "read-only off"] {
        s.fails(&format!("echo {command} > m/.bookie/control"), "Read-only file system");
    }
    s.fails("bookiefs gc m", "out of reach");
    s.fails("bookiefs restart m", "needs 3 bookies");
    s.fails("cat m/cold", "Input/output error");
    s.fails("bookiefs mount other m2 -o $ON,takeover", "needs 3 bookies, and 0 can be reached");
    resume(&s, ALL_BOOKIES);
    s.await_state("writable");
    held.write_all(b"taken\n").and_then(|()| held.sync_data()).unwrap();
    assert_eq!(s.sh("cmp cold m/cold; cat m/held"), "taken");
    assert_survives_this_host(&s, &confirmed);
}

#[test]
fn when_the_worker_dies_in_an_outage_calls_fail_after_a_while_and_then_work_again() {
    let s = scratch!();
    s.mount("cluster-timeout=1s");
    let mut held = s.appender("m/held", 0);
    let deleted = s.appender("m/deleted", 0);
    s.sh("rm m/deleted");
    let worker = s.pid("worker");
    signal("STOP", "zookeeper");
    held.write_all(b"spooled\n").unwrap();
    kill(worker, Signal::SIGKILL).unwrap();
    assert_eq!(errno(held.sync_data()), Some(libc::EIO));
    assert_eq!(errno(held.write(b"refused\n")), Some(libc::EROFS));
    drop(deleted);
    for command in ["status", "events", "restart"] {
        s.fails(&format!("bookiefs {command} m"), "cannot open the volume: ZooKeeper at");
    }
    s.await_logged("replacing the worker: ZooKeeper");

    signal("CONT", "zookeeper");
    wait_for("a sync to work", || held.sync_data().is_ok());
    held.write_all(b"taken\n").and_then(|()| held.sync_data()).unwrap();
    wait_for("the file that was closed meanwhile to go", || !s.report("ledgers").contains("unlinked"));
    // A follower has no spool, so it shows that the lines have reached the cluster.
    s.sh("bookiefs mount follower f -o $ON,ro");
    wait_for("the follower", || s.run("cat f/held").stdout == b"spooled\ntaken\n");
    s.sh("bookiefs unmount f");

    drop(held);
    let worker = s.pid("worker");
    cluster().sh("$DEV stop zookeeper");
    kill(worker, Signal::SIGKILL).unwrap();
    s.fails("bookiefs unmount m", "is unmounted, but ZooKeeper at");
    cluster().sh("$DEV start zookeeper");
    assert_eq!(s.sh("bookiefs mount store m -o cluster-timeout=30s; cat m/held"), "spooled\ntaken");
}

#[test]
fn umount_8_returns_only_once_the_volume_is_sent_and_released() {
    let s = scratch!("root");
    // umount(8) looks for helpers only in /sbin, so the test lays its own over that, privately.
    let script = format!(
        "mkdir helpers bound; cp {}/mount-scripts/umount.fuse.bookiefs {BINARY} helpers
         mount -t overlay -o lowerdir=helpers:/sbin overlay /sbin; mount -t tmpfs tmpfs /run
         bookies=$(cat $BOOKIEFS_CLUSTER_DIR/bookie?.pid)
         for flags in '' --no-canonicalize; do
             bookiefs mount store m; mount --bind m bound; umount $flags $D/bound
             kill -STOP $bookies; echo line >> m/log; {{ sleep 1; kill -CONT $bookies; }} &
             umount $flags $D/m; bookiefs volume list $CLUSTER | grep \"^$VOLUME \" | cut -d' ' -f6; cat /run/mount/utab
         done
         bookiefs mount store m; cat m/log; exec 3< m/log; umount $D/m 2> /dev/null || echo $?; umount -l $D/m",
        env!("CARGO_MANIFEST_DIR")
    );
    std::fs::write(s.path("script"), script).unwrap();
    assert_eq!(s.sh("unshare -m bash -eu script"), "-\n-\nline\nline\n32");
}

#[test]
fn a_restart_that_an_outage_overtakes_loses_nothing_and_ends_writable() {
    let s = scratch!();
    s.mount("cluster-timeout=1s,sync-interval=1h");
    let mut held = s.appender("m/held", 0);
    held.write_all(b"spooled\n").unwrap();
    let supervisor = s.pid("supervisor");
    let worker = s.pid("worker");
    // The outage must begin after the probe has passed, and before the worker closes the store. The
    // kernel adds the probe's page faults to this field when the supervisor reaps it.
    let faults_of_children = || s.sh(&format!("cut -d' ' -f11 /proc/{supervisor}/stat"));
    let before = faults_of_children();
    kill(worker, Signal::SIGSTOP).unwrap();
    kill(supervisor, Signal::SIGUSR2).unwrap();
    wait_for("the probe", || faults_of_children() != before);
    signal("STOP", ALL_BOOKIES);
    kill(worker, Signal::SIGCONT).unwrap();
    wait_for("the old worker to give up", || kill(worker, None).is_err());
    s.await_logged("was not closed cleanly");

    resume(&s, ALL_BOOKIES);
    s.await_state("writable");
    held.write_all(b"taken\n").and_then(|()| held.sync_data()).unwrap();
    s.kill_daemon();
    assert_eq!(s.sh("bookiefs mount store2 m -o $ON,takeover; cat m/held"), "spooled\ntaken");
}

#[test]
fn a_worker_that_waits_for_the_cluster_is_not_taken_for_hung() {
    let s = scratch!();
    s.mount("hang-timeout=2s,cluster-timeout=60s");
    s.sh("echo first >> m/log; sync m/log");
    signal("STOP", ALL_BOOKIES);
    let writer = s.spawn("echo second >> m/log; sync m/log; touch synced");
    std::thread::sleep(std::time::Duration::from_secs(5));
    let was_held_up = !s.path("synced").exists();
    resume(&s, ALL_BOOKIES);
    assert_eq!((was_held_up, s.finish(writer, None), s.metric("worker_deaths_total")), (true, Some(0), 0.0));
}

#[test]
fn full_bookies_give_enospc_and_deleting_still_works() {
    let s = scratch!("root");
    // It is the bookies that draw the line here, at 97%, and not the mount.
    s.mount(&format!("{BUSY},full-threshold=100%"));
    s.sh("head -c 5M /dev/urandom > m/old; echo checkpoint > m/.bookie/control");
    // Most of the way first: what is written while it fills counts too, and a disk with nothing left kills a bookie.
    s.fill_to(cluster().disk.to_str().unwrap(), 0.93);
    let load = Load::start(&s, "m", 0);
    let mut held = s.appender("m/held", 0);
    s.fill_to(cluster().disk.to_str().unwrap(), 0.975);
    let confirmed = load.await_refusal();
    await_bookies(&s, "read-only", 4);
    s.await_state("full");
    assert_eq!(errno(held.write(b"refused\n")), Some(libc::ENOSPC));
    assert!(s.report("status").contains("free space on them, or add bookies"));
    s.sh("rm m/old; sync m");
    wait_for("the deleted file to be collected", || s.metric("disk_bytes{use=\"reclaimable\"}") < MIB as f64);
    s.kill_worker();
    assert_has(&s, "m", &confirmed);
    s.sh("rm $DISK/filler");
    s.await_state("writable");
    held.write_all(b"taken\n").and_then(|()| held.sync_data()).unwrap();

    s.control("set full-threshold 90%");
    s.fill_to(cluster().disk.to_str().unwrap(), 0.93);
    s.await_state("full");
    assert!(s.report("status").contains("of a bookie's") && !s.report("bookies").contains("read-only"));
    s.sh("rm $DISK/filler");
    s.await_state("writable");
    assert_survives_this_host(&s, &confirmed);
}

#[test]
fn autorecovery_mends_the_loss_of_one_bookie_so_that_another_can_go() {
    let s = scratch!();
    // With two copies, any two bookies hold the only ones of some entries.
    s.sh("bookiefs volume destroy $CLUSTER $VOLUME; rm -r store");
    s.mount("$ON,ensemble=3,write-quorum=2,ack-quorum=2,entry-log-size=1MiB,journal-size=4MiB");
    s.sh("head -c 10M /dev/urandom | tee expected > m/data; echo checkpoint > m/.bookie/control");
    let confirmed = Load::start(&s, "m", 0).stop();
    s.control("checkpoint");
    s.sh(&format!("$DEV java $PEER expect-in-use 127.0.0.1:{} >&2", cluster().port + 1));
    cluster().sh("$DEV stop bookie1; $DEV start autorecovery");
    s.sh(&format!("$DEV java $PEER await-moved 127.0.0.1:{} >&2", cluster().port + 1));
    // It has fenced the ledgers that were open, which the holder must not take for a takeover.
    let more = Load::start(&s, "m", 2).stop();
    s.unmount();
    cluster().sh("$DEV stop autorecovery bookie2");
    s.sh("bookiefs mount store2 m -o $ON,ro,cluster-timeout=2s; cmp expected m/data");
    assert_has(&s, "m", &[confirmed, more].concat());
    s.sh("bookiefs unmount m; bookiefs check store");
}

#[test]
fn a_takeover_that_dies_between_its_claim_and_its_recovery_loses_nothing() {
    let s = scratch!();
    s.mount(&format!("{BUSY},cluster-timeout=2min"));
    let load = Load::start(&s, "m", 0);
    signal("STOP", "bookie1 bookie2 bookie3");
    let usurper =
        s.spawn("exec bookiefs mount store1 m1 -o $ON,takeover,ensemble=1 --foreground 2> /dev/null");
    wait_for("the claim", || s.sh("bookiefs volume list $CLUSTER").contains("/store1 "));
    kill_with_worker(&s, usurper);
    resume(&s, "bookie1 bookie2 bookie3");
    s.sh("bookiefs mount store2 m2 -o $ON,takeover,ensemble=3,write-quorum=3,ack-quorum=2");
    assert_has(&s, "m2", &load.await_refusal());
}

#[test]
#[ignore = "waits out a session, a lease and a grace of a minute; run by tests/run.sh --soak"]
fn nothing_is_confirmed_past_the_lease_and_fenced_ledgers_outlast_it() {
    let s = scratch!();
    let inherited = ledgers(&s, "journal");
    s.mount("journal-size=4MiB,cluster-timeout=2min");
    s.sh("head -c 10M /dev/zero > m/filler; echo checkpoint > m/.bookie/control");
    assert!(ledgers(&s, "fenced").contains(&inherited[0]));

    let mut log = s.appender("m/log", libc::O_DSYNC);
    signal("STOP", "zookeeper");
    log.write_all(b"within the lease\n").unwrap();
    std::thread::sleep(Duration::from_secs(31));
    let late = std::thread::spawn(move || log.write_all(b"past it\n"));
    std::thread::sleep(Duration::from_secs(3));
    assert!(!late.is_finished(), "a write was confirmed by a holder that could not know that it still was");
    signal("CONT", "zookeeper");
    late.join().unwrap().unwrap();
    wait_up_to(Duration::from_secs(60), "the fenced ledgers to go", || ledgers(&s, "fenced").is_empty());
    s.fails(&format!("bookiefs volume cat $CLUSTER {}", inherited[0]), "does not exist");
    assert_eq!(s.sh("echo checkpoint > m/.bookie/control; cat m/log"), "within the lease\npast it");
}
