//! Tells whether a store has gone on from its last backup, or has been set back and written anew.
//!
//! In the second case the backup may be the only copy of some files, and must not be made to mirror their absence.
//! The copier checks the last entry of each ledger that both have, the history's too. That leaves the history's
//! waiting lines, which are in no ledger yet.

use anyhow::Result;

use super::Source;
use super::copier::expand;
use crate::catalog::{Catalog, HistoryAt};

pub const DIVERGED: &str = "does not go on from what the backup has, as when a store is set back to an older copy, or a \
                            repair drops the last entries; keep this backup, and name a new directory";

/// Whether the history of `image` has the last record of the backup `last` at the same position. If that has been
/// trimmed since, or cannot be read, nothing speaks against it.
pub fn history_goes_on(source: &dyn Source, image: &Catalog, last: &Catalog) -> Result<bool> {
    if image.history_extent().end < last.history_extent().end {
        return Ok(false);
    }
    let Some((end, line)) = last.waiting_lines(0).last() else { return Ok(true) };
    if let Some((_, own_line)) = image.waiting_lines(end - 1).next().filter(|(own_end, _)| *own_end == end) {
        return Ok(own_line == line);
    }
    let (ledger, last_byte) = match image.history_at(end - 1, 1) {
        HistoryAt::Trimmed => return Ok(true),
        HistoryAt::Stored(ledger, rest) => (ledger, rest.start),
        _ => return Ok(false),
    };
    let mut is_same = true;
    source.fetch(ledger, last_byte..last_byte + 1, &mut |fetched| {
        // The history's entries are whole lines, so this block has all of the line.
        if let Some(block) = expand(fetched)? {
            is_same = block.data[..=(last_byte - block.span.offset) as usize].ends_with(&line);
        }
        Ok(())
    })?;
    Ok(is_same)
}
