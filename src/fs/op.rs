//! One call's hold on the filesystem. It commits at most one change for the call, exactly once even
//! if the worker dies, and explains a refusal.

use std::cell::Cell;

use parking_lot::MutexGuard;

use super::open_files::OpenFiles;
use super::table::Receipt;
use super::{Error, Fs, Result};
use crate::bookie::{Denied, Txn};
use crate::catalog::{Catalog, Change, Inode, Ledger};
use crate::config::Policy;
use crate::events::Kind;
use crate::ids::{Ino, LedgerId, Time};
use crate::space::{Access, Refusal};
use crate::text;

/// Who asks, and when.
#[derive(Clone, Debug, Default)]
pub struct Call {
    /// The same when the kernel sends the request again. 0 for the filesystem's own work.
    pub request: u64,
    pub resent: bool,
    pub uid: u32,
    pub gid: u32,
    pub pid: u32,
    pub now: Time,
    pub(super) receipt: Cell<Option<(Receipt, u64)>>,
}

impl Call {
    pub fn new(request: u64, resent: bool, (uid, gid, pid): (u32, u32, u32), now: Time) -> Call {
        Call { request, resent, uid, gid, pid, now, receipt: Cell::new(None) }
    }

    pub fn internal(now: Time) -> Call {
        Call { now, ..Call::default() }
    }

    /// The program's name, and the words that tell this process from others of that name.
    pub fn program(&self) -> (String, String) {
        let name = std::fs::read(format!("/proc/{}/comm", self.pid)).unwrap_or_else(|_| b"unknown".to_vec());
        (text::escape(name.trim_ascii_end()), format!("pid {}, uid {}", self.pid, self.uid))
    }
}

/// What a call is about, for the event if it is refused.
#[derive(Clone, Copy)]
pub(super) enum Subject<'a> {
    Inode(Ino),
    Name(Ino, &'a [u8]),
}

pub(super) struct Op<'a> {
    pub call: &'a Call,
    pub open: MutexGuard<'a, OpenFiles>,
    pub txn: Txn<'a>,
    /// Staged, and not yet visible through `catalog`.
    pub changes: Vec<Change>,
    /// The followers to wake once the locks are let go.
    stirred: Vec<u64>,
}

impl Fs {
    pub(super) fn op<'a>(&'a self, call: &'a Call) -> Op<'a> {
        Op {
            call,
            open: self.open.lock(),
            txn: self.bookie.begin(),
            changes: Vec::new(),
            stirred: Vec::new(),
        }
    }

    pub(super) fn finish(&self, op: Op) {
        let Op { open, txn, stirred, .. } = op;
        drop((open, txn));
        self.wake(stirred);
    }

    pub(super) fn run<T>(
        &self,
        call: &Call,
        verb: &str,
        subject: Subject,
        work: impl FnOnce(&mut Op) -> Result<T>,
    ) -> Result<T> {
        let mut op = self.op(call);
        let outcome = work(&mut op);
        let refusal =
            outcome.as_ref().err().filter(|error| matches!(error, Error::Forbidden(_) | Error::Refused(_)));
        let path = refusal.map(|_| match subject {
            Subject::Inode(ino) => op.catalog().describe(ino),
            Subject::Name(dir, name) => text::escape(&op.catalog().names.path_in(dir, name)),
        });
        self.finish(op);
        if let Some((error, path)) = refusal.zip(path) {
            self.explain(call, &format!("{verb} {path}"), error);
        }
        outcome
    }

    /// Records that `what` was refused.
    pub fn explain(&self, call: &Call, what: &str, error: &Error) {
        let (errno, counter) = match error {
            Error::Refused(Refusal::NoSpace(_)) => ("ENOSPC", &self.refusals.no_space),
            Error::Refused(Refusal::ReadOnly(_)) => ("EROFS", &self.refusals.read_only),
            _ => ("EPERM", &self.refusals.forbidden),
        };
        counter.inc();
        let (program, process) = call.program();
        let topic = format!("{errno}: {what} by {program}");
        self.bookie.events.fold(Kind::Refused, topic.clone(), format!("{topic} ({process}): {error}"));
    }
}

impl Op<'_> {
    pub fn catalog(&self) -> &Catalog {
        self.txn.catalog()
    }

    pub fn inode(&self, ino: Ino) -> Result<&Inode> {
        self.catalog().inode(ino).ok_or(Error::Stale)
    }

    pub fn ledger(&self, ino: Ino) -> Result<(LedgerId, &Ledger)> {
        let not_a_file = |inode: &Inode| {
            if inode.is_dir() {
                Error::IsDirectory
            } else {
                Error::Invalid("it is not a regular file".into())
            }
        };
        self.catalog().ledger_of(ino).ok_or_else(|| self.inode(ino).map_or_else(|stale| stale, not_a_file))
    }

    pub fn policy_of_name(&self, dir: Ino, name: &[u8]) -> Policy {
        self.txn.settings().policy_for(|| self.catalog().names.path_in(dir, name))
    }

    /// For an open file this is remembered, as every append asks.
    pub fn policy(&mut self, ino: Ino) -> Policy {
        let (settings, catalog) = (self.txn.settings(), self.txn.catalog());
        let work_out = || settings.policy_for(|| catalog.names.path(ino).unwrap_or_default());
        match self.open.inodes.get_mut(&ino).filter(|_| !settings.rules.is_empty()) {
            None => work_out(),
            Some(opened) => {
                opened.policy.take_if(|(revision, _)| *revision != catalog.names_revision);
                opened.policy.get_or_insert_with(|| (catalog.names_revision, work_out())).1
            }
        }
    }

    /// Stages a change to an inode, on top of any that is staged already.
    pub fn update(&mut self, ino: Ino, change: impl FnOnce(&mut Inode)) -> Result<()> {
        let staged = self
            .changes
            .iter()
            .position(|change| matches!(change, Change::Inode(other, Some(_)) if *other == ino));
        let mut inode = match staged.map(|position| self.changes.remove(position)) {
            Some(Change::Inode(_, Some(inode))) => inode,
            _ => self.inode(ino)?.clone(),
        };
        inode.ctime = self.call.now;
        change(&mut inode);
        self.changes.push(Change::Inode(ino, Some(inode)));
        Ok(())
    }

    /// Stages a name's new target, or its removal, with the directory's times.
    pub fn set_name(&mut self, dir: Ino, name: &[u8], target: Option<Ino>) -> Result<()> {
        self.changes.push(Change::Link(dir, name.into(), target));
        self.update(dir, |dir| dir.mtime = dir.ctime)
    }

    /// Has those who follow `ino` look again.
    pub fn stir(&mut self, ino: Ino) {
        self.open
            .inodes
            .get_mut(&ino)
            .into_iter()
            .for_each(|opened| self.stirred.append(&mut opened.followers));
    }

    pub fn new_id(&mut self) -> Result<u64> {
        Ok(self.txn.new_id(Access::Alter, &mut self.changes)?)
    }

    /// The answer for this call, if an earlier worker or an earlier try has committed its change.
    pub fn already_done(&mut self) -> Option<u64> {
        if self.call.resent
            && let Some(inherited) = self.open.inherited.remove(&self.call.request)
        {
            self.call.receipt.set(Some(inherited));
        }
        self.call.receipt.get().map(|(_, answer)| answer)
    }

    /// Commits what is staged as the call's one change. `answer` is for [`Op::already_done`].
    pub fn commit(&mut self, access: Access, answer: u64) -> Result<()> {
        let changes = std::mem::take(&mut self.changes);
        self.with_receipt(answer, |txn| txn.commit(access, changes))
    }

    /// Commits what is staged as a step that does no harm if it is repeated.
    pub fn commit_step(&mut self, access: Access) -> Result<()> {
        Ok(self.txn.commit(access, std::mem::take(&mut self.changes))?)
    }

    /// The receipt comes first. If the worker dies before the record is written, the next one sees
    /// that the journal stops short of it.
    pub fn with_receipt(
        &mut self,
        answer: u64,
        journal: impl FnOnce(&mut Txn) -> std::result::Result<(), Denied>,
    ) -> Result<()> {
        if self.call.request == 0 {
            return Ok(journal(&mut self.txn)?);
        }
        let OpenFiles { table, receipt_cursor, .. } = &mut *self.open;
        let receipt = table.write_receipt(receipt_cursor, self.call.request, self.txn.next_seq(), answer);
        let receipt = receipt.ok_or(Error::TooManyOpen)?;
        journal(&mut self.txn).inspect_err(|_| table.tear_up(receipt))?;
        self.call.receipt.set(Some((receipt, answer)));
        Ok(())
    }
}
