//! How long to go on trying while the cluster does not answer.
//!
//! A write that was given up may yet arrive, so nothing can be built on its failure. A serving mount
//! therefore never gives one up. It reports an outage after `cluster-timeout`, by which the layers
//! above turn their callers away, and carries on when the write goes through.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::error::{Superseded, Unreachable, Unusable};
use crate::bookkeeper::{self, ClusterError};
use crate::error::{Damage, Error, Result};
use crate::tasks::Task;

const PAUSE: Duration = Duration::from_millis(100);

/// Repeats `attempt` while the cluster is unavailable, for `limit` at most.
pub fn for_up_to<T>(
    limit: Duration,
    mut attempt: impl FnMut() -> bookkeeper::Result<T>,
) -> bookkeeper::Result<T> {
    let _waiting = Task::Cluster.begin();
    let started = Instant::now();
    loop {
        match attempt() {
            Err(ClusterError::Unavailable(_)) if started.elapsed() < limit => std::thread::sleep(PAUSE),
            outcome => return outcome,
        }
    }
}

/// A write that is being tried again.
struct StalledWrite {
    since: Instant,
    cause: ClusterError,
}

pub struct Retry {
    url: String,
    pub timeout: Duration,
    /// Then writes never time out, and a certificate or a password that is refused is an outage like any other.
    is_serving: AtomicBool,
    /// Why no write will be tried again.
    stop_reason: OnceLock<Error>,
    stalled_writes: Mutex<BTreeMap<u64, StalledWrite>>,
    next_write_id: AtomicU64,
    /// Reads that come soon after one has timed out do not wait, or a queue of them would take for ever.
    last_read_timeout: Mutex<Option<Instant>>,
}

impl Retry {
    pub fn new(url: String, timeout: Duration) -> Retry {
        Retry {
            url,
            timeout,
            is_serving: AtomicBool::new(false),
            stop_reason: OnceLock::new(),
            stalled_writes: Mutex::default(),
            next_write_id: AtomicU64::new(0),
            last_read_timeout: Mutex::default(),
        }
    }

    pub fn wait_out_outages(&self, wait: bool) {
        self.is_serving.store(wait, Ordering::Relaxed);
    }

    /// Fails every write from now on. Returns the first reason that was given.
    pub fn stop_writes(&self, reason: Error) -> Error {
        self.stop_reason.get_or_init(|| reason).clone()
    }

    pub fn stop_reason(&self) -> Option<&Error> {
        self.stop_reason.get()
    }

    pub fn is_stopped(&self) -> bool {
        self.stop_reason().is_some()
    }

    /// Why a write has been waiting for longer than `cluster-timeout`, if one has.
    pub fn overdue_write(&self) -> Option<ClusterError> {
        let stalled = self.stalled_writes.lock();
        stalled.values().find(|write| write.since.elapsed() > self.timeout).map(|write| write.cause.clone())
    }

    /// The store's error for a call that is not tried again.
    pub fn to_error(&self, cause: ClusterError) -> Error {
        let url = self.url.clone();
        match cause {
            ClusterError::Unavailable(_) => {
                Unreachable::TimedOut { url, timeout: self.timeout, cause }.into()
            }
            ClusterError::Refused(_) => Unreachable::Refused(cause).into(),
            ClusterError::Formatted => Superseded::ClusterFormatted { url }.into(),
            ClusterError::Lost(_) => Error::damaged(&url, Damage::LostByCluster(Arc::new(cause))),
            ClusterError::Fenced | ClusterError::Unusable(_) => Unusable::Cluster { url, cause }.into(),
        }
    }

    fn may_pass(&self, cause: &ClusterError) -> bool {
        match cause {
            ClusterError::Unavailable(_) => true,
            ClusterError::Refused(_) => self.is_serving.load(Ordering::Relaxed),
            _ => false,
        }
    }

    pub fn read<T>(&self, mut attempt: impl FnMut() -> bookkeeper::Result<T>) -> Result<T> {
        let _waiting = Task::Cluster.begin();
        let started = Instant::now();
        loop {
            let cause = match attempt() {
                Err(cause) if self.may_pass(&cause) => cause,
                outcome => return outcome.map_err(|cause| self.to_error(cause)),
            };
            let another_timed_out =
                self.last_read_timeout.lock().is_some_and(|when| when.elapsed() < self.timeout);
            if started.elapsed() > self.timeout || another_timed_out {
                *self.last_read_timeout.lock() = Some(Instant::now());
                return Err(self.to_error(cause));
            }
            std::thread::sleep(PAUSE);
        }
    }

    /// Any error stops all writes.
    pub fn write<T>(&self, mut attempt: impl FnMut() -> bookkeeper::Result<T>) -> Result<T> {
        let _waiting = Task::Cluster.begin();
        let since = Instant::now();
        let id = self.next_write_id.fetch_add(1, Ordering::Relaxed);
        let may_wait = || self.is_serving.load(Ordering::Relaxed) || since.elapsed() < self.timeout;
        let outcome = loop {
            if let Some(reason) = self.stop_reason() {
                break Err(reason.clone());
            }
            match attempt() {
                Ok(value) => break Ok(value),
                Err(cause) if self.may_pass(&cause) && may_wait() => {
                    self.stalled_writes.lock().insert(id, StalledWrite { since, cause });
                    std::thread::sleep(PAUSE);
                }
                Err(cause) => break Err(self.stop_writes(self.to_error(cause))),
            }
        };
        self.stalled_writes.lock().remove(&id);
        outcome
    }
}
