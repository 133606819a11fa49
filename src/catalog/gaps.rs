//! The ledgers' gaps, with sums that spare `stat` a walk over them.

use std::collections::BTreeMap;

use super::Gap;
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
    pub fn set(&mut self, ledger: LedgerId, start: u64, gap: Gap) {
        let totals = self.totals.entry(ledger).or_default();
        match self.by_start.insert((ledger, start), gap) {
            Some(old) => {
                let bytes = totals.bytes_like(old);
                *bytes = bytes.wrapping_sub(old.end.saturating_sub(start));
            }
            None => totals.count += 1,
        }
        let bytes = totals.bytes_like(gap);
        *bytes = bytes.wrapping_add(gap.end.saturating_sub(start));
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
