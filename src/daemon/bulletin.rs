//! What the supervisor tells `status` and `restart` when the mount itself does not answer.
//!
//! It is a file in memory, which root and the mounting user can open through `/proc`.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use nix::sys::memfd::{MFdFlags, memfd_create};
use serde::{Deserialize, Serialize};

use super::mounts::Mount;
use super::watchdog::Health;
use crate::process;

/// Each bulletin is padded to this, so that one write replaces all of the last.
const SIZE: usize = 4096;
/// JSON can make six bytes of a character.
const LONGEST_TEXT: usize = 600;

/// A newer command reads what an older supervisor wrote, so fields are only ever added, with defaults.
#[derive(Debug, Serialize, Deserialize)]
pub struct Bulletin {
    pub supervisor_pid: u32,
    pub worker_pid: u32,
    /// As in [`crate::report::Supervision`].
    pub restarts: u64,
    pub health: Health,
    /// For how long the worker has been hung, or has been waiting for storage.
    pub since: Duration,
    pub hang_timeout: Option<Duration>,
    /// Why no worker can open the store, while calls are being failed for that.
    #[serde(default)]
    pub outage: Option<String>,
}

pub(super) struct BulletinFile(File);

fn name(mount: &Mount) -> String {
    format!("bookiefs-bulletin-{}", mount.daemon_id())
}

impl BulletinFile {
    pub fn create(mount: &Mount) -> io::Result<BulletinFile> {
        Ok(BulletinFile(memfd_create(name(mount).as_str(), MFdFlags::MFD_CLOEXEC)?.into()))
    }

    pub fn post(&self, bulletin: &Bulletin) {
        let json = serde_json::to_string(bulletin).expect("plain data always encodes");
        // With no memory for it, the commands have less to say.
        let _ = self.0.write_all_at(format!("{json:SIZE$}").as_bytes(), 0);
    }
}

impl Bulletin {
    /// As much of `text` as a bulletin has room for.
    pub(super) fn excerpt(text: &str) -> String {
        text.chars().take(LONGEST_TEXT).collect()
    }

    /// `None` if the supervisor is dead, out of this process's sight, or of a version that posts none.
    pub fn of(mount: &Mount) -> Option<Bulletin> {
        // Any user could make a file of that name, so only the mounting user's processes count.
        let mut candidates = process::all().into_iter().filter(|pid| process::user_of(*pid) == mount.owner);
        // Another command may have the file open too.
        candidates.find_map(|pid| Bulletin::held_by(pid, mount).filter(|found| found.supervisor_pid == pid))
    }

    fn held_by(pid: u32, mount: &Mount) -> Option<Bulletin> {
        let json = io::read_to_string(process::open_memory_file(pid, &name(mount))?).ok()?;
        serde_json::from_str(&json).ok()
    }
}
