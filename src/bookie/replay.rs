//! Applies journal records to the catalog and the write cache, as they are made and as they are read back.

use super::write_cache::WriteCache;
use crate::catalog::{Catalog, Change};
use crate::entry_log::Span;
use crate::error::{Damage, Error, Result};
use crate::journal::format::{EntryHead, Kind};
use crate::journal::{Found, JournalReader, JournalSegment, Position};
use crate::medium::Medium;

/// What one journal record says.
pub(super) struct Record<'a> {
    pub changes: Vec<Change>,
    /// The same changes, as the journal has them.
    pub encoded: &'a [u8],
    pub entry: Option<(EntryHead, &'a [u8])>,
}

impl Record<'_> {
    /// With `spill`, the entry's bytes stay in the journal, at that offset of that segment.
    pub fn apply(self, catalog: &mut Catalog, cache: &mut WriteCache, spill: Option<(&JournalSegment, u64)>) {
        cache.add_changes(self.encoded);
        for change in self.changes {
            catalog.apply(change);
        }
        if let Some((head, data)) = self.entry {
            let time = catalog.append(&head, data.len() as u64).expect("the entry's ledger has been checked");
            cache.add_entry(Span::of_entry(&head, data, time), data, spill);
        }
    }
}

/// Applies a record that has been read back. Once the cache holds `cache_limit` bytes, entries are spilled.
pub(super) fn replay(
    found: Found,
    catalog: &mut Catalog,
    cache: &mut WriteCache,
    cache_limit: u64,
) -> Result<()> {
    let Found { record, segment, offset } = found;
    let Some(changes) = Change::decode_all(record.changes) else {
        return Err(Error::damaged(segment.file.location(), Damage::RecordChanges(offset)));
    };
    let entry = match record.head.kind {
        Kind::Change { entry: Some(head), .. } => Some((head, record.data)),
        _ => None,
    };
    if let Some((head, _)) = entry
        && (catalog.ledger(head.ledger).is_none() || changes.contains(&Change::Ledger(head.ledger, None)))
    {
        return Err(Error::damaged(segment.file.location(), Damage::EntryWithoutLedger(offset)));
    }
    let spill = (cache.memory() >= cache_limit).then_some((segment, offset));
    Record { changes, encoded: record.changes, entry }.apply(catalog, cache, spill);
    Ok(())
}

/// Hands over the records from `at` on, and keeps `at` just after the last one that was taken.
/// Returns the reader, which then stands at the journal's end.
pub(super) fn read_to_end<'a>(
    medium: &'a dyn Medium,
    at: &mut Position,
    mut take: impl FnMut(Found) -> Result<()>,
) -> Result<JournalReader<'a>> {
    let mut reader = JournalReader::new(medium, *at)?;
    while let Some(found) = reader.next()? {
        take(found)?;
        *at = reader.position();
    }
    Ok(reader)
}
