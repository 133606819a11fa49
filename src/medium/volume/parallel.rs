//! Runs steps side by side that each cost a few round trips, since a mount waits for all of them.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use crate::error::Result;

const MAX_THREADS: usize = 12;

pub fn try_for_each<T: Sync>(items: &[T], work: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    let next = AtomicUsize::new(0);
    let work_through = || {
        while let Some(item) = items.get(next.fetch_add(1, Ordering::Relaxed)) {
            work(item)?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        // If a thread cannot be started, the others do its share.
        let helpers: Vec<_> = (1..items.len().min(MAX_THREADS))
            .filter_map(|_| thread::Builder::new().spawn_scoped(scope, work_through).ok())
            .collect();
        let mut outcome = work_through();
        for helper in helpers {
            outcome = outcome.and(helper.join().expect("a panic is fatal"));
        }
        outcome
    })
}
