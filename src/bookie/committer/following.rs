//! Takes in what another host has committed: records, edits, and whole catalogs. Each is one step under the locks, so
//! a reader finds every entry in the write cache or in a log.

use super::Committer;
use crate::bookie::replay;
use crate::bookie::write_cache::WriteCache;
use crate::catalog::{Catalog, Change, removals_of_waiting_lines};
use crate::error::Result;
use crate::journal::Found;

impl Committer {
    pub(in crate::bookie) fn replay(&self, found: Found) -> Result<()> {
        let cache_limit = self.context.settings().write_cache;
        let state = &mut *self.state.lock();
        assert!(state.journal.is_none(), "a store has one writer");
        replay::replay(found, &mut self.catalog.write(), &mut state.cache, cache_limit)
    }

    /// Takes a checkpoint's edit. `changes_len` is how many bytes of the cache's changes came before its mark.
    ///
    /// The edit sets each row that it has to its value at the mark, which for a follower that has read further is a step
    /// back. The rest of the cache then sets those again, as it would in the holder's next edit.
    pub(in crate::bookie) fn replay_checkpoint(&self, edit: Vec<Change>, changes_len: usize) {
        let state = &mut *self.state.lock();
        assert!(state.journal.is_none(), "a store has one writer");
        let catalog = &mut *self.catalog.write();
        let stored = state.cache.release_stored(changes_len, &edit);
        let later = state.cache.unstored_changes(catalog);
        let later = Change::decode_each(&later).map(|change| change.expect("these have been applied"));
        for change in removals_of_waiting_lines(&stored).chain(edit).chain(later) {
            catalog.apply(change);
        }
    }

    /// Takes a newer catalog, with the cache of what its journal has added to that. The arguments are left with the
    /// old ones, which are slow to free.
    pub(in crate::bookie) fn replace_catalog(&self, catalog: &mut Catalog, cache: &mut WriteCache) {
        let state = &mut *self.state.lock();
        assert!(state.journal.is_none(), "a store has one writer");
        let shared = &mut *self.catalog.write();
        catalog.succeed(shared);
        std::mem::swap(shared, catalog);
        std::mem::swap(&mut state.cache, cache);
    }
}
