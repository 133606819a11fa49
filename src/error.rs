//! What can go wrong with a store. Each message names the thing, the cause and the way out.

use std::io;
use std::sync::Arc;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {place}: {cause}")]
    Io { action: &'static str, place: String, cause: Arc<io::Error> },
    #[error("{place} is damaged: {what}; `bookiefs check --repair` salvages the rest")]
    Damaged { place: String, what: String },
    /// The store is not ours to use as it stands. The text is a whole sentence.
    #[error("{0}")]
    Unusable(String),
    /// The cluster does not answer. The text is a whole sentence.
    #[cfg_attr(not(feature = "cluster"), allow(dead_code))]
    #[error("{0}")]
    Unreachable(String),
    /// Another host has the volume now. The text is a whole sentence.
    #[cfg_attr(not(feature = "cluster"), allow(dead_code))]
    #[error("{0}")]
    Superseded(String),
}

impl Error {
    pub fn io(action: &'static str, place: impl ToString, cause: impl Into<io::Error>) -> Error {
        Error::Io { action, place: place.to_string(), cause: Arc::new(cause.into()) }
    }

    pub fn damaged(place: impl ToString, what: impl ToString) -> Error {
        Error::Damaged { place: place.to_string(), what: what.to_string() }
    }

    /// Whether the same step may work once there is room. A failed sync never may: the kernel has
    /// dropped the pages it could not write, and a second sync would report success.
    pub fn is_no_space(&self) -> bool {
        matches!(self, Error::Io { action, cause, .. }
            if *action != "sync" && matches!(cause.raw_os_error(), Some(libc::ENOSPC | libc::EDQUOT)))
    }

    /// For a step that can be left undone until there is room.
    pub fn unless_no_space(self) -> Result<()> {
        if self.is_no_space() { Ok(()) } else { Err(self) }
    }

    /// For a deletion, which an earlier attempt may have made.
    pub fn unless_not_found(self) -> Result<()> {
        if self.is_not_found() { Ok(()) } else { Err(self) }
    }

    /// For a step that survives a bad disk, but must not go on without its cluster.
    pub fn only_if_remote(self) -> Result<()> {
        if self.is_remote() { Err(self) } else { Ok(()) }
    }

    /// The message without its advice, for the program that is that advice.
    pub fn finding(&self) -> String {
        if let Error::Damaged { place, what } = self {
            format!("{place} is damaged: {what}")
        } else {
            self.to_string()
        }
    }

    /// Whether stored bytes are wrong or unreadable, as opposed to out of our reach.
    pub fn is_damage(&self) -> bool {
        match self {
            Error::Io { cause, .. } => cause.raw_os_error() == Some(libc::EIO),
            other => matches!(other, Error::Damaged { .. }),
        }
    }

    /// Whether it comes of the state of a cluster, and says nothing of what is stored.
    pub fn is_remote(&self) -> bool {
        matches!(self, Error::Unreachable(_) | Error::Superseded(_))
    }

    /// The message for a store that this error has made read-only.
    pub fn verdict(&self) -> String {
        if self.is_remote() { self.to_string() } else { format!("{self}; check the disk, then mount again") }
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Error::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}

/// Adds the action and the place to an operating system error.
pub trait During<T> {
    fn during(self, action: &'static str, place: impl std::fmt::Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, action: &'static str, place: impl std::fmt::Display) -> Result<T> {
        self.map_err(|cause| Error::io(action, place, cause))
    }
}
