//! Attributes: reading them, and changing modes, owners, times and sizes.

use super::op::{Op, Subject};
use super::table::HandleFlags;
use super::{Call, Error, Forbidden, Fs, HandleId, Result};
use crate::catalog::{Body, Inode, Ledger};
use crate::config::{OnTruncate, RollTo};
use crate::ids::{Ino, Time};
use crate::space::Access;

const DIRECTORY_SIZE: u64 = 4096;

#[derive(Clone, Debug, PartialEq)]
pub struct Attr {
    pub ino: Ino,
    pub inode: Inode,
    pub size: u64,
    /// The size without the gaps.
    pub data_bytes: u64,
    /// It is open for reading. A reader can get an entry before the kernel has heard that the write
    /// is done, so a size that the kernel remembers would tell `tail` that the file was truncated.
    pub being_read: bool,
    /// Its name or size can change with no request to this kernel: by another host, or by a roll beside.
    pub changes_elsewhere: bool,
}

impl Attr {
    /// With no size.
    pub fn bare(ino: Ino, inode: Inode) -> Attr {
        Attr { ino, inode, size: 0, data_bytes: 0, being_read: false, changes_elsewhere: false }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SetAttr {
    pub mode: Option<u16>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub size: Option<u64>,
    pub atime: Option<Time>,
    pub mtime: Option<Time>,
    pub handle: Option<HandleId>,
    pub drop_privileges: bool,
}

impl SetAttr {
    fn apply_to(&self, inode: &mut Inode) {
        if self.drop_privileges && !inode.is_dir() {
            inode.mode = without_privileges(inode.mode);
        }
        inode.mode = self.mode.unwrap_or(inode.mode);
        inode.uid = self.uid.unwrap_or(inode.uid);
        inode.gid = self.gid.unwrap_or(inode.gid);
        inode.atime = self.atime.unwrap_or(inode.atime);
        inode.mtime = self.mtime.unwrap_or(inode.mtime);
    }
}

/// The mode without setuid, and without setgid if its group may run the file.
pub(super) fn without_privileges(mode: u16) -> u16 {
    let group_may_run = mode & libc::S_IXGRP as u16 != 0;
    let privileges = if group_may_run { libc::S_ISUID | libc::S_ISGID } else { libc::S_ISUID };
    mode & !(privileges as u16)
}

impl Fs {
    pub fn attr(&self, call: &Call, ino: Ino) -> Result<Attr> {
        self.with_op(call, |op| {
            // The kernel asks this on its way to an open, too.
            op.attr(ino).inspect_err(|_| op.files.expect_retry(call.caller.pid, ino))
        })
    }

    pub fn set_attr(&self, call: &Call, named: Ino, set: SetAttr) -> Result<Attr> {
        let verb = if set.size.is_some() { "truncate" } else { "change the attributes of" };
        self.change(call, verb, Subject::Inode(named), |op| {
            let handle = set.handle.and_then(|id| Some((id, op.files.get(id).ok()?)));
            // A writer that a roll has moved means the file that it writes to.
            let ino = match (handle, op.files.heir_of(named)) {
                (Some((_, handle)), _) if set.size == Some(0) => handle.ino,
                (_, Some(heir)) if op.catalog.inode(named).is_none() => heir,
                _ => named,
            };
            if let Some(mut inode) = op.files.unlinked(ino)
                && op.catalog.inode(ino).is_none()
            {
                set.apply_to(&mut inode);
                op.files.keep_unlinked(ino, inode, call.caller.account());
                return op.attr(ino);
            }
            let mut new_end = set.size;
            if op.already_done().is_none() {
                op.allows(Access::Alter)?;
                let mut size_before = 0;
                if let Some(size) = set.size {
                    if handle.is_some_and(|(_, handle)| handle.flags.contains(HandleFlags::FENCED)) {
                        return Err(Forbidden::Fenced.into());
                    }
                    size_before = self.ledger(ino)?.1.size;
                    if size_before == size {
                        new_end = None;
                    }
                    op.truncate(ino, size)?;
                }
                let atime = set.atime.map(|atime| op.keep_birth(ino, atime)).transpose()?;
                op.update_rights(ino, |inode| SetAttr { atime, ..set }.apply_to(inode))?;
                op.commit(Access::Alter, 0)?;
                if new_end == Some(0) {
                    op.report_truncation(ino, size_before);
                }
            }
            // This handle has moved the end itself, so a write at its old offset would now be an overwrite.
            if let (Some(end), Some((id, mut handle))) = (new_end, handle) {
                handle.next = end;
                op.files.update(id, &handle);
            }
            op.attr(named)
        })
    }
}

impl Op<'_> {
    pub(super) fn attr(&self, ino: Ino) -> Result<Attr> {
        if let Some(inode) = self.catalog.inode(ino).or_else(|| self.files.unlinked(ino)) {
            return Ok(self.attr_of(ino, inode));
        }
        // A rolled file has been deleted, and a writer still has a descriptor that the kernel takes for it.
        let heir = self.files.heir_of(ino).ok_or(Error::Stale)?;
        Ok(self.attr_of(ino, Inode { links: 0, ..self.fs.inode(heir)? }))
    }

    pub(super) fn attr_of(&self, ino: Ino, mut inode: Inode) -> Attr {
        inode.mode = self.mode_for_kernel(ino, &inode);
        let mut zeros = 0;
        let size = match &inode.body {
            Body::File(id) => {
                let ledger = self.catalog.ledger(*id);
                // A writer whose file was deleted or replaced may watch for a link count of 0, to reopen its log.
                if ledger.as_ref().is_some_and(Ledger::is_retired) && self.files.has_writers(ino) {
                    inode.links = 0;
                }
                zeros = self.catalog.gap_totals(*id).zeros;
                ledger.map_or(0, |ledger| ledger.size)
            }
            Body::Symlink(target) => target.len() as u64,
            Body::Directory => DIRECTORY_SIZE,
            Body::Fifo | Body::Socket | Body::CharDevice(_) | Body::BlockDevice(_) => 0,
            Body::InPlace { .. } => return self.attr_of_in_place(ino, inode),
        };
        let is_told_to_roll_beside =
            || self.settings.any_rule_sets("roll-to") && self.work_out_policy(ino).roll_to == RollTo::Beside;
        let rolls_beside = inode.ledger().is_some() && (self.is_in_ring(ino) || is_told_to_roll_beside());
        Attr {
            ino,
            inode,
            size,
            data_bytes: size.saturating_sub(zeros),
            being_read: self.files.has_readers(ino),
            changes_elsewhere: rolls_beside || self.fs.bookie.follower.is_some(),
        }
    }

    /// Stages a change of size: nothing, a gap, or a retirement.
    pub(super) fn truncate(&mut self, ino: Ino, size: u64) -> Result<()> {
        let (id, ledger) = self.fs.ledger(ino)?;
        if size == ledger.size {
            return self.touch(ino);
        }
        if !ledger.is_open() {
            return Err(Forbidden::ResizeFinal(self.catalog.state_of(&ledger)).into());
        }
        if size > ledger.size {
            self.admit_gap(ino)?;
            self.changes.push(self.gap(id, ledger.size, size));
            self.set_ledger(id, Ledger { size, ..ledger });
            return self.touch(ino);
        }
        if size > 0 {
            return Err(Forbidden::Shrink.into());
        }
        match self.policy(ino).on_truncate {
            OnTruncate::Retire => self.start_new_ledger(ino),
            OnTruncate::Refuse => Err(Forbidden::Erase.into()),
        }
    }
}
