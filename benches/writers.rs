//! Threads that append numbered lines, each to a file of its own, and the check that all arrived.

use std::fs::{self, File};
use std::io::{BufReader, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Plain,
    Reopen,
    Dsync,
    Fdatasync,
}

#[derive(Clone, Copy)]
pub struct Outcome {
    pub rate: f64,
    /// In microseconds.
    pub p99: f64,
    /// In microseconds.
    pub longest: f64,
}

pub fn open(path: &Path, flags: i32) -> File {
    File::options().append(true).create(true).custom_flags(flags).open(path).unwrap()
}

/// Text that compresses about as a web server's log does.
pub fn log_text(seed: u64, len: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut text = Vec::new();
    for second in 0.. {
        let page =
            ["index.html", "api/v2/orders", "static/app.js", "login", "search?q=storage"][rng.usize(..5)];
        let host = rng.u16(..600);
        let size = rng.u32(..9000);
        let time = format!("25/Dec/2026:10:{:02}:{:02}", second / 600 % 60, second / 10 % 60);
        writeln!(text, "10.0.{}.{} - - [{time} +0000] \"GET /{page} HTTP/1.1\" 200 {size} \"-\" \"Mozilla/5.0 (X11; Linux x86_64)\"", host / 256, host % 256).unwrap();
        if text.len() >= len {
            break;
        }
    }
    text.truncate(len);
    text
}

/// Appends 128-byte lines until `done` says so, syncs, and checks and deletes the files.
fn append_until(dir: &Path, writers: usize, mode: Mode, done: impl Fn(Duration) -> bool + Sync) -> Outcome {
    let text = log_text(1, 1 << 20);
    let line = |number: usize| {
        let mut line: [u8; 128] = *text[number * 128 % text.len()..].first_chunk().unwrap();
        line[..8].copy_from_slice(&number.to_le_bytes());
        line
    };
    let path = |writer: usize| dir.join(format!("lines.{writer}"));
    let started = Instant::now();
    let write = |writer| {
        let path = path(writer);
        let mut latencies = Vec::new();
        let mut file = open(&path, if mode == Mode::Dsync { libc::O_DSYNC } else { 0 });
        let mut before = started.elapsed();
        while !done(before) {
            let line = line(latencies.len());
            if mode == Mode::Reopen {
                open(&path, 0).write_all(&line).unwrap();
            } else {
                file.write_all(&line).unwrap();
            }
            if mode == Mode::Fdatasync {
                file.sync_data().unwrap();
            }
            let after = started.elapsed();
            latencies.push((after - before).as_secs_f64() * 1e6);
            before = after;
        }
        file.sync_data().unwrap();
        latencies
    };
    let all: Vec<Vec<f64>> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..writers).map(|writer| scope.spawn(move || write(writer))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let elapsed = started.elapsed().as_secs_f64();
    for (writer, latencies) in all.iter().enumerate() {
        let mut file = BufReader::with_capacity(1 << 17, File::open(path(writer)).unwrap());
        let mut found = [0; 128];
        for number in 0..latencies.len() {
            file.read_exact(&mut found).expect("a line is missing");
            assert!(found == line(number), "a line is wrong");
        }
        assert_eq!(file.read(&mut found).unwrap(), 0, "there are lines that nobody wrote");
        fs::remove_file(path(writer)).unwrap();
    }
    let latencies = all.concat();
    Outcome {
        rate: latencies.len() as f64 / elapsed,
        longest: latencies.iter().copied().fold(0.0, f64::max),
        p99: crate::percentile(latencies, 99),
    }
}

/// One plain writer, which starts before `work` does and stops when it is done.
pub fn append_during(dir: &Path, work: impl FnOnce()) -> Outcome {
    let writing = AtomicBool::new(false);
    let stop = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            append_until(dir, 1, Mode::Plain, |_| {
                writing.store(true, Ordering::Relaxed);
                stop.load(Ordering::Relaxed)
            })
        });
        while !writing.load(Ordering::Relaxed) && !writer.is_finished() {
            std::thread::sleep(Duration::from_millis(1));
        }
        // The scope waits for the writer, so it must be stopped also if `work` panics.
        let worked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        stop.store(true, Ordering::Relaxed);
        worked.unwrap();
        writer.join().unwrap()
    })
}

/// Long enough for checkpoints to fall within it.
pub fn append(dir: &Path, writers: usize, mode: Mode) -> Outcome {
    append_until(dir, writers, mode, |elapsed| elapsed > Duration::from_secs(2))
}

/// The median rate of one plain writer.
pub fn plain_rate(dir: &Path) -> f64 {
    crate::median((0..crate::ROUNDS).map(|_| append(dir, 1, Mode::Plain).rate))
}
