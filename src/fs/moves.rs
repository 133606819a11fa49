//! Remembers the paths that ledgers leave, so that a log can still be read by its name.
//!
//! The change of names matters more than the memory of it. Where that finds no room, it is left out.

use std::collections::VecDeque;

use super::op::Op;
use super::table::HandleFlags;
use super::{Error, Result};
use crate::catalog::{MAX_LOG_PATH, directory_move};
use crate::format::FORMER_PATHS;
use crate::ids::Ino;
use crate::space::Access;

/// A directory's rename holds up all writers while it looks at the names below. It stops after so many.
const MAX_NAMES_BELOW: usize = 4096;
/// A path counts as one name more for each time that it has this length.
const BYTES_PER_NAME: usize = 256;

impl Op<'_> {
    /// Stages a note that the ledger of `ino` has been at `path`, and from now on is elsewhere too, or instead.
    pub(super) fn note_move(&mut self, ino: Ino, path: &[u8]) -> Result<()> {
        if let Some((ledger, row)) = self.catalog.ledger_of(ino)
            && !row.is_retired()
            && path.len() <= MAX_LOG_PATH
            && let Some(id) = self.new_move_id()?
        {
            let (change, position) = self.catalog.ledger_move(ledger, path, id);
            self.changes.push(change);
            self.mark_writers(ino, HandleFlags::rename(position));
        }
        Ok(())
    }

    fn mark_writers(&mut self, ino: Ino, flag: HandleFlags) {
        for id in self.files.write_handles(ino) {
            if let Ok(mut handle) = self.files.get(id) {
                handle.flags.insert(flag);
                self.files.update(id, &handle);
            }
        }
    }

    /// Whether `ino` has entries, or may get some before its writers reopen.
    pub(super) fn is_written(&self, ino: Ino) -> bool {
        self.catalog
            .ledger_of(ino)
            .is_some_and(|(_, ledger)| ledger.entries() > 0 || self.files.has_writers(ino))
    }

    /// Whether a file that comes to `path` has to be ranked after something there.
    pub(super) fn has_past(&self, path: &[u8]) -> bool {
        self.catalog.former_stays(path, 0).next().is_some() || !self.catalog.name_cursors_on(path).is_empty()
    }

    /// Notes the moves of the files below a directory that is about to leave `path`, and stages its own.
    pub(super) fn note_directory_move(&mut self, top: Ino, path: &[u8]) -> Result<()> {
        let mut pending = VecDeque::from([(top, path.to_vec())]);
        let mut names_left = if self.fs.bookie.committer.has_room_for_rows() { MAX_NAMES_BELOW } else { 0 };
        while let Some((dir, dir_path)) = pending.pop_front() {
            for child in self.catalog.children(dir, 0) {
                if names_left == 0 {
                    break;
                }
                let path = [&dir_path, &b"/"[..], &child.name].concat();
                names_left = names_left.saturating_sub(1 + path.len() / BYTES_PER_NAME);
                if child.inode.is_some_and(|inode| inode.is_dir()) && path.len() < MAX_LOG_PATH {
                    pending.push_back((child.ino, path));
                } else if self.is_written(child.ino) && !self.has_noted_move(child.ino, &path) {
                    self.note_move(child.ino, &path)?;
                    if !self.changes.is_empty() {
                        self.commit_step(Access::Alter)?;
                    }
                }
            }
        }
        if let Some(id) = self.new_move_id()? {
            self.changes.push(directory_move(top, id));
        }
        Ok(())
    }

    /// A rename that had to wait halfway starts again, and must get further this time.
    fn has_noted_move(&self, ino: Ino, path: &[u8]) -> bool {
        self.catalog
            .ledger_of(ino)
            .is_some_and(|(id, _)| self.catalog.moved_from(id).pop().as_deref() == Some(path))
    }

    fn new_move_id(&self) -> Result<Option<u64>> {
        if !self.fs.bookie.upgrader.offer(&FORMER_PATHS)? {
            return Ok(None);
        }
        match self.new_id() {
            Ok(id) => Ok(Some(id)),
            Err(Error::Refused(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
