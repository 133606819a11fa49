//! Finding the end of a ledger that is open: as far as is known to be confirmed, or, by fencing its
//! writer out, as far as can have been.

use std::sync::Arc;
use std::sync::mpsc::channel;

use super::metadata::{LedgerState, Metadata};
use super::wire::{Entry, LAST, ReadOutcome, Request};
use super::{Client, ClusterError, EntryEnd, Owner, Result, Writer};

impl Client {
    /// Reads `entry` from these slots of the last ensemble at once. The answers come as they arrive.
    fn read_from_slots(
        &self,
        id: u64,
        metadata: &Metadata,
        slots: impl Iterator<Item = usize>,
        entry: i64,
        fence: bool,
    ) -> impl Iterator<Item = (usize, ReadOutcome)> {
        let (sender, replies) = channel();
        for slot in slots {
            let bookie = self.bookies.get(&metadata.last_fragment().ensemble[slot]);
            let sender = sender.clone();
            bookie.send(Request::read(id, entry, fence), move |reply| {
                // The caller stops listening once it has heard enough.
                let _ = sender.send((slot, reply));
            });
        }
        let packing = metadata.packing();
        replies.into_iter().map(move |(slot, reply)| (slot, ReadOutcome::of(reply, id, entry, packing)))
    }

    /// The last entry that a later one calls confirmed (`ReadLastConfirmedOp`). With `fence`, the
    /// writer can confirm no more once this returns.
    pub(super) fn last_confirmed(&self, id: u64, metadata: &Metadata, fence: bool) -> Result<i64> {
        let fragment = metadata.last_fragment();
        // A fragment starts only after all before it is confirmed.
        let mut last = fragment.first - 1;
        let mut answered = vec![false; fragment.ensemble.len()];
        let mut why = String::new();
        for (slot, outcome) in self.read_from_slots(id, metadata, 0..answered.len(), LAST, fence) {
            match outcome {
                ReadOutcome::Entry(entry) => {
                    last = last.max(entry.confirmed);
                    answered[slot] = true;
                }
                ReadOutcome::Absent | ReadOutcome::Corrupt => answered[slot] = true,
                ReadOutcome::Unknown(reason) => why = reason,
            }
            if metadata.is_covered(&answered) {
                return Ok(last);
            }
        }
        Err(ClusterError::Unavailable(why))
    }

    /// Returns `None` only if so many bookies lack the entry, and are now fenced, that it cannot have been
    /// confirmed. One that is silent or fails proves nothing (`PendingReadOp`).
    fn read_fencing(&self, id: u64, metadata: &Metadata, entry: i64) -> Result<Option<Entry>> {
        let mut absent = 0;
        let mut error = None;
        for (_, outcome) in self.read_from_slots(id, metadata, metadata.write_set(entry), entry, true) {
            match outcome {
                ReadOutcome::Entry(entry) => return Ok(Some(entry)),
                ReadOutcome::Absent if absent == metadata.write_quorum - metadata.ack_quorum => {
                    return Ok(None);
                }
                ReadOutcome::Absent => absent += 1,
                ReadOutcome::Corrupt => {}
                ReadOutcome::Unknown(why) => error = Some(ClusterError::Unavailable(why)),
            }
        }
        Err(error.unwrap_or_else(|| {
            ClusterError::Lost(format!("entry {entry} of BookKeeper ledger {id} fails its digest"))
        }))
    }

    /// Closes a ledger after every entry that its writer can have confirmed, and returns where it
    /// ends (`LedgerRecoveryOp`). Any number of clients may be at it, and they agree.
    pub fn recover(self: &Arc<Client>, id: u64, owner: &Owner) -> Result<EntryEnd> {
        // From here on the writer cannot move to bookies that are not fenced.
        let metadata = self.update(id, owner, |metadata| {
            metadata.set_state(LedgerState::InRecovery);
            Ok(())
        })?;
        if let Some(end) = metadata.end() {
            return Ok(end);
        }
        let last_confirmed = self.last_confirmed(id, &metadata, true)?;
        let confirmed = self.end_of(id, &metadata, last_confirmed)?;
        let mut writer = Writer::for_recovery(self, id, owner, metadata.clone(), confirmed);
        // An entry that is found may be on one bookie only, so each is written again.
        while let Some(entry) = self.read_fencing(id, &metadata, writer.end().entry + 1)? {
            writer.push_entry(entry);
            writer.await_room()?;
        }
        writer.close()
    }
}
