//! Checks the history against itself and against receipts, line by line.
//!
//! Each segment starts with the digest of the one before. So a receipt that matches its own segment vouches for
//! every earlier line, as long as the chain has no break.

use uuid::Uuid;

use super::{Event, Prefix, Receipt, Record};
use crate::digest::RunningDigest;
use crate::ids::Time;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Break {
    #[error("line {0} is no record")]
    NoRecord(u64),
    #[error("segment {0} does not start with the digest of the one before")]
    BadLink(u64),
    #[error("the segments before {0} are gone, and no record says that they were trimmed")]
    OldSegmentsGone(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReceiptStatus {
    Matches,
    OfAnotherStore,
    /// Its segment has gone, by `history-max-age` or `history-max-size`.
    Trimmed,
    /// It does not match, but a repair at this time has found records lost.
    LostInRepair(Time),
    /// The history ends before it.
    RolledBack,
    Rewritten,
}

#[derive(Default)]
pub struct Chain {
    /// In order of their ends, each with whether it has matched.
    receipts: Vec<(Receipt, bool)>,
    /// How many of those the lines so far have reached.
    reached: usize,
    store: Option<Uuid>,
    first_segment: Option<u64>,
    segment: u64,
    digest: RunningDigest,
    lines: u64,
    /// How many lines the latest receipt that has matched covers.
    vouched_lines: u64,
    trimmed_through: u64,
    first_break: Option<Break>,
    /// A break that a repair after the first receipt claims to explain, with the time of that.
    excused_break: Option<(Break, Time)>,
    /// The latest repair that has found records lost.
    repaired: Option<Time>,
}

impl Chain {
    pub fn new(mut receipts: Vec<Receipt>) -> Chain {
        receipts.sort_by_key(Receipt::end);
        receipts.dedup();
        Chain { receipts: receipts.into_iter().map(|receipt| (receipt, false)).collect(), ..Chain::default() }
    }

    /// Takes the next line, with its newline. Returns its record, if it is one.
    pub fn add(&mut self, line: &[u8]) -> Option<Record> {
        self.lines += 1;
        let record = Record::parse(line);
        match &record {
            Some(record) => self.follow(record),
            None => self.note_break(Break::NoRecord(self.lines)),
        }
        self.digest.update(line);
        while let Some((receipt, matches)) = self.receipts.get_mut(self.reached)
            && receipt.end() <= (self.segment, self.digest.length())
        {
            *matches = receipt.segment == self.segment && receipt.prefix == Prefix::from(&self.digest);
            if *matches {
                self.vouched_lines = self.lines;
            }
            self.reached += 1;
        }
        record
    }

    fn follow(&mut self, record: &Record) {
        if self.first_segment.is_none() || record.segment != self.segment {
            self.start_segment(record);
        }
        match record.event {
            Event::Trim { dropped } => self.trimmed_through = self.trimmed_through.max(dropped),
            Event::Repair { lost_records: true, .. } => {
                // The loss would explain the breaks so far. But anyone could have added this line to hide one.
                let explained = self.first_break.take();
                if self.vouched_lines > 0 {
                    self.excused_break = self.excused_break.or(explained.map(|found| (found, record.time)));
                }
                self.trimmed_through = self.trimmed_through.max(self.first_segment.unwrap_or(1) - 1);
                self.repaired = Some(record.time);
            }
            _ => {}
        }
    }

    fn start_segment(&mut self, record: &Record) {
        let mut is_linked = false;
        if let Event::Segment { store, previous } = record.event {
            self.store = Some(store);
            let follows = record.segment.checked_sub(1) == Some(self.segment);
            is_linked =
                self.first_segment.is_none() || follows && previous == Some(Prefix::from(&self.digest));
        }
        if !is_linked {
            self.note_break(Break::BadLink(record.segment));
        }
        self.first_segment.get_or_insert(record.segment.max(1));
        self.segment = record.segment;
        self.digest = RunningDigest::default();
    }

    fn note_break(&mut self, found: Break) {
        self.first_break.get_or_insert(found);
    }

    /// The number of the last line that was added, from 1.
    pub fn lines(&self) -> u64 {
        self.lines
    }

    /// It is 0 until a receipt has matched.
    pub fn vouched_lines(&self) -> u64 {
        self.vouched_lines
    }

    pub fn store(&self) -> Option<Uuid> {
        self.store
    }

    /// The first thing that is wrong with the history itself. To be asked at its end.
    pub fn first_break(&self) -> Option<Break> {
        let unexplained_start = self.first_segment.filter(|first| first - 1 > self.trimmed_through);
        self.first_break.or(unexplained_start.map(Break::OldSegmentsGone))
    }

    pub fn excused_break(&self) -> Option<(Break, Time)> {
        self.excused_break
    }

    /// When a repair last found records lost.
    pub fn repaired(&self) -> Option<Time> {
        self.repaired
    }

    /// Oldest first. To be asked at the history's end.
    pub fn receipts(&self) -> impl Iterator<Item = (Receipt, ReceiptStatus)> {
        self.receipts.iter().map(|(receipt, matches)| {
            let status = if *matches {
                ReceiptStatus::Matches
            } else if self.store.is_some_and(|store| store != receipt.store) {
                ReceiptStatus::OfAnotherStore
            } else if let Some(time) = self.repaired.filter(|time| *time >= receipt.time) {
                ReceiptStatus::LostInRepair(time)
            } else if self.first_segment.is_some_and(|first| receipt.segment < first) {
                ReceiptStatus::Trimmed
            } else if receipt.end() > (self.segment, self.digest.length()) {
                ReceiptStatus::RolledBack
            } else {
                ReceiptStatus::Rewritten
            };
            (*receipt, status)
        })
    }
}
