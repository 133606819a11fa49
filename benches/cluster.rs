//! Against BookKeeper's Java client, on a cluster on this host whose bookies use the benchmark's device.

use std::io::{BufRead, BufReader, Lines, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use crate::peers::{Kind, Peer, run};
use crate::writers::{self, Mode};
use crate::{MIB, footprint, median, percentile, reads, seconds};

const ROUNDS: usize = 5;
/// Until then the JVMs are still compiling.
const WARM_UP: u32 = 30;

pub struct Cluster {
    pub dir: PathBuf,
    pub port: u16,
    pub address: String,
}

impl Cluster {
    pub fn start(base: &Path, bookies: u32) -> Cluster {
        let is_free = |port: &u16| (0..5).all(|node| TcpListener::bind(("127.0.0.1", port + node)).is_ok());
        let port = (12_000..).step_by(10).find(is_free).unwrap();
        let mut cluster = Cluster { dir: base.join("cluster"), port, address: String::new() };
        cluster.address = run(cluster.script().args(["up", &bookies.to_string()])).trim().into();
        cluster
    }

    fn script(&self) -> Command {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/mount-scripts/dev-cluster.sh"));
        command.env("BOOKIEFS_CLUSTER_DIR", &self.dir).env("BOOKIEFS_CLUSTER_PORT", self.port.to_string());
        command
    }

    pub fn mount(&self, base: &Path, options: &str) -> Peer {
        Peer::with_options(Kind::Bookiefs, base, &format!("cluster={},volume=bench,{options}", self.address))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.script().arg("down").status();
    }
}

struct Java {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Java {
    fn start(cluster: &Cluster, quorums: [&str; 3]) -> Java {
        let mut command = cluster.script();
        command
            .args(["java", concat!(env!("CARGO_MANIFEST_DIR"), "/benches/Adds.java"), &cluster.address])
            .args(quorums);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut java = Java { process: child, output: lines };
        java.adds(64, WARM_UP * 2 / 3);
        java.adds(1, WARM_UP / 3);
        java
    }

    /// Returns the adds a second.
    fn adds(&mut self, in_flight: usize, seconds: u32) -> f64 {
        writeln!(self.process.stdin.as_ref().unwrap(), "{in_flight} {seconds}").unwrap();
        self.output
            .find_map(|line| line.unwrap().strip_prefix("rate ")?.parse().ok())
            .expect("Java has failed")
    }
}

impl Drop for Java {
    fn drop(&mut self) {
        // This closes its input, which ends it.
        let _ = self.process.wait();
    }
}

fn compare(ours: &Peer, java: &mut Java) {
    println!("| O_DSYNC writers, or adds in flight | bookiefs | Java | × Java |\n|--:|--:|--:|--:|");
    // The bookies have yet to see entries of our sizes.
    writers::append(&ours.dir, 64, Mode::Dsync);
    for count in [1, 64] {
        let turn = |_| [writers::append(&ours.dir, count, Mode::Dsync).rate, java.adds(count, 2)];
        let rounds: Vec<_> = (0..ROUNDS).map(turn).collect();
        let [ours, java] = [0, 1].map(|peer| median(rounds.iter().map(|round| round[peer])));
        println!("| {count} | {:.1}k | {:.1}k | {:.2} |", ours / 1e3, java / 1e3, ours / java);
    }
}

/// Both with quorums 3, 3 and 2, on the same four bookies.
pub fn against_java(base: &Path) {
    let cluster = Cluster::start(base, 4);
    compare(&cluster.mount(base, ""), &mut Java::start(&cluster, ["3", "3", "2"]));
}

/// A local store against a cluster of one.
pub fn against_one_bookie(base: &Path) {
    let cluster = Cluster::start(base, 1);
    compare(&Peer::new(Kind::Bookiefs, base), &mut Java::start(&cluster, ["1", "1", "1"]));
}

/// Plain appends, bulk, a follower's lag, and a takeover.
pub fn other_figures(base: &Path) {
    let cluster = Cluster::start(base, 4);
    let local = Peer::new(Kind::Bookiefs, base);
    let holder = cluster.mount(base, "");
    let [plain, local_plain] = [&holder, &local].map(|peer| writers::plain_rate(&peer.dir));
    println!("plain appends: {:.1}k a second, {:.2} times a local store's", plain / 1e3, plain / local_plain);

    let text = writers::log_text(1, 32 * MIB as usize);
    let size = 1024 * MIB;
    let [bulk, local_bulk] = [&holder, &local].map(|peer| {
        let mut file = writers::open(&peer.dir.join("bulk"), 0);
        seconds(|| {
            for chunk in text.chunks(MIB as usize).cycle().take(1024) {
                file.write_all(chunk).unwrap();
            }
            file.sync_all().unwrap();
        })
    });
    println!(
        "1 GiB of log text: written at {:.0} MiB/s, {:.2} times a local store's",
        1024.0 / bulk,
        local_bulk / bulk
    );

    let follower = cluster.mount(base, "ro");
    let [read, local_read] =
        [&follower, &local].map(|peer| seconds(|| reads::verify(&peer.dir.join("bulk"), &text, size)));
    println!(
        "read on a follower at {:.0} MiB/s, {:.2} times a local store's",
        1024.0 / read,
        local_read / read
    );
    for (what, flags) in [("an O_DSYNC write", libc::O_DSYNC), ("a plain write", 0)] {
        let lags = lags(&holder, &follower, what, flags, || {});
        println!(
            "a follower shows {what} after {:.2} s, at worst {:.2}",
            median(lags.clone()),
            percentile(lags, 99)
        );
    }
    let started = Instant::now();
    let successor = cluster.mount(base, "takeover");
    let takeover = started.elapsed().as_secs_f64();
    let first_byte = seconds(|| {
        run(Command::new("head").arg("-c1").arg(successor.dir.join("bulk")));
    });
    println!("a takeover serves after {takeover:.2} s, and has its index {first_byte:.2} s later");
}

/// The seconds until the follower shows each of 30 writes to a new file. `before` runs ahead of each.
fn lags(holder: &Peer, follower: &Peer, name: &str, flags: i32, before: impl Fn()) -> Vec<f64> {
    let mut file = writers::open(&holder.dir.join(name), flags);
    let seen = follower.dir.join(name);
    let lag = |count| {
        std::thread::sleep(Duration::from_millis(fastrand::u64(..300)));
        before();
        seconds(|| {
            file.write_all(b"\n").unwrap();
            while !seen.metadata().is_ok_and(|file| file.len() == count) {
                std::thread::sleep(Duration::from_millis(2));
            }
        })
    };
    (1..=30).map(lag).collect()
}

/// Each write comes straight after a checkpoint, which changes the catalog.
pub fn lag_by_catalog_size(base: &Path) {
    let cluster = Cluster::start(base, 4);
    let holder = cluster.mount(base, "");
    println!("| Files | Median lag, s | Longest | × the median with the fewest |\n|--:|--:|--:|--:|");
    let mut made = 0;
    let mut first_median = None;
    for count in [100_000, 1_000_000] {
        footprint::make_files(&holder.dir, made..count);
        made = count;
        // This leaves the holder no digests to work out meanwhile.
        holder.bookiefs("attest");
        holder.control("checkpoint");
        let follower = cluster.mount(base, "ro");
        let lags =
            lags(&holder, &follower, &format!("lag-{count}"), libc::O_DSYNC, || holder.control("checkpoint"));
        let middle = median(lags.clone());
        let ratio = middle / *first_median.get_or_insert(middle);
        println!("| {count} | {middle:.2} | {:.2} | {ratio:.2} |", percentile(lags, 99));
    }
}
