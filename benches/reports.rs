//! How long a writer is held up while the files of `/.bookie/` are read, in a store with many files.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::peers::{Kind, Peer, binary, run};
use crate::{ROUNDS, median, seconds, writers};

const FILES: usize = 200_000;
const FILES_A_DIRECTORY: usize = 1000;
const CURSORS: usize = 2000;
/// A report that is quick to read is read again and again for this long.
const SHORTEST_ROUND: Duration = Duration::from_millis(300);

fn populate(peer: &Peer) {
    let path = |file: usize| peer.dir.join(format!("{}/service-{file}.log", file / FILES_A_DIRECTORY));
    for file in 0..FILES {
        if file % FILES_A_DIRECTORY == 0 {
            fs::create_dir(path(file).parent().unwrap()).unwrap();
        }
        fs::write(path(file), format!("{file}\n")).unwrap();
    }
    for file in (0..FILES).step_by(FILES / CURSORS) {
        run(Command::new(binary()).arg("read").arg(path(file)).args(["--cursor", "shipper"]));
    }
    peer.control("checkpoint");
}

/// Returns how many seconds each read took.
fn read_repeatedly(report: &Path) -> Vec<f64> {
    let started = Instant::now();
    let mut reads = Vec::new();
    while started.elapsed() < SHORTEST_ROUND {
        reads.push(seconds(|| {
            std::io::copy(&mut File::open(report).unwrap(), &mut std::io::sink()).unwrap();
        }));
        sleep(Duration::from_millis(10));
    }
    reads
}

pub fn stalls(base: &Path, rows: &str) {
    let peer = Peer::new(Kind::Bookiefs, base);
    let mut reports: Vec<PathBuf> = Vec::new();
    for entry in fs::read_dir(peer.dir.join(".bookie")).unwrap() {
        let entry = entry.unwrap();
        if entry.file_type().unwrap().is_file() && entry.file_name().to_string_lossy().contains(rows) {
            reports.push(entry.path());
        }
    }
    assert!(!reports.is_empty(), "no report's name contains {rows:?}");
    populate(&peer);

    println!("{FILES} files, {CURSORS} cursors and one plain writer.\n");
    println!(
        "| Report | one read, ms | longest append meanwhile, ms | worst round, ms | longest in as long a quiet time, ms |"
    );
    println!("|---|--:|--:|--:|--:|");
    for report in reports {
        let mut reads = Vec::new();
        let mut longest = Vec::new();
        let mut longest_when_quiet = Vec::new();
        for _ in 0..ROUNDS {
            let mut length = 0.0;
            let busy = writers::append_during(&peer.dir, || {
                length = seconds(|| reads.extend(read_repeatedly(&report)));
            });
            let quiet = writers::append_during(&peer.dir, || sleep(Duration::from_secs_f64(length)));
            longest.push(busy.longest);
            longest_when_quiet.push(quiet.longest);
        }
        println!(
            "| {} | {:.1} | {:.1} | {:.1} | {:.1} |",
            report.file_name().unwrap().display(),
            median(reads) * 1e3,
            median(longest.iter().copied()) / 1e3,
            longest.iter().copied().fold(0.0, f64::max) / 1e3,
            median(longest_when_quiet) / 1e3
        );
    }
}
