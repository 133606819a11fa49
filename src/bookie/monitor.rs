//! Measures the disks, and keeps the store's state: writable, full or read-only.
//!
//! Invariants:
//! - The state always follows from the readings and the flags, since every change to those goes
//!   through [`Monitor::update`]. That also tells the operator, the threads and the waiting callers.
//! - Readings take effect in the order in which they were taken. Otherwise those from before a
//!   checkpoint could replace those from after it, and the budget would count its space as free.
//! - The first failure stays for the rest of the mount.

use std::sync::Arc;

use super::context::Context;
use super::shared_catalog::SharedCatalog;
use crate::catalog::Allocation;
use crate::error::{Error, Result};
use crate::events::Kind;
use crate::locks::{Mutex, Rank};
use crate::medium::{DirId, Reading};
use crate::space::{Access, Admission, Failure, Refusal, Shortage, Space, State};

pub type FailureHook = Box<dyn Fn(&Failure) + Send + Sync>;

pub struct Monitor {
    context: Arc<Context>,
    catalog: Arc<SharedCatalog>,
    on_failure: Option<FailureHook>,
    measuring: Mutex<()>,
    space: Mutex<Space>,
}

impl Monitor {
    pub(super) fn new(
        context: Arc<Context>,
        catalog: Arc<SharedCatalog>,
        failure: Option<Failure>,
        on_failure: Option<FailureHook>,
    ) -> Monitor {
        let mut space = Space::new(context.settings());
        space.flags.failure = failure;
        let monitor = Monitor {
            context,
            catalog,
            on_failure,
            measuring: Mutex::new(Rank::Measuring, ()),
            space: Mutex::new(Rank::Space, space),
        };
        monitor.measure();
        monitor
    }

    /// A copy of the readings and of all that follows from them.
    pub fn space(&self) -> Space {
        self.space.lock().clone()
    }

    pub fn state(&self) -> State {
        self.space.lock().state().clone()
    }

    pub fn allows(&self, access: Access) -> Result<(), Refusal> {
        self.space.lock().allows(access)
    }

    /// Whether checkpoints and compactions may write.
    pub(super) fn allows_upkeep(&self) -> Result<()> {
        self.space.lock().allows_upkeep().map_err(Error::unusable)
    }

    /// Why nobody should wait for a sync or a checkpoint.
    pub(super) fn outage(&self) -> Option<Refusal> {
        self.space.lock().outage()
    }

    pub fn failure(&self) -> Option<Failure> {
        self.space.lock().flags.failure.clone()
    }

    /// Why appends are refused, if that is for lack of space.
    pub(super) fn shortage(&self) -> Option<Shortage> {
        self.space.lock().state().shortage().cloned()
    }

    /// Why the last checkpoint found no room.
    pub(super) fn stall(&self) -> Option<Error> {
        self.space.lock().flags.stalled.clone()
    }

    /// Whether an append that costs `cost` fits, with `charged` bytes cached before it.
    pub(super) fn admit(&self, charged: u64, cost: u64) -> Admission {
        self.space.lock().admit(charged, cost)
    }

    pub(super) fn admit_unrationed(&self, charged: u64, cost: u64) -> Admission {
        self.space.lock().admit_unrationed(charged, cost)
    }

    /// Keeps others out of `wanted` bytes of STORE's `device` if they fit, until [`Monitor::measure_in_place`].
    /// Returns how much room there is, too.
    pub(super) fn grant_in_place(&self, device: Reading, charged: u64, wanted: u64) -> (Admission, u64) {
        let mut space = self.space.lock();
        let room = space.room_in_place(device);
        let admission = space.admit_within(room, charged, wanted);
        if admission == Admission::Fits {
            space.granted += wanted;
        }
        (admission, room)
    }

    /// In-place files have grown by `growth`, or shrunk, and need no more of what was `granted` for that.
    pub fn measure_in_place(&self, growth: i64, granted: u64) {
        self.measure_and(|space| {
            space.in_place = space.in_place.saturating_add_signed(growth);
            space.granted -= granted;
        });
    }

    pub fn rationed_room(&self) -> u64 {
        self.space.lock().rationed_room()
    }

    pub fn is_rationing(&self) -> bool {
        self.space.lock().is_rationing()
    }

    /// Counts as full each directory that has no room for `cost` bytes, and says why they are refused.
    pub(super) fn meet_threshold(&self, cost: u64) -> Shortage {
        self.update(|space| space.meet_threshold(cost));
        self.shortage().unwrap_or(Shortage::NoDirHasRoom)
    }

    /// Reads the disks, and updates the state by what they say.
    pub fn measure(&self) {
        self.measure_and(|_| {});
    }

    /// Records why a checkpoint found no room, or with `None` that it found room.
    pub(super) fn set_stall(&self, stall: Option<Error>) {
        self.measure_and(|space| space.flags.stalled = stall);
    }

    /// Takes the bytes that a compaction is about to borrow, or 0 once it has given them back.
    pub(super) fn set_scratch(&self, bytes: u64) {
        self.measure_and(|space| space.scratch = bytes);
    }

    pub(super) fn set_catalog_allocation(&self, allocation: Allocation) {
        self.measure_and(|space| space.catalog = allocation);
    }

    pub(super) fn set_leaving(&self, dir: Option<DirId>) {
        self.measure_and(|space| space.flags.leaving = dir);
    }

    /// To be called when the catalog's row for the operator's switch has changed.
    pub(super) fn switch_changed(&self) {
        self.update(|_| {});
    }

    /// Turns the store read-only for the rest of the mount: what reached the disk is no longer known.
    /// Returns the first failure, which may be an earlier one.
    pub(super) fn fail_store(&self, error: &Error) -> Failure {
        self.update(|space| {
            if space.flags.failure.is_some() {
                return;
            }
            let failure = Failure::new(error, space.dirs().iter().map(|dir| dir.reading.path.as_path()));
            // A write fails as unreachable only while the store closes. The medium keeps that write, and
            // the next worker sends it, so that worker must not inherit the failure.
            let outlasts_worker = !matches!(error, Error::Unreachable(_));
            if outlasts_worker && let Some(hook) = &self.on_failure {
                hook(&failure);
            }
            space.flags.failure = Some(failure);
        });
        self.failure().expect("a failure stays")
    }

    /// Passes on the outcome of a write to storage. Any error but a lack of space fails the store.
    pub(super) fn fail_store_on_error<T>(&self, outcome: Result<T>) -> Result<T> {
        if let Err(error) = &outcome
            && !error.is_no_space()
        {
            self.fail_store(error);
        }
        outcome
    }

    /// Makes `change` in the same instant as new readings take effect.
    fn measure_and(&self, change: impl FnOnce(&mut Space)) {
        let _in_order = self.measuring.lock();
        let readings = self.context.medium.readings();
        self.update(|space| {
            change(space);
            space.settings = self.context.settings();
            let catalog = self.catalog.read();
            space.observe(readings, |dir| catalog.log_bytes_in(dir));
        });
    }

    fn update(&self, change: impl FnOnce(&mut Space)) {
        let Context { events, stats, wakeups, progress, .. } = &*self.context;
        let mut space = self.space.lock();
        change(&mut space);
        space.flags.operator_read_only = self.catalog.read().is_read_only();
        let old_conditions: Vec<_> = space.dirs().iter().map(|dir| dir.condition).collect();
        let old_state = space.state().clone();
        let was_rationing = space.is_rationing();
        space.update_state();
        if space.is_rationing() != was_rationing {
            let text = if was_rationing {
                "heavy writers have room again"
            } else {
                "only quiet logs get the rest of the room"
            };
            events.fold(Kind::Notice, text.into(), format!("fair-share: {text}"));
            wakeups.compactor.raise();
        }

        for (dir, old_condition) in space.dirs().iter().zip(old_conditions) {
            if dir.condition != old_condition {
                let topic = format!("{} {}", dir.reading.title(), dir.condition.word());
                events.fold(Kind::Notice, topic, dir.summary(&space.settings));
                wakeups.compactor.raise();
            }
        }
        if stats.filter_bytes.get() > 0 && space.needs_room_of_cache() {
            wakeups.filters.raise();
        }
        let state = space.state();
        if !state.allows_the_same_as(&old_state) {
            let reason = state.reason().unwrap_or(&"appends are accepted");
            events.record(
                Kind::State,
                format!("{} -> {}: {reason}", old_state.mode().word(), state.mode().word()),
            );
            stats.transitions.inc();
            wakeups.checkpointer.raise();
            wakeups.compactor.raise();
            wakeups.monitor.raise();
        }
        progress.announce();
    }
}
