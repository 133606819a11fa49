//! A file's lineage: the ledgers that still exist of those that began in it, or in a file that took its name
//! in a roll. Their ids and entry ids rise.

use std::ops::{Range, RangeInclusive};

use super::{Catalog, Cursor, Ledger};
use crate::ids::{EntryId, Ino, LedgerId};

/// The entries that a lineage still has. One walk over its ledgers serves all of its cursors.
#[derive(Default)]
pub struct KeptEntries {
    /// In order, each with the number of entries in the ranges before it.
    ranges: Vec<(Range<EntryId>, u64)>,
}

impl KeptEntries {
    /// Ledgers must be added oldest first.
    pub fn add(&mut self, entries: Range<EntryId>) {
        let total = self.count_before(EntryId(u64::MAX));
        match self.ranges.last_mut() {
            Some((last, _)) if last.end == entries.start => last.end = entries.end,
            _ => self.ranges.push((entries, total)),
        }
    }

    fn count_before(&self, entry: EntryId) -> u64 {
        let begun = &self.ranges[..self.ranges.partition_point(|(range, _)| range.start < entry)];
        begun
            .last()
            .map_or(0, |(range, before)| before + range.end.min(entry).0.saturating_sub(range.start.0))
    }

    /// How many of them `cursor` has not acknowledged.
    pub fn backlog(&self, cursor: &Cursor) -> u64 {
        let count = |range: &Range<EntryId>| self.count_before(range.end) - self.count_before(range.start);
        count(&(cursor.next..EntryId(u64::MAX))).saturating_sub(cursor.acked.iter().map(count).sum())
    }
}

impl Catalog {
    /// The lineage of `file`, oldest first.
    pub fn ledgers_of(&self, file: Ino) -> impl DoubleEndedIterator<Item = (LedgerId, &Ledger)> {
        self.lineage(file, LedgerId(0)..=LedgerId(u64::MAX))
    }

    /// The part of the lineage of `file` whose ids are in `ids`, oldest first.
    pub fn lineage(
        &self,
        file: Ino,
        ids: RangeInclusive<LedgerId>,
    ) -> impl DoubleEndedIterator<Item = (LedgerId, &Ledger)> {
        let retired =
            (!ids.is_empty()).then(|| self.retired.range((file, *ids.start())..=(file, *ids.end())));
        let retired = retired.into_iter().flatten().filter_map(|(_, id)| Some((*id, self.ledger(*id)?)));
        let live = match self.rolled_on.get(&file) {
            Some(id) => self.ledger(*id).map(|ledger| (*id, ledger)),
            None => self.ledger_of(file),
        };
        let live = live.filter(|(id, ledger)| !ledger.is_retired() && ids.contains(id));
        retired.chain(live)
    }

    /// The first ledger of `file` that has `reached` what is looked for. Once one has, all later ones must.
    pub fn search_lineage(
        &self,
        file: Ino,
        reached: impl Fn(&Ledger) -> bool,
    ) -> Option<(LedgerId, &Ledger)> {
        let mut found = self.ledgers_of(file).next_back().filter(|(_, last)| reached(last))?;
        // No ledger below `low` has reached it, and none from `high` up to the one found exists.
        let mut low = 0;
        let mut high = found.0.0;
        while low < high {
            let middle = low.midpoint(high);
            match self.lineage(file, LedgerId(middle)..=LedgerId(high - 1)).next() {
                Some((id, ledger)) if !reached(ledger) => low = id.0 + 1,
                Some(earlier) => {
                    found = earlier;
                    high = middle;
                }
                None => high = middle,
            }
        }
        Some(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::Change;

    #[test]
    fn a_backlog_counts_the_entries_that_are_kept_and_not_acknowledged() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..200 {
            let mut kept = KeptEntries::default();
            let mut cursor = Cursor::default();
            let mut entries = Vec::new();
            for start in (0..60).step_by(4) {
                if rng.bool() {
                    kept.add(EntryId(start)..EntryId(start + 4));
                    entries.extend((start..start + 4).map(EntryId));
                }
                let acked = EntryId(rng.u64(..60));
                cursor.ack(acked..acked.plus(rng.u64(..6)));
            }
            let unread = entries.iter().filter(|entry| !cursor.is_acked(**entry)).count();
            assert_eq!(kept.backlog(&cursor), unread as u64);
        }
    }

    #[test]
    fn a_search_of_a_lineage_finds_what_a_walk_does() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..100 {
            let mut catalog = Catalog::default();
            let mut next_entry = EntryId(0);
            for id in (40..400).filter(|_| rng.u8(..8) == 0).collect::<Vec<_>>() {
                next_entry = next_entry.plus(rng.u64(..3));
                let mut ledger = Ledger { next_entry, ..Ledger::new(Ino(32 + rng.u64(..2))) };
                ledger.extras_mut().retired_from = Some([].into());
                catalog.apply(Change::Ledger(LedgerId(id), Some(ledger)));
            }
            for entry in (0..=next_entry.0).map(EntryId) {
                let reached = |ledger: &Ledger| ledger.next_entry > entry;
                let walked = catalog.ledgers_of(Ino(32)).find(|(_, ledger)| reached(ledger));
                assert_eq!(catalog.search_lineage(Ino(32), reached), walked);
            }
        }
    }
}
