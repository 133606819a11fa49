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
use crate::medium::Medium;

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

    /// Returns fewer than `len` bytes at the end of the segment.
    fn load(&mut self, offset: u64, len: usize) -> Result<&[u8]> {
        let left = self.end.saturating_sub(offset);
        let wanted_end = offset + left.min(len as u64);
        if offset < self.start || wanted_end > self.start + self.bytes.len() as u64 {
            self.fill(offset, WINDOW.max(len as u64).min(left) as usize)?;
        }
        let from = &self.bytes[(offset - self.start) as usize..];
        Ok(&from[..len.min(from.len())])
    }

    fn fill(&mut self, offset: u64, len: usize) -> Result<()> {
        self.start = offset;
        self.bytes.resize(len, 0);
        let read = if self.salvaging {
            self.segment.file.read_around_errors(offset, &mut self.bytes)
        } else {
            self.segment.file.read_at(offset, &mut self.bytes)
        };
        let read = read.inspect_err(|_| self.bytes.clear())?;
        if read < len {
            self.end = offset + read as u64;
            self.bytes.truncate(read);
        }
        Ok(())
    }

    /// `None` if no intact record starts at `offset`.
    fn record_at(&mut self, offset: u64) -> Result<Option<RecordAt>> {
        let salt = self.segment.header.salt;
        let Some(len) = Record::len(self.load(offset, PREFIX)?) else { return Ok(None) };
        let bytes = self.load(offset, len)?;
        if !Record::is_intact(salt, bytes) {
            return Ok(None);
        }
        Ok(Record::parse(bytes).map(|record| RecordAt { offset, len, head: record.head }))
    }

    /// Visits the records from `offset` on. Each batch starts a sector, so a hole hides only the
    /// rest of its own batch.
    fn scan(&mut self, mut offset: u64, mut visit: impl FnMut(RecordAt)) -> Result<()> {
        while offset < self.end {
            if let Some(record) = self.record_at(offset)? {
                offset = record.end();
                visit(record);
            } else {
                offset = self.segment.header.align(offset + 1);
            }
        }
        Ok(())
    }
}

/// An intact record, by where it lies in its segment.
struct RecordAt {
    offset: u64,
    len: usize,
    head: Head,
}

impl RecordAt {
    fn end(&self) -> u64 {
        self.offset + self.len as u64
    }
}

/// A change that was read from the journal.
pub struct Found<'a> {
    pub record: Record<'a>,
    pub segment: &'a JournalSegment,
    /// Where the record starts in `segment`.
    pub offset: u64,
}

pub struct JournalReader<'a> {
    medium: &'a dyn Medium,
    window: Window,
    at: Position,
}

impl<'a> JournalReader<'a> {
    pub fn new(medium: &'a dyn Medium, from: Position) -> Result<JournalReader<'a>> {
        Ok(JournalReader {
            medium,
            window: Window::new(JournalSegment::open(medium, from.segment)?),
            at: from,
        })
    }

    /// The position just after the last record read.
    pub fn position(&self) -> Position {
        self.at
    }

    pub fn segment(&self) -> &JournalSegment {
        &self.window.segment
    }

    /// `None` at the end.
    pub fn next(&mut self) -> Result<Option<Found<'_>>> {
        loop {
            let Some(next) = self.find_next()? else {
                self.check_end()?;
                return Ok(None);
            };
            self.at.offset = next.end();
            self.at.run = next.head.run;
            match next.head.kind {
                Kind::Synced => {}
                Kind::Continued => self.enter(JournalSegment::open(self.medium, self.at.segment + 1)?),
                Kind::Change { .. } => {
                    self.at.seq.0 += 1;
                    // `find_next` has left the record in the window.
                    let bytes = &self.window.bytes[(next.offset - self.window.start) as usize..][..next.len];
                    let segment = &self.window.segment;
                    return Ok(Record::parse(bytes).map(|record| Found {
                        record,
                        segment,
                        offset: next.offset,
                    }));
                }
            }
        }
    }

    fn enter(&mut self, segment: JournalSegment) {
        self.at.segment = segment.header.number;
        self.at.offset = segment.header.first_record();
        self.window = Window::new(segment);
    }

    /// The next record is right here, or at the next sector if a sync came between.
    fn find_next(&mut self) -> Result<Option<RecordAt>> {
        for offset in [self.at.offset, self.window.segment.header.align(self.at.offset)] {
            if let Some(record) = self.window.record_at(offset)?
                && record.head.seq == self.at.seq
                && record.head.run >= self.at.run
            {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// Fails if a later record says that the one which is missing here had been synced.
    fn check_end(&mut self) -> Result<()> {
        // A later segment would be opened at a later moment, when more had been written.
        if self.medium.has_other_writer() {
            return Ok(());
        }
        let mut durable = Seq(0);
        self.window.scan(self.at.offset, |record| durable = durable.max(record.head.durable()))?;
        for number in self.at.segment + 1.. {
            let mut later = match JournalSegment::open(self.medium, number) {
                Err(Error::Damaged { .. }) => break,
                opened => Window::new(opened?),
            };
            let mut used = false;
            later.scan(0, |record| {
                durable = durable.max(record.head.durable());
                used = true;
            })?;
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

/// Reads again the entry of the record at `offset`, which [`JournalReader::next`] once returned.
pub fn read_entry(segment: &JournalSegment, offset: u64, into: &mut Vec<u8>) -> Result<()> {
    let damaged = || Error::damaged(segment.file.location(), Damage::Record(offset));
    let len = Record::len(&segment.file.read(offset, PREFIX as u64)?).ok_or_else(damaged)?;
    let bytes = segment.file.read(offset, len as u64)?;
    if !Record::is_intact(segment.header.salt, &bytes) {
        return Err(damaged());
    }
    into.extend_from_slice(Record::parse(&bytes).ok_or_else(damaged)?.data);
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
        let mut window = Window { salvaging: true, ..Window::new(JournalSegment { header, file }) };
        let mut records = Vec::new();
        window.scan(0, |record| records.push(record))?;
        records.into_iter().map(|record| Ok(window.load(record.offset, record.len)?.to_vec())).collect()
    }
}
