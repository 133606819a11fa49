//! Follows a store that another host writes: the journal record by record, and the catalog edit by edit. So its lag does
//! not depend on the catalog's size. Only when the holder has merged the catalog into a new segment is that loaded
//! whole, by another thread, while the journal is still followed.
//!
//! Invariants:
//! - It writes nothing.
//! - What has been shown is never taken back: a newer catalog is adopted only once its journal has
//!   been read at least as far as the old one's.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use super::committer::Committer;
use super::context::Context;
use super::log_manager::LogManager;
use super::monitor::Monitor;
use super::open::Foundation;
use super::replay::{read_to_end, replay};
use super::write_cache::WriteCache;
use crate::catalog::{Catalog, CatalogFile, Change};
use crate::error::Result;
use crate::events::Kind;
use crate::ids::Seq;
use crate::journal::{Found, Position};
use crate::locks::{Mutex, Rank};
use crate::medium::Medium;
use crate::threads::spawn;

/// A follower that has not caught up for this long says so.
const TOLERABLE_LAG: Duration = Duration::from_secs(5);
/// A try can fail only because the holder has just replaced its catalog.
const ATTEMPTS: u32 = 3;

pub struct Follower {
    context: Arc<Context>,
    monitor: Arc<Monitor>,
    committer: Arc<Committer>,
    logs: Arc<Mutex<LogManager>>,
    state: Mutex<State>,
    /// When it last had all that was confirmed.
    caught_up: Mutex<Instant>,
}

struct State {
    journal: JournalProgress,
    /// The load of a new catalog segment, if one is under way.
    loading: Option<Receiver<Result<(CatalogFile, Catalog)>>>,
}

/// How far the journal has been read.
struct JournalProgress {
    position: Position,
    /// For each record whose changes are in the write cache: its number, and the bytes that those take there.
    cached_changes: VecDeque<(Seq, usize)>,
}

/// Whether to wait for a new catalog segment to be loaded.
#[derive(Clone, Copy, PartialEq)]
enum OnNewSegment {
    AwaitLoad,
    GoOn,
}

impl JournalProgress {
    fn starting_at(position: Position) -> JournalProgress {
        JournalProgress { position, cached_changes: VecDeque::new() }
    }

    fn read_on(&mut self, medium: &dyn Medium, mut take: impl FnMut(Found) -> Result<()>) -> Result<()> {
        let reader = read_to_end(medium, &mut self.position, |found| {
            let (seq, len) = (found.record.head.seq, found.record.changes.len());
            take(found)?;
            if len > 0 {
                self.cached_changes.push_back((seq, len));
            }
            Ok(())
        });
        reader.map(drop)
    }

    /// Notes that a checkpoint has stored all before `mark`, which need not be read any more. Returns how many bytes
    /// of the cache's changes that is.
    fn pass_mark(&mut self, mark: Position) -> usize {
        if mark.seq >= self.position.seq {
            self.position = mark;
        }
        let stored = self.cached_changes.partition_point(|(seq, _)| *seq < mark.seq);
        self.cached_changes.drain(..stored).map(|(_, len)| len).sum()
    }
}

/// `None` for the edit of a compaction or a healing.
fn mark_of(edit: &[Change]) -> Option<Position> {
    edit.iter().find_map(|change| if let Change::Mark(mark) = change { Some(*mark) } else { None })
}

impl Follower {
    pub(super) fn new(parts: &Foundation, position: Position) -> Follower {
        Follower {
            context: parts.context.clone(),
            monitor: parts.monitor.clone(),
            committer: parts.committer.clone(),
            logs: parts.logs.clone(),
            state: Mutex::new(
                Rank::Follower,
                State { journal: JournalProgress::starting_at(position), loading: None },
            ),
            caught_up: Mutex::new(Rank::Leaf, Instant::now()),
        }
    }

    /// Takes in what the holder has confirmed since the last call. The holder deletes what it is done
    /// with, so an error often means only that the next call has to start from a newer catalog.
    /// Returns how far the journal has been read.
    pub fn catch_up(&self) -> Position {
        self.advance(OnNewSegment::AwaitLoad)
    }

    /// As [`Follower::catch_up`], but it does not wait for a new catalog segment. Until that has been loaded, the blocks
    /// that the holder has moved cannot be found.
    pub fn catch_up_without_waiting(&self) {
        self.advance(OnNewSegment::GoOn);
    }

    fn advance(&self, on_new_segment: OnNewSegment) -> Position {
        let state = &mut *self.state.lock();
        let started = Instant::now();
        match self.take_news(state, on_new_segment) {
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
        state.journal.position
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

    fn take_news(&self, state: &mut State, on_new_segment: OnNewSegment) -> Result<()> {
        let medium = &*self.context.medium;
        if state.loading.is_none() {
            let mut catalog_file = self.logs.lock().catalog_file().clone();
            if catalog_file.is_newest(medium)? {
                catalog_file.reopen(medium)?;
                self.take_edits(catalog_file, &mut state.journal)?;
            } else {
                state.loading = Some(self.start_loading());
            }
        }
        let may_wait = on_new_segment == OnNewSegment::AwaitLoad;
        if let Some(receiver) = state.loading.take_if(|receiver| may_wait || !receiver.is_empty()) {
            let (catalog_file, catalog) = receiver.recv().expect("a panic ends the process")?;
            return self.switch_to(catalog_file, catalog, &mut state.journal);
        }
        state.journal.read_on(medium, |found| self.committer.replay(found))
    }

    fn take_edits(&self, mut catalog_file: CatalogFile, journal: &mut JournalProgress) -> Result<()> {
        while let Some(edit) = catalog_file.next_edit()? {
            catalog_file.pass(&edit);
            // A backup copies the catalog's file and the write cache under this lock, and they must be of one checkpoint.
            let mut logs = self.logs.lock();
            logs.adopt(catalog_file.clone());
            match mark_of(&edit.changes) {
                Some(mark) => self.committer.replay_checkpoint(edit.changes, journal.pass_mark(mark)),
                None => logs.apply(edit.changes),
            }
            drop(logs);
            self.note_new_catalog(&catalog_file);
        }
        Ok(())
    }

    fn start_loading(&self) -> Receiver<Result<(CatalogFile, Catalog)>> {
        let medium = self.context.medium.clone();
        let (sender, receiver) = crossbeam_channel::bounded(1);
        spawn("load-catalog", move || {
            // It fails if the store has been closed.
            let _ = sender.send(CatalogFile::load(&*medium));
        });
        receiver
    }

    fn switch_to(
        &self,
        mut catalog_file: CatalogFile,
        mut catalog: Catalog,
        journal: &mut JournalProgress,
    ) -> Result<()> {
        let medium = &*self.context.medium;
        // While it was being loaded, the holder may have checkpointed, and deleted the journal that follows its mark.
        catalog_file.reopen(medium)?;
        while let Some(edit) = catalog_file.next_edit()? {
            catalog_file.pass(&edit);
            edit.changes.into_iter().for_each(|change| catalog.apply(change));
        }
        let cache_limit = self.context.settings().write_cache;
        let mut cache = WriteCache::default();
        let mut reached = JournalProgress::starting_at(catalog.mark());
        let outcome = reached.read_on(medium, |found| replay(found, &mut catalog, &mut cache, cache_limit));
        if reached.position.seq >= journal.position.seq {
            *journal = reached;
            let mut logs = self.logs.lock();
            logs.adopt(catalog_file.clone());
            self.committer.replace_catalog(&mut catalog, &mut cache);
            drop(logs);
            self.note_new_catalog(&catalog_file);
        }
        spawn("free-catalog", move || drop((catalog, cache)));
        outcome
    }

    fn note_new_catalog(&self, catalog_file: &CatalogFile) {
        self.monitor.set_catalog_allocation(catalog_file.allocation());
        self.context.wakeups.indexer.raise();
    }
}
