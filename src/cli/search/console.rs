//! What a search shows: lines on stdout, and trouble and progress on stderr, each kept out of the others' way.

use std::collections::HashSet;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::cli::pipe;

/// No line waits much longer in the buffer.
const FLUSH_EVERY: Duration = Duration::from_millis(100);
/// Progress is shown once there has been no line for so long.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Console {
    out: BufWriter<StdoutLock<'static>>,
    pub is_terminal: bool,
    /// Something that was asked for could not be read.
    pub had_trouble: bool,
    is_silent: bool,
    /// A follower meets the same trouble in each round.
    said: HashSet<String>,
    bar: Option<Box<dyn Fn(u64, u64)>>,
    last_flush: Instant,
    has_new_lines: bool,
    quiet_since: Instant,
}

impl Console {
    /// If `is_silent`, trouble shows only in the exit code.
    pub fn new(is_silent: bool) -> Console {
        Console {
            out: BufWriter::with_capacity(1 << 16, io::stdout().lock()),
            is_terminal: io::stdout().is_terminal(),
            had_trouble: false,
            is_silent,
            said: HashSet::new(),
            bar: None,
            last_flush: Instant::now(),
            has_new_lines: false,
            quiet_since: Instant::now(),
        }
    }

    pub fn out(&mut self) -> &mut BufWriter<StdoutLock<'static>> {
        self.bar = None;
        self.has_new_lines = true;
        &mut self.out
    }

    pub fn trouble(&mut self, message: String) {
        self.had_trouble = true;
        self.say(message);
    }

    pub fn warn(&mut self, message: String) {
        self.say(format!("warning: {message}"));
    }

    fn say(&mut self, message: String) {
        if !self.is_silent && self.said.insert(message.clone()) {
            // If stdout is closed, its next flush says so. A search does not fail because stderr is.
            let _ = self.out().flush();
            let _ = writeln!(io::stderr(), "bookiefs: {message}");
        }
    }

    /// To be called often during a round. `progress` gives the bytes that are done, and all of them.
    pub fn keep_up(&mut self, progress: impl FnOnce() -> (u64, u64)) -> Result<()> {
        if self.last_flush.elapsed() < FLUSH_EVERY {
            return Ok(());
        }
        self.out.flush()?;
        pipe::sleep(Duration::ZERO)?;
        self.last_flush = Instant::now();
        if std::mem::take(&mut self.has_new_lines) {
            self.quiet_since = Instant::now();
        } else if self.quiet_since.elapsed() >= PATIENCE {
            let (done, total) = progress();
            self.bar.get_or_insert_with(|| Box::new(crate::progress::bar("searching")))(done, total);
        }
        Ok(())
    }

    /// Ends a round.
    pub fn flush(&mut self) -> io::Result<()> {
        self.out().flush()
    }
}
