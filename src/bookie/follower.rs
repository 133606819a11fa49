//! Follows a store that another host writes: the journal record by record, and the catalog anew after
//! each of its edits, which is when the write cache is let go.
//!
//! Invariants:
//! - It writes nothing.
//! - What has been shown is never taken back: a newer catalog is adopted only once its journal has
//!   been read at least as far as the old one's.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::committer::Committer;
use super::context::Context;
use super::log_manager::LogManager;
use super::monitor::Monitor;
use super::open::Foundation;
use super::replay::{read_to_end, replay};
use super::write_cache::WriteCache;
use crate::catalog::CatalogFile;
use crate::error::Result;
use crate::events::Kind;
use crate::journal::Position;
use crate::locks::{Mutex, Rank};

/// A follower that has not caught up for this long says so.
const TOLERABLE_LAG: Duration = Duration::from_secs(5);
/// A try can fail only because the holder has just replaced its catalog.
const ATTEMPTS: u32 = 3;

pub struct Follower {
    context: Arc<Context>,
    monitor: Arc<Monitor>,
    committer: Arc<Committer>,
    logs: Arc<Mutex<LogManager>>,
    /// How far the journal has been read.
    position: Mutex<Position>,
    /// When it last had all that was confirmed.
    caught_up: Mutex<Instant>,
}

impl Follower {
    pub(super) fn new(parts: &Foundation, position: Position) -> Follower {
        Follower {
            context: parts.context.clone(),
            monitor: parts.monitor.clone(),
            committer: parts.committer.clone(),
            logs: parts.logs.clone(),
            position: Mutex::new(Rank::Follower, position),
            caught_up: Mutex::new(Rank::Leaf, Instant::now()),
        }
    }

    /// Takes in what the holder has confirmed since the last call. The holder deletes what it is done
    /// with, so an error often means only that the next call has to start from a newer catalog.
    /// Returns how far the journal has been read.
    pub fn catch_up(&self) -> Position {
        let mut position = self.position.lock();
        let started = Instant::now();
        match self.read_on(&mut position) {
            Ok(()) => *self.caught_up.lock() = started,
            Err(error) if self.lag().is_some() => {
                self.context.events.fold(
                    Kind::Notice,
                    "behind".into(),
                    format!("cannot follow the volume: {error}"),
                );
            }
            Err(_) => {}
        }
        *position
    }

    /// Whether it has all that the holder had confirmed when this was called.
    pub fn catch_up_fully(&self) -> bool {
        let called = Instant::now();
        (0..ATTEMPTS).any(|_| {
            self.catch_up();
            *self.caught_up.lock() >= called
        })
    }

    /// For how long it has not caught up, if that is too long.
    pub fn lag(&self) -> Option<Duration> {
        let lag = self.caught_up.lock().elapsed();
        (lag > TOLERABLE_LAG).then_some(lag)
    }

    fn read_on(&self, position: &mut Position) -> Result<()> {
        let medium = &*self.context.medium;
        if !self.logs.lock().catalog_file().is_newest(medium)? {
            return self.reload(position);
        }
        read_to_end(medium, position, |found| self.committer.replay(found))?;
        Ok(())
    }

    fn reload(&self, position: &mut Position) -> Result<()> {
        let medium = &*self.context.medium;
        let cache_limit = self.context.settings().write_cache;
        let (catalog_file, mut catalog) = CatalogFile::load(medium)?;
        let mut cache = WriteCache::default();
        let mut reached = catalog.mark();
        let outcome =
            read_to_end(medium, &mut reached, |found| replay(found, &mut catalog, &mut cache, cache_limit));
        if (reached.segment, reached.offset) >= (position.segment, position.offset) {
            *position = reached;
            let allocation = catalog_file.allocation();
            // An image takes the file and the cache under this lock, and they must be of one checkpoint.
            let mut logs = self.logs.lock();
            logs.adopt(catalog_file);
            self.committer.swap(&mut catalog, &mut cache);
            drop(logs);
            self.monitor.set_catalog_allocation(allocation);
            self.context.wakeups.indexer.raise();
        }
        outcome.map(drop)
    }
}
