//! Creates and deletes entry logs, and commits the catalog edits that list them.
//!
//! The checkpointer and the compactor share one, behind a lock of [`crate::locks::Rank::EntryLogs`].
//!
//! Invariants:
//! - A log's bytes and its name are durable before an edit lists them.
//! - An edit is durable before the catalog in memory shows it.
//! - A log is deleted only while the catalog does not list it.
//! - A number is given to one log only.

use std::sync::Arc;

use super::context::Context;
use super::shared_catalog::{PAGE, SharedCatalog};
use crate::catalog::{Catalog, CatalogFile, Change, without_appended_lines};
use crate::entry_log;
use crate::error::{Error, Result};
use crate::ids::LogId;
use crate::medium::{DirId, Segment, SegmentId};
use crate::space::{Reserve, Space, Spender};

pub(super) struct LogManager {
    context: Arc<Context>,
    catalog: Arc<SharedCatalog>,
    catalog_file: CatalogFile,
    reserve: Reserve,
    next_log: LogId,
    /// The log that the next checkpoint adds to. No other log grows.
    pub open_log: Option<LogId>,
    /// Where the last checkpoint put its last new log. The directories take turns.
    pub last_dir: DirId,
}

impl LogManager {
    pub fn open(
        context: Arc<Context>,
        catalog: Arc<SharedCatalog>,
        catalog_file: CatalogFile,
    ) -> Result<LogManager> {
        let reserve = Reserve::open(&*context.medium, context.sizes)?;
        let next_log = catalog.read().next_log();
        let last_log = catalog.read().logs().last_key_value().map(|(id, log)| (*id, log.dir));
        Ok(LogManager {
            context,
            catalog,
            catalog_file,
            reserve,
            next_log,
            open_log: last_log.map(|(id, _)| id),
            last_dir: last_log.map(|(_, dir)| dir).unwrap_or_default(),
        })
    }

    /// The name for a new log. This is a step apart from [`LogManager::create`], so that the caller can
    /// discard whatever a failed creation has left.
    pub fn new_name(&mut self, dir: DirId) -> SegmentId {
        let id = entry_log::segment_id(self.next_log, dir);
        self.next_log.0 += 1;
        id
    }

    pub fn create(&mut self, id: SegmentId, space: &Space, spender: Spender) -> Result<Arc<dyn Segment>> {
        self.reserve.new_log(&*self.context.medium, space, id, spender)
    }

    /// Deletes a log, or keeps its space as a spare.
    pub fn discard(&mut self, id: SegmentId) -> Result<()> {
        let listed_dir = self.catalog.read().logs().get(&LogId(id.number)).map(|log| log.dir);
        assert_ne!(listed_dir, Some(id.dir), "the catalog still lists {}", id.name());
        self.reserve.discard(&*self.context.medium, id)
    }

    pub fn has_spare_in(&self, dir: DirId) -> bool {
        self.reserve.count(dir) > 0
    }

    /// Deletes a spare in `dir`. Returns false if it has none.
    pub fn release_spare_in(&mut self, dir: DirId) -> Result<bool> {
        self.reserve.release(&*self.context.medium, dir)
    }

    /// Makes `journaled` and then `rows` durable as one edit. The catalog in memory has the former
    /// already, and is given the latter.
    pub fn commit_edit(&mut self, journaled: &[u8], mut rows: Vec<Change>) -> Result<()> {
        rows.push(Change::NextLog(self.next_log));
        let mut edit = without_appended_lines(journaled);
        Change::encode_all(&rows, &mut edit);
        let medium = &*self.context.medium;
        let mut outcome = self.catalog_file.commit(medium, &edit);
        if outcome.as_ref().is_err_and(Error::is_no_space) && self.give_spare_to_catalog()? {
            outcome = self.catalog_file.commit(&*self.context.medium, &edit);
        }
        outcome?;
        self.context.stats.catalog_bytes.inc_by(edit.len() as u64);
        self.apply(rows);
        self.context.wakeups.indexer.raise();
        Ok(())
    }

    /// Gives back what each of the catalog's segments has beyond `size`.
    pub fn shrink_catalog(&mut self, size: u64) -> Result<()> {
        let outcome = self.catalog_file.shrink(&*self.context.medium, size);
        if outcome.as_ref().is_err_and(Error::is_no_space) && self.give_spare_to_catalog()? {
            return self.catalog_file.shrink(&*self.context.medium, size);
        }
        outcome
    }

    /// The first release took more rows than the catalog had space for, and a power cut can undo an
    /// allocation. A spare log may hold them.
    fn give_spare_to_catalog(&mut self) -> Result<bool> {
        let allocation = self.catalog_file.allocation();
        let footprint = self.catalog.totals().footprint;
        let needed = footprint + 2 * self.context.medium.sector();
        if !(allocation.spare..self.context.sizes.spare_log()).contains(&needed) {
            return Ok(false);
        }
        let medium = &*self.context.medium;
        let was_given = self.reserve.hand_over(medium, allocation.spare_id())?;
        self.catalog_file.recycle_others(medium)?;
        Ok(was_given)
    }

    /// The rows of logs are applied in one hold of the lock, so a reader sees each block in the old logs or the
    /// new. The ledgers' totals can be many, and go page by page.
    pub fn apply(&self, rows: Vec<Change>) {
        let (totals, others): (Vec<_>, Vec<_>) =
            rows.into_iter().partition(|row| matches!(row, Change::Stored(..)));
        let mut catalog = self.catalog.write();
        for row in others {
            if !is_of_deleted_ledger(&row, &catalog) {
                catalog.apply(row);
            }
        }
        drop(catalog);
        for page in totals.chunks(PAGE) {
            let mut catalog = self.catalog.write();
            for row in page {
                if !is_of_deleted_ledger(row, &catalog) {
                    catalog.apply(row.clone());
                }
            }
        }
    }

    /// Gets rid of what a crash has left: other catalog segments, and these logs that the catalog does not list.
    pub fn clear_debris(&mut self, unlisted: &[SegmentId]) -> Result<()> {
        self.catalog_file.recycle_others(&*self.context.medium)?;
        unlisted.iter().try_for_each(|id| self.discard(*id))
    }

    /// Allocates spare logs, as far as there is room.
    pub fn refill_reserve(&mut self, mut space: Space) -> Result<()> {
        let medium = &*self.context.medium;
        self.reserve.refill(medium, &mut space).or_else(Error::unless_no_space)?;
        self.context.stats.reserve_bytes.set(self.reserve.bytes() as i64);
        Ok(())
    }

    /// The catalog's segment.
    pub fn catalog_file(&self) -> &CatalogFile {
        &self.catalog_file
    }

    pub fn catalog_file_mut(&mut self) -> &mut CatalogFile {
        &mut self.catalog_file
    }

    /// Takes a segment as far as another host has written it.
    pub fn adopt(&mut self, catalog_file: CatalogFile) {
        self.catalog_file = catalog_file;
    }
}

/// A ledger may have been deleted since a row about it was worked out.
fn is_of_deleted_ledger(row: &Change, catalog: &Catalog) -> bool {
    matches!(row, Change::Stored(id, _) | Change::Gap(id, ..) if catalog.ledger(*id).is_none())
}
