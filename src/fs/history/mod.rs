//! Writes the history: a record of each change to the tree, and the digests that prove its ledgers.
//!
//! A record goes into the journal record of its change, as a *waiting* line in the catalog. Waiting lines are
//! appended to the present segment in batches, whenever the store takes appends.
//!
//! Invariants:
//! - A change and its record, or its count, are one journal record. No crash parts them.
//! - No call is refused for the history's sake. A record that has no room, or whose user is past the allowance,
//!   is *folded* into a count, and a `folding` line has said so by then.
//! - A line never changes once it can be read, whether it waits or is stored.
//! - A ledger's row of its digest is set only together with the record of that digest.

mod allowance;
mod attestation;
mod digests;
mod draft;
mod new_lines;
mod read;
mod receipts;
mod segments;
mod store_events;

use std::collections::VecDeque;

use self::allowance::{Allowances, Standing};
pub(super) use self::attestation::Attestation;
pub use self::digests::GapBudget;
pub(super) use self::draft::Draft;
use self::new_lines::{NewLines, eighths_of_room_for};
pub use self::receipts::Receipts;
use self::store_events::Held;
use super::op::Op;
use super::{Error, Result};
use crate::catalog::{Change, Folded, Head};
use crate::history::{Author, Event, Importance};
use crate::ids::{LedgerId, OPERATORS};
use crate::process::ProgramNames;
use crate::space::{Access, Refusal, Shortage};

/// In a full store, a path is cut to so many bytes if its record fits no other way.
const SHORT_PATH: usize = 32;
/// Past a user's allowance, to so many, or long paths would multiply what each record takes.
const NOISY_PATH: usize = 255;

/// What the history keeps in memory. A new worker starts without it.
#[derive(Default)]
pub(super) struct History {
    allowances: Allowances,
    programs: ProgramNames,
    /// Records of events outside the tree, until they can be stored.
    held: VecDeque<Held>,
    /// The ledgers that have ended and await their digests.
    ended: VecDeque<LedgerId>,
}

impl Op<'_> {
    /// Adds to `changes` the rows of the records that are staged. The only error is [`Error::Wait`].
    pub(super) fn add_records_to(&mut self, changes: &mut Vec<Change>) -> Result<()> {
        let drafts = std::mem::take(&mut self.records);
        if drafts.is_empty() || !self.begin_history()? {
            return Ok(());
        }
        self.store_held_records()?;
        let must_wait_for_room = matches!(self.make_room_for_lines(), Err(Error::Wait));
        let mut lines = self.next_lines(changes);
        let limits = self.fs.history_limits(&self.settings);
        let user = self.call.caller.account();
        let mut folded = Vec::new();
        let history = &mut *self.fs.history.lock();
        for mut draft in drafts {
            draft.author.get_or_insert_with(|| self.call.author(&mut history.programs));
            let account = history.allowances.account(user, limits, lines.time);
            if !account.admits(&draft) {
                folded.push(draft);
                continue;
            }
            if account.standing() != Standing::Within {
                draft.cut_paths(NOISY_PATH);
            }
            let start = lines.end;
            if !lines.add_if_it_fits(&draft) {
                if must_wait_for_room {
                    return Err(Error::Wait);
                }
                draft.cut_paths(SHORT_PATH);
                if !lines.add_if_it_fits(&draft) {
                    folded.push(draft);
                    continue;
                }
            }
            account.charge(lines.end - start);
            history.note_if_ended(&draft);
        }
        self.fold(&folded, &mut lines);
        changes.append(&mut lines.rows);
        Ok(())
    }

    /// For the lines that go with `changes`.
    fn next_lines(&self, changes: &[Change]) -> NewLines {
        let (segment, waiting) = self.catalog.waiting_part().unwrap_or((1, 0..0));
        NewLines {
            segment,
            end: waiting.end,
            time: self.call.real_time(),
            room: self.fs.bookie.committer.room_for_records(changes),
            rows: Vec::new(),
        }
    }

    /// Counts `drafts` in the caller's row, or in the one that all share if there is no room for that.
    fn fold(&self, drafts: &[Draft], lines: &mut NewLines) {
        /// No row of counts takes more, with its three `folding` lines.
        const LARGEST: u64 = 512;

        let Some(importance) = drafts.iter().map(|draft| draft.importance).max() else { return };
        let own = Some(self.call.caller.uid);
        let uid = if self.catalog.folded(own).is_some()
            || lines.room.take(LARGEST, eighths_of_room_for(Importance::Vital))
        {
            own
        } else {
            None
        };
        let earlier = self.catalog.folded(uid);
        if earlier.as_ref().is_none_or(|earlier| earlier.up_to < importance) {
            let author = Author { uid, ..Author::default() };
            lines.add(&Draft::of_store(Event::Folding { up_to: importance }, author));
        }
        let (first, last) = (lines.time, lines.time);
        let mut folded =
            earlier.unwrap_or(Folded { first, last, up_to: importance, counts: Default::default() });
        folded.last = last;
        folded.up_to = folded.up_to.max(importance);
        for draft in drafts {
            *folded.counts.entry(draft.event.name()).or_default() += 1;
        }
        lines.rows.push(Change::folded(uid, Some(&folded)));
    }

    /// As [`Op::commit_recorded`], after appending what waits. That changes the head, so `changes` is given the new one.
    fn commit_making_room(
        &self,
        access: Access,
        draft: &Draft,
        changes: impl FnOnce(Head) -> Vec<Change>,
    ) -> Result<()> {
        let must_wait_for_room = matches!(self.make_room_for_lines(), Err(Error::Wait));
        let head = self.catalog.history_head().ok_or(Error::Io)?;
        match self.commit_recorded(access, changes(head), draft) {
            Err(Error::Refused(Refusal::NoSpace(Shortage::HistoryFull))) if must_wait_for_room => {
                Err(Error::Wait)
            }
            outcome => outcome,
        }
    }

    /// Commits `changes` with a record that is the reason for them, and so is never folded. It leaves what is staged.
    fn commit_recorded(&self, access: Access, mut changes: Vec<Change>, draft: &Draft) -> Result<()> {
        let mut lines = self.next_lines(&changes);
        if !lines.add_if_it_fits(draft) {
            return Err(Refusal::NoSpace(Shortage::HistoryFull).into());
        }
        changes.append(&mut lines.rows);
        Ok(self.fs.bookie.committer.commit(access, OPERATORS, changes, None)?)
    }
}
