//! Rolling: a file that has grown large or old gets a new ledger, at the end of a line.
//!
//! Invariants:
//! - A roll is one journal record. If it cannot be made, the append goes through without it.
//! - A write that ends a line stays one entry, and the roll comes after it.
//! - Any other write is cut after its last newline, and takes effect whole or not at all. Its end goes
//!   first, to a *draft*: a ledger that no name leads to. The roll's record has its start, and brings the
//!   draft into view. A draft that a crash leaves behind is an orphan, and is deleted.

mod beside;
mod handles;
mod stamp;

use self::beside::Beside;
pub use self::stamp::is_where_it_rolled;
use super::op::Op;
use super::retire::Successor;
use super::{Error, Result};
use crate::bookie::Append;
use crate::catalog::{Body, Change, Inode, Ledger};
use crate::config::RollTo;
use crate::events::Kind;
use crate::ids::Ino;
use crate::space::Access;

/// Such a file never rolls: a newline in it ends no line, and neither half could be read.
pub fn is_compressed(name: &[u8]) -> bool {
    [".gz", ".zst", ".xz", ".bz2", ".lz4", ".zip", ".Z"]
        .iter()
        .any(|suffix| name.ends_with(suffix.as_bytes()))
}

/// Why a file that is due does not roll.
#[derive(Debug, thiserror::Error)]
enum Obstacle {
    #[error("it has several names, and a new file could take only one; remove the others")]
    SeveralNames,
    #[error("its name with a time after it would be over 255 bytes; shorten it")]
    LongName,
    #[error("the names for it are taken; move the files away that have its name and the present time")]
    NamesTaken,
    #[error("the store has no room for another file; see .bookie/status")]
    NoRoom,
    #[error(transparent)]
    Error(#[from] Error),
}

/// A roll that nothing is known to stand in the way of.
struct Roll {
    ino: Ino,
    /// Absent if the ledger goes to `retired/`.
    beside: Option<Beside>,
    successor: Successor,
}

impl Op<'_> {
    /// To be called after an entry that ends a line. The only error is [`Error::Wait`].
    pub(super) fn roll_if_due(&mut self, ino: Ino) -> Result<()> {
        if self.settings.rules.is_empty() {
            return Ok(());
        }
        let (_, ledger) = self.fs.ledger(ino)?;
        if !self.is_due(ino, &ledger, 0) {
            return Ok(());
        }
        let outcome = self.plan_roll(ino).and_then(|roll| {
            self.stage_roll(&roll)?;
            self.commit_step(Access::Alter)?;
            Ok(roll)
        });
        self.conclude_roll(ino, outcome).map(drop)
    }

    /// If a roll falls within `data`, appends it and rolls, with `answer` as the call's. Returns whether it has.
    pub(super) fn append_across_roll(
        &mut self,
        ino: Ino,
        ledger: &Ledger,
        data: &[u8],
        answer: u64,
    ) -> Result<bool> {
        if self.settings.rules.is_empty() || data.ends_with(b"\n") {
            return Ok(false);
        }
        let Some(newline) = data.iter().rposition(|byte| *byte == b'\n') else { return Ok(false) };
        let (start, end) = data.split_at(newline + 1);
        let is_text = || !data.contains(&0);
        if !self.is_due(ino, ledger, start.len() as u64) || !is_text() {
            return Ok(false);
        }
        let outcome = self.plan_roll(ino).and_then(|mut roll| {
            let appended = self.append_in_two(&mut roll, start, end, answer);
            if appended.is_err() {
                self.changes.clear();
                // If this cannot be done now, housekeeping sees to it.
                let _ = self.delete_if_orphaned(roll.successor.ino);
            }
            appended?;
            Ok(roll)
        });
        self.conclude_roll(ino, outcome)
    }

    /// Whether the file is to roll once `ledger` has `more` bytes.
    fn is_due(&mut self, ino: Ino, ledger: &Ledger, more: u64) -> bool {
        let policy = self.policy(ino);
        let is_too_large = policy.roll_size.is_some_and(|size| ledger.size + more >= size);
        let age = || self.fs.clock.age(ledger.first_time, self.call.now);
        let is_too_old = ledger.entries() > 0 && policy.roll_age.is_some_and(|limit| age() >= limit);
        (is_too_large || is_too_old) && ledger.is_open() && self.has_name_of_a_log(ino)
    }

    fn has_name_of_a_log(&self, ino: Ino) -> bool {
        let names = self.catalog.names_of(ino);
        !names.is_empty() && !names.iter().any(|(_, name)| is_compressed(name))
    }

    fn plan_roll(&mut self, ino: Ino) -> Result<Roll, Obstacle> {
        if !self.fs.bookie.committer.has_room_for_rows() {
            return Err(Obstacle::NoRoom);
        }
        let beside = match self.policy(ino).roll_to {
            RollTo::Beside => Some(self.choose_name_beside(ino)?),
            RollTo::Retired => None,
        };
        Ok(Roll { ino, beside, successor: self.new_successor(ino)? })
    }

    fn stage_roll(&mut self, roll: &Roll) -> Result<()> {
        match &roll.beside {
            Some(beside) => self.stage_roll_beside(roll.ino, beside, &roll.successor),
            None => self.retire_ledger(roll.ino, &roll.successor),
        }
    }

    fn append_in_two(&mut self, roll: &mut Roll, start: &[u8], end: &[u8], answer: u64) -> Result<()> {
        let (id, ledger) = self.fs.ledger(roll.ino)?;
        let now = self.call.now;
        let Successor { ino: draft_ino, id: draft_id, ledger: next } = &mut roll.successor;
        let draft_id = *draft_id;

        next.first_entry = ledger.next_entry.plus(1);
        next.next_entry = next.first_entry;
        let inode = Inode { body: Body::File(draft_id), links: 0, ..self.fs.inode(roll.ino)? };
        self.changes.push(Change::Inode(*draft_ino, Some(inode)));
        self.set_ledger(draft_id, Ledger { inode: *draft_ino, file: Ino::NONE, ..next.clone() });
        self.commit_step(Access::Alter)?;

        // The roll's record replaces the draft's row, and so must have it as it will be with its entry.
        next.add_entry(next.next_entry, end.len() as u64, now);
        self.stage_roll(roll)?;
        let changes = std::mem::take(&mut self.changes);
        let append =
            Append { changes, draft: Some((draft_id, end)), ..Append::new(id, ledger.size, start, now) };
        let committer = &self.fs.bookie.committer;
        self.with_receipt(answer, |receipt| committer.append(append, receipt))
    }

    /// Does what follows from a roll, or says why there was none. Returns whether there was one.
    fn conclude_roll(&mut self, ino: Ino, outcome: Result<Roll, Obstacle>) -> Result<bool> {
        self.changes.clear();
        match outcome {
            Ok(Roll { beside: Some(beside), successor, .. }) => {
                self.conclude_roll_beside(ino, &beside, successor.ino)?;
                self.delete_oldest_to_keep(successor.ino);
                Ok(true)
            }
            Ok(_) => {
                self.delete_oldest_to_keep(ino);
                Ok(true)
            }
            Err(Obstacle::Error(Error::Wait)) => Err(Error::Wait),
            Err(obstacle) => {
                let topic = format!("{} cannot roll, and goes on growing", self.catalog.describe(ino));
                self.fs.bookie.context.events.fold(
                    Kind::Notice,
                    topic.clone(),
                    format!("{topic}: {obstacle}"),
                );
                Ok(false)
            }
        }
    }
}
