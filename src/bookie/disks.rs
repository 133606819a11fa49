//! Adds and removes ledger directories while the store serves.
//!
//! Invariants:
//! - A directory is listed, durably, before any segment goes there.
//! - It is dropped only once the durable catalog is elsewhere, and lists no log in it.
//! - Nothing is stored of a removal that is under way. A crash leaves a member that holds less than it did.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::checkpointer::Checkpointer;
use super::committer::Committer;
use super::compactor::Compactor;
use super::context::Context;
use super::jobs::{Jobs, Meter};
use super::log_manager::LogManager;
use super::monitor::Monitor;
use super::open::Foundation;
use super::shared_catalog::SharedCatalog;
use crate::error::{Error, Result};
use crate::events::Kind;
use crate::locks::Mutex;
use crate::medium::{DirId, Role};
use crate::text::{self, MIB};

/// A checkpoint moves the catalog off a directory that is leaving, unless cached entries have a claim on the room just
/// then. If it has not moved after so many, the other directories count as full.
const CATALOG_ATTEMPTS: u32 = 8;

/// It tells the supervisor, which holds a lock on each directory.
pub type DirsHook = Box<dyn Fn() + Send + Sync>;

#[derive(Debug, thiserror::Error)]
enum Obstacle {
    #[error("it is no ledger directory of this store; .bookie/disks lists them")]
    NoLedgerDir,
    #[error("that directory is being removed; wait until that has ended")]
    Leaving,
    #[error(
        "{0} of its entry logs cannot be read, and all else has moved; restore them with \
         `bookiefs heal MOUNT --from BACKUP`, or unmount and give them up with `bookiefs check --repair`, and run \
         this again"
    )]
    UnreadableLogs(usize),
    #[error(
        "the other ledger directories have filled up meanwhile, so it stays in use; free room, and run this again"
    )]
    FilledUp,
    #[error("STORE's own disk has no room for its new COOKIE; free a few KiB there, and run this again")]
    NoRoomForCookie,
}

pub struct Disks {
    context: Arc<Context>,
    catalog: Arc<SharedCatalog>,
    monitor: Arc<Monitor>,
    committer: Arc<Committer>,
    logs: Arc<Mutex<LogManager>>,
    checkpointer: Arc<Checkpointer>,
    compactor: Arc<Compactor>,
    on_change: Option<DirsHook>,
    /// Each ends with what [`Disks::remove`] returns.
    pub removals: Jobs<PathBuf, Result<u64, String>>,
}

impl Disks {
    pub(super) fn new(
        parts: &Foundation,
        checkpointer: Arc<Checkpointer>,
        compactor: Arc<Compactor>,
        on_change: Option<DirsHook>,
    ) -> Disks {
        Disks {
            context: parts.context.clone(),
            catalog: parts.catalog.clone(),
            monitor: parts.monitor.clone(),
            committer: parts.committer.clone(),
            logs: parts.logs.clone(),
            checkpointer,
            compactor,
            on_change,
            removals: Jobs::default(),
        }
    }

    /// It changes nothing if `path` is a ledger directory already.
    pub fn add(&self, path: &Path) -> Result<()> {
        self.monitor.allows_upkeep()?;
        if let Some(id) = self.id_of(path) {
            let is_leaving = self.monitor.space().flags.leaving == Some(id);
            return if is_leaving { Err(Error::unusable(Obstacle::Leaving)) } else { Ok(()) };
        }
        change_cookie(
            || self.context.medium.add_dir(path),
            || self.make_room_for_cookie(&mut self.logs.lock()),
        )?;
        self.take_change_into_use(format!("the ledger directory {} has been added", text::path(path)));
        Ok(())
    }

    /// A disk with no byte left is the likeliest reason to add another, so a spare log there gives way.
    fn make_room_for_cookie(&self, logs: &mut LogManager) -> Result<()> {
        for dir in self.context.medium.readings() {
            if dir.role == Role::Ledger && dir.available < MIB {
                logs.release_spare_in(dir.id)?;
            }
        }
        Ok(())
    }

    /// Moves all off `path`, and drops it. Returns the bytes that it has moved, which are none if it has been dropped before.
    pub fn remove(&self, path: &Path, meter: &Meter) -> Result<u64> {
        self.monitor.allows_upkeep()?;
        let medium = &self.context.medium;
        let Some(id) = self.id_of(path) else {
            let was_removed = medium.delete_cookie_if_removed(path)?;
            return if was_removed { Ok(0) } else { Err(Error::unusable(Obstacle::NoLedgerDir)) };
        };
        // Entries are charged at their raw size until they are stored.
        self.checkpointer.checkpoint().or_else(Error::unless_no_space)?;
        let evacuation = self.compactor.plan_evacuation(id);
        let bytes = evacuation.live_bytes();
        let cached = self.committer.usage().charged;
        self.monitor
            .space()
            .check_removal(id, bytes, evacuation.largest_step(), cached)
            .map_err(Error::unusable)?;

        let shown = text::path(path);
        self.context.events.record(Kind::Notice, format!("moving {} off {shown}", text::size(bytes)));
        meter.begin(bytes);
        self.monitor.set_leaving(Some(id));
        let outcome =
            self.move_all_off(id, meter).and_then(|()| self.compactor.while_idle(|| self.drop_dir(id)));
        self.monitor.set_leaving(None);
        if let Err(error) = outcome {
            let error = if error.is_no_space() { Error::unusable(Obstacle::FilledUp) } else { error };
            self.context.events.record(Kind::Notice, format!("{shown} has not been removed: {error}"));
            return Err(error);
        }
        self.take_change_into_use(format!("the ledger directory {shown} has been removed"));
        medium.delete_cookie_if_removed(path)?;
        Ok(bytes)
    }

    fn move_all_off(&self, id: DirId, meter: &Meter) -> Result<()> {
        // Once one checkpoint has ended, none is under way that began before the directory was leaving.
        for _ in 0..CATALOG_ATTEMPTS {
            self.checkpointer.checkpoint()?;
            if self.logs.lock().catalog_file().id().dir != id {
                break;
            }
        }
        self.compactor.evacuate(self.compactor.plan_evacuation(id), &|bytes| meter.advance(bytes))
    }

    fn drop_dir(&self, id: DirId) -> Result<()> {
        let medium = &self.context.medium;
        let mut logs = self.logs.lock();
        self.monitor.allows_upkeep()?;
        let unreadable = self.catalog.read().logs().values().filter(|log| log.dir == id).count();
        if unreadable > 0 {
            return Err(Error::unusable(Obstacle::UnreadableLogs(unreadable)));
        }
        if logs.catalog_file().id().dir == id {
            return Err(Error::unusable(Obstacle::FilledUp));
        }
        while logs.release_spare_in(id)? {}
        for debris in medium.list()?.into_iter().filter(|segment| segment.is_in_ledger_dir(id)) {
            medium.delete(debris)?;
        }
        // If it is not known whether the directory is still listed, nothing more may go there.
        change_cookie(
            || self.monitor.fail_store_on_error(medium.remove_dir(id)),
            || self.make_room_for_cookie(&mut logs),
        )
    }

    fn id_of(&self, path: &Path) -> Option<DirId> {
        let readings = self.context.medium.readings();
        readings.iter().find(|dir| dir.role == Role::Ledger && dir.path == path).map(|dir| dir.id)
    }

    fn take_change_into_use(&self, text: String) {
        self.context.events.record(Kind::Notice, text);
        self.monitor.measure();
        // A checkpoint gives a new directory its spares, and the catalog the room that it has lacked.
        self.context.wakeups.checkpointer.raise();
        if let Some(hook) = &self.on_change {
            hook();
        }
    }
}

/// `change` writes STORE's cookie anew.
fn change_cookie(change: impl Fn() -> Result<()>, make_room: impl FnOnce() -> Result<()>) -> Result<()> {
    let mut outcome = change();
    if outcome.as_ref().is_err_and(Error::is_no_space) {
        make_room()?;
        outcome = change();
    }
    match outcome {
        Err(error) if error.is_no_space() => Err(Error::unusable(Obstacle::NoRoomForCookie)),
        outcome => outcome,
    }
}
