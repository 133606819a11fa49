//! Finds out at run time whether a tactic, such as polling, gets more work done.
//!
//! What pays depends on the host and on what else runs there, so no fixed choice is right. Time is
//! cut into windows. Most follow the present choice. Now and then one tries the opposite, and its
//! rate of work is compared with that of the window before it.

use std::time::{Duration, Instant};

/// The usual length of a window. It must hold several pieces of work.
const WINDOW: Duration = Duration::from_millis(5);
/// A window that lasts this many times its length has had a break in the work, so its rate says nothing.
const LONGEST_OVERRUN: u32 = 10;
/// The most windows between two trials. It bounds both their cost and the time to notice a change.
const MAX_INTERVAL: u32 = 24;
/// A tactic costs CPU time or latency, so it has to gain this much.
const WORTHWHILE: f64 = 0.03;
/// A trial counts for no more than this, so that one window with a stall in it decides nothing.
const MAX_GAIN: f64 = 0.25;
/// The weight of the latest trial in the running mean.
const WEIGHT: f64 = 0.125;

pub struct Trial {
    window: Duration,
    window_began: Instant,
    work: u64,
    /// The last window's rate, while this window tries the opposite of the choice.
    rate_to_beat: Option<f64>,
    windows_since_trial: u32,
    interval: u32,
    /// The running mean of the share by which the tactic raised the rate.
    gain: f64,
}

impl Trial {
    /// The tactic is off until it has shown that it pays.
    pub fn new(now: Instant) -> Trial {
        Trial::with_window(WINDOW, now)
    }

    pub fn with_window(window: Duration, now: Instant) -> Trial {
        Trial {
            window,
            window_began: now,
            work: 0,
            rate_to_beat: None,
            windows_since_trial: 0,
            interval: 1,
            gain: 0.0,
        }
    }

    /// Whether to use the tactic for the next piece of work.
    pub fn is_on(&self) -> bool {
        let is_chosen = self.gain > WORTHWHILE;
        if self.rate_to_beat.is_some() { !is_chosen } else { is_chosen }
    }

    /// Counts work that has just been done.
    pub fn count(&mut self, work: u64, now: Instant) {
        self.work += work;
        let elapsed = now - self.window_began;
        if elapsed < self.window {
            return;
        }
        let rate = std::mem::take(&mut self.work) as f64 / elapsed.as_secs_f64();
        self.window_began = now;
        let rate_to_beat = self.rate_to_beat.take();
        if elapsed > self.window * LONGEST_OVERRUN {
            return;
        }
        if let Some(usual_rate) = rate_to_beat {
            self.compare(usual_rate, rate);
            return;
        }
        self.windows_since_trial += 1;
        if self.windows_since_trial >= self.interval {
            self.windows_since_trial = 0;
            self.rate_to_beat = Some(rate);
        }
    }

    fn compare(&mut self, usual_rate: f64, trial_rate: f64) {
        let is_chosen = self.gain > WORTHWHILE;
        let (with, without) = if is_chosen { (usual_rate, trial_rate) } else { (trial_rate, usual_rate) };
        let gain = ((with - without) / with.max(without).max(1.0)).clamp(-MAX_GAIN, MAX_GAIN);
        self.gain += (gain - self.gain) * WEIGHT;
        let confirms_choice = (gain > WORTHWHILE) == is_chosen;
        self.interval = if confirms_choice { MAX_INTERVAL.min(self.interval * 2) } else { 1 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Works for `seconds` with a noise of ±20% a window, and returns the share of that time with the tactic on.
    fn share_on(trial: &mut Trial, now: &mut Instant, speedup: f64, seconds: u32) -> f64 {
        let mut rng = fastrand::Rng::with_seed(1);
        let windows = seconds * 200;
        let mut windows_on = 0;
        for _ in 0..windows {
            let work = 1000.0 * (0.8 + 0.4 * rng.f64()) * if trial.is_on() { speedup } else { 1.0 };
            windows_on += u32::from(trial.is_on());
            *now += WINDOW;
            trial.count(work as u64, *now);
        }
        f64::from(windows_on) / f64::from(windows)
    }

    #[test]
    fn a_break_in_the_work_does_not_make_a_tactic_look_good() {
        let mut now = Instant::now();
        let mut trial = Trial::new(now);
        now += Duration::from_secs(60);
        for _ in 0..100 {
            trial.count(1000, now);
            now += WINDOW;
            assert_eq!(trial.gain, 0.0);
        }
    }

    #[test]
    fn a_tactic_is_used_while_it_pays_and_dropped_when_it_costs() {
        let mut now = Instant::now();
        let mut trial = Trial::new(now);
        for (speedup, expected) in [(1.4, 0.85..1.0), (0.8, 0.0..0.2), (1.3, 0.8..1.0)] {
            let share = share_on(&mut trial, &mut now, speedup, 5);
            assert!(expected.contains(&share), "on for {share} of the time, at {speedup} times the rate");
        }
    }
}
