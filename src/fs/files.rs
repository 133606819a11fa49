//! Opening, writing, reading and closing files.

use super::attributes::without_privileges;
use super::op::{Op, Subject};
use super::table::Handle;
use super::write_rule::{Situation, gap_before};
use super::{Attr, Call, Error, Fs, HandleId, NewNode, Result};
use crate::bookie::{Patience, Piece, ReadError};
use crate::ids::Ino;
use crate::space::Access;

const SEALED: &str =
    "the ledger is sealed, which is final; write to a new file, or `bookiefs retire` this one";
pub(super) const FENCED: &str = "this handle was fenced; open the file again";

#[derive(Clone, Copy, Debug, Default)]
pub struct OpenMode {
    pub read: bool,
    pub write: bool,
    pub truncate: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Opened {
    pub handle: HandleId,
    /// The content can never change again, so the kernel may cache it.
    pub immutable: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Write {
    pub handle: HandleId,
    /// `None` under `O_APPEND`, where the kernel's offset can be stale.
    pub offset: Option<u64>,
    pub drop_privileges: bool,
}

impl Fs {
    pub fn open(&self, call: &Call, ino: Ino, mode: OpenMode) -> Result<Opened> {
        self.run(call, if mode.truncate { "truncate" } else { "open" }, Subject::Inode(ino), |op| {
            op.open.reserve()?;
            let (_, ledger) = op.ledger(ino)?;
            let (retired, size) = (ledger.retired_from().is_some(), ledger.size);
            if (mode.write || mode.truncate) && op.already_done().is_none() {
                op.txn.allows(Access::Alter)?;
                if retired {
                    return Err(Error::forbidden(
                        "the ledger is retired, which is final; copy it to change it",
                    ));
                }
                if mode.truncate && size > 0 {
                    op.truncate(ino, 0)?;
                    op.commit(Access::Alter, 0)?;
                }
            }
            // A follower cannot know who still has it open on the holder.
            let immutable = retired && !op.open.has_writers(ino) && !op.txn.has_other_writer();
            Ok(Opened { handle: op.open_handle(ino, mode)?, immutable })
        })
    }

    pub fn create(
        &self,
        call: &Call,
        dir: Ino,
        name: &[u8],
        mode: u16,
        access: OpenMode,
    ) -> Result<(Attr, HandleId)> {
        self.run(call, "create", Subject::Name(dir, name), |op| {
            op.open.reserve()?;
            let ino = op.make(dir, name, NewNode::File, mode)?;
            let handle = op.open_handle(ino, access)?;
            Ok((op.attr(ino)?, handle))
        })
    }

    pub fn release(&self, call: &Call, handle: HandleId) -> Result<()> {
        let mut op = self.op(call);
        let Handle { ino, writes, .. } = op.open.remove(handle)?;
        if writes {
            op.stir(ino);
        }
        // If this cannot be done now, housekeeping sees to it.
        let _ = op.reap(ino);
        self.finish(op);
        Ok(())
    }

    /// Appends `data` as one entry. Returns whether `sync-interval` wants it durable before the answer.
    pub fn write(&self, call: &Call, ino: Ino, write: Write, data: &[u8]) -> Result<bool> {
        self.run(call, "write to", Subject::Inode(ino), |op| {
            let mut handle = op.open.get(write.handle)?;
            let end = match op.already_done() {
                Some(end) => end,
                None => op.append(&handle, write, data)?,
            };
            op.stir(ino);
            handle.next = end;
            op.open.update(write.handle, &handle);
            if data.ends_with(b"\n") {
                // A roll that cannot be done now is done after the next line.
                let _ = op.roll_if_due(ino);
            }
            Ok(op.txn.settings().sync_interval.is_zero())
        })
    }

    pub fn read(
        &self,
        ino: Ino,
        offset: u64,
        len: u64,
        patience: Patience,
        pieces: &mut Vec<Piece>,
    ) -> std::result::Result<(), ReadError> {
        let ledger =
            self.bookie.begin().catalog().ledger_of(ino).map(|(id, _)| id).ok_or(ReadError::Deleted)?;
        self.bookie.read(ledger, offset, len, patience, pieces)
    }

    /// `SEEK_DATA`, or with `hole` `SEEK_HOLE`.
    pub fn seek(&self, ino: Ino, mut offset: u64, hole: bool) -> Result<u64> {
        let txn = self.bookie.begin();
        let (id, ledger) = txn.catalog().ledger_of(ino).ok_or(Error::NoMoreData)?;
        let zeros_at = |offset| txn.catalog().gap_at(id, offset).filter(|gap| !gap.lost);
        while !hole && let Some(gap) = zeros_at(offset) {
            offset = gap.end;
        }
        if offset >= ledger.size {
            return Err(Error::NoMoreData);
        }
        if hole && zeros_at(offset).is_none() {
            offset = txn
                .catalog()
                .gaps_from(id, offset)
                .find(|(_, gap)| !gap.lost)
                .map_or(ledger.size, |(start, _)| start);
        }
        Ok(offset)
    }
}

impl Op<'_> {
    fn open_handle(&mut self, ino: Ino, mode: OpenMode) -> Result<HandleId> {
        let opened_by = self.call.request;
        if self.call.resent
            && let Some((id, _)) = self.open.all().find(|(_, handle)| handle.opened_by == opened_by)
        {
            return Ok(id);
        }
        let (ledger, next) = self.ledger(ino).map(|(id, ledger)| (id, ledger.size))?;
        self.open.insert(Handle {
            ino,
            ledger,
            next,
            opened_by,
            reads: mode.read,
            writes: mode.write,
            ..Handle::default()
        })
    }

    /// Returns where the writer now believes the end to be.
    fn append(&mut self, handle: &Handle, write: Write, data: &[u8]) -> Result<u64> {
        let ino = handle.ino;
        let (id, size, sealed) =
            self.ledger(ino).map(|(id, ledger)| (id, ledger.size, ledger.is_sealed()))?;
        if handle.fenced || sealed {
            return Err(Error::forbidden(if sealed { SEALED } else { FENCED }));
        }
        let offset = write.offset.unwrap_or(size);
        let gap = match offset == size {
            true => Some(0),
            false => gap_before(Situation {
                offset,
                size,
                next: handle.next,
                offset_in_gap: self.catalog().gap_at(id, offset).is_some(),
                opened_before_retirement: handle.ledger != id,
                on_overwrite: self.policy(ino).on_overwrite,
            }),
        };
        let gap = gap.ok_or_else(|| {
            Error::forbidden(format!(
                "offset {offset} is before the end ({size}), and stored bytes never change; open the file with \
                 O_APPEND, or set on-overwrite=append to have such writes appended"
            ))
        })?;
        if (size + gap).saturating_add(data.len() as u64) > i64::MAX as u64 {
            return Err(Error::TooLarge);
        }
        if write.drop_privileges
            && self.inode(ino).is_ok_and(|inode| inode.mode != without_privileges(inode.mode))
        {
            self.update(ino, |inode| inode.mode = without_privileges(inode.mode))?;
            self.commit_step(Access::Alter)?;
        }
        let (end, now) = (offset + data.len() as u64, self.call.now);
        if !data.is_empty() {
            self.with_receipt(end, |txn| txn.append(id, gap, data, now))?;
        }
        Ok(end)
    }
}
