//! In-place files: ordinary files for what is no log. The catalog has their names, owners and modes,
//! and a *backing file* in STORE has their content, size and mtime.
//!
//! Invariants:
//! - A backing file is made at the first change of content. The inode says so only once it is durable, so one
//!   that is missing then has been lost.
//! - It is deleted only once the deletion of its inode is durable. A power cut never brings back a name without it.
//! - What `stat` shows of it is kept in memory, since the thread that reads requests never waits for storage.

mod content;
mod placement;
mod room;

use std::collections::{BTreeMap, BTreeSet};

pub use self::content::InPlaceWrite;
use super::op::Op;
use super::table::HandleFlags;
use super::{Attr, Call, Fs, HandleId};
use crate::catalog::{Body, Inode};
use crate::error::Result;
use crate::events::Kind;
use crate::format::IN_PLACE_FILES;
use crate::ids::Ino;
use crate::locks::{Mutex, MutexGuard, Rank};
use crate::medium::{Backing, InPlaceDir};
use crate::space::Access;

/// Changes to files that share a lock take turns.
const LOCKS: usize = 64;

pub(super) struct InPlaceFiles {
    dir: InPlaceDir,
    changing: [Mutex<()>; LOCKS],
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    backing: BTreeMap<Ino, Backing>,
    /// What has been granted to the changes that are under way.
    granted: BTreeMap<Ino, u64>,
    /// The inodes whose deletion has been staged, and may have been committed.
    deleted: BTreeSet<Ino>,
}

impl InPlaceFiles {
    pub fn new(dir: InPlaceDir) -> InPlaceFiles {
        InPlaceFiles {
            dir,
            changing: std::array::from_fn(|_| Mutex::new(Rank::InPlace, ())),
            known: Mutex::new(Rank::Leaf, Known::default()),
        }
    }

    fn lock(&self, ino: Ino) -> MutexGuard<'_, ()> {
        self.changing[ino.0 as usize % LOCKS].lock()
    }

    fn backing(&self, ino: Ino) -> Option<Backing> {
        self.known.lock().backing.get(&ino).copied()
    }

    /// The bytes that a file counts for in its quotas.
    pub fn charge(&self, ino: Ino) -> u64 {
        let known = self.known.lock();
        known.backing.get(&ino).map_or(0, |file| file.allocated) + known.granted.get(&ino).unwrap_or(&0)
    }

    pub fn expect_deletion(&self, ino: Ino) {
        self.known.lock().deleted.insert(ino);
    }
}

impl Fs {
    pub fn is_in_place(&self, ino: Ino) -> bool {
        self.bookie.catalog.inode(ino).is_some_and(|inode| inode.body.is_in_place())
    }

    /// The file that `handle` has open, if it is in-place. This takes no lock, since every append asks.
    pub fn in_place_file_of(&self, handle: HandleId) -> Option<Ino> {
        let handle = self.table.handle(handle)?;
        handle.flags.contains(HandleFlags::IN_PLACE).then_some(handle.ino)
    }

    /// Lists the backing files, and deletes those that a crash has left without an inode.
    pub(super) fn find_in_place_files(&self) -> Result<()> {
        let mut found = self.in_place.dir.list()?;
        for (ino, _) in found.extract_if(.., |ino, _| !self.is_in_place(*ino)).collect::<Vec<_>>() {
            // A store that can be written has synced the catalog that it recovered, so the inode is gone for good.
            if self.bookie.monitor.allows(Access::Control).is_ok() {
                self.in_place.dir.delete(ino)?;
            }
        }
        if self.bookie.upgrader.features().contains(IN_PLACE_FILES.tag) {
            self.report_missing_content(&found);
        }
        let total: u64 = found.values().map(|file| file.allocated).sum();
        self.in_place.known.lock().backing = found;
        self.bookie.monitor.measure_in_place(total as i64, 0);
        Ok(())
    }

    fn report_missing_content(&self, found: &BTreeMap<Ino, Backing>) {
        let catalog = &self.bookie.catalog;
        let is_stored =
            |ino| catalog.inode(ino).is_some_and(|it| it.body == Body::InPlace { is_stored: true });
        for ino in catalog.inodes().filter(|ino| is_stored(*ino) && !found.contains_key(ino)) {
            let text =
                format!("the content of {} is not in this STORE, so here it is empty", catalog.describe(ino));
            let context = &self.bookie.context;
            // A volume's is on another host, and nothing is wrong.
            if context.medium.cluster().is_some() {
                context.events.fold(Kind::Notice, "in-place".into(), text);
            } else {
                context.stats.damage.inc();
                context.events.record(Kind::Damage, text);
            }
        }
    }

    /// Deletes the backing files of deleted inodes. It waits for the disk. Returns whether it has deleted any.
    pub fn reclaim_in_place_files(&self) -> bool {
        // Under the filesystem's lock, no deletion is between being staged and being committed.
        let deleted = self.with_op(&Call::default(), |_| {
            let mut deleted = std::mem::take(&mut self.in_place.known.lock().deleted);
            deleted.retain(|ino| !self.is_in_place(*ino));
            deleted
        });
        if deleted.is_empty() {
            return false;
        }
        // In a store that is too full for any sync, this room may be the only way out.
        let committer = &self.bookie.committer;
        let may_delete = committer.has_unjournaled_deletions()
            || committer.allows(Access::Free).is_ok() && committer.sync().is_ok();
        if !may_delete {
            self.in_place.known.lock().deleted.extend(deleted);
            return false;
        }
        let mut freed = 0;
        for ino in deleted {
            let _no_change_is_under_way = self.in_place.lock(ino);
            // The next worker deletes one that stays.
            if self.in_place.dir.delete(ino).map_err(|error| self.backing_error(error)).is_ok() {
                freed += self.in_place.known.lock().backing.remove(&ino).map_or(0, |file| file.allocated);
            }
        }
        self.bookie.monitor.measure_in_place(-(freed as i64), 0);
        true
    }

    /// Makes the content of all of them durable, at the end of a mount.
    pub fn close_in_place_files(&self) -> Result<()> {
        if self.in_place.known.lock().backing.is_empty() { Ok(()) } else { self.in_place.dir.sync_all() }
    }
}

impl Op<'_> {
    pub(super) fn attr_of_in_place(&self, ino: Ino, inode: Inode) -> Attr {
        let mut attr =
            Attr { changes_elsewhere: self.fs.bookie.follower.is_some(), ..Attr::bare(ino, inode) };
        if let Some(backing) = self.fs.in_place.backing(ino) {
            attr.size = backing.size;
            attr.data_bytes = backing.allocated;
            attr.inode.mtime = backing.mtime;
            attr.inode.ctime = attr.inode.ctime.max(backing.ctime);
        }
        attr
    }
}
