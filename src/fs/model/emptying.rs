//! From any state, root can delete everything and then write.
//!
//! A run is stopped somewhere. A user then fills the store with one kind of thing, and another program may
//! take the disk's last byte. The oracle plays no part in this.

use super::crashes::Crash;
use super::world::{self, World, new_table};
use super::{READ_WRITE, Verdict};
use crate::bookie::Effort;
use crate::catalog::Body;
use crate::fs::stream::protocol::{CursorAction, NameCursorAction, PathQuestion, PathRequest, Request};
use crate::fs::{Call, Caller, Error, Fs, HandleId, NewNode, Precondition, Result, Write};
use crate::ids::{EntryId, Ino, Time};
use crate::medium::sim::{FIRST_DIRS, LARGE_DISK};
use crate::medium::{Kind, Medium, Role};
use crate::space::{Refusal, Shortage};
use crate::text::KIB;

const USER: Caller = Caller { uid: 1000, gid: 1000, pid: 0 };
pub const ROOT: Caller = Caller { uid: 0, gid: 0, pid: 0 };
/// Each of the user's cursors leaves a hole at every other one of so many entries.
const ENTRIES: u64 = 1000;
/// What an emptied store may take beyond a new one: the catalog keeps a little room to grow.
const SLACK: u64 = 16 * KIB;

#[derive(Clone, Copy, Debug)]
enum Flood {
    Files,
    Symlinks,
    Xattrs,
    Cursors,
    NameCursors,
    Gaps,
    Entries,
}

impl World {
    pub fn fill_and_empty(&mut self) -> Verdict {
        self.recover_on_a_large_disk()?;
        let flood = [
            Flood::Files,
            Flood::Symlinks,
            Flood::Xattrs,
            Flood::Cursors,
            Flood::NameCursors,
            Flood::Gaps,
            Flood::Entries,
        ];
        let flood = self.rng.choice(flood).unwrap();
        self.flood(flood).map_err(|why| format!("with a flood of {flood:?}: {why}"))?;
        if self.rng.bool() {
            let least_used = self.used().into_iter().min().unwrap();
            self.sim.disk().size = least_used;
        }
        self.mount_again()?;
        self.delete_everything().map_err(|why| format!("after a flood of {flood:?}: {why}"))?;
        self.check_room_is_back()?;
        self.write_a_new_file().map_err(|error| format!("an emptied store takes no write: {error}"))
    }

    fn recover_on_a_large_disk(&mut self) -> Verdict {
        self.sim.disk().size = LARGE_DISK;
        if self.rng.u32(..4) == 0 {
            self.settings.reserve = Some(0);
        }
        self.crash(Crash::Daemon)?;
        self.switch_read_only(false)
    }

    pub fn mount_again(&mut self) -> Verdict {
        self.sim.disk().cut_power();
        self.fs = world::open(&self.sim, &self.store, &self.settings, new_table(), false)?;
        Ok(())
    }

    pub fn kill_worker(&mut self) {
        self.sim.disk().restart();
        self.fs = world::open(&self.sim, &self.store, &self.settings, self.fs.table.clone(), true).unwrap();
    }

    pub fn call_as<T>(&mut self, caller: Caller, request: impl Fn(&Fs, &Call) -> Result<T>) -> Result<T> {
        self.call_at(caller, self.now(), request)
    }

    pub fn call_at<T>(
        &mut self,
        caller: Caller,
        now: Time,
        request: impl Fn(&Fs, &Call) -> Result<T>,
    ) -> Result<T> {
        self.tick += 1;
        let call = Call::new(self.tick * 2, false, caller, now);
        let outcome = self.with_background_work(|fs| request(fs, &call));
        self.fs.answered(&call);
        outcome
    }

    /// The bytes in each ledger directory.
    fn used(&self) -> Vec<u64> {
        let readings = self.sim.readings().into_iter();
        readings.filter(|reading| reading.role == Role::Ledger).map(|reading| reading.used).collect()
    }

    fn listing(&self) -> String {
        let size = |id| self.sim.open(id).and_then(|file| file.size()).unwrap_or(0);
        let ids = self.sim.list().unwrap().into_iter();
        ids.map(|id| format!("{}/{} {}", id.dir.0, id.name(), size(id))).collect::<Vec<_>>().join(", ")
    }

    /// Goes on until the user is refused, which must be before a disk passes its threshold.
    fn flood(&mut self, flood: Flood) -> Verdict {
        let (ino, handle) = self.prepare_file().map_err(|error| error.to_string())?;
        let size = self.used().into_iter().max().unwrap() + self.rng.u64(40..200) * KIB;
        self.sim.disk().size = size;
        self.fs.bookie.monitor.measure();
        for number in 0..50_000 {
            let outcome = self.add_to_flood(flood, number, ino, handle);
            if self.used().iter().any(|used| *used as f64 > size as f64 * self.settings.full_threshold) {
                return Err(format!("the disks have passed the threshold: {} of {size}", self.listing()));
            }
            match outcome {
                Ok(()) => {}
                Err(Error::Refused(_) | Error::Forbidden(_)) => return Ok(()),
                Err(error) => return Err(error.to_string()),
            }
        }
        Err("the user is never refused".into())
    }

    fn prepare_file(&mut self) -> Result<(Ino, HandleId)> {
        let (attr, handle) =
            self.call_as(USER, |fs, call| fs.create(call, Ino::ROOT, b"x", 0o644, READ_WRITE))?;
        for _ in 0..ENTRIES {
            self.call_as(USER, |fs, call| fs.write(call, appending(handle), b"x"))?;
        }
        self.fs.bookie.checkpointer.checkpoint().map_err(|_| Error::Io)?;
        Ok((attr.ino, handle))
    }

    fn add_to_flood(&mut self, flood: Flood, number: u64, ino: Ino, handle: HandleId) -> Result<()> {
        let name = number.to_string();
        let mut bytes = vec![0; self.rng.usize(1..4096)];
        self.rng.fill(&mut bytes);
        let make =
            |fs: &Fs, call: &Call, node| fs.make(call, Ino::ROOT, name.as_bytes(), node, 0o644).map(drop);
        self.call_as(USER, |fs, call| match flood {
            Flood::Files => make(fs, call, NewNode::File),
            Flood::Symlinks => make(fs, call, NewNode::Other(Body::Symlink(bytes[..].into()))),
            Flood::Xattrs => {
                let owner = match fs.bookie.catalog.lookup(Ino::ROOT, name.as_bytes()) {
                    Some(made_at_the_last_try) => made_at_the_last_try,
                    None => {
                        fs.make(&Call::internal(call.now), Ino::ROOT, name.as_bytes(), NewNode::File, 0)?.ino
                    }
                };
                fs.set_xattr(call, owner, b"user.a", &bytes, Precondition::None)
            }
            Flood::Cursors => {
                let every_other = (1..ENTRIES).step_by(2).map(|entry| EntryId(entry)..EntryId(entry + 1));
                let name = (number / 2).to_string();
                let action = match number % 2 {
                    0 => CursorAction::Open(EntryId(0)),
                    _ => CursorAction::Ack(every_other.collect()),
                };
                fs.stream(call, handle, &Request::Cursor { name, user: None, action }).map(drop)
            }
            Flood::NameCursors => {
                let question = PathQuestion::Cursor {
                    name: format!("{number:060}"),
                    user: None,
                    action: NameCursorAction::Open(0),
                };
                fs.stream_by_name(call, Ino::ROOT, &PathRequest { path: b"x".into(), question }).map(drop)
            }
            Flood::Gaps => {
                let offset = fs.attr(call, ino)?.size + 1;
                fs.write(call, Write { offset, appends: false, ..appending(handle) }, b"x")
            }
            Flood::Entries => fs.write(call, appending(handle), &bytes),
        })
    }

    /// Deletions that are synced or stored one by one take the most room.
    fn delete_everything(&mut self) -> Verdict {
        let pace = self.rng.choice([1, 30, 10_000]).unwrap();
        let mut names = self.names_below(Ino::ROOT);
        while !names.is_empty() {
            for (dir, name, ino) in names {
                self.delete_as_advised(dir, &name, ino)
                    .map_err(|error| format!("root cannot delete {ino}: {error}"))?;
                if self.rng.u32(..pace) == 0 {
                    let _ = self.fs.bookie.committer.sync();
                }
                if self.rng.u32(..20 * pace) == 0 {
                    let _ = self.fs.bookie.checkpointer.checkpoint();
                }
            }
            self.call_as(ROOT, |fs, call| fs.delete_orphans(call.now)).map_err(|error| error.to_string())?;
            names = self.names_below(Ino::RETIRED);
        }
        for (key, _) in self.fs.bookie.catalog.name_cursors().collect::<Vec<_>>() {
            let question = PathQuestion::Cursor {
                name: key.name,
                user: Some(key.uid),
                action: NameCursorAction::Remove,
            };
            let request = PathRequest { path: key.path.into(), question };
            self.call_as(ROOT, |fs, call| fs.stream_by_name(call, Ino::ROOT, &request))
                .map_err(|error| error.to_string())?;
        }
        Ok(())
    }

    /// Each directory comes after all that is in it.
    fn names_below(&self, dir: Ino) -> Vec<(Ino, Box<[u8]>, Ino)> {
        let mut names = Vec::new();
        for child in self.fs.bookie.catalog.children(dir, 0) {
            names.extend(self.names_below(child.ino));
            names.push((dir, child.name, child.ino));
        }
        names
    }

    fn delete_as_advised(&mut self, dir: Ino, name: &[u8], ino: Ino) -> Result<()> {
        match self.delete(dir, name, ino) {
            Err(Error::Refused(Refusal::NoSpace(Shortage::NoRoomToRetire))) if dir != Ino::RETIRED => {
                for (dir, name, ino) in self.names_below(Ino::RETIRED) {
                    self.delete(dir, &name, ino)?;
                }
                self.delete(dir, name, ino)
            }
            outcome => outcome,
        }
    }

    fn delete(&mut self, dir: Ino, name: &[u8], ino: Ino) -> Result<()> {
        let inode = self.fs.inode(ino)?;
        if inode.ledger().is_some() {
            self.call_as(ROOT, |fs, call| fs.unprotect(call, ino, "to make room"))?;
        }
        self.call_as(ROOT, |fs, call| fs.remove(call, dir, name, inode.is_dir()))
    }

    fn check_room_is_back(&mut self) -> Verdict {
        for _ in 0..3 {
            let _ = self.call_as(ROOT, |fs, call| fs.tend_history(call.now));
            let _ = self.fs.bookie.checkpointer.checkpoint();
            let _ = self.fs.bookie.compactor.collect(Effort::Thorough);
        }
        self.mount_again()?;
        let ledgers = self.fs.bookie.catalog.ledgers().count();
        if ledgers > 0 {
            return Err(format!("{ledgers} ledgers have come back"));
        }
        // The history stays, up to its own limits. Its last log may have been a spare, and has that size until it fills.
        // What still waits is in both of the catalog's segments, with headroom.
        let totals = self.fs.bookie.catalog.totals();
        let logs = self.sim.list_of(Kind::EntryLog).unwrap().into_iter();
        let unfilled =
            logs.map(|id| self.sim.open(id).unwrap().size().unwrap()).sum::<u64>() - totals.log_bytes;
        let in_logs = if totals.history_stored > 0 { totals.history_stored + unfilled } else { 0 };
        let history = in_logs + 2 * totals.history_footprint * 9 / 8;
        let new_store = World::new(0, None)?.used().iter().sum::<u64>() + history;
        let used: u64 = self.used().iter().sum();
        if used > new_store + SLACK {
            return Err(format!("an emptied store takes over {new_store} bytes: {}", self.listing()));
        }
        // The other program may have left less than any store needs.
        let size = self.sim.disk().size.max((new_store + history) / FIRST_DIRS.len() as u64 + 60 * KIB);
        self.sim.disk().size = size;
        self.fs.bookie.monitor.measure();
        Ok(())
    }

    fn write_a_new_file(&mut self) -> Result<()> {
        let (_, handle) =
            self.call_as(ROOT, |fs, call| fs.create(call, Ino::ROOT, b"x", 0o644, READ_WRITE))?;
        self.call_as(ROOT, |fs, call| fs.write(call, appending(handle), b"again"))?;
        self.fs.bookie.checkpointer.checkpoint().map_err(|_| Error::Io)
    }
}

pub fn appending(handle: HandleId) -> Write {
    Write { handle, offset: 0, appends: true, drop_privileges: false }
}
