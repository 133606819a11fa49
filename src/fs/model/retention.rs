//! What the filesystem deletes by itself: orphans, and ledgers that are past their age.

use super::Verdict;
use super::oracle::{EXPIRING_NAMES, Kind, MAX_AGE, Oracle, RETIRED_MAX_AGE};
use super::world::{Milestone, World};
use crate::fs::Fs;
use crate::ids::Ino;
use crate::space::Access;

impl World {
    /// Does what housekeeping does.
    pub fn delete_orphans(&mut self) -> Verdict {
        let now = self.now();
        let outcome = self.with_background_work(|fs| fs.delete_orphans(now));
        for ino in self.oracle.orphans() {
            if !self.is_open(ino) && !self.note_if_orphan_is_gone(ino) && outcome.is_ok() {
                return Err(format!("inode {ino} has neither a name nor a handle, and is kept"));
            }
        }
        outcome.or_else(|error| self.check_refusal(Access::Free, &error))
    }

    /// Returns whether the store has dealt with it. The oracle decides how it should have.
    pub fn note_if_orphan_is_gone(&mut self, ino: Ino) -> bool {
        if self.fs.bookie.catalog.is_orphan(ino) {
            return false;
        }
        if self.oracle.is_too_young(ino, self.now()) {
            self.oracle.node(ino).retired = true;
            self.reach(Milestone::OrphanRetiredByMinAge);
        } else {
            self.oracle.delete(ino);
        }
        self.remember();
        true
    }

    /// Chance alone would hardly ever leave a file with two names that both expire.
    pub fn link_expiring_names(&mut self) -> Verdict {
        let [first, second] = EXPIRING_NAMES.map(|name| (Ino::ROOT, name));
        match self.oracle.names.get(&first) {
            Some(ino) if self.oracle.nodes[ino].kind == Kind::File => self.link(*ino, second),
            _ => Ok(()),
        }
    }

    /// Whether age would have the ledger deleted, were it not for cursors.
    fn is_past_its_age(&self, ino: Ino) -> bool {
        let node = &self.oracle.nodes[&ino];
        let age = self.now().since(node.content.aged_from);
        let names = self.oracle.names_of(ino);
        let expires = |(dir, name): &(Ino, u8)| *dir == Ino::ROOT && EXPIRING_NAMES.contains(name);
        let is_old = if node.retired {
            age >= RETIRED_MAX_AGE
        } else {
            !names.is_empty() && names.iter().all(expires) && age >= MAX_AGE
        };
        node.kind == Kind::File && is_old && !self.is_open(ino) && !self.oracle.is_too_young(ino, self.now())
    }

    pub fn expire(&mut self) -> Verdict {
        let old: Vec<Ino> =
            self.oracle.nodes.keys().copied().filter(|ino| self.is_past_its_age(*ino)).collect();
        let (held, mut due): (Vec<_>, Vec<_>) = old.into_iter().partition(|ino| self.oracle.has_unread(*ino));
        if !held.is_empty() {
            self.reach(Milestone::ExpiryHeldByCursor);
        }
        due.sort_by_key(|ino| self.oracle.nodes[ino].ledger);
        let states = self.states_while_deleting(&due);

        let now = self.now();
        let outcome = self.with_background_work(|fs| fs.expire(now));
        let reached = states.iter().rposition(|state| has_the_names_of(&self.fs, state));
        let Some(reached) = reached.filter(|reached| outcome.is_err() || reached + 1 == states.len()) else {
            return Err(format!("retention did not delete just {due:?}: {outcome:?}"));
        };
        for state in &states[1..=reached] {
            self.oracle = state.clone();
            self.remember();
        }
        outcome.or_else(|error| self.check_refusal(Access::Free, &error))
    }

    /// The present state, and each that the store may pass through. It takes a file's names in an order of its own.
    fn states_while_deleting(&mut self, due: &[Ino]) -> Vec<Oracle> {
        let mut oracle = self.oracle.clone();
        let mut states = vec![oracle.clone()];
        for ino in due {
            let names = oracle.names_of(*ino);
            if names.len() > 1 {
                self.reach(Milestone::ExpiryOfHardLinks);
                for name in &names {
                    let mut halfway = oracle.clone();
                    halfway.names.remove(name);
                    halfway.touch(*ino, self.now());
                    states.push(halfway);
                }
            }
            oracle.names.retain(|_, target| target != ino);
            oracle.delete(*ino);
            states.push(oracle.clone());
        }
        states
    }
}

/// Whether the two agree in what retention can change. Unlike a whole view, this reads nothing from the disk.
fn has_the_names_of(fs: &Fs, oracle: &Oracle) -> bool {
    let catalog = &fs.bookie.catalog;
    let agrees =
        |name: &u8| catalog.lookup(Ino::ROOT, &[*name]) == oracle.names.get(&(Ino::ROOT, *name)).copied();
    let retired = oracle.nodes.values().filter(|node| node.retired).count();
    EXPIRING_NAMES.iter().all(agrees) && catalog.totals().retired_ledgers == retired as u64
}
