//! Volumes, on a real cluster that the first test to need it starts.
//!
//! In shell commands `$CLUSTER` is its address, `$VOLUME` the test's volume, `$ON` both as options,
//! `$DEV` the script that runs it, and `$PEER` a Java program for it to run.

mod behaviour;
mod faults;
mod features;
mod followers;
mod in_place;
mod java;
mod load;
mod odd_clusters;
mod secured;
mod spool;
mod takeover;
mod tools;
mod wipes;

use std::any::Any;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::sync::{OnceLock, PoisonError, RwLock};
use std::time::Duration;

use nix::unistd::Pid;

use crate::fixture::*;

const DEV: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/mount-scripts/dev-cluster.sh");
/// Bookies collect garbage all the time, and AutoRecovery does not wait for a ledger's writer.
const CONF: &str = "gcWaitTime=1000
flushInterval=1000
openLedgerRereplicationGracePeriod=500
rwRereplicateBackoffMs=100
auditorPeriodicCheckInterval=0";
/// A bookie that has died is soon off the list. With TLS, a JVM cannot even connect in this time.
const SHORT_SESSIONS: &str = "zkTimeout=4000";
/// The dev cluster uses no port that is further above its first.
const PORTS: u16 = 50;

struct Cluster {
    /// The bookies' disk, which as root is a small one of its own.
    disk: PathBuf,
    port: u16,
    is_secure: bool,
    /// Ends the cluster when its stdin closes, which is when this is dropped, or the tests end in whatever way.
    _cleanup: Child,
}

static CLUSTER: OnceLock<Cluster> = OnceLock::new();
/// A test that breaks the cluster has it to itself.
static TURNS: RwLock<()> = RwLock::new(());

impl Cluster {
    fn start(bookies: u16, is_secure: bool) -> Cluster {
        let disk = tempfile::Builder::new().prefix("bookiefs-cluster-").tempdir().unwrap().keep();
        // Below the ports that the kernel hands out, so that none is taken while its bookie is down.
        let is_free =
            |port: &u16| (0..=PORTS).all(|node| TcpListener::bind(("127.0.0.1", port + node)).is_ok());
        let port = std::iter::repeat_with(|| fastrand::u16(10_000..30_000)).find(is_free).unwrap();
        let mut cleanup =
            shell("trap '' INT TERM; read -r || :; \"$0\" down; ((EUID)) || umount -l \"$1\"; rmdir \"$1\"");
        cleanup.arg(DEV).arg(&disk).env("BOOKIEFS_CLUSTER_DIR", disk.join("cluster"));
        let cleanup =
            cleanup.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let cluster = Cluster { disk, port, is_secure, _cleanup: cleanup };
        let flag = if is_secure { "--secure" } else { "" };
        cluster.sh(&format!(
            "((EUID)) || mount -t tmpfs -o size=$SIZE tmpfs \"$DISK\"; \"$DEV\" up {flag} {bookies}"
        ));
        cluster
    }

    fn variables(&self) -> Vec<(&'static str, String)> {
        let ports: &[u16] = if self.is_secure { &[0, 10, 20] } else { &[0] };
        let hosts: Vec<_> = ports.iter().map(|above| format!("127.0.0.1:{}", self.port + above)).collect();
        vec![
            ("DEV", DEV.into()),
            ("PEER", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mount/cluster/Peer.java").into()),
            ("DISK", self.disk.display().to_string()),
            ("SIZE", format!("{}G", rounds(4, 12))),
            ("CLUSTER", format!("zk://{}/ledgers", hosts.join(";"))),
            ("BOOKIEFS_CLUSTER_DIR", self.disk.join("cluster").display().to_string()),
            ("BOOKIEFS_CLUSTER_PORT", self.port.to_string()),
            (
                "BOOKIEFS_CLUSTER_CONF",
                if self.is_secure { CONF.into() } else { format!("{CONF}\n{SHORT_SESSIONS}") },
            ),
            // These JVMs are not around for long enough to gain by the second compiler.
            ("BOOKIEFS_CLUSTER_JAVA", "-XX:TieredStopAtLevel=1".into()),
        ]
    }

    /// Outside any scratch, whose end would kill what it starts.
    #[track_caller]
    fn sh(&self, script: &str) {
        let output = shell(script).envs(self.variables()).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() || std::thread::panicking(), "{script}\n{said}");
    }
}

fn cluster() -> &'static Cluster {
    CLUSTER.get_or_init(|| Cluster::start(4, false))
}

/// A cluster that no other test uses, and a scratch for it. The scratch must end first.
fn on_own_cluster(bookies: u16, is_secure: bool) -> Option<(Cluster, Scratch)> {
    if !can_run(&["java", "mvn", "openssl"]) {
        return None;
    }
    let cluster = Cluster::start(bookies, is_secure);
    let mut s = Scratch::new();
    s.variables = cluster.variables();
    Some((cluster, s))
}

/// Kills a mount that was spawned in the foreground, as if its host had died.
fn kill_with_worker(s: &Scratch, supervisor: Pid) {
    s.sh(&format!("kill -STOP {supervisor}; kill -KILL $(pgrep -P {supervisor}) {supervisor} || :"));
    s.finish(supervisor, None);
}

struct Volume {
    name: String,
    breaks_cluster: bool,
    _turn: Box<dyn Any>,
}

impl Drop for Volume {
    fn drop(&mut self) {
        if self.breaks_cluster && std::thread::panicking() {
            let logs =
                shell("tail -n 15 $BOOKIEFS_CLUSTER_DIR/bookie?.log").envs(cluster().variables()).output();
            eprintln!("{}", String::from_utf8_lossy(&logs.map(|logs| logs.stdout).unwrap_or_default()));
        }
        if self.breaks_cluster {
            let resume = "kill -CONT $(pgrep -f -- \"-Dnode=$BOOKIEFS_CLUSTER_DIR/\")";
            cluster().sh(&format!("rm -f $DISK/filler; {resume}; $DEV stop autorecovery; $DEV up"));
        }
        // The test may have destroyed it, or never made it.
        cluster().sh(&format!("timeout 60 bookiefs volume destroy $CLUSTER {} --force || :", self.name));
    }
}

/// A scratch whose `store` belongs to a new volume, which it remembers.
fn on_a_volume(breaks_cluster: bool) -> Option<Scratch> {
    if !can_run(&["java", "mvn", "pgrep"]) {
        return None;
    }
    let turn: Box<dyn Any> = if breaks_cluster {
        Box::new(TURNS.write().unwrap_or_else(PoisonError::into_inner))
    } else {
        Box::new(TURNS.read().unwrap_or_else(PoisonError::into_inner))
    };
    let name = format!("v{}", fastrand::u32(..));
    let on = format!("cluster=zk://127.0.0.1:{}/ledgers,volume={name}", cluster().port);
    let mut s = Scratch::new();
    s.variables = [cluster().variables(), vec![("VOLUME", name.clone()), ("ON", on)]].concat();
    s.volume = Some(Box::new(Volume { name, breaks_cluster, _turn: turn }));
    // The last test may have left bookies that are still on their way back.
    wait_up_to(Duration::from_secs(60), "four bookies", || {
        let script = "bookiefs mount store m -o $ON,log-file=$D/first.log; grep -c ^writable m/.bookie/bookies; bookiefs unmount m";
        s.run(script).stdout == b"4\n"
    });
    Some(s)
}

fn new_scratch() -> Option<Scratch> {
    on_a_volume(false)
}

/// The ids of the volume's BookKeeper ledgers of one kind.
fn ledgers(s: &Scratch, kind: &str) -> Vec<u64> {
    let ids =
        s.sh(&format!("bookiefs volume ledgers $CLUSTER $VOLUME | awk '$2 == \"{kind}\" {{ print $1 }}'"));
    ids.lines().map(|id| id.parse().unwrap()).collect()
}
