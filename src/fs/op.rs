//! One call's hold on the filesystem. It stages rows, and commits at most one change for the call:
//! exactly once, even if the worker dies.

use std::sync::Arc;

use super::call::{Done, is_operator};
use super::history::Draft;
use super::open_files::OpenFiles;
use super::quota::Accounts;
use super::refusals::errno_of_refusal;
use super::table::NewReceipt;
use super::{Call, Error, Fs, Invalid, Limit, Result};
use crate::bookie::{Append, Denied, Receipt, SharedCatalog};
use crate::catalog::{Body, Change, Gap, Inode, Ledger};
use crate::config::Settings;
use crate::ids::{Ino, LedgerId};
use crate::locks::MutexGuard;
use crate::space::Access;
use crate::text;

/// What a call is about, for the event if it is refused.
#[derive(Clone, Copy)]
pub(super) enum Subject<'a> {
    Inode(Ino),
    Name(Ino, &'a [u8]),
    Path(&'a [u8]),
}

pub(super) struct Op<'a> {
    pub fs: &'a Fs,
    pub call: &'a Call,
    pub catalog: &'a SharedCatalog,
    pub settings: Arc<Settings>,
    pub files: MutexGuard<'a, OpenFiles>,
    pub accounts: MutexGuard<'a, Accounts>,
    /// Staged, and not yet visible in the catalog.
    pub changes: Vec<Change>,
    /// What the history is to say of them.
    pub records: Vec<Draft>,
    /// The poll tokens of the readers to wake once the lock is let go.
    readers_to_wake: Vec<u64>,
}

impl Fs {
    /// Does `work` under the filesystem's lock.
    pub(super) fn with_op<T>(&self, call: &Call, work: impl FnOnce(&mut Op) -> T) -> T {
        let files = self.files.lock();
        let mut op = Op {
            fs: self,
            call,
            catalog: &self.bookie.catalog,
            settings: self.bookie.context.settings(),
            files,
            accounts: self.accounts.lock(),
            changes: Vec::new(),
            records: Vec::new(),
            readers_to_wake: Vec::new(),
        };
        let outcome = work(&mut op);
        let Op { files, accounts, readers_to_wake, .. } = op;
        drop(accounts);
        drop(files);
        self.wake_after_sync(readers_to_wake);
        outcome
    }

    /// As [`Fs::with_op`], for a change that the operator should hear of if it is refused.
    pub(super) fn change<T>(
        &self,
        call: &Call,
        verb: &str,
        subject: Subject,
        work: impl FnOnce(&mut Op) -> Result<T>,
    ) -> Result<T> {
        self.with_op(call, work).inspect_err(|error| self.explain_change(call, verb, subject, error))
    }

    pub(super) fn explain_change(&self, call: &Call, verb: &str, subject: Subject, error: &Error) {
        if errno_of_refusal(error).is_none() {
            return;
        }
        let path = match subject {
            Subject::Inode(ino) => self.bookie.catalog.describe(ino),
            Subject::Path(path) => text::escape(path),
            Subject::Name(dir, name) => text::escape(&self.bookie.catalog.path_in(dir, name)),
        };
        self.explain(call, &format!("{verb} {path}"), error);
    }

    pub(super) fn inode(&self, ino: Ino) -> Result<Inode> {
        self.bookie.catalog.inode(ino).ok_or(Error::Stale)
    }

    /// The ledger that a regular file shows now.
    pub(super) fn ledger(&self, ino: Ino) -> Result<(LedgerId, Ledger)> {
        match self.bookie.catalog.ledger_of(ino) {
            Some(ledger) => Ok(ledger),
            None => Err(match self.inode(ino)?.body {
                Body::Directory => Error::IsDirectory,
                Body::InPlace { .. } => Invalid::InPlace.into(),
                _ => Invalid::NotRegularFile.into(),
            }),
        }
    }
}

impl Op<'_> {
    pub fn allows(&self, access: Access) -> Result<()> {
        Ok(self.fs.bookie.committer.allows(access)?)
    }

    /// Stages a change to an inode, on top of any that is staged already. Its ctime becomes the call's time.
    pub fn update(&mut self, ino: Ino, change: impl FnOnce(&mut Inode)) -> Result<()> {
        let is_staged = |change: &Change| matches!(change, Change::Inode(other, Some(_)) if *other == ino);
        let mut inode =
            match self.changes.iter().position(is_staged).map(|position| self.changes.remove(position)) {
                Some(Change::Inode(_, Some(inode))) => inode,
                _ => self.fs.inode(ino)?,
            };
        inode.ctime = self.call.now;
        change(&mut inode);
        self.changes.push(Change::Inode(ino, Some(inode)));
        Ok(())
    }

    /// Stages the call's time as an inode's mtime and ctime.
    pub fn touch(&mut self, ino: Ino) -> Result<()> {
        self.update(ino, |inode| inode.mtime = inode.ctime)
    }

    /// Stages a name's new target, or its removal, with the directory's times.
    pub fn set_name(&mut self, dir: Ino, name: &[u8], target: Option<Ino>) -> Result<()> {
        self.changes.push(Change::Link(dir, name.into(), target));
        self.touch(dir)
    }

    pub fn set_ledger(&mut self, id: LedgerId, ledger: Ledger) {
        self.changes.retain(|change| !matches!(change, Change::Ledger(other, _) if *other == id));
        self.changes.push(Change::Ledger(id, Some(ledger)));
    }

    pub fn staged_inode(&self, ino: Ino) -> Option<Inode> {
        self.changes.iter().find_map(|change| match change {
            Change::Inode(other, inode) if *other == ino => inode.clone(),
            _ => None,
        })
    }

    /// As [`Op::update`], for a change that may be one of owner or mode.
    pub fn update_rights(&mut self, ino: Ino, change: impl FnOnce(&mut Inode)) -> Result<()> {
        let old = self.fs.inode(ino)?;
        self.update(ino, change)?;
        self.record_rights(ino, &old, &self.staged_inode(ino).ok_or(Error::Stale)?);
        Ok(())
    }

    pub fn discard_staged(&mut self) {
        self.changes.clear();
        self.records.clear();
    }

    /// The ledger that `ino` shows, with what is staged for it.
    pub fn staged_ledger_of(&self, ino: Ino) -> Option<(LedgerId, Ledger)> {
        let (id, committed) = self.catalog.ledger_of(ino)?;
        let staged = self.changes.iter().find_map(|change| match change {
            Change::Ledger(other, ledger) if *other == id => ledger.clone(),
            _ => None,
        });
        Some((id, staged.unwrap_or(committed)))
    }

    /// The row for zeros from a ledger's `size` up to `end`. It takes in the zeros just before, if there are any.
    pub fn gap(&self, ledger: LedgerId, size: u64, end: u64) -> Change {
        let start = self.catalog.start_of_zeros_before(ledger, size).unwrap_or(size);
        Change::Gap(ledger, start, Gap { end, lost: false })
    }

    pub fn wake_waiting_readers(&mut self, ino: Ino) {
        self.readers_to_wake.extend(self.files.take_waiting_readers(ino));
    }

    /// A number for an inode that `owner` will have.
    pub fn new_ino(&self, owner: u32) -> Result<Ino> {
        if let Some(limit) = self.settings.max_files_per_user
            && !self.call.caller.is_operator()
            && !is_operator(owner)
            && self.catalog.inode_count_of(owner) >= limit
        {
            return Err(Limit::Files(limit).into());
        }
        self.new_id().map(Ino)
    }

    pub fn new_id(&self) -> Result<u64> {
        Ok(self.fs.bookie.committer.new_id()?)
    }

    /// The answer for this call, if an earlier worker or an earlier try has committed its change.
    pub fn already_done(&mut self) -> Option<u64> {
        if self.call.resent
            && let Some(inherited) = self.files.inherited.remove(&self.call.request)
        {
            self.call.done.set(Some(inherited));
        }
        self.call.done.get().map(|done| done.answer)
    }

    /// Commits what is staged as the call's one change. `answer` is for [`Op::already_done`].
    pub fn commit(&mut self, access: Access, answer: u64) -> Result<()> {
        let committer = &self.fs.bookie.committer;
        let user = self.call.caller.account();
        self.commit_with(|op, changes| {
            op.with_receipt(answer, |receipt| committer.commit(access, user, changes, receipt))
        })
    }

    /// Commits what is staged as a step that does no harm if it is repeated.
    pub fn commit_step(&mut self, access: Access) -> Result<()> {
        self.commit_with(|op, changes| {
            Ok(op.fs.bookie.committer.commit(access, op.call.caller.account(), changes, None)?)
        })
    }

    /// Commits what is staged along with an entry, as the call's one change.
    pub fn commit_entry(&mut self, ino: Ino, append: Append, answer: u64) -> Result<()> {
        let is_plain = self.changes.is_empty();
        let len = append.data.len() as u64;
        let committer = &self.fs.bookie.committer;
        self.commit_with(|op, changes| {
            op.with_receipt(answer, |receipt| committer.append(Append { changes, ..append }, receipt))
        })?;
        if is_plain {
            self.accounts.note_append(ino, len)
        } else {
            self.recount(ino)
        }
        Ok(())
    }

    fn commit_with(&mut self, commit: impl FnOnce(&mut Op, Vec<Change>) -> Result<()>) -> Result<()> {
        let mut changes = std::mem::take(&mut self.changes);
        let changed = self.inodes_to_recount(&changes);
        self.add_records_to(&mut changes)?;
        commit(self, changes)?;
        for ino in changed {
            self.recount(ino);
        }
        Ok(())
    }

    /// Has `commit` make the call's one change. If the worker dies between the receipt and the record,
    /// the next one sees that the journal stops short of it.
    fn with_receipt(
        &mut self,
        answer: u64,
        commit: impl FnOnce(Option<&dyn Receipt>) -> Result<(), Denied>,
    ) -> Result<()> {
        if self.call.request == 0 {
            return Ok(commit(None)?);
        }
        let slot = self.files.free_receipt_slot()?;
        commit(Some(&NewReceipt { table: &self.fs.table, slot, request: self.call.request, answer }))?;
        self.call.done.set(Some(Done { slot, answer }));
        Ok(())
    }
}
