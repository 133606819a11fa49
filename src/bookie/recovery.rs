//! Making a new store, and opening one: load the catalog, replay the journal, clear the debris.

use std::sync::Arc;
use std::time::Instant;

use nix::errno::Errno;
use parking_lot::{Condvar, Mutex};

use super::read_cache::ReadCache;
use super::txn::{Denied, ID_RANGE, Ids};
use super::{Bookie, Core, Keeper, Options, follow, locate};
use crate::catalog::{Body, Catalog, Change, Inode, Store};
use crate::config::{Settings, Sizes};
use crate::entry_log;
use crate::error::{Action, Damage, Error, Location, Result};
use crate::ids::{Ino, LogId, Seq, Time};
use crate::journal::{self, JournalSegment, Position, Ring, format::Kind as RecordKind};
use crate::medium::{Advice, Kind, Medium, Reading, Role, SegmentId};
use crate::space::{Access, Refusal, Reserve, Space};

/// The sizes for these devices.
pub fn sizes(settings: &Settings, medium: &dyn Medium) -> Sizes {
    let readings = medium.readings();
    let smallest = |role| {
        let totals = readings.iter().filter(|reading| reading.role == role).map(Reading::total);
        totals.filter(|total| *total > 0).min().unwrap_or(u64::MAX)
    };
    let sizes = Sizes::resolve(settings, smallest(Role::Journal), smallest(Role::Ledger));
    // No space can be set aside on a bookie.
    if !medium.can_preallocate() { Sizes { spare_logs: 0, ..sizes } } else { sizes }
}

/// Lays down an empty store, in place of whatever an interrupted attempt left.
pub fn format(medium: &dyn Medium, settings: &Settings, now: Time) -> Result<()> {
    medium.list()?.into_iter().try_for_each(|id| medium.delete(id))?;
    let (sizes, mut ring, mut mark) = (sizes(settings, medium), Ring::empty(1), None);
    while let Some(segment) = ring.refill(medium, 1, &sizes)? {
        mark.get_or_insert(segment.start(Seq(1)));
    }
    let (uid, gid) = (nix::unistd::geteuid().as_raw(), nix::unistd::getegid().as_raw());
    let dir = |ino, mode| Change::Inode(ino, Some(Inode::new(Body::Directory, mode, uid, gid, now)));
    let rows = [
        dir(Ino::ROOT, 0o755),
        dir(Ino::RETIRED, 0o700),
        Change::IdLimit(Ino::FIRST_FREE.0),
        Change::NextLog(LogId(1)),
        Change::Mark(mark.unwrap_or_default()),
    ];
    Store::create(medium, Kind::Catalog.id(1), |emit| rows.iter().try_for_each(emit))?;
    medium.mark_formatted()
}

/// Makes sure that what recovery is about to read is on the disk. A process that died may have left
/// it in a cache: unsynced, or, after a failed sync, never to be written at all.
fn settle(medium: &dyn Medium, warm: bool) -> Result<()> {
    let mut ids = medium.list()?;
    ids.retain(|id| matches!(id.kind, Kind::Catalog | Kind::Journal));
    for id in &ids {
        let file = medium.open(*id)?;
        file.sync()?;
        if !warm {
            file.advise(Advice::Uncache, 0, 0);
        }
    }
    ids.dedup_by_key(|id| (id.kind, id.dir));
    ids.into_iter().try_for_each(|id| medium.sync_names(id))
}

/// The entry logs that the catalog does not list: those of a step that never committed, or that
/// committed and did not get to delete them.
fn unlisted_logs(medium: &dyn Medium, catalog: &Catalog) -> Result<Vec<SegmentId>> {
    let found = medium.list_of(Kind::EntryLog)?;
    let is_listed =
        |id: &&SegmentId| catalog.logs.get(&LogId(id.number)).is_some_and(|log| log.dir == id.dir);
    let unlisted: Vec<_> = found.iter().filter(|id| !is_listed(id)).copied().collect();
    let listed = catalog.logs.iter().map(|(id, log)| entry_log::segment_id(*id, log.dir));
    // Both at once is how a lost edit looks: a compaction's output is then the only copy.
    match (listed.into_iter().find(|id| found.binary_search(id).is_err()), unlisted.first()) {
        (Some(missing), Some(stray)) => Err(Error::damaged(
            medium.location(missing),
            Damage::MissingBesideUnknown(medium.location(*stray)),
        )),
        _ => Ok(unlisted),
    }
}

/// The holder of a volume may replace a segment between its being listed and its being opened.
fn load_catalog(medium: &dyn Medium) -> Result<(Store, Catalog)> {
    let mut retries = 0..if medium.has_other_writer() { 8 } else { 0 };
    loop {
        match Store::load(medium) {
            Err(error) if !error.is_out_of_reach() && retries.next().is_some() => {}
            outcome => return outcome,
        }
    }
}

impl Core {
    pub(super) fn new(catalog: Catalog, settings: Arc<Settings>) -> Core {
        Core {
            catalog,
            journal: None,
            cache: Default::default(),
            space: Space::new(settings),
            commit: Default::default(),
            ids: Ids { next: 0, durable_limit: 0 },
            turn: 0,
            deletions: 0,
            closed: false,
        }
    }

    /// Entries beyond the write cache's size stay in the journal, and are served from there.
    pub(super) fn replay(
        &mut self,
        journal::Found { record, segment, offset }: journal::Found,
    ) -> Result<()> {
        let unreadable = || Error::damaged(segment.file.location(), Damage::RecordChanges(offset));
        let changes = Change::decode_all(record.changes).ok_or_else(unreadable)?;
        let entry = if let RecordKind::Change { entry, .. } = record.head.kind { entry } else { None };
        let spill = (self.cache.memory() >= self.space.settings.write_cache).then_some((segment, offset));
        self.apply(changes, record.changes, entry.map(|head| (head, record.data)), spill);
        Ok(())
    }

    /// Replays the journal from the mark. Returns its end, and the segment that that is in.
    fn recover(&mut self, medium: &dyn Medium) -> Result<(Position, JournalSegment)> {
        let mut reader = journal::Reader::new(medium, self.catalog.mark)?;
        while let Some(found) = reader.next()? {
            self.replay(found)?;
        }
        self.ids = Ids { next: self.catalog.id_limit, durable_limit: self.catalog.id_limit };
        Ok((reader.position(), reader.segment().clone()))
    }
}

impl Bookie {
    /// Needs no free space. With `ro`, or after an earlier worker's failure, it writes nothing.
    pub fn open(medium: Arc<dyn Medium>, options: Options) -> Result<Bookie> {
        let Options { settings, index_dir, warm, failure, on_failure, on_replayed } = options;
        let writable = !settings.read_only && failure.is_none();
        if writable {
            settle(&*medium, warm)?;
        }
        let (sizes, read_cache) = (sizes(&settings, &*medium), ReadCache::new(settings.read_cache));
        let (store, catalog) = load_catalog(&*medium)?;
        let last_log = catalog.logs.last_key_value();
        let mut keeper = Keeper {
            store,
            ring: Ring::empty(0),
            reserve: Reserve::open(&*medium, sizes)?,
            open_log: last_log.map(|(id, _)| *id),
            last_dir: last_log.map(|(_, log)| log.dir).unwrap_or_default(),
            next_log: catalog.next_log,
            followed: catalog.mark,
        };
        let (mut core, mut debris) = (Core::new(catalog, Arc::new(settings)), Vec::new());
        core.space.flags.failure = failure;
        if medium.has_other_writer() {
            // What stands in the way is met again, and reported, when following begins.
            let _ = follow::read_on(&*medium, &mut keeper.followed, |found| core.replay(found));
            on_replayed.into_iter().for_each(|hook| hook(keeper.followed.seq));
        } else {
            debris = unlisted_logs(&*medium, &core.catalog)?;
            let (end, active) = core.recover(&*medium)?;
            on_replayed.into_iter().for_each(|hook| hook(end.seq));
            if writable {
                let (ring, ready) = Ring::open(&*medium, end.segment)?;
                let journal = core.journal.insert(journal::Writer::resume(active, end));
                ready.into_iter().for_each(|segment| journal.add_ready(segment));
                journal.clear_the_way()?;
                keeper.ring = ring;
            }
        }
        let bookie = Bookie {
            medium,
            sizes,
            events: Default::default(),
            stats: Default::default(),
            core: Mutex::new(core),
            progress: Condvar::new(),
            sync_wanted: Condvar::new(),
            checkpoint_wanted: Default::default(),
            gc_wanted: Default::default(),
            monitor_wanted: Default::default(),
            index_wanted: Default::default(),
            scrub_wanted: Default::default(),
            collector: Default::default(),
            gc_progress: Default::default(),
            keeper: Mutex::new(keeper),
            syncing: Mutex::new(()),
            locator: Mutex::new(locate::Locator::new(index_dir.filter(|_| writable))),
            measuring: Mutex::new(()),
            read_cache,
            caught_up: Mutex::new(Instant::now()),
            on_failure,
        };
        bookie.measure();
        if writable {
            // A disk's error has made the store read-only, or left it short of space. It still serves.
            let cleared = bookie.clear_debris(&debris);
            if let Some(error) = cleared.as_ref().err().filter(|error| error.is_out_of_reach()) {
                return Err(error.clone());
            }
            let _ = bookie.latch(cleared);
        }
        Ok(bookie)
    }

    fn clear_debris(&self, logs: &[SegmentId]) -> Result<()> {
        let keeper = &mut *self.keeper.lock();
        keeper.store.retire_others(&*self.medium)?;
        for log in logs {
            keeper.reserve.discard(&*self.medium, *log)?;
        }
        self.upkeep(keeper)
    }

    /// Writes and syncs the first change of this run of the journal, which reserves its ids.
    pub(super) fn begin_run(&self) -> Result<()> {
        let mut txn = self.begin();
        if txn.core.commit.run_begun {
            return Ok(());
        }
        let limit = Change::IdLimit(txn.core.ids.next + ID_RANGE);
        txn.core.commit.run_begun = true;
        let written = txn.commit(Access::Control, vec![limit]);
        txn.core.commit.run_begun = false;
        let has_segments = txn.core.journal.as_ref().is_some_and(|journal| journal.ready_segments() > 0);
        drop(txn);
        match written {
            Ok(()) => self.sync().map(|()| self.measure_and(|core| core.commit.run_begun = true)),
            // Where the journal's space could not be set aside. Changes must be refused, and not left to wait.
            Err(Denied::Refused(Refusal::NoSpace(_))) if has_segments => {
                Err(Error::io(Action::Write, Location::Named("the journal"), Errno::ENOSPC))
            }
            Err(_) => Ok(()),
        }
    }
}
