//! Takes from a backup the blocks that the store lacks, before they would be given up for lost.

use std::path::Path;
use std::sync::Arc;

use super::Survey;
use super::blocks::Source;
use crate::donor::{Donor, Hole, HoleFinder, Kinship, Patch};
use crate::error::Result;
use crate::ids::LedgerId;
use crate::text;

impl Survey {
    pub(super) fn open_donor(&self, backup: &Path) -> Result<Donor> {
        // A backup is healed from another backup of the same store.
        let identity = self.store.backup_of().unwrap_or(self.medium.identity());
        Donor::open(backup, Kinship { identity, history: self.catalog.history_head().map(|head| head.store) })
    }

    pub(super) fn restore_from(&mut self, donor: &Arc<Donor>) -> Result<()> {
        let holes: Vec<_> = self.ledger_ids().into_iter().flat_map(|id| self.holes_in(id)).collect();
        let comparison = donor.history_end.compare_with(&self.catalog);
        let goes_on = comparison.goes_on(|ledger, offset| self.block_at(ledger, offset))?;
        let patches: Vec<_> =
            donor.offers(holes, goes_on)?.into_iter().flat_map(|offer| offer.patches).collect();
        for patches in patches.chunk_by(|a, b| a.span.ledger == b.span.ledger) {
            self.add_patches(donor, patches);
        }
        Ok(())
    }

    /// A backup only fills holes. Where the catalog has lost names or the ends of files, the backup may be the better store.
    pub(super) fn compare_with_backup(&mut self, donor: &Donor) {
        if !self.catalog_is_suspect {
            return;
        }
        let more = text::size(donor.bytes_beyond(&self.catalog, &self.deleted));
        self.findings.push(format!(
            "the catalog is damaged, and a repair takes neither names nor the ends of files from the backup, which has \
             {more} that this store will lack; to have those, restore the backup, and `bookiefs export` what is newer here"
        ));
    }

    fn holes_in(&self, id: LedgerId) -> Vec<Hole> {
        let mut finder = HoleFinder::new(id, self.catalog.gaps_from(id, 0));
        for source in self.sources(id) {
            finder.pass_intact(source.span());
        }
        finder.finish(
            self.catalog.ledger(id).map(|ledger| self.catalog.last_entry_end(id, ledger)).unwrap_or_default(),
        )
    }

    /// `patches` are all of one ledger's.
    fn add_patches(&mut self, donor: &Arc<Donor>, patches: &[Patch]) {
        let id = patches[0].span.ledger;
        for row in
            self.catalog.closing_gaps(id, patches.iter().map(|patch| patch.span.offset..patch.span.end()))
        {
            self.catalog.apply(row);
        }
        let sources = self.blocks.entry(id).or_default();
        sources.extend(patches.iter().map(|patch| Source::Backup(donor.clone(), *patch)));
        sources.sort_by_key(|source| source.span().offset);
        let bytes = text::size(patches.iter().map(|patch| u64::from(patch.span.bytes)).sum());
        let name = match self.catalog.ledger(id) {
            Some(_) => self.catalog.describe_ledger(id),
            None => format!("ledger {id}"),
        };
        self.findings.push(format!("{name}: {bytes} come back from the backup"));
    }
}
