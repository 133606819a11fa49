//! What many volumes on one cluster ask of ZooKeeper and of the bookies.

use std::fs;
use std::io::{self, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::time::ClockId;
use nix::unistd::Pid;

use crate::cluster::Cluster;
use crate::peers::{Peer, run};
use crate::{seconds, writers};

const VOLUMES: usize = 50;
const FOLLOWERS: usize = 10;
const BOOKIES: u32 = 4;
/// A busy volume takes a line this often.
const LINE_INTERVAL: Duration = Duration::from_millis(10);
/// Each volume makes one checkpoint in this time.
const BUSY_FOR: Duration = Duration::from_secs(60);
const IDLE_FOR: Duration = Duration::from_secs(20);

/// One of the figures that ZooKeeper gives for `mntr`.
fn monitored(cluster: &Cluster, name: &str) -> f64 {
    let mut stream = TcpStream::connect(("127.0.0.1", cluster.port)).unwrap();
    stream.write_all(b"mntr").unwrap();
    let figures = io::read_to_string(stream).unwrap();
    figures.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).expect(name)
}

/// What the connections that ZooKeeper has now have carried, both ways.
fn bytes_on_connections(cluster: &Cluster) -> f64 {
    let sockets = run(Command::new("ss").args(["-tinH", "sport", "=", &format!(":{}", cluster.port)]));
    let counts = sockets.split_whitespace().filter_map(|field| {
        field.strip_prefix("bytes_acked:").or(field.strip_prefix("bytes_received:"))?.parse::<f64>().ok()
    });
    counts.sum()
}

fn cpu_seconds(cluster: &Cluster, node: &str) -> f64 {
    let pid = fs::read_to_string(cluster.dir.join(format!("{node}.pid"))).unwrap().trim().parse().unwrap();
    Duration::from(ClockId::pid_cpu_clock_id(Pid::from_raw(pid)).unwrap().now().unwrap()).as_secs_f64()
}

/// For each second of `work`: ZooKeeper's requests, its bytes, its CPU time, and that of the bookies.
fn rates_during(cluster: &Cluster, work: impl FnOnce()) -> [f64; 4] {
    let totals = || {
        [
            monitored(cluster, "zk_packets_received"),
            bytes_on_connections(cluster),
            cpu_seconds(cluster, "zookeeper"),
            (1..=BOOKIES).map(|number| cpu_seconds(cluster, &format!("bookie{number}"))).sum(),
        ]
    };
    let before = totals();
    let elapsed = seconds(work);
    let after = totals();
    std::array::from_fn(|at| (after[at] - before[at]) / elapsed)
}

/// `rates` are with `count` more mounts than the `baseline`, or with those at work.
fn print_row(what: &str, count: usize, rates: [f64; 4], baseline: [f64; 4], watches: f64) {
    let [requests, bytes, zookeeper, bookies] =
        std::array::from_fn(|at| (rates[at] - baseline[at]) / count as f64);
    println!(
        "| {what} | {requests:.1} | {watches} | {:.1} | {:.2} | {:.2} | {:.0} |",
        bytes / 1024.0,
        zookeeper * 1e3,
        bookies * 1e3,
        1.0 / zookeeper
    );
}

fn write_to_all(holders: &[Peer]) {
    let text = writers::log_text(1, 1 << 20);
    let lines = &text[..128 * (BUSY_FOR.as_millis() / LINE_INTERVAL.as_millis()) as usize];
    let mut files: Vec<_> = holders.iter().map(|holder| writers::open(&holder.dir.join("log"), 0)).collect();
    let mut due = Instant::now();
    for line in lines.chunks(128) {
        for file in &mut files {
            file.write_all(line).unwrap();
        }
        due += LINE_INTERVAL;
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
    }
    for holder in holders {
        assert!(fs::read(holder.dir.join("log")).unwrap() == lines, "a line is wrong");
    }
}

pub fn many_volumes(base: &Path) {
    let cluster = Cluster::start(base, BOOKIES);
    let idle = || rates_during(&cluster, || std::thread::sleep(IDLE_FOR));
    let stored = || ["zk_znode_count", "zk_approximate_data_size"].map(|name| monitored(&cluster, name));
    let (alone, stored_alone) = (idle(), stored());
    let watches_alone = monitored(&cluster, "zk_watch_count");
    let watches = || monitored(&cluster, "zk_watch_count") - watches_alone;
    let mount = |number, options| cluster.mount(base, &format!("volume=host{number},{options}"));
    let holders: Vec<_> = (0..VOLUMES).map(|number| mount(number, "")).collect();

    println!(
        "| Each | Requests/s | Watches | KiB/s | ZooKeeper, ms of CPU a second | Bookies, the same | Mounts for a core of \
         ZooKeeper |\n|---|--:|--:|--:|--:|--:|--:|"
    );
    // The JVMs are still compiling during the first of these.
    idle();
    print_row(
        "volume, 100 lines a second",
        VOLUMES,
        rates_during(&cluster, || write_to_all(&holders)),
        alone,
        watches(),
    );
    let with_holders = idle();
    print_row("volume, idle", VOLUMES, with_holders, alone, watches());
    let followers: Vec<_> = (0..FOLLOWERS).map(|number| mount(number, "ro")).collect();
    print_row("follower", followers.len(), idle(), with_holders, watches());
    let [nodes, bytes] = [0, 1].map(|at| (stored()[at] - stored_alone[at]) / VOLUMES as f64);
    println!("\nZooKeeper holds {nodes:.0} nodes and {:.1} KiB for each volume", bytes / 1024.0);
}
