//! `fair-share`: which writers are heavy, and so get none of the rationed room.
//!
//! A file is judged by its *demand*, which counts refused writes too, so a flood gets nothing for as long as it lasts.
//! A new file has no demand yet. So a directory has one too, to which its *newcomers* add their first bytes, and a file
//! that is born where that is high counts as heavy until it is old enough to be judged by itself.
//! A flood can also be spread so thinly over old files that none is heavy. So the light files have a demand together,
//! and while that would soon use up the rationed room, only the quietest go on.

use std::time::Duration;

use super::{Activity, Meter};
use crate::fs::Result;
use crate::fs::op::Op;
use crate::ids::{Ino, Time};
use crate::space::Refusal;
use crate::text::{KIB, MIB};

/// A burst of this size, or a tenth of it each second.
const HEAVY: u64 = 256 * KIB;
/// The most demand, and the largest write, of a file that is among the quietest.
const QUIET: u64 = 32 * KIB;
const QUIET_WRITE: u64 = 4 * KIB;
/// The light files are a flood if they ask for more than this, and for more than this part of the rationed room.
const LEAST_FLOOD: u64 = MIB;
const PART_OF_RATION: u64 = 4;
/// A write counts for at least this much.
const LEAST_WRITE: u64 = 128;
/// No one newcomer adds more than [`HEAVY`], so it takes several to crowd a directory.
const CROWDED: u64 = 3 * HEAVY;
/// What a new name adds to its directory's demand. Ten a second crowd it.
const BIRTH: u64 = 8 * KIB;
const NEW_FOR: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(super) struct Newcomer {
    born: Time,
    /// The nearest directory above it that was no newcomer itself.
    dir: Ino,
    is_suspect: bool,
    /// How much more it can add to that directory's demand.
    left_to_add: u64,
}

impl Meter {
    fn is_heavy(&self, more: u64, now: Time) -> bool {
        self.newcomer(now).is_some_and(|newcomer| newcomer.is_suspect) || self.demand.at(now) + more > HEAVY
    }

    fn newcomer(&self, now: Time) -> Option<Newcomer> {
        self.newcomer.filter(|newcomer| newcomer.born.distance_to(now) < NEW_FOR)
    }
}

impl Activity {
    pub(super) fn add_demand(&mut self, file: Ino, len: usize, now: Time) {
        let bytes = LEAST_WRITE.max(len as u64);
        let Some(meter) = self.meters.peek_mut(&file) else { return };
        if !meter.is_heavy(bytes, now) {
            self.light_demand.add(bytes, now);
        }
        meter.demand.add(bytes, now);
        if let Some(mut newcomer) = meter.newcomer(now) {
            let added = bytes.min(newcomer.left_to_add);
            newcomer.left_to_add -= added;
            meter.newcomer = Some(newcomer);
            self.crowd(newcomer.dir, added, now);
        }
    }

    /// A directory's demand has a ceiling, so that it is calm again a few seconds after a flood.
    fn crowd(&mut self, dir: Ino, bytes: u64, now: Time) {
        let demand = &mut self.meters.get_or_insert_mut(dir, Meter::default).demand;
        demand.add(bytes.min((2 * CROWDED).saturating_sub(demand.at(now))), now);
    }

    /// The directory that answers for a new name in `dir`, and whether it is crowded.
    fn home(&self, dir: Ino, now: Time) -> (Ino, bool) {
        let home =
            self.meters.peek(&dir).and_then(|meter| meter.newcomer(now)).map_or(dir, |newcomer| newcomer.dir);
        (home, self.meters.peek(&home).is_some_and(|meter| meter.demand.at(now) > CROWDED))
    }
}

impl Op<'_> {
    /// Refuses a heavy writer's entry, if it would take rationed room. `file` is its ledger's [`file`](crate::catalog::Ledger).
    pub(in crate::fs) fn check_fair_share(&self, file: Ino, len: usize) -> Result<()> {
        if self.settings.fair_share.is_none() {
            return Ok(());
        }
        let now = self.call.now;
        let activity = self.fs.activity.lock();
        let unseen = Meter::default();
        let meter = activity.meters.peek(&file).unwrap_or(&unseen);
        let is_quiet = len as u64 <= QUIET_WRITE && meter.demand.at(now) <= QUIET;
        let (is_heavy, light_demand) = (meter.is_heavy(len as u64, now), activity.light_demand.at(now));
        drop(activity);
        let is_flooded = || {
            light_demand > LEAST_FLOOD
                && light_demand > self.fs.bookie.monitor.rationed_room() / PART_OF_RATION
        };
        if is_heavy || !is_quiet && is_flooded() {
            Ok(self.fs.bookie.committer.check_unrationed(len)?)
        } else {
            Ok(())
        }
    }

    /// Refuses a new name in a crowded directory, if only rationed room is left.
    pub(in crate::fs) fn check_fair_share_of_names(&self, dir: Ino) -> Result<()> {
        if self.settings.fair_share.is_none() || !self.fs.bookie.monitor.is_rationing() {
            return Ok(());
        }
        let mut activity = self.fs.activity.lock();
        let (home, is_crowded) = activity.home(dir, self.call.now);
        if is_crowded {
            activity.crowd(home, BIRTH, self.call.now);
            return Err(Refusal::Rationed.into());
        }
        Ok(())
    }

    pub(in crate::fs) fn meter_birth(&self, dir: Ino, ino: Ino) {
        if self.settings.fair_share.is_none() {
            return;
        }
        let now = self.call.now;
        let mut activity = self.fs.activity.lock();
        let (dir, is_suspect) = activity.home(dir, now);
        activity.crowd(dir, BIRTH, now);
        let newcomer = Newcomer { born: now, dir, is_suspect, left_to_add: HEAVY };
        activity.meters.put(ino, Meter { newcomer: Some(newcomer), ..Meter::default() });
    }
}
