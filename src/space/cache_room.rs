//! The room for what is only a cache, in the index directory. It ends before any warning or rationing begins.

use super::{Condition, Dir, Space};
use crate::medium::Role;

/// A cache grows only while one part in so many of the device stays free besides, or it would soon be deleted again.
const MARGIN: u64 = 100;

impl Space {
    pub fn has_room_for_cache(&self, bytes: u64) -> bool {
        self.index_dir()
            .is_none_or(|index| self.room_for_cache(index) >= bytes + index.reading.total() / MARGIN)
    }

    pub fn needs_room_of_cache(&self) -> bool {
        self.index_dir().is_some_and(|index| self.room_for_cache(index) == 0)
    }

    /// One on a device that reports no size has no limit.
    fn index_dir(&self) -> Option<&Dir> {
        self.dirs.iter().find(|dir| dir.reading.role == Role::Index && dir.reading.total() > 0)
    }

    fn room_for_cache(&self, index: &Dir) -> u64 {
        if index.condition != Condition::Ok {
            return 0;
        }
        let before_warning = (index.reading.total() as f64 * self.settings.warn_threshold()) as u64;
        let sharing = self.ledger_dirs().filter(|dir| dir.reading.device == index.reading.device);
        let before_rationing =
            sharing.map(|dir| dir.without_ration(dir.device_room(&self.settings), &self.settings));
        before_rationing.fold(before_warning.saturating_sub(index.reading.used), u64::min)
    }
}
