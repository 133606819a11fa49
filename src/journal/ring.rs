//! Keeps the writer supplied with segments, by recycling those that a checkpoint has passed.

use std::collections::BTreeSet;
use std::io::IoSlice;

use super::format::SegmentHeader;
use super::{JournalSegment, Position};
use crate::config::Sizes;
use crate::error::{Damage, Error, Result};
use crate::ids::Seq;
use crate::medium::{Kind, Medium};

impl JournalSegment {
    pub fn open(medium: &dyn Medium, number: u64) -> Result<JournalSegment> {
        let id = Kind::Journal.id(number);
        let missing = |error: Error| {
            if error.is_not_found() { Error::damaged(medium.location(id), Damage::Missing) } else { error }
        };
        let file = medium.open(id).map_err(missing)?;
        let header = SegmentHeader::decode(&file.read(0, SegmentHeader::SIZE as u64)?);
        match header.filter(|header| header.number == number) {
            None => Err(Error::damaged(file.location(), Damage::Header)),
            Some(header) if file.size()? < header.capacity => {
                Err(Error::damaged(file.location(), Damage::CutShort))
            }
            Some(header) => Ok(JournalSegment { header, file }),
        }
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

    /// Prepares one more segment, or returns `None` when the ring is whole. `mark` is the durable
    /// one: the segments before it are free.
    pub fn refill(
        &mut self,
        medium: &dyn Medium,
        mark: u64,
        sizes: &Sizes,
    ) -> Result<Option<JournalSegment>> {
        loop {
            // A segment at or after `next` was being prepared when a process died.
            let free = self.numbers.range(self.next..).chain(self.numbers.range(..mark)).next().copied();
            match (free, self.next - mark < sizes.journal_segments) {
                (None, false) => return Ok(None),
                (Some(surplus), false) => {
                    medium.delete(Kind::Journal.id(surplus))?;
                    self.numbers.remove(&surplus);
                }
                (free, true) => return self.prepare(medium, free, sizes.journal_segment).map(Some),
            }
        }
    }

    fn prepare(&mut self, medium: &dyn Medium, free: Option<u64>, wanted: u64) -> Result<JournalSegment> {
        let id = Kind::Journal.id(self.next);
        let file = match free {
            Some(number) if number == self.next => medium.open(id)?,
            Some(number) => medium.recycle(Kind::Journal.id(number), id)?,
            None => medium.create(id)?,
        };
        free.map(|number| self.numbers.remove(&number));
        self.numbers.insert(self.next);
        let had = file.size()?;
        let capacity = match if had > wanted { file.cut(wanted) } else { file.prepare(wanted) } {
            // `journal-size` was raised, but the disk is full. The old size has served so far.
            Err(error) if error.is_no_space() && had >= crate::config::MIN_JOURNAL_SEGMENT => had,
            resized => resized.map(|()| wanted)?,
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
