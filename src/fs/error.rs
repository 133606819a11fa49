//! Why a call on the filesystem did not go through.

use std::sync::Arc;
use std::time::Duration;

use crate::bookie::{Denied, ReadError};
use crate::catalog::{LedgerState, MAX_HOLES};
use crate::config::show_time;
use crate::error::Reason;
use crate::ids::EntryId;
use crate::space::Refusal;
use crate::text;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The way out for a file that its program rewrites. A ledger never turns into one that allows that.
pub(super) const MAKE_IT_IN_PLACE: &str =
    "give its path a rule with in-place = true, and replace the file with a copy of it";

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no such file")]
    NotFound,
    /// The inode is gone, though the kernel still has a name for it.
    #[error("the file has been deleted")]
    Stale,
    #[error("the name is taken")]
    Exists,
    #[error("it is not a directory")]
    NotDirectory,
    #[error("it is a directory")]
    IsDirectory,
    #[error("the directory is not empty")]
    NotEmpty,
    #[error("a name can have 255 bytes at most")]
    NameTooLong,
    #[error("the handle is not open")]
    BadHandle,
    #[error("there is no more data")]
    NoMoreData,
    #[error("there is no such extended attribute")]
    NoSuchXattr,
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    Forbidden(#[from] Forbidden),
    #[error(transparent)]
    Limit(#[from] Limit),
    #[error(transparent)]
    Unsupported(#[from] Unsupported),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("stored data is damaged or could not be written; see .bookie/events")]
    Io,
    /// Not an answer: nothing was changed, and [`super::Fs::until_done`] tries again.
    #[error("waiting for a checkpoint")]
    Wait,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Limit {
    #[error("a file can have 2^63 - 1 bytes at most")]
    FileSize,
    #[error("an in-place file cannot be larger than the filesystem that STORE is on allows")]
    InPlaceSize,
    #[error("a file can have {0} names at most")]
    Links(u32),
    #[error("one file's extended attributes and ACLs can have {} together; remove some", text::size(*.0))]
    Xattrs(u64),
    #[error("a user can own {0} files, retired ones included; delete some, or raise max-files-per-user")]
    Files(u64),
    #[error("{} holds {} of its quota={}; {}", text::escape(.group), text::size(*.used), text::size(*.quota), way_out(*.keeping))]
    Quota { group: Arc<[u8]>, quota: u64, used: u64, keeping: Keeping },
    #[error(
        "a directory with over {0} names below it cannot be renamed where quotas apply; `mv` copies it instead"
    )]
    NamesMoved(usize),
    #[error("too many files are open on this mount; close some")]
    Handles,
    #[error("a user can have {0} files open on this mount; close some")]
    HandlesOfUser(usize),
    #[error("a user can have {count} reports open, with {} of text; close some", text::size(*.bytes))]
    Reports { count: usize, bytes: u64 },
}

/// Why a group cannot make room.
#[derive(Clone, Copy, Debug, Default)]
pub enum Keeping {
    NoRing,
    /// What it was asked to take is more than its quota.
    TooLarge,
    #[default]
    NoParts,
    MinAge,
    Move,
}

fn way_out(keeping: Keeping) -> &'static str {
    match keeping {
        Keeping::TooLarge => "this alone is more than that; raise the quota",
        Keeping::NoRing => "delete some of its files, retired ones too, or raise the quota",
        Keeping::NoParts => {
            "too little can be dropped, since only rolled, retired and rotated parts are; delete some of its other \
             files, or raise the quota"
        }
        Keeping::MinAge => "min-age protects its oldest parts from being dropped; raise the quota",
        Keeping::Move => "nothing is dropped for a rename or a link; copy the file instead",
    }
}

/// What other filesystems can do, and this one cannot.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Unsupported {
    #[error("the names of extended attributes start with user., trusted. or security.")]
    Namespace,
    #[error("the mount is nosuid, so file capabilities would do nothing; keep the program elsewhere")]
    Capability,
    #[error(
        "an older bookiefs made this mount, so the kernel would not enforce ACLs on it; unmount, then mount again"
    )]
    AclsUntilRemount,
    #[error(
        "a ledger takes fallocate only with KEEP_SIZE, and no holes are punched in it; have the program just write, \
         or if the file is no log, {MAKE_IT_IN_PLACE}"
    )]
    Allocation,
    #[error("the filesystem that STORE is on cannot do that to an in-place file")]
    ByStoreFilesystem,
    #[error("there is no O_TMPFILE; create a file and unlink it")]
    TemporaryFile,
}

/// A request that makes no sense.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Invalid {
    #[error("it is not a regular file")]
    NotRegularFile,
    #[error("it is an in-place file, and this needs a ledger; use it as any plain file")]
    InPlace,
    #[error("that is no ACL")]
    Acl,
    #[error("a directory cannot move into itself")]
    MoveIntoItself,
    #[error("names cannot be exchanged or whited out; rename one at a time")]
    RenameFlags,
    #[error("a reason has 1 to {longest} bytes")]
    Reason { longest: usize },
    #[error("the file is not open for reading")]
    NotOpenForReading,
    #[error(
        "a log's path can have {longest} bytes, counted from the root of the mount; read the file itself"
    )]
    LogPath { longest: usize },
    #[error("you may not search its directory")]
    NotSearchable,
    #[error("you may not list it")]
    NotListable,
    #[error("you may not read that part")]
    PrivatePart,
    #[error("it has no part that you may read")]
    NoReadablePart,
    #[error("that cannot be asked of a part")]
    NotForParts,
    #[error("a cursor's name has 1 to {longest} bytes, and no NUL")]
    CursorName { longest: usize },
    #[error("the file has no cursor {name:?} of uid {uid}; `read --cursor` makes one")]
    NoSuchCursor { name: String, uid: u32 },
    #[error("entry {entry} is not there yet; the next to be confirmed is {first_unconfirmed}")]
    Unconfirmed { entry: EntryId, first_unconfirmed: EntryId },
    #[error("a cursor can leave {MAX_HOLES} holes at most; acknowledge entry {first} first")]
    TooManyHoles { first: EntryId },
    /// A line that was written to `control`.
    #[error("{0}")]
    Command(Reason),
}

/// A rule of this filesystem that the call would break. Each says the way out, if there is one.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Forbidden {
    #[error(
        "offset {offset} is before the end ({size}), and a ledger's bytes never change; {MAKE_IT_IN_PLACE}"
    )]
    Overwrite { offset: u64, size: u64 },
    /// An overwrite that would do no harm at the end instead.
    #[error(
        "it writes lines from offset 0, and a ledger's {size} bytes never change; if this is a log, open it with \
         O_APPEND, or set on-overwrite=append; if it is not, {MAKE_IT_IN_PLACE}"
    )]
    StartOver { size: u64 },
    #[error(
        "that would erase a ledger; append with >>, or set on-truncate=retire to keep the old content in .bookie/retired/"
    )]
    Erase,
    #[error(
        "a ledger's bytes never change, so only truncating to 0 can work, with on-truncate=retire; if the file is no \
         log, {MAKE_IT_IN_PLACE}"
    )]
    Shrink,
    #[error("the ledger is {0}, which is final; write to a new file")]
    ResizeFinal(LedgerState),
    #[error("the ledger is sealed, which is final; write to a new file, or `bookiefs retire` this one")]
    WriteSealed,
    #[error("the ledger is retired or rolled, which is final; copy it to change it")]
    WriteRetired,
    #[error("a retired ledger stays in .bookie/retired/; copy it instead")]
    MoveRetired,
    #[error("the ledger is retired already")]
    AlreadyRetired,
    #[error("this handle was fenced; open the file again")]
    Fenced,
    #[error(
        "min-age={} protects it for another {}; root can lift that with `bookiefs unprotect`",
        show_time(*.min_age),
        text::duration(*.left)
    )]
    TooYoung { min_age: Duration, left: Duration },
    #[error("only the file's owner and root may do that")]
    NotOwner,
    #[error("only root and the mounting user may do that")]
    NotOperator,
    #[error("its gaps add up to over {}, too many zeros to hash; retire it instead", text::size(*.limit))]
    TooManyZeros { limit: u64 },
    #[error("a cursor belongs to its user; the file's owner and root can only remove it")]
    OthersCursor,
    #[error("{limit} cursors are all that {scope}; remove one with `bookiefs cursor --remove`")]
    TooManyCursors { limit: usize, scope: CursorScope },
    #[error(".bookie belongs to bookiefs; use another name")]
    ReservedName,
    #[error("its files only report; commands go to .bookie/control")]
    ChangeReport,
    #[error(
        "min-age applies there, and cannot protect an in-place file; add min-age = \"none\" to the rule with in-place, \
         or use another path"
    )]
    InPlaceUnderMinAge,
}

/// What a limit on the number of cursors applies to.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum CursorScope {
    #[error("a user can have on one file")]
    UserAndFile,
    #[error("a file can have")]
    File,
    #[error("a user can have")]
    User,
}

impl From<Denied> for Error {
    fn from(denied: Denied) -> Error {
        match denied {
            Denied::Wait => Error::Wait,
            Denied::Refused(refusal) => Error::Refused(refusal),
        }
    }
}

impl From<ReadError> for Error {
    fn from(error: ReadError) -> Error {
        match error {
            ReadError::Deleted => Error::Stale,
            ReadError::Damaged { .. } | ReadError::WouldWait => Error::Io,
        }
    }
}
