//! How a part tells a thread that there is work for it, and a caller that its wait may be over.

use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};

use crate::locks::{Condvar, Mutex, Rank};

/// A wake-up call that is not lost if nobody is waiting yet. Calls that come together count as one.
pub struct Signal {
    sender: Sender<()>,
    receiver: Receiver<()>,
}

impl Default for Signal {
    fn default() -> Signal {
        let (sender, receiver) = crossbeam_channel::bounded(1);
        Signal { sender, receiver }
    }
}

impl Signal {
    pub fn raise(&self) {
        // It fails only if the signal is raised already.
        let _ = self.sender.try_send(());
    }

    pub fn wait(&self, at_most: Duration) {
        let _ = self.receiver.recv_timeout(at_most);
    }
}

/// A signal for each background thread.
#[derive(Default)]
pub struct Wakeups {
    pub checkpointer: Signal,
    pub compactor: Signal,
    pub filters: Signal,
    pub indexer: Signal,
    pub monitor: Signal,
    pub scrubber: Signal,
    pub upgrader: Signal,
}

impl Wakeups {
    pub fn raise_all(&self) {
        let Wakeups { checkpointer, compactor, filters, indexer, monitor, scrubber, upgrader } = self;
        for signal in [checkpointer, compactor, filters, indexer, monitor, scrubber, upgrader] {
            signal.raise();
        }
    }
}

/// Counts the events after which a change that was told to wait may go through.
///
/// A part announces after it has changed its state, and a caller reads the count before it tries.
/// So no event can fall between the try and the wait.
pub struct Progress {
    count: Mutex<u64>,
    changed: Condvar,
}

impl Default for Progress {
    fn default() -> Progress {
        Progress { count: Mutex::new(Rank::Leaf, 0), changed: Condvar::default() }
    }
}

impl Progress {
    pub(super) fn announce(&self) {
        *self.count.lock() += 1;
        self.changed.notify_all();
    }

    /// Calls `attempt`, and again after each event, until it gives an outcome.
    pub fn retry<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> T {
        loop {
            let seen = *self.count.lock();
            if let Some(outcome) = attempt() {
                return outcome;
            }
            let mut count = self.count.lock();
            while *count == seen {
                self.changed.wait(&mut count);
            }
        }
    }
}
