//! Whether a change is taken now, has to wait for a checkpoint, or is refused.
//!
//! Nothing is taken that a checkpoint could not store in space that is allocated already: entries in a
//! spare log, and rows in the catalog's segments. So checkpoints go on, and with them deletions, even if
//! another program takes the disk's last byte.

use super::{Committer, Denied, Phase, State};
use crate::bookie::write_cache;
use crate::catalog::{Allocation, Change};
use crate::journal::Priority;
use crate::medium::Reading;
use crate::space::{Access, Admission, RecordRoom, Refusal, Shortage};

impl Committer {
    pub(super) fn check_access(&self, state: &State, access: Access) -> Result<(), Denied> {
        if state.phase == Phase::Closed {
            return Err(Denied::Wait);
        }
        Ok(self.monitor.allows(access)?)
    }

    /// Whether the ledger directories are sure to have room for `cost` more bytes of entries.
    pub(super) fn check_budget(&self, state: &State, cost: u64) -> Result<(), Denied> {
        let cached = state.cache.charge();
        let sizes = &self.context.sizes;
        // One spare is kept for compaction. With no other, nothing is promised of a disk with no byte left.
        let outgrows_spare = sizes.spare_logs > 1 && cached > 0 && cached + cost > sizes.spare_log_room();
        match self.monitor.admit(cached + state.claimed, cost) {
            Admission::Fits if outgrows_spare => Err(self.wait_for_checkpoint()),
            Admission::Fits => Ok(()),
            // Only a compaction or a claim is in the way, and each says when it is done.
            Admission::AfterCheckpoint if cached == 0 => Err(self.wait()),
            Admission::AfterCheckpoint => Err(self.wait_for_checkpoint()),
            Admission::TooLarge => Err(Refusal::NoSpace(self.monitor.meet_threshold(cost)).into()),
        }
    }

    /// Whether a heavy writer's entry of `len` bytes leaves the room that `fair-share` rations.
    pub fn check_unrationed(&self, len: usize) -> Result<(), Denied> {
        let state = self.state.lock();
        self.check_access(&state, Access::Append)?;
        let cached = state.cache.charge();
        match self.monitor.admit_unrationed(cached + state.claimed, write_cache::cost(len)) {
            Admission::Fits => Ok(()),
            Admission::AfterCheckpoint if cached == 0 => Err(self.wait()),
            Admission::AfterCheckpoint => Err(self.wait_for_checkpoint()),
            Admission::TooLarge => Err(Refusal::Rationed.into()),
        }
    }

    /// Grants an in-place file `wanted` more bytes on STORE's `device`, out of what the cached entries leave.
    pub fn grant_in_place(&self, device: Reading, wanted: u64) -> Result<(), Denied> {
        let state = self.state.lock();
        self.check_access(&state, Access::Append)?;
        let cached = state.cache.charge();
        match self.monitor.grant_in_place(device, cached + state.claimed, wanted) {
            (Admission::Fits, _) => Ok(()),
            (Admission::AfterCheckpoint, _) if cached == 0 => Err(self.wait()),
            (Admission::AfterCheckpoint, _) => Err(self.wait_for_checkpoint()),
            (Admission::TooLarge, room) => Err(Refusal::NoSpace(Shortage::TooLarge { wanted, room }).into()),
        }
    }

    /// Whether the catalog has room for `changes`. Returns what they add to its footprint.
    ///
    /// A checkpoint gives it more, unless it is *stuck*: the last one found no room for that below the threshold.
    /// The store then turns full, as for an append that does not fit, and the allowance applies.
    pub(super) fn check_catalog_room(
        &self,
        state: &State,
        access: Access,
        user: u32,
        changes: &[Change],
    ) -> Result<i64, Denied> {
        let growth = self.growth_outside_history_room(changes);
        if growth <= 0 {
            return Ok(growth);
        }

        let room = &state.catalog_room;
        let footprint = self.footprint();
        let allowance = self.context.sizes.allowance();
        if self.monitor.shortage().is_none() {
            if room.fits(footprint + growth as u64) {
                return Ok(growth);
            }
            if growth as u64 > allowance {
                return Err(Refusal::NoSpace(Shortage::RecordTooLarge).into());
            }
            if !state.catalog_is_stuck {
                return Err(self.wait_for_checkpoint());
            }
            // Each of the two segments would have to grow by that much.
            self.monitor.meet_threshold(2 * allowance);
            self.context.wakeups.checkpointer.raise();
        }
        if access != Access::Append && room.allowance_covers(footprint, growth as u64, access, user) {
            return Ok(growth);
        }
        let shortage = match self.monitor.shortage() {
            Some(shortage) if access == Access::Append => shortage,
            _ if access == Access::Free => Shortage::NoRoomToRetire,
            Some(shortage) => Shortage::AllowanceSpent(Box::new(shortage)),
            None => Shortage::CatalogFull,
        };
        Err(Refusal::NoSpace(shortage).into())
    }

    /// The history sees to it that its own rows fit, by [`Committer::room_for_records`].
    fn growth_outside_history_room(&self, changes: &[Change]) -> i64 {
        let catalog = self.catalog.read();
        changes
            .iter()
            .filter(|change| !change.is_in_history_room())
            .map(|change| catalog.growth(change))
            .sum()
    }

    /// The catalog's footprint, less what lies in the room that is kept for the history.
    fn footprint(&self) -> u64 {
        let totals = self.catalog.totals();
        totals.footprint - totals.history_footprint.min(self.context.sizes.allowance())
    }

    /// What the history's rows may take in a record with `changes`. Nobody else may add rows meanwhile.
    pub fn room_for_records(&self, changes: &[Change]) -> RecordRoom {
        let room = &self.state.lock().catalog_room;
        let is_full = self.monitor.shortage().is_some();
        room.for_records(self.catalog.totals(), is_full, || self.growth_outside_history_room(changes))
    }

    /// Whether rows can be added without the risk that they turn the store full.
    pub fn has_room_for_rows(&self) -> bool {
        let is_stuck = self.state.lock().catalog_is_stuck;
        !is_stuck && self.monitor.shortage().is_none()
    }

    /// To be called once a change has been applied.
    pub(super) fn note_growth(&self, state: &mut State, user: u32, growth: i64) {
        if growth == 0 {
            return;
        }
        let is_full = self.monitor.shortage().is_some();
        let room = &mut state.catalog_room;
        if is_full {
            room.spend(user, growth);
        } else {
            room.renew_allowance();
        }
        let footprint = self.footprint();
        room.note_overdraft(footprint, growth);
        let can_grow = !is_full && !state.catalog_is_stuck;
        if can_grow && room.should_grow(footprint) || room.should_shrink(footprint) {
            self.context.wakeups.checkpointer.raise();
        }
    }

    /// Whether the run has begun, and the write cache can take another record.
    pub(super) fn check_room(&self, state: &State, priority: Priority) -> Result<(), Denied> {
        let cache_is_full = state.cache.is_full(self.context.settings().write_cache);
        let is_in_order = state.phase != Phase::Starting && state.unjournaled.is_none();
        if !is_in_order || cache_is_full && priority == Priority::Normal {
            return Err(self.wait_for_checkpoint());
        }
        Ok(())
    }

    pub(super) fn wait_for_checkpoint(&self) -> Denied {
        self.context.wakeups.checkpointer.raise();
        match self.monitor.stall() {
            Some(error) => Refusal::NoSpace(Shortage::CheckpointFailed(error)).into(),
            None => self.wait(),
        }
    }

    pub(super) fn wait(&self) -> Denied {
        self.monitor.outage().map_or(Denied::Wait, Denied::Refused)
    }

    /// The size that each of the catalog's segments should have now.
    pub(in crate::bookie) fn wanted_catalog_size(&self) -> u64 {
        self.state.lock().catalog_room.wanted_size(self.footprint())
    }

    /// If the catalog has too much space, takes no more rows than a smaller size holds, and returns that size.
    pub(in crate::bookie) fn release_catalog_room(&self, allocation: Allocation) -> Option<u64> {
        let room = &mut self.state.lock().catalog_room;
        let footprint = self.footprint();
        room.set_allocation(allocation);
        if !room.should_shrink(footprint) {
            return None;
        }
        let size = room.wanted_size(footprint);
        let segment = allocation.segment.min(size);
        room.set_allocation(Allocation { segment, spare: allocation.spare.min(size), ..allocation });
        Some(size)
    }

    /// Keeps appends out of up to `wanted` bytes of `room`, until the next [`Committer::set_catalog_room`].
    /// Returns how many are to be had.
    pub(in crate::bookie) fn claim(&self, wanted: u64, room: u64) -> u64 {
        let state = &mut *self.state.lock();
        state.claimed = wanted.min(room.saturating_sub(state.cache.charge()));
        state.claimed
    }

    /// The monitor must have measured `allocation`.
    pub(in crate::bookie) fn set_catalog_room(&self, allocation: Allocation, is_stuck: bool) {
        let state = &mut *self.state.lock();
        state.catalog_room.set_allocation(allocation);
        state.catalog_is_stuck = is_stuck;
        state.claimed = 0;
        // Deletions that came during the checkpoint have yet to give their room back.
        if state.cache.has_changes() && state.catalog_room.should_shrink(self.footprint()) {
            self.context.wakeups.checkpointer.raise();
        }
        self.context.progress.announce();
    }
}
