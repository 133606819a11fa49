//! What a medium says of its disks, or of its cluster.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Role;
use crate::text;

/// What one directory's device reports now.
#[derive(Clone, Debug)]
pub struct Reading {
    pub role: Role,
    pub path: PathBuf,
    /// Equal for directories that share a device.
    pub device: u64,
    pub used: u64,
    pub available: u64,
    /// `None` where the filesystem has no fixed number.
    pub free_inodes: Option<u64>,
    /// Why the directory cannot be used at all.
    pub fault: Option<String>,
    /// It is no directory, and stands for the bookies of a volume.
    pub is_cluster: bool,
    /// Why it takes no appends, whatever the thresholds say. With the way out.
    pub full: Option<String>,
    /// Why writes that were accepted are not getting through, so that nobody should wait for them. With the way out.
    pub outage: Option<String>,
}

impl Reading {
    pub fn new(role: Role, path: PathBuf) -> Reading {
        let (free_inodes, fault, full, outage) = Default::default();
        Reading {
            role,
            path,
            device: 0,
            used: 0,
            available: 0,
            free_inodes,
            fault,
            is_cluster: false,
            full,
            outage,
        }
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
    /// `holder`, `follower` or `superseded`.
    pub role: String,
    pub epoch: u64,
    pub ensemble: u32,
    pub write_quorum: u32,
    pub ack_quorum: u32,
    pub bookies: Vec<BookieReport>,
}

impl ClusterReport {
    /// How many bookies are in each state.
    pub fn census(&self) -> [(&'static str, usize); 3] {
        ["writable", "read-only", "down"]
            .map(|state| (state, self.bookies.iter().filter(|it| it.state == state).count()))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BookieReport {
    pub id: String,
    /// `writable`, `read-only` or `down`.
    pub state: String,
    pub usage: f64,
    pub used_bytes: u64,
    pub total_bytes: u64,
}
