//! Hands out the table's slots for handles, so that no user can take them all.

use rustc_hash::FxHashMap;

use crate::fs::table::{SLOTS, Table};
use crate::fs::{Limit, Result};
use crate::ids::OPERATORS;

const PER_USER: usize = SLOTS / 4;
/// What all other users together leave to the operators.
const KEPT_BACK: usize = SLOTS / 8;

#[derive(Default)]
pub struct Slots {
    free: Vec<usize>,
    taken: usize,
    taken_by_user: FxHashMap<u32, usize>,
}

impl Slots {
    /// Makes sure that the next `take` cannot fail.
    pub fn reserve(&mut self, table: &Table, user: u32) -> Result<()> {
        if user != OPERATORS && self.taken_by_user.get(&user).is_some_and(|taken| *taken >= PER_USER) {
            return Err(Limit::HandlesOfUser(PER_USER).into());
        }
        if user != OPERATORS && self.taken >= SLOTS - KEPT_BACK {
            return Err(Limit::Handles.into());
        }
        if self.free.is_empty() {
            self.free.push(table.new_handle_slot().ok_or(Limit::Handles)?);
        }
        Ok(())
    }

    pub fn take(&mut self, user: u32) -> usize {
        self.count_taken(user);
        self.free.pop().expect("a slot has been reserved")
    }

    pub fn give_back(&mut self, slot: usize, user: u32) {
        self.taken -= 1;
        *self.taken_by_user.get_mut(&user).expect("each slot has been counted") -= 1;
        self.count_free(slot);
    }

    pub fn count_taken(&mut self, user: u32) {
        self.taken += 1;
        *self.taken_by_user.entry(user).or_default() += 1;
    }

    pub fn count_free(&mut self, slot: usize) {
        self.free.push(slot);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_user_has_a_share_of_the_handles_and_root_always_gets_one() {
        let table = Table::map(&Table::create().unwrap()).unwrap();
        let mut slots = Slots::default();
        let taken = [1, 2, 3, 4, 5, 0].map(|user| {
            let mut taken = 0;
            while slots.reserve(&table, user).is_ok() {
                slots.take(user);
                taken += 1;
            }
            taken
        });
        assert_eq!(taken, [262_144, 262_144, 262_144, 131_072, 0, 131_072]);
    }
}
