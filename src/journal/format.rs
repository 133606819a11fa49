//! The bytes of a journal segment. `docs/format.md` has the layout.

use serde::{Deserialize, Serialize};

use crate::config::MAX_ENTRY;
use crate::ids::{EntryId, LedgerId, Seq, Time};
use crate::medium::{JOURNAL_HEADER_SIZE, checksum, checksums_match, encode, u32_at};

const MAGIC: &[u8; 8] = b"BKFSJRN1";
/// The checksum and the length that start a record.
pub const PREFIX: usize = 8;
/// The most that one record can hold besides an entry.
pub const MAX_CHANGES: usize = 64 << 10;
const MAX_RECORD: usize = MAX_ENTRY as usize + MAX_CHANGES + 128;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SegmentHeader {
    pub number: u64,
    pub salt: u32,
    pub capacity: u64,
    pub sector: u64,
}

impl SegmentHeader {
    pub const SIZE: usize = JOURNAL_HEADER_SIZE;

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        encode(self, &mut bytes);
        bytes.resize(Self::SIZE - 4, 0);
        bytes.extend(checksum(0, &[&bytes]).to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<SegmentHeader> {
        let body = bytes.get(..Self::SIZE - 4)?;
        if !checksums_match(u32_at(bytes, body.len())?, checksum(0, &[body])) {
            return None;
        }
        let header: SegmentHeader = postcard::from_bytes(body.strip_prefix(MAGIC)?).ok()?;
        let is_sensible =
            header.sector.is_power_of_two() && header.sector < header.capacity && header.capacity < 1 << 32;
        is_sensible.then_some(header)
    }

    /// The salt in a header that may be damaged elsewhere.
    pub fn likely_salt(bytes: &[u8; Self::SIZE], number: u64) -> u32 {
        let mut before = MAGIC.to_vec();
        encode(&number, &mut before);
        postcard::from_bytes(&bytes[before.len()..]).unwrap_or_default()
    }

    pub fn align(&self, offset: u64) -> u64 {
        offset.next_multiple_of(self.sector)
    }

    pub fn first_record(&self) -> u64 {
        self.align(Self::SIZE as u64)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub run: u32,
    /// The number of this record if it is a change, and otherwise that of the next change.
    pub seq: Seq,
    /// How many of the changes before `seq` were not known to be durable when this was written.
    pub unsynced: u64,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    /// It has `changes` bytes of catalog changes, then an entry's bytes if there is one. Both apply, or neither.
    Change { changes: u32, entry: Option<EntryHead> },
    /// Says only, through `unsynced`, that the sync before it completed.
    Synced,
    /// The journal goes on in the next segment.
    Continued,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct EntryHead {
    pub ledger: LedgerId,
    pub id: EntryId,
    pub offset: u64,
    pub time: Time,
}

impl Head {
    /// Every change before this one was durable.
    pub fn durable(&self) -> Seq {
        Seq(self.seq.0.saturating_sub(self.unsynced))
    }

    /// Leaves in `out` all of the record but `data`, which is written from where it lies.
    pub fn encode(&self, salt: u32, changes: &[u8], data: &[u8], out: &mut Vec<u8>) {
        out.clear();
        out.resize(PREFIX, 0);
        encode(self, out);
        out.extend_from_slice(changes);
        let len = (out.len() + data.len()) as u32;
        out[4..PREFIX].copy_from_slice(&len.to_le_bytes());
        let crc = checksum(salt, &[&out[4..], data]);
        out[..4].copy_from_slice(&crc.to_le_bytes());
    }
}

#[derive(Debug)]
pub struct Record<'a> {
    pub head: Head,
    pub changes: &'a [u8],
    pub data: &'a [u8],
}

impl<'a> Record<'a> {
    /// The length of the record that starts with `prefix`, if a record can be that long.
    pub fn len(prefix: &[u8]) -> Option<usize> {
        let len = u32_at(prefix, 4)? as usize;
        (PREFIX + 1..=MAX_RECORD).contains(&len).then_some(len)
    }

    pub fn is_intact(salt: u32, bytes: &[u8]) -> bool {
        Record::len(bytes) == Some(bytes.len())
            && u32_at(bytes, 0).is_some_and(|stored| checksums_match(stored, checksum(salt, &[&bytes[4..]])))
    }

    /// Splits a record that [`Record::is_intact`] has passed.
    pub fn parse(bytes: &'a [u8]) -> Option<Record<'a>> {
        let (head, rest): (Head, _) = postcard::take_from_bytes(bytes.get(PREFIX..)?).ok()?;
        let changes_len = match head.kind {
            Kind::Change { changes, .. } => changes as usize,
            Kind::Synced | Kind::Continued => 0,
        };
        let (changes, data) = rest.split_at_checked(changes_len)?;
        Some(Record { head, changes, data })
    }
}
