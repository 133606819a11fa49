//! A cluster with mutual TLS, passwords, ACLs and three ZooKeeper servers. It is slow to start, so each test has
//! several parts. In shell commands `$C` is its directory.

use std::io::Write;

use super::load::{BUSY, Load, assert_has};
use super::{Cluster, on_own_cluster};
use crate::fixture::*;

const WRITER: &str = "config=$C/writer.toml,volume=v,ensemble=2,ack-quorum=2";
const FOLLOWER: &str = "config=$C/follower.toml,volume=v";

fn on_secured_cluster() -> Option<(Cluster, Scratch)> {
    let (cluster, mut s) = on_own_cluster(3, true)?;
    s.variables.push(("C", cluster.disk.join("cluster").display().to_string()));
    Some((cluster, s))
}

#[test]
fn a_secured_cluster_keeps_strangers_out_and_outlives_its_leader_and_an_address() {
    let Some((cluster, s)) = on_secured_cluster() else { return };
    // The servers are slow over their first handshakes, and a new store waits only a moment.
    wait_for("the first mount", || {
        let mount = format!(
            "RUST_LOG=trace bookiefs mount store m -o {WRITER},{BUSY},cluster-timeout=2min,log-file=$D/trace"
        );
        s.run(&mount).status.success()
    });
    s.sh(&format!("echo first >> m/first; sync m/first; bookiefs mount follower f -o {FOLLOWER},ro; grep -q first f/first"));
    each_wrong_secret_is_named(&s, &cluster);
    only_writers_change_metadata(&s);
    no_secret_shows(&s);

    let load = Load::start(&s, "m", 0);
    writers_outlive_the_leader(&s, &cluster, &load);
    a_bookie_that_has_moved_is_found(&s, &cluster, &load);
    let confirmed = load.stop();
    assert_eq!(s.metric("damage_reports_total"), 0.0);
    s.sh("echo last >> m/first; sync m/first");
    wait_for("the follower", || s.sh("cat f/first") == "first\nlast");
    assert_has(&s, "f", &confirmed);
    // STORE remembers where the secrets are.
    s.sh("bookiefs unmount m; bookiefs check store; bookiefs volume destroy $CLUSTER v --config $C/writer.toml");
}

fn each_wrong_secret_is_named(s: &Scratch, cluster: &Cluster) {
    s.sh("$DEV certify expired -1; $DEV certify visitor 1 guests; echo writer:guess > guess.login
          openssl req -x509 -newkey rsa:2048 -noenc -subj /CN=other -keyout other.key -out other.crt
          openssl req -new -key other.key -subj /CN=host |
              openssl x509 -req -CA other.crt -CAkey other.key -extfile <(echo subjectAltName=DNS:host) -out foreign.crt");
    let identity = |name| format!("tls-cert=$C/secrets/{name}.crt,tls-key=$C/secrets/{name}.key");
    for (options, cause) in [
        ("tls-ca=$D/other.crt", "has a certificate from another authority than tls-ca="),
        (&format!("cluster=zk://[::ffff:127.0.0.1]:{}/ledgers", cluster.port), "not valid for name"),
        (&identity("expired"), "refuses tls-cert="),
        ("tls-cert=$D/foreign.crt,tls-key=$D/other.key", "refuses tls-cert="),
        (&identity("visitor"), "OU is one of its authorizedRoles"),
        ("tls-key=$D/other.key", "is not the key of tls-cert="),
        ("tls-key=$D/other.crt", "has no private key"),
        ("tls-ca=$D/other.key", "has no whole certificate"),
        ("tls-ca=$D/absent", "cannot read tls-ca="),
        ("tls-cert=none,tls-key=none", "set tls-cert and tls-key"),
        ("tls-ca=none,tls-cert=none,tls-key=none", "if it wants TLS, set tls-ca"),
        ("zk-credentials=$D/guess.login", "refuses the user or the password"),
        ("zk-credentials=$D/other.key", "must have one line"),
        ("zk-credentials=none", "set zk-credentials"),
        ("zk-credentials=$C/secrets/stranger.login", "does not let the user"),
    ] {
        let said = s.fails(&format!("bookiefs mount new n -o {WRITER},volume=new,{options}"), cause);
        assert!(!said.contains("PRIVATE"), "{said}");
    }
}

fn only_writers_change_metadata(s: &Scratch) {
    for command in [
        format!("mount new n -o {FOLLOWER},ensemble=2,takeover"),
        format!("mount new n -o {FOLLOWER},ensemble=2,volume=new"),
        "volume destroy $CLUSTER v --force --config $C/follower.toml".into(),
        "volume list $CLUSTER --config $C/stranger.toml".into(),
    ] {
        s.fails(&format!("bookiefs {command}"), "does not let the user");
    }
    let acls = s.sh("$DEV zk ls -R / | grep ^/ledgers | sed 's/^/getAcl /' | $DEV zk");
    let count = |text: &str| acls.matches(text).count();
    assert!(count("'sasl,'writer\n: cdrw\n") > 20, "{acls}");
    assert_eq!(count("'sasl,'follower\n: r\n"), count("'sasl,'writer"));
    assert_eq!((count("'sasl,'follower"), count("'world")), (count("'sasl,'writer"), 0), "{acls}");
    assert_eq!(s.status()["cluster"]["acls"], true);
}

fn no_secret_shows(s: &Scratch) {
    let pids = [s.pid("supervisor"), s.pid("worker")];
    let of_processes = pids.map(|pid| format!("/proc/{pid}/cmdline /proc/{pid}/environ")).join(" ");
    let found = s.sh(&format!(
        "{{ cut -d: -f2 $C/secrets/writer.login; sed -n 2p $C/secrets/writer.key; }} > secrets
         grep -aslFf secrets $C/secrets/writer.{{login,key}} trace* store/COOKIE m/.bookie/* {of_processes} | xargs -n1 basename || :"
    ));
    assert_eq!(found, "writer.login\nwriter.key");
}

fn writers_outlive_the_leader(s: &Scratch, cluster: &Cluster, load: &Load) {
    let leader = s.sh("cd $C; basename -s .log $(grep -l 'leading - broadcast' zookeeper?.log)");
    cluster.sh(&format!("$DEV stop {leader}"));
    let journal = || {
        s.run("bookiefs volume ledgers $CLUSTER v --config $C/follower.toml | grep journal | tail -n 1")
            .stdout
    };
    wait_for("an election", || !journal().is_empty());
    // Only a journal that has moved on shows that ledgers can be made again.
    let before = journal();
    wait_for("a new ledger", || ![&before[..], b""].contains(&&journal()[..]));
    load.await_progress();
}

fn a_bookie_that_has_moved_is_found(s: &Scratch, cluster: &Cluster, load: &Load) {
    cluster.sh("$DEV move bookie1");
    wait_for("three bookies", || s.report("bookies").matches("writable").count() == 3);
    assert!(s.report("bookies").contains(&format!(" 127.0.0.1:{}\n", cluster.port + 1)));
    // An ensemble of two cannot do without it now.
    cluster.sh("$DEV stop bookie2");
    load.await_progress();
    load.await_progress();
}

#[test]
#[ignore = "starts a second secured cluster; run by tests/run.sh --soak"]
fn secrets_are_renewed_under_a_mount_and_autorecovery_has_its_rights() {
    let Some((cluster, s)) = on_secured_cluster() else { return };
    wait_for("the first mount", || {
        s.run(&format!("bookiefs mount store m -o {WRITER},entry-log-size=1MiB,cluster-timeout=2s"))
            .status
            .success()
    });
    s.sh("head -c 10M /dev/urandom | tee expected > m/data; seq 1000000 > m/text; echo checkpoint > m/.bookie/control");
    a_renewed_certificate_ends_an_outage(&s, &cluster);

    // The journal has entries that are compressed, and only there.
    s.sh("seq 200000 > m/recent; sync m/recent");
    s.sh(&format!("$DEV java $PEER expect-in-use 127.0.0.1:{} >&2", cluster.port + 1));
    cluster.sh("$DEV stop bookie1; $DEV start autorecovery");
    s.kill_daemon();
    s.sh(&format!("$DEV java $PEER await-moved 127.0.0.1:{} >&2", cluster.port + 1));
    cluster.sh("$DEV stop autorecovery bookie2");
    s.sh(&format!(
        "bookiefs mount follower f -o {FOLLOWER},ro; cmp expected f/data; seq 200000 | cmp - f/recent"
    ));
}

fn a_renewed_certificate_ends_an_outage(s: &Scratch, cluster: &Cluster) {
    let worker = s.pid("worker");
    let mut log = s.appender("m/log", libc::O_DSYNC);
    // A connection that is made stays good, so all of them have to go.
    cluster.sh(
        "$DEV certify writer -1; $DEV stop bookie1 bookie2 bookie3 zookeeper1 zookeeper2 zookeeper3; $DEV up",
    );
    wait_for("the cause", || s.report("status").contains("refuses tls-cert="));
    assert_eq!(errno(log.write(b"refused\n")), Some(libc::EROFS));
    cluster.sh("$DEV certify writer");
    s.await_state("writable");
    log.write_all(b"taken\n").unwrap();
    assert_eq!((s.pid("worker"), s.sh("cat m/log")), (worker, "taken".into()));
}
