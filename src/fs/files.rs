//! Opening, writing, reading and closing files.

use super::attributes::without_privileges;
use super::op::{Op, Subject};
use super::table::{Handle, HandleFlags};
use super::write_rule::{Situation, gap_before};
use super::{Attr, Call, Error, Forbidden, Fs, HandleId, NewNode, Result};
use crate::bookie::{Append, Piece, ReadError, ReadPolicy};
use crate::ids::{Ino, LedgerId};
use crate::space::Access;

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
        let verb = if mode.truncate { "truncate" } else { "open" };
        self.change(call, verb, Subject::Inode(ino), |op| {
            op.files.reserve()?;
            let (_, ledger) = self.ledger(ino)?;
            if (mode.write || mode.truncate) && op.already_done().is_none() {
                op.allows(Access::Alter)?;
                if ledger.is_retired() {
                    return Err(Forbidden::WriteRetired.into());
                }
                if mode.truncate && ledger.size > 0 {
                    op.truncate(ino, 0)?;
                    op.commit(Access::Alter, 0)?;
                }
            }
            // A follower cannot know who still has it open on the holder.
            let may_have_writers = op.files.has_writers(ino) || self.bookie.follower.is_some();
            let immutable = ledger.is_retired() && !may_have_writers;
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
        self.change(call, "create", Subject::Name(dir, name), |op| {
            op.files.reserve()?;
            let ino = op.make(dir, name, NewNode::File, mode)?;
            let handle = op.open_handle(ino, access)?;
            Ok((op.attr(ino)?, handle))
        })
    }

    pub fn release(&self, call: &Call, handle: HandleId) -> Result<()> {
        self.with_op(call, |op| {
            let Handle { ino, flags, .. } = op.files.remove(handle)?;
            if flags.contains(HandleFlags::WRITES) {
                op.wake_waiting_readers(ino);
            }
            // If this cannot be done now, housekeeping sees to it.
            let _ = op.delete_if_orphaned(ino);
            Ok(())
        })
    }

    /// Appends `data` as one entry.
    pub fn write(&self, call: &Call, ino: Ino, write: Write, data: &[u8]) -> Result<()> {
        self.change(call, "write to", Subject::Inode(ino), |op| {
            let mut handle = op.files.get(write.handle)?;
            handle.next = match op.already_done() {
                Some(end) => end,
                None => op.append(&handle, write, data)?,
            };
            op.files.update(write.handle, &handle);
            op.wake_waiting_readers(ino);
            if data.ends_with(b"\n") {
                // A roll that cannot be done now is done after the next line.
                let _ = op.roll_if_due(ino);
            }
            Ok(())
        })
    }

    pub fn read(
        &self,
        ino: Ino,
        offset: u64,
        len: u64,
        policy: ReadPolicy,
        pieces: &mut Vec<Piece>,
    ) -> Result<(), ReadError> {
        let (ledger, _) = self.bookie.catalog.ledger_of(ino).ok_or(ReadError::Deleted)?;
        self.bookie.reader.read(ledger, offset, len, policy, pieces)
    }

    /// `SEEK_DATA`.
    pub fn seek_data(&self, ino: Ino, mut offset: u64) -> Result<u64> {
        let catalog = &self.bookie.catalog;
        let (id, ledger) = catalog.ledger_of(ino).ok_or(Error::NoMoreData)?;
        while let Some(gap) = catalog.gap_at(id, offset)
            && !gap.lost
        {
            offset = gap.end;
        }
        if offset < ledger.size { Ok(offset) } else { Err(Error::NoMoreData) }
    }

    /// `SEEK_HOLE`. Bytes that were lost are no hole: a copy must not take them for zeros.
    pub fn seek_hole(&self, ino: Ino, offset: u64) -> Result<u64> {
        let catalog = &self.bookie.catalog;
        let (id, ledger) = catalog.ledger_of(ino).ok_or(Error::NoMoreData)?;
        if offset >= ledger.size {
            return Err(Error::NoMoreData);
        }
        if catalog.gap_at(id, offset).is_some_and(|gap| !gap.lost) {
            return Ok(offset);
        }
        let next_hole = catalog.gaps_from(id, offset).find(|(_, gap)| !gap.lost);
        Ok(next_hole.map_or(ledger.size, |(start, _)| start))
    }
}

impl Op<'_> {
    fn open_handle(&mut self, ino: Ino, mode: OpenMode) -> Result<HandleId> {
        let opened_by = self.call.request;
        if self.call.resent
            && let Some((id, _)) = self.files.all().find(|(_, handle)| handle.opened_by == opened_by)
        {
            return Ok(id);
        }
        let (id, ledger) = self.fs.ledger(ino)?;
        let mut flags = HandleFlags::empty();
        flags.set(HandleFlags::READS, mode.read);
        flags.set(HandleFlags::WRITES, mode.write);
        Ok(self.files.insert(Handle { ino, ledger: id, next: ledger.size, opened_by, flags, poll: None }))
    }

    /// Returns where the writer now believes the end to be.
    fn append(&mut self, handle: &Handle, write: Write, data: &[u8]) -> Result<u64> {
        let (id, ledger) = self.fs.ledger(handle.ino)?;
        if ledger.is_sealed() {
            return Err(Forbidden::WriteSealed.into());
        }
        if handle.flags.contains(HandleFlags::FENCED) {
            return Err(Forbidden::Fenced.into());
        }
        let offset = write.offset.unwrap_or(ledger.size);
        let gap = if offset == ledger.size { 0 } else { self.gap_before(handle, id, offset, ledger.size)? };
        if (ledger.size + gap).saturating_add(data.len() as u64) > i64::MAX as u64 {
            return Err(Error::TooLarge);
        }
        if write.drop_privileges {
            self.drop_privileges(handle.ino)?;
        }
        let end = offset + data.len() as u64;
        if !data.is_empty() {
            let append = Append { ledger: id, gap, data, time: self.call.now };
            let committer = &self.fs.bookie.committer;
            self.with_receipt(end, |receipt| committer.append(append, receipt))?;
        }
        Ok(end)
    }

    fn gap_before(&mut self, handle: &Handle, ledger: LedgerId, offset: u64, size: u64) -> Result<u64> {
        let situation = Situation {
            offset,
            size,
            next: handle.next,
            offset_in_gap: self.catalog.gap_at(ledger, offset).is_some(),
            opened_before_retirement: handle.ledger != ledger,
            on_overwrite: self.policy(handle.ino).on_overwrite,
        };
        Ok(gap_before(situation).ok_or(Forbidden::Overwrite { offset, size })?)
    }

    fn drop_privileges(&mut self, ino: Ino) -> Result<()> {
        let mode = self.fs.inode(ino)?.mode;
        if mode == without_privileges(mode) {
            return Ok(());
        }
        self.update(ino, |inode| inode.mode = without_privileges(mode))?;
        self.commit_step(Access::Alter)
    }
}
