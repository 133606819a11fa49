//! `min-age`: a ledger cannot be deleted until its last entry is that old, whatever names it has had.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use super::op::{Op, Subject};
use super::{Call, Forbidden, Fs, Invalid, Result};
use crate::catalog::Ledger;
use crate::events::Kind;
use crate::history::Event;
use crate::ids::{Ino, LedgerId};
use crate::space::Access;
use crate::text;

const MAX_REASON: usize = 1000;
/// How many ledgers' rows go into one journal record.
const ROWS_PER_RECORD: usize = 64;

impl Fs {
    /// Lifts `min-age` from the ledger of `ino` until its next entry, and records who has done that and why.
    /// Returns the ledger, unless nothing protected it.
    pub fn unprotect(&self, call: &Call, ino: Ino, reason: &str) -> Result<Option<LedgerId>> {
        if !(1..=MAX_REASON).contains(&reason.trim().len()) {
            return Err(Invalid::Reason { longest: MAX_REASON }.into());
        }
        let lifted = self.change(call, "unprotect", Subject::Inode(ino), |op| {
            call.caller.check_operator()?;
            let (id, mut ledger) = self.ledger(ino)?;
            if op.already_done().is_none() {
                if !op.is_protected(id, &ledger) {
                    return Ok(None);
                }
                ledger.set_protection(ledger.min_age(), true);
                op.set_ledger(id, ledger.clone());
                op.record_on_inode(Event::Unprotect { reason: reason.into() }, ino);
                op.commit(Access::Free, 0)?;
            }
            Ok(Some((id, ledger.size)))
        })?;
        let Some((id, size)) = lifted else { return Ok(None) };
        let text = format!(
            "{} (ledger {id}, {}) by {} ({}): {reason:?}",
            self.bookie.catalog.describe(ino),
            text::size(size),
            call.caller.program(),
            call.caller
        );
        if let Some(path) = self.unprotected_log.get()
            && let Err(error) = append_durably(path, &format!("{} {text}\n", call.now))
        {
            log::warn!("cannot add to {}: {error}", text::path(path));
        }
        self.bookie.context.events.record(Kind::Unprotected, text);
        Ok(Some(id))
    }
}

fn append_durably(path: &Path, line: &str) -> io::Result<()> {
    let mut file =
        File::options().append(true).create(true).mode(0o600).custom_flags(libc::O_DSYNC).open(path)?;
    file.write_all(line.as_bytes())
}

impl Op<'_> {
    /// How long ago, at least, a ledger had its last entry. `None` if it has none.
    pub(super) fn age_of(&self, id: LedgerId, ledger: &Ledger) -> Option<Duration> {
        // After a step back, the last entry may be the one whose time is wrong.
        let stretches = self.catalog.stretches(id, ledger);
        stretches.iter().map(|stretch| self.fs.clock.age(stretch.last_time, self.call.now)).min()
    }

    /// `min_age` is that of the paths that the ledger has now.
    pub(super) fn check_min_age(
        &self,
        id: LedgerId,
        ledger: &Ledger,
        min_age: Option<Duration>,
    ) -> Result<(), Forbidden> {
        if let Some(min_age) = min_age.max(ledger.min_age())
            && !ledger.is_unprotected()
            && let Some(age) = self.age_of(id, ledger)
            && age < min_age
        {
            return Err(Forbidden::TooYoung { min_age, left: min_age - age + Duration::from_secs(1) });
        }
        Ok(())
    }

    pub(super) fn is_protected(&self, id: LedgerId, ledger: &Ledger) -> bool {
        self.check_min_age(id, ledger, self.work_out_policy(ledger.inode).min_age).is_err()
    }

    /// Stages a note of the `min-age` of a path that the ledger of `ino` is leaving.
    pub(super) fn keep_min_age(&mut self, ino: Ino, min_age: Option<Duration>) {
        if let Some((id, mut ledger)) = self.staged_ledger_of(ino)
            && self.note_min_age(&mut ledger, min_age)
        {
            self.set_ledger(id, ledger);
        }
    }

    /// Returns whether that has changed `ledger`.
    pub(super) fn note_min_age(&self, ledger: &mut Ledger, min_age: Option<Duration>) -> bool {
        // Without rules, every path has the same.
        let is_needed = !self.settings.rules.is_empty() && min_age > ledger.min_age();
        if is_needed {
            ledger.set_protection(min_age, ledger.is_unprotected());
        }
        is_needed
    }

    /// Has every ledger at or below `top` keep its `min-age`, if the rename would give it a shorter one.
    pub(super) fn keep_min_age_through_rename(
        &mut self,
        top: Ino,
        from: (Ino, &[u8]),
        to: (Ino, &[u8]),
    ) -> Result<()> {
        let settings = self.settings.clone();
        if settings.policies().all(|policy| policy.min_age == settings.policy.min_age) {
            return Ok(());
        }
        let old_top = self.catalog.path_in(from.0, from.1);
        let new_top = self.catalog.path_in(to.0, to.1);
        let may_differ_below = settings.min_age_may_differ_below(&old_top, &new_top);
        // Each with the rest of its path, below the top.
        let mut pending = vec![(top, Vec::new())];
        while let Some((ino, rest)) = pending.pop() {
            if may_differ_below {
                for child in self.catalog.children(ino, 0) {
                    pending.push((child.ino, [&rest, &b"/"[..], &child.name].concat()));
                }
            }
            let min_age_under = |top: &[u8]| settings.policy_for(|| [top, &rest].concat()).min_age;
            if min_age_under(&old_top) > min_age_under(&new_top) {
                self.keep_min_age(ino, min_age_under(&old_top));
            }
            if self.changes.len() >= ROWS_PER_RECORD {
                self.commit_step(Access::Alter)?;
            }
        }
        Ok(())
    }
}
