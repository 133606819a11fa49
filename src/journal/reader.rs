//! Reads the journal back, and tells a torn tail from damage.
//!
//! | Where the next record should be      | A later record says it was synced | Meaning           |
//! |--------------------------------------|-----------------------------------|-------------------|
//! | it is there, or at the next sector   |                                   | go on             |
//! | nothing valid                        | no                                | the end, or torn  |
//! | nothing valid                        | yes                               | damage: refuse    |
//! | `Continued`, but no such segment     |                                   | damage: refuse    |

use super::format::{Head, Kind, PREFIX, Record, SegmentHeader};
use super::{JournalSegment, Position};
use crate::error::{Damage, Error, Result};
use crate::ids::Seq;
use crate::medium::{Medium, Segment};

const WINDOW: u64 = 256 << 10;

/// One segment, read through a buffer.
struct Window {
    segment: JournalSegment,
    start: u64,
    bytes: Vec<u8>,
    /// Where the segment ends: on a volume that is short of its capacity, as a read then shows.
    end: u64,
    /// Sectors that cannot be read count as zeros.
    salvaging: bool,
}

impl Window {
    fn new(segment: JournalSegment) -> Window {
        Window { end: segment.header.capacity, segment, start: 0, bytes: Vec::new(), salvaging: false }
    }

    /// Fewer than `len` bytes at the end of the segment.
    fn load(&mut self, offset: u64, len: usize) -> Result<&[u8]> {
        let left = self.end.saturating_sub(offset);
        if offset < self.start || offset + left.min(len as u64) > self.start + self.bytes.len() as u64 {
            self.bytes.resize(WINDOW.max(len as u64).min(left) as usize, 0);
            self.start = offset;
            let read = if self.salvaging { Segment::read_around_errors } else { Segment::read_at };
            let read = read(&*self.segment.file, offset, &mut self.bytes);
            if let Some(read) = read.as_ref().ok().filter(|read| **read < self.bytes.len()) {
                self.end = offset + *read as u64;
            }
            self.bytes.truncate(*read.as_ref().unwrap_or(&0));
            read?;
        }
        let from = &self.bytes[(offset - self.start) as usize..];
        Ok(&from[..len.min(from.len())])
    }

    /// The head and the length of the intact record at `offset`.
    fn record_at(&mut self, offset: u64) -> Result<Option<(Head, usize)>> {
        let salt = self.segment.header.salt;
        let Some(len) = Record::len(self.load(offset, PREFIX)?) else { return Ok(None) };
        let bytes = Some(self.load(offset, len)?).filter(|bytes| Record::is_intact(salt, bytes));
        Ok(bytes.and_then(Record::parse).map(|record| (record.head, len)))
    }

    /// Visits the records from `offset` on. Each batch starts a sector, so a hole hides only the
    /// rest of its own batch.
    fn scan(&mut self, mut offset: u64, mut visit: impl FnMut(u64, usize, Head)) -> Result<()> {
        while offset < self.end {
            offset = match self.record_at(offset)? {
                Some((head, len)) => {
                    visit(offset, len, head);
                    offset + len as u64
                }
                None => self.segment.header.align(offset + 1),
            };
        }
        Ok(())
    }
}

/// A change, with its segment and its offset there.
pub type Found<'a> = (Record<'a>, &'a JournalSegment, u64);

pub struct Reader<'a> {
    medium: &'a dyn Medium,
    window: Window,
    at: Position,
}

impl<'a> Reader<'a> {
    pub fn new(medium: &'a dyn Medium, from: Position) -> Result<Reader<'a>> {
        Ok(Reader { medium, window: Window::new(JournalSegment::open(medium, from.segment)?), at: from })
    }

    /// Just after the last record read.
    pub fn position(&self) -> Position {
        self.at
    }

    pub fn segment(&self) -> &JournalSegment {
        &self.window.segment
    }

    /// `None` at the end.
    pub fn next(&mut self) -> Result<Option<Found<'_>>> {
        loop {
            let Some((offset, head, len)) = self.find_next()? else { return self.check_end().map(|()| None) };
            (self.at.offset, self.at.run) = (offset + len as u64, head.run);
            match head.kind {
                Kind::Synced => {}
                Kind::Continued => self.enter(JournalSegment::open(self.medium, self.at.segment + 1)?),
                Kind::Change { .. } => {
                    self.at.seq.0 += 1;
                    let bytes = &self.window.bytes[(offset - self.window.start) as usize..][..len];
                    return Ok(Record::parse(bytes).map(|record| (record, &self.window.segment, offset)));
                }
            }
        }
    }

    fn enter(&mut self, segment: JournalSegment) {
        (self.at.segment, self.at.offset) = (segment.header.number, segment.header.first_record());
        self.window = Window::new(segment);
    }

    fn find_next(&mut self) -> Result<Option<(u64, Head, usize)>> {
        for offset in [self.at.offset, self.window.segment.header.align(self.at.offset)] {
            let record = self.window.record_at(offset)?;
            if let Some((head, len)) =
                record.filter(|(head, _)| head.seq == self.at.seq && head.run >= self.at.run)
            {
                return Ok(Some((offset, head, len)));
            }
        }
        Ok(None)
    }

    fn check_end(&mut self) -> Result<()> {
        // A later segment would be opened at a later moment, when more had been written.
        if self.medium.has_other_writer() {
            return Ok(());
        }
        let mut durable = Seq(0);
        self.window.scan(self.at.offset, |_, _, head| durable = durable.max(head.durable()))?;
        for number in self.at.segment + 1.. {
            let mut later = match JournalSegment::open(self.medium, number) {
                Err(Error::Damaged { .. }) => break,
                opened => Window::new(opened?),
            };
            let mut used = false;
            later.scan(0, |_, _, head| (durable, used) = (durable.max(head.durable()), true))?;
            if !used {
                break;
            }
        }
        if durable <= self.at.seq {
            return Ok(());
        }

        Err(Error::damaged(self.window.segment.file.location(), Damage::SyncedRecord(self.at.offset)))
    }
}

/// Reads again the entry of the record at `offset`, which [`Reader::next`] once returned.
pub fn read_entry(segment: &JournalSegment, offset: u64, into: &mut Vec<u8>) -> Result<()> {
    let damaged = || Error::damaged(segment.file.location(), Damage::Record(offset));
    let len = Record::len(&segment.file.read(offset, PREFIX as u64)?).ok_or_else(damaged)?;
    let bytes = segment.file.read(offset, len as u64)?;
    let record = Record::parse(&bytes).filter(|_| Record::is_intact(segment.header.salt, &bytes));
    into.extend_from_slice(record.ok_or_else(damaged)?.data);
    Ok(())
}

impl JournalSegment {
    /// Every intact record, looked for byte by byte, as far as what is left of the header allows.
    pub fn salvage(medium: &dyn Medium, number: u64) -> Result<Vec<Vec<u8>>> {
        let file = medium.open(crate::medium::Kind::Journal.id(number))?;
        let mut bytes = [0; SegmentHeader::SIZE];
        file.read_around_errors(0, &mut bytes)?;
        let header = SegmentHeader {
            number,
            salt: SegmentHeader::likely_salt(&bytes, number),
            capacity: file.size()?,
            sector: 1,
        };
        let (mut window, mut found) =
            (Window { salvaging: true, ..Window::new(JournalSegment { header, file }) }, Vec::new());
        window.scan(0, |offset, len, _| found.push((offset, len)))?;
        found.into_iter().map(|(offset, len)| window.load(offset, len).map(<[u8]>::to_vec)).collect()
    }
}
