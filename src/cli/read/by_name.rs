//! Reads all the parts of a log, oldest first.
//!
//! Each round lists the parts and reads each as far as it had come by then. So the lines of a writer that has gone
//! from one part to the next keep their order, even if it added to the old one after the new one was made.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::held::HeldFiles;
use super::printer::Printer;
use super::{Args, left_out};
use crate::catalog::Cursor;
use crate::cli::log::Log;
use crate::cli::pipe;
use crate::cli::stream::Stream;
use crate::daemon::resolve;
use crate::fs::stream::protocol::{CursorAction, NameCursorAction, Part, PartContent, UNSETTLED_PARTS};
use crate::ids::{EntryId, Ino, LedgerId, Time};

/// The kernel has no `poll` for a directory, so a follower asks again after this long.
const PAUSE: Duration = Duration::from_millis(50);

struct Reader<'a> {
    args: &'a Args,
    log: Log,
    /// Parts below this rank are done with.
    from: u64,
    /// How far this run has come in each part that it is not done with.
    positions: BTreeMap<LedgerId, EntryId>,
    /// For those parts' lineages, where the newest part that it has come to ended.
    lineage_ends: BTreeMap<Ino, EntryId>,
    /// The rank of the last part that it has reported as private.
    last_private: Option<u64>,
    held: HeldFiles,
}

#[derive(PartialEq)]
enum End {
    Done,
    /// A symbolic link on the way leads to another file now.
    Relinked,
}

pub fn read(args: &Args) -> Result<()> {
    while Reader::open(args)?.read()? == End::Relinked {}
    Ok(())
}

impl Reader<'_> {
    fn open(args: &Args) -> Result<Reader<'_>> {
        let log = Log::open(args.file())?;
        let mut reader = Reader {
            args,
            log,
            from: 0,
            positions: BTreeMap::new(),
            lineage_ends: BTreeMap::new(),
            last_private: None,
            held: HeldFiles::default(),
        };
        let has_cursor = match &args.cursor {
            Some(name) => reader.log.has_own_cursor(name)?,
            None => false,
        };
        if !has_cursor {
            left_out::warn_by_name(args, &reader.log);
            reader.await_a_part()?;
        }
        if let Some(name) = &args.cursor {
            reader.from = reader.open_cursor(name, args.since.filter(|_| !has_cursor))?;
            let _ = reader.log.sync();
        }
        Ok(reader)
    }

    fn read(&mut self) -> Result<End> {
        loop {
            // Once one of these is true, one more round gets what was written just before.
            let is_last_round = !self.args.follow || self.args.time_left(PAUSE).is_zero();
            let is_relinked = resolve(self.args.file())? != self.log.path() && self.args.file().is_file();
            let has_delivered = self.round()?;
            if is_last_round {
                return Ok(End::Done);
            }
            if is_relinked {
                return Ok(End::Relinked);
            }
            if !has_delivered {
                pipe::sleep(PAUSE)?;
            }
        }
    }

    fn await_a_part(&self) -> Result<()> {
        if self.log.has_parts()? {
            return Ok(());
        }
        ensure!(self.args.follow, "{}: no file has this name, and none that had it is kept", self.log.name);
        crate::cli::warn(format!("{}: no file has this name yet; waiting for one", self.log.name));
        while !self.log.has_parts()? && !self.args.time_left(PAUSE).is_zero() {
            pipe::sleep(PAUSE)?;
        }
        Ok(())
    }

    /// Returns the rank at which it starts. A new one starts at `since`, unless it takes over from an ordinary one.
    fn open_cursor(&self, name: &str, since: Option<Time>) -> Result<u64> {
        let (rank, place) = since.map(|since| self.log.find(since)).transpose()?.unwrap_or_default();
        let start = self.log.cursor(name, None, NameCursorAction::Open(rank))?.start;
        if let Some((ledger, entry)) = place.filter(|_| start == rank) {
            self.log.part(ledger)?.cursor(name, None, CursorAction::Open(entry))?;
        }
        Ok(start)
    }

    /// Returns whether any part had more.
    fn round(&mut self) -> Result<bool> {
        let parts = self.log.parts(self.from, self.args.cursor.as_deref(), false)?;
        self.report_missed()?;
        if self.args.follow && self.args.cursor.is_none() {
            self.held.hold_current(&self.log, &parts);
            self.held.drain_deleted(self.args, &parts, &mut self.positions)?;
        }
        let contents = || parts.iter().filter_map(|part| part.content.as_ref());
        if contents().any(|part| part.info.first_unconfirmed < part.info.entries.end) {
            // If this fails, what was confirmed before is still worth reading.
            let _ = self.log.sync();
        }
        let mut has_delivered = false;
        for part in &parts {
            match &part.content {
                Some(content) => has_delivered |= self.read_part(content)?,
                None => self.report_private(part.rank)?,
            }
        }
        if has_delivered {
            self.report_missed()?;
        }
        self.held.close_finished(&parts);
        self.forget_what_is_done(&parts);
        Ok(has_delivered)
    }

    fn forget_what_is_done(&mut self, parts: &[Part]) {
        let may_grow = |part: &&Part| part.content.as_ref().is_some_and(|content| content.has_writers);
        let older = &parts[..parts.len().saturating_sub(UNSETTLED_PARTS)];
        let done = older.iter().take_while(|part| !may_grow(part)).count();
        if let Some(last_done) = older[..done].last() {
            self.from = last_done.rank + 1;
        }
        let kept = || parts[done..].iter().filter_map(|part| part.content.as_ref());
        let ledgers: BTreeSet<_> = kept().map(|part| part.info.id).collect();
        let lineages: BTreeSet<_> = kept().map(|part| part.lineage).collect();
        self.positions.retain(|id, _| ledgers.contains(id) || self.held.get(*id).is_some());
        self.lineage_ends.retain(|lineage, _| lineages.contains(lineage));
    }

    /// Returns whether it had more.
    fn read_part(&mut self, part: &PartContent) -> Result<bool> {
        let entries = &part.info.entries;
        let position = self.positions.get(&part.info.id).copied();
        let end_before = self.lineage_ends.get(&part.lineage).copied();
        self.lineage_ends.insert(part.lineage, entries.end.max(end_before.unwrap_or_default()));
        if position == Some(entries.end) || position.is_none() && part.unread == Some(0) {
            self.positions.insert(part.info.id, entries.end);
            return Ok(false);
        }
        let stream = self.log.part(part.info.id)?;
        let cursor = match (position, &self.args.cursor) {
            (Some(position), _) => Cursor::at(position),
            (None, Some(name)) => open_progress(&stream, name, entries.start, end_before)?,
            (None, None) => Cursor::at(self.start_in(&stream, part, end_before)?),
        };
        let start = cursor.next;
        let mut printer = Printer::new(self.args, self.held.get(part.info.id).unwrap_or(&stream), cursor);
        printer.deliver(entries.end)?;
        self.positions.insert(part.info.id, printer.position());
        Ok(printer.position() > start)
    }

    /// Where a reader with no cursor starts in a part. `end_before` is where the one before it in its lineage ended.
    fn start_in(&self, stream: &Stream, part: &PartContent, end_before: Option<EntryId>) -> Result<EntryId> {
        let entries = &part.info.entries;
        let start = match self.args.since {
            Some(since) => {
                let until = self.args.until.unwrap_or(Time(i64::MAX));
                stream.find_within(entries.start, since, until)?.unwrap_or(entries.end).min(entries.end)
            }
            None => entries.start,
        };
        if let Some(end) = end_before
            && end < entries.start
            && start == entries.start
        {
            eprintln!("bookiefs: gap in {}: entries {end} to {} were deleted", stream.name, start.0 - 1);
        }
        Ok(start)
    }

    /// Also lets the cursor go of the parts that it has read.
    fn report_missed(&self) -> Result<()> {
        let Some(name) = &self.args.cursor else { return Ok(()) };
        let missed = self.log.settle(name)?.missed;
        if missed > 0 {
            eprintln!(
                "bookiefs: gap in {}: {missed} entries were deleted before the cursor had read them",
                self.log.name
            );
            self.log.cursor(name, None, NameCursorAction::Settle { reported: missed })?;
        }
        Ok(())
    }

    fn report_private(&mut self, rank: u64) -> Result<()> {
        let name = &self.log.name;
        if self.args.cursor.is_some() {
            bail!(
                "{name}: its next part is one that you may not read; move the cursor past it with --to-time"
            );
        }
        if self.last_private < Some(rank) {
            eprintln!("bookiefs: gap in {name}: one part is in a file or a directory that you may not read");
            self.last_private = Some(rank);
        }
        Ok(())
    }
}

/// The cursor's progress in a part that starts at `first`.
fn open_progress(stream: &Stream, name: &str, first: EntryId, end_before: Option<EntryId>) -> Result<Cursor> {
    let mut cursor = stream.cursor(name, None, CursorAction::Open(first))?;
    // What lies between two parts of a lineage was written at another path, or has been counted as missed.
    // This progress is for this path alone.
    let between = end_before.unwrap_or_default()..first;
    if !cursor.has_acked(between.clone()) {
        cursor = stream.cursor(name, None, CursorAction::Ack(vec![between]))?;
    }
    cursor.ack(EntryId(0)..first);
    Ok(cursor)
}
