//! The table of settings: each one's name, when it can change, and how it is read and shown.

use std::time::Duration;

use super::cluster::{Address, bookie_count, volume_name};
use super::suggest::explain_unknown;
use super::value::{
    flag, label, log_to, optional, path, paths, rate, ratio, show, show_log_to, show_optional, show_path,
    show_paths, show_ratio, show_size, size, time,
};
use super::{
    BadSetting, Compression, FullOn, OnDelete, OnOverwrite, OnTruncate, OverQuota, Policy, RollTo, Settings,
    WhenFull, show_time,
};
use crate::text::{KIB, MIB};

const GIB: u64 = 1024 * MIB;
/// The upper limit of a size that needs none. It leaves room to add sizes without overflow.
const MAX_SIZE: u64 = 1 << 62;
const MIN_INTERVAL: Duration = Duration::from_millis(10);

/// One setting, which is a field of `T`.
#[derive(Debug)]
pub struct Key<T> {
    pub name: &'static str,
    pub scope: Scope,
    /// A value that is no path may then be the secret itself, so no message repeats it.
    is_path_of_secret: bool,
    set: fn(&mut T, &str) -> Result<(), String>,
    get: fn(&T) -> String,
}

/// A setting that can differ by path.
pub type PathKey = Key<Policy>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    /// It is fixed for the life of a mount.
    Mount,
    /// It can change while mounted.
    Live,
    /// It can change while mounted, and only a `[[rule]]` can set it.
    RuleOnly,
    /// As `RuleOnly`, and it belongs to the groups that its rule makes, and not to each path in them.
    Group,
}

/// A [`Key`] from its scope, name, field, parser and printer. `field or "word"` is for an `Option`,
/// whose `None` is written as that word.
macro_rules! key {
    ($scope:ident, $name:literal, $($field:ident).+ or $absent:literal, $parse:expr, $show:expr) => {
        key!($scope, $name, $($field).+, |text| optional($absent, text, $parse), |value| show_optional(
            $absent, value, $show
        ))
    };
    ($scope:ident, $name:literal, $($field:ident).+, $parse:expr, $show:expr) => {
        Key {
            name: $name,
            scope: Scope::$scope,
            is_path_of_secret: false,
            set: |target, text| {
                target.$($field).+ = $parse(text)?;
                Ok(())
            },
            get: |target| $show(target.$($field).+.to_owned()),
        }
    };
}

pub const KEYS: &[Key<Settings>] = &[
    key!(Mount, "ledger-dirs", ledger_dirs, paths, show_paths),
    key!(Mount, "index-dir", index_dir or "auto", path, show_path),
    key!(Mount, "journal-dir", journal_dir or "auto", path, show_path),
    key!(Live, "capacity", capacity or "none", |text| size(text, 64 * MIB, MAX_SIZE), show_size),
    key!(Live, "full-threshold", full_threshold, ratio, show_ratio),
    key!(Live, "warn-threshold", warn_threshold or "auto", ratio, show_ratio),
    key!(Live, "low-water-mark", low_water_mark or "auto", ratio, show_ratio),
    key!(Live, "clean-threshold", clean_threshold or "none", ratio, show_ratio),
    key!(Live, "fair-share", fair_share or "none", ratio, show_ratio),
    key!(Live, "when-full", when_full, WhenFull::parse, show),
    key!(Live, "full-on", full_on, FullOn::parse, show),
    key!(Live, "min-free", min_free or "auto", |text| size(text, 0, MAX_SIZE), show_size),
    key!(Mount, "reserve", reserve or "auto", |text| size(text, 0, 16 * GIB), show_size),
    key!(Live, "check-interval", check_interval, interval, show_time),
    key!(Live, "sync-interval", sync_interval, |text| time(text, Duration::ZERO), show_time),
    key!(Live, "compression", compression, Compression::parse, show),
    key!(Live, "write-cache", write_cache, |text| size(text, MIB, 64 * GIB), show_size),
    key!(Live, "read-cache", read_cache, |text| size(text, MIB, MAX_SIZE), show_size),
    key!(Mount, "journal-size", journal_size or "auto", |text| size(text, 4 * MIB, 16 * GIB), show_size),
    key!(Mount, "entry-log-size", entry_log_size or "auto", |text| size(text, MIB, 2 * GIB), show_size),
    key!(Live, "checkpoint-interval", checkpoint_interval, interval, show_time),
    key!(Live, "gc-interval", gc_interval, interval, show_time),
    key!(Live, "minor-compaction", minor_compaction, ratio, show_ratio),
    key!(Live, "major-compaction", major_compaction, ratio, show_ratio),
    key!(Live, "compaction-rate", compaction_rate or "none", |text| rate(text, 1024, MAX_SIZE), show_size),
    key!(Live, "scrub-interval", scrub_interval or "none", interval, show_time),
    key!(Live, "history-max-age", history_max_age, at_least_a_second, show_time),
    key!(Live, "history-max-size", history_max_size or "auto", |text| size(text, 64 * KIB, MAX_SIZE), show_size),
    key!(Live, "attest-interval", attest_interval or "none", at_least_a_second, show_time),
    key!(Live, "hang-timeout", hang_timeout or "none", |text| time(text, Duration::from_secs(2)), show_time),
    key!(Live, "max-files-per-user", max_files_per_user or "none", count, show),
    key!(Live, "hide-bookie", hide_bookie, flag, show),
    key!(Live, "metrics-label", metrics_label or "none", label, show),
    key!(Mount, "ro", read_only, flag, show),
    key!(Mount, "allow-other", allow_other, flag, show),
    key!(Mount, "log-file", log_to, log_to, show_log_to),
    key!(Mount, "cluster", cluster or "none", Address::parse, show),
    key!(Mount, "volume", volume or "none", volume_name, show),
    key!(Mount, "ensemble", ensemble or "auto", bookie_count, show),
    key!(Mount, "write-quorum", write_quorum or "auto", bookie_count, show),
    key!(Mount, "ack-quorum", ack_quorum or "auto", bookie_count, show),
    key!(Mount, "cluster-timeout", cluster_timeout, at_least_a_second, show_time),
    key!(Mount, "tls-ca", security.tls_ca or "none", path, show_path),
    key!(Mount, "tls-cert", security.tls_cert or "none", path, show_path),
    path_of_secret(key!(Mount, "tls-key", security.tls_key or "none", path, show_path)),
    path_of_secret(key!(Mount, "zk-credentials", security.zk_credentials or "none", path, show_path)),
];

pub const PATH_KEYS: &[PathKey] = &[
    key!(Live, "on-truncate", on_truncate, OnTruncate::parse, show),
    key!(Live, "on-overwrite", on_overwrite, OnOverwrite::parse, show),
    key!(Live, "on-delete", on_delete, OnDelete::parse, show),
    key!(Live, "retired-max-age", retired_max_age or "none", interval, show_time),
    key!(Live, "max-age", max_age or "none", interval, show_time),
    key!(Live, "min-age", min_age or "none", interval, show_time),
    key!(Live, "keep-adopted", keep_adopted, flag, show),
    key!(RuleOnly, "in-place", in_place, flag, show),
    key!(RuleOnly, "roll-size", roll_size or "none", |text| size(text, 1, MAX_SIZE), show_size),
    key!(RuleOnly, "roll-age", roll_age or "none", interval, show_time),
    key!(RuleOnly, "roll-to", roll_to, RollTo::parse, show),
    key!(RuleOnly, "roll-keep", roll_keep or "none", parts_to_keep, show),
    key!(Group, "quota", quota or "none", |text| size(text, KIB, MAX_SIZE), show_size),
    key!(Group, "over-quota", over_quota, OverQuota::parse, show),
];

const fn path_of_secret(key: Key<Settings>) -> Key<Settings> {
    Key { is_path_of_secret: true, ..key }
}

fn count(text: &str) -> Result<u64, String> {
    text.replace('_', "").parse().map_err(|_| "is not a count; write a whole number such as 100000".into())
}

fn parts_to_keep(text: &str) -> Result<u64, String> {
    match text.parse() {
        Ok(0) => Err("would delete each part as it rolls; write 1 or more".into()),
        Ok(parts) => Ok(parts),
        Err(_) => Err("is not a number of parts; write a whole number such as 10".into()),
    }
}

fn interval(text: &str) -> Result<Duration, String> {
    time(text, MIN_INTERVAL)
}

fn at_least_a_second(text: &str) -> Result<Duration, String> {
    time(text, Duration::from_secs(1))
}

/// Names match whatever their case, and with `_`, `-` or nothing between the words.
pub fn normalize(name: &str) -> String {
    name.chars().filter(|c| !"-_ ".contains(*c)).flat_map(char::to_lowercase).collect()
}

fn find<T>(keys: &'static [Key<T>], name: &str) -> Option<&'static Key<T>> {
    keys.iter().find(|key| normalize(key.name) == normalize(name))
}

impl<T> Key<T> {
    pub fn apply(&self, target: &mut T, value: &str) -> Result<(), String> {
        (self.set)(target, value.trim()).map_err(|why| {
            if self.is_path_of_secret {
                format!("{} takes the absolute path of a file, and never the secret itself", self.name)
            } else {
                format!("{}={value:?} {why}", self.name)
            }
        })
    }

    /// The setting's value in `target`, in a form that [`Key::apply`] reads back.
    pub fn value_in(&self, target: &T) -> String {
        (self.get)(target)
    }
}

/// The setting of this name, if a `[[rule]]` can set it.
pub fn path_key(name: &str) -> Result<&'static PathKey, String> {
    if let Some(key) = find(KEYS, name) {
        return Err(format!("{} cannot be set by path: move it above the first [[rule]]", key.name));
    }
    find(PATH_KEYS, name).ok_or_else(|| explain_unknown(name))
}

impl Settings {
    pub(super) fn set(&mut self, name: &str, value: &str) -> Result<(), BadSetting> {
        if let Some(key) = find(KEYS, name) {
            return key.apply(self, value).map_err(BadSetting);
        }
        let key = find(PATH_KEYS, name).ok_or_else(|| BadSetting(explain_unknown(name)))?;
        if key.scope == Scope::RuleOnly {
            let reason =
                if key.name == "in-place" { "logs stay ledgers" } else { "a .gz or a database never rolls" };
            return Err(BadSetting(format!(
                "{} works only in a [[rule]] of the config file, so that {reason}",
                key.name
            )));
        }
        if key.scope == Scope::Group {
            return Err(BadSetting(format!(
                "{} works only in a [[rule]] of the config file, whose path says what it limits; for the whole \
                 store, set capacity",
                key.name
            )));
        }
        key.apply(&mut self.policy, value).map_err(BadSetting)
    }

    /// Refuses `new` if it differs in a setting that only a new mount can change.
    pub fn may_become(&self, new: &Settings) -> Result<(), BadSetting> {
        for key in KEYS {
            if key.scope == Scope::Mount && key.value_in(self) != key.value_in(new) {
                return Err(BadSetting(format!("{} cannot change while mounted; unmount first", key.name)));
            }
        }
        Ok(())
    }
}
