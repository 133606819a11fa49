//! Empties a ledger directory of its entry logs, by compacting them however live they are.
//!
//! It lets go of the compactor between steps, so that collections go on through a move that takes hours.

use super::plan::{self, Candidate};
use super::{Collection, Compactor};
use crate::error::Result;
use crate::medium::DirId;

/// The logs of one directory that can be read, as they were at one time.
pub struct Evacuation {
    steps: Vec<Vec<Candidate>>,
}

impl Evacuation {
    pub fn live_bytes(&self) -> u64 {
        self.steps.iter().map(|step| plan::live_bytes(step)).sum()
    }

    pub fn largest_step(&self) -> u64 {
        self.steps.iter().map(|step| plan::live_bytes(step)).max().unwrap_or(0)
    }
}

impl Compactor {
    pub(in crate::bookie) fn plan_evacuation(&self, dir: DirId) -> Evacuation {
        let mut candidates = self.candidates(&mut self.known.lock(), &mut Collection::default());
        candidates.retain(|candidate| candidate.dir == dir);
        Evacuation { steps: plan::plan_all(candidates, self.context.sizes.entry_log) }
    }

    /// The directory must be leaving, so that no copy goes there. A log that proves unreadable stays.
    /// `advance` is told of the live bytes of each step.
    pub(in crate::bookie) fn evacuate(&self, evacuation: Evacuation, advance: &dyn Fn(u64)) -> Result<()> {
        for mut step in evacuation.steps {
            let bytes = plan::live_bytes(&step);
            let known = &mut *self.known.lock();
            step.retain(|candidate| self.catalog.read().logs().contains_key(&candidate.log));
            self.compact_readable(&step, known, &mut Collection::default())?;
            advance(bytes);
        }
        Ok(())
    }

    /// Runs `work` while no collection is under way.
    pub(in crate::bookie) fn while_idle<T>(&self, work: impl FnOnce() -> T) -> T {
        // Each collection holds this lock throughout.
        let _no_collection = self.known.lock();
        work()
    }
}
