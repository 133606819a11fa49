//! The thread that hashes ledgers: those that have ended, and all that have changed when a receipt is due.

use std::time::{Duration, Instant};

use crate::config::show_time;
use crate::fs::{Fs, GapBudget};
use crate::history::Author;
use crate::ids::Time;

/// A part that a ring drops within this time is never hashed.
const PAUSE: Duration = Duration::from_secs(1);
/// How soon a regular receipt that could not be made is tried again.
const RETRY: Duration = Duration::from_secs(60);

pub fn run(fs: &Fs) {
    if fs.bookie.context.settings().read_only {
        return;
    }
    fs.find_ended_ledgers();
    let mut last_try = None;
    loop {
        fs.receipts.wanted.wait(PAUSE);
        if let Some(asker) = fs.receipts.take_asker() {
            fs.attest(asker);
        } else if let Some(interval) = fs.bookie.context.settings().attest_interval
            && is_due(fs, interval)
            && last_try.is_none_or(|last: Instant| last.elapsed() >= interval.min(RETRY))
        {
            last_try = Some(Instant::now());
            fs.attest(Author::of_cause(format!("attest-interval={}", show_time(interval))));
        }
        digest_ended_ledgers(fs);
    }
}

fn is_due(fs: &Fs, interval: Duration) -> bool {
    let last = fs.bookie.catalog.history_head().and_then(|head| head.last_receipt);
    last.is_none_or(|last| Time::now().distance_to(last) >= interval)
}

/// What fails here is left to the next attestation.
fn digest_ended_ledgers(fs: &Fs) {
    let mut gap_budget = GapBudget::default();
    for id in fs.take_ended_ledgers() {
        if let Ok(hashed) = fs.hash_ledger(id, &mut gap_budget, |_| {}) {
            let _ = fs.until_done(|| fs.record_final_digest(&hashed, Time::now()));
        }
    }
}
