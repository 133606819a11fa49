//! Keeps the writer supplied with segments, by recycling those that a checkpoint has passed.

use std::collections::BTreeSet;
use std::io::IoSlice;

use super::format::SegmentHeader;
use super::{JournalSegment, Position};
use crate::config::{MIN_JOURNAL_SEGMENT, Sizes};
use crate::error::{Damage, Error, Result};
use crate::ids::Seq;
use crate::medium::{Kind, Medium};

impl JournalSegment {
    pub fn open(medium: &dyn Medium, number: u64) -> Result<JournalSegment> {
        let id = Kind::Journal.id(number);
        let file = match medium.open(id) {
            Err(error) if error.is_not_found() => {
                return Err(Error::damaged(medium.location(id), Damage::Missing));
            }
            opened => opened?,
        };
        let header = SegmentHeader::decode(&file.read(0, SegmentHeader::SIZE as u64)?);
        let Some(header) = header.filter(|header| header.number == number) else {
            return Err(Error::damaged(file.location(), Damage::Header));
        };
        if file.size()? < header.capacity {
            return Err(Error::damaged(file.location(), Damage::CutShort));
        }
        Ok(JournalSegment { header, file })
    }

    pub fn start(&self, seq: Seq) -> Position {
        Position { segment: self.header.number, offset: self.header.first_record(), seq, run: 0 }
    }
}

pub struct Ring {
    numbers: BTreeSet<u64>,
    /// The segments below this number have been handed to the writer.
    next: u64,
}

impl Ring {
    /// A ring with no segments yet, whose first will have the number `first`.
    pub fn empty(first: u64) -> Ring {
        Ring { numbers: BTreeSet::new(), next: first }
    }

    /// Takes stock, and returns the ring with the segments after `active` that are ready for use.
    pub fn open(medium: &dyn Medium, active: u64) -> Result<(Ring, Vec<JournalSegment>)> {
        let numbers = medium.list_of(Kind::Journal)?.into_iter().map(|id| id.number).collect();
        let ready: Vec<_> =
            (active + 1..).map_while(|number| JournalSegment::open(medium, number).ok()).collect();
        Ok((Ring { numbers, next: active + 1 + ready.len() as u64 }, ready))
    }

    /// Prepares one more segment, or returns `None` when the ring is whole. `oldest_needed` is the
    /// segment in which replay would start after a crash now: those before it are free.
    pub fn refill(
        &mut self,
        medium: &dyn Medium,
        oldest_needed: u64,
        sizes: &Sizes,
    ) -> Result<Option<JournalSegment>> {
        if self.next - oldest_needed < sizes.journal_segments {
            let free = self.free_segment(oldest_needed);
            return self.prepare(medium, free, sizes.journal_segment).map(Some);
        }
        while let Some(surplus) = self.free_segment(oldest_needed) {
            medium.delete(Kind::Journal.id(surplus))?;
            self.numbers.remove(&surplus);
        }
        Ok(None)
    }

    fn free_segment(&self, oldest_needed: u64) -> Option<u64> {
        // A segment at or after `next` was being prepared when a process died.
        let half_prepared = self.numbers.range(self.next..);
        half_prepared.chain(self.numbers.range(..oldest_needed)).next().copied()
    }

    fn prepare(&mut self, medium: &dyn Medium, free: Option<u64>, wanted: u64) -> Result<JournalSegment> {
        let id = Kind::Journal.id(self.next);
        let file = match free {
            Some(number) if number == self.next => medium.open(id)?,
            Some(number) => medium.recycle(Kind::Journal.id(number), id)?,
            None => medium.create(id)?,
        };
        if let Some(number) = free {
            self.numbers.remove(&number);
        }
        self.numbers.insert(self.next);
        let old_size = file.size()?;
        let resized = if old_size > wanted { file.cut(wanted) } else { file.prepare(wanted) };
        let capacity = match resized {
            Ok(()) => wanted,

            // `journal-size` was raised, but the disk is full. The old size has served so far.
            Err(error) if error.is_no_space() && old_size >= MIN_JOURNAL_SEGMENT => old_size,
            Err(error) => return Err(error),
        };
        let header =
            SegmentHeader { number: self.next, salt: medium.salt(), capacity, sector: medium.sector() };
        file.append_at(0, &[IoSlice::new(&header.encode())])?;
        file.sync()?;
        medium.sync_names(id)?;
        self.next += 1;
        Ok(JournalSegment { header, file })
    }
}
