//! What background work, a dying worker and the stream commands cost in time.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::peers::{BINARY, Kind, Peer, drop_caches, run};
use crate::writers::{self, Mode, Outcome, log_text};
use crate::{MIB, ROUNDS, median, percentile, reads, seconds};

/// One plain writer, for as long as `work` takes.
fn during(peer: &Peer, work: impl FnOnce() + Send) -> Outcome {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| (work(), done.store(true, Ordering::Relaxed)));
        writers::append_until(&peer.dir, 1, Mode::Plain, |_| done.load(Ordering::Relaxed))
    })
}

pub fn interference(base: &Path) {
    let (peer, text) = (Peer::new(Kind::Bookiefs, base), log_text(1, 4 * MIB as usize));
    reads::fill(&peer.dir.join("cold"), &text, 1024 * MIB);
    let round = |_| {
        let [mut kept, mut doomed] = ["kept", "doomed"].map(|name| writers::open(&peer.dir.join(name), 0));
        text.chunks(MIB as usize).cycle().take(600).for_each(|chunk| {
            [&mut kept, &mut doomed].into_iter().for_each(|file| file.write_all(chunk).unwrap())
        });
        drop((kept, doomed));
        peer.control("checkpoint");
        // Too short to fill the cache, so no checkpoint falls in it.
        let quiet = during(&peer, || std::thread::sleep(Duration::from_millis(600)));
        let checkpoints = during(&peer, || {
            (0..40)
                .for_each(|_| (std::thread::sleep(Duration::from_millis(50)), peer.control("checkpoint")).1)
        });
        fs::remove_file(peer.dir.join("doomed")).unwrap();
        let compaction = during(&peer, || peer.control("gc"));
        drop_caches();
        let read =
            during(&peer, || drop(run(Command::new("cat").arg(peer.dir.join("cold")).stdout(Stdio::null()))));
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
    let (peer, line) = (Peer::new(Kind::Bookiefs, base), log_text(1, 128));
    let mut files: Vec<File> =
        (0..1000).map(|file| writers::open(&peer.dir.join(file.to_string()), 0)).collect();
    let pause = |round: usize| {
        // Varies how much there is to replay.
        (0..round * 2).for_each(|_| files.iter_mut().for_each(|file| file.write_all(&line).unwrap()));
        let worker = nix::unistd::Pid::from_raw(peer.pids()[1]);
        1e3 * seconds(|| {
            nix::sys::signal::kill(worker, nix::sys::signal::SIGKILL).unwrap();
            (0..2).for_each(|_| files[0].write_all(&line).unwrap());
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

pub fn streams(base: &Path) {
    let (peer, text) = (Peer::new(Kind::Bookiefs, base), log_text(1, MIB as usize));
    let path = peer.dir.join("log");
    let mut written = 0;
    for entries in [1_000_000, 10_000_000] {
        let mut file = writers::open(&path, 0);
        text.chunks(64).cycle().take(entries - written).for_each(|line| file.write_all(line).unwrap());
        written = entries;
        drop(file);
        peer.remount_cold();
        let first = |flag: &str, value: &str| {
            let mut line = String::new();
            let mut command = Command::new(BINARY);
            let mut child = None;
            let elapsed = seconds(|| {
                let reader = child.insert(
                    command
                        .arg("read")
                        .arg(&path)
                        .args(["--json", flag, value])
                        .stdout(Stdio::piped())
                        .spawn()
                        .unwrap(),
                );
                BufReader::new(reader.stdout.take().unwrap()).read_line(&mut line).unwrap();
            });
            child.unwrap().wait().unwrap();
            (elapsed * 1e3, serde_json::from_str::<serde_json::Value>(&line).unwrap())
        };
        let by_id: Vec<_> =
            (1..20).map(|step| first("--from-entry", &(entries / 20 * step).to_string())).collect();
        assert!((1..).zip(&by_id).all(|(step, (_, found))| found["entry"] == entries / 20 * step));
        peer.remount_cold();
        let by_time = by_id.iter().map(|(_, entry)| {
            let (elapsed, found) = first("--since", entry["time"].as_str().unwrap());
            assert_eq!(found["time"], entry["time"]);
            elapsed
        });
        let (by_time, by_id) = (median(by_time), median(by_id.iter().map(|(elapsed, _)| *elapsed)));
        println!(
            "{entries} entries, from the start of `read` to its first line: {by_id:.1} ms by id, {by_time:.1} ms by time"
        );
    }

    let mut file = writers::open(&peer.dir.join("followed"), 0);
    let mut follower = Command::new(BINARY)
        .args(["read", "--follow"])
        .arg(peer.dir.join("followed"))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    let delay = |number: u32| {
        std::thread::sleep(Duration::from_millis(5));
        1e3 * seconds(|| {
            file.write_all(format!("{number}\n").as_bytes()).unwrap();
            assert_eq!(lines.next().unwrap().unwrap(), number.to_string());
        })
    };
    println!("from an append to --follow: median {:.2} ms", median((0..200).map(delay)));
    drop(lines);
    follower.wait().unwrap();
}
