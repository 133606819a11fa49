//! Answers every request that has been read, and reads no more, so that a worker can leave with none in flight.
//!
//! It is for a kernel that cannot resend requests. Those that have not been read wait for the next worker.
//! A process serves one connection, so the state is the process's.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::tasks::Task;

/// The thread that reads requests can stop only after one. `bookiefs restart` sends one every few milliseconds,
/// and a mount that gets none for this long is taken for idle.
const WAIT_FOR_A_REQUEST: Duration = Duration::from_secs(1);
/// All callers are held up meanwhile, so one that takes longer than this, such as a large seal, is given up.
const WAIT_FOR_ANSWERS: Duration = Duration::from_secs(10);

static IS_WANTED: AtomicBool = AtomicBool::new(false);
static HAS_STOPPED_READING: AtomicBool = AtomicBool::new(false);

/// For the thread that reads requests, between two of them. Once a drain has begun, it does not return.
pub(super) fn stop_reading_if_wanted() {
    while IS_WANTED.load(Ordering::Acquire) {
        HAS_STOPPED_READING.store(true, Ordering::Release);
        std::thread::park();
    }
}

pub fn drain() {
    IS_WANTED.store(true, Ordering::Release);
    wait_until(WAIT_FOR_A_REQUEST, || HAS_STOPPED_READING.load(Ordering::Acquire));
    wait_until(WAIT_FOR_ANSWERS, || unanswered() == 0);
    if let calls @ 1.. = unanswered() {
        log::warn!("{calls} calls have not ended in time for the restart, and fail with ECONNABORTED");
    }
}

fn unanswered() -> u64 {
    Task::DEFERRED.iter().map(|task| task.tally().under_way).sum()
}

fn wait_until(limit: Duration, condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() && started.elapsed() < limit {
        std::thread::sleep(Duration::from_micros(200));
    }
}
