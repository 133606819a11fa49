//! How long the syncer waits, after a sync, for the writers that it has just answered to come back.
//!
//! Without a wait, the first of a crowd to return gets a sync nearly to itself, and the others
//! stand by for all of it. Where syncs are quick, a wait for half of the crowd keeps both the disk
//! and the cores busy. Where they are slow, as on a cluster, one sync for nearly all costs less than two.
//!
//! A lone writer has the opposite trouble: by the time it is back the syncer is asleep, and waking
//! it takes a good part of a sync. Each wait is used only while it pays.

use std::time::{Duration, Instant};

use crate::trial::Trial;

/// Fewer writers than this fill the next batch during a sync, with no help.
const CROWD: usize = 8;
/// A lone writer that does nothing but append is back within this time.
const SPIN_FOR: Duration = Duration::from_micros(100);
const LONGEST_WAIT_FOR_HALF: Duration = Duration::from_micros(300);
const LONGEST_WAIT_FOR_MOST: Duration = Duration::from_micros(1500);
/// The wait for most is for slow syncs, and a window of its trial must hold several of those.
const WINDOW_FOR_SLOW_SYNCS: Duration = Duration::from_millis(40);
/// A lone writer whose syncs are further apart than this is not worth spinning for.
const BUSY: Duration = Duration::from_millis(2);

#[derive(Debug, PartialEq)]
pub enum Pause {
    None,
    /// Until the first waiter comes.
    Spin {
        at_most: Duration,
    },
    Sleep {
        until_waiters: usize,
        at_most: Duration,
    },
}

pub struct Gather {
    spinning: Trial,
    waiting_for_half: Trial,
    waiting_for_most: Trial,
    last_sync: Instant,
    next: Pause,
}

impl Default for Gather {
    fn default() -> Gather {
        let now = Instant::now();
        Gather {
            spinning: Trial::new(now),
            waiting_for_half: Trial::new(now),
            waiting_for_most: Trial::with_window(WINDOW_FOR_SLOW_SYNCS, now),
            last_sync: now,
            next: Pause::None,
        }
    }
}

impl Gather {
    /// `answered` waiters have had their sync, and `waiting` have come while it ran.
    pub fn note_sync(&mut self, answered: usize, waiting: usize, now: Instant) {
        let writers = answered + waiting;
        let is_busy = now - self.last_sync < BUSY;
        self.last_sync = now;
        self.next = Pause::None;
        if writers >= CROWD {
            self.next = self.pause_for_crowd(answered, writers, now);
        } else if (answered, waiting) == (1, 0) && is_busy {
            self.spinning.count(1, now);
            if self.spinning.is_on() {
                self.next = Pause::Spin { at_most: SPIN_FOR };
            }
        }
    }

    /// The wait for half is tried and used only while the wait for most is off.
    fn pause_for_crowd(&mut self, answered: usize, writers: usize, now: Instant) -> Pause {
        self.waiting_for_most.count(answered as u64, now);
        if self.waiting_for_most.is_on() {
            // A straggler should not hold up the others.
            return Pause::Sleep { until_waiters: writers * 9 / 10, at_most: LONGEST_WAIT_FOR_MOST };
        }
        self.waiting_for_half.count(answered as u64, now);
        if self.waiting_for_half.is_on() {
            return Pause::Sleep { until_waiters: writers / 2, at_most: LONGEST_WAIT_FOR_HALF };
        }
        Pause::None
    }

    pub fn take_pause(&mut self) -> Pause {
        std::mem::replace(&mut self.next, Pause::None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pauses(answered: usize, apart: Duration) -> Vec<Pause> {
        let mut gather = Gather::default();
        let start = Instant::now();
        let pause_after = |sync| {
            gather.note_sync(answered, 0, start + apart * sync);
            gather.take_pause()
        };
        (1..10_000).map(pause_after).collect()
    }

    #[test]
    fn only_a_busy_lone_writer_is_spun_for() {
        let spin = Pause::Spin { at_most: SPIN_FOR };
        assert!(pauses(1, Duration::from_micros(200)).contains(&spin));
        assert!(!pauses(1, Duration::from_millis(10)).contains(&spin));
        assert!(!pauses(2, Duration::from_micros(200)).contains(&spin));
    }

    #[test]
    fn a_wait_for_a_crowd_that_gains_nothing_is_only_tried_now_and_then() {
        let pauses = pauses(16, Duration::from_micros(500));
        for (until_waiters, at_most) in [(8, LONGEST_WAIT_FOR_HALF), (14, LONGEST_WAIT_FOR_MOST)] {
            let sleep = Pause::Sleep { until_waiters, at_most };
            let sleeps = pauses.iter().filter(|pause| **pause == sleep).count();
            assert!((1..pauses.len() / 10).contains(&sleeps), "{sleeps} waits for {until_waiters}");
        }
    }

    #[test]
    fn a_crowd_comes_to_share_each_slow_sync() {
        let sync = Duration::from_millis(3);
        let time_to_come_back = Duration::from_millis(1);
        let mut gather = Gather::default();
        let mut now = Instant::now();
        let mut shared_syncs = 0;
        let (crowd, most) = (100, 90);
        for _ in 0..1000 {
            if gather.take_pause() == (Pause::Sleep { until_waiters: most, at_most: LONGEST_WAIT_FOR_MOST }) {
                shared_syncs += 1;
                now += time_to_come_back + sync;
                gather.note_sync(most, crowd - most, now);
            } else {
                now += sync;
                gather.note_sync(crowd / 2, crowd / 2, now);
            }
        }
        assert!(shared_syncs > 800, "{shared_syncs}");
    }
}
