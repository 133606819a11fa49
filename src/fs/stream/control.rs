//! Sealing a ledger, and fencing its writers.

use super::protocol::LedgerInfo;
use crate::fs::op::Subject;
use crate::fs::table::HandleFlags;
use crate::fs::{Call, Error, Forbidden, Fs, GapBudget, Result};
use crate::history::Event;
use crate::ids::{Ino, LedgerId};
use crate::space::Access;

/// Gaps cost their maker nothing, and hashing them takes a thread for long.
const MAX_GAP_BYTES: u64 = 16 << 30;

impl Fs {
    pub(super) fn check_owner(&self, call: &Call, ino: Ino) -> Result<()> {
        self.change(call, "seal, fence or retire", Subject::Inode(ino), |_| {
            if call.caller.is_owner_or_root(&self.inode(ino)?) {
                Ok(())
            } else {
                Err(Forbidden::NotOwner.into())
            }
        })
    }

    /// Ends the ledger, and then works out its digest, so that writers are not kept waiting for that.
    pub fn seal(&self, call: &Call, ino: Ino) -> Result<LedgerInfo> {
        let info = self.end_ledger(call, ino)?;
        if info.digest.is_some() {
            return Ok(info);
        }
        let hashed = self.hash_ledger(info.id, &mut GapBudget(MAX_GAP_BYTES), |_| {})?;
        if hashed.stopped_at.is_some() {
            return Err(Error::Io);
        }
        if let Err(Error::Wait) = self.record_final_digest(&hashed, call.now) {
            return Err(Error::Wait);
        }
        let digest = Some(hashed.digest.sha256());
        self.change(call, "seal", Subject::Inode(ino), |op| {
            let mut ledger = op.catalog.ledger(info.id).ok_or(Error::Stale)?;
            ledger.extras_mut().digest = digest;
            op.set_ledger(info.id, ledger);
            op.commit_step(Access::Alter)
        })?;
        Ok(LedgerInfo { digest, ..info })
    }

    /// Sets the ledger's `sealed` flag, and describes the ledger as it was before that.
    fn end_ledger(&self, call: &Call, ino: Ino) -> Result<LedgerInfo> {
        self.change(call, "seal", Subject::Inode(ino), |op| {
            let id = match op.already_done() {
                Some(id) => LedgerId(id),
                None => self.ledger(ino)?.0,
            };
            let mut ledger = op.catalog.ledger(id).ok_or(Error::Stale)?;
            let gaps = op.catalog.gap_totals(id);
            if gaps.zeros.saturating_add(gaps.lost) > MAX_GAP_BYTES {
                return Err(Forbidden::TooManyZeros { limit: MAX_GAP_BYTES }.into());
            }
            let info = self.describe(id, &ledger);
            if !ledger.is_sealed() {
                ledger.extras_mut().sealed = true;
                op.set_ledger(id, ledger);
                op.record_on_inode(Event::Seal, ino);
                op.commit(Access::Alter, id.0)?;
                op.wake_waiting_readers(ino);
            }
            Ok(info)
        })
    }

    /// Shuts out every handle that is open for writing. Handles end with the mount, so nothing is stored.
    pub fn fence(&self, call: &Call, ino: Ino) -> Result<LedgerInfo> {
        self.with_op(call, |op| {
            for (id, mut handle) in op.files.all() {
                if handle.ino == ino && handle.flags.contains(HandleFlags::WRITES) {
                    handle.flags.insert(HandleFlags::FENCED);
                    op.files.update(id, &handle);
                }
            }
            self.info(ino)
        })
    }
}
