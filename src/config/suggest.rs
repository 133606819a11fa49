//! What to say about a setting's name that is unknown: which of ours was probably meant.

use super::keys::{KEYS, PATH_KEYS, normalize};

/// BookKeeper's names for our settings, each with our name.
const BOOKKEEPER: &[(&str, &str)] = &[
    ("diskUsageThreshold", "full-threshold"),
    ("diskUsageWarnThreshold", "warn-threshold"),
    ("diskUsageLwmThreshold", "low-water-mark"),
    ("diskCheckInterval", "check-interval"),
    ("readOnlyModeEnabled", "when-full"),
    ("readOnlyModeOnAnyDiskFullEnabled", "full-on"),
    ("minUsableSizeForHighPriorityWrites", "min-free"),
    ("minUsableSizeForEntryLogCreation", "reserve"),
    ("minUsableSizeForIndexFileCreation", "reserve"),
    ("forceReadOnlyBookie", "ro"),
    ("ledgerDirectories", "ledger-dirs"),
    ("journalDirectory", "journal-dir"),
    ("journalDirectories", "journal-dir"),
    ("indexDirectories", "index-dir"),
    ("journalMaxSizeMB", "journal-size"),
    ("logSizeLimit", "entry-log-size"),
    ("journalSyncData", "sync-interval"),
    ("journalMaxGroupWaitMSec", "sync-interval"),
    ("flushInterval", "checkpoint-interval"),
    ("dbStorage_writeCacheMaxSizeMb", "write-cache"),
    ("dbStorage_readAheadCacheMaxSizeMb", "read-cache"),
    ("gcWaitTime", "gc-interval"),
    ("minorCompactionInterval", "gc-interval"),
    ("majorCompactionInterval", "gc-interval"),
    ("minorCompactionThreshold", "minor-compaction"),
    ("majorCompactionThreshold", "major-compaction"),
    ("compactionRateByBytes", "compaction-rate"),
    ("compactionRateByEntries", "compaction-rate"),
    ("metadataServiceUri", "cluster"),
    ("zkServers", "cluster"),
    ("ensembleSize", "ensemble"),
    ("writeQuorumSize", "write-quorum"),
    ("ackQuorumSize", "ack-quorum"),
];

/// The same for RocketMQ.
const ROCKETMQ: &[(&str, &str)] = &[
    ("diskSpaceWarningLevelRatio", "full-threshold"),
    ("diskMaxUsedSpaceRatio", "warn-threshold"),
    ("diskSpaceCleanForciblyRatio", "clean-threshold"),
    ("cleanFileForciblyEnable", "clean-threshold"),
    ("cleanResourceInterval", "check-interval"),
    ("storePathCommitLog", "ledger-dirs"),
    ("mappedFileSizeCommitLog", "entry-log-size"),
    ("flushDiskType", "sync-interval"),
    ("flushIntervalCommitLog", "sync-interval"),
    ("deleteWhen", "gc-interval"),
    ("namesrvAddr", "cluster"),
    ("fileReservedTime", "retired-max-age"),
];

pub fn explain_unknown(name: &str) -> String {
    let wanted = normalize(name);
    if wanted == "takeover" {
        return "takeover is for one mount only, so it is no setting; give it with -o".into();
    }
    if wanted == "remount" {
        return "there is no remount; write `set KEY VALUE` or `read-only on` to .bookie/control".into();
    }
    for (system, names) in [("BookKeeper", BOOKKEEPER), ("RocketMQ", ROCKETMQ)] {
        if let Some((theirs, ours)) = names.iter().find(|(theirs, _)| normalize(theirs) == wanted) {
            return format!("{theirs} is {system}'s name; here the setting is {ours}");
        }
    }
    match nearest(&wanted) {
        Some(nearest) => format!("there is no setting {name:?}; the nearest is {nearest}"),
        None => format!("there is no setting {name:?}; docs/settings.md lists them, as does .bookie/config"),
    }
}

/// The setting of which `wanted` is a slip of the keyboard, or else the only one that it is the start of.
fn nearest(wanted: &str) -> Option<&'static str> {
    if wanted == "readonly" {
        return Some("ro");
    }
    let names = || KEYS.iter().map(|key| key.name).chain(PATH_KEYS.iter().map(|key| key.name));
    let slips = |name: &str| strsim::damerau_levenshtein(&normalize(name), wanted);
    let is_near = |name: &&str| slips(name) <= (normalize(name).len() / 4).min(2);
    let longer: Vec<_> = names().filter(|name| normalize(name).starts_with(wanted)).collect();
    let completed = match longer[..] {
        [only] if wanted.len() >= 4 => Some(only),
        _ => None,
    };
    names().filter(is_near).min_by_key(|name| slips(name)).or(completed)
}
