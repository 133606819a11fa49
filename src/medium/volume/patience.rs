//! How long to go on trying while the cluster does not answer.
//!
//! A write that was given up may yet arrive, so nothing can be built on its failure. A serving mount
//! therefore never gives one up. It reports an outage after `cluster-timeout`, by which the layers
//! above turn their callers away, and carries on when the write goes through.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::error::{Unreachable, Unusable};
use crate::bookkeeper::{self, Fault};
use crate::error::{Damage, Error, Result};

pub const PAUSE: Duration = Duration::from_millis(100);
pub const BRIEFLY: Duration = Duration::from_secs(3);

pub struct Patience {
    place: String,
    pub timeout: Duration,
    insisting: AtomicBool,
    /// Why no write will be tried again.
    ending: OnceLock<Error>,
    /// The writes that are being tried again: since when, and why.
    stalls: Mutex<BTreeMap<u64, (Instant, Fault)>>,
    next_stall: AtomicU64,
    /// When a read was last given up. Those that follow soon do not wait, or a queue of them would take for ever.
    gave_up: Mutex<Option<Instant>>,
}

impl Patience {
    pub fn new(place: String, timeout: Duration) -> Patience {
        let (insisting, ending, stalls, next_stall, gave_up) = Default::default();
        Patience { place, timeout, insisting, ending, stalls, next_stall, gave_up }
    }

    pub fn insist(&self, insist: bool) {
        self.insisting.store(insist, Ordering::Relaxed);
    }

    /// Returns the first reason that was given.
    pub fn end(&self, why: Error) -> Error {
        self.ending.get_or_init(|| why).clone()
    }

    pub fn ending(&self) -> Option<&Error> {
        self.ending.get()
    }

    /// Why a write has been waiting for longer than `cluster-timeout`, if one has.
    pub fn stall(&self) -> Option<Fault> {
        let stalls = self.stalls.lock();
        stalls.values().find(|(since, _)| since.elapsed() > self.timeout).map(|(_, why)| why.clone())
    }

    pub fn explain(&self, cause: Fault) -> Error {
        let url = self.place.clone();
        match cause {
            Fault::Away(_) => Unreachable::TimedOut { url, timeout: self.timeout, cause }.into(),
            Fault::Lost(_) => Error::damaged(&url, Damage::LostByCluster(std::sync::Arc::new(cause))),
            Fault::Fenced | Fault::Unfit(_) => Unusable::Cluster { url, cause }.into(),
        }
    }

    pub fn read<T>(&self, mut attempt: impl FnMut() -> bookkeeper::Result<T>) -> Result<T> {
        let started = Instant::now();
        loop {
            let is_hopeless = || {
                started.elapsed() > self.timeout
                    || self.gave_up.lock().is_some_and(|when| when.elapsed() < self.timeout)
            };
            match attempt() {
                Err(Fault::Away(_)) if !is_hopeless() => std::thread::sleep(PAUSE),
                Err(fault @ Fault::Away(_)) => {
                    *self.gave_up.lock() = Some(Instant::now());
                    return Err(self.explain(fault));
                }
                outcome => return outcome.map_err(|fault| self.explain(fault)),
            }
        }
    }

    /// Any error ends all writing.
    pub fn write<T>(&self, mut attempt: impl FnMut() -> bookkeeper::Result<T>) -> Result<T> {
        let (started, stall) = (Instant::now(), self.next_stall.fetch_add(1, Ordering::Relaxed));
        let outcome = loop {
            if let Some(ending) = self.ending() {
                break Err(ending.clone());
            }
            match attempt() {
                Err(why @ Fault::Away(_))
                    if self.insisting.load(Ordering::Relaxed) || started.elapsed() < self.timeout =>
                {
                    self.stalls.lock().insert(stall, (started, why));
                    std::thread::sleep(PAUSE);
                }
                outcome => break outcome.map_err(|fault| self.end(self.explain(fault))),
            }
        };
        self.stalls.lock().remove(&stall);
        outcome
    }
}
