//! The threads that decide when to sync, checkpoint, measure, collect, index, scrub and read ahead.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::{Bookie, Effort};
use crate::error::{Error, Result};
use crate::space::{Dir, State, sum_by_device};

/// How soon to look again while writes are refused, whatever `check-interval` is.
const WHILE_REFUSING: Duration = Duration::from_millis(250);
const MINOR_PER_MAJOR: u32 = 24;

/// A wake-up call that is not lost if nobody is waiting yet.
#[derive(Default)]
pub struct Signal {
    raised: AtomicBool,
    lock: Mutex<()>,
    wake: Condvar,
}

impl Signal {
    pub fn raise(&self) {
        if !self.raised.load(Ordering::Acquire) && !self.raised.swap(true, Ordering::AcqRel) {
            drop(self.lock.lock());
            self.wake.notify_one();
        }
    }

    pub fn raise_if(&self, condition: bool) {
        if condition {
            self.raise();
        }
    }

    pub fn wait(&self, at_most: Duration) {
        self.wake.wait_while_for(&mut self.lock.lock(), |_| !self.raised.load(Ordering::Acquire), at_most);
        self.raised.swap(false, Ordering::AcqRel);
    }
}

/// Starts a thread that lasts as long as the process. A worker that cannot start one cannot serve.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) {
    if let Err(error) = std::thread::Builder::new().name(name.into()).spawn(work) {
        log::error!("cannot start the {name} thread: {error}; raise the limit on processes");
        crate::logging::flush();
        std::process::exit(1);
    }
}

impl Bookie {
    /// Errors are not handled here: each has already become the store's state, or an event.
    pub fn start(self: &Arc<Bookie>) {
        self.medium.wait_out_outages(true);
        let run = |name, work: fn(&Bookie)| {
            let bookie = self.clone();
            spawn(name, move || work(&bookie));
        };
        run("sync", Bookie::run_syncer);
        run("checkpoint", Bookie::run_checkpointer);
        run("monitor", Bookie::run_monitor);
        run("gc", Bookie::run_collector);
        run("index", Bookie::run_indexer);
        run("scrub", Bookie::run_scrubber);
        // Expanding blocks is what limits a cold read, and one core is not enough for it.
        (0..2).for_each(|_| run("read-ahead", Bookie::run_read_ahead));
    }

    /// Does `work` for someone who is waiting. In an outage they get an error, and the work waits on alone.
    pub fn on_request(self: &Arc<Bookie>, work: fn(&Bookie) -> Result<()>) -> Result<()> {
        if self.settings().cluster.is_none() {
            return work(self);
        }
        let check = || self.core.lock().space.outage().map_or(Ok(()), |why| Err(Error::unreachable(why)));
        let (bookie, (done, outcome)) = (self.clone(), std::sync::mpsc::channel());
        check().map(|()| spawn("request", move || _ = done.send(work(&bookie))))?;
        loop {
            match outcome.recv_timeout(WHILE_REFUSING) {
                Ok(outcome) => return outcome,
                Err(_) => check()?,
            }
        }
    }

    fn run_syncer(&self) {
        loop {
            let mut core = self.core.lock();
            if !core.commit.is_wanted() {
                // Early enough for the sync itself to end within the interval.
                let patience = (core.space.settings.sync_interval * 3 / 4).max(Duration::from_millis(1));
                let timed_out = self.sync_wanted.wait_for(&mut core, patience).timed_out();
                let dirty = core.journal.as_ref().is_some_and(|journal| journal.is_dirty());
                if timed_out && !core.commit.is_wanted() && (!dirty || core.commit.failure.is_some()) {
                    core.commit.syncer_asleep = true;
                    self.sync_wanted.wait(&mut core);
                    continue;
                }
            }
            drop(core);
            let _ = self.sync();
            self.gather();
        }
    }

    fn run_checkpointer(&self) {
        loop {
            let stalled = self.core.lock().space.flags.stalled.is_some();
            if stalled {
                // Each refused write asks for a checkpoint. Trying that often would only wear the disk.
                std::thread::sleep(WHILE_REFUSING);
            }
            self.checkpoint_wanted.wait(if stalled {
                WHILE_REFUSING
            } else {
                self.settings().checkpoint_interval
            });
            let _ = self.checkpoint();
        }
    }

    fn run_monitor(&self) {
        loop {
            let space = self.core.lock().space.clone();
            let used = |dir: &Dir| dir.share(&space.settings).used;
            self.stats
                .fill
                .sample(sum_by_device(space.ledger_dirs(), used, |dir| dir.reading.used.max(used(dir))));
            let refusing = matches!(space.state(), State::Full(_) | State::Exhausted(_));
            // The readings are also what ends the wait for a cluster that does not answer.
            let watchful = refusing || self.medium.outage_check_interval().is_some();
            let interval = space.settings.check_interval;
            self.monitor_wanted.wait(if watchful { interval.min(WHILE_REFUSING) } else { interval });
            self.measure();
        }
    }

    fn run_collector(&self) {
        let (mut scheduled, mut rounds) = (Instant::now(), 0);
        // What the last collection saw, so that the same sight does not start another.
        let (mut garbage_left, mut seen) = (0, None);
        loop {
            let (urgency, interval) = (self.urgency(), self.settings().gc_interval);
            let core = self.core.lock();
            let (garbage, deletions) = (core.catalog.garbage(), core.deletions);
            drop(core);
            let piled_up = garbage >= garbage_left + self.sizes.entry_log / 2;
            let effort = if urgency.is_some() && (piled_up || seen != Some((urgency, deletions))) {
                urgency
            } else if scheduled.elapsed() >= interval {
                (scheduled, rounds) = (Instant::now(), rounds + 1);
                urgency.or(Some(if rounds % MINOR_PER_MAJOR == 0 { Effort::Major } else { Effort::Minor }))
            } else {
                piled_up.then_some(Effort::Minor)
            };
            let mut pause = interval.saturating_sub(scheduled.elapsed());
            if let Some(effort) = effort {
                if self.collect(effort).is_ok() {
                    let core = self.core.lock();
                    // Garbage that came meanwhile was not looked at.
                    (garbage_left, seen) = (
                        if core.deletions == deletions { core.catalog.garbage() } else { 0 },
                        Some((urgency, deletions)),
                    );
                } else {
                    std::thread::sleep(Duration::from_secs(1));
                    pause = Duration::ZERO;
                }
                // A burst of deletions is best collected in few passes.
                std::thread::sleep(if urgency.is_some() { WHILE_REFUSING / 5 } else { WHILE_REFUSING });
            }
            self.gc_wanted.wait(pause);
        }
    }

    fn run_indexer(&self) {
        loop {
            self.maintain_index();
            // The index takes room too, which the budget must see.
            self.measure();
            self.index_wanted.wait(Duration::from_secs(10));
        }
    }

    fn run_scrubber(&self) {
        // The first is early, or a host that restarts every week would never be scrubbed.
        let (mut last, mut at_most) = (Instant::now(), Duration::from_secs(3600));
        loop {
            match self
                .settings()
                .scrub_interval
                .map(|interval| interval.min(at_most).saturating_sub(last.elapsed()))
            {
                Some(Duration::ZERO) => {
                    let _ = self.scrub();
                    (last, at_most) = (Instant::now(), Duration::MAX);
                }
                left => self.scrub_wanted.wait(left.unwrap_or(Duration::from_secs(3600))),
            }
        }
    }

    fn run_read_ahead(&self) {
        crate::sys::yield_to_others();
        loop {
            let (ledger, offset) = self.read_cache.next_read_ahead();
            self.read_ahead(ledger, offset);
        }
    }
}
