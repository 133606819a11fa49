//! The catalog on storage: one segment that holds a snapshot and the edits since.
//!
//! When an edit does not fit in the segment's space, it is merged with all before it into the spare
//! segment, and the two change roles. The merge reads storage and not memory, so it holds up no writer.
//! While both are allocated to the catalog's footprint, no edit needs a byte more from the disk.

use std::sync::Arc;

use super::format::{FrameKind, Frames};
use super::merge::Merge;
use super::{Catalog, Change};
use crate::error::{Damage, Error, Result};
use crate::medium::{Advice, DirId, Kind, Medium, Segment, SegmentId, encode};

const SNAPSHOT_FRAME: usize = 1 << 20;

fn spare(dir: DirId) -> SegmentId {
    SegmentId { kind: Kind::SpareCatalog, number: 0, dir }
}

/// The space that the catalog's two segments take. A medium that cannot allocate ahead takes less.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allocation {
    pub dir: DirId,
    pub segment: u64,
    pub spare: u64,
}

impl Allocation {
    pub fn total(self) -> u64 {
        self.segment + self.spare
    }

    /// The size of the snapshot that is sure to fit, now and after the next merge.
    pub fn smaller(self) -> u64 {
        self.segment.min(self.spare)
    }

    pub fn spare_id(self) -> SegmentId {
        spare(self.dir)
    }
}

/// What one checkpoint, compaction or healing has committed.
pub struct Edit {
    pub changes: Vec<Change>,
    end: u64,
}

#[derive(Clone)]
pub struct CatalogFile {
    id: SegmentId,
    file: Arc<dyn Segment>,
    salt: u32,
    sector: u64,
    snapshot_end: u64,
    end: u64,
    allocation: Allocation,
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
        let mut catalog_file = CatalogFile::new(medium, id, file, medium.salt())?;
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

    /// For a follower: the next edit that another host has made, if there is one yet. The segment must have been
    /// [reopened](CatalogFile::reopen) since. [`CatalogFile::pass`] goes on to the one after it.
    pub fn next_edit(&self) -> Result<Option<Edit>> {
        let Some(frame) = self.frames().read(self.end)? else { return Ok(None) };
        let changes = Change::decode_all(&frame.changes).ok_or_else(|| self.damaged(self.end))?;
        Ok(Some(Edit { changes, end: frame.end }))
    }

    pub fn pass(&mut self, edit: &Edit) {
        self.end = edit.end;
    }

    /// For a follower: whether no newer segment has been begun.
    pub fn is_newest(&self, medium: &dyn Medium) -> Result<bool> {
        Ok(medium.list_of(Kind::Catalog)?.last() == Some(&self.id))
    }

    /// For a follower: sees what has been added to the segment.
    pub fn reopen(&mut self, medium: &dyn Medium) -> Result<()> {
        let reopened = CatalogFile::new(medium, self.id, medium.open(self.id)?, self.salt)?;
        *self = CatalogFile { snapshot_end: self.snapshot_end, end: self.end, ..reopened };
        Ok(())
    }

    /// Whether the next mount could read all that has been committed. A clone may do this while the
    /// original adds edits, but fails once the original has recycled the segment.
    pub fn verify(&self) -> Result<()> {
        self.file.advise(Advice::Uncache, 0, 0);
        let (_, end) = self.read(|_, _| Ok(()))?;
        if end >= self.end { Ok(()) } else { Err(self.damaged(end)) }
    }

    /// All that had been committed when this was cloned, encoded. It fails as [`CatalogFile::verify`] does.
    pub fn encoded_changes(&self) -> Result<Vec<u8>> {
        let mut changes = Vec::new();
        let mut at = 0;
        while at < self.end {
            let frame = self.frames().read(at)?.ok_or_else(|| self.damaged(at))?;
            changes.extend(frame.changes);
            at = frame.end;
        }
        Ok(changes)
    }

    pub fn id(&self) -> SegmentId {
        self.id
    }

    fn at_start(medium: &dyn Medium, id: SegmentId) -> Result<CatalogFile> {
        let file = medium.open(id)?;
        let salt = Frames::salt_of(&*file, 0)?;
        CatalogFile::new(medium, id, file, salt)
    }

    /// The spare is taken to be as large as the segment, until a writer has looked at it.
    fn new(medium: &dyn Medium, id: SegmentId, file: Arc<dyn Segment>, salt: u32) -> Result<CatalogFile> {
        let size = file.size()?;
        let allocation = Allocation { dir: id.dir, segment: size, spare: size };
        Ok(CatalogFile { id, file, salt, sector: medium.sector(), snapshot_end: 0, end: 0, allocation })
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

    /// Makes `changes` durable, all or none.
    pub fn commit(&mut self, medium: &dyn Medium, changes: &[u8]) -> Result<()> {
        if self.frames().after(self.end, changes.len()) <= self.allocation.segment {
            return self.append(changes);
        }
        let outcome = self.merge(medium, self.id.dir, changes);
        if outcome.as_ref().is_err_and(Error::is_no_space) {
            let (dir, available) = medium.roomiest_dir();
            if dir != self.id.dir && available > 2 * (self.end + changes.len() as u64) {
                return self.merge(medium, dir, changes);
            }
        }
        outcome
    }

    fn append(&mut self, changes: &[u8]) -> Result<()> {
        let end = self.frames().write(self.end, FrameKind::Edit, changes)?;
        self.file.sync()?;
        self.end = end;
        Ok(())
    }

    /// Goes on in a new segment in `dir`, whose snapshot has all that is committed and `changes` too.
    pub fn merge(&mut self, medium: &dyn Medium, dir: DirId, changes: &[u8]) -> Result<()> {
        let mut merge = Merge::default();
        self.read_with(changes, |index, kind, change| {
            merge.note(index, kind, &change);
            Ok(())
        })?;
        let next = SegmentId { number: self.id.number + 1, dir, ..self.id };
        let merged = CatalogFile::create(medium, next, |emit| {
            self.read_with(
                changes,
                |index, _, change| {
                    if merge.keeps(index, &change) { emit(&change) } else { Ok(()) }
                },
            )
        })?;
        *self = CatalogFile { allocation: Allocation { dir, ..self.allocation }, ..merged };
        // The changes are durable by now, and a lack of space would tell the caller that they are not.
        self.recycle_others(medium).or_else(Error::unless_no_space)
    }

    /// Visits the committed changes and then `more`, and numbers them.
    fn read_with(
        &self,
        more: &[u8],
        mut visit: impl FnMut(u64, FrameKind, Change) -> Result<()>,
    ) -> Result<()> {
        let mut index = 0;
        let mut visit_next = |kind, change| {
            index += 1;
            visit(index, kind, change)
        };
        let (_, end) = self.read(&mut visit_next)?;
        if end != self.end {
            return Err(self.damaged(end));
        }
        for change in Change::decode_each(more) {
            visit_next(FrameKind::Edit, change.expect("these have been applied"))?;
        }
        Ok(())
    }

    /// Turns another catalog segment in this directory into the spare, and deletes those elsewhere.
    pub fn recycle_others(&mut self, medium: &dyn Medium) -> Result<()> {
        for id in medium.list()? {
            let is_elsewhere = id.dir != self.id.dir;
            match id.kind {
                Kind::Catalog | Kind::SpareCatalog if is_elsewhere => medium.delete(id)?,
                Kind::Catalog if id != self.id => {
                    medium.recycle(id, spare(id.dir)).map(drop).or_else(|_| medium.delete(id))?;
                }
                _ => {}
            }
        }
        self.measure(medium)
    }

    pub fn allocation(&self) -> Allocation {
        self.allocation
    }

    /// Allocates each of the two segments up to `size`. The spare comes first, as merges need it.
    pub fn grow(&mut self, medium: &dyn Medium, size: u64) -> Result<()> {
        let outcome = self.open_spare(medium).and_then(|spare| spare.allocate(size));
        let outcome = outcome.and_then(|()| self.file.allocate(size));
        if outcome.is_ok() {
            self.allocation.segment = self.allocation.segment.max(size);
            self.allocation.spare = self.allocation.spare.max(size);
        }
        self.measure(medium)?;
        outcome
    }

    /// Gives back what each of the two segments has beyond `size`, as far as what is committed allows.
    pub fn shrink(&mut self, medium: &dyn Medium, size: u64) -> Result<()> {
        let has_edits = self.end > self.frames().after(self.snapshot_end, 0);
        if self.end > size && has_edits {
            self.merge(medium, self.id.dir, &[])?;
        }
        let size = size.max(self.end);
        for file in [self.open_spare(medium)?, self.file.clone()] {
            if file.size()? > size {
                file.cut(size)?;
            }
        }
        self.allocation.segment = self.allocation.segment.min(size);
        self.allocation.spare = self.allocation.spare.min(size);
        Ok(())
    }

    fn open_spare(&self, medium: &dyn Medium) -> Result<Arc<dyn Segment>> {
        match medium.open(spare(self.id.dir)) {
            Err(error) if error.is_not_found() => medium.create(spare(self.id.dir)),
            opened => opened,
        }
    }

    fn measure(&mut self, medium: &dyn Medium) -> Result<()> {
        if !medium.can_preallocate() {
            return Ok(());
        }
        self.allocation.segment = self.file.size()?;
        self.allocation.spare = match medium.open(spare(self.id.dir)) {
            Err(error) if error.is_not_found() => 0,
            opened => opened?.size()?,
        };
        Ok(())
    }
}
