//! Which settings apply to a file. One that has several names is under the strictest of theirs.

use super::op::Op;
use super::roll::is_where_it_rolled;
use crate::config::{OnDelete, OnOverwrite, OnTruncate, Policy, RollTo};
use crate::ids::Ino;

impl Op<'_> {
    pub(super) fn policy_of_name(&self, dir: Ino, name: &[u8]) -> Policy {
        self.settings.policy_for(|| self.catalog.path_in(dir, name))
    }

    /// For an open file this is remembered, as every append asks.
    pub(super) fn policy(&mut self, ino: Ino) -> Policy {
        if self.settings.rules.is_empty() {
            return self.settings.policy;
        }
        let revision = self.catalog.revisions().names;
        if let Some(policy) = self.files.remembered_policy(ino, revision) {
            return policy;
        }
        let policy = self.work_out_policy(ino);
        self.files.remember_policy(ino, revision, policy);
        policy
    }

    pub(super) fn work_out_policy(&self, ino: Ino) -> Policy {
        if self.settings.rules.is_empty() {
            return self.settings.policy;
        }
        let names = self.catalog.names_of(ino);
        let in_tree = names.iter().filter(|(dir, _)| *dir != Ino::RETIRED);
        let ledger = self.catalog.ledger_of(ino).map(|(_, ledger)| ledger);
        let Some(former_path) = ledger.as_ref().and_then(|ledger| ledger.retired_from()) else {
            let of_names = in_tree.map(|(dir, name)| self.policy_of_name(*dir, name)).reduce(strictest);
            return of_names.unwrap_or_else(|| self.settings.policy_for(Vec::new));
        };
        // A retired ledger follows the rules of the path that it had. The name that a roll gave it can only add
        // a `min-age`. A name that someone has given it since counts in full.
        let mut policy = self.settings.policy_for(|| former_path.to_vec());
        for (dir, name) in in_tree {
            let of_name = self.policy_of_name(*dir, name);
            policy = if is_where_it_rolled(&self.catalog.path_in(*dir, name), former_path) {
                Policy { min_age: policy.min_age.max(of_name.min_age), ..policy }
            } else {
                strictest(policy, of_name)
            };
        }
        policy
    }

    /// The path of `ino` under which a retired ledger is kept longest.
    pub(super) fn path_to_retire_under(&self, ino: Ino) -> Option<Vec<u8>> {
        let names = self.catalog.names_of(ino);
        let paths = names.iter().rev().map(|(dir, name)| self.catalog.path_in(*dir, name));
        paths.max_by_key(|path| {
            let limit = self.settings.policy_for(|| path.clone()).retired_max_age;
            (limit.is_none(), limit)
        })
    }
}

/// What keeps the data longest, and in its place.
fn strictest(one: Policy, other: Policy) -> Policy {
    // For these limits, none is the latest. For `min-age`, none is the least.
    fn later<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
        Some(one?.max(other?))
    }
    Policy {
        on_truncate: if one.on_truncate == OnTruncate::Refuse { one.on_truncate } else { other.on_truncate },
        on_overwrite: if one.on_overwrite == OnOverwrite::Refuse {
            one.on_overwrite
        } else {
            other.on_overwrite
        },
        on_delete: if one.on_delete == OnDelete::Retire { one.on_delete } else { other.on_delete },
        roll_size: later(one.roll_size, other.roll_size),
        roll_age: later(one.roll_age, other.roll_age),
        roll_to: if one.roll_to == RollTo::Beside { one.roll_to } else { other.roll_to },
        roll_keep: later(one.roll_keep, other.roll_keep),
        retired_max_age: later(one.retired_max_age, other.retired_max_age),
        max_age: later(one.max_age, other.max_age),
        min_age: one.min_age.max(other.min_age),
        keep_adopted: one.keep_adopted || other.keep_adopted,
        ..Policy::default()
    }
}
