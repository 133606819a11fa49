//! The ledgers' gaps, with sums that spare `stat` a walk over them.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Catalog, Change, Gap};
use crate::ids::LedgerId;

#[derive(Default)]
pub(super) struct Gaps {
    by_start: BTreeMap<(LedgerId, u64), Gap>,
    totals: BTreeMap<LedgerId, GapTotals>,
}

/// One ledger's gaps together. The sums wrap, since those of a damaged catalog can overlap.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GapTotals {
    pub count: u64,
    pub zeros: u64,
    pub lost: u64,
}

impl GapTotals {
    fn bytes_like(&mut self, gap: Gap) -> &mut u64 {
        if gap.lost { &mut self.lost } else { &mut self.zeros }
    }
}

impl Gaps {
    /// A gap that ends where it starts removes the row.
    pub fn set(&mut self, ledger: LedgerId, start: u64, gap: Gap) {
        let totals = self.totals.entry(ledger).or_default();
        if let Some(old) = self.by_start.remove(&(ledger, start)) {
            let bytes = totals.bytes_like(old);
            *bytes = bytes.wrapping_sub(old.end.saturating_sub(start));
            totals.count -= 1;
        }
        if gap.end != start {
            self.by_start.insert((ledger, start), gap);
            let bytes = totals.bytes_like(gap);
            *bytes = bytes.wrapping_add(gap.end.saturating_sub(start));
            totals.count += 1;
        }
        if totals.count == 0 {
            self.totals.remove(&ledger);
        }
    }

    pub fn remove_all_of(&mut self, ledger: LedgerId) {
        self.by_start.extract_if((ledger, 0)..=(ledger, u64::MAX), |_, _| true).for_each(drop);
        self.totals.remove(&ledger);
    }

    pub fn get(&self, ledger: LedgerId, start: u64) -> Option<Gap> {
        self.by_start.get(&(ledger, start)).copied()
    }

    /// The gap that `offset` lies in, with its start.
    pub fn at(&self, ledger: LedgerId, offset: u64) -> Option<(u64, Gap)> {
        let ((_, start), gap) = self.by_start.range((ledger, 0)..=(ledger, offset)).next_back()?;
        (offset < gap.end).then_some((*start, *gap))
    }

    pub fn from(&self, ledger: LedgerId, offset: u64) -> impl Iterator<Item = (u64, Gap)> {
        self.by_start.range((ledger, offset)..=(ledger, u64::MAX)).map(|((_, start), gap)| (*start, *gap))
    }

    pub fn all(&self) -> impl Iterator<Item = (LedgerId, u64, Gap)> {
        self.by_start.iter().map(|((ledger, start), gap)| (*ledger, *start, *gap))
    }

    pub fn totals(&self, ledger: LedgerId) -> GapTotals {
        self.totals.get(&ledger).copied().unwrap_or_default()
    }
}

impl Catalog {
    /// The changes that take `restored` out of the ledger's gaps. The ranges are in order, and none is partly in a gap.
    pub fn closing_gaps(&self, ledger: LedgerId, restored: impl Iterator<Item = Range<u64>>) -> Vec<Change> {
        let mut rows = BTreeMap::new();
        for bytes in restored {
            let Some((start, gap)) = self.gaps.at(ledger, bytes.start) else { continue };
            // An earlier range may have left only the rest of that gap.
            let start = rows.last_key_value().map_or(start, |(rest, _)| start.max(*rest));
            rows.insert(start, Gap { end: bytes.start, ..gap });
            if bytes.end < gap.end {
                rows.insert(bytes.end, gap);
            }
        }
        rows.into_iter().map(|(start, gap)| Change::Gap(ledger, start, gap)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn restored_ranges_split_shorten_and_remove_gaps() {
        let id = LedgerId(40);
        let mut catalog = Catalog::default();
        for bytes in [0..10, 20..30, 30..50] {
            catalog.apply(Change::Gap(id, bytes.start, Gap { end: bytes.end, lost: true }));
        }
        for change in catalog.closing_gaps(id, [0..4, 4..10, 12..15, 22..24, 26..30, 30..40].into_iter()) {
            catalog.apply(change);
        }
        let left: Vec<_> = catalog.gaps_from(id, 0).map(|(start, gap)| start..gap.end).collect();
        assert_eq!(left, [20..22, 24..26, 40..50]);
        catalog.assert_invariants();
    }
}
