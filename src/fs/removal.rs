//! Removing a name, and what then becomes of its inode: it stays, is retired, awaits its last close, or goes.

use super::op::{Op, Subject};
use super::{Call, Error, Fs, Result};
use crate::catalog::{Change, Inode, UNLINKED, hold};
use crate::config::OnDelete;
use crate::ids::{Ino, LedgerId, Time};
use crate::space::Access;

impl Fs {
    /// `unlink`, or with `is_dir` `rmdir`.
    pub fn remove(&self, call: &Call, dir: Ino, name: &[u8], is_dir: bool) -> Result<()> {
        self.change(call, "delete", Subject::Name(dir, name), |op| {
            if op.already_done().is_some() {
                return Ok(());
            }
            let ino = op.find(dir, name)?.ok_or(Error::NotFound)?;
            op.allows(Access::Free)?;
            op.check_removable(ino, is_dir)?;
            let on_delete =
                if dir == Ino::RETIRED { OnDelete::Delete } else { op.policy_of_name(dir, name).on_delete };
            op.set_name(dir, name, None)?;
            op.lose_name(ino, dir, name, on_delete)?;
            op.commit(Access::Free, 0)
        })
    }

    /// Deletes the unlinked files whose last handle closed while nothing could be journaled, or
    /// went with the last mount.
    pub fn delete_orphans(&self, now: Time) -> Result<()> {
        self.files.lock().end_old_retries();
        for ino in self.bookie.catalog.orphans() {
            self.with_op(&Call::internal(now), |op| op.delete_if_orphaned(ino))?;
        }
        Ok(())
    }
}

impl Op<'_> {
    pub(super) fn check_removable(&self, ino: Ino, as_dir: bool) -> Result<()> {
        match (self.fs.inode(ino)?.is_dir(), as_dir) {
            (true, false) => Err(Error::IsDirectory),
            (false, true) => Err(Error::NotDirectory),
            (true, true) if self.catalog.children(ino, 0).next().is_some() => Err(Error::NotEmpty),
            _ => Ok(()),
        }
    }

    /// Stages what becomes of an inode that loses this name.
    pub(super) fn lose_name(&mut self, ino: Ino, dir: Ino, name: &[u8], on_delete: OnDelete) -> Result<()> {
        self.wake_waiting_readers(ino);
        let inode = self.fs.inode(ino)?;
        if inode.is_dir() {
            self.update(dir, |dir| dir.links -= 1)?;
            self.record_removal(ino, dir, name);
            self.delete(ino);
            return Ok(());
        }
        let path = self.catalog.path_in(dir, name);
        if inode.links == 1 {
            if let Some((id, ledger)) = self.catalog.ledger_of(ino) {
                if on_delete == OnDelete::Retire && (ledger.size > 0 || self.files.has_writers(ino)) {
                    return self.retire_with_inode(ino, &path).map(drop);
                }
                self.check_min_age(id, &ledger, self.work_out_policy(ino).min_age)?;
                if dir != Ino::RETIRED && self.is_awaited_by_name(id, &ledger) {
                    self.changes.push(hold(id));
                    return self.retire_with_inode(ino, &path).map(drop);
                }
                self.count_as_missed(id)?;
            }
            if !self.files.is_open(ino) {
                self.record_removal(ino, dir, name);
                self.delete(ino);
                return Ok(());
            }
            self.note_unlinked_path(ino, &path)?;
        } else if self.is_written(ino)
            && (self.has_past(&path) || self.fs.bookie.committer.has_room_for_rows())
        {
            // An unlink is never refused, so in a full store only a path that is known as a log's gets the row.
            self.note_move(ino, &path)?;
        }
        self.record_removal(ino, dir, name);
        self.keep_min_age(ino, self.policy_of_name(dir, name).min_age);
        self.update(ino, |inode| inode.links = inode.links.saturating_sub(1))
    }

    /// Stages the end of an inode and its ledger. A file's cursors go with its last ledger.
    pub(super) fn delete(&mut self, ino: Ino) {
        if let Some((id, ledger)) = self.catalog.ledger_of(ino) {
            if self.catalog.lineage(ledger.file, LedgerId(0)).all(|(other, _)| other == id) {
                for (key, _) in self.catalog.cursors_of(ledger.file) {
                    self.changes.push(Change::Cursor(key, None));
                }
            }
            self.changes.push(Change::Ledger(id, None));
        } else if self.fs.is_in_place(ino) {
            self.fs.in_place.expect_deletion(ino);
        } else if let Some(inode) = self.catalog.inode(ino) {
            self.files.keep_unlinked(ino, Inode { links: 0, ..inode }, self.call.caller.account());
        }
        self.changes.push(Change::Inode(ino, None));
    }

    /// Deletes `ino` if it has neither a name nor a handle.
    pub(super) fn delete_if_orphaned(&mut self, ino: Ino) -> Result<()> {
        if !self.catalog.is_orphan(ino) || self.files.is_open(ino) {
            return Ok(());
        }
        // It may have been appended to since it was unlinked.
        if self
            .catalog
            .ledger_of(ino)
            .is_some_and(|(id, ledger)| !ledger.is_draft() && self.is_protected(id, &ledger))
        {
            self.retire_with_inode(ino, UNLINKED)?.caused_by("min-age");
        } else {
            self.delete(ino);
        }
        self.commit_step(Access::Free)
    }
}
