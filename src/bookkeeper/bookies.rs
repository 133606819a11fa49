//! The bookies: which there are, how each is doing, and which to choose.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prost::Message;
use tokio::runtime::Handle;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::connection::{self, Job};
use super::wire::{Disk, Request, Response, status};
use super::{ClusterError, Instance, Result, TIMEOUT, ZkSession};

/// A bookie logs each probe, so a healthy one is not asked more often.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
/// New ledgers avoid a bookie above this usage while there are others.
const NEARLY_FULL: f64 = 0.85;

/// The states order from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Writable,
    /// A bookie does not say why. Unless its operator has a hand in it, it is out of space.
    ReadOnly,
    Down,
}

pub struct Health {
    pub address: String,
    /// This is false from any failure until a probe is answered.
    pub answers: bool,
    /// The state that ZooKeeper lists it in.
    listed: State,
    disk: Disk,
    probing: bool,
    probed: Option<Instant>,
}

pub struct Bookie {
    pub id: String,
    health: Arc<Mutex<Health>>,
    jobs: UnboundedSender<Job>,
}

impl Bookie {
    fn new(id: &str, runtime: &Handle, instance: &Arc<Instance>) -> Bookie {
        let health = Arc::new(Mutex::new(Health {
            address: id.into(),
            answers: false,
            listed: State::Down,
            disk: Disk::default(),
            probing: false,
            probed: None,
        }));
        let (jobs, queue) = unbounded_channel();
        runtime.spawn(connection::run(health.clone(), instance.clone(), queue));
        Bookie { id: id.into(), health, jobs }
    }

    pub fn state(&self) -> State {
        let health = self.health.lock();
        if health.answers { health.listed } else { State::Down }
    }

    pub fn disk(&self) -> Disk {
        self.health.lock().disk
    }

    pub(super) fn send(&self, request: Request, done: impl FnOnce(Result<Response>) + Send + 'static) {
        // The connection's task lasts as long as the client.
        let _ = self.jobs.send((request, Box::new(done)));
    }

    /// Notes that it refused an add with `code`.
    pub(super) fn note_refusal(&self, code: i32) {
        let mut health = self.health.lock();
        match code {
            status::TOO_MANY_REQUESTS => {}
            status::READ_ONLY => health.listed = health.listed.max(State::ReadOnly),
            _ => health.answers = false,
        }
    }

    fn probe_if_due(&self) {
        let mut health = self.health.lock();
        let is_fresh = health.answers && health.probed.is_some_and(|when| when.elapsed() < PROBE_INTERVAL);
        if health.listed == State::Down || is_fresh || health.probing {
            return;
        }
        health.probing = true;
        let health = self.health.clone();
        self.send(Request::disk(), move |reply| {
            let disk = reply.ok().and_then(|reply| reply.disk);
            let mut health = health.lock();
            health.answers = disk.is_some();
            health.disk = disk.unwrap_or(health.disk);
            health.probing = false;
            health.probed = Some(Instant::now());
        });
    }
}

/// What a bookie's node says of it: `BookieServiceInfoFormat`.
#[derive(Message)]
struct Registration {
    #[prost(message, repeated, tag = 6)]
    endpoints: Vec<Endpoint>,
}

#[derive(Message)]
struct Endpoint {
    #[prost(int32, tag = 2)]
    port: i32,
    #[prost(string, tag = 3)]
    host: String,
    #[prost(string, tag = 4)]
    protocol: String,
}

/// Returns `None` for an old bookie, whose id is its address.
fn address(registration: &[u8]) -> Option<String> {
    let endpoints = Registration::decode(registration).ok()?.endpoints;
    let endpoint = endpoints.iter().find(|endpoint| endpoint.protocol == "bookie-rpc")?;
    Some(format!("{}:{}", endpoint.host, endpoint.port))
}

pub struct Bookies {
    runtime: Handle,
    instance: Arc<Instance>,
    /// The node under which they list themselves.
    available: String,
    known: Mutex<BTreeMap<String, Arc<Bookie>>>,
}

impl Bookies {
    pub(super) fn new(runtime: Handle, root: &str, instance: Arc<Instance>) -> Bookies {
        Bookies { runtime, instance, available: format!("{root}/available"), known: Mutex::default() }
    }

    /// A ledger may name a bookie that is not listed. It counts as down, and is tried last.
    pub(super) fn get(&self, id: &str) -> Arc<Bookie> {
        let new = || Arc::new(Bookie::new(id, &self.runtime, &self.instance));
        self.known.lock().entry(id.into()).or_insert_with(new).clone()
    }

    /// Every bookie that has been listed or needed, in the order of their ids.
    pub fn all(&self) -> Vec<Arc<Bookie>> {
        self.known.lock().values().cloned().collect()
    }

    /// Reads the list again, and asks the bookies how they are. The caller repeats this every second or so.
    pub fn refresh(&self, zk: &ZkSession) -> Result<()> {
        let listed = self.read_list(zk);
        for bookie in self.all() {
            bookie.probe_if_due();
        }
        listed
    }

    fn read_list(&self, zk: &ZkSession) -> Result<()> {
        let mut listed = BTreeMap::new();
        let read_only = format!("{}/readonly", self.available);
        for (dir, state) in [(&self.available, State::Writable), (&read_only, State::ReadOnly)] {
            for id in zk.children(dir)?.into_iter().filter(|name| name != "readonly") {
                let bookie = self.get(&id);
                if bookie.state() == State::Down {
                    let node = zk.get(&format!("{dir}/{id}"))?;
                    bookie.health.lock().address = node.and_then(|(data, _)| address(&data)).unwrap_or(id);
                }
                listed.insert(bookie.id.clone(), state);
            }
        }
        for bookie in self.all() {
            bookie.health.lock().listed = listed.get(&bookie.id).copied().unwrap_or(State::Down);
        }
        Ok(())
    }

    /// Waits briefly for the answers to the probes that have been sent.
    pub(super) fn await_probes(&self) {
        let started = Instant::now();
        while self.all().iter().any(|bookie| bookie.health.lock().probing) && started.elapsed() < TIMEOUT / 5
        {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// The bookies that are up, the best first and otherwise at random.
    pub(super) fn ranked(&self) -> Vec<Arc<Bookie>> {
        let mut up: Vec<_> = self.all().into_iter().filter(|bookie| bookie.state() != State::Down).collect();
        up.sort_by_cached_key(|bookie| {
            (bookie.state(), bookie.disk().usage() > NEARLY_FULL, fastrand::u32(..))
        });
        up
    }

    /// An ensemble for a new ledger.
    pub fn choose(&self, size: u32) -> Result<Vec<String>> {
        let up = self.ranked();
        if up.len() < size as usize {
            return Err(ClusterError::Unavailable(format!(
                "ensemble={size} needs {size} bookies, and {} can be reached",
                up.len()
            )));
        }
        Ok(up.iter().take(size as usize).map(|bookie| bookie.id.clone()).collect())
    }
}
