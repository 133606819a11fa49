//! The table of setting names: how each is read and shown, and what to say of one that is unknown.

use std::path::PathBuf;
use std::time::Duration;

use super::cluster::{Address, count, volume_name};
use super::value::{flag, ratio, show_ratio, show_size, show_time, size, time, unless};
use super::{
    BadSetting, Compression, FullOn, LogTo, OnDelete, OnOverwrite, OnTruncate, Policy, Settings, WhenFull,
};
use crate::text::MIB;

const GIB: u64 = 1024 * MIB;
const ANY: u64 = 1 << 62;
const TICK: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub struct Key<T> {
    pub name: &'static str,
    scope: Scope,
    set: fn(&mut T, &str) -> Result<(), String>,
    get: fn(&T) -> String,
}

pub type PathKey = Key<Policy>;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scope {
    /// Fixed for the life of a mount.
    Mount,
    Live,
    RuleOnly,
}

macro_rules! keys {
    ($($scope:ident $name:literal $field:ident: $parse:expr, $show:expr;)*) => {
        &[$(Key {
            name: $name,
            scope: Scope::$scope,
            set: |target, value| $parse(value).map(|parsed| target.$field = parsed),
            get: |target| $show(target.$field.to_owned()),
        }),*]
    };
}

const KEYS: &[Key<Settings>] = keys! {
    Mount "ledger-dirs" ledger_dirs: paths, show_paths;
    Mount "index-dir" index_dir: |v| unless("auto", v, path), |v| or("auto", v, show_path);
    Mount "journal-dir" journal_dir: |v| unless("auto", v, path), |v| or("auto", v, show_path);
    Live "capacity" capacity: |v| unless("none", v, |v| size(v, 64 * MIB, ANY)), |v| or("none", v, show_size);
    Live "full-threshold" full_threshold: ratio, show_ratio;
    Live "warn-threshold" warn_threshold: |v| unless("auto", v, ratio), |v| or("auto", v, show_ratio);
    Live "low-water-mark" low_water_mark: |v| unless("auto", v, ratio), |v| or("auto", v, show_ratio);
    Live "clean-threshold" clean_threshold: |v| unless("none", v, ratio), |v| or("none", v, show_ratio);
    Live "when-full" when_full: WhenFull::parse, |v: WhenFull| v.word().into();
    Live "full-on" full_on: FullOn::parse, |v: FullOn| v.word().into();
    Live "min-free" min_free: |v| unless("auto", v, |v| size(v, 0, ANY)), |v| or("auto", v, show_size);
    Mount "reserve" reserve: |v| unless("auto", v, |v| size(v, 0, 16 * GIB)), |v| or("auto", v, show_size);
    Live "check-interval" check_interval: |v| time(v, TICK), show_time;
    Live "sync-interval" sync_interval: |v| time(v, Duration::ZERO), show_time;
    Live "compression" compression: Compression::parse, |v: Compression| v.word().into();
    Live "write-cache" write_cache: |v| size(v, MIB, 64 * GIB), show_size;
    Live "read-cache" read_cache: |v| size(v, MIB, ANY), show_size;
    Mount "journal-size" journal_size:
        |v| unless("auto", v, |v| size(v, 4 * MIB, 16 * GIB)), |v| or("auto", v, show_size);
    Mount "entry-log-size" entry_log_size:
        |v| unless("auto", v, |v| size(v, MIB, 2 * GIB)), |v| or("auto", v, show_size);
    Live "checkpoint-interval" checkpoint_interval: |v| time(v, TICK), show_time;
    Live "gc-interval" gc_interval: |v| time(v, TICK), show_time;
    Live "minor-compaction" minor_compaction: ratio, show_ratio;
    Live "major-compaction" major_compaction: ratio, show_ratio;
    Live "compaction-rate" compaction_rate:
        |v: &str| unless("none", v.trim_end_matches("/s"), |v| size(v, 1024, ANY)), |v| or("none", v, show_size);
    Live "scrub-interval" scrub_interval: age, show_age;
    Live "hide-bookie" hide_bookie: flag, |v: bool| v.to_string();
    Mount "ro" read_only: flag, |v: bool| v.to_string();
    Mount "allow-other" allow_other: flag, |v: bool| v.to_string();
    Mount "log-file" log_to: log_to, show_log_to;
    Mount "cluster" cluster: |v| unless("none", v, Address::parse), |v| or("none", v, show);
    Mount "volume" volume: |v| unless("none", v, volume_name), |v| or("none", v, show);
    Mount "ensemble" ensemble: |v| unless("auto", v, count), |v| or("auto", v, show);
    Mount "write-quorum" write_quorum: |v| unless("auto", v, count), |v| or("auto", v, show);
    Mount "ack-quorum" ack_quorum: |v| unless("auto", v, count), |v| or("auto", v, show);
    Mount "cluster-timeout" cluster_timeout: |v| time(v, Duration::from_secs(1)), show_time;
};

const PATH_KEYS: &[PathKey] = keys! {
    Live "on-truncate" on_truncate: OnTruncate::parse, |v: OnTruncate| v.word().into();
    Live "on-overwrite" on_overwrite: OnOverwrite::parse, |v: OnOverwrite| v.word().into();
    Live "on-delete" on_delete: OnDelete::parse, |v: OnDelete| v.word().into();
    Live "retired-max-age" retired_max_age: age, show_age;
    Live "max-age" max_age: age, show_age;
    Live "min-age" min_age: age, show_age;
    RuleOnly "roll-size" roll_size: |v| unless("none", v, |v| size(v, 1, ANY)), |v| or("none", v, show_size);
    RuleOnly "roll-age" roll_age: age, show_age;
};

/// Other systems' names for our settings: ours, BookKeeper's, RocketMQ's.
const FOREIGN: &[(&str, &[&str], &[&str])] = &[
    ("full-threshold", &["diskUsageThreshold"], &["diskSpaceWarningLevelRatio"]),
    ("warn-threshold", &["diskUsageWarnThreshold"], &["diskMaxUsedSpaceRatio"]),
    ("low-water-mark", &["diskUsageLwmThreshold"], &[]),
    ("clean-threshold", &[], &["diskSpaceCleanForciblyRatio", "cleanFileForciblyEnable"]),
    ("check-interval", &["diskCheckInterval"], &["cleanResourceInterval"]),
    ("when-full", &["readOnlyModeEnabled"], &[]),
    ("full-on", &["readOnlyModeOnAnyDiskFullEnabled"], &[]),
    ("min-free", &["minUsableSizeForHighPriorityWrites"], &[]),
    ("reserve", &["minUsableSizeForEntryLogCreation", "minUsableSizeForIndexFileCreation"], &[]),
    ("ro", &["forceReadOnlyBookie"], &[]),
    ("ledger-dirs", &["ledgerDirectories"], &["storePathCommitLog"]),
    ("journal-dir", &["journalDirectory", "journalDirectories"], &[]),
    ("index-dir", &["indexDirectories"], &[]),
    ("journal-size", &["journalMaxSizeMB"], &[]),
    ("entry-log-size", &["logSizeLimit"], &["mappedFileSizeCommitLog"]),
    (
        "sync-interval",
        &["journalSyncData", "journalMaxGroupWaitMSec"],
        &["flushDiskType", "flushIntervalCommitLog"],
    ),
    ("checkpoint-interval", &["flushInterval"], &[]),
    ("write-cache", &["dbStorage_writeCacheMaxSizeMb"], &[]),
    ("read-cache", &["dbStorage_readAheadCacheMaxSizeMb"], &[]),
    ("gc-interval", &["gcWaitTime", "minorCompactionInterval", "majorCompactionInterval"], &["deleteWhen"]),
    ("minor-compaction", &["minorCompactionThreshold"], &[]),
    ("major-compaction", &["majorCompactionThreshold"], &[]),
    ("compaction-rate", &["compactionRateByBytes", "compactionRateByEntries"], &[]),
    ("cluster", &["metadataServiceUri", "zkServers"], &["namesrvAddr"]),
    ("ensemble", &["ensembleSize"], &[]),
    ("write-quorum", &["writeQuorumSize"], &[]),
    ("ack-quorum", &["ackQuorumSize"], &[]),
    ("retired-max-age", &[], &["fileReservedTime"]),
];

fn or<T>(absent: &str, value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| absent.into(), show)
}

fn show(value: impl ToString) -> String {
    value.to_string()
}

fn age(value: &str) -> Result<Option<Duration>, String> {
    unless("none", value, |value| time(value, TICK))
}

fn show_age(age: Option<Duration>) -> String {
    or("none", age, show_time)
}

fn path(value: &str) -> Result<PathBuf, String> {
    match value.chars().next() {
        Some('/') => Ok(PathBuf::from(value).components().collect()),
        Some('~') => Err("starts with ~, which only a shell expands: write the path in full".into()),
        _ => Err("is not an absolute path such as /var/lib/logs".into()),
    }
}

fn show_path(path: PathBuf) -> String {
    path.to_string_lossy().into_owned()
}

fn paths(value: &str) -> Result<Vec<PathBuf>, String> {
    Ok(unless("auto", value, |value| value.split(':').map(path).collect())?.unwrap_or_default())
}

fn show_paths(paths: Vec<PathBuf>) -> String {
    if paths.is_empty() {
        "auto".into()
    } else {
        paths.into_iter().map(show_path).collect::<Vec<_>>().join(":")
    }
}

fn log_to(value: &str) -> Result<LogTo, String> {
    if value.eq_ignore_ascii_case("syslog") {
        return Ok(LogTo::Syslog);
    }
    Ok(unless("auto", value, path)?.map_or(LogTo::Auto, LogTo::File))
}

fn show_log_to(target: LogTo) -> String {
    match target {
        LogTo::Auto => "auto".into(),
        LogTo::Syslog => "syslog".into(),
        LogTo::File(path) => show_path(path),
    }
}

/// Names match whatever their case, and with `_`, `-` or nothing between the words.
pub fn folded(name: &str) -> String {
    name.chars().filter(|c| !"-_ ".contains(*c)).flat_map(char::to_lowercase).collect()
}

fn find<T>(keys: &'static [Key<T>], name: &str) -> Option<&'static Key<T>> {
    keys.iter().find(|key| folded(key.name) == folded(name))
}

impl<T> Key<T> {
    pub fn apply(&self, target: &mut T, value: &str) -> Result<(), String> {
        (self.set)(target, value.trim()).map_err(|why| format!("{}={value:?} {why}", self.name))
    }
}

pub fn path_key(name: &str) -> Result<&'static PathKey, String> {
    find(PATH_KEYS, name).ok_or_else(|| match find(KEYS, name) {
        Some(key) => format!("{} cannot be set by path: move it above the first [[rule]]", key.name),
        None => unknown(name),
    })
}

fn unknown(name: &str) -> String {
    let wanted = folded(name);
    if wanted == "takeover" {
        return "takeover is for one mount only, so it is no setting; give it with -o".into();
    }
    for (ours, bookkeeper, rocketmq) in FOREIGN {
        for (system, theirs) in [("BookKeeper", bookkeeper), ("RocketMQ", rocketmq)] {
            if let Some(theirs) = theirs.iter().find(|theirs| folded(theirs) == wanted) {
                return format!("{theirs} is {system}'s name; here the setting is {ours}");
            }
        }
    }
    let names = KEYS.iter().map(|key| key.name).chain(PATH_KEYS.iter().map(|key| key.name));
    let likeness = |name: &&str| (strsim::jaro_winkler(&folded(name), &wanted) * 1e6) as u32;
    let nearest = names.max_by_key(likeness).unwrap_or_default();
    format!("there is no setting {name:?}; the nearest is {nearest}")
}

impl Settings {
    pub(super) fn set(&mut self, name: &str, value: &str) -> Result<(), BadSetting> {
        match (find(KEYS, name), find(PATH_KEYS, name)) {
            (Some(key), _) => key.apply(self, value),
            (_, Some(key)) if key.scope == Scope::RuleOnly => Err(format!(
                "{} works only in a [[rule]] of the config file, so that a .gz or a database never rolls",
                key.name
            )),
            (_, Some(key)) => key.apply(&mut self.policy, value),
            _ => Err(unknown(name)),
        }
        .map_err(BadSetting)
    }

    /// Refuses `new` if it differs in a setting that only a new mount can change.
    pub fn may_become(&self, new: &Settings) -> Result<(), BadSetting> {
        match KEYS.iter().find(|key| key.scope == Scope::Mount && (key.get)(self) != (key.get)(new)) {
            Some(key) => Err(BadSetting(format!("{} cannot change while mounted; unmount first", key.name))),
            None => Ok(()),
        }
    }

    /// The settings as a config file, with the defaults that follow another setting worked out.
    pub fn to_toml(&self) -> String {
        fn line(name: &str, value: String) -> String {
            let bare =
                value.parse::<bool>().is_ok() || value.parse::<f64>().is_ok_and(|n| n.to_string() == value);
            format!("{name} = {}\n", if bare { value } else { toml::Value::from(value).to_string() })
        }
        let mut all = self.clone();
        (all.warn_threshold, all.low_water_mark) = (Some(self.warn_threshold()), Some(self.low_water_mark()));
        let mut text: String = KEYS.iter().map(|key| line(key.name, (key.get)(&all))).collect();
        let general = PATH_KEYS.iter().filter(|key| key.scope != Scope::RuleOnly);
        text.extend(general.map(|key| line(key.name, (key.get)(&self.policy))));
        for rule in &self.rules {
            text += &format!("\n[[rule]]\npath = {}\n", toml::Value::from(rule.pattern.as_str()));
            text.extend(rule.values.iter().map(|(key, value)| line(key.name, value.clone())));
        }
        text
    }
}
