//! Why a call on the filesystem did not go through.

use crate::bookie::{Denied, ReadError};
use crate::space::Refusal;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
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
    #[error("a file can have 2^63 - 1 bytes at most")]
    TooLarge,
    #[error("the handle is not open")]
    BadHandle,
    #[error("too many files are open on this mount")]
    TooManyOpen,
    #[error("there is no more data")]
    NoMoreData,
    #[error("{0}")]
    Invalid(String),
    /// The append-only rules forbid it. The text says why, and the way out.
    #[error("{0}")]
    Forbidden(String),
    #[error(transparent)]
    Refused(Refusal),
    #[error("stored data is damaged or could not be written; see .bookie/events")]
    Io,
    /// Not an answer: try again after [`crate::bookie::Bookie::await_progress`].
    #[error("waiting for a checkpoint")]
    Wait(u64),
}

impl Error {
    pub fn forbidden(why: impl Into<String>) -> Error {
        Error::Forbidden(why.into())
    }
}

impl From<Denied> for Error {
    fn from(denied: Denied) -> Error {
        match denied {
            Denied::Wait(turn) => Error::Wait(turn),
            Denied::Refused(refusal) => Error::Refused(refusal),
        }
    }
}

impl From<ReadError> for Error {
    fn from(error: ReadError) -> Error {
        match error {
            ReadError::Deleted => Error::Stale,
            ReadError::Damaged(_) | ReadError::WouldWait => Error::Io,
        }
    }
}
