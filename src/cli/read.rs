//! `bookiefs read`

use std::io::{BufWriter, ErrorKind, StdoutLock, Write};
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
    /// Start at this time: 10:15, "2026-12-25 10:15", RFC 3339, "15m ago", yesterday
    #[arg(long, value_name = "TIME", value_parser = super::time::parse)]
    since: Option<Time>,
    /// Stop after this time
    #[arg(long, value_name = "TIME", value_parser = super::time::parse)]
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

struct Reader<'a> {
    args: &'a Args,
    stream: Stream,
    out: BufWriter<StdoutLock<'static>>,
    /// As it was at the start.
    cursor: Cursor,
    next: EntryId,
    /// The bytes so far of an entry that takes several responses.
    partial: Vec<u8>,
    acked: (EntryId, Instant),
}

#[derive(serde::Serialize)]
struct Json<'a> {
    ledger: LedgerId,
    entry: EntryId,
    time: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    encoding: Option<&'a str>,
    data: &'a str,
}

pub fn run(args: Args) -> Result<()> {
    let stream = Stream::open(&args.file)?;
    let end = stream.ledger(&Request::Info)?.entries.end;
    // If this fails, what was confirmed before is still worth reading.
    let _ = stream.sync();
    let since = args.since.map(|time| stream.find(time)).transpose()?;
    let mut cursor = Cursor::at(args.from_entry.map(EntryId).max(since).map_or_else(|| stream.start(), Ok)?);
    if let Some(name) = &args.cursor {
        cursor = stream.cursor(name, None, CursorAction::Open(cursor.next))?;
        let _ = stream.sync();
    }
    let (next, out) = (cursor.next, BufWriter::with_capacity(1 << 16, std::io::stdout().lock()));
    let mut reader =
        Reader { args: &args, stream, out, cursor, next, partial: Vec::new(), acked: (next, Instant::now()) };
    let outcome = reader.deliver(if args.follow { EntryId(u64::MAX) } else { end });
    outcome.and(reader.settle())
}

impl Reader<'_> {
    fn deliver(&mut self, end: EntryId) -> Result<()> {
        let mut past_until = false;
        while self.next < end {
            match self.stream.ask(&Request::Read { from: self.next, skip: self.partial.len() as u32 })? {
                Response::Entries { ledger, mut entries, cut } => {
                    let unfinished = entries.pop_if(|_| cut);
                    for (time, data) in entries {
                        if self.next >= end || self.args.until.is_some_and(|until| time > until) {
                            return Ok(());
                        }
                        let whole = if self.partial.is_empty() {
                            data
                        } else {
                            [std::mem::take(&mut self.partial), data].concat()
                        };
                        self.print(ledger, time, &whole)?;
                    }
                    self.partial.extend(unfinished.into_iter().flat_map(|(_, data)| data));
                    if self.acked.1.elapsed() >= ACK_EVERY {
                        self.settle()?;
                    }
                }
                Response::Missing { until, why } => self.pass_over(until, why)?,
                Response::End { for_good: false } if self.args.follow && !past_until => {
                    self.settle()?;
                    // One more look, for entries from before the deadline that were not confirmed yet.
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

    fn print(&mut self, ledger: LedgerId, time: Time, data: &[u8]) -> Result<()> {
        let entry = self.next;
        let early =
            self.args.cursor.is_none() && self.args.since.is_some_and(|since| time.millis() < since.millis());
        let wanted = !early && !self.cursor.is_acked(entry);
        if wanted && self.args.json {
            let text = str::from_utf8(data).ok();
            let encoded = if text.is_none() {
                base64::engine::general_purpose::STANDARD.encode(data)
            } else {
                String::new()
            };
            let (encoding, data) = (text.is_none().then_some("base64"), text.unwrap_or(&encoded));
            let line =
                serde_json::to_string(&Json { ledger, entry, time: time.to_string(), encoding, data })?
                    + "\n";
            self.out.write_all(line.as_bytes())?;
        } else if wanted {
            self.out.write_all(data)?;
        }
        self.next = entry.plus(1);
        Ok(())
    }

    fn pass_over(&mut self, until: EntryId, why: Absence) -> Result<()> {
        let entries = format!("{}: entries {} to {}", self.stream.name, self.next, until.0 - 1);
        let cause = match why {
            Absence::Deleted => "were deleted",
            Absence::Lost => "were lost to damage",
            Absence::Private if self.args.cursor.is_none() => "are in a retired ledger that you may not read",
            Absence::Private => bail!(
                "{entries} are in a retired ledger that you may not read; move the cursor to entry {until}"
            ),
        };
        self.settle()?;
        if self.cursor.backlog(self.next..until) > 0 {
            eprintln!("bookiefs: gap in {entries} {cause}");
        }
        // Even with --no-ack: nobody else would ever acknowledge them.
        self.ack(self.next..until)?;
        (self.next, self.acked.0) = (until, until);
        self.partial.clear();
        Ok(())
    }

    fn ack(&self, entries: std::ops::Range<EntryId>) -> Result<()> {
        self.args.cursor.iter().try_for_each(|name| {
            self.stream.cursor(name, None, CursorAction::Ack(vec![entries.clone()])).map(drop)
        })
    }

    /// Flushes the output, and acknowledges it once it has left our hands.
    fn settle(&mut self) -> Result<()> {
        self.out.flush()?;
        if self.args.cursor.is_some() && !self.args.no_ack && self.acked.0 < self.next {
            // What lies in a pipe when its reader dies has not been delivered.
            while crate::sys::unread_in_pipe(self.out.get_ref().as_fd()) > 0 {
                self.poll(PollFlags::empty(), Some(Duration::from_millis(1))).or_else(|closed| {
                    if crate::sys::unread_in_pipe(self.out.get_ref().as_fd()) == 0 {
                        Ok(false)
                    } else {
                        Err(closed)
                    }
                })?;
            }
            self.ack(self.acked.0..self.next)?;
        }
        self.acked = (self.next, Instant::now());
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
