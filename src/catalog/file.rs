//! The catalog on storage: one segment that holds a snapshot and the edits since.
//!
//! When the edits outgrow the snapshot, the two are merged into a new segment, and the old one
//! becomes the spare. The merge reads storage and not memory, so it holds up no writer.

use std::sync::Arc;

use super::format::{FrameKind, Frames};
use super::merge::Merge;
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

#[derive(Clone)]
pub struct CatalogFile {
    id: SegmentId,
    file: Arc<dyn Segment>,
    salt: u32,
    sector: u64,
    snapshot_end: u64,
    end: u64,
}

impl CatalogFile {
    /// Starts the segment `id`, with what `snapshot` hands over, and makes it durable.
    pub fn create(
        medium: &dyn Medium,
        id: SegmentId,
        snapshot: impl FnOnce(&mut dyn FnMut(&Change) -> Result<()>) -> Result<()>,
    ) -> Result<CatalogFile> {
        let file = match medium.recycle(spare(id.dir), id) {
            Err(error) if error.is_not_found() => medium.create(id)?,
            recycled => recycled?,
        };
        let mut catalog_file =
            CatalogFile { id, file, salt: medium.salt(), sector: medium.sector(), snapshot_end: 0, end: 0 };
        if let Err(error) = catalog_file.write_snapshot(snapshot) {
            // If this fails too, the next mount finds the segment incomplete and does the same.
            let _ = medium.recycle(id, spare(id.dir));
            return Err(error);
        }
        medium.sync_names(id)?;
        Ok(catalog_file)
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
    pub fn load(medium: &dyn Medium) -> Result<(CatalogFile, Catalog)> {
        let ids = medium.list_of(Kind::Catalog)?;
        for id in ids.iter().rev() {
            let mut catalog_file = CatalogFile::at_start(medium, *id)?;
            let mut catalog = Catalog::default();
            let ends = catalog_file.read(|_, change| {
                catalog.apply(change);
                Ok(())
            })?;
            (catalog_file.snapshot_end, catalog_file.end) = ends;
            let complete = catalog_file.end > catalog_file.snapshot_end;
            // Each edit is synced before the next is written, so only the last one can be torn.
            if complete && catalog_file.frames().find_after(catalog_file.end)?.is_none() {
                return Ok((catalog_file, catalog));
            }
            if complete || Some(id) == ids.first() {
                return Err(catalog_file.damaged(catalog_file.end));
            }
        }
        Err(Error::damaged(medium.location_of_any(Kind::Catalog), Damage::Missing))
    }

    /// Visits the changes of every intact frame of a segment, whatever lies between them.
    pub fn salvage(medium: &dyn Medium, id: SegmentId, mut visit: impl FnMut(Change)) -> Result<()> {
        let file = medium.open(id)?;
        let mut at = 0;
        while at < file.size()? {
            // The first frame may be what is damaged. The checksum has the segment's number too.
            let read =
                |salt| Frames { file: &*file, number: id.number, salt, sector: medium.sector() }.read(at);
            match Frames::salt_of(&*file, at).and_then(read) {
                Ok(Some(frame)) => {
                    for change in Change::decode_all(&frame.changes).unwrap_or_default() {
                        visit(change);
                    }
                    at = frame.end;
                }
                Err(error) if !error.is_damage() => return Err(error),
                Ok(None) | Err(_) => at += medium.sector(),
            }
        }
        Ok(())
    }

    /// For a follower: whether nothing has been added since this was loaded.
    pub fn is_newest(&self, medium: &dyn Medium) -> Result<bool> {
        Ok(medium.list_of(Kind::Catalog)?.last() == Some(&self.id)
            && medium.open(self.id)?.size()? == self.file.size()?)
    }

    /// Whether the next mount could read all that has been committed. A clone may do this while the
    /// original adds edits, but fails once the original has recycled the segment.
    pub fn verify(&self) -> Result<()> {
        self.file.advise(Advice::Uncache, 0, 0);
        let (_, end) = self.read(|_, _| Ok(()))?;
        if end >= self.end { Ok(()) } else { Err(self.damaged(end)) }
    }

    pub fn id(&self) -> SegmentId {
        self.id
    }

    fn read_committed(&self, visit: impl FnMut(FrameKind, Change) -> Result<()>) -> Result<()> {
        let (_, end) = self.read(visit)?;
        if end == self.end { Ok(()) } else { Err(self.damaged(end)) }
    }

    fn at_start(medium: &dyn Medium, id: SegmentId) -> Result<CatalogFile> {
        let file = medium.open(id)?;
        Ok(CatalogFile {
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
        let mut snapshot_end = 0;
        let mut at = 0;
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
        if self.has_edits() && self.frames().after(self.end, changes.len()) > self.capacity() {
            self.merge(medium, self.id.dir).or_else(Error::unless_no_space)?;
        }
        let append = |catalog_file: &mut CatalogFile| {
            if !frees_space {
                let end = catalog_file.frames().after(catalog_file.end, changes.len());
                catalog_file.allocate(medium, end + HEADROOM * catalog_file.sector)?;
            }
            catalog_file.append(changes)
        };
        let mut outcome = append(self);
        if outcome.as_ref().is_err_and(Error::is_no_space) && self.has_edits() {
            outcome = self.merge(medium, self.id.dir).and_then(|()| append(self));
        }
        if outcome.as_ref().is_err_and(Error::is_no_space) {
            let (dir, available) = medium.roomiest_dir();
            if dir != self.id.dir && available > 2 * (self.allocated() + changes.len() as u64) {
                outcome = self.merge(medium, dir).and_then(|()| append(self));
            }
        }
        outcome
    }

    fn has_edits(&self) -> bool {
        self.end > self.frames().after(self.snapshot_end, 0)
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
        let mut merge = Merge::default();
        let mut index = 0;
        self.read_committed(|kind, change| {
            index += 1;
            merge.note(index, kind, &change);
            Ok(())
        })?;
        let next = SegmentId { number: self.id.number + 1, dir, ..self.id };
        *self = CatalogFile::create(medium, next, |emit| {
            let mut index = 0;
            self.read_committed(|_, change| {
                index += 1;
                if merge.keeps(index, &change) { emit(&change) } else { Ok(()) }
            })
        })?;
        self.recycle_others(medium)
    }

    /// Turns any other catalog segment into the spare.
    pub fn recycle_others(&self, medium: &dyn Medium) -> Result<()> {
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
