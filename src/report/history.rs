//! `.bookie/history` as a file.
//!
//! Its inode number has the position of its first byte. So it needs no handle and outlives a worker, and a trim looks
//! like a rotation: the name leads to a new file, and whoever has the old one open reads on.

use super::Reports;
use crate::catalog::Body;
use crate::fs::Attr;
use crate::ids::{Ino, LedgerId};

pub const NAME: &str = "history";
const INO_BIT: u64 = 1 << 61;

/// The position at which the file `ino` starts, if it is the history.
pub fn start_of(ino: Ino) -> Option<u64> {
    (INO_BIT..2 * INO_BIT).contains(&ino.0).then(|| ino.0 - INO_BIT)
}

impl Reports {
    pub fn history_ino(&self) -> Ino {
        Ino(INO_BIT + self.fs.bookie.catalog.history_extent().start % INO_BIT)
    }

    pub(super) fn history_attr(&self, ino: Ino, start: u64) -> Attr {
        let size = self.fs.bookie.catalog.history_extent().end.saturating_sub(start);
        let attr = self.bare_attr(ino, Body::File(LedgerId(0)), 0o400);
        Attr { size, data_bytes: size, changes_elsewhere: true, ..attr }
    }
}
