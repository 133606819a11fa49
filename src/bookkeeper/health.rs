//! How one bookie is doing, and when to ask it.
//!
//! A bookie answers a request for its disk's usage from the pool of threads that serves reads, which others can keep
//! busy for long. So that answer is never what its life depends on. An acknowledged add shows that it lives, and with no
//! adds to go by it gets a *ping*, which a pool of its own serves.

use std::time::{Duration, Instant};

use super::wire::{Disk, Response, status};
use super::{ClusterError, Result};

/// A bookie logs each request for its disk's usage, so it is not asked more often.
const DISK_INTERVAL: Duration = Duration::from_secs(5);
/// While a request for its usage is unanswered, a bookie gets a ping each time that it has been silent for this long.
const PING_AFTER: Duration = Duration::from_secs(1);

/// The states order from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Writable,
    /// A bookie does not say why. Unless its operator has a hand in it, it is out of space.
    ReadOnly,
    Down,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Probe {
    Disk,
    Ping,
}

pub struct Health {
    /// The state that ZooKeeper lists it in.
    pub listed: State,
    /// `None` until it has told.
    pub disk: Option<Disk>,
    /// When it last sent anything.
    pub heard: Instant,
    /// Why it does not serve, from any failure until a probe is answered.
    trouble: Option<ClusterError>,
    disk_answered: Option<Instant>,
    awaited: Vec<Probe>,
}

impl Health {
    pub fn new(id: &str) -> Health {
        Health {
            listed: State::Down,
            disk: None,
            heard: Instant::now(),
            trouble: Some(ClusterError::Unavailable(format!("bookie {id} has yet to answer"))),
            disk_answered: None,
            awaited: Vec::new(),
        }
    }

    pub fn state(&self) -> State {
        if self.trouble.is_none() { self.listed } else { State::Down }
    }

    /// Why it does not serve although it is running, if that is for the operator to mend.
    pub fn refusal(&self) -> Option<&str> {
        match &self.trouble {
            Some(ClusterError::Refused(why)) if self.listed != State::Down => Some(why),
            _ => None,
        }
    }

    pub fn note_failure(&mut self, error: ClusterError) {
        if let ClusterError::Refused(why) = &error
            && self.refusal().is_none()
        {
            log::warn!("{why}");
        }
        self.trouble = Some(error);
    }

    pub fn has_probe_in_flight(&self) -> bool {
        !self.awaited.is_empty()
    }

    /// Returns the probes that the caller is to send now.
    pub fn begin_probes(&mut self) -> Vec<Probe> {
        if self.listed == State::Down {
            return Vec::new();
        }
        let is_in_doubt = self.trouble.is_some();
        let mut due = Vec::new();
        let is_late = self.awaited.contains(&Probe::Disk) && self.heard.elapsed() > PING_AFTER;
        if is_in_doubt || is_late {
            due.push(Probe::Ping);
        }
        if is_in_doubt || self.disk_answered.is_none_or(|when| when.elapsed() > DISK_INTERVAL) {
            due.push(Probe::Disk);
        }
        due.retain(|probe| !self.awaited.contains(probe));
        self.awaited.extend(&due);
        due
    }

    /// If there is no reply, the connection has noted whatever that says of the bookie.
    pub fn end_probe(&mut self, probe: Probe, reply: Result<Response>) {
        self.awaited.retain(|other| *other != probe);
        match (probe, reply) {
            (Probe::Disk, Ok(Response { status: status::OK, disk: Some(disk), .. })) => {
                self.disk = Some(disk);
                self.disk_answered = Some(Instant::now());
                self.trouble = None;
            }
            (Probe::Ping, Ok(Response { status: status::NO_LEDGER | status::NO_ENTRY, .. })) => {
                self.trouble = None
            }
            _ => {}
        }
    }
}
