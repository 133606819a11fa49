//! `roll-to = "beside"`: the full file keeps its inode under a new name, and a new inode takes the old one.
//!
//! The full file's ledger is retired, though its name is in the tree, and the new file carries its lineage on.

use super::Obstacle;
use super::stamp::Stamp;
use crate::catalog::{Body, Change, ExtensionKey, Inode, Ledger, Name, Owner};
use crate::events::Kind;
use crate::format::ROLLED_FILES;
use crate::fs::history::Draft;
use crate::fs::notices::{Happening, Notice};
use crate::fs::op::Op;
use crate::fs::retire::Successor;
use crate::fs::{Error, MAX_NAME, Result};
use crate::history::{Event, RecordedPath};
use crate::ids::Ino;

/// How many names that are taken a roll passes over.
const TRIES: usize = 16;

pub(super) struct Beside {
    dir: Ino,
    name: Name,
    rolled_name: Name,
    stamp: Stamp,
}

fn last_stamp_key() -> ExtensionKey {
    ExtensionKey { owner: Owner::Store, tag: ROLLED_FILES.tag, name: Name::default() }
}

impl Op<'_> {
    pub(super) fn choose_name_beside(&self, ino: Ino) -> Result<Beside, Obstacle> {
        let Ok([(dir, name)]) = <[_; 1]>::try_from(self.catalog.names_of(ino)) else {
            return Err(Obstacle::SeveralNames);
        };
        let last = self.catalog.extension(&last_stamp_key());
        let last = last.and_then(|bytes| Some(Stamp(u64::from_le_bytes((*bytes).try_into().ok()?))));
        let mut stamp = Stamp::after(last, self.call.now);
        for _ in 0..TRIES {
            let rolled_name: Name = [&name, format!(".{stamp}").as_bytes()].concat().into();
            if rolled_name.len() > MAX_NAME {
                return Err(Obstacle::LongName);
            }
            if self.catalog.lookup(dir, &rolled_name).is_none() {
                self.fs.bookie.upgrader.require(&ROLLED_FILES).map_err(Error::from)?;
                return Ok(Beside { dir, name, rolled_name, stamp });
            }
            stamp = stamp.next();
        }
        Err(Obstacle::NamesTaken)
    }

    pub(super) fn stage_roll_beside(
        &mut self,
        ino: Ino,
        beside: &Beside,
        successor: &Successor,
    ) -> Result<&mut Draft> {
        let Beside { dir, name, rolled_name, stamp } = beside;
        let (id, ledger) = self.fs.ledger(ino)?;
        let Inode { mode, uid, gid, .. } = self.fs.inode(ino)?;
        self.changes.push(Change::Extension(last_stamp_key(), Some(stamp.0.to_le_bytes().into())));

        let path = self.catalog.path_in(*dir, name);
        self.end_stay(id, ledger, &path);
        self.update(ino, |_| {})?;
        self.set_name(*dir, name, Some(successor.ino))?;
        self.set_name(*dir, rolled_name, Some(ino))?;

        let inode = Inode::new(Body::File(successor.id), mode, uid, gid, self.call.now);
        self.changes.push(Change::Inode(successor.ino, Some(inode)));
        self.add_xattrs(successor.ino, self.catalog.xattrs(ino));
        self.set_ledger(successor.id, Ledger { inode: successor.ino, ..successor.ledger.clone() });
        let to = RecordedPath::new(&self.catalog.path_in(*dir, rolled_name));
        Ok(self.record(Event::Roll { to, successor: Some(successor.id) }, ino, &path))
    }

    pub(super) fn conclude_roll_beside(&mut self, old: Ino, beside: &Beside, new: Ino) -> Result<()> {
        self.wake_waiting_readers(old);
        for id in self.files.write_handles(old) {
            self.follow_rolls(id)?;
        }
        self.recount(old);
        let notice = |ino, what| Notice { dir: beside.dir, name: beside.name.clone(), ino, what };
        self.fs.notices.add(notice(old, Happening::RenamedTo(beside.rolled_name.clone())));
        self.fs.notices.add(notice(new, Happening::Created));
        self.fs.notices.add_append(new);
        self.warn_if_a_reader_is_left_behind(old, new)
    }

    /// A program that follows the name has yet to leave the part before `old`, and so will never open `old`.
    fn warn_if_a_reader_is_left_behind(&self, old: Ino, new: Ino) -> Result<()> {
        let (id, ledger) = self.fs.ledger(old)?;
        let before = self.catalog.ledger_before(ledger.file, id);
        if before.is_some_and(|(_, before)| self.files.has_readers(before.inode))
            && !self.files.has_readers(old)
        {
            let topic =
                format!("{} has rolled twice while a reader had one part open", self.catalog.describe(new));
            let text = format!(
                "{topic}; if that follows the name, as tail -F does, it misses a part: raise roll-size"
            );
            self.fs.bookie.context.events.fold(Kind::Notice, topic, text);
        }
        Ok(())
    }
}
