//! Sealing a ledger, and fencing its writers.

use sha2::{Digest, Sha256};

use super::protocol::LedgerInfo;
use crate::bookie::{Bookie, Patience, ReadError};
use crate::catalog::Change;
use crate::fs::op::Subject;
use crate::fs::{Call, Error, Fs, Result};
use crate::ids::{Ino, LedgerId};
use crate::space::Access;
use crate::text::{self, MIB};

/// Gaps cost their maker nothing, and hashing them holds up other users' seals.
const MAX_GAPS: u64 = 16 << 30;

/// The SHA-256 of a ledger's bytes, gaps included.
fn digest(bookie: &Bookie, ledger: LedgerId) -> std::result::Result<[u8; 32], ReadError> {
    let (mut hasher, mut offset) = (Sha256::new(), 0);
    loop {
        let mut pieces = Vec::new();
        bookie.read(ledger, offset, MIB, Patience::MayWait, &mut pieces)?;
        if pieces.is_empty() {
            return Ok(hasher.finalize().into());
        }
        pieces.iter().for_each(|piece| hasher.update(piece.bytes()));
        offset += MIB;
    }
}

impl Fs {
    pub(super) fn check_owner(&self, call: &Call, ino: Ino) -> Result<()> {
        self.run(call, "seal, fence or retire", Subject::Inode(ino), |op| match op.inode(ino)?.uid {
            owner if call.uid == 0 || call.uid == owner => Ok(()),
            _ => Err(Error::forbidden("only the file's owner and root may do that")),
        })
    }

    /// Ends the ledger, and then works out its digest, so that writers are not kept waiting for that.
    pub fn seal(&self, call: &Call, ino: Ino) -> Result<LedgerInfo> {
        let sealed = self.run(call, "seal", Subject::Inode(ino), |op| {
            let id =
                op.already_done().map_or_else(|| op.ledger(ino).map(|(id, _)| id), |id| Ok(LedgerId(id)))?;
            let ledger = op.catalog().ledger(id).ok_or(Error::Stale)?;
            let info = op.describe(id, ledger, true);
            if op.catalog().gaps_from(id, 0).map(|(start, gap)| gap.end - start).sum::<u64>() > MAX_GAPS {
                return Err(Error::forbidden(format!(
                    "its gaps add up to over {}, too many zeros to hash; retire it instead",
                    text::size(MAX_GAPS)
                )));
            }
            if !ledger.is_sealed() {
                op.changes.push(Change::Ledger(id, Some(ledger.marked(|marks| marks.sealed = true))));
                op.commit(Access::Alter, id.0)?;
                op.stir(ino);
            }
            Ok(info)
        })?;
        if sealed.digest.is_some() {
            return Ok(sealed);
        }
        let digest = Some(digest(&self.bookie, sealed.id)?);
        self.run(call, "seal", Subject::Inode(ino), |op| {
            let ledger = op.catalog().ledger(sealed.id).ok_or(Error::Stale)?;
            op.changes.push(Change::Ledger(sealed.id, Some(ledger.marked(|marks| marks.digest = digest))));
            op.commit_step(Access::Alter).map(|()| LedgerInfo { digest, ..sealed })
        })
    }

    /// Shuts out every handle that is open for writing. Handles end with the mount, so nothing is stored.
    pub fn fence(&self, call: &Call, ino: Ino) -> Result<LedgerInfo> {
        let op = self.op(call);
        for (id, mut handle) in op.open.all().filter(|(_, handle)| handle.ino == ino && handle.writes) {
            handle.fenced = true;
            op.open.update(id, &handle);
        }
        op.info(ino)
    }
}
