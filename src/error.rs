//! What can go wrong with a store. Decisions read the types; only `Display` makes a sentence, which
//! names the thing, the cause and the way out.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use crate::format::Unsupported;
use crate::text;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error of the layer that refuses. This module lies below them all, so it cannot name their types.
pub type Reason = Arc<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {location}: {cause}")]
    Io { action: Action, location: Location, cause: Arc<io::Error> },
    #[error(
        "{location} is damaged: {damage}; restore it with `bookiefs heal MOUNT --from BACKUP`, or without a backup `bookiefs check --repair` salvages the rest"
    )]
    Damaged { location: Location, damage: Damage },
    /// The host that writes the store has deleted a segment that this one was about to read.
    #[error("{0} has been deleted by the volume's holder")]
    Deleted(Location),
    /// The store is not ours to use as it stands.
    #[error("{0}")]
    Unusable(Reason),
    /// The cluster does not answer.
    #[error("{0}")]
    Unreachable(Reason),
    /// Another host has the volume now, or it is gone.
    #[error("{0}")]
    Superseded(Reason),
}

/// What was being done when the operating system gave an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Allocate,
    Create,
    Delete,
    List,
    Lock,
    Open,
    Read,
    Rename,
    Replace,
    SetAside,
    SetAttributes,
    #[cfg_attr(not(feature = "cluster"), allow(dead_code))]
    Start,
    Stat,
    Sync,
    Truncate,
    Write,
}

impl fmt::Display for Action {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Action::Allocate => "allocate",
            Action::Create => "create",
            Action::Delete => "delete",
            Action::List => "list",
            Action::Lock => "lock",
            Action::Open => "open",
            Action::Read => "read",
            Action::Rename => "rename",
            Action::Replace => "replace",
            Action::SetAside => "set aside",
            Action::SetAttributes => "set the owner, ACLs, extended attributes, mode and times of",
            Action::Start => "start",
            Action::Stat => "stat",
            Action::Sync => "sync",
            Action::Truncate => "truncate",
            Action::Write => "write",
        })
    }
}

/// Where a person would look for the thing that an error is about.
#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    /// A file or a directory, or a volume's address with a segment's name below it.
    Path(Arc<Path>),
    /// Something that has no one path, such as "the journal".
    Named(&'static str),
}

impl Location {
    /// Whether this is `dir`, or something in it.
    pub fn is_within(&self, dir: &Path) -> bool {
        matches!(self, Location::Path(path) if path.starts_with(dir))
    }
}

impl<P: AsRef<Path> + ?Sized> From<&P> for Location {
    fn from(path: &P) -> Location {
        Location::Path(path.as_ref().into())
    }
}

impl From<&Location> for Location {
    fn from(location: &Location) -> Location {
        location.clone()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Location::Path(path) => out.write_str(&text::path(path)),
            Location::Named(name) => out.write_str(name),
        }
    }
}

/// What is wrong with stored bytes. The numbers are offsets in the segment.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Damage {
    #[error("it is missing")]
    Missing,
    #[error("it is missing, and {0} is unknown")]
    MissingBesideUnknown(Location),
    #[error("it has been cut short")]
    CutShort,
    #[error("it ends before byte {0}")]
    EndsBefore(u64),
    #[error("its header is unreadable")]
    Header,
    #[error("the record at byte {0} is unreadable")]
    Record(u64),
    #[error("the record at byte {0} is unreadable although it was synced")]
    SyncedRecord(u64),
    #[error("the record at byte {0} makes no sense")]
    RecordChanges(u64),
    #[error("the record at byte {0} has an entry for a ledger that does not exist")]
    EntryWithoutLedger(u64),
    #[error("the frame at byte {0} is unreadable")]
    Frame(u64),
    #[error("the table that ends at byte {0} is unreadable")]
    Table(u64),
    #[error("the block at byte {0} is unreadable")]
    Block(u64),
    #[error("none that can be read holds them")]
    InNoLog,
    #[error("it is not text")]
    NotText,
    #[error("its checksum is wrong")]
    Checksum,
    #[error("it is no cookie")]
    NoCookie,
    /// The cluster answers, and says that it does not have it.
    #[error("{0}")]
    LostByCluster(Reason),
}

impl Error {
    pub fn io(action: Action, location: impl Into<Location>, cause: impl Into<io::Error>) -> Error {
        Error::Io { action, location: location.into(), cause: Arc::new(cause.into()) }
    }

    pub fn damaged(location: impl Into<Location>, damage: Damage) -> Error {
        Error::Damaged { location: location.into(), damage }
    }

    pub fn unusable(reason: impl std::error::Error + Send + Sync + 'static) -> Error {
        Error::Unusable(Arc::new(reason))
    }

    pub fn unreachable(reason: impl std::error::Error + Send + Sync + 'static) -> Error {
        Error::Unreachable(Arc::new(reason))
    }

    pub fn location(&self) -> Option<&Location> {
        match self {
            Error::Io { location, .. } | Error::Damaged { location, .. } | Error::Deleted(location) => {
                Some(location)
            }
            Error::Unusable(_) | Error::Unreachable(_) | Error::Superseded(_) => None,
        }
    }

    /// Whether the same step may work once there is room. A failed sync never may: the kernel has
    /// dropped the pages it could not write, and a second sync would report success.
    pub fn is_no_space(&self) -> bool {
        matches!(self, Error::Io { action, cause, .. }
            if *action != Action::Sync && matches!(cause.raw_os_error(), Some(libc::ENOSPC | libc::EDQUOT)))
    }

    pub fn is_not_found(&self) -> bool {
        match self {
            Error::Io { cause, .. } => cause.kind() == io::ErrorKind::NotFound,
            other => matches!(other, Error::Deleted(_)),
        }
    }

    /// Whether stored bytes are wrong or unreadable, as opposed to out of reach.
    pub fn is_damage(&self) -> bool {
        match self {
            Error::Io { cause, .. } => cause.raw_os_error() == Some(libc::EIO),
            other => matches!(other, Error::Damaged { .. }),
        }
    }

    /// For damage: whether the bytes were not to be had, and so might be again, as opposed to had and wrong.
    pub fn may_pass(&self) -> bool {
        matches!(self, Error::Io { .. } | Error::Damaged { damage: Damage::LostByCluster(_), .. })
    }

    /// Whether the medium could not be reached, which says nothing of what it stores.
    pub fn is_out_of_reach(&self) -> bool {
        matches!(self, Error::Unreachable(_) | Error::Superseded(_))
    }

    /// For a step that can be left undone until there is room.
    pub fn unless_no_space(self) -> Result<()> {
        if self.is_no_space() { Ok(()) } else { Err(self) }
    }

    /// For a deletion, which an earlier attempt may have made.
    pub fn unless_not_found(self) -> Result<()> {
        if self.is_not_found() { Ok(()) } else { Err(self) }
    }

    /// For a step that survives a bad disk, but must not go on without its medium.
    pub fn only_if_out_of_reach(self) -> Result<()> {
        if self.is_out_of_reach() { Err(self) } else { Ok(()) }
    }

    /// The message without its advice, for the program that is that advice.
    pub fn finding(&self) -> String {
        match self {
            Error::Damaged { location, damage } => format!("{location} is damaged: {damage}"),
            other => other.to_string(),
        }
    }
}

impl From<Unsupported> for Error {
    fn from(reason: Unsupported) -> Error {
        Error::unusable(reason)
    }
}

/// Adds the action and the location to an operating system error.
pub trait During<T> {
    fn during(self, action: Action, location: impl Into<Location>) -> Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, action: Action, location: impl Into<Location>) -> Result<T> {
        self.map_err(|cause| Error::io(action, location, cause))
    }
}
