//! Rolling: a file that has grown large or old gets a new ledger, at the end of a line.
//!
//! Invariants:
//! - A roll is one journal record. If it cannot be made, the append goes through without it.
//! - A write that ends a line stays one entry, and the roll comes after it.
//! - Any other write is cut after its last newline, and takes effect whole or not at all. Its end goes
//!   first, to a *draft*: a ledger that no name leads to. The roll's record has its start, and brings the
//!   draft into view. A draft that a crash leaves behind is an orphan, and is deleted.

mod beside;
mod compressed;
mod handles;
mod stamp;

use std::time::Duration;

use self::beside::Beside;
pub use self::compressed::{is_compressed, without_compression};
pub use self::stamp::is_where_it_rolled;
use super::op::Op;
use super::retire::Successor;
use super::{Error, Result};
use crate::bookie::Append;
use crate::catalog::{Body, Change, Inode, Ledger};
use crate::config::{RollTo, show_size, show_time};
use crate::events::Kind;
use crate::history::Event;
use crate::ids::Ino;
use crate::space::Access;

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

enum RollLimit {
    Size(u64),
    Age(Duration),
}

/// A roll that nothing is known to stand in the way of.
struct Roll {
    ino: Ino,
    /// Absent if the ledger goes to `retired/`.
    beside: Option<Beside>,
    successor: Successor,
}

impl Op<'_> {
    /// To be called once `data` has been appended. The only error is [`Error::Wait`].
    pub(super) fn roll_after(&mut self, ino: Ino, data: &[u8]) -> Result<()> {
        if self.settings.rules.is_empty() {
            return Ok(());
        }
        let (_, ledger) = self.fs.ledger(ino)?;
        let ends_a_line = data.ends_with(b"\n") && !(self.is_in_ring(ino) && data.contains(&0));
        let is_due = if ends_a_line { self.is_due(ino, &ledger, 0) } else { self.must_be_cut(ino, data) };
        if is_due && self.can_roll(ino, &ledger) {
            let outcome =
                self.admit_new_ledger(ino, 0).map_err(Obstacle::from).and_then(|()| self.commit_roll(ino));
            self.conclude_roll(ino, outcome)?;
        }
        Ok(())
    }

    /// Rolls whatever the file's size and quota. Returns the file that takes its entries now, if it has rolled.
    pub(super) fn roll_now(&mut self, ino: Ino) -> Result<Option<Ino>> {
        let outcome = self.commit_roll(ino);
        self.conclude_roll(ino, outcome)
    }

    fn commit_roll(&mut self, ino: Ino) -> Result<Roll, Obstacle> {
        let roll = self.plan_roll(ino)?;
        self.stage_roll(&roll, 0)?;
        self.commit_step(Access::Alter)?;
        Ok(roll)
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
        if !self.is_due(ino, ledger, start.len() as u64) || !is_text() || !self.can_roll(ino, ledger) {
            return Ok(false);
        }
        let admitted = self.admit_new_ledger(ino, data.len() as u64).map_err(Obstacle::from);
        let outcome = admitted.and_then(|()| self.plan_roll(ino)).and_then(|mut roll| {
            let appended = self.append_in_two(&mut roll, start, end, answer);
            if appended.is_err() {
                self.discard_staged();
                // If this cannot be done now, housekeeping sees to it.
                let _ = self.delete_if_orphaned(roll.successor.ino);
            }
            appended?;
            Ok(roll)
        });
        Ok(self.conclude_roll(ino, outcome)?.is_some())
    }

    /// Whether the file is to roll once `ledger` has `more` bytes.
    fn is_due(&mut self, ino: Ino, ledger: &Ledger, more: u64) -> bool {
        self.limit_reached(ino, ledger, more).is_some() || self.has_made_a_part(ino, more)
    }

    fn limit_reached(&mut self, ino: Ino, ledger: &Ledger, more: u64) -> Option<RollLimit> {
        let policy = self.policy(ino);
        if let Some(size) = policy.roll_size
            && ledger.size + more >= size
        {
            return Some(RollLimit::Size(size));
        }
        let age = || self.fs.clock.age(ledger.first_time, self.call.now);
        policy.roll_age.filter(|limit| ledger.entries() > 0 && age() >= *limit).map(RollLimit::Age)
    }

    pub(super) fn can_roll(&self, ino: Ino, ledger: &Ledger) -> bool {
        let names = self.catalog.names_of(ino);
        let has_name_of_a_log = !names.is_empty() && !names.iter().any(|(_, name)| is_compressed(name));
        ledger.is_open() && has_name_of_a_log && !self.is_being_compressed(ino)
    }

    fn plan_roll(&mut self, ino: Ino) -> Result<Roll, Obstacle> {
        if !self.fs.bookie.committer.has_room_for_rows() {
            return Err(Obstacle::NoRoom);
        }
        let goes_beside = self.policy(ino).roll_to == RollTo::Beside || self.is_in_ring(ino);
        let beside = if goes_beside { Some(self.choose_name_beside(ino)?) } else { None };
        Ok(Roll { ino, beside, successor: self.new_successor(ino)? })
    }

    /// The ledger gets `more` bytes in the same record.
    fn stage_roll(&mut self, roll: &Roll, more: u64) -> Result<()> {
        let (_, ledger) = self.fs.ledger(roll.ino)?;
        let cause = match self.limit_reached(roll.ino, &ledger, more) {
            Some(RollLimit::Size(size)) => format!("roll-size={}", show_size(size)),
            Some(RollLimit::Age(age)) => format!("roll-age={}", show_time(age)),
            None => "over-quota=drop-oldest".into(),
        };
        let record = match &roll.beside {
            Some(beside) => self.stage_roll_beside(roll.ino, beside, &roll.successor)?,
            None => self.retire_ledger(roll.ino, &roll.successor, |to| Event::Roll {
                to,
                successor: Some(roll.successor.id),
            })?,
        };
        record.caused_by(cause).grown_by(more);
        Ok(())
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
        self.stage_roll(roll, start.len() as u64)?;
        let append = Append { draft: Some((draft_id, end)), ..Append::new(id, ledger.size, start, now) };
        self.commit_entry(roll.ino, append, answer)
    }

    /// Does what follows from a roll, or says why there was none. Returns the file that takes entries after a roll.
    fn conclude_roll(&mut self, ino: Ino, outcome: Result<Roll, Obstacle>) -> Result<Option<Ino>> {
        self.discard_staged();
        match outcome {
            Ok(Roll { beside: Some(beside), successor, .. }) => {
                self.conclude_roll_beside(ino, &beside, successor.ino)?;
                self.delete_oldest_to_keep(successor.ino);
                Ok(Some(successor.ino))
            }
            Ok(_) => {
                self.delete_oldest_to_keep(ino);
                Ok(Some(ino))
            }
            Err(Obstacle::Error(Error::Wait)) => Err(Error::Wait),
            Err(obstacle) => {
                let topic = format!("{} cannot roll, and goes on growing", self.catalog.describe(ino));
                self.fs.bookie.context.events.fold(
                    Kind::Notice,
                    topic.clone(),
                    format!("{topic}: {obstacle}"),
                );
                Ok(None)
            }
        }
    }
}
