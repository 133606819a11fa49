//! Keeps the catalog's segments at the size that its rows call for, as far as the threshold allows.

use super::Checkpointer;
use crate::bookie::log_manager::LogManager;
use crate::catalog::CatalogFile;
use crate::error::{Error, Result};
use crate::space::CatalogRoom;

impl Checkpointer {
    /// No generation may be frozen: it could hold more rows than the catalog has now.
    pub(super) fn resize_catalog(&self, logs: &mut LogManager) -> Result<()> {
        let shrunk = match self.committer.release_catalog_room(logs.catalog_file().allocation()) {
            Some(size) => logs.shrink_catalog(size),
            None => Ok(()),
        };
        let file = logs.catalog_file_mut();
        let outcome = shrunk.and_then(|()| self.grow_catalog(file));
        self.monitor.set_catalog_allocation(file.allocation());
        // In a full store the allowance applies anyway, and this would be out of date once it has room again.
        let is_stuck = !matches!(outcome, Ok(true)) && self.monitor.shortage().is_none();
        self.committer.set_catalog_room(file.allocation(), is_stuck);
        outcome.map(drop).or_else(Error::unless_no_space)
    }

    /// Returns false if there is no room for the wanted size, and waiting would not bring any.
    fn grow_catalog(&self, file: &mut CatalogFile) -> Result<bool> {
        let medium = &*self.context.medium;
        let wanted = self.committer.wanted_catalog_size();
        let must_move = self.monitor.space().flags.leaving == Some(file.allocation().dir);
        if file.allocation().smaller() >= wanted && !must_move {
            return Ok(true);
        }
        // Rows have been accepted into all that it has now.
        let wanted = wanted.max(file.allocation().smaller());
        self.monitor.set_catalog_allocation(file.allocation());
        let space = self.monitor.space();
        let lacking = |file: &CatalogFile| 2 * wanted.saturating_sub(file.allocation().smaller());
        let room_in = |dir| space.dir(dir).room(&space.settings);

        let own_dir = file.allocation().dir;
        let other_dir = space.choose(own_dir, 2 * wanted);
        if (must_move || room_in(own_dir) < lacking(file))
            && space.has_room(other_dir, 2 * wanted)
            && self.committer.claim(2 * wanted, room_in(other_dir)) == 2 * wanted
        {
            // A merge with no changes moves the catalog.
            file.merge(medium, other_dir, &[])?;
            return file.grow(medium, wanted).map(|()| true);
        }

        // What a compaction has borrowed cannot be had now, and yet will come back, as will most of what
        // cached entries are charged. So less may be granted although the catalog is not stuck.
        let has_room = room_in(own_dir) + space.scratch >= lacking(file);
        let granted = self.committer.claim(lacking(file), room_in(own_dir).saturating_sub(space.scratch));
        // Even on a disk that is past its threshold, a new store gets its allowance.
        let least = CatalogRoom::new(self.context.sizes.allowance()).wanted_size(0);
        file.grow(medium, (file.allocation().smaller() + granted / 2).max(least))?;
        Ok(has_room)
    }
}
