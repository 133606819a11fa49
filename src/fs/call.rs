//! Who asks for something, and when.

use std::cell::Cell;
use std::fmt;
use std::sync::LazyLock;

use nix::unistd::{getegid, geteuid};

use super::table::ReceiptSlot;
use super::{Forbidden, Result};
use crate::catalog::{Acl, Inode};
use crate::history::Author;
use crate::ids::{OPERATORS, Time};
use crate::process::{self, ProgramNames};

#[derive(Clone, Copy, Debug, Default)]
pub struct Caller {
    pub uid: u32,
    pub gid: u32,
    pub pid: u32,
}

/// Whether `uid` is root or the mounting user. No limit on users applies to those.
pub(super) fn is_operator(uid: u32) -> bool {
    static MOUNTING_USER: LazyLock<u32> = LazyLock::new(|| geteuid().as_raw());
    uid == 0 || uid == *MOUNTING_USER
}

/// Whom limits count what `uid` does against.
pub(super) fn account_of(uid: u32) -> u32 {
    if is_operator(uid) { OPERATORS } else { uid }
}

impl Caller {
    pub fn account(&self) -> u32 {
        account_of(self.uid)
    }

    pub fn is_operator(&self) -> bool {
        is_operator(self.uid)
    }

    pub(super) fn check_operator(&self) -> Result<()> {
        if self.is_operator() { Ok(()) } else { Err(Forbidden::NotOperator.into()) }
    }

    pub fn program(&self) -> String {
        process::program_name(self.pid)
    }

    pub(super) fn is_owner_or_root(&self, inode: &Inode) -> bool {
        self.uid == 0 || self.uid == inode.uid
    }

    pub(super) fn is_in_group(&self, gid: u32) -> bool {
        self.gid == gid || process::is_in_group(self.pid, gid)
    }

    /// The kernel's check, for an inode that the kernel has not been asked to open. `right` is a bit of a mode's last digit.
    pub(super) fn has_right(&self, inode: &Inode, acl: Option<Acl>, right: u16) -> bool {
        let [owner, group, others] = [6, 3, 0].map(|shift| inode.mode >> shift & right != 0);
        // Linux passes over an ACL whose mask is empty.
        let acl = acl.filter(|_| inode.mode & libc::S_IRWXG as u16 != 0);
        if self.uid == 0 {
            true
        } else if self.uid == inode.uid {
            owner
        } else if let Some(acl) = acl {
            acl.grants(right, self.uid, inode.gid, |gid| self.is_in_group(gid))
        } else if group != others && self.is_in_group(inode.gid) {
            group
        } else {
            others
        }
    }
}

/// The words that tell this process from others that run the same program.
impl fmt::Display for Caller {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "pid {}, uid {}", self.pid, self.uid)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Call {
    /// The same when the kernel sends the request again. 0 for the filesystem's own work.
    pub request: u64,
    pub resent: bool,
    pub caller: Caller,
    pub now: Time,
    /// When the call is really made, if `now` is in the past, as it is while a directory is adopted.
    pub backdated_at: Option<Time>,
    /// For a call that makes an inode.
    pub umask: u16,
    pub(super) done: Cell<Option<Done>>,
}

/// A call's change is in the journal.
#[derive(Clone, Copy, Debug)]
pub(super) struct Done {
    pub slot: ReceiptSlot,
    /// What the answer needs that cannot be worked out again, such as a new inode's number.
    pub answer: u64,
}

impl Call {
    pub fn new(request: u64, resent: bool, caller: Caller, now: Time) -> Call {
        Call { request, resent, caller, now, ..Call::default() }
    }

    pub fn internal(now: Time) -> Call {
        Call { now, ..Call::default() }
    }

    /// For what this process does as a program of its own, such as mounting.
    pub fn of_this_process(now: Time) -> Call {
        let caller = Caller { uid: geteuid().as_raw(), gid: getegid().as_raw(), pid: std::process::id() };
        Call { caller, ..Call::internal(now) }
    }

    pub(super) fn real_time(&self) -> Time {
        self.backdated_at.unwrap_or(self.now)
    }

    /// The kernel gives no pid for a process in a namespace above or beside that of the mount.
    pub(super) fn author(&self, programs: &mut ProgramNames) -> Author {
        let Caller { uid, pid, .. } = self.caller;
        let pid = (pid != 0).then_some(pid);
        Author { uid: Some(uid), pid, program: pid.map(|pid| programs.of(pid)), cause: None }
    }
}
