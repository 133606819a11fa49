//! What bookiefs costs in disk space, memory and CPU.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::peers::{Kind, Peer};
use crate::writers::{self, log_text};
use crate::{MIB, reads};

fn allocated(dir: &Path, wanted: impl Fn(&Path) -> bool) -> f64 {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| wanted(path)).map(|path| path.metadata().unwrap().blocks() as f64 * 512.0).sum()
}

/// Writes a real log line by line. Each of many writers takes a stretch of it, ten lines a checkpoint.
pub fn space(base: &Path) {
    let source = std::env::var("BOOKIEFS_BENCH_LOG").unwrap_or("/var/log/dpkg.log".into());
    let text = fs::read(&source)
        .unwrap_or_else(|error| panic!("cannot read {source}: {error}; set BOOKIEFS_BENCH_LOG"));
    let lines: Vec<&[u8]> = text.split_inclusive(|byte| *byte == b'\n').collect();
    for (count, each) in [(1, lines.len()), (1000, 500)] {
        let [ours, native] = [Kind::Bookiefs, Kind::Native].map(|kind| {
            let peer = Peer::new(kind, base);
            let line = |writer: usize, turn: usize| lines[(writer * 97 + turn) % lines.len()];
            let mut files: Vec<File> =
                (0..count).map(|file| writers::open(&peer.dir.join(file.to_string()), 0)).collect();
            for turn in 0..each {
                for (writer, file) in files.iter_mut().enumerate() {
                    file.write_all(line(writer, turn)).unwrap();
                }
                if kind == Kind::Bookiefs && count > 1 && turn % 10 == 9 {
                    peer.control("checkpoint");
                }
            }
            for file in &files {
                file.sync_all().unwrap();
            }
            if kind == Kind::Bookiefs {
                peer.bookiefs("gc");
            }
            for writer in 0..count {
                let written: Vec<&[u8]> = (0..each).map(|turn| line(writer, turn)).collect();
                assert!(fs::read(peer.dir.join(writer.to_string())).unwrap() == written.concat());
            }
            match kind {
                Kind::Bookiefs => allocated(&peer.store.join("ledgers"), |path| {
                    path.extension().is_some_and(|it| it == "log")
                }),
                _ => allocated(&peer.dir, |_| true),
            }
        });
        println!(
            "{source} from {count} writers: {:.0} KiB of entry logs, {:.3} of native's space",
            ours / 1024.0,
            ours / native
        );
    }
}

pub fn idle(base: &Path) {
    let peer = Peer::new(Kind::Bookiefs, base);
    let line = log_text(1, 128);
    let mut file = writers::open(&peer.dir.join("log"), 0);
    let started = Instant::now();
    let busy = peer.cpu_during(|| {
        for tick in 0..5000 {
            std::thread::sleep(
                (started + Duration::from_millis(tick)).saturating_duration_since(Instant::now()),
            );
            file.write_all(&line).unwrap();
        }
    });
    peer.control("checkpoint");
    // The index is flushed within ten seconds of its last change.
    std::thread::sleep(Duration::from_secs(12));
    let before = peer.proc_sum("io", "write_bytes:");
    let idle = peer.cpu_during(|| std::thread::sleep(Duration::from_secs(10)));
    let written = peer.proc_sum("io", "write_bytes:") - before;
    println!(
        "idle: {:.0} MiB resident, {written} bytes written, {:.3}% of a core",
        peer.memory("VmRSS"),
        idle * 100.0
    );
    println!("1,000 lines a second: {:.1}% of a core", busy * 100.0);
}

fn path_of(dir: &Path, file: usize) -> PathBuf {
    dir.join(format!("{}/service-{file}.log", file / 1000))
}

/// Makes files of one line each, a thousand to a directory.
pub fn make_files(dir: &Path, numbers: Range<usize>) {
    for subdir in numbers.start / 1000..=numbers.end / 1000 {
        fs::create_dir_all(dir.join(subdir.to_string())).unwrap();
    }
    std::thread::scope(|scope| {
        for part in 0..4 {
            let files = numbers.clone().filter(move |file| file / 1000 % 4 == part);
            scope.spawn(move || {
                for file in files {
                    fs::write(path_of(dir, file), format!("{file}\n")).unwrap();
                }
            });
        }
    });
}

pub fn many_ledgers(base: &Path) {
    let peer = Peer::new(Kind::Bookiefs, base);
    let mut made = 0;
    let mut baseline = None;
    for count in [10, 100_000, 1_000_000] {
        make_files(&peer.dir, made..count);
        made = count;
        let mount = peer.remount_cold();
        for file in (0..count).step_by(997) {
            assert_eq!(fs::read_to_string(path_of(&peer.dir, file)).unwrap(), format!("{file}\n"));
        }
        let memory = peer.memory("VmRSS");
        let rate = writers::plain_rate(&peer.dir);
        let (base_memory, base_rate) = *baseline.get_or_insert((memory, rate));
        let each = (memory - base_memory) * MIB as f64 / count as f64;
        println!(
            "{count} ledgers: mounts cold in {mount:.2} s; {each:.0} bytes of memory each; {:.2} times the append rate with ten",
            rate / base_rate
        );
    }
}

/// A journal of ten times the write cache, which only a lowered setting can bring about.
pub fn replay(base: &Path) {
    let peer = Peer::new(Kind::Bookiefs, base);
    let text = log_text(1, 4096);
    peer.bookiefs("unmount");
    fs::remove_dir_all(&peer.store).unwrap();
    // The write cache holds no more than fits in an entry log.
    peer.mount("journal-size=1GiB,write-cache=2GiB,entry-log-size=1GiB,checkpoint-interval=1h");
    reads::fill(&peer.dir.join("log"), &text, 320 * MIB);
    assert_eq!(peer.status()["bytes"]["live"], 0, "a checkpoint has shortened the replay");
    for pid in peer.pids() {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), nix::sys::signal::SIGKILL).unwrap();
    }
    peer.mount("");
    peer.control("checkpoint");
    println!("replaying and storing 320 MiB with a 32 MiB write cache: peak {:.0} MiB", peer.memory("VmHWM"));
    reads::verify(&peer.dir.join("log"), &text, 320 * MIB);
}
