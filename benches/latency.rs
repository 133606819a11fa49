//! What background work, a dying worker and the stream commands cost in time.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::peers::{Kind, Peer, binary, drop_caches, run};
use crate::writers::{self, append_during, log_text};
use crate::{MIB, ROUNDS, median, percentile, reads, seconds};

pub fn interference(base: &Path) {
    let peer = Peer::new(Kind::Bookiefs, base);
    let text = log_text(1, 4 * MIB as usize);
    reads::fill(&peer.dir.join("cold"), &text, 1024 * MIB);
    let round = |_| {
        let [mut kept, mut doomed] = ["kept", "doomed"].map(|name| writers::open(&peer.dir.join(name), 0));
        for chunk in text.chunks(MIB as usize).cycle().take(600) {
            kept.write_all(chunk).unwrap();
            doomed.write_all(chunk).unwrap();
        }
        drop((kept, doomed));
        peer.control("checkpoint");
        // This is too short to fill the cache, so no checkpoint falls in it.
        let quiet = append_during(&peer.dir, || std::thread::sleep(Duration::from_millis(600)));
        let checkpoints = append_during(&peer.dir, || {
            for _ in 0..40 {
                std::thread::sleep(Duration::from_millis(50));
                peer.control("checkpoint");
            }
        });
        fs::remove_file(peer.dir.join("doomed")).unwrap();
        let compaction = append_during(&peer.dir, || peer.control("gc"));
        drop_caches();
        let read = append_during(&peer.dir, || {
            run(Command::new("cat").arg(peer.dir.join("cold")).stdout(Stdio::null()));
        });
        fs::remove_file(peer.dir.join("kept")).unwrap();
        peer.control("gc");
        [quiet, checkpoints, compaction, read]
    };
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    println!("quiet: p99 {:.0} µs", median(rounds.iter().map(|round| round[0].p99)));
    for (index, name) in [(1, "checkpoints"), (2, "compaction"), (3, "a cold read")] {
        let p99 = median(rounds.iter().map(|round| round[index].p99 / round[0].p99));
        let rate = median(rounds.iter().map(|round| round[index].rate / round[0].rate));
        println!("during {name}: {p99:.2} times the quiet p99, {rate:.2} times the quiet rate");
    }
}

pub fn takeover(base: &Path) {
    let peer = Peer::new(Kind::Bookiefs, base);
    let line = log_text(1, 128);
    let mut files: Vec<File> =
        (0..1000).map(|file| writers::open(&peer.dir.join(file.to_string()), 0)).collect();
    let pause = |round: usize| {
        // Each round leaves more to replay.
        for _ in 0..round * 2 {
            for file in &mut files {
                file.write_all(&line).unwrap();
            }
        }
        let worker = nix::unistd::Pid::from_raw(peer.pids()[1]);
        1e3 * seconds(|| {
            nix::sys::signal::kill(worker, nix::sys::signal::SIGKILL).unwrap();
            for _ in 0..2 {
                files[0].write_all(&line).unwrap();
            }
        })
    };
    let pauses: Vec<f64> = (0..20).map(pause).collect();
    assert_eq!(files[0].metadata().unwrap().len(), (380 + 40) * 128);
    println!(
        "pause when the worker is killed, 1,000 open files: median {:.0} ms, longest {:.0} ms",
        median(pauses.clone()),
        percentile(pauses, 99)
    );
}

/// The milliseconds from the start of `bookiefs read` to its first entry, and that entry.
fn first_entry(path: &Path, flag: &str, value: &str) -> (f64, serde_json::Value) {
    let mut command = Command::new(binary());
    command.arg("read").arg(path).args(["--json", flag, value]).stdout(Stdio::piped());
    let mut line = String::new();
    let started = Instant::now();
    let mut reader = command.spawn().unwrap();
    BufReader::new(reader.stdout.take().unwrap()).read_line(&mut line).unwrap();
    let elapsed = started.elapsed();
    reader.wait().unwrap();
    (elapsed.as_secs_f64() * 1e3, serde_json::from_str(&line).unwrap())
}

pub fn streams(base: &Path) {
    let peer = Peer::new(Kind::Bookiefs, base);
    let text = log_text(1, MIB as usize);
    let path = peer.dir.join("log");
    let mut written = 0;
    for entries in [1_000_000, 10_000_000] {
        let mut file = writers::open(&path, 0);
        for line in text.chunks(64).cycle().take(entries - written) {
            file.write_all(line).unwrap();
        }
        written = entries;
        drop(file);
        peer.remount_cold();
        let mut by_id = Vec::new();
        let mut times = Vec::new();
        for step in 1..20 {
            let id = entries / 20 * step;
            let (elapsed, found) = first_entry(&path, "--from-entry", &id.to_string());
            assert_eq!(found["entry"], id);
            by_id.push(elapsed);
            times.push(found["time"].as_str().unwrap().to_owned());
        }
        peer.remount_cold();
        let mut by_time = Vec::new();
        for time in times {
            let (elapsed, found) = first_entry(&path, "--since", &time);
            assert_eq!(found["time"], time);
            by_time.push(elapsed);
        }
        let by_id = median(by_id);
        let by_time = median(by_time);
        println!(
            "{entries} entries, from the start of `read` to its first line: {by_id:.1} ms by id, {by_time:.1} ms by time"
        );
    }

    let mut file = writers::open(&peer.dir.join("followed"), 0);
    let mut tail = Command::new(binary())
        .args(["read", "--follow"])
        .arg(peer.dir.join("followed"))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(tail.stdout.take().unwrap()).lines();
    let delay = |number: u32| {
        std::thread::sleep(Duration::from_millis(5));
        1e3 * seconds(|| {
            file.write_all(format!("{number}\n").as_bytes()).unwrap();
            assert_eq!(lines.next().unwrap().unwrap(), number.to_string());
        })
    };
    println!("from an append to --follow: median {:.2} ms", median((0..200).map(delay)));
    drop(lines);
    tail.wait().unwrap();
}
