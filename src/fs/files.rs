//! Writing and reading files.

use super::activity::Outcome;
use super::attributes::without_privileges;
use super::op::{Op, Subject};
use super::refusals::errno_of_refusal;
use super::table::{Handle, HandleFlags};
use super::write_rule::{Situation, gap_before};
use super::{Call, Error, Forbidden, Fs, HandleId, Limit, Result};
use crate::bookie::{Append, Piece, ReadError, ReadPolicy};
use crate::catalog::{Change, Ledger, TimeStep};
use crate::clock::LARGE_STEP;
use crate::format::TIME_STEPS;
use crate::ids::{EntryId, Ino, LedgerId};
use crate::space::{Access, Refusal, Shortage};

#[derive(Clone, Copy, Debug)]
pub struct Write {
    pub handle: HandleId,
    /// Where the kernel believes that the bytes go.
    pub offset: u64,
    /// Under `O_APPEND` they go at the end, as that offset can be stale.
    pub appends: bool,
    pub drop_privileges: bool,
}

impl Fs {
    /// Appends `data` as one entry.
    pub fn write(&self, call: &Call, write: Write, data: &[u8]) -> Result<()> {
        let outcome = self.with_op(call, |op| op.write(write, data));
        if let Err(error) = &outcome {
            self.explain_write(call, write.handle, error);
        }
        outcome
    }

    /// `fallocate` with `KEEP_SIZE`, on a ledger. It fails unless the file could grow to `end` now, even with
    /// data that does not compress. Nothing is set aside: a ledger has no place of its own on a disk.
    pub fn check_room_up_to(&self, call: &Call, handle: HandleId, end: u64) -> Result<()> {
        let ino = self.table.handle(handle).ok_or(Error::BadHandle)?.ino;
        self.change(call, "fallocate", Subject::Inode(ino), |op| {
            let (_, ledger) = self.ledger(ino)?;
            let wanted = end.saturating_sub(ledger.size);
            if wanted == 0 {
                return Ok(());
            }
            if ledger.is_sealed() {
                return Err(Forbidden::WriteSealed.into());
            }
            op.allows(Access::Append)?;
            op.check_quotas_could_take(ino, wanted)?;
            let room = self.bookie.monitor.space().available(self.bookie.committer.usage().charged);
            if wanted > room {
                return Err(Refusal::NoSpace(Shortage::TooLarge { wanted, room }).into());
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
    fn write(&mut self, write: Write, data: &[u8]) -> Result<()> {
        let end = match self.already_done() {
            Some(end) => end,
            None => self.append(write, data)?,
        };
        let handle = Handle { next: end, ..self.files.get(write.handle)? };
        self.files.update(write.handle, &handle);
        self.wake_waiting_readers(handle.ino);
        if handle.origin.is_some() {
            self.fs.notices.add_append(handle.ino);
        }
        self.roll_after(handle.ino, data)
    }

    /// Returns where the writer now believes the end to be.
    fn append(&mut self, write: Write, data: &[u8]) -> Result<u64> {
        self.note_if_compressing(write.handle, data)?;
        let handle = self.files.get(write.handle)?;
        let (id, ledger) = self.fs.ledger(handle.ino)?;
        let outcome = self.append_to(&handle, id, &ledger, write, data);
        match &outcome {
            Ok(_) => self.meter_write(handle.ino, ledger.file, data, Outcome::Accepted),
            Err(error) if errno_of_refusal(error).is_some() => {
                self.meter_write(handle.ino, ledger.file, data, Outcome::Refused);
                self.fs.note_refused_write(id, data.len() as u64, self.call.now);
            }
            Err(_) => {}
        }
        outcome
    }

    fn append_to(
        &mut self,
        handle: &Handle,
        id: LedgerId,
        ledger: &Ledger,
        write: Write,
        data: &[u8],
    ) -> Result<u64> {
        if ledger.is_sealed() {
            return Err(Forbidden::WriteSealed.into());
        }
        if handle.flags.contains(HandleFlags::FENCED) {
            return Err(Forbidden::Fenced.into());
        }
        // A moved writer's offsets are those of another file.
        let offset = if write.appends || handle.origin.is_some() { ledger.size } else { write.offset };
        let gap =
            if offset == ledger.size { Some(0) } else { self.gap_before(handle, write, id, ledger.size) };
        let gap = gap.ok_or_else(|| self.refuse_overwrite(handle, write, data, ledger.size))?;
        let start = ledger.size + gap;
        if start.saturating_add(data.len() as u64) > i64::MAX as u64 {
            return Err(Limit::FileSize.into());
        }
        if write.drop_privileges {
            self.drop_privileges(handle.ino)?;
        }
        let end = offset + data.len() as u64;
        if data.is_empty() {
            return Ok(end);
        }
        self.check_fair_share(ledger.file, data.len())?;
        if self.admit_entry(handle.ino, data, u64::from(gap > 0))? != handle.ino {
            // The file has had to roll, and the handle with it.
            let moved = self.files.get(write.handle)?;
            let (id, ledger) = self.fs.ledger(moved.ino)?;
            return self.append_to(&moved, id, &ledger, write, data);
        }

        self.fs.clock.notice(self.call.now);
        let time_step = self.time_step(id, ledger)?;
        if time_step.is_empty() && gap == 0 && self.append_across_roll(handle.ino, ledger, data, end)? {
            return Ok(end);
        }
        self.changes = time_step;
        if gap > 0 {
            self.changes.push(self.gap(id, ledger.size, start));
        }
        self.commit_entry(handle.ino, Append::new(id, start, data, self.call.now), end)?;
        let was_emptied = ledger.first_entry > EntryId(0);
        self.files.note_write(write, handle.ino, start, data.len() as u64, was_emptied, self.call.now);
        if start == 0 {
            self.report_if_rewritten(handle, data);
        }
        Ok(end)
    }

    /// What lets the next entry have its own time, if the clock is far behind the last entry's.
    fn time_step(&self, id: LedgerId, ledger: &Ledger) -> Result<Vec<Change>> {
        if ledger.last_time.since(self.call.now) < LARGE_STEP {
            return Ok(Vec::new());
        }
        // The entry matters more than its time.
        let is_listed = self.fs.bookie.upgrader.offer(&TIME_STEPS)?;
        Ok(if is_listed { TimeStep::changes(id, ledger, self.call.now).into() } else { Vec::new() })
    }

    /// `None` if the write would overwrite.
    fn gap_before(&mut self, handle: &Handle, write: Write, ledger: LedgerId, size: u64) -> Option<u64> {
        let offset = write.offset;
        let situation = Situation {
            offset,
            size,
            next: handle.next,
            kernel_may_have_shown_offset: self.files.may_have_been_shown(write.handle, offset)
                || handle.ledger != ledger && self.files.has_yet_to_write(write.handle),
            offset_in_gap: self.catalog.gap_at(ledger, offset).is_some(),
            opened_before_retirement: handle.ledger != ledger,
            on_overwrite: self.policy(handle.ino).on_overwrite,
        };
        gap_before(situation)
    }

    pub(super) fn drop_privileges(&mut self, ino: Ino) -> Result<()> {
        let mode = self.fs.inode(ino)?.mode;
        if mode == without_privileges(mode) {
            return Ok(());
        }
        self.update_rights(ino, |inode| inode.mode = without_privileges(mode))?;
        self.commit_step(Access::Alter)
    }
}
