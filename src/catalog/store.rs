//! The catalog on storage: one segment that holds a snapshot and the edits since.
//!
//! When the edits outgrow the snapshot, the two are merged into a new segment, and the old one
//! becomes the spare. The merge reads storage and not memory, so it holds up no writer.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::format::{FrameKind, Frames};
use super::{Catalog, Change};
use crate::error::{Damage, Error, Result};
use crate::medium::{Advice, DirId, Kind, Medium, Segment, SegmentId, encode};

const SNAPSHOT_FRAME: usize = 1 << 20;
/// The least room for edits, in sectors. It is allocated ahead, so that a full disk still takes them.
const EDIT_ROOM: u64 = 32;
/// The same in bytes, for a medium whose sectors are tiny.
const LEAST_EDIT_ROOM: u64 = 16 << 10;
/// What a checkpoint's edit must leave allocated behind it, in sectors, for the edits that free space.
const HEADROOM: u64 = 8;

fn spare(dir: DirId) -> SegmentId {
    SegmentId { kind: Kind::SpareCatalog, number: 0, dir }
}

pub struct Store {
    id: SegmentId,
    file: Arc<dyn Segment>,
    salt: u32,
    sector: u64,
    snapshot_end: u64,
    end: u64,
}

impl Store {
    /// Starts the segment `id`, with what `snapshot` hands over, and makes it durable.
    pub fn create(
        medium: &dyn Medium,
        id: SegmentId,
        snapshot: impl FnOnce(&mut dyn FnMut(&Change) -> Result<()>) -> Result<()>,
    ) -> Result<Store> {
        let file = match medium.recycle(spare(id.dir), id) {
            Err(error) if error.is_not_found() => medium.create(id)?,
            recycled => recycled?,
        };
        let mut store =
            Store { id, file, salt: medium.salt(), sector: medium.sector(), snapshot_end: 0, end: 0 };
        if let Err(error) = store.write_snapshot(snapshot) {
            // If this fails too, the next mount finds the segment incomplete and does the same.
            let _ = medium.recycle(id, spare(id.dir));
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
        self.append(&[])
    }

    /// Reads the newest complete segment.
    pub fn load(medium: &dyn Medium) -> Result<(Store, Catalog)> {
        let ids = medium.list_of(Kind::Catalog)?;
        for id in ids.iter().rev() {
            let mut store = Store::at_start(medium, *id)?;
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
        Err(Error::damaged(medium.location_of_any(Kind::Catalog), Damage::Missing))
    }

    /// Visits the changes of every intact frame of a segment, whatever lies between them.
    pub fn salvage(medium: &dyn Medium, id: SegmentId, mut visit: impl FnMut(Change)) -> Result<()> {
        let (file, mut at) = (medium.open(id)?, 0);
        while at < file.size()? {
            // The first frame may be what is damaged. The checksum has the segment's number too.
            let read =
                |salt| Frames { file: &*file, number: id.number, salt, sector: medium.sector() }.read(at);
            let unless_damage = |error: Error| if error.is_damage() { Ok(None) } else { Err(error) };
            let frame = Frames::salt_of(&*file, at).and_then(read).or_else(unless_damage)?;
            at = frame.as_ref().map_or(at + medium.sector(), |frame| frame.end);
            frame
                .and_then(|frame| Change::decode_all(&frame.changes))
                .into_iter()
                .flatten()
                .for_each(&mut visit);
        }
        Ok(())
    }

    /// For a follower: whether nothing has been added since this was loaded.
    pub fn is_newest(&self, medium: &dyn Medium) -> Result<bool> {
        Ok(medium.list_of(Kind::Catalog)?.last() == Some(&self.id)
            && medium.open(self.id)?.size()? == self.file.size()?)
    }

    /// Whether the next mount could read all that has been committed.
    pub fn verify(&self) -> Result<()> {
        self.file.advise(Advice::Uncache, 0, 0);
        self.read_committed(|_, _| Ok(()))
    }

    fn read_committed(&self, visit: impl FnMut(FrameKind, Change) -> Result<()>) -> Result<()> {
        let (_, end) = self.read(visit)?;
        if end == self.end { Ok(()) } else { Err(self.damaged(end)) }
    }

    fn at_start(medium: &dyn Medium, id: SegmentId) -> Result<Store> {
        let file = medium.open(id)?;
        Ok(Store {
            id,
            salt: Frames::salt_of(&*file, 0)?,
            file,
            sector: medium.sector(),
            snapshot_end: 0,
            end: 0,
        })
    }

    fn frames(&self) -> Frames<'_> {
        Frames { file: &*self.file, number: self.id.number, salt: self.salt, sector: self.sector }
    }

    fn damaged(&self, at: u64) -> Error {
        Error::damaged(self.file.location(), Damage::Frame(at))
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

    /// Makes `changes` durable, all or none. An edit that does not free space must leave room for
    /// those that do, here and in the spare, or a full disk could never be emptied.
    pub fn commit(&mut self, medium: &dyn Medium, changes: &[u8], frees_space: bool) -> Result<()> {
        let append = |store: &mut Store| {
            let needed = store.frames().after(store.end, changes.len()) + HEADROOM * store.sector;
            if frees_space { Ok(()) } else { store.allocate(medium, needed) }
                .and_then(|()| store.append(changes))
        };
        let has_edits = |store: &Store| store.end > store.frames().after(store.snapshot_end, 0);
        let out_of_room = |outcome: &Result<()>| outcome.as_ref().is_err_and(Error::is_no_space);
        if has_edits(self) && self.frames().after(self.end, changes.len()) > self.capacity() {
            self.merge(medium, self.id.dir).or_else(Error::unless_no_space)?;
        }
        let mut outcome = append(self);
        if out_of_room(&outcome) && has_edits(self) {
            outcome = self.merge(medium, self.id.dir).and_then(|()| append(self));
        }
        if out_of_room(&outcome) {
            let (dir, available) = medium.roomiest_dir();
            if dir != self.id.dir && available > 2 * (self.allocated() + changes.len() as u64) {
                outcome = self.merge(medium, dir).and_then(|()| append(self));
            }
        }
        outcome
    }

    fn capacity(&self) -> u64 {
        self.snapshot_end + (EDIT_ROOM * self.sector).max(LEAST_EDIT_ROOM).max(self.snapshot_end / 2)
    }

    fn append(&mut self, changes: &[u8]) -> Result<()> {
        let end = self.frames().write(self.end, FrameKind::Edit, changes)?;
        self.file.sync()?;
        self.end = end;
        Ok(())
    }

    fn merge(&mut self, medium: &dyn Medium, dir: DirId) -> Result<()> {
        // The first pass finds the last edit of each row, and the second keeps only that.
        let (mut last, mut dropped, mut count) = (FxHashMap::default(), FxHashSet::default(), 0u64);
        self.read_committed(|kind, change| {
            count += 1;
            if let Change::Ledger(id, None) = change {
                dropped.insert(id);
            }
            if kind == FrameKind::Edit {
                last.insert(row_key(&change), count);
            }
            Ok(())
        })?;
        let merged =
            Store::create(medium, SegmentId { number: self.id.number + 1, dir, ..self.id }, |emit| {
                let mut count = 0;
                self.read_committed(|_, change| {
                    count += 1;
                    let gone = match &change {
                        Change::Gap(ledger, ..) | Change::Stored(ledger, _) => dropped.contains(ledger),
                        Change::Inode(_, None) | Change::Link(.., None) | Change::Ledger(_, None) => true,
                        other => matches!(other, Change::Cursor(_, None) | Change::Log(_, None)),
                    };
                    let superseded = last.get(&row_key(&change)).is_some_and(|last| *last != count);
                    if gone || superseded { Ok(()) } else { emit(&change) }
                })
            })?;
        *self = merged;
        self.retire_others(medium)
    }

    /// Turns any other catalog segment into the spare.
    pub fn retire_others(&self, medium: &dyn Medium) -> Result<()> {
        for id in medium.list_of(Kind::Catalog)?.into_iter().filter(|id| *id != self.id) {
            medium.recycle(id, spare(id.dir)).map(drop).or_else(|_| medium.delete(id))?;
        }
        Ok(())
    }

    /// Allocates this segment's room for edits, and a spare that the next snapshot fits in.
    pub fn allocate_ahead(&self, medium: &dyn Medium) -> Result<()> {
        self.allocate(medium, self.allocated() / 2)
    }

    /// The spare first: it is what a full segment's edits are merged into.
    fn allocate(&self, medium: &dyn Medium, size: u64) -> Result<()> {
        let file = match medium.open(spare(self.id.dir)) {
            Err(error) if error.is_not_found() => medium.create(spare(self.id.dir))?,
            opened => opened?,
        };
        file.allocate(size)?;
        self.file.allocate(size)
    }

    /// About what this segment and the spare take.
    pub fn allocated(&self) -> u64 {
        2 * (self.capacity().max(self.end) + HEADROOM * self.sector)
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
        Change::Extension(extension, _) => encode(&(11u8, extension), &mut key),
    }
    key.into()
}
