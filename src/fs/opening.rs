//! Opening and closing files.
//!
//! The kernel finds a name's inode and then opens it, and the name may go in between. Such an open gets
//! ESTALE, and the kernel tries once more. What its second lookup finds is held until its open comes.

use super::op::{Op, Subject};
use super::table::{Handle, HandleFlags};
use super::{Attr, Call, Error, Forbidden, Fs, HandleId, NewNode, Result};
use crate::config::OnTruncate;
use crate::ids::{Ino, LedgerId};
use crate::space::Access;

#[derive(Clone, Copy, Debug, Default)]
pub struct OpenMode {
    pub read: bool,
    pub write: bool,
    pub append: bool,
    pub truncate: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Opened {
    pub handle: HandleId,
    pub caching: Caching,
}

/// What the kernel may keep of a file's content.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caching {
    None,
    /// The content can never change again.
    Final,
    /// It changes only through this kernel, so its cache is never out of date.
    InPlace,
}

impl Fs {
    pub fn open(&self, call: &Call, ino: Ino, mode: OpenMode) -> Result<Opened> {
        let verb = if mode.truncate { "truncate" } else { "open" };
        self.change(call, verb, Subject::Inode(ino), |op| {
            let outcome = op.open(ino, mode);
            match outcome {
                Err(Error::Stale) => op.files.expect_retry(call.caller.pid, ino),
                Err(Error::Wait) => {}
                _ => op.files.end_retry(call.caller.pid),
            }
            outcome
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
            op.files.end_retry(call.caller.pid);
            op.files.reserve(call.caller.account())?;
            let ino = op.make(dir, name, NewNode::File, mode)?;
            let handle = op.open_handle(ino, access)?;
            Ok((op.attr(ino)?, handle))
        })
    }

    pub fn release(&self, call: &Call, handle: HandleId) -> Result<()> {
        self.with_op(call, |op| {
            let idle_updater = op.files.idle_updater(handle);
            let Handle { ino, flags, .. } = op.files.remove(handle)?;
            if flags.contains(HandleFlags::WRITES) {
                op.wake_waiting_readers(ino);
            }
            if flags.intersects(HandleFlags::RENAMES) {
                op.recount(ino);
            }
            if let Some((program, caller)) = idle_updater {
                op.report_idle_updater(ino, &program, caller);
            }
            // If this cannot be done now, housekeeping sees to it.
            let _ = op.delete_if_orphaned(ino);
            Ok(())
        })
    }

    pub fn has_writers(&self, ino: Ino) -> bool {
        self.files.lock().has_writers(ino)
    }
}

impl Op<'_> {
    fn open(&mut self, ino: Ino, mode: OpenMode) -> Result<Opened> {
        self.files.reserve(self.call.caller.account())?;
        if mode.write
            && self.catalog.inode(ino).is_none()
            && let Some(heir) = self.files.heir_of(ino)
        {
            // Only a moved writer's descriptor still leads to a rolled file that has been deleted.
            let opened = self.open(heir, mode)?;
            self.files.set_origin(opened.handle, ino)?;
            return Ok(opened);
        }
        if self.fs.is_in_place(ino) {
            if mode.write {
                self.allows(Access::Alter)?;
            }
            return Ok(Opened { handle: self.open_handle(ino, mode)?, caching: Caching::InPlace });
        }
        let (id, ledger) = self.fs.ledger(ino)?;
        if (mode.write || mode.truncate) && self.already_done().is_none() {
            self.allows(Access::Alter)?;
            let erases = mode.truncate && ledger.size > 0;
            if ledger.is_retired() {
                self.check_open_came_before_retirement(ino, id)?;
                if erases && self.policy(ino).on_truncate == OnTruncate::Refuse {
                    return Err(Forbidden::Erase.into());
                }
            } else if erases {
                self.truncate(ino, 0)?;
                self.commit(Access::Alter, 0)?;
                self.report_truncation(ino, ledger.size);
            }
        }
        // A follower cannot know who still has it open on the holder.
        let may_have_writers = self.files.has_writers(ino) || self.fs.bookie.follower.is_some();
        // The kernel takes a moved writer's appends for this inode's.
        let is_origin = self.files.heir_of(ino).is_some();
        let is_final = ledger.is_retired() && !may_have_writers && !is_origin;
        let caching = if is_final { Caching::Final } else { Caching::None };
        Ok(Opened { handle: self.open_handle(ino, mode)?, caching })
    }

    /// A retired ledger takes a writer that found it before it lost its name, or that reopens a writer's descriptor.
    fn check_open_came_before_retirement(&self, ino: Ino, id: LedgerId) -> Result<()> {
        // An inode that is made for a retired ledger is newer than that, and has never had another name.
        let has_lost_a_name = ino.0 <= id.0;
        let has_descriptors = self.files.has_writers(ino) || self.files.heir_of(ino).is_some();
        match self.files.retry(self.call.caller.pid) {
            // Only a lookup of a live file holds it.
            Some(retry) if retry.held == Some(ino) => Ok(()),
            Some(retry) if retry.stale == ino && !retry.has_looked_up && has_descriptors => Ok(()),
            // The caller has come to it again, and so by the name that it has now.
            Some(retry) if retry.stale == ino => Err(Forbidden::WriteRetired.into()),
            _ if has_lost_a_name => Err(Error::Stale),
            _ => Err(Forbidden::WriteRetired.into()),
        }
    }

    fn open_handle(&mut self, ino: Ino, mode: OpenMode) -> Result<HandleId> {
        let opened_by = self.call.request;
        if self.call.resent
            && let Some((id, _)) = self.files.all().find(|(_, handle)| handle.opened_by == opened_by)
        {
            return Ok(id);
        }
        // A resent create can find its file deleted.
        let is_in_place = self.fs.inode(ino)?.body.is_in_place();
        let caller = self.call.caller;
        let mut handle = Handle {
            ino,
            ledger: LedgerId(0),
            next: 0,
            opened_by,
            user: caller.account(),
            flags: HandleFlags::empty(),
            poll: None,
            origin: None,
        };
        handle.flags.set(HandleFlags::READS, mode.read);
        handle.flags.set(HandleFlags::WRITES, mode.write);
        if is_in_place {
            handle.flags.insert(HandleFlags::IN_PLACE);
            return Ok(self.files.insert(handle));
        }
        let (ledger, row) = self.fs.ledger(ino)?;
        handle.flags.set(HandleFlags::OPENED_RETIRED, row.is_retired() && !mode.write);
        let id = self.files.insert(Handle { ledger, next: row.size, ..handle });
        if mode.write && !mode.append {
            self.files.note_new_writer(id, ino, mode.read.then(|| (caller.program(), caller)), self.call.now);
        }
        if mode.write {
            // The file may have rolled between the caller's last lookup and this open.
            self.follow_rolls(id)?;
        }
        Ok(id)
    }
}
