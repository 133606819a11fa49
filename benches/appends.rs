//! How fast appends go.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::peers::{Kind, Peer};
use crate::writers::{self, Mode, Outcome};
use crate::{MIB, ROUNDS, chart, median, nginx, reads, seconds};

#[derive(Clone, Copy)]
enum Workload {
    Writers(usize, Mode),
    /// Its rate and latency are those of requests, each of which appends one line.
    Nginx,
}

const WORKLOADS: [(&str, Workload); 8] = [
    ("plain, 1 writer", Workload::Writers(1, Mode::Plain)),
    ("plain, 8 writers", Workload::Writers(8, Mode::Plain)),
    ("open-append-close", Workload::Writers(1, Mode::Reopen)),
    ("O_DSYNC, 1 writer", Workload::Writers(1, Mode::Dsync)),
    ("fdatasync, 16 writers", Workload::Writers(16, Mode::Fdatasync)),
    ("fdatasync, 64 writers", Workload::Writers(64, Mode::Fdatasync)),
    ("O_DSYNC, 64 writers", Workload::Writers(64, Mode::Dsync)),
    ("nginx under wrk, access log with no buffer=", Workload::Nginx),
];

impl Workload {
    fn run(self, peer: &Peer) -> Outcome {
        let outcome = match self {
            Workload::Writers(count, mode) => writers::append(&peer.dir, count, mode),
            Workload::Nginx => nginx::serve_requests(&peer.dir),
        };
        // The next peer must not pay for this one's dirty pages.
        nix::unistd::sync();
        outcome
    }
}

pub fn small(base: &Path, rows: &str) {
    let chosen: Vec<_> = WORKLOADS.into_iter().filter(|(name, _)| name.contains(rows)).collect();
    assert!(!chosen.is_empty(), "the rows are {:?}", WORKLOADS.map(|(name, _)| name));
    let peers = [Kind::Bookiefs, Kind::Native, Kind::Bindfs, Kind::FloorSleeping, Kind::FloorSpinning]
        .map(|kind| Peer::new(kind, base));
    println!(
        "| Appends a second | bookiefs | native | bindfs | floor | × native | × bindfs | × floor | p99 µs | native's p99 |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|");
    let mut bars = Vec::new();
    for (name, workload) in chosen {
        let round = |_| peers.each_ref().map(|peer| workload.run(peer));
        let rounds: Vec<[Outcome; 5]> = (0..ROUNDS).map(round).collect();
        let [ours, native, bindfs, sleeping, spinning] =
            [0, 1, 2, 3, 4].map(|peer| median(rounds.iter().map(|round| round[peer].rate)));
        let [p99, native_p99] = [0, 1].map(|peer| median(rounds.iter().map(|round| round[peer].p99)));
        let floor = sleeping.max(spinning);
        let rates = [ours, native, bindfs, floor].map(|rate| format!("{:.1}k", rate / 1e3)).join(" | ");
        let ratios = [native, bindfs, floor].map(|rate| format!("{:.2}", ours / rate)).join(" | ");
        println!("| {name} | {rates} | {ratios} | {p99:.0} | {native_p99:.0} |");
        bars.push((name, ours / native));
    }
    if bars.len() == WORKLOADS.len() {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("appends.svg");
        std::fs::write(&path, chart::ratios(&bars)).unwrap();
        println!("\nThe chart is {}", path.display());
    }
}

fn bytes_written_to_device(dir: &Path) -> f64 {
    let device = dir.metadata().unwrap().dev();
    let stat = std::fs::read_to_string(format!(
        "/sys/dev/block/{}:{}/stat",
        libc::major(device),
        libc::minor(device)
    ))
    .unwrap();
    stat.split_whitespace().nth(6).unwrap().parse::<f64>().unwrap() * 512.0
}

struct Bulk {
    /// In MiB a second.
    rate: f64,
    /// The bytes that reach the device for each byte written.
    amplification: f64,
}

/// 1 GiB of noise in 1 MiB writes, then fsync.
pub fn bulk(base: &Path) {
    let mut noise = vec![0; 33 * MIB as usize];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    // Page-aligned, or the kernel splits each write in two.
    let noise = &noise[noise.as_ptr().align_offset(4096)..][..32 * MIB as usize];
    let turn = |kind| {
        let peer = Peer::new(kind, base);
        let before = bytes_written_to_device(base);
        let path = peer.dir.join("bulk");
        let mut file = writers::open(&path, 0);
        let elapsed = seconds(|| {
            for chunk in noise.chunks(MIB as usize).cycle().take(1024) {
                file.write_all(chunk).unwrap();
            }
            file.sync_all().unwrap();
        });
        if kind == Kind::Bookiefs {
            peer.control("checkpoint");
        }
        nix::unistd::sync();
        let amplification = (bytes_written_to_device(base) - before) / (1024 * MIB) as f64;
        reads::verify(&path, noise, 1024 * MIB);
        drop(file);
        Bulk { rate: 1024.0 / elapsed, amplification }
    };
    let rounds: Vec<_> = (0..ROUNDS).map(|_| [Kind::Bookiefs, Kind::Native].map(turn)).collect();
    let ours = median(rounds.iter().map(|[ours, _]| ours.rate));
    let native = median(rounds.iter().map(|[_, native]| native.rate));
    let amplification = median(rounds.iter().map(|[ours, _]| ours.amplification));
    println!(
        "1 MiB writes: {ours:.0} MiB/s, {:.2} times native's {native:.0}; {amplification:.2} bytes to the device for each",
        ours / native
    );
}
