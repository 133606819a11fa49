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

    pub(super) fn restore_from(&mut self, donor: Donor) -> Result<()> {
        let holes: Vec<_> = self.ledger_ids().into_iter().flat_map(|id| self.holes_in(id)).collect();
        let comparison = donor.history_end.compare_with(&self.catalog);
        let goes_on = comparison.goes_on(|ledger, offset| self.block_at(ledger, offset))?;
        let patches: Vec<_> =
            donor.offers(holes, goes_on)?.into_iter().flat_map(|offer| offer.patches).collect();
        let donor = Arc::new(donor);
        for patches in patches.chunk_by(|a, b| a.span.ledger == b.span.ledger) {
            self.add_patches(&donor, patches);
        }
        Ok(())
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
        self.findings
            .push(format!("{}: {bytes} come back from the backup", self.catalog.describe_ledger(id)));
    }
}
