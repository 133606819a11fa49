//! The catalog on storage: one segment that holds a snapshot and the edits since.
//!
//! When the edits outgrow the snapshot, the two are merged into a new segment, and the old one
//! becomes the spare. The merge reads storage and not memory, so it holds up no writer.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::format::{FrameKind, Frames};
use super::{Catalog, Change};
use crate::error::{Error, Result};
use crate::medium::{DirId, Kind, Medium, Segment, SegmentId, encode};

const SNAPSHOT_FRAME: usize = 1 << 20;
/// The least room for edits, in sectors. It is allocated ahead, so that a full disk still takes them.
const EDIT_ROOM: u64 = 32;
const SPARE: SegmentId = SegmentId { kind: Kind::SpareCatalog, number: 0, dir: DirId(0) };

pub struct Store {
    number: u64,
    file: Arc<dyn Segment>,
    salt: u32,
    sector: u64,
    snapshot_end: u64,
    end: u64,
}

impl Store {
    /// Starts the segment `number`, with what `snapshot` hands over, and makes it durable.
    pub fn create(
        medium: &dyn Medium,
        number: u64,
        snapshot: impl FnOnce(&mut dyn FnMut(&Change) -> Result<()>) -> Result<()>,
    ) -> Result<Store> {
        let id = Kind::Catalog.id(number);
        let file = match medium.recycle(SPARE, id) {
            Err(error) if error.is_not_found() => medium.create(id)?,
            recycled => recycled?,
        };
        let mut store =
            Store { number, file, salt: medium.salt(), sector: medium.sector(), snapshot_end: 0, end: 0 };
        if let Err(error) = store.write_snapshot(snapshot) {
            // If this fails too, the next mount finds the segment incomplete and does the same.
            let _ = medium.recycle(id, SPARE);
            return Err(error);
        }
        medium.sync_names(id)?;
        Ok(store)
    }

    fn write_snapshot(
        &mut self,
        snapshot: impl FnOnce(&mut dyn FnMut(&Change) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let mut buffer = Vec::new();
        snapshot(&mut |change| {
            encode(change, &mut buffer);
            if buffer.len() >= SNAPSHOT_FRAME {
                self.end =
                    self.frames().write(self.end, FrameKind::Snapshot, &std::mem::take(&mut buffer))?;
            }
            Ok(())
        })?;
        self.snapshot_end = self.frames().write(self.end, FrameKind::Snapshot, &buffer)?;
        self.end = self.snapshot_end;
        // The edit vouches for the snapshot, so it must not reach the disk first.
        self.file.sync()?;
        self.append(&[])
    }

    /// Reads the newest complete segment.
    pub fn load(medium: &dyn Medium) -> Result<(Store, Catalog)> {
        let ids = medium.list_of(Kind::Catalog)?;
        for id in ids.iter().rev() {
            let mut store = Store::at_start(medium, id.number)?;
            let mut catalog = Catalog::default();
            (store.snapshot_end, store.end) = store.read(|_, change| {
                catalog.apply(change);
                Ok(())
            })?;
            let complete = store.end > store.snapshot_end;
            // Each edit is synced before the next is written, so only the last one can be torn.
            let is_damaged = |store: &Store| Ok::<_, Error>(store.frames().find_after(store.end)?.is_some());
            if complete && !is_damaged(&store)? {
                return Ok((store, catalog));
            }
            if complete || Some(id) == ids.first() {
                return Err(store.damaged(store.end));
            }
        }
        let place = medium.place(Kind::Catalog.id(0)).replace("0000000000.", "*.");
        Err(Error::damaged(place, "it is missing"))
    }

    fn at_start(medium: &dyn Medium, number: u64) -> Result<Store> {
        let file = medium.open(Kind::Catalog.id(number))?;
        Ok(Store {
            number,
            salt: Frames::salt_of(&*file)?,
            file,
            sector: medium.sector(),
            snapshot_end: 0,
            end: 0,
        })
    }

    fn frames(&self) -> Frames<'_> {
        Frames { file: &*self.file, number: self.number, salt: self.salt, sector: self.sector }
    }

    fn damaged(&self, at: u64) -> Error {
        Error::damaged(self.file.place(), format!("the frame at byte {at} is unreadable"))
    }

    /// Visits each change in order. Returns where the snapshot ends, and where the edits do.
    fn read(&self, mut visit: impl FnMut(FrameKind, Change) -> Result<()>) -> Result<(u64, u64)> {
        let (mut snapshot_end, mut at) = (0, 0);
        while let Some(frame) = self.frames().read(at)? {
            for change in Change::decode_all(&frame.changes).ok_or_else(|| self.damaged(at))? {
                visit(frame.kind, change)?;
            }
            at = frame.end;
            if frame.kind == FrameKind::Snapshot {
                snapshot_end = at;
            }
        }
        Ok((snapshot_end, at))
    }

    /// Makes `changes` durable, all or none.
    pub fn commit(&mut self, medium: &dyn Medium, changes: &[u8]) -> Result<()> {
        let fresh = self.end == self.frames().after(self.snapshot_end, 0);
        if !fresh && self.frames().after(self.end, changes.len()) > self.capacity() {
            match self.merge(medium) {
                Err(error) if error.is_no_space() => {}
                merged => merged?,
            }
        }
        self.append(changes)
    }

    fn capacity(&self) -> u64 {
        self.snapshot_end + (EDIT_ROOM * self.sector).max(self.snapshot_end / 2)
    }

    fn append(&mut self, changes: &[u8]) -> Result<()> {
        let end = self.frames().write(self.end, FrameKind::Edit, changes)?;
        self.file.sync()?;
        self.end = end;
        Ok(())
    }

    fn merge(&mut self, medium: &dyn Medium) -> Result<()> {
        // The first pass finds the last edit of each row, and the second keeps only that.
        let (mut last, mut dropped, mut count) = (FxHashMap::default(), FxHashSet::default(), 0u64);
        let (_, end) = self.read(|kind, change| {
            count += 1;
            if let Change::Ledger(id, None) = change {
                dropped.insert(id);
            }
            if kind == FrameKind::Edit {
                last.insert(row_key(&change), count);
            }
            Ok(())
        })?;
        if end != self.end {
            return Err(self.damaged(end));
        }
        let merged = Store::create(medium, self.number + 1, |emit| {
            let mut count = 0;
            let (_, end) = self.read(|_, change| {
                count += 1;
                let gone = match &change {
                    Change::Gap(ledger, ..) | Change::Stored(ledger, _) => dropped.contains(ledger),
                    Change::Inode(_, None) | Change::Link(.., None) | Change::Ledger(_, None) => true,
                    other => matches!(other, Change::Cursor(_, None) | Change::Log(_, None)),
                };
                let superseded = last.get(&row_key(&change)).is_some_and(|last| *last != count);
                if gone || superseded { Ok(()) } else { emit(&change) }
            })?;
            if end == self.end { Ok(()) } else { Err(self.damaged(end)) }
        })?;
        *self = merged;
        self.retire_others(medium)
    }

    /// Turns any other catalog segment into the spare. This must be durable before the next edit:
    /// if the old segment came back and this one were damaged, the old would pass for current.
    pub fn retire_others(&self, medium: &dyn Medium) -> Result<()> {
        for id in medium.list_of(Kind::Catalog)?.into_iter().filter(|id| id.number != self.number) {
            medium.recycle(id, SPARE).map(drop).or_else(|_| medium.delete(id))?;
            medium.sync_names(id)?;
        }
        Ok(())
    }

    /// Allocates this segment's room for edits, and a spare that the next snapshot fits in.
    pub fn allocate_ahead(&self, medium: &dyn Medium) -> Result<()> {
        self.file.allocate(self.capacity())?;
        let spare = match medium.open(SPARE) {
            Err(error) if error.is_not_found() => medium.create(SPARE)?,
            opened => opened?,
        };
        spare.allocate(self.spare_size())
    }

    fn spare_size(&self) -> u64 {
        self.capacity().max(self.end) + EDIT_ROOM / 4 * self.sector
    }

    /// About what this segment and the spare take.
    pub fn allocated(&self) -> u64 {
        2 * self.spare_size()
    }
}

/// Equal for two changes exactly when they set the same row.
fn row_key(change: &Change) -> Box<[u8]> {
    let mut key = Vec::new();
    match change {
        Change::Inode(ino, _) => encode(&(0u8, ino), &mut key),
        Change::Link(dir, name, _) => encode(&(1u8, dir, name), &mut key),
        Change::Ledger(id, _) => encode(&(2u8, id), &mut key),
        Change::Gap(ledger, start, _) => encode(&(3u8, ledger, start), &mut key),
        Change::Cursor(cursor, _) => encode(&(4u8, cursor), &mut key),
        Change::IdLimit(_) => key.push(5),
        Change::ReadOnly(_) => key.push(6),
        Change::Stored(id, _) => encode(&(7u8, id), &mut key),
        Change::Log(id, _) => encode(&(8u8, id), &mut key),
        Change::NextLog(_) => key.push(9),
        Change::Mark(_) => key.push(10),
    }
    key.into()
}
