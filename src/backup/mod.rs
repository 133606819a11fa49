//! Makes a second store equal to a mounted one, as of one instant.
//!
//! The instant is an [`Image`] of the catalog. Ledgers only grow, so their bytes as of then can be read at leisure.
//! Nothing is pinned in the source, whose writers may need the room. If a ledger is deleted before it has been read, a
//! further *round* takes a new image, and copies only what that adds.
//!
//! Invariants:
//! - No segment that a catalog lists is ever written again. So a tool that copies changed files has little to do.
//! - One new catalog commits a backup. Until that is durable the last one is whole, and all else is debris.
//!   In-place files are the exception: each is replaced on its own, before that.
//! - A store that has been set back is refused, since the backup may be the only copy of what that has lost.
//! - Bytes that the backup has are never given up while their ledger exists, whatever has become of the source's.

mod copier;
mod direct_copy;
mod garbage;
mod in_place;

use std::ops::Range;

use anyhow::{Result, bail, ensure};

use self::copier::Copier;
pub use self::in_place::{InPlaceCopy, InPlaceOutcome};
use crate::catalog::{Body, Catalog, CatalogFile, Change, Gap, HistoryEnd, Inode};
use crate::config::{MIN_JOURNAL_SEGMENT, Settings, Sizes};
use crate::entry_log::{LogReader, segment_id};
use crate::format::Features;
use crate::fs::Image;
use crate::fs::stream::bulk::Fetched;
use crate::ids::{Ino, LedgerId, LogId, Seq, Time};
use crate::journal::{JournalReader, Ring};
use crate::medium::{DirId, Kind, Medium, SegmentId};
use crate::offline::Progress;

/// Each round is shorter than the last, so only a store that deletes new files all the time gets this far.
const MAX_ROUNDS: u32 = 50;

const DIVERGED: &str = "does not go on from what the backup has, as when a store is set back to an older copy, or a \
                        repair drops the last entries; keep this backup, and name a new directory";

pub trait Source {
    fn image(&self) -> Result<Image>;

    /// Visits what holds `bytes`, in order. Returns false if the ledger has been deleted.
    fn fetch(
        &self,
        ledger: LedgerId,
        bytes: Range<u64>,
        visit: &mut dyn FnMut(Fetched) -> Result<()>,
    ) -> Result<bool>;

    /// `None` if it has gone, or the store's logs cannot be read but through its worker.
    fn open_log(&self, log: LogId, dir: DirId) -> Option<LogReader>;

    /// Has the backup's in-place file hold what the source's does.
    fn copy_in_place_file(&self, ino: Ino) -> Result<InPlaceOutcome>;
}

pub struct Summary {
    pub time: Time,
    pub catalog: Catalog,
    /// What the blocks that were copied take in the backup.
    pub copied_bytes: u64,
    /// What the source could not give this time, although no repair has given it up.
    pub unreadable: Vec<(LedgerId, Range<u64>)>,
    /// What the in-place files that were copied take.
    pub in_place_bytes: u64,
    /// The in-place files whose content STORE lacks.
    pub absent_in_place: Vec<Ino>,
}

/// `image` is the source's. With `is_new`, whatever `target` holds is left over from a first attempt.
pub fn run(
    source: &dyn Source,
    image: Image,
    target: &dyn Medium,
    is_new: bool,
    progress: Progress,
) -> Result<Summary> {
    let (last_id, last) = if is_new { start(target)? } else { resume(target)? };
    clear_debris(target, last_id, &last)?;
    let rows = copy(source, image, target, &last, progress);
    let (mut summary, features) = rows.inspect_err(|_| {
        // This gives a full target its room back. What stays is cleared by the next backup.
        let _ = clear_debris(target, last_id, &last);
    })?;
    if features != target.features()? {
        target.set_features(&features)?;
    }
    let id = Kind::Catalog.id(last_id.number + 1);
    summary.catalog.apply(Change::Mark(last.mark()));
    CatalogFile::create(target, id, |emit| summary.catalog.rows().try_for_each(|row| emit(&row)))?;
    clear_debris(target, id, &summary.catalog)?;
    Ok(summary)
}

/// Lays down the journal, which stays empty. Returns what stands in for the last backup's catalog.
fn start(target: &dyn Medium) -> Result<(SegmentId, Catalog)> {
    for id in target.list()? {
        target.delete(id)?;
    }
    let sizes = Sizes { journal_segment: MIN_JOURNAL_SEGMENT, ..Sizes::resolve(&Settings::default(), 0, 0) };
    let segment = Ring::empty(1).refill(target, 1, &sizes)?.expect("an empty ring takes a segment");
    let mut catalog = Catalog::default();
    catalog.apply(Change::Mark(segment.start(Seq(1))));
    catalog.apply(Change::NextLog(LogId(1)));
    Ok((Kind::Catalog.id(0), catalog))
}

/// The last backup's catalog.
fn resume(target: &dyn Medium) -> Result<(SegmentId, Catalog)> {
    let (file, catalog) = CatalogFile::load(target)?;
    // Whatever opens a store for writing starts with a record.
    let is_untouched =
        catalog.mark().seq == Seq(1) && JournalReader::new(target, catalog.mark())?.next()?.is_none();
    ensure!(
        is_untouched,
        "it has been mounted for writing, and is a store of its own now; name a new directory"
    );
    for (id, log) in catalog.logs() {
        let id = segment_id(*id, log.dir);
        if !target.open(id).and_then(|file| file.size()).is_ok_and(|size| size >= log.len) {
            bail!(
                "{} is missing or cut short; put it back, or run `bookiefs check --repair` on the backup",
                target.location(id)
            );
        }
    }
    // A backup that was killed may not have synced it, and what it has replaced is about to be deleted.
    target.open(file.id())?.sync()?;
    target.sync_names(file.id())?;
    Ok((file.id(), catalog))
}

/// Deletes all but the journal, the catalog `id`, and the logs that it lists.
fn clear_debris(target: &dyn Medium, id: SegmentId, catalog: &Catalog) -> Result<()> {
    let is_needed = |other: &SegmentId| match other.kind {
        Kind::Journal => true,
        Kind::EntryLog => catalog.logs().get(&LogId(other.number)).is_some_and(|log| log.dir == other.dir),
        Kind::Catalog | Kind::SpareLog | Kind::SpareCatalog => *other == id,
    };
    for other in target.list()?.into_iter().filter(|other| !is_needed(other)) {
        target.delete(other)?;
    }
    Ok(target.sync_names(id)?)
}

/// Makes durable all that the new catalog will refer to. Returns it in a summary, with the features that it uses.
fn copy(
    source: &dyn Source,
    mut image: Image,
    target: &dyn Medium,
    last: &Catalog,
    progress: Progress,
) -> Result<(Summary, Features)> {
    let last_history = HistoryEnd::of(last);
    let comparison = last_history.compare_with(&image.catalog);
    ensure!(
        comparison.goes_on(|ledger, offset| copier::block_at(source, ledger, offset))?,
        "the store's history {DIVERGED}"
    );
    let mut copier = Copier::new(source, target, last);
    let mut rounds = 1;
    while !copier.copy_all(&image.catalog, progress)? {
        ensure!(
            rounds < MAX_ROUNDS,
            "{MAX_ROUNDS} times over, a file was deleted before it could be read; try again when fewer come and go"
        );
        rounds += 1;
        image = source.image()?;
    }
    image.head.features.check_support(true)?;

    let mut catalog = Catalog::default();
    let mut in_place_bytes = 0;
    let mut absent_in_place = Vec::new();
    for row in image.catalog.rows() {
        match row {
            // These say where the source has its bytes, and which it has lost.
            Change::Log(..) | Change::Stored(..) | Change::Gap(_, _, Gap { lost: true, .. }) => {}
            Change::Inode(ino, Some(inode)) if inode.body == (Body::InPlace { is_stored: true }) => {
                let mut is_stored = true;
                match source.copy_in_place_file(ino)? {
                    InPlaceOutcome::Unchanged => {}
                    InPlaceOutcome::Copied(bytes) => in_place_bytes += bytes,
                    InPlaceOutcome::Absent { has_old_copy } => {
                        absent_in_place.push(ino);
                        is_stored = has_old_copy;
                    }
                }
                catalog.apply(Change::Inode(ino, Some(Inode { body: Body::InPlace { is_stored }, ..inode })));
            }
            row => catalog.apply(row),
        }
    }
    let copied = copier.describe_in(&mut catalog);
    for (id, log) in last.logs() {
        catalog.apply(Change::Log(*id, Some(*log)));
    }
    let mut new_logs = copied.new_logs;
    garbage::collect(target, &mut catalog, last, &mut new_logs)?;
    for row in new_logs.finish()? {
        catalog.apply(row);
    }
    let summary = Summary {
        time: image.head.time,
        catalog,
        copied_bytes: copied.bytes,
        unreadable: copied.unreadable,
        in_place_bytes,
        absent_in_place,
    };
    Ok((summary, image.head.features))
}
