//! Deleting when the journal is full and no checkpoint has room to empty it.
//!
//! Admission keeps a store from getting there. But the first release could leave one so, and so can a
//! disk on which allocating ahead guarantees nothing. Deletions are then made in memory alone, until
//! what is left fits and a checkpoint stores them all at once. Meanwhile every sync fails, and nothing
//! else is taken, so a crash only brings the deleted files back.

use super::{Committer, Denied, Phase, Receipt, State};
use crate::bookie::replay::Record;
use crate::catalog::Change;
use crate::error::Error;
use crate::journal::Priority;

impl Committer {
    /// Why checkpoints find no room, if the journal cannot take `changes` until one does.
    pub(super) fn stall_that_bars_journal(&self, state: &State, changes: &[Change]) -> Option<Error> {
        let stall = self.monitor.stall()?;
        let mut encoded = Vec::new();
        Change::encode_all(changes, &mut encoded);
        let has_room = state.journal.as_ref()?.has_room(encoded.len(), Priority::Urgent);
        (state.unjournaled.is_some() || state.phase == Phase::Starting || !has_room).then_some(stall)
    }

    pub(super) fn apply_unjournaled(
        &self,
        state: &mut State,
        stall: Error,
        changes: Vec<Change>,
        receipt: Option<&dyn Receipt>,
    ) -> Result<(), Denied> {
        // The checkpoint under way would leave out the deleted blocks, and yet not record their deletion.
        if state.cache.frozen().is_some() {
            return Err(self.wait());
        }
        if let (Some(receipt), Some(journal)) = (receipt, &state.journal) {
            // No record has this number, so the next worker takes the request for not done.
            receipt.write(journal.position().seq);
        }
        let mut encoded = Vec::new();
        Change::encode_all(&changes, &mut encoded);
        let record = Record { changes, encoded: &encoded, entry: None };
        record.apply(&mut self.catalog.write(), &mut state.cache, None);
        state.unjournaled = Some(stall);
        self.context.wakeups.checkpointer.raise();
        Ok(())
    }

    /// Whether there are deletions that a crash would undo, and that no sync can help.
    pub fn has_unjournaled_deletions(&self) -> bool {
        self.state.lock().unjournaled.is_some()
    }
}
