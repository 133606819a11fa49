//! Retention: deleting ledgers by age or number, or because the disk is above `clean-threshold`.

use std::cmp::Reverse;
use std::fmt;
use std::time::Duration;

use super::op::Op;
use super::{Call, Error, Fs, Result};
use crate::bookie::Effort;
use crate::catalog::Ledger;
use crate::config::{FullOn, show_time};
use crate::events::Kind;
use crate::ids::{Ino, LedgerId, Time};
use crate::space::{Access, Dir, sum_by_device};
use crate::text;

/// Why retention deletes a ledger.
#[derive(Clone, Copy)]
pub(super) enum Reason {
    MaxAge(Duration),
    RetiredMaxAge(Duration),
    RollKeep(u64),
    CleanThreshold,
    /// It was kept only for cursors by name.
    Read,
}

impl Reason {
    /// As the history names it.
    fn setting(self) -> String {
        match self {
            Reason::MaxAge(limit) => format!("max-age={}", show_time(limit)),
            Reason::RetiredMaxAge(limit) => format!("retired-max-age={}", show_time(limit)),
            Reason::RollKeep(parts) => format!("roll-keep={parts}"),
            Reason::CleanThreshold => "clean-threshold".into(),
            Reason::Read => "on-delete=delete".into(),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Reason::MaxAge(_) | Reason::RetiredMaxAge(_) => write!(out, "past {}", self.setting()),
            Reason::RollKeep(_) => write!(out, "beyond {}", self.setting()),
            Reason::Read => out.write_str("it was unlinked earlier, and its cursors by name have read it"),
            Reason::CleanThreshold => out.write_str("the disk is above clean-threshold"),
        }
    }
}

/// What is left to do, with no lock held, once a ledger has been deleted.
struct Deletion {
    event: String,
    changed_inodes: Vec<Ino>,
    stored_bytes: u64,
}

impl Fs {
    /// How often ages need a look, if any setting deletes by age.
    pub fn expiry_period(&self) -> Option<Duration> {
        let settings = self.bookie.context.settings();
        let limits = settings.policies().flat_map(|policy| [policy.max_age, policy.retired_max_age]);
        let shortest = limits.flatten().min()?;
        Some((shortest / 4).min(Duration::from_secs(60)))
    }

    /// Shows the clock the time of each ledger, so that it can warn of those that lie ahead.
    pub fn look_for_future_times(&self, now: Time) {
        if let Some(latest) = self.bookie.catalog.ledgers().map(|(_, ledger)| ledger.last_time).max() {
            self.clock.age(latest, now);
        }
    }

    /// Deletes the ledgers that are past `max-age` or `retired-max-age`.
    pub fn expire(&self, now: Time) -> Result<()> {
        for (id, _) in self.bookie.catalog.ledgers() {
            self.delete_if_due(now, id, |op, ledger| {
                op.expiry(id, ledger).filter(|_| !op.catalog.has_unread(id, ledger))
            })?;
        }
        Ok(())
    }

    /// Deletes the retired ledgers that are beyond `roll-keep`, and those that were kept for cursors that have read them.
    pub fn delete_surplus(&self, now: Time) -> Result<()> {
        let catalog = &self.bookie.catalog;
        for id in catalog.held() {
            self.delete_if_due(now, id, |op, ledger| {
                (!op.is_awaited_by_name(id, ledger) && op.may_delete(id, ledger)).then_some(Reason::Read)
            })?;
        }
        let settings = self.bookie.context.settings();
        if !settings.any_rule_sets("roll-keep") {
            return Ok(());
        }
        for path in catalog.former_paths(b"") {
            let Some(keep) = settings.policy_for(|| path.to_vec()).roll_keep else { continue };
            for (newer, (id, _)) in (0..).zip(catalog.retired_from(&path)).skip(keep as usize) {
                self.delete_if_due(now, id, |op, ledger| op.surplus(id, ledger, newer))?;
            }
        }
        Ok(())
    }

    /// Above `clean-threshold`, deletes the oldest retired ledgers until the usage is back below it.
    pub fn clean(&self, now: Time) -> Result<()> {
        if self.excess() == 0 || self.cleanable_ledgers(now).next().is_none() {
            return Ok(());
        }
        // Garbage goes first: it may be enough, and nobody will miss it.
        let _ = self.bookie.checkpointer.checkpoint();
        self.collect_garbage()?;

        // Those that every cursor has read come first.
        let mut oldest: Vec<_> = self
            .cleanable_ledgers(now)
            .map(|(id, ledger)| {
                (
                    self.bookie.catalog.has_unread(id, &ledger),
                    Reverse(self.clock.age(ledger.last_time, now)),
                    id,
                )
            })
            .collect();
        oldest.sort();
        let mut excess = self.excess();
        for (_, _, id) in oldest {
            if excess == 0 {
                break;
            }
            let freed = self.delete_if_due(now, id, |op, ledger| {
                op.may_clean(id, ledger).then_some(Reason::CleanThreshold)
            })?;
            excess = excess.saturating_sub(freed);
        }
        self.collect_garbage()
    }

    fn collect_garbage(&self) -> Result<()> {
        match self.bookie.compactor.collect(Effort::Thorough) {
            Err(error) if !error.is_no_space() => Err(Error::Io),
            _ => Ok(()),
        }
    }

    fn cleanable_ledgers(&self, now: Time) -> impl Iterator<Item = (LedgerId, Ledger)> {
        let retired = self.bookie.catalog.retired_ledgers();
        retired.filter(move |(id, ledger)| self.with_op(&Call::internal(now), |op| op.may_clean(*id, ledger)))
    }

    /// The bytes to free for the emptiest ledger directory, or under `full-on=any` all of them, to
    /// be below `clean-threshold`.
    fn excess(&self) -> u64 {
        let space = self.bookie.monitor.space();
        let Some(threshold) = space.settings.clean_threshold else { return 0 };
        let excess = |dir: &Dir| dir.excess(&space.settings, threshold);
        match space.settings.full_on {
            FullOn::All => space.ledger_dirs().map(excess).min().unwrap_or(0),
            FullOn::Any => sum_by_device(space.ledger_dirs(), excess, excess),
        }
    }

    /// Deletes a ledger if `why_due` gives a reason for it as it is now. Returns the bytes that it took on disk.
    fn delete_if_due(
        &self,
        now: Time,
        id: LedgerId,
        why_due: impl FnOnce(&Op, &Ledger) -> Option<Reason>,
    ) -> Result<u64> {
        let deletion = self.with_op(&Call::internal(now), |op| {
            let ledger = op.catalog.ledger(id)?;
            let reason = why_due(op, &ledger)?;
            Some(op.delete_with_names(id, &ledger, reason))
        });
        let Some(Deletion { event, changed_inodes, stored_bytes }) = deletion.transpose()? else {
            return Ok(0);
        };
        for ino in changed_inodes {
            self.invalidate(ino);
        }
        self.bookie.context.events.record(Kind::Deleted, event);
        Ok(stored_bytes)
    }
}

impl Op<'_> {
    /// Deletes the part that a roll of `ino` has pushed beyond `roll-keep`. Housekeeping sees to one that cannot go now.
    pub(super) fn delete_oldest_to_keep(&mut self, ino: Ino) {
        let Some(keep) = self.policy(ino).roll_keep else { return };
        let path = self.catalog.path(ino).unwrap_or_default();
        if let Some((id, ledger)) = self.catalog.retired_from(&path).nth(keep as usize)
            && let Some(reason) = self.surplus(id, &ledger, keep)
            && let Ok(deletion) = self.delete_with_names(id, &ledger, reason)
        {
            self.fs.bookie.context.events.record(Kind::Deleted, deletion.event);
        }
        self.discard_staged();
    }

    /// For a ledger that has `newer` ones from its path: why it goes, unless something keeps it.
    fn surplus(&self, id: LedgerId, ledger: &Ledger, newer: u64) -> Option<Reason> {
        let keep = self.work_out_policy(ledger.inode).roll_keep.filter(|keep| newer >= *keep)?;
        let is_kept = self.catalog.has_unread(id, ledger) || self.is_kept_as_adopted(id, ledger);
        (self.may_delete(id, ledger) && !is_kept).then_some(Reason::RollKeep(keep))
    }

    fn may_delete(&self, id: LedgerId, retired: &Ledger) -> bool {
        let ino = retired.inode;
        !self.files.has_writers(ino) && !self.catalog.is_orphan(ino) && !self.is_protected(id, retired)
    }

    /// Whether a ledger would be deleted, or would be in its turn, if every cursor had read it.
    pub(super) fn is_kept_only_for_cursors(&self, id: LedgerId, ledger: &Ledger) -> bool {
        let is_counted = ledger.is_retired() && self.work_out_policy(ledger.inode).roll_keep.is_some();
        is_counted || self.catalog.is_held(id) || self.expiry(id, ledger).is_some()
    }

    fn delete_with_names(&mut self, id: LedgerId, ledger: &Ledger, reason: Reason) -> Result<Deletion> {
        let ino = ledger.inode;
        let unread = if self.catalog.has_unread(id, ledger) { "; a cursor had not read it all" } else { "" };
        let deletion = Deletion {
            event: format!(
                "{} (ledger {id}, {}): {reason}{unread}",
                self.catalog.describe(ino),
                text::size(ledger.size)
            ),
            changed_inodes: self.catalog.names_of(ino).iter().map(|(dir, _)| *dir).chain([ino]).collect(),
            stored_bytes: self.catalog.stored(id),
        };
        self.delete_for_good(id, ledger, &reason.setting())?;
        Ok(deletion)
    }

    /// Each name goes in a record of its own, as there can be more than one record holds. `cause` is a setting.
    pub(super) fn delete_for_good(&mut self, id: LedgerId, ledger: &Ledger, cause: &str) -> Result<()> {
        let ino = ledger.inode;
        self.count_as_missed(id)?;
        let mut names = self.catalog.names_of(ino);
        while let Some((dir, name)) = names.pop() {
            self.record_removal(ino, dir, &name).caused_by(cause);
            self.set_name(dir, &name, None)?;
            if names.is_empty() && !self.files.is_open(ino) {
                self.delete(ino);
            } else {
                self.update(ino, |inode| inode.links -= 1)?;
            }
            self.commit_step(Access::Free)?;
        }
        // A reader that still has it open must not be able to keep a group's writers out.
        self.accounts.remove(ino);
        Ok(())
    }

    /// Why the ledger is due for deletion by age, if it is under all of its names, and whatever its cursors.
    pub(super) fn expiry(&self, id: LedgerId, ledger: &Ledger) -> Option<Reason> {
        let ino = ledger.inode;
        let is_in_use =
            if ledger.is_retired() { self.files.has_writers(ino) } else { self.files.is_open(ino) };
        if is_in_use || self.catalog.is_orphan(ino) || self.is_kept_as_adopted(id, ledger) {
            return None;
        }
        let policy = self.work_out_policy(ino);
        let limit = if ledger.is_retired() { policy.retired_max_age? } else { policy.max_age? };
        let age = match self.age_of(id, ledger) {
            Some(age) => age,
            None => self.fs.clock.age(self.catalog.inode(ino)?.ctime, self.call.now),
        };
        if age < limit || self.check_min_age(id, ledger, policy.min_age).is_err() {
            return None;
        }
        Some(if ledger.is_retired() { Reason::RetiredMaxAge(limit) } else { Reason::MaxAge(limit) })
    }

    fn may_clean(&self, id: LedgerId, retired: &Ledger) -> bool {
        !self.files.is_open(retired.inode)
            && !self.is_protected(id, retired)
            && !self.is_kept_as_adopted(id, retired)
    }
}
