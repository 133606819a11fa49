//! Retirement: a ledger leaves its name, whole and in one step, for `.bookie/retired/`.

use super::op::{Op, Subject};
use super::{Call, Error, Fs, MAX_NAME, Result};
use crate::catalog::{Body, Change, Inode, Ledger};
use crate::ids::{Ino, LedgerId};
use crate::space::Access;

/// Rules are matched against the path that a retired ledger had. Only this much of one is kept.
const MAX_PATH: usize = 8192;

/// Stands in for the path of a file that has none.
pub(super) const UNLINKED: &[u8] = b"unlinked";

impl Fs {
    /// Retires the file's ledger and gives it a new one. Returns the retired ledger, unless it was empty.
    pub fn retire(&self, call: &Call, ino: Ino) -> Result<Option<LedgerId>> {
        let retired = self.run(call, "retire", Subject::Inode(ino), |op| {
            if let Some(id) = op.already_done() {
                return Ok(Some(LedgerId(id)));
            }
            let (id, ledger) = op.ledger(ino)?;
            if ledger.retired_from().is_some() {
                return Err(Error::forbidden("the ledger is retired already"));
            }
            if ledger.size == 0 && !ledger.is_sealed() {
                return Ok(None);
            }
            op.start_new_ledger(ino)?;
            op.commit(Access::Alter, id.0).map(|()| Some(id))
        })?;
        self.invalidate([ino]);
        Ok(retired)
    }
}

impl Op<'_> {
    /// Stages the ledger's move to a new inode in `retired/`. The file keeps its inode, and with it
    /// its names, readers and writers, and gets an empty ledger.
    pub(super) fn start_new_ledger(&mut self, ino: Ino) -> Result<()> {
        let (keeper, next) = (Ino(self.new_id()?), LedgerId(self.new_id()?));
        let (id, ledger) = self.ledger(ino).map(|(id, ledger)| (id, ledger.clone()))?;
        let path = self.catalog().names.path(ino).unwrap_or_else(|| UNLINKED.to_vec());
        let inode = Inode { links: 1, ctime: self.call.now, ..self.inode(ino)?.clone() };
        self.changes
            .extend([Change::Inode(keeper, Some(inode)), Change::Ledger(next, Some(ledger.successor()))]);
        self.file_as_retired(id, Ledger { inode: keeper, ..ledger }, path)?;
        self.update(ino, |inode| (inode.body, inode.mtime) = (Body::File(next), inode.ctime))
    }

    /// Stages the move of a file that loses its last name. Its open handles move along, as after
    /// any rename, so a writer that has not noticed loses nothing.
    pub(super) fn retire_with_inode(&mut self, ino: Ino, path: Vec<u8>) -> Result<()> {
        let (id, ledger) = self.ledger(ino)?;
        self.file_as_retired(id, ledger.clone(), path)?;
        self.update(ino, |inode| inode.links = 1)
    }

    fn file_as_retired(&mut self, id: LedgerId, ledger: Ledger, path: Vec<u8>) -> Result<()> {
        let suffix = format!("~{id}");
        let base = path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        let mut keep = base.len().min(MAX_NAME - suffix.len());
        // Not in the middle of a character.
        while keep > 0 && base.get(keep).is_some_and(|byte| byte & 0xc0 == 0x80) {
            keep -= 1;
        }
        self.set_name(Ino::RETIRED, &[&base[..keep], suffix.as_bytes()].concat(), Some(ledger.inode))?;
        let path = &path[path.len().saturating_sub(MAX_PATH)..];
        self.changes
            .push(Change::Ledger(id, Some(ledger.marked(|marks| marks.retired_from = Some(path.into())))));
        Ok(())
    }

    /// Called after an entry that ends a line.
    pub(super) fn roll_if_due(&mut self, ino: Ino) -> Result<()> {
        if self.txn.settings().rules.is_empty() {
            return Ok(());
        }
        let policy = self.policy(ino);
        let (_, ledger) = self.ledger(ino)?;
        let too_large = policy.roll_size.is_some_and(|size| ledger.size >= size);
        let too_old = policy
            .roll_age
            .is_some_and(|age| ledger.entries() > 0 && self.call.now.since(ledger.first_time) >= age);
        if (too_large || too_old) && ledger.state() == "open" && self.inode(ino)?.links > 0 {
            self.start_new_ledger(ino)?;
            self.commit_step(Access::Alter)?;
        }
        Ok(())
    }
}
