//! Finding the end of a ledger that is open: as far as is known to be confirmed, or, by fencing its
//! writer out, as far as can have been.

use std::sync::Arc;
use std::sync::mpsc::channel;

use super::metadata::{Metadata, Phase};
use super::wire::{Entry, Found, LAST, Request};
use super::{Client, Fault, Mark, Result, Writer};

impl Client {
    /// Reads `entry` from these places of the last ensemble at once. The answers come as they arrive.
    fn ask(
        &self,
        (id, metadata): (u64, &Metadata),
        places: impl Iterator<Item = usize>,
        entry: i64,
        fence: bool,
    ) -> impl Iterator<Item = (usize, Found)> {
        let (replies, answers) = channel();
        for place in places {
            let (bookie, replies) =
                (self.bookies.get(&metadata.last_fragment().ensemble[place]), replies.clone());
            bookie.send(Request::read(id, entry, fence), move |reply| _ = replies.send((place, reply)));
        }
        answers.into_iter().map(move |(place, reply)| (place, Found::from(reply, id, entry)))
    }

    /// The last entry that a later one calls confirmed (`ReadLastConfirmedOp`). With `fence`, the
    /// writer can confirm no more once this returns.
    pub(super) fn last_confirmed(&self, id: u64, metadata: &Metadata, fence: bool) -> Result<i64> {
        let fragment = metadata.last_fragment();
        // A fragment starts only after all before it is confirmed.
        let (mut last, mut answered) = (fragment.first - 1, vec![false; fragment.ensemble.len()]);
        let mut why = String::new();
        for (place, found) in self.ask((id, metadata), 0..answered.len(), LAST, fence) {
            match found {
                Found::Entry(entry) => (last, answered[place]) = (last.max(entry.confirmed), true),
                Found::Absent | Found::Garbled => answered[place] = true,
                Found::Unknown(trouble) => why = trouble,
            }
            if metadata.is_covered(&answered) {
                return Ok(last);
            }
        }
        Err(Fault::Away(why))
    }

    /// `None` only if so many bookies lack the entry, and are now fenced, that it cannot have been
    /// confirmed. One that is silent or fails proves nothing (`PendingReadOp`).
    fn read_fencing(&self, id: u64, metadata: &Metadata, entry: i64) -> Result<Option<Entry>> {
        let (mut absent, mut fault) = (0, None);
        for (_, found) in self.ask((id, metadata), metadata.write_set(entry), entry, true) {
            match found {
                Found::Entry(entry) => return Ok(Some(entry)),
                Found::Absent if absent == metadata.write_quorum - metadata.ack_quorum => return Ok(None),
                Found::Absent => absent += 1,
                Found::Garbled => {}
                Found::Unknown(why) => fault = Some(Fault::Away(why)),
            }
        }
        Err(fault.unwrap_or_else(|| {
            Fault::Lost(format!("entry {entry} of BookKeeper ledger {id} fails its digest"))
        }))
    }

    /// Closes a ledger after every entry that its writer can have confirmed, and returns where it
    /// ends (`LedgerRecoveryOp`). Any number of clients may be at it, and they agree.
    pub fn recover(self: &Arc<Client>, id: u64) -> Result<Mark> {
        // From here on the writer cannot move to bookies that are not fenced.
        let metadata = self.update(id, |metadata| {
            metadata.set_phase(Phase::InRecovery);
            Ok(())
        })?;
        if let Some(end) = metadata.end() {
            return Ok(end);
        }
        let confirmed = self.end_of(id, &metadata, self.last_confirmed(id, &metadata, true)?)?;
        let mut writer = Writer::for_recovery(self, id, metadata.clone(), confirmed);
        // An entry that is found may be on one bookie only, so each is written again.
        while let Some(entry) = self.read_fencing(id, &metadata, writer.end().entry + 1)? {
            writer.push_entry(entry);
            writer.await_room()?;
        }
        writer.close()
    }
}
