//! How much history one user may cause, so that nobody's noise can push out what matters.
//!
//! Each user has an *allowance* of bytes that refills steadily. Ordinary records need it to have some left. Important
//! ones may overdraw it by as much again. Beyond that, each established file still gets its next few records.

use rustc_hash::FxHashMap;

use super::Draft;
use super::segments::Limits;
use crate::history::{Event, Importance};
use crate::ids::{LedgerId, Time};

/// `history-max-size` is so many allowances.
const ALLOWANCES: u64 = 16;
/// An allowance regains `history-max-size` in so many times `history-max-age`.
const AGES_TO_REFILL: f64 = 2.0;
/// For a file's moves, and as many again for its other changes.
const RECORDS_PER_FILE: u8 = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing {
    Within,
    Overdrawn,
    Exhausted,
}

#[derive(Default)]
pub(super) struct Allowances(FxHashMap<u32, Account>);

#[derive(Default)]
pub(super) struct Account {
    /// Both are in bytes.
    allowance: f64,
    spent: f64,
    as_of: Time,
    /// By file, and by whether they are moves: the records since the overdraft ran out.
    beyond_overdraft: FxHashMap<(LedgerId, bool), u8>,
}

impl Allowances {
    /// With what it has regained by `now`.
    pub fn account(&mut self, user: u32, limits: Limits, now: Time) -> &mut Account {
        let account = self.0.entry(user).or_default();
        let ages_passed = now.since(account.as_of).as_secs_f64() / limits.age.as_secs_f64();
        account.allowance = (limits.size / ALLOWANCES) as f64;
        account.spent = (account.spent - limits.size as f64 * ages_passed / AGES_TO_REFILL).max(0.0);
        account.as_of = now;
        if account.standing() == Standing::Within {
            account.beyond_overdraft = FxHashMap::default();
        }
        account
    }
}

impl Account {
    pub fn standing(&self) -> Standing {
        if self.spent < self.allowance {
            Standing::Within
        } else if self.spent < 2.0 * self.allowance {
            Standing::Overdrawn
        } else {
            Standing::Exhausted
        }
    }

    /// Whether `draft` gets a record of its own.
    pub fn admits(&mut self, draft: &Draft) -> bool {
        match (self.standing(), draft.importance) {
            (Standing::Within, _) | (_, Importance::Vital) | (Standing::Overdrawn, Importance::Important) => {
                true
            }
            (Standing::Exhausted, Importance::Important) if draft.is_established => {
                self.count_for_file(draft)
            }
            _ => false,
        }
    }

    /// Returns whether the file had any of its few records left.
    fn count_for_file(&mut self, draft: &Draft) -> bool {
        let Some(ledger) = draft.file.as_ref().and_then(|file| file.ledger) else { return false };
        let is_move =
            matches!(draft.event, Event::Rename { .. } | Event::Retire { .. } | Event::Unlink { .. });
        let records = self.beyond_overdraft.entry((ledger, is_move)).or_default();
        *records = records.saturating_add(1);
        *records <= RECORDS_PER_FILE
    }

    /// No debt grows beyond the overdraft, so that a flood is not held against its user for ever.
    pub fn charge(&mut self, bytes: u64) {
        if self.standing() != Standing::Exhausted {
            self.spent += bytes as f64;
        }
    }
}
