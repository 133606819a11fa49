//! A cluster loses its ledgers, or gives their ids out again, under a mount. Nobody else's may suffer.

use std::io::Write;

use nix::sys::signal::{Signal, kill};

use super::{ledgers, on_own_cluster};
use crate::fixture::*;

const FORMATTED: &str = "has been formatted";
const NUKE: &str = "$DEV stop bookie1; rm -r $BOOKIEFS_CLUSTER_DIR/bookie1
    until $DEV shell nukeexistingcluster -zkledgersrootpath /ledgers -force; do sleep 1; done
    $DEV shell initnewcluster; $DEV start bookie1";

/// Mounts the volume `name` on the directory of that name.
fn mount(s: &Scratch, name: &str, options: &str) {
    s.sh(&format!(
        "bookiefs mount store-{name} {name} -o cluster=$CLUSTER,volume={name},ensemble=1,journal-size=4MiB,{options}"
    ));
}

/// Makes volumes whose ledgers take the lowest ids that are free. Some of them stay open.
fn mount_bystanders(s: &Scratch) {
    for name in ["new1", "new2"] {
        mount(s, name, "entry-log-size=1MiB");
        s.sh(&format!("head -c 3M /dev/urandom | tee {name}.data > {name}/data"));
        s.sh(&format!("echo checkpoint > {name}/.bookie/control; echo last >> {name}/log; sync {name}/log"));
    }
}

/// A row for each of their ledgers, with a digest of what the bookie has of it.
fn ledgers_of_bystanders(s: &Scratch) -> String {
    s.sh("for name in new1 new2; do bookiefs volume ledgers $CLUSTER $name | tail -n +2; done |
          while read -r id rest; do echo $id $rest $(bookiefs volume cat $CLUSTER $id | md5sum); done")
}

fn assert_bystanders_are_whole(s: &Scratch) {
    for name in ["new1", "new2"] {
        s.sh(&format!("echo more >> {name}/log; bookiefs unmount {name}; bookiefs check store-{name}"));
        mount(s, name, "");
        assert_eq!(s.sh(&format!("cmp {name}.data {name}/data; cat {name}/log")), "last\nmore");
    }
}

fn await_reason(s: &Scratch, mountpoint: &str, reason: &str) {
    wait_for(&format!("{mountpoint} to say that it {reason}"), || {
        s.sh(&format!("cat {mountpoint}/.bookie/status")).contains(reason)
    });
    assert_eq!(s.sh(&format!("cat {mountpoint}/.bookie/state")), "read-only");
}

/// One holder runs throughout `wipe`, and has a follower. Another sleeps through it, with writes that
/// it has yet to send and logs that it has yet to delete.
fn assert_old_mounts_stop_and_harm_nobody(wipe: &str) {
    let Some((cluster, s)) = on_own_cluster(1, false) else { return };
    mount(&s, "m", "entry-log-size=1MiB,sync-interval=1h");
    mount(&s, "awake", "");
    s.sh("bookiefs mount store-follower follower -o cluster=$CLUSTER,volume=awake,ro
          head -c 2M /dev/urandom > m/doomed; echo checkpoint > m/.bookie/control
          echo old >> awake/log; sync awake/log");
    let mut unsent = s.appender("m/unsent", 0);
    unsent.write_all(&noise(1, 500_000)).unwrap();
    let asleep = s.pid("worker");
    kill(asleep, Signal::SIGSTOP).unwrap();
    let collection = s.spawn("exec 2> /dev/null; rm m/doomed; bookiefs gc m");

    cluster.sh(wipe);
    mount_bystanders(&s);
    let before = ledgers_of_bystanders(&s);
    let old_ids = s.sh("bookiefs volume ledgers $CLUSTER m 2> /dev/null | cut -d' ' -f1 || :");
    let is_reused = |id: &str| before.lines().any(|row| row.starts_with(&format!("{id} ")));
    assert!(old_ids.is_empty() || old_ids.lines().any(is_reused), "{old_ids}\n{before}");
    std::thread::scope(|scope| {
        let sync = scope.spawn(|| unsent.sync_all());
        kill(asleep, Signal::SIGCONT).unwrap();
        assert!(sync.join().unwrap().is_err());
    });
    assert_ne!(s.finish(collection, None), Some(0));

    for name in ["m", "awake", "follower"] {
        await_reason(&s, name, FORMATTED);
        // One that looked while its ledgers were going could not be sure yet.
        wait_for("the event", || s.sh(&format!("cat {name}/.bookie/events")).contains("formatted"));
    }
    // This one had nothing left to send, but what it had confirmed is gone.
    s.fails("sync awake/log", "Input/output error");
    s.fails("echo more >> awake/log", "Read-only file system");
    s.fails("bookiefs restart awake", "cannot take over");
    await_reason(&s, "awake", FORMATTED);

    drop(unsent);
    kill(asleep, Signal::SIGKILL).unwrap();
    wait_for("the mount to end", || !s.is_mounted());
    s.sh("bookiefs unmount awake || :; bookiefs unmount follower");
    for command in ["mount store-m m", "check --repair store-m", "export store-m out"] {
        s.fails(&format!("bookiefs {command}"), "volume m ");
    }
    s.sh("for name in $(bookiefs volume list $CLUSTER | grep -oE '^(m|awake) '); do
              bookiefs volume destroy $CLUSTER $name --force
          done");
    assert_eq!(ledgers_of_bystanders(&s), before);
    assert_bystanders_are_whole(&s);
}

#[test]
fn old_mounts_stop_and_harm_nobody_when_the_cluster_is_made_anew() {
    assert_old_mounts_stop_and_harm_nobody(NUKE);
}

#[test]
#[ignore = "starts a cluster of its own; run by tests/run.sh --soak"]
fn old_mounts_stop_and_harm_nobody_when_the_metadata_is_formatted() {
    assert_old_mounts_stop_and_harm_nobody(
        "$DEV stop bookie1; rm -r $BOOKIEFS_CLUSTER_DIR/bookie1
         $DEV shell metaformat -nonInteractive -force; $DEV start bookie1",
    );
}

#[test]
#[ignore = "starts a cluster of its own; run by tests/run.sh --soak"]
fn old_mounts_stop_and_harm_nobody_when_zookeeper_is_wiped_too() {
    assert_old_mounts_stop_and_harm_nobody(
        "$DEV stop bookie1 zookeeper; rm -r $BOOKIEFS_CLUSTER_DIR/{bookie1,zookeeper,made}; $DEV up",
    );
}

#[test]
#[ignore = "starts a cluster of its own; run by tests/run.sh --soak"]
fn a_holder_stops_when_zookeeper_is_restored_from_a_backup() {
    let Some((cluster, s)) = on_own_cluster(1, false) else { return };
    let restart = |step: &str| {
        cluster.sh(&format!("$DEV stop bookie1 zookeeper; (cd $BOOKIEFS_CLUSTER_DIR; {step}); $DEV up"));
    };
    mount(&s, "m", "entry-log-size=1MiB");
    restart("cp -a zookeeper backup");
    s.sh("head -c 1M /dev/urandom > m/data; echo checkpoint > m/.bookie/control; rm m/data; bookiefs gc m");
    restart("rm -r zookeeper; mv backup zookeeper");
    s.run("head -c 8M /dev/urandom > m/data; echo checkpoint > m/.bookie/control");
    wait_for("the holder to stop", || s.report("state").trim() == "read-only");
    let status = s.report("status");
    assert!(status.contains("restored from a backup") || status.contains("does not exist"), "{status}");
}

#[test]
#[ignore = "starts a cluster of its own; run by tests/run.sh --soak"]
fn wiping_only_the_bookies_is_damage_to_the_volumes_that_were_on_them() {
    let Some((cluster, s)) = on_own_cluster(1, false) else { return };
    mount(&s, "m", "entry-log-size=1MiB");
    s.sh("head -c 2M /dev/urandom > m/lost; echo checkpoint > m/.bookie/control");
    cluster.sh(
        "$DEV stop bookie1; $DEV shell bookieformat -nonInteractive -force -deleteCookie; $DEV start bookie1",
    );
    mount_bystanders(&s);
    let before = ledgers_of_bystanders(&s);
    s.fails("cat m/lost", "Input/output error");
    s.sh("rm m/lost; bookiefs gc m; bookiefs unmount m || :");
    s.fails("bookiefs mount store-m m", "is damaged");
    s.sh("bookiefs volume destroy $CLUSTER m --force");
    assert_eq!(ledgers_of_bystanders(&s), before);
    assert_bystanders_are_whole(&s);
}

#[test]
fn a_ledger_whose_id_has_gone_to_another_is_never_read_recovered_or_deleted() {
    let s = scratch!();
    s.mount("entry-log-size=1MiB");
    s.sh("head -c 1M /dev/urandom > m/a");
    s.unmount();
    // The ledger of the first log is closed, and that of the second stays open.
    s.mount("entry-log-size=1MiB");
    s.sh("head -c 1M /dev/urandom > m/b; echo checkpoint > m/.bookie/control");
    s.kill_daemon();
    let logs = ledgers(&s, "log");
    let taken = format!("{} {}", logs[0], logs.last().unwrap());
    let peer = |command: &str| s.sh(&format!("$DEV java $PEER $(printf '{command} %s ' {taken}) >&2"));
    peer("usurp");

    s.mount("");
    s.fails("cat m/a", "Input/output error");
    assert!(s.report("events").contains("does not belong to this volume"));
    s.sh("rm m/a; bookiefs gc m || :; bookiefs unmount m; bookiefs check --repair store || test $? = 1");
    s.sh("bookiefs volume destroy $CLUSTER $VOLUME");
    peer("delete-open");
}

#[test]
fn a_holder_confirms_nothing_once_its_open_ledger_has_been_deleted() {
    let s = scratch!();
    s.mount("");
    s.sh("echo one >> m/log; sync m/log");
    s.sh("$DEV java $PEER $(bookiefs volume ledgers $CLUSTER $VOLUME | awk '/journal.*open/ { print \"delete\", $1 }') >&2");
    await_reason(&s, "m", "does not exist");
    s.fails("echo two >> m/log", "Read-only file system");
}
