//! Counts the tasks that this process has begun and ended, by kind.
//!
//! A restart goes by that to wait for the calls in flight, and the pulse to tell whether work is getting done.
//! A process serves one mount, so the counts are the process's.

use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

/// A supervisor hears these names from newer workers too. It takes one that it does not know for [`Task::Other`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Task {
    /// The thread that reads requests is serving one.
    Request,
    /// A call waits for a sync of the journal.
    Sync,
    /// A call waits for a checkpoint.
    Parked,
    Quick,
    Read,
    InPlace,
    Report,
    /// A call that may rightly sleep or work for hours, such as a throttled scrub.
    Lengthy,
    Opening,
    Closing,
    /// A thread waits for a bookie or for ZooKeeper.
    Cluster,
    #[serde(other)]
    Other,
}

/// Each has a cache line of its own, since different threads count different tasks.
#[repr(align(64))]
struct Counters {
    begun: AtomicU64,
    ended: AtomicU64,
}

static COUNTERS: [Counters; Task::Other as usize + 1] =
    [const { Counters { begun: AtomicU64::new(0), ended: AtomicU64::new(0) } }; _];
static LAST_REQUEST: AtomicU64 = AtomicU64::new(0);

/// The task ends when this is dropped.
#[must_use]
pub struct UnderWay(Task);

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub under_way: u64,
    pub ended: u64,
}

impl Task {
    /// The calls that the thread that reads requests has left to another to answer.
    pub const DEFERRED: [Task; 7] =
        [Task::Sync, Task::Parked, Task::Quick, Task::Read, Task::InPlace, Task::Report, Task::Lengthy];

    pub fn begin(self) -> UnderWay {
        COUNTERS[self as usize].begun.fetch_add(1, Ordering::AcqRel);
        UnderWay(self)
    }

    pub fn tally(self) -> Tally {
        let counters = &COUNTERS[self as usize];
        // In this order, no task is seen to end that was not seen to begin.
        let ended = counters.ended.load(Ordering::Acquire);
        Tally { under_way: counters.begun.load(Ordering::Acquire) - ended, ended }
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        COUNTERS[self.0 as usize].ended.fetch_add(1, Ordering::AcqRel);
    }
}

/// Begins a [`Task::Request`] for the kernel's request of this id.
pub fn begin_request(request: u64) -> UnderWay {
    LAST_REQUEST.store(request, Ordering::Relaxed);
    Task::Request.begin()
}

pub fn last_request() -> u64 {
    LAST_REQUEST.load(Ordering::Relaxed)
}
