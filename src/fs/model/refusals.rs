//! Makes a call as the kernel would, and decides from the disk's own numbers whether the store had to
//! take it, had to refuse it, or could do either.

use std::mem::discriminant;

use super::Verdict;
use super::world::{self, Milestone, World};
use crate::fs::{Call, Caller, Error, Fs, Result};
use crate::medium::sim::LARGE_DISK;
use crate::medium::{Medium, Role};
use crate::space::{Access, Refusal, Shortage};
use crate::text::KIB;

/// More than the largest write of a run can take on disk, with the slack that the budget keeps.
const LARGEST_WRITE: u64 = 16 * KIB;

/// How the emptiest ledger directory stands to the thresholds.
#[derive(Debug, PartialEq)]
enum Fullness {
    /// It is below the low-water mark, and any write fits.
    Roomy,
    /// Whether it takes a write depends on the write, and on where the usage has come from.
    Borderline,
    AboveThreshold,
}

impl World {
    /// Makes a call that needs `access`, and that must fail with `error` if there is one. Returns its
    /// answer, or `None` if it has rightly failed.
    pub fn expect<T>(
        &mut self,
        access: Access,
        error: Option<Error>,
        request: impl Fn(&Fs, &Call) -> Result<T>,
    ) -> Verdict<Option<T>> {
        match (self.call(request)?, error) {
            (Ok(answer), None) => Ok(Some(answer)),
            (Err(found @ (Error::Refused(_) | Error::Wait | Error::Io)), _) => {
                self.check_refusal(access, &found).map(|()| None)
            }
            (Err(found), Some(error)) if discriminant(&found) == discriminant(&error) => Ok(None),
            (found, error) => Err(format!("the call gave {:?}, expected {error:?}", found.err())),
        }
    }

    /// As [`World::expect`], for a call that changes the store whenever it works.
    pub fn expect_change<T>(
        &mut self,
        access: Access,
        error: Option<Error>,
        request: impl Fn(&Fs, &Call) -> Result<T>,
    ) -> Verdict<Option<T>> {
        let answer = self.expect(access, error, request)?;
        if answer.is_some() {
            self.check_acceptance(access)?;
        }
        Ok(answer)
    }

    fn check_acceptance(&mut self, access: Access) -> Verdict {
        if self.oracle.read_only {
            return Err(format!("a read-only store allowed {access:?}"));
        }
        let is_small = self.sim.disk().size < LARGE_DISK;
        match (access, self.fullness()) {
            (Access::Append, Fullness::AboveThreshold) => {
                return Err("an append was taken above full-threshold".into());
            }
            (Access::Append, _) if is_small => self.reach(Milestone::AppendOnSmallDisk),
            (Access::Free, Fullness::AboveThreshold) => self.reach(Milestone::DeletionOnFullDisk),
            _ => {}
        }
        Ok(())
    }

    pub fn check_refusal(&mut self, access: Access, error: &Error) -> Verdict {
        if self.sim.disk().struck {
            return Ok(());
        }
        let is_switched_off = self.oracle.read_only && access != Access::Control;
        let milestone = match error {
            Error::Refused(Refusal::ReadOnly(_)) if is_switched_off => Milestone::RefusalBySwitch,
            // With the reserve spent, the journal's last segment is kept for deletions.
            Error::Refused(Refusal::NoSpace(Shortage::CheckpointFailed(_)))
                if access == Access::Acknowledge && self.sim.disk().ran_out =>
            {
                Milestone::RefusalOnFullDisk
            }
            Error::Refused(Refusal::NoSpace(Shortage::NoRoomToRetire))
                if self.oracle.nodes.values().any(|node| node.retired)
                    && self.sim.disk().size < LARGE_DISK =>
            {
                Milestone::RefusalOnFullDisk
            }
            // Deleting is the way out of a full disk, so no lack of space excuses its refusal.
            Error::Refused(Refusal::NoSpace(_))
                if !is_switched_off && matches!(access, Access::Append | Access::Alter) =>
            {
                if self.sim.disk().ran_out {
                    Milestone::RefusalOnFullDisk
                } else if access == Access::Append && self.fullness() != Fullness::Roomy {
                    Milestone::RefusalAtThreshold
                } else {
                    return Err(format!("{access:?} was refused with room on the disk: {error}"));
                }
            }
            _ => return Err(format!("{access:?} was refused with no cause: {error}")),
        };
        self.reach(milestone);
        Ok(())
    }

    fn fullness(&self) -> Fullness {
        let readings = self.sim.readings();
        let used = readings
            .iter()
            .filter(|reading| reading.role == Role::Ledger)
            .map(|reading| reading.used)
            .min()
            .unwrap();
        let size = self.sim.disk().size as f64;
        if used as f64 > size * self.settings.full_threshold {
            Fullness::AboveThreshold
        } else if (used + LARGEST_WRITE) as f64 > size * self.settings.low_water_mark() {
            Fullness::Borderline
        } else {
            Fullness::Roomy
        }
    }

    /// Now and then the worker dies before it answers, and the call is sent again.
    fn call<T>(&mut self, request: impl Fn(&Fs, &Call) -> Result<T>) -> Verdict<Result<T>> {
        let mut call = Call::new(self.tick * 2, false, Caller::default(), self.now());
        let mut outcome = self.with_background_work(|fs| request(fs, &call));
        let is_healthy = !self.sim.disk().struck && self.sim.disk().size == LARGE_DISK;
        if outcome.is_ok() && is_healthy && self.rng.u32(..150) == 0 {
            self.reach(Milestone::Crash);
            self.sim.disk().restart();
            self.fs = world::open(&self.sim, &self.store, &self.settings, self.fs.table.clone(), true)?;
            call = Call::new(call.request, true, call.caller, call.now);
            outcome = self.with_background_work(|fs| request(fs, &call));
        }
        self.fs.answered(&call);
        Ok(outcome)
    }

    /// Does the background threads' work whenever `attempt` would wait for it, or might pass after it.
    pub fn with_background_work<T>(&self, attempt: impl Fn(&Fs) -> Result<T>) -> Result<T> {
        let mut outcome = attempt(&self.fs);
        self.sim.disk().ran_out = false;
        for _ in 0..3 {
            if !matches!(outcome, Err(Error::Wait | Error::Refused(_))) {
                break;
            }
            let _ = self.fs.bookie.committer.sync();
            self.fs.bookie.catch_up_without_threads();
            outcome = attempt(&self.fs);
            // The upgrader tells one attempt of its refusal, and has the next one wait for a new try.
            if matches!(outcome, Err(Error::Refused(_))) && self.sim.disk().ran_out {
                break;
            }
        }
        outcome
    }
}
