//! An attestation: records a digest of every ledger that has changed, and ends with a receipt.
//!
//! It goes step by step while writers carry on. A step that has to wait loses nothing of its work.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Draft;
use super::digests::{GapBudget, Hashed, Occasion, Recorded};
use crate::catalog::Head;
use crate::fs::op::Op;
use crate::fs::{Call, Error, Fs, Result};
use crate::history::{Author, Event, Prefix, Receipt, Uncovered};
use crate::ids::{LedgerId, Time};
use crate::space::{Access, Refusal, Shortage};

pub struct Attestation {
    author: Author,
    /// The ledgers that are still due a digest, the last first.
    due: Vec<LedgerId>,
    /// Digests from before this segment are recorded again.
    digests_from: u64,
    /// What is left to hash, at most.
    pub total_bytes: u64,
    hashed: Option<Hashed>,
    /// By the files' owner, so that one user's gaps keep no other's from being hashed.
    gap_budgets: BTreeMap<u32, GapBudget>,
    pub uncovered: Uncovered,
}

impl Attestation {
    /// It covers all that has been written by now.
    pub fn begin(fs: &Fs, author: Author, now: Time) -> Attestation {
        let catalog = &fs.bookie.catalog;
        let mut due: Vec<_> = catalog.undigested().collect();
        let unhashed = |id: &LedgerId| {
            let hashed = catalog.digested(*id).map_or(0, |digested| digested.digest.length());
            catalog.ledger(*id).map_or(0, |ledger| ledger.size.saturating_sub(hashed))
        };
        let total_bytes = due.iter().map(unhashed).fold(0, u64::saturating_add);

        let head = catalog.history_head();
        let digests_from = head.as_ref().map_or(0, |head| oldest_segment_to_rely_on(fs, head, now));
        if head.is_some_and(|head| head.digests_from < digests_from) {
            let is_old =
                |id: &LedgerId| catalog.digested(*id).is_some_and(|digested| digested.segment < digests_from);
            due.extend(catalog.ledgers().map(|(id, _)| id).filter(is_old));
        }
        due.sort_unstable_by(|one, other| other.cmp(one));
        due.dedup();
        Attestation {
            author,
            due,
            digests_from,
            total_bytes,
            hashed: None,
            gap_budgets: BTreeMap::new(),
            uncovered: Uncovered::default(),
        }
    }

    /// Sees to one ledger, or after the last gives the receipt. That must not be shown before the journal is synced.
    pub fn step(
        &mut self,
        fs: &Fs,
        now: impl Fn() -> Time,
        advance: impl Fn(u64),
    ) -> Result<Option<Receipt>> {
        fs.bookie.committer.allows(Access::Alter)?;
        let Some(&id) = self.due.last() else {
            return fs.with_op(&Call::internal(now()), |op| self.finish(op)).map(Some);
        };
        if self.hashed.is_none() {
            self.hashed = self.hash(fs, id, advance)?;
        }
        if let Some(hashed) = &self.hashed {
            let record = |op: &mut Op| {
                op.leave_damaged_segment()?;
                op.record_digest(hashed, Occasion::Attestation { digests_from: self.digests_from })
            };
            match fs.with_op(&Call::internal(now()), record) {
                Err(Error::Refused(Refusal::NoSpace(_))) => self.uncovered.left_out += 1,
                outcome => self.uncovered.withheld += u64::from(outcome? == Recorded::Withheld),
            }
        }
        self.hashed = None;
        self.due.pop();
        Ok(None)
    }

    /// `None` if the ledger has been deleted.
    fn hash(&mut self, fs: &Fs, id: LedgerId, advance: impl Fn(u64)) -> Result<Option<Hashed>> {
        let catalog = &fs.bookie.catalog;
        let inode = catalog.ledger(id).and_then(|ledger| catalog.inode(ledger.inode));
        let Some(inode) = inode.filter(|inode| inode.links > 0) else { return Ok(None) };
        match fs.hash_ledger(id, self.gap_budgets.entry(inode.uid).or_default(), advance) {
            Err(Error::Stale) => Ok(None),
            hashed => hashed.map(Some),
        }
    }

    fn finish(&self, op: &Op) -> Result<Receipt> {
        if !op.begin_history()? {
            return Err(Refusal::NoSpace(Shortage::HistoryFull).into());
        }
        if let Err(Error::Wait) = op.end_counts(Duration::ZERO) {
            return Err(Error::Wait);
        }
        op.store_held_records()?;
        let time = op.call.now;
        let event = Event::Attest { files: op.catalog.totals().digested_ledgers, uncovered: self.uncovered };
        op.commit_making_room(Access::Alter, &Draft::of_store(event, self.author.clone()), |mut head| {
            head.last_receipt = Some(time);
            if self.uncovered.left_out == 0 {
                head.digests_from = head.digests_from.max(self.digests_from.min(head.segment));
            }
            vec![head.row()]
        })?;
        let mut head = op.catalog.history_head().ok_or(Error::Io)?;
        for (_, line) in op.catalog.waiting_lines() {
            head.digest.update(&line);
        }
        Ok(Receipt { store: head.store, time, segment: head.segment, prefix: Prefix::from(&head.digest) })
    }
}

impl Op<'_> {
    /// After a repair, digests go into a new segment, which can be checked whole.
    fn leave_damaged_segment(&self) -> Result<()> {
        match self.catalog.history_head() {
            Some(head) if head.segment < head.intact_from => {
                while self.append_batch()? {}
                self.start_segment_if_due().map(drop)
            }
            _ => Ok(()),
        }
    }
}

/// A digest in the older half of the history is recorded again. So a receipt can be checked in full until half
/// of the history has been replaced, however old the files are.
fn oldest_segment_to_rely_on(fs: &Fs, head: &Head, now: Time) -> u64 {
    let limits = fs.history_limits(&fs.bookie.context.settings());
    let mut oldest = head.segment;
    let mut bytes = 0;
    for (number, ledger) in fs.bookie.catalog.segments().into_iter().rev() {
        bytes += ledger.size;
        if bytes > limits.size / 2 || fs.clock.age(ledger.last_time, now) > limits.age / 2 {
            break;
        }
        oldest = number;
    }
    oldest.max(head.intact_from)
}
