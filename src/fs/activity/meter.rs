//! Rates, worked out from whole seconds so that an append costs a few additions.

use crate::ids::Time;

/// What is left of a demand after one second. It forgets most within ten.
const DECAY: f64 = 0.9;

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub bytes: u64,
    pub lines: u64,
    pub refusals: u64,
}

/// What has happened in this second and the last.
#[derive(Clone, Copy, Default)]
pub struct Rates {
    second: u64,
    current: Counts,
    previous: Counts,
}

impl Rates {
    /// The counts of the second that `now` is in.
    pub fn at(&mut self, now: Time) -> &mut Counts {
        let second = now.millis() / 1000;
        // A call that had to wait can be a little older than the last.
        if second > self.second || second + 60 < self.second {
            self.previous = if second == self.second + 1 { self.current } else { Counts::default() };
            self.current = Counts::default();
            self.second = second;
        }
        &mut self.current
    }

    /// The counts of the second that ends `now`, if what came in the last whole one was evenly spread.
    pub fn per_second(mut self, now: Time) -> Counts {
        let current = *self.at(now);
        let rest = |previous: u64| previous * (1000 - now.millis() % 1000) / 1000;
        Counts {
            bytes: current.bytes + rest(self.previous.bytes),
            lines: current.lines + rest(self.previous.lines),
            refusals: current.refusals + rest(self.previous.refusals),
        }
    }
}

/// A sum of bytes that fades. At a steady rate it comes to ten seconds' worth.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    second: u64,
    sum: u64,
}

impl Demand {
    pub fn at(self, now: Time) -> u64 {
        match (now.millis() / 1000).abs_diff(self.second) {
            0 => self.sum,
            seconds => (self.sum as f64 * DECAY.powf(seconds as f64)) as u64,
        }
    }

    pub fn add(&mut self, bytes: u64, now: Time) {
        *self = Demand { second: now.millis() / 1000, sum: self.at(now) + bytes };
    }
}
