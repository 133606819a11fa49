//! Retention: what `min-age` protects, and what age or `clean-threshold` deletes.

use std::time::Duration;

use super::op::Op;
use super::{Call, Error, Fs, Result};
use crate::bookie::Effort;
use crate::catalog::{Change, Ledger};
use crate::config::{FullOn, Policy, show_time};
use crate::events::Kind;
use crate::ids::{Ino, LedgerId, Time};
use crate::space::{Access, Dir, sum_by_device};
use crate::text;

/// How many ledgers are looked at in one hold of the lock.
const BATCH: usize = 256;

impl Fs {
    /// How often ages need a look, if any setting deletes by age.
    pub fn expiry_period(&self) -> Option<Duration> {
        let settings = self.bookie.settings();
        let shortest = settings
            .policies()
            .flat_map(|policy| [policy.max_age, policy.retired_max_age])
            .flatten()
            .min()?;
        Some((shortest / 4).min(Duration::from_secs(60)))
    }

    /// Deletes the unlinked files whose last handle closed while nothing could be journaled, or
    /// went with the last mount.
    pub fn reap_orphans(&self, now: Time) -> Result<()> {
        let orphans = self.bookie.begin().catalog().orphans.clone();
        orphans.into_iter().try_for_each(|ino| self.op(&Call::internal(now)).reap(ino))
    }

    /// Deletes the ledgers that are past `max-age` or `retired-max-age`.
    pub fn expire(&self, now: Time) -> Result<()> {
        let (call, mut after) = (Call::internal(now), LedgerId(0));
        loop {
            let op = self.op(&call);
            let batch: Vec<_> = op.catalog().ledgers_after(after).take(BATCH).map(|(id, _)| id).collect();
            let Some(last) = batch.last() else { return Ok(()) };
            after = *last;
            let due: Vec<_> = batch.into_iter().filter(|id| op.expiry(*id).is_some()).collect();
            drop(op);
            due.into_iter()
                .try_for_each(|id| self.delete_by_retention(&call, id, |op| op.expiry(id)).map(drop))?;
        }
    }

    /// Above `clean-threshold`, deletes the oldest retired ledgers until the usage is back below it.
    pub fn clean(&self, now: Time) -> Result<()> {
        let call = Call::internal(now);
        if self.excess() == 0 || self.op(&call).oldest_retired().is_empty() {
            return Ok(());
        }
        // Garbage goes first: it may be enough, and nobody will miss it.
        let collect = || {
            self.bookie
                .collect(Effort::Thorough)
                .map(drop)
                .or_else(|error| error.unless_no_space())
                .map_err(|_| Error::Io)
        };
        let _ = self.bookie.checkpoint();
        collect()?;
        let mut excess = self.excess();
        let oldest = self.op(&call).oldest_retired();
        for id in oldest {
            if excess == 0 {
                break;
            }
            let why = |op: &Op| op.may_clean(id).then(|| "the disk is above clean-threshold".to_owned());
            excess = excess.saturating_sub(self.delete_by_retention(&call, id, why)?);
        }
        collect()
    }

    /// The bytes to free for the emptiest ledger directory, or under `full-on=any` all of them, to
    /// be below `clean-threshold`.
    fn excess(&self) -> u64 {
        let txn = self.bookie.begin();
        let (space, settings) = (txn.space(), txn.settings());
        let Some(threshold) = settings.clean_threshold else { return 0 };
        let excess = |dir: &Dir| dir.excess(settings, threshold);
        match settings.full_on {
            FullOn::All => space.ledger_dirs().map(excess).min().unwrap_or(0),
            FullOn::Any => sum_by_device(space.ledger_dirs(), excess, excess),
        }
    }

    /// Deletes a ledger with all its names, if `why` still gives a reason. Returns its bytes on disk.
    fn delete_by_retention(
        &self,
        call: &Call,
        id: LedgerId,
        why: impl FnOnce(&Op) -> Option<String>,
    ) -> Result<u64> {
        let mut op = self.op(call);
        let (Some(why), Some(ledger)) = (why(&op), op.catalog().ledger(id)) else { return Ok(0) };
        let (ino, stored) = (ledger.inode, op.catalog().stored(id));
        let unread = if op.has_unread(ledger) { "; a cursor had not read it all" } else { "" };
        let event = format!(
            "{} (ledger {id}, {}): {why}{unread}",
            op.catalog().describe(ino),
            text::size(ledger.size)
        );
        let names: Vec<(Ino, Vec<u8>)> =
            op.catalog().names.of(ino).map(|(dir, name)| (dir, name.to_vec())).collect();
        for (index, (dir, name)) in names.iter().enumerate() {
            op.set_name(*dir, name, None)?;
            if index + 1 < names.len() || op.open.is_open(ino) {
                op.update(ino, |inode| inode.links -= 1)?;
            } else {
                op.delete(ino);
            }
            op.commit_step(Access::Free)?;
        }
        drop(op);
        self.invalidate(names.into_iter().map(|(dir, _)| dir).chain([ino]));
        self.bookie.events.record(Kind::Deleted, event);
        Ok(stored)
    }
}

impl Op<'_> {
    /// A retired ledger follows the rules of the path that it had.
    fn policy_of_ledger(&self, ledger: &Ledger, path: &[u8]) -> Policy {
        self.txn.settings().policy_for(|| ledger.retired_from().unwrap_or(path).to_vec())
    }

    pub(super) fn check_min_age(&self, ledger: &Ledger, path: &[u8]) -> Result<()> {
        let min_age = self.policy_of_ledger(ledger, path).min_age.max(ledger.min_age()).unwrap_or_default();
        let age = self.call.now.since(ledger.last_time);
        if ledger.entries() == 0 || age >= min_age {
            return Ok(());
        }
        let left = Duration::from_secs((min_age - age).as_secs() + 1);
        Err(Error::forbidden(format!(
            "min-age={} protects it for another {}",
            show_time(min_age),
            show_time(left)
        )))
    }

    /// Stages a note of the `min-age` of a path that the ledger of `ino` is leaving.
    pub(super) fn stamp_min_age(&mut self, ino: Ino, min_age: Option<Duration>) {
        let ledger = self.txn.catalog().ledger_of(ino).filter(|(_, ledger)| min_age > ledger.min_age());
        if let Some((id, ledger)) = ledger.filter(|_| !self.txn.settings().rules.is_empty()) {
            self.changes.push(Change::Ledger(id, Some(ledger.marked(|marks| marks.min_age = min_age))));
        }
    }

    /// Before a rename: every ledger that would move to a shorter `min-age` keeps the one it has.
    pub(super) fn keep_min_age(&mut self, ino: Ino, from: (Ino, &[u8]), to: (Ino, &[u8])) -> Result<()> {
        let settings = self.txn.settings().clone();
        if settings.policies().all(|policy| policy.min_age == settings.policy.min_age) {
            return Ok(());
        }
        let [from, to] = [from, to].map(|(dir, name)| self.catalog().names.path_in(dir, name));
        let mut pending = vec![(ino, Vec::new())];
        while let Some((ino, below)) = pending.pop() {
            pending.extend(
                self.catalog()
                    .names
                    .list(ino, 0)
                    .map(|(_, name, child)| (child, [&below, &b"/"[..], name].concat())),
            );
            let [old, new] =
                [&from, &to].map(|top| settings.policy_for(|| [top, &below[..]].concat()).min_age);
            if old > new {
                self.stamp_min_age(ino, old);
            }
            if self.changes.len() >= BATCH {
                self.commit_step(Access::Alter)?;
            }
        }
        Ok(())
    }

    fn has_unread(&self, ledger: &Ledger) -> bool {
        self.catalog()
            .cursors_of(ledger.file)
            .any(|(_, cursor)| cursor.backlog(ledger.first_entry..ledger.next_entry) > 0)
    }

    /// Why the ledger is due for deletion by age, if it is under each of its names.
    fn expiry(&self, id: LedgerId) -> Option<String> {
        let (catalog, ledger) = (self.catalog(), self.catalog().ledger(id)?);
        let retired = ledger.retired_from().is_some();
        let in_use =
            if retired { self.open.has_writers(ledger.inode) } else { self.open.is_open(ledger.inode) };
        let since = if ledger.entries() == 0 { catalog.inode(ledger.inode)?.ctime } else { ledger.last_time };
        let limits = catalog.names.of(ledger.inode).map(|(dir, name)| {
            let path = if self.txn.settings().rules.is_empty() {
                Vec::new()
            } else {
                catalog.names.path_in(dir, name)
            };
            let policy = self.policy_of_ledger(ledger, &path);
            let limit = if retired { policy.retired_max_age } else { policy.max_age };
            limit.filter(|limit| {
                self.call.now.since(since) >= *limit && self.check_min_age(ledger, &path).is_ok()
            })
        });
        let limit = limits
            .collect::<Option<Vec<_>>>()?
            .into_iter()
            .max()
            .filter(|_| !in_use && !self.has_unread(ledger))?;
        Some(format!("past {}={}", if retired { "retired-max-age" } else { "max-age" }, show_time(limit)))
    }

    fn may_clean(&self, id: LedgerId) -> bool {
        let free =
            |ledger: &Ledger| !self.open.is_open(ledger.inode) && self.check_min_age(ledger, &[]).is_ok();
        self.catalog().ledger(id).is_some_and(free)
    }

    /// Those that every cursor has read come first.
    fn oldest_retired(&self) -> Vec<LedgerId> {
        let mut ids: Vec<_> =
            self.catalog().retired.iter().map(|(_, id)| *id).filter(|id| self.may_clean(*id)).collect();
        ids.sort_by_cached_key(|id| {
            self.catalog().ledger(*id).map(|ledger| (self.has_unread(ledger), ledger.last_time, *id))
        });
        ids
    }
}
