//! What a medium says of its disks, or of its cluster.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use nix::sys::statvfs::Statvfs;
use serde::{Deserialize, Serialize};

use super::{DirId, Role};
use crate::error::Error;
use crate::text;

/// What one directory's device reports now.
#[derive(Clone, Debug)]
pub struct Reading {
    pub role: Role,
    /// Always 0 for the index and the journal, which have one directory each.
    pub id: DirId,
    pub path: PathBuf,
    /// Equal for directories that share their free space, whatever their device numbers.
    pub device: u64,
    pub used: u64,
    pub available: u64,
    /// `None` where the filesystem has no fixed number.
    pub free_inodes: Option<u64>,
    pub fault: Option<Arc<Fault>>,
    pub full: Option<Arc<Full>>,
    pub outage: Option<Arc<Outage>>,
    /// The reading stands for the bookies of a volume. That changes only how messages name it.
    pub is_cluster: bool,
}

/// Why a directory cannot be used at all.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("it has vanished or cannot be read ({0})")]
    Unreadable(io::Error),
    #[error("it has vanished or cannot be read (its cookie was replaced)")]
    CookieReplaced,
}

/// Why a directory takes no appends, whatever the thresholds say.
#[derive(Debug, thiserror::Error)]
#[cfg_attr(not(feature = "cluster"), allow(dead_code))]
pub enum Full {
    #[error(
        "ensemble={ensemble} needs {ensemble} writable bookies, and there are {writable}: the others have \
         turned read-only, as a bookie does when its disk is full; free space on them, or add bookies"
    )]
    ReadOnlyBookies { ensemble: u32, writable: usize },
}

/// Why writes that were accepted are not getting through, so that nobody should wait for them.
#[derive(Debug, thiserror::Error)]
#[cfg_attr(not(feature = "cluster"), allow(dead_code))]
pub enum Outage {
    /// The writes are still being tried.
    #[error("{0}; writes resume by themselves once the cluster can be reached")]
    Temporary(Error),
    /// No write will be tried again, as after a takeover.
    #[error("{0}")]
    Permanent(Error),
}

impl Reading {
    pub fn new(role: Role, path: PathBuf) -> Reading {
        Reading {
            role,
            id: DirId(0),
            path,
            device: 0,
            used: 0,
            available: 0,
            free_inodes: None,
            fault: None,
            full: None,
            outage: None,
            is_cluster: false,
        }
    }

    pub(super) fn set_usage(&mut self, stats: &Statvfs) {
        let bytes = |blocks: u64| blocks.saturating_mul(stats.fragment_size());
        self.used = bytes(stats.blocks().saturating_sub(stats.blocks_free()));
        self.available = bytes(stats.blocks_available());
        self.free_inodes = (stats.files() > 0).then(|| stats.files_available());
    }

    /// How messages name it.
    pub fn title(&self) -> String {
        let path = text::path(&self.path);
        if self.is_cluster {
            format!("the volume {path}")
        } else {
            format!("the {} directory {path}", self.role.word())
        }
    }

    /// How messages name what `used` is a part of.
    pub fn device_title(&self) -> String {
        let size = text::size(self.total());
        if self.is_cluster { format!("a bookie's {size}") } else { format!("its {size} device") }
    }

    /// As `df` counts it: without the blocks kept for root.
    pub fn total(&self) -> u64 {
        self.used + self.available
    }
}

/// A volume and its bookies, as `status.json` shows them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterReport {
    pub address: String,
    pub volume: String,
    pub role: VolumeRole,
    pub epoch: u64,
    pub ensemble: u32,
    pub write_quorum: u32,
    pub ack_quorum: u32,
    /// Whether ZooKeeper's ACLs kept strangers from changing new nodes, when the volume was opened.
    #[serde(default)]
    pub acls: bool,
    pub bookies: Vec<BookieReport>,
}

impl ClusterReport {
    pub fn count(&self, state: BookieState) -> usize {
        self.bookies.iter().filter(|bookie| bookie.state == state).count()
    }
}

/// What this mount is to its volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum VolumeRole {
    Holder,
    Follower,
    /// It was the holder until the volume was taken over or destroyed, or its cluster formatted.
    Superseded,
}

impl fmt::Display for VolumeRole {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            VolumeRole::Holder => "holder",
            VolumeRole::Follower => "follower",
            VolumeRole::Superseded => "superseded",
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BookieReport {
    pub id: String,
    pub state: BookieState,
    pub usage: f64,
    pub used_bytes: u64,
    pub total_bytes: u64,
    /// Why it is down although it is running, if that is for the operator to mend.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BookieState {
    Writable,
    ReadOnly,
    Down,
}

impl BookieState {
    pub const ALL: [BookieState; 3] = [BookieState::Writable, BookieState::ReadOnly, BookieState::Down];

    pub fn word(self) -> &'static str {
        match self {
            BookieState::Writable => "writable",
            BookieState::ReadOnly => "read-only",
            BookieState::Down => "down",
        }
    }
}

impl fmt::Display for BookieState {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.word())
    }
}
