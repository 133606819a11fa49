//! How many writes each ledger has been refused, so that a hole in a log can be explained.
//!
//! They are counted in memory, and added to the ledger's row about once a second, or once the store has room for it.

use serde::{Deserialize, Serialize};

use super::{Call, Error, Fs, Result};
use crate::catalog::{Change, ExtensionKey};
use crate::format::REFUSED_WRITES;
use crate::ids::{LedgerId, Time};
use crate::medium::encode;
use crate::space::Access;

/// The order of the fields is on-disk format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RefusedWrites {
    pub writes: u64,
    pub bytes: u64,
    pub first: Time,
    pub last: Time,
}

impl RefusedWrites {
    pub fn and(self, later: RefusedWrites) -> RefusedWrites {
        RefusedWrites {
            writes: self.writes + later.writes,
            bytes: self.bytes + later.bytes,
            first: self.first,
            last: later.last,
        }
    }
}

fn key(id: LedgerId) -> ExtensionKey {
    ExtensionKey::of_ledger(id, REFUSED_WRITES.tag)
}

impl Fs {
    pub(super) fn note_refused_write(&self, id: LedgerId, bytes: u64, now: Time) {
        let this = RefusedWrites { writes: 1, bytes, first: now, last: now };
        let is_first = {
            let mut unsaved = self.unsaved_refusals.lock();
            let is_first = unsaved.is_empty();
            unsaved.entry(id).and_modify(|earlier| *earlier = earlier.and(this)).or_insert(this);
            is_first
        };
        if is_first {
            // An unmount cannot wait for the feature to be listed.
            let _ = self.bookie.upgrader.require(&REFUSED_WRITES);
        }
    }

    /// The caller holds the filesystem's lock, or else some may be counted twice.
    pub(super) fn refused_writes(&self, id: LedgerId) -> Option<RefusedWrites> {
        let saved =
            self.bookie.catalog.extension(&key(id)).and_then(|value| postcard::from_bytes(&value).ok());
        saved.into_iter().chain(self.unsaved_refusals.lock().get(&id).copied()).reduce(RefusedWrites::and)
    }

    /// Unless `is_last_chance`, this leaves a full store's allowance to rotations.
    pub fn save_refused_writes(&self, is_last_chance: bool, now: Time) -> Result<()> {
        let ledgers: Vec<_> = self.unsaved_refusals.lock().keys().copied().collect();
        for id in ledgers {
            self.with_op(&Call::internal(now), |op| {
                if op.catalog.ledger(id).is_some() {
                    self.bookie.upgrader.require(&REFUSED_WRITES)?;
                    if !is_last_chance && !self.bookie.committer.has_room_for_rows() {
                        return Ok(());
                    }
                    let mut value = Vec::new();
                    encode(&self.refused_writes(id).ok_or(Error::Stale)?, &mut value);
                    op.changes.push(Change::Extension(key(id), Some(value.into())));
                    op.commit_step(Access::Alter)?;
                }
                self.unsaved_refusals.lock().remove(&id);
                Ok::<_, Error>(())
            })?;
        }
        Ok(())
    }
}
