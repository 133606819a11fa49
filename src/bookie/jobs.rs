//! Long work that a command asks for, and then asks about until it is done.
//!
//! The work has a thread of its own, so the command can be interrupted. Each question repeats the order, so a command
//! that keeps asking gets its answer from whichever worker serves.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::signals::Signal;
use crate::clock;
use crate::locks::{Mutex, Rank};

/// Once there are more jobs than this, all that have ended are forgotten.
const KEPT: usize = 64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum JobState<T> {
    Running { done_bytes: u64, total_bytes: u64 },
    Done(T),
}

impl<T> JobState<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> JobState<U> {
        match self {
            JobState::Running { done_bytes, total_bytes } => JobState::Running { done_bytes, total_bytes },
            JobState::Done(outcome) => JobState::Done(change(outcome)),
        }
    }
}

/// How a job tells of its progress.
#[derive(Default)]
pub struct Meter {
    done_bytes: AtomicU64,
    total_bytes: AtomicU64,
}

impl Meter {
    pub fn begin(&self, total_bytes: u64) {
        self.done_bytes.store(0, Relaxed);
        self.total_bytes.store(total_bytes, Relaxed);
    }

    pub fn total_bytes(&self) -> u64 {
        self.total_bytes.load(Relaxed)
    }

    pub fn advance(&self, bytes: u64) {
        self.done_bytes.fetch_add(bytes, Relaxed);
    }
}

/// The times are [`clock::monotonic`].
struct Job<T> {
    last_asked: Duration,
    /// With when that run began.
    last_outcome: Option<(Duration, T)>,
}

impl<T> Job<T> {
    fn outcome_since(&self, asked: Duration) -> Option<&T> {
        self.last_outcome.as_ref().filter(|(began, _)| *began >= asked).map(|(_, outcome)| outcome)
    }

    fn is_due(&self) -> bool {
        self.outcome_since(self.last_asked).is_none()
    }
}

/// The jobs of one kind. They run one at a time.
pub struct Jobs<Order, Outcome> {
    jobs: Mutex<BTreeMap<Order, Job<Outcome>>>,
    meter: Meter,
    wakeup: Signal,
}

impl<Order, Outcome> Default for Jobs<Order, Outcome> {
    fn default() -> Self {
        Jobs {
            jobs: Mutex::new(Rank::Leaf, BTreeMap::new()),
            meter: Meter::default(),
            wakeup: Signal::default(),
        }
    }
}

impl<Order: Ord + Clone, Outcome: Clone> Jobs<Order, Outcome> {
    /// Returns the outcome of a run that began at the time `asked` or later. If there is none, it has one started.
    /// The progress is that of whichever job is running.
    pub fn ask(&self, order: Order, asked: Duration) -> JobState<Outcome> {
        let mut jobs = self.jobs.lock();
        if jobs.len() > KEPT {
            jobs.retain(|other, job| job.is_due() || *other == order);
        }
        let job = jobs.entry(order).or_insert(Job { last_asked: Duration::ZERO, last_outcome: None });
        if let Some(outcome) = job.outcome_since(asked) {
            return JobState::Done(outcome.clone());
        }
        // The time comes from the command. One in the future would have the job run for ever.
        job.last_asked = job.last_asked.max(asked.min(clock::monotonic()));
        self.wakeup.raise();
        let Meter { done_bytes, total_bytes } = &self.meter;
        JobState::Running { done_bytes: done_bytes.load(Relaxed), total_bytes: total_bytes.load(Relaxed) }
    }

    /// The loop of the jobs' thread.
    pub(super) fn serve(&self, work: impl Fn(&Order, &Meter) -> Outcome) -> ! {
        loop {
            let Some(order) = self.longest_due() else {
                self.wakeup.wait(Duration::MAX);
                continue;
            };
            let began = clock::monotonic();
            let outcome = work(&order, &self.meter);
            self.meter.begin(0);
            self.jobs.lock().get_mut(&order).expect("a job that is due stays").last_outcome =
                Some((began, outcome));
        }
    }

    fn longest_due(&self) -> Option<Order> {
        let jobs = self.jobs.lock();
        let due = jobs.iter().filter(|(_, job)| job.is_due());
        due.min_by_key(|(_, job)| job.last_asked).map(|(order, _)| order.clone())
    }
}
