//! Prints the entries of one lineage, and acknowledges them.

use std::io::{BufWriter, StdoutLock, Write};
use std::ops::Range;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::Args;
use super::backlog::{self, Backlog};
use crate::catalog::Cursor;
use crate::cli::json::{self, Data};
use crate::cli::pipe;
use crate::cli::stream::{Stream, unexpected};
use crate::entry_log::Block;
use crate::fs::stream::protocol::{Absence, CursorAction, Request, Response};
use crate::ids::{EntryId, LedgerId, Time};

/// Each acknowledgement is a journal record, so a reader that is behind makes few.
const ACK_EVERY: Duration = Duration::from_millis(100);

/// Why a delivery has stopped.
#[derive(PartialEq)]
pub enum Stop {
    /// No more is wanted, or there never will be more.
    Done,
    /// There may be more later.
    CaughtUp,
}

pub struct Printer<'a> {
    args: &'a Args,
    stream: &'a Stream,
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
    #[serde(flatten)]
    data: Data<'a>,
}

impl<'a> Printer<'a> {
    /// It starts at the cursor's next entry.
    pub fn new(args: &'a Args, stream: &'a Stream, cursor: Cursor) -> Printer<'a> {
        Printer {
            args,
            stream,
            out: BufWriter::with_capacity(1 << 16, std::io::stdout().lock()),
            next: cursor.next,
            wanted_before: cursor.next,
            acked: cursor.next,
            cursor,
            partial: Vec::new(),
            last_flush: Instant::now(),
        }
    }

    pub fn position(&self) -> EntryId {
        self.next
    }

    /// Prints the confirmed entries before `end`. What was printed is acknowledged also after an error.
    pub fn deliver(&mut self, end: EntryId) -> Result<Stop> {
        let outcome = self.print_until(end);
        let flushed = self.flush_and_ack();
        let stop = outcome?;
        flushed.map(|()| stop)
    }

    fn print_until(&mut self, end: EntryId) -> Result<Stop> {
        let mut asked_for = 0;
        while self.next < end {
            match self.stream.ask(&Request::Read { from: self.next, skip: self.partial.len() as u32 })? {
                Response::Entries { ledger, entries, cut } => {
                    asked_for += entries.iter().map(|(_, data)| data.len() as u64).sum::<u64>();
                    if !self.print_all(ledger, entries, cut, end)? {
                        break;
                    }
                    self.flush_and_ack_if_due()?;
                    if asked_for >= backlog::WORTH_THREADS {
                        asked_for = 0;
                        self.print_backlog(ledger, end)?;
                    }
                }
                Response::Missing { until, why } => self.skip_gap(until.min(end), why)?,
                Response::End { for_good: false } => return Ok(Stop::CaughtUp),
                Response::End { for_good: true } => break,
                _ => return Err(unexpected()),
            }
        }
        Ok(Stop::Done)
    }

    /// Catches up in bulk. It stops before whatever is out of the ordinary, and leaves that to the ioctl.
    fn print_backlog(&mut self, ledger: LedgerId, end: EntryId) -> Result<()> {
        let Some(backlog) = Backlog::find(self.args, ledger, self.next) else { return Ok(()) };
        let end = end.min(backlog.first_unconfirmed);
        for block in backlog {
            self.print_block(&block, end)?;
            if self.next < block.span.end_entry() {
                break;
            }
            self.flush_and_ack_if_due()?;
        }
        Ok(())
    }

    fn print_block(&mut self, block: &Block, end: EntryId) -> Result<()> {
        let Args { json, cursor, since, until, .. } = self.args;
        let wants_all = !json && cursor.is_none() && since.is_none() && until.is_none();
        if wants_all && block.span.first_entry == self.next && block.span.end_entry() <= end {
            self.partial.clear();
            self.next = block.span.end_entry();
            return Ok(self.out.write_all(&block.data)?);
        }
        let first = self.next;
        for entry in block.entries().skip_while(|entry| entry.id < first) {
            let time = Time::from_millis(entry.time);
            if entry.id != self.next || entry.id >= end || until.is_some_and(|until| time > until) {
                break;
            }
            self.partial.clear();
            self.print(block.span.ledger, time, entry.data)?;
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
                let object = Json { ledger, entry, time: time.to_string(), data: Data::new(data) };
                json::write_line(&mut self.out, &object)?;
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

    fn flush_and_ack_if_due(&mut self) -> Result<()> {
        if self.last_flush.elapsed() >= ACK_EVERY { self.flush_and_ack() } else { Ok(()) }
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
            let polled = pipe::sleep(Duration::from_millis(1));
            // A reader may take the last byte and then close the pipe.
            if let Err(error) = polled
                && has_unread()
            {
                return Err(error);
            }
        }
        Ok(())
    }
}
