//! Disk space: the state of each directory and of the store, the byte budget, and the reserve.
//!
//! The state is worked out by one function, [`Space::update_state`], from the present readings. Appends are
//! charged as they come, so only other programs' bytes depend on how often the disks are read.

mod cache_room;
mod catalog_room;
mod dir;
mod reason;
mod removal;
mod reserve;
mod state;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use catalog_room::{CatalogRoom, RecordRoom};
pub use dir::{Condition, Dir, Limit, Share, sum_by_device};
pub use reason::{Cause, Failure, Shortage};
pub use reserve::{Reserve, Spender};
pub use state::{Access, Mode, Refusal, State};

use self::reason::Exhaustion;
use crate::catalog::Allocation;
use crate::config::{FullOn, MAX_ENTRY, Settings, WhenFull};
use crate::error::Error;
use crate::medium::{DirId, Reading, Role};

/// What the state depends on besides the disks.
#[derive(Clone, Debug, Default)]
pub struct Flags {
    pub operator_read_only: bool,
    /// The first I/O error. It holds until the next mount.
    pub failure: Option<Failure>,
    /// Why checkpoints find no room.
    pub stalled: Option<Error>,
    /// The ledger directory that is being emptied. It takes nothing new, and its room does not count.
    pub leaving: Option<DirId>,
}

#[derive(Clone)]
pub struct Space {
    pub settings: Arc<Settings>,
    pub flags: Flags,
    /// What a compaction has taken, or is about to, and will give back.
    pub scratch: u64,
    pub catalog: Allocation,
    /// What the in-place files take, as of the readings.
    pub in_place: u64,
    /// What has been granted to in-place files since.
    pub granted: u64,
    dirs: Vec<Dir>,
    state: State,
    /// What one checkpoint can write and be sure to fit.
    budget: u64,
    /// The part of the budget that heavy writers may have too.
    unrationed: u64,
}

#[derive(Debug, PartialEq)]
pub enum Admission {
    Fits,
    /// It may fit once the cached entries are on disk, where they take less.
    AfterCheckpoint,
    TooLarge,
}

impl Space {
    pub fn new(settings: Arc<Settings>) -> Space {
        Space {
            settings,
            flags: Flags::default(),
            scratch: 0,
            catalog: Allocation::default(),
            in_place: 0,
            granted: 0,
            dirs: Vec::new(),
            state: State::Writable,
            budget: 0,
            unrationed: 0,
        }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn dirs(&self) -> &[Dir] {
        &self.dirs
    }

    /// All but one that is leaving, in the order of their ids.
    pub fn ledger_dirs(&self) -> impl Iterator<Item = &Dir> + Clone {
        let stays = |dir: &&Dir| Some(dir.reading.id) != self.flags.leaving;
        self.dirs.iter().filter(|dir| dir.reading.role == Role::Ledger).filter(stays)
    }

    /// Why nobody should wait for a sync or a checkpoint, as a refusal.
    pub fn outage(&self) -> Option<Refusal> {
        let (dir, outage) = self.dirs.iter().find_map(|dir| Some((dir, dir.reading.outage.clone()?)))?;
        Some(match &dir.reading.full {
            Some(full) => Refusal::NoSpace(Shortage::Medium(full.clone())),
            None => Refusal::ReadOnly(Cause::Outage(outage)),
        })
    }

    pub fn allows(&self, access: Access) -> Result<(), Refusal> {
        let can_journal = self.flags.failure.is_none() && !self.settings.read_only;
        if access == Access::Control && can_journal {
            return Ok(());
        }
        self.state.allows(access)
    }

    /// Whether checkpoints and compactions may write. They only move what has been accepted, so
    /// neither a lack of space nor the operator's switch stops them.
    pub fn allows_upkeep(&self) -> Result<(), Refusal> {
        match &self.state {
            State::Writable | State::Full(_) | State::ReadOnly(Cause::Exhausted(..) | Cause::Operator) => {
                self.outage().map_or(Ok(()), Err)
            }
            State::ReadOnly(cause) => Err(Refusal::ReadOnly(cause.clone())),
        }
    }

    /// Takes new readings. `logs` gives the bytes of entry logs in a ledger directory.
    pub fn observe(&mut self, readings: Vec<Reading>, logs: impl Fn(DirId) -> u64) {
        let mut known = std::mem::take(&mut self.dirs);
        for reading in readings {
            let (role, id) = (reading.role, reading.id);
            let mut dir = match known.iter().position(|dir| (dir.reading.role, dir.reading.id) == (role, id))
            {
                Some(position) => known.swap_remove(position).with(reading),
                None => Dir::new(reading),
            };
            if role == Role::Ledger {
                dir.logs = logs(id);
                dir.catalog = if self.catalog.dir == id { self.catalog.total() } else { 0 };
                dir.in_place = if self.dirs.is_empty() { self.in_place } else { 0 };
            }
            self.dirs.push(dir);
        }
    }

    /// Whether an append that costs `cost` fits, with `charged` bytes cached before it.
    pub fn admit(&self, charged: u64, cost: u64) -> Admission {
        self.admit_within(self.budget, charged, cost)
    }

    /// As [`Space::admit`], for a heavy writer.
    pub fn admit_unrationed(&self, charged: u64, cost: u64) -> Admission {
        if self.is_rationing() {
            Admission::TooLarge
        } else {
            self.admit_within(self.unrationed, charged, cost)
        }
    }

    /// The bytes that in-place files can add. They have STORE's `device`, and the first ledger directory's capacity.
    pub fn room_in_place(&self, device: Reading) -> u64 {
        let mut first = self.dirs[0].clone();
        first.reading = device;
        first.room(&self.settings)
    }

    pub fn admit_within(&self, budget: u64, charged: u64, cost: u64) -> Admission {
        if charged + self.scratch + self.granted + cost <= budget {
            Admission::Fits
        } else if cost <= budget || self.scratch > 0 {
            Admission::AfterCheckpoint
        } else {
            Admission::TooLarge
        }
    }

    pub fn rationed_room(&self) -> u64 {
        self.budget - self.unrationed
    }

    /// Whether only the rationed room is left, or so little more that the largest write would not fit in that.
    pub fn is_rationing(&self) -> bool {
        self.settings.fair_share.is_some()
            && self.unrationed + self.scratch < (self.rationed_room() / 4).min(MAX_ENTRY + 4096)
    }

    /// Counts as full the ledger directories that `cost` more bytes would carry past the threshold.
    pub fn meet_threshold(&mut self, cost: u64) {
        for dir in self.dirs.iter_mut().filter(|dir| dir.reading.role == Role::Ledger) {
            if dir.room(&self.settings) < cost {
                dir.turn_away(cost);
            }
        }
    }

    /// Accounts for bytes that a checkpoint is writing, until the next readings show them.
    pub fn consume(&mut self, id: DirId, bytes: u64) {
        let position = self.position_of(id).expect("it has just been chosen");
        let device = self.dirs[position].reading.device;
        self.dirs[position].logs += bytes;
        for dir in self.dirs.iter_mut().filter(|dir| dir.reading.device == device) {
            let taken = bytes.min(dir.reading.available);
            dir.reading.used += taken;
            dir.reading.available -= taken;
        }
    }

    /// Where a new entry log should go if `bytes` are to fit: the directories take turns after
    /// `last`. If none has room, the entries were accepted all the same, and go where most is free.
    pub fn choose(&self, last: DirId, bytes: u64) -> DirId {
        let ids = self.ledger_dirs().map(|dir| dir.reading.id);
        let turns = ids.clone().filter(|id| *id > last).chain(ids.filter(|id| *id <= last));
        let emptiest = || turns.clone().max_by_key(|id| self.dir(*id).available()).unwrap_or_default();
        turns.clone().find(|id| self.has_room(*id, bytes)).unwrap_or_else(emptiest)
    }

    pub fn has_room(&self, id: DirId, bytes: u64) -> bool {
        let dir = self.ledger_dirs().find(|dir| dir.reading.id == id);
        dir.is_some_and(|dir| dir.takes_appends() && dir.room(&self.settings) >= bytes)
    }

    pub fn dir(&self, id: DirId) -> &Dir {
        &self.dirs[self.position_of(id).expect("no segment is in a directory that the store lacks")]
    }

    fn position_of(&self, id: DirId) -> Option<usize> {
        self.dirs.iter().position(|dir| (dir.reading.role, dir.reading.id) == (Role::Ledger, id))
    }

    /// Whether compaction should not wait for its schedule.
    pub fn is_short(&self) -> bool {
        let short = |dir: &Dir| matches!(dir.condition, Condition::Warn | Condition::Full);
        self.flags.stalled.is_some() || self.is_rationing() || self.ledger_dirs().any(short)
    }

    /// The bytes that can still be appended, were they all incompressible: 0 exactly when appends are refused.
    pub fn available(&self, charged: u64) -> u64 {
        if self.state.mode() != Mode::Writable {
            return 0;
        }
        let open = || self.ledger_dirs().filter(|dir| dir.takes_appends());
        let room = match self.settings.full_on {
            FullOn::Any => self.budget,
            FullOn::All => {
                sum_by_device(open(), |dir| dir.room(&self.settings), |dir| dir.device_room(&self.settings))
            }
        };
        // An eighth is left for what each entry and block costs besides its bytes.
        (room.saturating_sub(charged) / 8 * 7).max(1)
    }

    /// The bytes that the ledger directories could hold if they were empty.
    pub fn total(&self) -> u64 {
        let limit = |dir: &Dir| self.settings.capacity.unwrap_or(u64::MAX).min(dir.reading.total());
        sum_by_device(self.ledger_dirs(), limit, |dir| dir.reading.total())
    }

    /// Works out every condition and the state anew.
    pub fn update_state(&mut self) {
        let failed_dir = self.flags.failure.as_ref().and_then(|failure| failure.dir);
        for (position, dir) in self.dirs.iter_mut().enumerate() {
            dir.update_condition(&self.settings, self.scratch, failed_dir == Some(position));
        }
        self.budget = self.budget_from(Dir::room);
        self.unrationed = self.budget_from(Dir::unrationed_room);
        self.state = if let Some(cause) = self.cause_to_be_read_only() {
            State::ReadOnly(cause)
        } else if let Some((shortage, dir)) = self.shortage() {
            match self.exhaustion(dir) {
                Some(exhaustion) => State::ReadOnly(Cause::Exhausted(shortage, exhaustion)),
                None => State::Full(shortage),
            }
        } else {
            State::Writable
        };
    }

    fn budget_from(&self, room: fn(&Dir, &Settings) -> u64) -> u64 {
        let rooms = self.ledger_dirs().filter(|dir| dir.takes_appends()).map(|dir| room(dir, &self.settings));
        match self.settings.full_on {
            FullOn::Any => rooms.min().unwrap_or(0),
            FullOn::All => rooms.max().unwrap_or(0),
        }
    }

    /// The gravest cause that has nothing to do with space.
    fn cause_to_be_read_only(&self) -> Option<Cause> {
        if let Some(dir) = self.dirs.iter().find(|dir| dir.is_cut_off()) {
            return dir.reading.outage.clone().map(Cause::Outage);
        }
        if let Some(failure) = &self.flags.failure {
            return Some(Cause::Failure(failure.clone()));
        }
        for Dir { reading, .. } in &self.dirs {
            // The index is a cache, and can do without its directory.
            if let Some(fault) = &reading.fault
                && reading.role != Role::Index
            {
                return Some(Cause::DirFault(Arc::new(reading.clone()), fault.clone()));
            }
        }
        if self.settings.read_only {
            return Some(Cause::MountedReadOnly);
        }
        self.flags.operator_read_only.then_some(Cause::Operator)
    }

    /// Why appends find no room, and the directory in which making some would help.
    fn shortage(&self) -> Option<(Shortage, &Dir)> {
        let is_full = |dir: &&Dir| dir.condition == Condition::Full;
        let ledgers_full =
            self.settings.full_on == FullOn::Any || self.ledger_dirs().all(|dir| is_full(&dir));
        if ledgers_full
            && let Some(dir) = self.ledger_dirs().filter(is_full).max_by_key(|dir| dir.available())
        {
            return Some((dir.shortage(&self.settings), dir));
        }
        let stalled = Shortage::CheckpointFailed(self.flags.stalled.clone()?);
        Some((stalled, self.ledger_dirs().max_by_key(|dir| dir.available())?))
    }

    /// Why a shortage in `dir` makes the store read-only, and not merely full.
    fn exhaustion(&self, dir: &Dir) -> Option<Exhaustion> {
        if self.settings.when_full == WhenFull::ReadOnly {
            return Some(Exhaustion::BySetting);
        }
        let left = dir.available();
        let min_free = self.settings.min_free(dir.reading.total());
        // What a compaction has borrowed does not make a full store read-only.
        let is_borrowed = self.scratch > 0 && !matches!(self.state, State::ReadOnly(Cause::Exhausted(..)));
        (left < min_free && !is_borrowed).then_some(Exhaustion::UnderMinFree { left, min_free })
    }
}
