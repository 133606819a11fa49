//! What an inode counts for: its bytes, less gaps, unless its names or entries cost more than those.

/// The least that a name counts for. Its rows are in the catalog twice.
pub const NAME: u64 = 512;
const ENTRY: u64 = 8;
/// A gap has a row, and ends a block.
const GAP: u64 = 128;
/// So many bytes of former paths and extended attributes are covered by [`NAME`].
const FREE_BYTES: u64 = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Weight {
    pub bytes: u64,
    pub entries: u64,
    pub gaps: u64,
    pub names: u64,
    /// Of a symbolic link's target, and of the paths that a ledger remembers.
    pub path_bytes: u64,
    pub xattr_bytes: u64,
}

impl Weight {
    pub fn charge(self) -> u64 {
        let of_entries = ENTRY * self.entries + GAP * self.gaps;
        let of_names =
            NAME * self.names.max(1) + 2 * (self.path_bytes + self.xattr_bytes).saturating_sub(FREE_BYTES);
        self.bytes.max(of_entries).max(of_names)
    }

    pub fn with_entry(self, bytes: u64) -> Weight {
        Weight { bytes: self.bytes + bytes, entries: self.entries + 1, ..self }
    }

    pub fn with_gaps(self, gaps: u64) -> Weight {
        Weight { gaps: self.gaps + gaps, ..self }
    }

    pub fn with_path(self, path: &[u8]) -> Weight {
        Weight { path_bytes: self.path_bytes + path.len() as u64, ..self }
    }

    /// The most that a new ledger, or a second entry in a cut write, adds to the charge of this file's data.
    pub fn of_roll(self, path: &[u8]) -> u64 {
        Weight { names: self.names, xattr_bytes: self.xattr_bytes, ..Weight::default() }
            .with_path(path)
            .charge()
            + ENTRY
    }
}
