//! Reading and changing an in-place file. All of it waits for storage.
//!
//! Each change names its offsets, so one that the kernel sends again needs no receipt. It opens the backing
//! file anew, so a new worker needs nothing from the last.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::unistd::{Whence, lseek};

use super::room::room_needed;
use crate::catalog::Body;
use crate::error::{self, Action, During};
use crate::events::Kind;
use crate::fs::activity::Outcome;
use crate::fs::op::Subject;
use crate::fs::refusals::errno_of_refusal;
use crate::fs::{Attr, Call, Error, Fs, Limit, OpenMode, Opened, Result, SetAttr, Unsupported};
use crate::ids::Ino;
use crate::medium::Backing;
use crate::space::{Access, Refusal, Shortage};

#[derive(Clone, Copy, Debug)]
pub struct InPlaceWrite {
    pub offset: u64,
    /// The kernel is writing back a shared mapping, whose program has long been told that all is well.
    pub is_writeback: bool,
    pub drop_privileges: bool,
}

/// A change of content, as far as admitting it goes.
struct Demand {
    verb: &'static str,
    access: Access,
    /// These bytes will take room on the disk.
    fills: Range<u64>,
    drop_privileges: bool,
}

impl Fs {
    pub fn read_in_place(&self, ino: Ino, offset: u64, len: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(len as usize);
        if self.in_place.backing(ino).is_some_and(|backing| offset < backing.size) {
            self.with_backing_file(ino, Action::Read, |mut file| {
                file.seek(SeekFrom::Start(offset))?;
                file.take(len).read_to_end(&mut bytes)
            })?;
        }
        Ok(bytes)
    }

    /// `SEEK_DATA` or `SEEK_HOLE`.
    pub fn seek_in_place(&self, ino: Ino, offset: u64, whence: Whence) -> Result<u64> {
        self.in_place.backing(ino).ok_or(Error::NoMoreData)?;
        let found =
            self.with_backing_file(ino, Action::Read, |file| match lseek(file, offset as i64, whence) {
                Err(Errno::ENXIO) => Ok(None),
                found => Ok(Some(found? as u64)),
            });
        found?.ok_or(Error::NoMoreData)
    }

    /// Makes the content durable. The file's name and mode are the journal's to keep.
    pub fn sync_in_place(&self, ino: Ino) -> Result<()> {
        match self.in_place.backing(ino) {
            Some(_) => self.with_backing_file(ino, Action::Sync, File::sync_all),
            None => Ok(()),
        }
    }

    pub fn write_in_place(&self, call: &Call, ino: Ino, write: InPlaceWrite, data: &[u8]) -> Result<()> {
        let demand = Demand {
            verb: "write to",
            // `Control` passes even in a full store: refusing a page that has room already would only tear the file.
            access: if write.is_writeback { Access::Control } else { Access::Alter },
            fills: write.offset..write.offset + data.len() as u64,
            drop_privileges: write.drop_privileges,
        };
        let outcome = self.change_content(call, ino, &demand, |file| file.write_all_at(data, write.offset));
        let metered = match &outcome {
            Ok(()) => Outcome::Accepted,
            Err(error) if errno_of_refusal(error).is_some() => Outcome::Refused,
            Err(_) => return outcome,
        };
        // The kernel does not say whose pages it writes back.
        if !write.is_writeback {
            self.with_op(call, |op| op.meter_write(ino, ino, data, metered));
        }
        outcome
    }

    pub fn allocate_in_place(
        &self,
        call: &Call,
        ino: Ino,
        range: Range<u64>,
        mode: FallocateFlags,
    ) -> Result<()> {
        let frees = mode.contains(FallocateFlags::FALLOC_FL_PUNCH_HOLE);
        let demand = Demand {
            verb: "fallocate",
            access: if frees { Access::Free } else { Access::Alter },
            fills: if frees { 0..0 } else { range.clone() },
            drop_privileges: call.caller.uid != 0,
        };
        let len = range.end - range.start;
        self.change_content(call, ino, &demand, |file| {
            Ok(fallocate(file, mode, range.start as i64, len as i64)?)
        })
    }

    /// The open comes first, so that one that is refused destroys nothing.
    pub fn open_and_truncate_in_place(&self, call: &Call, ino: Ino, mode: OpenMode) -> Result<Opened> {
        let opened = self.open(call, ino, mode)?;
        let set = SetAttr { size: Some(0), drop_privileges: call.caller.uid != 0, ..SetAttr::default() };
        if let Err(error) = self.set_attr_in_place(call, ino, set) {
            self.release(call, opened.handle)?;
            return Err(error);
        }
        Ok(opened)
    }

    /// As [`Fs::set_attr`], with the size and the mtime going to the backing file.
    pub fn set_attr_in_place(&self, call: &Call, ino: Ino, set: SetAttr) -> Result<Attr> {
        if let Some(size) = set.size {
            let old_size = self.attr(call, ino)?.size;
            let demand = Demand {
                verb: "truncate",
                access: if size < old_size { Access::Free } else { Access::Alter },
                // Growing takes no room. Asking for a block tells a program that is about to map it if there is none.
                fills: if size > old_size { size - 1..size } else { 0..0 },
                drop_privileges: set.drop_privileges,
            };
            self.change_content(call, ino, &demand, |file| file.set_len(size))?;
        }
        // journald truncates to the present size after each entry, which must not cost a journal record.
        if set.mode.is_some() || set.uid.or(set.gid).is_some() || set.atime.or(set.mtime).is_some() {
            self.set_attr(call, ino, SetAttr { size: None, ..set })?;
        }
        if let Some(mtime) = set.mtime
            && self.in_place.backing(ino).is_some()
        {
            let demand = Demand { verb: "touch", access: Access::Alter, fills: 0..0, drop_privileges: false };
            self.change_content(call, ino, &demand, |file| file.set_modified(mtime.into()))?;
        }
        self.attr(call, ino)
    }

    fn change_content(
        &self,
        call: &Call,
        ino: Ino,
        demand: &Demand,
        change: impl Fn(&File) -> io::Result<()>,
    ) -> Result<()> {
        let mut outcome = self.try_to_change_content(call, ino, demand, &change);
        // A program that has deleted files to make room expects to have it at once.
        if matches!(outcome, Err(Error::Refused(_))) && self.reclaim_in_place_files() {
            outcome = self.try_to_change_content(call, ino, demand, &change);
        }
        outcome.inspect_err(|error| self.explain_change(call, demand.verb, Subject::Inode(ino), error))
    }

    fn try_to_change_content(
        &self,
        call: &Call,
        ino: Ino,
        demand: &Demand,
        change: impl Fn(&File) -> io::Result<()>,
    ) -> Result<()> {
        let _one_at_a_time = self.in_place.lock(ino);
        self.bookie.committer.allows(demand.access)?;
        if self.in_place.backing(ino).is_none() && demand.fills.is_empty() {
            return self.with_op(call, |op| op.touch(ino).and_then(|()| op.commit_step(Access::Alter)));
        }
        let file = self.backing_file(call, ino)?;
        if demand.drop_privileges {
            self.with_op(call, |op| op.drop_privileges(ino))?;
        }
        let granted = room_needed(&file, self.in_place.backing(ino).unwrap_or_default(), &demand.fills);
        if granted > 0 {
            self.grant(call, ino, granted)?;
        }
        let changed = change(&file).during(Action::Write, &self.in_place.dir.path(ino));
        // One that has failed may have been made in part.
        self.record_size(call, ino, &file, granted);
        changed.map_err(|error| self.backing_error(error))
    }

    /// Makes it, if there is none yet.
    fn backing_file(&self, call: &Call, ino: Ino) -> Result<File> {
        let dir = &self.in_place.dir;
        let is_stored = self.inode(ino)?.body == Body::InPlace { is_stored: true };
        if is_stored && self.in_place.backing(ino).is_some() {
            return dir.open_for_writing(ino).map_err(|error| self.backing_error(error));
        }
        self.bookie.committer.allows(Access::Append)?;
        let file = dir.create(ino).map_err(|error| self.backing_error(error))?;
        self.record_size(call, ino, &file, 0);
        self.with_op(call, |op| {
            op.update(ino, |inode| inode.body = Body::InPlace { is_stored: true })?;
            op.commit_step(Access::Alter)
        })?;
        Ok(file)
    }

    /// Keeps all others out of `bytes` of the store's room and of the file's quotas, until [`Fs::record_size`].
    fn grant(&self, call: &Call, ino: Ino, bytes: u64) -> Result<()> {
        let device = self.in_place.dir.reading().map_err(|error| self.backing_error(error))?;
        self.with_op(call, |op| {
            op.check_fair_share(ino, bytes as usize)?;
            op.admit_in_place(ino, bytes)?;
            self.bookie.committer.grant_in_place(device, bytes)?;
            self.in_place.known.lock().granted.insert(ino, bytes);
            op.recount(ino);
            Ok(())
        })
    }

    /// Notes what the backing file is like now, in place of what was `granted` for it.
    fn record_size(&self, call: &Call, ino: Ino, file: &File, granted: u64) {
        let before = self.in_place.backing(ino).unwrap_or_default();
        let after = file.metadata().map_or(before, Backing::from);
        let mut known = self.in_place.known.lock();
        known.backing.insert(ino, after);
        known.granted.remove(&ino);
        drop(known);
        if granted > 0 || after.allocated != before.allocated {
            self.with_op(call, |op| op.recount(ino));
            self.bookie.monitor.measure_in_place(after.allocated as i64 - before.allocated as i64, granted);
        }
    }

    fn with_backing_file<T>(
        &self,
        ino: Ino,
        action: Action,
        work: impl FnOnce(&File) -> io::Result<T>,
    ) -> Result<T> {
        let dir = &self.in_place.dir;
        let outcome = dir.open(ino).and_then(|file| work(&file).during(action, &dir.path(ino)));
        outcome.map_err(|error| self.backing_error(error))
    }

    /// It is that one file's trouble, so the store does not fail for it.
    pub(super) fn backing_error(&self, error: error::Error) -> Error {
        let errno = if let error::Error::Io { cause, .. } = &error { cause.raw_os_error() } else { None };
        match errno {
            _ if error.is_no_space() => Refusal::NoSpace(Shortage::WriteFailed(error)).into(),
            Some(libc::EFBIG) => Limit::InPlaceSize.into(),
            Some(libc::EOPNOTSUPP) => Unsupported::ByStoreFilesystem.into(),
            _ => {
                self.bookie.context.events.fold(Kind::Damage, "in-place".into(), error.to_string());
                Error::Io
            }
        }
    }
}
