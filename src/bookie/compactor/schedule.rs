//! Decides when a collection is worth its cost, and how hard it should try.

use std::time::{Duration, Instant};

use super::{Compactor, Effort};
use crate::error::Result;

const MINOR_PER_MAJOR: u32 = 24;

pub struct Schedule<'a> {
    compactor: &'a Compactor,
    /// When `gc-interval` last came round, and how often it has.
    last_round: Instant,
    rounds: u32,
    /// What the last collection started from. Urgency starts another only once that has changed.
    last_conditions: Option<Conditions>,
    garbage_left: u64,
}

#[derive(Clone, Copy, PartialEq)]
struct Conditions {
    urgency: Option<Effort>,
    deletions: u64,
}

impl<'a> Schedule<'a> {
    pub fn new(compactor: &'a Compactor) -> Schedule<'a> {
        Schedule { compactor, last_round: Instant::now(), rounds: 0, last_conditions: None, garbage_left: 0 }
    }

    /// Collects if that is due. Returns `None` if it was not.
    pub fn collect_if_due(&mut self) -> Option<Result<()>> {
        let catalog = &self.compactor.catalog;
        let conditions =
            Conditions { urgency: self.compactor.urgency(), deletions: catalog.revisions().deletions };
        let effort = self.effort(conditions)?;
        let collection = match self.compactor.collect(effort) {
            Ok(collection) => collection,
            Err(error) => return Some(Err(error)),
        };
        self.last_conditions = Some(conditions);
        // Garbage that came meanwhile has not been looked at.
        let saw_all = catalog.revisions().deletions == conditions.deletions;
        self.garbage_left = if saw_all { collection.garbage_left } else { 0 };
        Some(Ok(()))
    }

    pub fn until_next_round(&self) -> Duration {
        self.compactor.context.settings().gc_interval.saturating_sub(self.last_round.elapsed())
    }

    fn effort(&mut self, conditions: Conditions) -> Option<Effort> {
        let garbage = self.compactor.catalog.totals().garbage();
        let has_piled_up = garbage >= self.garbage_left + self.compactor.context.sizes.entry_log / 2;
        if conditions.urgency.is_some() && (has_piled_up || self.last_conditions != Some(conditions)) {
            return conditions.urgency;
        }
        if self.until_next_round().is_zero() {
            self.last_round = Instant::now();
            self.rounds += 1;
            let routine =
                if self.rounds.is_multiple_of(MINOR_PER_MAJOR) { Effort::Major } else { Effort::Minor };
            return Some(conditions.urgency.unwrap_or(routine));
        }
        has_piled_up.then_some(Effort::Minor)
    }
}
