//! The bookies: which there are, and which to choose.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::connection::{self, Job, Peer};
use super::health::{Health, Probe, State};
use super::registry::Registry;
use super::wire::{Disk, Request, Response, status};
use super::{ClusterError, Result, TIMEOUT};

/// New ledgers avoid a bookie above this usage while there are others.
const NEARLY_FULL: f64 = 0.85;

pub struct Bookie {
    pub id: String,
    health: Arc<Mutex<Health>>,
    jobs: UnboundedSender<Job>,
}

impl Bookie {
    fn new(id: &str, runtime: &Handle, registry: &Arc<Registry>) -> Bookie {
        let health = Arc::new(Mutex::new(Health::new(id)));
        let (jobs, queue) = unbounded_channel();
        runtime.spawn(connection::run(
            Peer { id: id.into(), health: health.clone(), registry: registry.clone() },
            queue,
        ));
        Bookie { id: id.into(), health, jobs }
    }

    pub fn state(&self) -> State {
        self.health.lock().state()
    }

    pub fn refusal(&self) -> Option<String> {
        self.health.lock().refusal().map(String::from)
    }

    /// `None` until it has told.
    pub fn disk(&self) -> Option<Disk> {
        self.health.lock().disk
    }

    pub(super) fn send(&self, request: Request, done: impl FnOnce(Result<Response>) + Send + 'static) {
        // The connection's task lasts as long as the client.
        let _ = self.jobs.send(Job { request, done: Box::new(done) });
    }

    /// Notes that it refused an add with `code`, and returns that as an error.
    pub(super) fn note_refusal(&self, code: i32) -> ClusterError {
        let why = if code == status::READ_ONLY { "it is read-only".into() } else { format!("error {code}") };
        let error = ClusterError::Unavailable(format!("bookie {} refuses entries ({why})", self.id));
        let mut health = self.health.lock();
        match code {
            status::TOO_MANY_REQUESTS => {}
            status::READ_ONLY => health.listed = health.listed.max(State::ReadOnly),
            _ => health.note_failure(error.clone()),
        }
        error
    }

    fn probe_if_due(&self) {
        let due = self.health.lock().begin_probes();
        for probe in due {
            let request = match probe {
                Probe::Disk => Request::disk(),
                Probe::Ping => Request::ping(),
            };
            let health = self.health.clone();
            self.send(request, move |reply| health.lock().end_probe(probe, reply));
        }
    }
}

pub struct Bookies {
    runtime: Handle,
    registry: Arc<Registry>,
    known: Mutex<BTreeMap<String, Arc<Bookie>>>,
}

impl Bookies {
    pub(super) fn new(runtime: Handle, registry: Registry) -> Bookies {
        Bookies { runtime, registry: Arc::new(registry), known: Mutex::default() }
    }

    /// A ledger may name a bookie that is not listed. It counts as down, and is tried last.
    pub(super) fn get(&self, id: &str) -> Arc<Bookie> {
        let new = || Arc::new(Bookie::new(id, &self.runtime, &self.registry));
        self.known.lock().entry(id.into()).or_insert_with(new).clone()
    }

    /// Every bookie that has been listed or needed, in the order of their ids.
    pub fn all(&self) -> Vec<Arc<Bookie>> {
        self.known.lock().values().cloned().collect()
    }

    /// Reads the list again, and asks the bookies how they are. The caller repeats this every second or so.
    pub fn refresh(&self) -> Result<()> {
        let listed = self.read_list();
        for bookie in self.all() {
            bookie.probe_if_due();
        }
        listed
    }

    fn read_list(&self) -> Result<()> {
        let listed = self.registry.list()?;
        for id in listed.keys() {
            self.get(id);
        }
        for bookie in self.all() {
            bookie.health.lock().listed = listed.get(&bookie.id).copied().unwrap_or(State::Down);
        }
        Ok(())
    }

    /// Waits briefly for the answers to the probes that have been sent.
    pub(super) fn await_probes(&self) {
        let started = Instant::now();
        while self.all().iter().any(|bookie| bookie.health.lock().has_probe_in_flight())
            && started.elapsed() < TIMEOUT / 5
        {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Fails if bookies refuse this client, or it them, and fewer than `needed` others are running.
    pub fn check_not_refused(&self, needed: u32) -> Result<()> {
        let mut refusal = None;
        let mut others = 0;
        for bookie in self.all() {
            let health = bookie.health.lock();
            if let Some(why) = health.refusal() {
                refusal = Some(why.to_owned());
            } else if health.listed != State::Down {
                others += 1;
            }
        }
        match refusal {
            Some(why) if others < needed => Err(ClusterError::Refused(why)),
            _ => Ok(()),
        }
    }

    /// The bookies that are up, the best first and otherwise at random.
    pub(super) fn ranked(&self) -> Vec<Arc<Bookie>> {
        let mut up: Vec<_> = self.all().into_iter().filter(|bookie| bookie.state() != State::Down).collect();
        up.sort_by_cached_key(|bookie| {
            (bookie.state(), bookie.disk().is_some_and(|disk| disk.usage() > NEARLY_FULL), fastrand::u32(..))
        });
        up
    }

    /// An ensemble for a new ledger.
    pub fn choose(&self, size: u32) -> Result<Vec<String>> {
        let up = self.ranked();
        if up.len() < size as usize {
            self.check_not_refused(size)?;
            return Err(ClusterError::Unavailable(format!(
                "ensemble={size} needs {size} bookies, and {} can be reached",
                up.len()
            )));
        }
        Ok(up.iter().take(size as usize).map(|bookie| bookie.id.clone()).collect())
    }
}
