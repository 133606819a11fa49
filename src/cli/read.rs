//! `bookiefs read`

use std::borrow::Cow;
use std::io::{BufWriter, ErrorKind, StdoutLock, Write};
use std::ops::Range;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use base64::Engine;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::stream::{Stream, unexpected};
use crate::catalog::Cursor;
use crate::fs::stream::protocol::{Absence, CursorAction, Request, Response};
use crate::ids::{EntryId, LedgerId, Time};

/// Each acknowledgement is a journal record, so a reader that is behind makes few.
const ACK_EVERY: Duration = Duration::from_millis(100);

const EXAMPLES: &str = "\
Examples:
  bookiefs read app.log --since 10:00 --until 10:05
  bookiefs read app.log --since '15m ago' --follow
  bookiefs read app.log --cursor shipper --json";

/// Print a file's confirmed entries, those of its retired ledgers too
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    file: PathBuf,
    /// Start at this entry
    #[arg(long, value_name = "N")]
    from_entry: Option<u64>,
    /// Start at this time: 10:15, "2026-12-25 10:15", "15m ago", -1h, yesterday, or as `date` or a log has it
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = super::time::argument)]
    since: Option<Time>,
    /// Stop after this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = super::time::argument)]
    until: Option<Time>,
    /// Wait for more, until the file is sealed or gone
    #[arg(long, short)]
    follow: bool,
    /// One object a line, with ledger, entry, time and data
    #[arg(long)]
    json: bool,
    /// Go on where this name stopped. --from-entry and --since say only where a new one starts
    #[arg(long, value_name = "NAME")]
    cursor: Option<String>,
    /// Leave acknowledging to `bookiefs ack`
    #[arg(long, requires = "cursor")]
    no_ack: bool,
}

struct Printer<'a> {
    args: &'a Args,
    stream: Stream,
    out: BufWriter<StdoutLock<'static>>,
    /// The cursor as it was at the start.
    cursor: Cursor,
    next: EntryId,
    /// The bytes so far of an entry that takes several responses.
    partial: Vec<u8>,
    /// The entries before this one are printed even if they are from after `--until`.
    wanted_before: EntryId,
    /// This run has acknowledged the entries before this one.
    acked: EntryId,
    last_flush: Instant,
}

#[derive(serde::Serialize)]
struct Json<'a> {
    ledger: LedgerId,
    entry: EntryId,
    time: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    encoding: Option<&'a str>,
    data: Cow<'a, str>,
}

impl Json<'_> {
    fn new(ledger: LedgerId, entry: EntryId, time: Time, bytes: &[u8]) -> Json<'_> {
        let (encoding, data) = match str::from_utf8(bytes) {
            Ok(text) => (None, text.into()),
            Err(_) => (Some("base64"), base64::engine::general_purpose::STANDARD.encode(bytes).into()),
        };
        Json { ledger, entry, time: time.to_string(), encoding, data }
    }
}

pub fn run(args: Args) -> Result<()> {
    if let (Some(since), Some(until)) = (args.since, args.until) {
        super::time::check_span(since, until)?;
    }
    if let Some(since) = args.since.filter(|_| !args.follow) {
        super::time::warn_if_future("--since", since);
    }
    let stream = Stream::open(&args.file)?;
    let end = stream.ledger(&Request::Info)?.entries.end;
    // If this fails, what was confirmed before is still worth reading.
    let _ = stream.sync();
    let since = args.since.map(|time| stream.find(time)).transpose()?;
    let start = match args.from_entry.map(EntryId).max(since) {
        Some(entry) => entry,
        None => stream.start()?,
    };
    let mut cursor = Cursor::at(start);
    if let Some(name) = &args.cursor {
        cursor = stream.cursor(name, None, CursorAction::Open(cursor.next))?;
        let _ = stream.sync();
    }
    let mut printer = Printer {
        args: &args,
        stream,
        out: BufWriter::with_capacity(1 << 16, std::io::stdout().lock()),
        next: cursor.next,
        wanted_before: cursor.next,
        acked: cursor.next,
        cursor,
        partial: Vec::new(),
        last_flush: Instant::now(),
    };
    let outcome = printer.deliver(if args.follow { EntryId(u64::MAX) } else { end });
    // What was printed is acknowledged also after an error.
    let flushed = printer.flush_and_ack();
    outcome.and(flushed)
}

impl Printer<'_> {
    fn deliver(&mut self, end: EntryId) -> Result<()> {
        let mut past_until = false;
        while self.next < end {
            match self.stream.ask(&Request::Read { from: self.next, skip: self.partial.len() as u32 })? {
                Response::Entries { ledger, entries, cut } => {
                    if !self.print_all(ledger, entries, cut, end)? {
                        break;
                    }
                    if self.last_flush.elapsed() >= ACK_EVERY {
                        self.flush_and_ack()?;
                    }
                }
                Response::Missing { until, why } => self.skip_gap(until, why)?,
                Response::End { for_good: false } if self.args.follow && !past_until => {
                    self.flush_and_ack()?;
                    // Entries from before the deadline may not be confirmed yet, so a sync and one more read follow it.
                    past_until = !self.wait()?;
                    if past_until {
                        self.stream.sync()?;
                    }
                }
                Response::End { .. } => break,
                _ => return Err(unexpected()),
            }
        }
        Ok(())
    }

    /// If `cut`, the last of `entries` has more bytes. Returns false once no more entries are wanted.
    fn print_all(
        &mut self,
        ledger: LedgerId,
        mut entries: Vec<(Time, Vec<u8>)>,
        cut: bool,
        end: EntryId,
    ) -> Result<bool> {
        let unfinished = entries.pop_if(|_| cut);
        for (time, data) in entries {
            if self.next >= end {
                return Ok(false);
            }
            let whole = if self.partial.is_empty() {
                data
            } else {
                [std::mem::take(&mut self.partial), data].concat()
            };
            if let Some(until) = self.args.until
                && time > until
                && self.next >= self.wanted_before
            {
                return self.pass_late_entry(until);
            }
            self.print(ledger, time, &whole)?;
        }
        if let Some((_, data)) = unfinished {
            self.partial.extend(data);
        }
        Ok(true)
    }

    /// The next entry is from after `until`. Returns whether to go on: its time may be from a wrong clock.
    fn pass_late_entry(&mut self, until: Time) -> Result<bool> {
        let has_cursor = self.args.cursor.is_some();
        let since = self.args.since.filter(|_| !has_cursor).unwrap_or_default();
        match self.stream.find_within(self.next, since, until)? {
            // A cursor delivers every entry that it passes.
            Some(entry) if has_cursor => self.wanted_before = entry.max(self.next.plus(1)),
            Some(entry) => self.next = entry.max(self.next.plus(1)),
            None if self.args.follow && !has_cursor && Time::now() < until => self.next = self.next.plus(1),
            None => return Ok(false),
        }
        Ok(true)
    }

    fn print(&mut self, ledger: LedgerId, time: Time, data: &[u8]) -> Result<()> {
        let entry = self.next;
        let is_too_early =
            self.args.cursor.is_none() && self.args.since.is_some_and(|since| time.millis() < since.millis());
        if !is_too_early && !self.cursor.is_acked(entry) {
            if self.args.json {
                let line = serde_json::to_string(&Json::new(ledger, entry, time, data))? + "\n";
                self.out.write_all(line.as_bytes())?;
            } else {
                self.out.write_all(data)?;
            }
        }
        self.next = entry.plus(1);
        Ok(())
    }

    fn skip_gap(&mut self, until: EntryId, why: Absence) -> Result<()> {
        let entries = format!("{}: entries {} to {}", self.stream.name, self.next, until.0 - 1);
        let cause = match why {
            Absence::Deleted => "were deleted",
            Absence::Lost => "were lost to damage",
            Absence::Private if self.args.cursor.is_none() => "are in a retired ledger that you may not read",
            Absence::Private => bail!(
                "{entries} are in a retired ledger that you may not read; move the cursor to entry {until}"
            ),
        };
        self.flush_and_ack()?;
        if !self.cursor.has_acked(self.next..until) {
            eprintln!("bookiefs: gap in {entries} {cause}");
        }
        // They are acknowledged even with --no-ack: nobody else would ever acknowledge them.
        self.ack(self.next..until)?;
        self.next = until;
        self.acked = until;
        self.partial.clear();
        Ok(())
    }

    fn ack(&self, entries: Range<EntryId>) -> Result<()> {
        if let Some(name) = &self.args.cursor {
            self.stream.cursor(name, None, CursorAction::Ack(vec![entries]))?;
        }
        Ok(())
    }

    fn flush_and_ack(&mut self) -> Result<()> {
        self.out.flush()?;
        if self.args.cursor.is_some() && !self.args.no_ack && self.acked < self.next {
            self.wait_until_pipe_is_read()?;
            self.ack(self.acked..self.next)?;
        }
        self.acked = self.next;
        self.last_flush = Instant::now();
        Ok(())
    }

    /// What lies in a pipe when its reader dies has not been delivered.
    fn wait_until_pipe_is_read(&self) -> Result<()> {
        let has_unread = || crate::sys::unread_in_pipe(self.out.get_ref().as_fd()) > 0;
        while has_unread() {
            let polled = self.poll(PollFlags::empty(), Some(Duration::from_millis(1)));
            // A reader may take the last byte and then close the pipe.
            if let Err(error) = polled
                && has_unread()
            {
                return Err(error);
            }
        }
        Ok(())
    }

    /// Sleeps until there is more. Returns false if `--until` comes first.
    fn wait(&self) -> Result<bool> {
        let left = || self.args.until.map(|until| until.since(Time::now()));
        while left() != Some(Duration::ZERO) {
            if self.poll(PollFlags::POLLPRI, left())? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the file has one of `events`. A closed pipe is an error, even while there is nothing to write.
    fn poll(&self, events: PollFlags, timeout: Option<Duration>) -> Result<bool> {
        let mut fds = [
            PollFd::new(self.stream.file.as_fd(), events),
            PollFd::new(self.out.get_ref().as_fd(), PollFlags::empty()),
        ];
        let timeout = timeout.map_or(PollTimeout::NONE, |timeout| {
            timeout.max(Duration::from_millis(1)).try_into().unwrap_or(PollTimeout::MAX)
        });
        match poll(&mut fds, timeout) {
            Ok(_) if fds[1].any() == Some(true) => Err(std::io::Error::from(ErrorKind::BrokenPipe).into()),
            Ok(ready) => Ok(ready > 0),
            Err(Errno::EINTR) => Ok(false),
            Err(errno) => Err(errno.into()),
        }
    }
}
