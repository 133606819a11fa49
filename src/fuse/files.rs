//! Requests to open, read and close files.

use std::io::IoSlice;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use fuser::{
    FileHandle, FopenFlags, Generation, ReplyCreate, ReplyData, ReplyEmpty, ReplyLseek, ReplyOpen,
    ReplyStatfs,
};
use nix::unistd::Whence;

use super::convert::{self, answer_empty};
use super::lane::Lane;
use super::reports::is_report;
use super::{Adapter, Handled};
use crate::bookie::{Piece, ReadError, ReadPolicy};
use crate::fs::stream::bulk;
use crate::fs::{self, Attr, Caching, Call, Error, Fs, HandleId, OpenMode, Opened, Usage};
use crate::ids::Ino;
use crate::report;

/// Through the page cache a write can arrive in pieces, and a reader beside a writer can see NULs.
pub(super) const DIRECT: FopenFlags = FopenFlags::FOPEN_DIRECT_IO.union(FopenFlags::FOPEN_NOFLUSH);

/// Copying more than this takes as long as several appends.
const SMALL_READ: u32 = 32 << 10;
/// Half of what one `writev` takes.
const MAX_SLICES: usize = 512;

#[derive(Clone, Copy)]
pub(super) struct Read {
    pub ino: Ino,
    pub handle: HandleId,
    pub offset: u64,
    pub size: u32,
    pub is_direct: bool,
}

impl Adapter {
    pub(super) fn on_open(&self, call: Call, ino: Ino, mode: OpenMode, reply: ReplyOpen) -> Handled {
        if let Some(file) = report::File::at(ino) {
            return self.open_report(call, file, mode, reply);
        }
        if report::history::start_of(ino).is_some() {
            return self.open_history(call, mode, reply);
        }
        if let Some(ledger) = bulk::ledger_of(ino) {
            return self.open_block_file(&call, ledger, mode, reply);
        }
        if mode.truncate && self.fs.is_in_place(ino) {
            return self.open_and_truncate_in_place(call, ino, mode, reply);
        }
        // A writer that asks where the end is must not be told the size from before another's write.
        let needs_fresh_size = mode.read || !mode.append && self.fs.has_writers(ino);
        if !needs_fresh_size {
            return self.change(
                call,
                move |fs, call| fs.open(call, ino, mode),
                |outcome| answer_open(reply, outcome),
            );
        }
        let fs = self.fs.clone();
        let parked = self.lanes.parked.clone();
        let user = call.caller.account();
        self.lanes.quick.run(user, move || match fs.open(&call, ino, mode) {
            // This open truncates and has to wait for a checkpoint, which must not hold up the lane.
            Err(Error::Wait) => {
                parked.run(user, move || {
                    answer_with_fresh_size(
                        &fs,
                        &call,
                        ino,
                        fs.until_done(|| fs.open(&call, ino, mode)),
                        reply,
                    )
                });
            }
            outcome => answer_with_fresh_size(&fs, &call, ino, outcome, reply),
        })
    }

    pub(super) fn on_create(
        &self,
        call: Call,
        dir: Ino,
        name: &[u8],
        mode: u32,
        access: OpenMode,
        reply: ReplyCreate,
    ) -> Handled {
        if is_report(dir, name) {
            return answer_create(reply, Err(self.refuse_change_to_reports(&call)));
        }
        let name = name.to_vec();
        let step = move |fs: &Fs, call: &Call| fs.create(call, dir, &name, mode as u16, access);
        self.change(call, step, |outcome| answer_create(reply, outcome))
    }

    pub(super) fn on_read(&self, call: Call, read: Read, reply: ReplyData) -> Handled {
        let user = call.caller.account();
        if let Some(file) = report::File::at(read.ino) {
            return self.read_report(call, file, read, reply);
        }
        if let Some(start) = report::history::start_of(read.ino) {
            return self.read_history(&call, start, read, reply);
        }
        if let Some(ledger) = bulk::ledger_of(read.ino) {
            return self.read_block_file(&call, ledger, read, reply);
        }
        if self.fs.in_place_file_of(read.handle).is_some() {
            return self.read_in_place(call, read, reply);
        }
        let would_hold_up_writers =
            read.size > SMALL_READ && self.has_seen_write.swap(false, Ordering::Relaxed);
        if !would_hold_up_writers {
            return read.answer(&self.fs, &self.lanes.reads, user, reply);
        }
        let fs = self.fs.clone();
        let reads = self.lanes.reads.clone();
        self.lanes.quick.run(user, move || {
            read.answer(&fs, &reads, user, reply);
        })
    }

    pub(super) fn on_release(&self, call: Call, ino: Ino, handle: HandleId, reply: ReplyEmpty) -> Handled {
        if report::owns(ino) {
            return self.release_report(handle, reply);
        }
        if bulk::ledger_of(ino).is_none() {
            // The release fails only if an earlier worker has carried it out already.
            let _ = self.fs.release(&call, handle);
        }
        answer_empty(reply, Ok(()))
    }

    pub(super) fn on_seek(
        &self,
        call: Call,
        ino: Ino,
        offset: u64,
        whence: i32,
        reply: ReplyLseek,
    ) -> Handled {
        let seeks_hole = whence == libc::SEEK_HOLE;
        if report::history::start_of(ino).is_some() {
            let size = self.reports.attr(ino).map_or(0, |attr| attr.size);
            let found = if seeks_hole { size } else { offset };
            return answer_seek(reply, if offset < size { Ok(found) } else { Err(Error::NoMoreData) });
        }
        if self.fs.is_in_place(ino) {
            let whence = if seeks_hole { Whence::SeekHole } else { Whence::SeekData };
            return self.seek_in_place(call, ino, offset, whence, reply);
        }
        answer_seek(
            reply,
            if seeks_hole { self.fs.seek_hole(ino, offset) } else { self.fs.seek_data(ino, offset) },
        )
    }

    pub(super) fn on_statfs(&self, ino: Ino, reply: ReplyStatfs) -> Handled {
        const UNIT: u32 = 4096;
        const FREE_INODES: u64 = 1 << 31;
        let bookie = &self.fs.bookie;
        let space = bookie.monitor.space();
        let mut total = space.total();
        let mut available = space.available(bookie.committer.usage().charged);
        let mut free = available;
        let left = |group: &Usage| group.quota.saturating_sub(group.used);
        if let Some(tightest) = self.fs.groups_of(ino).iter().min_by_key(|group| left(group)) {
            total = tightest.quota;
            free = left(tightest);
            // A full ring still takes writes, and some programs stop logging when they see no room.
            available = available.min(if tightest.is_ring() { free.max(1) } else { free });
        }
        // No block is available exactly when appends are refused.
        let blocks = |bytes: u64| if bytes == 0 { 0 } else { (bytes / u64::from(UNIT)).max(1) };
        let [total, free, available] = [total.max(free), free.max(available), available].map(blocks);
        let inodes = bookie.catalog.inode_count() + FREE_INODES;
        reply.statfs(total, free, available, inodes, FREE_INODES, UNIT, fs::MAX_NAME as u32, UNIT);
        Handled::Answered
    }
}

impl Read {
    /// Answers from memory, or has `lane` go to storage.
    fn answer(self, fs: &Arc<Fs>, lane: &Lane, user: u32, reply: ReplyData) -> Handled {
        match self.pieces(fs, ReadPolicy::MemoryOnly) {
            Err(ReadError::WouldWait) => {
                let fs = fs.clone();
                lane.run(user, move || {
                    answer_read(reply, self.pieces(&fs, ReadPolicy::MayWait));
                })
            }
            outcome => answer_read(reply, outcome),
        }
    }

    fn pieces(self, fs: &Fs, policy: ReadPolicy) -> Result<Vec<Piece>, ReadError> {
        let mut pieces = Vec::new();
        match fs.read(self.ino, self.offset, self.size.into(), policy, &mut pieces) {
            Ok(()) => Ok(pieces),
            Err(ReadError::WouldWait) => Err(ReadError::WouldWait),
            // A direct reader gets what comes before damage, and the error at its next read. The page
            // cache would take a short answer for the end of the file.
            Err(_) if self.is_direct && !pieces.is_empty() => Ok(pieces),
            Err(error) => Err(error),
        }
    }
}

fn answer_read(reply: ReplyData, outcome: Result<Vec<Piece>, ReadError>) -> Handled {
    match outcome {
        Ok(pieces) if pieces.len() > MAX_SLICES => {
            reply.data(&pieces.iter().map(Piece::bytes).collect::<Vec<_>>().concat())
        }
        Ok(pieces) => {
            reply.data_vectored(&pieces.iter().map(|piece| IoSlice::new(piece.bytes())).collect::<Vec<_>>())
        }
        Err(error) => reply.error(Error::from(error).into()),
    }
    Handled::Answered
}

/// The kernel must forget the size that it knows before this handle can get ahead of it.
fn answer_with_fresh_size(fs: &Fs, call: &Call, ino: Ino, outcome: fs::Result<Opened>, reply: ReplyOpen) {
    fs.invalidate(ino);
    answer_open(reply, outcome);
    fs.answered(call);
}

pub(super) fn answer_seek(reply: ReplyLseek, outcome: fs::Result<u64>) -> Handled {
    match outcome {
        Ok(offset) => reply.offset(offset as i64),
        Err(error) => reply.error(error.into()),
    }
    Handled::Answered
}

fn open_flags(caching: Caching) -> FopenFlags {
    match caching {
        Caching::None => DIRECT,
        Caching::Final => FopenFlags::FOPEN_NOFLUSH,
        Caching::InPlace => FopenFlags::FOPEN_NOFLUSH | FopenFlags::FOPEN_KEEP_CACHE,
    }
}

pub(super) fn answer_open(reply: ReplyOpen, outcome: fs::Result<Opened>) -> Handled {
    match outcome {
        Ok(Opened { handle, caching }) => reply.opened(FileHandle(handle.0), open_flags(caching)),
        Err(error) => reply.error(error.into()),
    }
    Handled::Answered
}

fn answer_create(reply: ReplyCreate, outcome: fs::Result<(Attr, HandleId)>) -> Handled {
    match outcome {
        Ok((attr, handle)) => reply.created_with_ttls(
            &convert::attr_ttl(&attr),
            &convert::ttl(&attr),
            &convert::attr(&attr),
            Generation(0),
            FileHandle(handle.0),
            open_flags(if attr.inode.body.is_in_place() { Caching::InPlace } else { Caching::None }),
        ),
        Err(error) => reply.error(error.into()),
    }
    Handled::Answered
}
