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
    for (system, names) in [("BookKeeper", BOOKKEEPER), ("RocketMQ", ROCKETMQ)] {
        if let Some((theirs, ours)) = names.iter().find(|(theirs, _)| normalize(theirs) == wanted) {
            return format!("{theirs} is {system}'s name; here the setting is {ours}");
        }
    }
    let our_names = KEYS.iter().map(|key| key.name).chain(PATH_KEYS.iter().map(|key| key.name));
    let similarity = |ours: &str| strsim::jaro_winkler(&normalize(ours), &wanted);
    let nearest = our_names.max_by(|a, b| similarity(a).total_cmp(&similarity(b))).unwrap_or_default();
    format!("there is no setting {name:?}; the nearest is {nearest}")
}
