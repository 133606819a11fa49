//! Spaces the runs of a recurring job, so that a long one takes only a share of the time.

use std::time::Duration;

pub struct Pacer {
    /// A pause is so many times as long as a run.
    ratio: u32,
    previous_run: Duration,
}

impl Pacer {
    pub fn new(ratio: u32) -> Pacer {
        Pacer { ratio, previous_run: Duration::ZERO }
    }

    /// The shorter of the last two runs counts. One that an outage or Ctrl-Z has held up says nothing of the
    /// job's cost, and a multiple of it could be hours.
    pub fn pause_after(&mut self, run: Duration) -> Duration {
        let previous_run = std::mem::replace(&mut self.previous_run, run);
        self.ratio * run.min(previous_run)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_runs_that_stay_long_make_the_pause_long() {
        let mut pacer = Pacer::new(10);
        let pauses =
            [600, 1, 1, 600, 1, 7, 7].map(|run| pacer.pause_after(Duration::from_secs(run)).as_secs());
        assert_eq!(pauses, [0, 10, 10, 10, 10, 10, 70]);
    }
}
