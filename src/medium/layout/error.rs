//! Why a directory cannot be a store, or a part of one.

use std::path::{Path, PathBuf};

use super::MAX_LEDGER_DIRS;
use crate::error::Error;
use crate::medium::{Role, cookie};
use crate::text;

#[derive(Debug, thiserror::Error)]
#[error("{} {problem}", text::path(dir))]
struct WrongDirectory {
    dir: PathBuf,
    problem: Problem,
}

/// Each message goes on from the directory's path.
#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error("holds no bookiefs store; check the path")]
    NoStore,
    #[error("holds no bookiefs store; check the path, or give `check` its directories with -o")]
    NothingToSalvage,
    #[error("is a store's {} directory; name the store itself", .0.word())]
    IsMember(Role),
    #[error("has lost the name of its volume; give it with -o cluster=...,volume=...")]
    VolumeForgotten,
    #[error("belongs to the volume {name} on {cluster}; for anything else, name a new directory")]
    OtherVolume { name: String, cluster: String },
    #[error("holds a local store; a volume needs a new or empty directory")]
    IsLocal,
    #[error("is not this store's journal; move {} there first", text::path(.0))]
    JournalIsElsewhere(PathBuf),
    #[error(
        "already holds something else: logs that this store does not list; name a new or empty directory"
    )]
    HoldsOtherLogs,
    #[error("already holds something else ({}); name a new or empty directory", text::path(.0))]
    HoldsOther(PathBuf),
    #[error("holds a store that is no backup; name a new or empty directory")]
    NoBackup,
    #[error(
        "holds the backup of another store, or of the one that this was restored from; give each store a directory of its own"
    )]
    OtherBackup,
    #[error(
        "is one more than the {MAX_LEDGER_DIRS} ledger directories allowed, counting removed ones; name one of those"
    )]
    TooMany,
    #[error("overlaps another of the store's directories; give each its own")]
    Overlaps,
    #[error("is within {}, which belongs to a store or a backup; name a directory outside that", text::path(.0))]
    IsWithin(PathBuf),
    #[error(
        "should be this store's {} directory but is empty or has no {}; mount its disk, name its new path \
         with -o, or if it is lost for good, restore a backup or run `bookiefs check --repair [--from BACKUP]`",
        .0.word(),
        cookie::NAME
    )]
    Emptied(Role),
    #[error("is not this store's {} directory; put the right one there", .0.word())]
    Foreign(Role),
}

impl Problem {
    pub fn at(self, dir: &Path) -> Error {
        Error::unusable(WrongDirectory { dir: dir.into(), problem: self })
    }
}
