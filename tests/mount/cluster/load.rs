//! Writers that count the lines that were confirmed to them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::fixture::*;

/// Makes checkpoints, new ledgers and compactions happen all the time.
pub const BUSY: &str =
    "journal-size=4MiB,write-cache=1MiB,entry-log-size=1MiB,gc-interval=20ms,minor-compaction=0.8";

struct Writer {
    id: usize,
    confirmed: Arc<AtomicU64>,
    thread: JoinHandle<io::Result<()>>,
}

/// Two writers to `log`, one with `O_DSYNC` and one with `fdatasync`, and one that makes garbage.
/// Each ends at its first error.
pub struct Load {
    writers: [Writer; 2],
    churn: JoinHandle<io::Result<()>>,
    stop: Arc<AtomicBool>,
}

impl Load {
    /// The writers are `first` and the one after it.
    pub fn start(s: &Scratch, mount: &str, first: usize) -> Load {
        let stop = Arc::new(AtomicBool::new(false));
        let writers = [(first, libc::O_DSYNC, 1), (first + 1, 0, 20)].map(|(id, flags, batch)| {
            let mut file = s.appender(&format!("{mount}/log"), flags);
            let confirmed = Arc::new(AtomicU64::new(0));
            let stop = stop.clone();
            let count = confirmed.clone();
            let thread = std::thread::spawn(move || {
                while !stop.load(SeqCst) {
                    let next = count.load(SeqCst);
                    (next..next + batch)
                        .try_for_each(|number| file.write_all(line(id, number).as_bytes()))?;
                    if flags == 0 {
                        file.sync_data()?;
                    }
                    count.store(next + batch, SeqCst);
                    std::thread::sleep(Duration::from_millis(batch));
                }
                Ok(())
            });
            Writer { id, confirmed, thread }
        });
        let junk = s.path(&format!("{mount}/junk{first}"));
        let stopped = stop.clone();
        let churn = std::thread::spawn(move || {
            (0..).take_while(|_| !stopped.load(SeqCst)).try_for_each(|round| churn(&junk, round))
        });
        let load = Load { writers, churn, stop };
        load.await_progress();
        load
    }

    pub fn confirmed(&self) -> [(usize, u64); 2] {
        self.writers.each_ref().map(|writer| (writer.id, writer.confirmed.load(SeqCst)))
    }

    #[track_caller]
    pub fn await_progress(&self) {
        let before = self.confirmed();
        wait_for("more lines to be confirmed", || {
            assert!(!self.writers.iter().any(|writer| writer.thread.is_finished()), "a writer met an error");
            self.confirmed().iter().zip(before).all(|(now, before)| now.1 > before.1 + 40)
        });
    }

    /// Returns each writer with its count of confirmed lines. No call may have failed.
    pub fn stop(self) -> [(usize, u64); 2] {
        self.stop.store(true, SeqCst);
        self.end(|outcome| outcome.unwrap())
    }

    /// As [`Load::stop`], once each writer has been refused.
    pub fn await_refusal(self) -> [(usize, u64); 2] {
        self.end(|outcome| assert!(outcome.is_err()))
    }

    fn end(self, check: fn(io::Result<()>)) -> [(usize, u64); 2] {
        wait_for("the writers to end", || self.writers.iter().all(|writer| writer.thread.is_finished()));
        let confirmed = self.confirmed();
        for writer in self.writers {
            check(writer.thread.join().unwrap());
        }
        check(self.churn.join().unwrap());
        confirmed
    }
}

fn churn(path: &Path, round: u64) -> io::Result<()> {
    File::create(path)?.write_all(&noise(round, 100_000))?;
    std::thread::sleep(Duration::from_millis(50));
    fs::remove_file(path)
}

/// Checks that `log` has each line whole, once and in order, and all that were confirmed.
#[track_caller]
pub fn assert_has(s: &Scratch, mount: &str, confirmed: &[(usize, u64)]) {
    let stored: [u64; 256] = count_lines(&fs::read_to_string(s.path(&format!("{mount}/log"))).unwrap());
    for &(writer, count) in confirmed {
        assert!(
            stored[writer] >= count,
            "writer {writer} had {count} lines confirmed, and {} are there",
            stored[writer]
        );
    }
}
