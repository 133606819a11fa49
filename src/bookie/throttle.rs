//! Keeps a compaction or a scrub to `compaction-rate`.

use std::time::{Duration, Instant};

use super::context::Context;

pub(super) struct Throttle<'a> {
    context: &'a Context,
    /// When the bytes so far are paid for.
    due: Instant,
}

impl<'a> Throttle<'a> {
    pub fn new(context: &'a Context) -> Throttle<'a> {
        Throttle { context, due: Instant::now() }
    }

    /// Counts bytes that have been read, and sleeps if they came too fast.
    pub fn pass(&mut self, bytes: u64) {
        let Some(rate) = self.context.settings().compaction_rate else { return };
        let now = Instant::now();
        self.due = now.max(self.due + Duration::from_secs_f64(bytes as f64 / rate as f64));
        std::thread::sleep(self.due - now);
    }
}
