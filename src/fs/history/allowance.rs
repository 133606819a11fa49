//! How much history one user may cause, so that nobody's noise can push out what matters.
//!
//! Each user has a bucket of bytes that refills steadily. Ordinary records need it to have some left. Important ones
//! may overdraw it by as much again. Beyond that, each established file still gets its next few records.

use rustc_hash::FxHashMap;

use super::Draft;
use super::segments::Limits;
use crate::history::Importance;
use crate::ids::{LedgerId, Time};

/// The bucket holds this fraction of `history-max-size`.
const BUCKET: u64 = 16;
/// In `history-max-age`, it gains this fraction.
const REFILL: u64 = 2;
const RECORDS_PER_FILE: u8 = 8;

#[derive(Default)]
pub(super) struct Allowances(FxHashMap<u32, Account>);

#[derive(Default)]
struct Account {
    /// What the bucket lacks, in bytes.
    spent: f64,
    as_of: Time,
    /// The records that each file has had since the overdraft ran out.
    beyond_overdraft: FxHashMap<LedgerId, u8>,
}

impl Allowances {
    /// Whether `draft`, whose line has `bytes`, is kept. If it is, `user` is charged for it.
    pub fn spend(&mut self, user: u32, draft: &Draft, bytes: u64, limits: Limits, now: Time) -> bool {
        let bucket = (limits.size / BUCKET) as f64;
        let account = self.0.entry(user).or_default();
        let ages_passed = now.since(account.as_of).as_secs_f64() / limits.age.as_secs_f64();
        account.spent = (account.spent - ages_passed * (limits.size / REFILL) as f64).max(0.0);
        account.as_of = now;
        if account.spent < bucket {
            account.beyond_overdraft = FxHashMap::default();
        }
        let is_covered = match draft.importance {
            Importance::Ordinary => account.spent < bucket,
            Importance::Important | Importance::Vital => account.spent < 2.0 * bucket,
        };
        if is_covered {
            account.spent += bytes as f64;
        }
        is_covered || draft.importance == Importance::Vital || account.spend_on_file(draft)
    }
}

impl Account {
    fn spend_on_file(&mut self, draft: &Draft) -> bool {
        let Some(ledger) = draft.file.as_ref().and_then(|file| file.ledger).filter(|_| draft.is_established)
        else {
            return false;
        };
        let records = self.beyond_overdraft.entry(ledger).or_default();
        *records = records.saturating_add(1);
        *records <= RECORDS_PER_FILE
    }
}
