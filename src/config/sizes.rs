//! The sizes that `auto` scales with the device.

use super::Settings;
use crate::text::{KIB, MIB};

/// The most that the kernel sends in one write request. `allocator.rs`, in the binary, repeats it.
pub const MAX_ENTRY: u64 = MIB;
/// Holds the largest entry with room to spare.
pub const MIN_JOURNAL_SEGMENT: u64 = MAX_ENTRY + 256 * KIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    pub journal_segments: u64,
    pub journal_segment: u64,
    pub entry_log: u64,
    /// How many spare entry logs each ledger directory keeps.
    pub spare_logs: u64,
    /// What `history-max-size=auto` comes to.
    pub history: u64,
}

impl Sizes {
    /// `journal_device` and `ledger_device` are total bytes; the latter is that of the smallest.
    pub fn resolve(settings: &Settings, journal_device: u64, ledger_device: u64) -> Sizes {
        let journal =
            settings.journal_size.unwrap_or_else(|| settings.scaled(journal_device, 7, 4 * MIB, 64 * MIB));
        let journal_segments = (journal / MIN_JOURNAL_SEGMENT).clamp(3, 8);
        let mut sizes = Sizes {
            journal_segments,
            journal_segment: journal / journal_segments / (4 * KIB) * (4 * KIB),
            entry_log: settings
                .entry_log_size
                .unwrap_or_else(|| settings.scaled(ledger_device, 64, MIB, 64 * MIB)),
            spare_logs: 2,
            history: settings.scaled(ledger_device, 16, 4 * MIB, 4096 * MIB),
        };
        if let Some(reserve) = settings.reserve {
            sizes.spare_logs = reserve.div_ceil(sizes.spare_log());
        }
        sizes
    }

    pub fn journal(&self) -> u64 {
        self.journal_segments * self.journal_segment
    }

    /// What one spare entry log is sure to hold. Where logs are tiny, that is two of the largest entries.
    pub fn spare_log_room(&self) -> u64 {
        (2 * self.entry_log).min(2 * MAX_ENTRY).max(self.entry_log)
    }

    /// A little over its room, which one large entry and its table can outgrow.
    pub fn spare_log(&self) -> u64 {
        self.spare_log_room() + 128 * KIB
    }

    pub fn history_limit(&self, settings: &Settings) -> u64 {
        settings.history_max_size.unwrap_or(self.history)
    }

    /// The room in the catalog that is set aside for a full store, so that logs can still be rotated.
    pub fn allowance(&self) -> u64 {
        (self.entry_log / 4).min(128 * KIB)
    }
}

impl Settings {
    /// The device's size, or the capacity if that is less, over `divisor`, in steps of `least`.
    fn scaled(&self, device: u64, divisor: u64, least: u64, most: u64) -> u64 {
        let usable = device.min(self.capacity.unwrap_or(u64::MAX));
        let steps = usable / divisor / least;
        (steps * least).clamp(least, most)
    }

    /// `device` is the device's size in bytes.
    pub fn min_free(&self, device: u64) -> u64 {
        self.min_free.unwrap_or_else(|| self.scaled(device, 128, 512 * KIB, 64 * MIB))
    }
}
