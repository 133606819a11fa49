//! What the supervisor and a worker say to each other, as lines of JSON on the worker's stdin.
//!
//! After `bookiefs restart`, an old supervisor talks to a newer worker. So fields are only ever
//! added, with defaults, and [`VERSION`] rises only if an older worker could not serve the mount.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::RawFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::mounts::Mount;
use crate::config::Sources;
use crate::fuse::session::Handshake;
use crate::report::Supervision;

/// A mount of version 2 leaves the umask to its worker. So a worker of version 1, which would ignore it, must refuse.
pub const VERSION: u32 = 2;
/// The exit code of a worker whose death does not count against the next: it has waited for the
/// cluster in vain, or has panicked on a request that the next will not try.
pub const TRY_AGAIN: i32 = 75;

/// All that a worker needs to start, and so all that must outlive one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub version: u32,
    pub mount: Mount,
    pub sources: Sources,
    pub foreground: bool,
    pub device: RawFd,
    pub table: RawFd,
    /// The socket for the pulse. A supervisor of the first release has none.
    #[serde(default)]
    pub pulse: Option<RawFd>,
    pub handshake: Option<Handshake>,
    pub failure: Option<String>,
    pub supervision: Supervision,
    /// What became of the last worker.
    pub predecessor: Option<String>,
    /// Why a worker has waited for `cluster-timeout` in vain, if one has since the mount last served.
    #[serde(default)]
    pub outage: Option<String>,
}

impl Plan {
    /// Whether an earlier worker has served the mount.
    pub fn takes_over(&self) -> bool {
        self.handshake.is_some()
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Serve(Plan),
    /// Say whether you could serve, and touch nothing.
    Probe(Plan),
    Reload,
    Update(Supervision),
    /// Make all durable and exit: for good, or for another worker to take over.
    Stop {
        for_good: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum News {
    Handshake(Handshake),
    Ready,
    Sources(Sources),
    /// It comes with `Sources`, which may have settings that the supervisor does not know.
    HangTimeout(Option<Duration>),
    /// The directories in which the worker writes segments. It comes before `Ready`, and after each change.
    Dirs(Vec<PathBuf>),
    /// The store has turned read-only after an I/O error.
    Failure(String),
    /// The worker asks for the mount to end, with an error if there is one.
    Unmount(Option<String>),
    /// The worker is about to exit for this reason.
    Fatal(String),
    /// The worker has waited for `cluster-timeout` in vain, for this reason.
    OutOfReach(String),
    /// The store is closed, or could not be for this reason.
    Closed(Option<String>),
    /// The operator who is mounting should hear of this. It comes before `Ready`.
    Warning(String),
}

/// Returns whether the other side is still there.
pub fn send(mut socket: &UnixStream, message: &impl Serialize) -> bool {
    serde_json::to_string(message).is_ok_and(|line| socket.write_all((line + "\n").as_bytes()).is_ok())
}

/// The messages until the other side is gone. Those that this version does not know are skipped.
pub fn receive<T: DeserializeOwned>(socket: UnixStream) -> impl Iterator<Item = T> {
    BufReader::new(socket).lines().map_while(Result::ok).filter_map(|line| serde_json::from_str(&line).ok())
}
