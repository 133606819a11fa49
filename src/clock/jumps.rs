//! Ages that a wrong clock cannot stretch.
//!
//! Nobody can tell which side of a jump was right. So a stored time is measured against each clock
//! that could have given it, as that clock would read now, and the least age counts.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{LARGE_STEP, LEAST_JUMP};
use crate::ids::Time;

/// The oldest are forgotten beyond this.
const KEPT: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Jump {
    pub from: Time,
    pub to: Time,
}

impl Jump {
    pub fn size(self) -> Duration {
        self.to.distance_to(self.from)
    }
}

/// Times in the store that lie ahead of every clock that is known.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Future {
    pub latest: Time,
    /// They were written before this, which is all that can be said.
    pub noticed: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Jumps {
    /// Oldest first.
    pub past: Vec<Jump>,
    pub future: Option<Future>,
}

impl Jumps {
    pub fn add(&mut self, jump: Jump) {
        if self.past.len() >= KEPT {
            self.past.remove(0);
        }
        self.past.push(jump);
    }

    /// Takes the time that jumps ahead have skipped for real. One that has undone a jump back has skipped none.
    pub fn trust(&mut self) {
        let mut behind = Duration::ZERO;
        self.past.retain(|jump| {
            if jump.to < jump.from {
                behind += jump.size();
                return true;
            }
            let undoes_a_jump = behind >= LEAST_JUMP;
            behind = behind.saturating_sub(jump.size());
            undoes_a_jump
        });
    }

    /// How long ago, at least, the clock read `time`. A time that no known clock can have given is noted as `future`.
    pub fn age(&mut self, time: Time, now: Time) -> Duration {
        if let Some(age) = self.age_by_known_clocks(time, now) {
            return age;
        }
        if let Some(future) = self.future
            && time <= future.latest
            && let Some(age) = self.age_by_known_clocks(future.noticed, now)
        {
            return age;
        }
        let latest = self.future.map_or(time, |future| future.latest.max(time));
        self.future = Some(Future { latest, noticed: now });
        Duration::ZERO
    }

    fn age_by_known_clocks(&self, time: Time, now: Time) -> Option<Duration> {
        let mut least = (time.since(now) < LARGE_STEP).then(|| now.since(time));
        let mut reading = now;
        for jump in self.past.iter().rev() {
            reading = Time(reading.0.saturating_sub(jump.to.0.saturating_sub(jump.from.0)));
            // Before the jump the clock may have read any earlier time, as it is not known when it was set.
            if time <= jump.from {
                let age = reading.since(time);
                least = Some(least.map_or(age, |least| least.min(age)));
            }
        }
        least
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 86_400;

    fn at(seconds: i64) -> Time {
        Time(seconds * 1_000_000_000)
    }

    #[test]
    fn no_age_is_too_high_and_each_is_right_once_the_clock_is() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let mut jumps = Jumps::default();
            let mut truth = 20_000 * DAY;
            let mut error = 0;
            let mut written = Vec::new();
            let glitch = rng.choice([-2000 * DAY, 2000 * DAY]).unwrap();
            for new_error in [glitch, 0, rng.i64(-99 * DAY..99 * DAY), rng.i64(-DAY..DAY)] {
                written.push((at(truth + error), truth));
                truth += rng.i64(1..3 * DAY);
                jumps.add(Jump { from: at(truth + error), to: at(truth + new_error) });
                error = new_error;
                truth += rng.i64(1..3 * DAY);
                for (time, when) in &written {
                    let age = jumps.age(*time, at(truth + error)).as_secs() as i64;
                    assert!(age <= truth - when);
                    assert!(error != 0 || written.len() > 2 || age == truth - when);
                }
            }
        }
    }

    #[test]
    fn trust_counts_time_that_was_skipped_and_not_a_jump_that_was_undone() {
        let age_after_trust = |steps: &[(i64, i64)], written: i64, now: i64| {
            let past =
                steps.iter().map(|(from, to)| Jump { from: at(from * DAY), to: at(to * DAY) }).collect();
            let mut jumps = Jumps { past, future: None };
            jumps.trust();
            jumps.age(at(written * DAY), at(now * DAY)).as_secs() as i64 / DAY
        };
        assert_eq!(age_after_trust(&[(1000, 1400)], 999, 1401), 402);
        assert_eq!(age_after_trust(&[(3000, 1000), (1002, 3002)], 1001, 3003), 2);
    }

    #[test]
    fn a_time_from_an_unknown_clock_ages_from_when_it_is_noticed() {
        let mut jumps = Jumps::default();
        let ages = [10, 11, 40].map(|day| jumps.age(at(900 * DAY), at(day * DAY)).as_secs() as i64 / DAY);
        assert_eq!(ages, [0, 1, 30]);
        assert_eq!(jumps.age(at(9 * DAY), at(40 * DAY)).as_secs() as i64, 31 * DAY);
    }
}
