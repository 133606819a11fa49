//! Telling the operator of programs that need an in-place file, and have been given a ledger.
//!
//! The kernel refuses a shared mmap without asking us, so those who wanted one can only be guessed at.

use super::error::MAKE_IT_IN_PLACE;
use super::op::Op;
use super::table::{Handle, HandleFlags};
use super::{Caller, Forbidden, Write};
use crate::events::Kind;
use crate::ids::Ino;

/// A kind of file that cannot be written by appending alone.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Rewritten {
    #[error("a journal of systemd's")]
    Journal,
    #[error("an SQLite database")]
    Sqlite,
}

impl Rewritten {
    pub fn starting_with(bytes: &[u8]) -> Option<Rewritten> {
        let magics = [(&b"LPKSHHRH"[..], Rewritten::Journal), (b"SQLite format 3\0", Rewritten::Sqlite)];
        magics.into_iter().find(|(magic, _)| bytes.starts_with(magic)).map(|(_, kind)| kind)
    }
}

impl Op<'_> {
    /// `data` is the first write to the ledger of `handle`.
    pub(super) fn report_if_rewritten(&self, handle: &Handle, data: &[u8]) {
        // A program that only copies such a file opens it for writing alone.
        if let Some(kind) = Rewritten::starting_with(data)
            && handle.flags.contains(HandleFlags::READS)
        {
            let caller = self.call.caller;
            let topic = format!("{} by {} is {kind}", self.catalog.describe(handle.ino), caller.program());
            let text = format!("{topic} ({caller}), which cannot work as a ledger; {MAKE_IT_IN_PLACE}");
            self.fs.bookie.context.events.fold(Kind::Notice, topic, text);
        }
    }

    /// `caller` has opened `ino` for reading and writing at offsets, and has closed it with nothing written.
    pub(super) fn report_idle_updater(&self, ino: Ino, program: &str, caller: Caller) {
        if self.catalog.ledger_of(ino).is_some_and(|(_, ledger)| ledger.size > 0) {
            let topic = format!("ENODEV, perhaps: {} by {program}", self.catalog.describe(ino));
            let text = format!(
                "{topic} ({caller}): it opened the file for updating and wrote nothing; if it wanted a shared \
                 mmap, the kernel has refused that without asking bookiefs, so {MAKE_IT_IN_PLACE}"
            );
            self.fs.bookie.context.events.fold(Kind::Notice, topic, text);
        }
    }

    /// Appending is harmless only for a program that starts its log again from the top. One that can read
    /// the file, writes other than lines, or writes just as much as is there, means to replace what it finds.
    pub(super) fn refuse_overwrite(
        &mut self,
        handle: &Handle,
        write: Write,
        data: &[u8],
        size: u64,
    ) -> Forbidden {
        self.files.note_refused_overwrite(write.handle);
        let starts_over = write.offset == 0
            && self.files.has_yet_to_write(write.handle)
            && !handle.flags.contains(HandleFlags::READS)
            && data.ends_with(b"\n")
            && !data.contains(&0)
            && data.len() as u64 != size;
        if starts_over {
            Forbidden::StartOver { size }
        } else {
            Forbidden::Overwrite { offset: write.offset, size }
        }
    }
}
