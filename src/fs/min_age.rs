//! `min-age`: a ledger cannot be deleted until its last entry is that old, whatever names it has had.

use std::time::Duration;

use super::op::Op;
use super::{Forbidden, Result};
use crate::catalog::Ledger;
use crate::config::Policy;
use crate::ids::Ino;
use crate::space::Access;

/// How many ledgers' rows go into one journal record.
const ROWS_PER_RECORD: usize = 256;

impl Op<'_> {
    /// A retired ledger follows the rules of the path that it had.
    pub(super) fn policy_of_ledger(&self, ledger: &Ledger, path: &[u8]) -> Policy {
        self.settings.policy_for(|| ledger.retired_from().unwrap_or(path).to_vec())
    }

    pub(super) fn check_min_age(&self, ledger: &Ledger, path: &[u8]) -> Result<(), Forbidden> {
        let min_age = self.policy_of_ledger(ledger, path).min_age.max(ledger.min_age()).unwrap_or_default();
        let age = self.call.now.since(ledger.last_time);
        if ledger.entries() == 0 || age >= min_age {
            return Ok(());
        }
        Err(Forbidden::TooYoung { min_age, left: Duration::from_secs((min_age - age).as_secs() + 1) })
    }

    /// Stages a note of the `min-age` of a path that the ledger of `ino` is leaving.
    pub(super) fn keep_min_age(&mut self, ino: Ino, min_age: Option<Duration>) {
        // Without rules, every path has the same.
        if self.settings.rules.is_empty() {
            return;
        }
        if let Some((id, mut ledger)) = self.catalog.ledger_of(ino)
            && min_age > ledger.min_age()
        {
            ledger.extras_mut().min_age = min_age;
            self.set_ledger(id, ledger);
        }
    }

    /// Notes in `ledger` the longest `min-age` of the names of `ino`, which it is leaving all at once.
    /// A retired ledger remembers only one path.
    pub(super) fn keep_min_age_of_links(&self, ino: Ino, ledger: &mut Ledger) {
        let names = self.catalog.names_of(ino);
        if names.len() == 1 || self.settings.rules.is_empty() {
            return;
        }
        let longest = names.iter().filter_map(|(dir, name)| self.policy_of_name(*dir, name).min_age).max();
        if longest > ledger.min_age() {
            ledger.extras_mut().min_age = longest;
        }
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
