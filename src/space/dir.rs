//! One directory's usage and condition.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::reason::{Shortage, ThresholdMet};
use crate::config::Settings;
use crate::medium::{Reading, Role};
use crate::text::{self, MIB};

/// A new entry log, a catalog snapshot and sled's files each need an inode.
const MIN_FREE_INODES: u64 = 8;

/// The room of a device that reports no size, as ramfs and some network filesystems do.
const UNLIMITED: u64 = 1 << 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Condition {
    Ok,
    Warn,
    Full,
    Failed,
}

impl Condition {
    pub const ALL: [Condition; 4] = [Condition::Ok, Condition::Warn, Condition::Full, Condition::Failed];

    pub fn takes_appends(self) -> bool {
        matches!(self, Condition::Ok | Condition::Warn)
    }

    pub fn word(self) -> &'static str {
        match self {
            Condition::Ok => "ok",
            Condition::Warn => "warn",
            Condition::Full => "full",
            Condition::Failed => "failed",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Dir {
    pub reading: Reading,
    /// The bytes of the entry logs in it.
    pub logs: u64,
    /// What the catalog takes, if it is here.
    pub catalog: u64,
    /// What the in-place files take. They count against the capacity of the first ledger directory.
    pub in_place: u64,
    pub condition: Condition,
    /// Set from when it met the threshold until it is below the low-water mark, to the cost of the
    /// write that did not fit. This is all that a directory remembers.
    turned_away: Option<u64>,
}

/// What a usage is a share of.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Limit {
    Device,
    /// The `capacity` setting.
    Capacity,
}

impl Limit {
    pub fn word(self) -> &'static str {
        match self {
            Limit::Device => "device",
            Limit::Capacity => "capacity",
        }
    }
}

/// Bytes in use, out of a total.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Share {
    pub used: u64,
    pub total: u64,
    pub limit: Limit,
}

impl Share {
    pub fn usage(self) -> f64 {
        if self.total == 0 { 0.0 } else { self.used as f64 / self.total as f64 }
    }

    fn at(self, ratio: f64) -> u64 {
        (self.total as f64 * ratio) as u64
    }

    /// Stops a little short, for what is not counted byte by byte: the index and the log file.
    fn room(self, threshold: f64) -> u64 {
        self.at(threshold).saturating_sub(self.used + (self.total / 256).min(16 * MIB))
    }
}

impl Dir {
    pub(super) fn new(reading: Reading) -> Dir {
        Dir { reading, logs: 0, catalog: 0, in_place: 0, condition: Condition::Ok, turned_away: None }
    }

    /// The same directory, as a later reading shows it.
    pub(super) fn with(self, reading: Reading) -> Dir {
        Dir { reading, ..self }
    }

    /// What counts against `capacity`.
    fn held(&self) -> u64 {
        self.logs + self.catalog + self.in_place
    }

    fn device(&self) -> Share {
        Share { used: self.reading.used, total: self.reading.total(), limit: Limit::Device }
    }

    /// The limits that apply: the device's size if it has one, and for a ledger directory `capacity`.
    pub fn shares(&self, settings: &Settings) -> impl Iterator<Item = Share> {
        let device = (self.reading.total() > 0).then(|| self.device());
        let capacity = match (self.reading.role, settings.capacity) {
            (Role::Ledger, Some(total)) => Some(Share { used: self.held(), total, limit: Limit::Capacity }),
            _ => None,
        };
        device.into_iter().chain(capacity)
    }

    /// The device or the capacity, whichever is used more.
    pub fn share(&self, settings: &Settings) -> Share {
        self.shares(settings).max_by(|a, b| a.usage().total_cmp(&b.usage())).unwrap_or(self.device())
    }

    /// The bytes that can be added without passing `full-threshold`.
    pub fn room(&self, settings: &Settings) -> u64 {
        self.shares(settings).map(|share| share.room(settings.full_threshold)).min().unwrap_or(UNLIMITED)
    }

    /// As [`Dir::room`], once another directory has freed so many bytes of the device.
    pub(super) fn room_after_freeing(&self, bytes: u64, settings: &Settings) -> u64 {
        let mut later = self.clone();
        let freed = bytes.min(self.reading.used);
        later.reading.used -= freed;
        later.reading.available += freed;
        later.room(settings)
    }

    /// As [`Dir::room`], without the part that `fair-share` rations. That is a share of all that the store can have here.
    pub fn unrationed_room(&self, settings: &Settings) -> u64 {
        self.without_ration(self.room(settings), settings)
    }

    pub(super) fn without_ration(&self, room: u64, settings: &Settings) -> u64 {
        let all = room + self.held();
        room.saturating_sub((all as f64 * settings.fair_share.unwrap_or(0.0)) as u64)
    }

    pub(super) fn device_room(&self, settings: &Settings) -> u64 {
        if self.reading.total() == 0 { UNLIMITED } else { self.device().room(settings.full_threshold) }
    }

    /// The bytes to free to come down to `ratio`.
    pub fn excess(&self, settings: &Settings, ratio: f64) -> u64 {
        self.shares(settings).map(|share| share.used.saturating_sub(share.at(ratio))).max().unwrap_or(0)
    }

    /// What a new file could take, whatever the thresholds.
    pub fn available(&self) -> u64 {
        if self.reading.fault.is_some() || self.reading.free_inodes == Some(0) {
            0
        } else if self.reading.total() == 0 {
            UNLIMITED
        } else {
            self.reading.available
        }
    }

    pub fn takes_appends(&self) -> bool {
        self.condition.takes_appends()
    }

    /// Whether the medium is out of reach. If its writes stall for lack of space, it counts as full instead.
    pub(super) fn is_cut_off(&self) -> bool {
        self.reading.outage.is_some() && self.reading.full.is_none()
    }

    fn lacks_inodes(&self) -> bool {
        self.reading.free_inodes.is_some_and(|free| free < MIN_FREE_INODES)
    }

    pub(super) fn turn_away(&mut self, cost: u64) {
        self.turned_away.get_or_insert(cost);
    }

    /// `scratch` is what a compaction has borrowed. `has_failed` says that the store's failure was here.
    pub(super) fn update_condition(&mut self, settings: &Settings, scratch: u64, has_failed: bool) {
        let usage = self.share(settings).usage();
        let room = self.room(settings);
        if self.excess(settings, settings.full_threshold) > scratch {
            self.turn_away(0);
        }
        if self.turned_away.is_some_and(|cost| usage < settings.low_water_mark() && room >= cost) {
            self.turned_away = None;
        }
        self.condition = if has_failed || self.reading.fault.is_some() || self.is_cut_off() {
            Condition::Failed
        } else if self.reading.role == Role::Journal {
            // The journal is allocated in full, so only its failure counts.
            Condition::Ok
        } else if self.turned_away.is_some() || self.lacks_inodes() || self.reading.full.is_some() {
            Condition::Full
        } else if usage > settings.warn_threshold() {
            Condition::Warn
        } else {
            Condition::Ok
        };
    }

    pub fn summary(&self, settings: &Settings) -> String {
        let title = self.reading.title();
        let usage = text::percent(self.share(settings).usage());
        match self.condition {
            Condition::Ok => format!("{title} is ok at {usage}"),
            Condition::Warn => format!("{title} is above warn-threshold, at {usage}"),
            Condition::Full => format!("{title} is full at {usage}"),
            Condition::Failed if self.is_cut_off() => format!("{title} cannot be written from here"),
            Condition::Failed => format!("{title} has failed"),
        }
    }

    /// Why the directory is full. Its condition must say that it is.
    pub(super) fn shortage(&self, settings: &Settings) -> Shortage {
        if let Some(full) = &self.reading.full {
            return Shortage::Medium(full.clone());
        }
        let Some(cost) = self.turned_away else {
            return Shortage::NoInodes(Arc::new(self.reading.clone()));
        };
        let above_low_water = self.excess(settings, settings.low_water_mark());
        let lacking_for_write = cost.saturating_sub(self.room(settings));
        Shortage::Threshold(Arc::new(ThresholdMet {
            reading: self.reading.clone(),
            share: self.share(settings),
            to_free: above_low_water.max(lacking_for_write) + 1,
            full_threshold: settings.full_threshold,
            low_water_mark: settings.low_water_mark(),
        }))
    }
}

/// Adds up `each` over directories, where those on one device count for at most its `limit` together.
pub fn sum_by_device<'a>(
    dirs: impl Iterator<Item = &'a Dir>,
    each: impl Fn(&Dir) -> u64,
    limit: impl Fn(&Dir) -> u64,
) -> u64 {
    let mut devices = BTreeMap::<u64, u64>::new();
    for dir in dirs {
        let sum = devices.entry(dir.reading.device).or_default();
        *sum = sum.saturating_add(each(dir)).min(limit(dir));
    }
    devices.into_values().fold(0, u64::saturating_add)
}
