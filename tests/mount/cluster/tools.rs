//! Looking after volumes: listing, collecting, checking, repairing, destroying, and getting it wrong.

use super::ledgers;
use crate::compatibility;
use crate::fixture::*;

fn is_gone(s: &Scratch, ledger: u64) {
    s.fails(&format!("bookiefs volume cat $CLUSTER {ledger}"), "does not exist");
}

#[test]
fn collection_deletes_ledgers_and_those_that_a_crash_orphaned() {
    let s = scratch!();
    s.mount("entry-log-size=1MiB");
    s.sh("head -c 3M /dev/urandom > m/big; echo checkpoint > m/.bookie/control");
    let before = ledgers(&s, "log");
    s.sh("rm m/big; bookiefs gc m");
    assert!(before.len() >= 3 && ledgers(&s, "log").is_empty(), "{before:?}");
    for ledger in before {
        is_gone(&s, ledger);
    }

    // A compaction that is slow enough to be caught with its copy begun and not committed.
    s.unmount();
    s.mount("entry-log-size=32MiB,compaction-rate=1MiB");
    s.sh("head -c 15M /dev/urandom | tee expected > m/kept; head -c 15M /dev/urandom > m/junk; echo checkpoint > m/.bookie/control");
    let committed = ledgers(&s, "log");
    s.spawn("rm m/junk; exec bookiefs gc m 2> /dev/null");
    wait_for("the copy", || ledgers(&s, "log") != committed);
    s.kill_daemon();
    let orphan = *ledgers(&s, "log").last().unwrap();
    s.mount("");
    assert_eq!(ledgers(&s, "log"), committed);
    is_gone(&s, orphan);
    s.sh("cmp expected m/kept");
}

#[test]
fn a_volume_is_listed_exported_from_nowhere_and_destroyed() {
    let s = scratch!("promtool");
    s.mount("");
    s.sh("mkdir m/d; seq 100000 | tee expected > m/d/log; echo checkpoint > m/.bookie/control; echo last >> m/tail; sync m/tail");
    let row = || s.sh("bookiefs volume list $CLUSTER | grep \"^$VOLUME \" | cut -d' ' -f2-4,6");
    assert_eq!(row(), s.sh("echo 3 3 2 $(uname -n):$D/store"));
    s.sh("promtool check metrics < m/.bookie/metrics");
    assert_eq!(s.metric("quorum_bookies{quorum=\"ensemble\"}"), 3.0);
    assert_eq!(s.metric("bookies{state=\"writable\"}"), 4.0);
    s.fails("bookiefs volume destroy $CLUSTER $VOLUME", "--force");
    s.kill_daemon();
    s.sh("bookiefs export nowhere out -o $ON,takeover; cmp expected out/d/log; grep -q last out/tail; test ! -e nowhere");
    assert_eq!(row(), "3 3 2 -");
    s.mount("");
    let all = ["journal", "catalog", "log"].map(|kind| ledgers(&s, kind)).concat();
    s.sh("bookiefs mount follower f -o $ON,ro; bookiefs volume destroy $CLUSTER $VOLUME --force");
    wait_for("the holder to notice", || s.report("status").contains("has been destroyed"));
    for ledger in all {
        is_gone(&s, ledger);
    }
    assert!(!s.sh("bookiefs volume list $CLUSTER").contains(&s.sh("echo $VOLUME")));
    s.fails("bookiefs unmount m", "is unmounted, but the store was not closed cleanly");
    s.sh("bookiefs mount namesake m2 -o $ON; seq 1000000 > m2/other; sync m2/other");
    s.fails("bookiefs mount store m", "if it was destroyed, use a new or empty store");
    wait_for("the follower to notice", || s.sh("cat f/.bookie/events").contains("has been destroyed"));
    assert_eq!(s.sh("ls f"), "d\ntail");
}

#[test]
fn a_ledger_that_the_cluster_has_lost_costs_only_its_own_bytes() {
    let s = scratch!();
    s.mount("entry-log-size=1MiB");
    s.sh("for name in a b; do head -c 1M /dev/urandom | tee $name > m/$name; echo checkpoint > m/.bookie/control; done");
    s.unmount();
    s.sh(&format!("$DEV java $PEER delete {}", ledgers(&s, "log")[0]));
    s.mount("");
    s.fails("cat m/a", "Input/output error");
    assert!(s.sh("cmp b m/b; cat m/.bookie/events").contains("does not exist"));
    s.unmount();
    let check = |flags: &str| s.run(&format!("bookiefs check fresh -o $ON {flags}"));
    assert_eq!(check("").status.code(), Some(4));
    let repaired = check("--repair");
    assert!(String::from_utf8_lossy(&repaired.stdout).contains("a: bytes 0 to "), "{repaired:?}");
    assert_eq!([repaired, check("")].map(|it| it.status.code()), [Some(1), Some(0)]);
    assert!(!ledgers(&s, "set-aside").is_empty());
    s.mount("");
    s.sh("cmp b m/b; echo more >> m/a");
}

#[test]
fn a_ledger_that_the_cluster_has_lost_is_healed_from_a_backup() {
    let s = scratch!();
    s.mount("");
    s.sh("seq 100000 | tee expected > m/log; bookiefs backup m copy; bookiefs unmount m");
    s.sh(&format!("$DEV java $PEER delete {}", ledgers(&s, "log")[0]));
    s.mount("");
    s.fails("cat m/log", "Input/output error");
    s.sh("bookiefs heal m --from copy; cmp expected m/log; bookiefs unmount m; bookiefs check store");
}

#[test]
fn a_journal_whose_last_entries_are_unreadable_is_damage_and_not_a_torn_tail() {
    let s = scratch!();
    s.mount("ensemble=1");
    s.sh("for n in 1 2 3; do echo $n >> m/log; sync m/log; done");
    s.kill_daemon();
    // The second, as the segment's header is in a ledger of the mount before.
    s.sh(&format!("$DEV java $PEER garble-next {} >&2", ledgers(&s, "journal")[1]));
    // This one sends the rest of its spool, after which the ledger is not the segment's last.
    s.fails("bookiefs mount store m", "is damaged");
    s.fails("bookiefs mount store2 m -o $ON,takeover", "is damaged");
    s.sh("bookiefs check store2 --repair || test $? = 1; bookiefs mount store2 m");
    assert_eq!(s.sh("cat m/log"), "1\n2\n3");
}

#[test]
fn mistakes_are_named_and_leave_nothing_behind() {
    let s = scratch!();
    s.sh("bookiefs mount local m; bookiefs unmount m");
    s.sh("openssl req -x509 -newkey ed25519 -noenc -subj /CN=ca -keyout ca.key -out ca.crt");
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let nobody = format!("new m -o cluster=zk://{}/ledgers,volume=v", silent.local_addr().unwrap());
    for (arguments, why) in [
        (&nobody[..], "does not answer"),
        ("new m -o cluster=${CLUSTER}x,volume=v", "no BookKeeper cluster at /ledgersx"),
        ("new m -o cluster=$CLUSTER", "add volume=NAME"),
        ("new m -o volume=v", "add cluster="),
        ("new m -o tls-ca=/ca.crt", "tls-ca is for a volume"),
        ("new m -o $ON,tls-ca=/ca.crt,tls-cert=/host.crt", "go together"),
        ("new m -o $ON,tls-ca=$D/ca.crt", "does not speak TLS"),
        ("new m -o $ON,zk-credentials=web:secret", "zk-credentials takes the absolute path"),
        ("new m -o $ON,zk-credentials=$D/m/login", "is inside the mount point"),
        ("new m -o cluster=$CLUSTER,volume=a/b", "is not a name such as"),
        ("new m -o ${ON}x,takeover", "there is no volume"),
        ("new m -o ${ON}x,ro", "there is no volume"),
        ("new m -o ${ON}x,ensemble=5", "needs 5 bookies, and 4 can be reached"),
        ("new m -o $ON,ensemble=2,ack-quorum=3", "ack-quorum=3 is above ensemble=2"),
        ("new m -o $ON,takeover,ro", "keep one"),
        ("new m -o $ON,clean-threshold=0.5", "does not work on a volume"),
        ("local m -o $ON", "holds a local store"),
        ("store m -o volume=other", "belongs to the volume"),
        ("store m -o cluster=none,volume=none", "belongs to the volume"),
    ] {
        s.fails(&format!("bookiefs mount {arguments}"), why);
        s.sh("test -z \"$(ls -A new 2> /dev/null | grep -v bookiefs.log)\"; bookiefs volume list $CLUSTER > list; ! grep ${VOLUME}x list");
    }
    s.sh("echo garbage > store/COOKIE");
    s.fails("bookiefs check store --repair", "has lost the name of its volume");
    s.sh("bookiefs check store --repair -o $ON || test $? = 1; bookiefs mount store m");
}

#[test]
fn a_volume_of_each_released_format_opens_whole() {
    for archive in compatibility::archives("volume") {
        let s = scratch!("root", "jq", "getfattr");
        s.sh(&format!("bookiefs volume destroy $CLUSTER $VOLUME; rm -r store; tar xf {archive}"));
        s.sh("$DEV java $PEER restore . >&2");
        compatibility::assert_opens_whole(&s, "$ON");
    }
}
