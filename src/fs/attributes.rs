//! Attributes: reading them, and changing modes, owners, times and sizes.

use super::op::{Op, Subject};
use super::{Call, Error, Fs, HandleId, Result};
use crate::catalog::{Body, Change, Gap, Inode, Ledger};
use crate::config::OnTruncate;
use crate::ids::{Ino, Time};
use crate::space::Access;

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
    /// Another host changes it, and the kernel is not told.
    pub followed: bool,
}

impl Attr {
    /// With no size.
    pub fn bare(ino: Ino, inode: Inode) -> Attr {
        Attr { ino, inode, size: 0, data_bytes: 0, being_read: false, followed: false }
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

/// The mode without setuid, and without setgid if its group may run the file.
pub(super) fn without_privileges(mode: u16) -> u16 {
    mode & !0o4000 & if mode & 0o010 != 0 { !0o2000 } else { !0 }
}

impl Fs {
    pub fn attr(&self, ino: Ino) -> Result<Attr> {
        self.op(&Call::default()).attr(ino)
    }

    pub fn set_attr(&self, call: &Call, ino: Ino, set: SetAttr) -> Result<Attr> {
        let verb = if set.size.is_some() { "truncate" } else { "change the attributes of" };
        self.run(call, verb, Subject::Inode(ino), |op| {
            let mut resized = set.size;
            if op.already_done().is_none() {
                resized.take_if(|size| op.ledger(ino).is_ok_and(|(_, ledger)| ledger.size == *size));
                op.txn.allows(Access::Alter)?;
                if let Some(size) = set.size {
                    if set.handle.is_some_and(|id| op.open.get(id).is_ok_and(|handle| handle.fenced)) {
                        return Err(Error::forbidden(super::files::FENCED));
                    }
                    op.truncate(ino, size)?;
                }
                op.update(ino, |inode| {
                    let mode = if set.drop_privileges && !inode.is_dir() {
                        without_privileges(inode.mode)
                    } else {
                        inode.mode
                    };
                    inode.mode = set.mode.unwrap_or(mode);
                    (inode.uid, inode.gid) = (set.uid.unwrap_or(inode.uid), set.gid.unwrap_or(inode.gid));
                    (inode.atime, inode.mtime) =
                        (set.atime.unwrap_or(inode.atime), set.mtime.unwrap_or(inode.mtime));
                })?;
                op.commit(Access::Alter, 0)?;
            }
            // A writer that moved the end itself is not carrying on if it then writes before it.
            if let (Some(size), Some((id, Ok(mut handle)))) =
                (resized, set.handle.map(|id| (id, op.open.get(id))))
            {
                handle.next = size;
                op.open.update(id, &handle);
            }
            op.attr(ino)
        })
    }
}

impl Op<'_> {
    pub(super) fn attr(&self, ino: Ino) -> Result<Attr> {
        let mut inode = self.inode(ino).or_else(|stale| self.open.ghosts.get(&ino).ok_or(stale))?.clone();
        let (size, gaps) = match (&inode.body, self.catalog().ledger_of(ino)) {
            (_, Some((id, ledger))) => {
                // Whoever still writes to a file that lost its name may be watching for just this.
                if ledger.retired_from().is_some() && self.open.has_writers(ino) {
                    inode.links = 0;
                }
                let zeros = self.catalog().gaps_from(id, 0).filter(|(_, gap)| !gap.lost);
                (ledger.size, zeros.map(|(start, gap)| gap.end - start).sum())
            }
            (Body::Symlink(target), _) => (target.len() as u64, 0),
            (Body::Directory, _) => (4096, 0),
            _ => (0, 0),
        };
        Ok(Attr {
            ino,
            inode,
            size,
            data_bytes: size.saturating_sub(gaps),
            being_read: self.open.has_readers(ino),
            followed: self.txn.has_other_writer(),
        })
    }

    /// Stages a change of size: nothing, a gap, or a retirement.
    pub(super) fn truncate(&mut self, ino: Ino, size: u64) -> Result<()> {
        let policy = self.policy(ino);
        let (id, ledger) = self.ledger(ino)?;
        if size == ledger.size {
            return self.update(ino, |inode| inode.mtime = inode.ctime);
        }
        if ledger.is_sealed() || ledger.retired_from().is_some() {
            return Err(Error::forbidden(format!(
                "the ledger is {}, which is final; write to a new file",
                ledger.state()
            )));
        }
        if size > ledger.size {
            let gap = Change::Gap(id, ledger.size, Gap { end: size, lost: false });
            let grown = Change::Ledger(id, Some(Ledger { size, ..ledger.clone() }));
            self.changes.extend([gap, grown]);
            return self.update(ino, |inode| inode.mtime = inode.ctime);
        }
        match (size, policy.on_truncate) {
            (0, OnTruncate::Retire) => self.start_new_ledger(ino),
            (0, OnTruncate::Refuse) => Err(Error::forbidden(
                "that would erase a ledger; append with >>, or set on-truncate=retire to keep the old content in .bookie/retired/",
            )),
            _ => Err(Error::forbidden(
                "stored bytes never change, and no setting allows it; only truncating to 0 can work, with on-truncate=retire",
            )),
        }
    }
}
