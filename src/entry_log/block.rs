//! A block in memory: consecutive entries of one ledger. Both caches hold these.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::ids::{EntryId, LedgerId};
use crate::journal::format::EntryHead;
use crate::medium::encode;

/// A block grows to this, unless its one entry is larger.
pub const BLOCK_SIZE: u64 = 128 << 10;

/// Which part of which ledger a block is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub ledger: LedgerId,
    pub offset: u64,
    pub bytes: u32,
    pub first_entry: EntryId,
    pub entries: u32,
    /// The time of the last entry, in milliseconds.
    pub last_time: u64,
}

/// Where and when an entry ends. A ledger only grows, so two copies that agree on this agree on all before it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct EntryEnd {
    pub offset: u64,
    pub next_entry: EntryId,
    /// In milliseconds.
    pub time: u64,
}

impl Span {
    /// The span of the one entry of a journal record, filed under `time`.
    pub fn of_entry(head: &EntryHead, data: &[u8], time: u64) -> Span {
        let EntryHead { ledger, offset, id: first_entry, .. } = *head;
        Span { ledger, offset, bytes: data.len() as u32, first_entry, entries: 1, last_time: time }
    }

    pub fn end(&self) -> u64 {
        self.offset.saturating_add(self.bytes.into())
    }

    pub fn end_entry(&self) -> EntryId {
        self.first_entry.plus(self.entries.into())
    }

    pub fn last_entry_end(&self) -> EntryEnd {
        EntryEnd { offset: self.end(), next_entry: self.end_entry(), time: self.last_time }
    }

    pub fn holds(&self, offset: u64) -> bool {
        (self.offset..self.end()).contains(&offset)
    }

    /// Whether `next` carries on where this ends, and the two would fit in one block.
    pub fn can_take(&self, next: &Span) -> bool {
        // Counting entries too keeps the directory of a block of one-byte entries in bounds.
        let weight = |span: &Span| u64::from(span.bytes).max(8 * u64::from(span.entries));
        let is_adjacent =
            self.ledger == next.ledger && self.end() == next.offset && self.end_entry() == next.first_entry;
        is_adjacent && self.last_time <= next.last_time && weight(self) + weight(next) <= BLOCK_SIZE
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Block {
    pub span: Span,
    pub data: Vec<u8>,
    /// One encoded [`DirectoryItem`] for each entry.
    pub directory: Vec<u8>,
}

/// The order of the fields is on-disk format.
#[derive(Serialize, Deserialize)]
struct DirectoryItem {
    len: u32,
    /// The entry's time less that of the entry before, in milliseconds.
    time_delta: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry<'a> {
    pub id: EntryId,
    /// In milliseconds.
    pub time: u64,
    pub data: &'a [u8],
}

impl Block {
    /// An empty block that starts where `span` does.
    pub fn starting_at(span: &Span) -> Block {
        Block { span: Span { bytes: 0, entries: 0, last_time: 0, ..*span }, ..Block::default() }
    }

    /// Lists one more entry without holding its bytes.
    pub fn list(&mut self, len: u32, time: u64) {
        let item = DirectoryItem { len, time_delta: time.saturating_sub(self.span.last_time) };
        encode(&item, &mut self.directory);
        self.span.bytes += len;
        self.span.entries += 1;
        self.span.last_time = time.max(self.span.last_time);
    }

    pub fn push(&mut self, data: &[u8], time: u64) {
        self.list(data.len() as u32, time);
        self.data.extend_from_slice(data);
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let mut directory = &self.directory[..];
        let mut data = &self.data[..];
        let mut time = 0u64;
        (0..self.span.entries).map_while(move |index| {
            let (item, rest) = postcard::take_from_bytes::<DirectoryItem>(directory).ok()?;
            let bytes = data.split_off(..item.len as usize)?;
            directory = rest;
            time = time.saturating_add(item.time_delta);
            Some(Entry { id: self.span.first_entry.plus(index.into()), time, data: bytes })
        })
    }

    /// The entries that lie wholly within `bytes`.
    pub fn part_within(&self, bytes: &Range<u64>) -> Block {
        let mut part = Block::starting_at(&self.span);
        let mut offset = self.span.offset;
        for entry in self.entries() {
            let end = offset + entry.data.len() as u64;
            if offset < bytes.start {
                part = Block::starting_at(&Span { offset: end, first_entry: entry.id.plus(1), ..self.span });
            } else if end <= bytes.end {
                part.push(entry.data, entry.time);
            }
            offset = end;
        }
        part
    }

    /// The block less its first `count` entries. It need only list them.
    pub fn without_first(&self, count: u32) -> Block {
        let mut rest =
            Block::starting_at(&Span { first_entry: self.span.first_entry.plus(count.into()), ..self.span });
        let mut directory = &self.directory[..];
        let mut time = 0;
        for index in 0..self.span.entries {
            let (item, later) =
                postcard::take_from_bytes::<DirectoryItem>(directory).expect("it has been listed");
            directory = later;
            time += item.time_delta;
            if index < count {
                rest.span.offset += u64::from(item.len);
            } else {
                rest.list(item.len, time);
            }
        }
        rest.data =
            self.data.get((rest.span.offset - self.span.offset) as usize..).unwrap_or_default().to_vec();
        rest
    }

    /// Whether one of its entries is the one that `end` describes.
    pub fn has(&self, end: EntryEnd) -> bool {
        self.part_within(&(0..end.offset)).span.last_entry_end() == end
    }

    pub fn memory(&self) -> u64 {
        (size_of::<Block>() + 128 + self.data.capacity() + self.directory.capacity()) as u64
    }
}
