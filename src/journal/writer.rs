//! Appends records to the journal, and cuts them into batches for group commit.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::sync::Arc;

use super::format::{EntryHead, Head, Kind};
use super::{JournalSegment, Position};
use crate::error::Error;
use crate::ids::Seq;
use crate::medium::Segment;

static ZEROS: [u8; 4096] = [0; _];

/// The last segment is kept for what frees space, so that a full journal cannot wedge the store.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Priority {
    Normal,
    Urgent,
}

#[derive(Debug)]
pub enum WriteError {
    /// Only a checkpoint can make room.
    Full,
    Failed(Error),
}

pub struct Writer {
    active: JournalSegment,
    ready: VecDeque<JournalSegment>,
    /// Segments left behind that still await a sync.
    filled: Vec<Arc<dyn Segment>>,
    at: Position,
    /// The first change of this run.
    first: Seq,
    /// Every change before this one is in a sync that has begun.
    requested: Seq,
    /// Every change before this one is durable.
    durable: Seq,
    scratch: Vec<u8>,
    /// Since the start, with padding.
    pub bytes_written: u64,
}

/// What one sync has to cover.
pub struct Batch {
    pub segments: Vec<Arc<dyn Segment>>,
    end: Seq,
}

impl Writer {
    /// Starts a new run after `end`, up to which all must be durable. The caller must sync the
    /// run's first change before it writes another: a later run then always has a higher number
    /// than the leftovers of a torn tail, and a reader cannot take those for the next record.
    pub fn resume(active: JournalSegment, end: Position) -> Writer {
        Writer {
            at: Position { offset: active.header.align(end.offset), run: end.run + 1, ..end },
            active,
            ready: VecDeque::new(),
            filled: Vec::new(),
            first: end.seq,
            requested: end.seq,
            durable: end.seq,
            scratch: Vec::new(),
            bytes_written: 0,
        }
    }

    /// Strikes out what a crash left where this run is going to write. Doing that may take a medium
    /// a while, which an append must not. A disk's error is left for the first append to meet.
    pub fn strike_out_leftovers(&self) -> Result<(), Error> {
        self.active.file.strike_out(self.at.offset).or_else(Error::only_if_out_of_reach)?;
        for segment in &self.ready {
            segment.file.strike_out(segment.header.first_record()).or_else(Error::only_if_out_of_reach)?;
        }
        Ok(())
    }

    /// The position from which replay would find all that comes later. It claims this run's number
    /// only once the run's first change is durable.
    pub fn checkpoint_mark(&self) -> Position {
        let run_has_begun = self.durable != self.first;
        if run_has_begun { self.at } else { Position { run: self.at.run - 1, ..self.at } }
    }

    pub fn position(&self) -> Position {
        self.at
    }

    pub fn add_ready(&mut self, segment: JournalSegment) {
        self.ready.push_back(segment);
    }

    pub fn ready_segments(&self) -> u64 {
        self.ready.len() as u64
    }

    /// Whether there are changes that no sync has begun to cover.
    pub fn is_dirty(&self) -> bool {
        self.requested < self.at.seq
    }

    pub fn is_durable(&self) -> bool {
        self.durable == self.at.seq
    }

    /// Whether a record with `len` bytes of changes and data can be written before the next checkpoint.
    pub fn has_room(&self, len: usize, priority: Priority) -> bool {
        let segments_taken = if self.fits_in_active(len) { 0 } else { 1 };
        let segments_kept_back = if priority == Priority::Normal { 1 } else { 0 };
        self.ready.len() >= segments_taken + segments_kept_back
    }

    fn fits_in_active(&self, len: usize) -> bool {
        // Room for the longest head, a sync's padding, and the two short records that may follow.
        let needed = len as u64 + 192 + 3 * self.active.header.sector;
        self.at.offset + needed <= self.active.header.capacity
    }

    pub fn write(
        &mut self,
        changes: &[u8],
        entry: Option<(EntryHead, &[u8])>,
        priority: Priority,
    ) -> Result<(), WriteError> {
        let (entry, data) = entry.map_or((None, &[][..]), |(head, data)| (Some(head), data));
        let len = changes.len() + data.len();
        if !self.has_room(len, priority) {
            return Err(WriteError::Full);
        }
        if !self.fits_in_active(len) {
            self.next_segment().map_err(WriteError::Failed)?;
        }
        self.put(Kind::Change { changes: changes.len() as u32, entry }, changes, data)
            .map_err(WriteError::Failed)?;
        self.at.seq.0 += 1;
        Ok(())
    }

    fn next_segment(&mut self) -> Result<(), Error> {
        self.put(Kind::Continued, &[], &[])?;
        if let Some(next) = self.ready.pop_front() {
            self.at.segment = next.header.number;
            self.at.offset = next.header.first_record();
            self.filled.push(std::mem::replace(&mut self.active, next).file);
        }
        Ok(())
    }

    fn put(&mut self, kind: Kind, changes: &[u8], data: &[u8]) -> Result<(), Error> {
        let head =
            Head { run: self.at.run, seq: self.at.seq, unsynced: self.at.seq.0 - self.durable.0, kind };
        head.encode(self.active.header.salt, changes, data, &mut self.scratch);
        let JournalSegment { header, file } = &self.active;
        let offset = self.at.offset;
        let end = offset + (self.scratch.len() + data.len()) as u64;
        // A sector is first written whole, or the kernel would have to read it from the disk.
        let enters_sector = header.align(offset) < end;
        let padding = if enters_sector { ZEROS.len().min((header.align(end) - end) as usize) } else { 0 };
        if let Err(error) =
            file.append_at(offset, &[&self.scratch, data, &ZEROS[..padding]].map(IoSlice::new))
        {
            // What lay there before can complete a short write, and replay would then carry out a
            // change that was refused. So a record that failed is struck out.
            let _ = file.strike_out(offset);
            return Err(error);
        }
        self.advance_to(end);
        Ok(())
    }

    fn advance_to(&mut self, offset: u64) {
        self.bytes_written += offset - self.at.offset;
        self.at.offset = offset;
    }

    /// Ends the batch. The next record starts a new sector: one that was synced is never written
    /// again, so no crash can tear it.
    pub fn begin_sync(&mut self) -> Option<Batch> {
        if !self.is_dirty() {
            return None;
        }
        self.advance_to(self.active.header.align(self.at.offset));
        self.requested = self.at.seq;
        let mut segments = std::mem::take(&mut self.filled);
        segments.push(self.active.file.clone());
        Some(Batch { segments, end: self.at.seq })
    }

    /// Records that `batch` is durable, and returns how many changes it held.
    pub fn end_sync(&mut self, batch: &Batch) -> u64 {
        let changes = batch.end.0 - self.durable.0;
        self.durable = batch.end;
        // Without this, damage to the last batch would look like a torn tail. If it cannot be
        // written, the next change says the same or meets the same fault.
        let _ = self.put(Kind::Synced, &[], &[]);
        changes
    }
}
