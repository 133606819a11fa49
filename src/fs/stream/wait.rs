//! Readers that wait for a file's next entry, with `poll`.

use super::read::Whereabouts;
use crate::fs::table::HandleFlags;
use crate::fs::{Call, Fs, HandleId, Result};
use crate::ids::EntryId;

impl Fs {
    /// Whether a read through the handle that met the end would now get further. If not, and the kernel
    /// gave a `token`, it is woken with that once that may have changed.
    pub fn poll(&self, call: &Call, id: HandleId, token: Option<u64>) -> Result<bool> {
        self.with_op(call, |op| {
            let mut handle = op.files.get(id)?;
            if !handle.flags.contains(HandleFlags::AWAITS_ENTRY) {
                return Ok(false);
            }
            handle = op.follow_rolls(id)?;
            let awaited = EntryId(handle.next);
            if !matches!(op.locate(handle.ino, awaited)?, Whereabouts::NotYet) {
                return Ok(true);
            }
            if let Some(token) = token {
                handle.poll = Some(token);
                op.files.update(id, &handle);
                op.files.add_waiting_reader(handle.ino, token);
                let lacks_only_a_sync = self.ledger(handle.ino)?.1.next_entry > awaited;
                if lacks_only_a_sync {
                    op.wake_waiting_readers(handle.ino);
                }
            }
            Ok(false)
        })
    }

    /// Wakes these readers once what is committed by now is confirmed. That asks for a sync.
    pub(in crate::fs) fn wake_after_sync(&self, tokens: Vec<u64>) {
        if tokens.is_empty() {
            return;
        }
        let Some(kernel) = self.kernel.get().cloned() else { return };
        self.bookie.committer.after_sync(move |outcome| {
            // After a failed sync they would only ask for another.
            if outcome.is_ok() {
                for token in tokens {
                    kernel.wake(token);
                }
            }
        });
    }

    /// Has every waiting reader poll again: after a change of workers, or when another host may have written.
    pub fn wake_all_readers(&self) {
        let tokens = self.files.lock().all().filter_map(|(_, handle)| handle.poll).collect();
        self.wake_after_sync(tokens);
    }
}
