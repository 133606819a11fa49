//! The ledgers that `adopt` has brought in. Their entries are as old as their files were, so under
//! `keep-adopted` retention leaves them alone.

use super::op::Op;
use super::{Call, Fs, Result};
use crate::catalog::{Change, ExtensionKey, Ledger};
use crate::format::ADOPTED_LEDGERS;
use crate::ids::{Ino, LedgerId};
use crate::space::Access;

impl Fs {
    pub fn mark_as_adopted(&self, call: &Call, ino: Ino) -> Result<()> {
        self.with_op(call, |op| {
            let tag = self.bookie.upgrader.require(&ADOPTED_LEDGERS)?;
            let key = ExtensionKey::of_ledger(self.ledger(ino)?.0, tag);
            op.changes.push(Change::Extension(key, Some(Box::default())));
            op.commit_step(Access::Alter)
        })
    }
}

impl Op<'_> {
    pub(super) fn is_kept_as_adopted(&self, id: LedgerId, ledger: &Ledger) -> bool {
        self.catalog.extension(&ExtensionKey::of_ledger(id, ADOPTED_LEDGERS.tag)).is_some()
            && self.work_out_policy(ledger.inode).keep_adopted
    }
}
