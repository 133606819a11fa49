//! Who would go on using an original after the mount has covered it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use procfs::process::{MMapPath, Process};
use rustix::fs::{AtFlags, CWD, StatxFlags};

use super::originals::{Identity, Originals, identity};
use crate::{mount_table, process, sys, text};

/// Where a directory is within its filesystem, which is how a bind mount names it.
pub(super) struct Place {
    device: String,
    path: PathBuf,
}

impl Place {
    /// `directory` must not be covered yet.
    pub fn of(directory: &Path) -> Result<Place> {
        let mount = mount_table::holding(directory)?;
        Ok(Place { path: mount.root.join(directory.strip_prefix(&mount.mountpoint)?), device: mount.device })
    }
}

impl Originals {
    /// The other processes that have a file or a mapping here, work here, or have a bind mount of a part of it.
    /// The directory must not be covered yet.
    pub fn holders(&self) -> Result<Vec<String>> {
        Ok(self.holders_at(&Place::of(&self.directory)?))
    }

    pub(super) fn holders_at(&self, place: &Place) -> Vec<String> {
        let inodes: HashSet<_> = self.files.values().map(|file| file.identity).collect();
        let mut namespaces = HashSet::new();
        let mut holders = Vec::new();
        for pid in process::all().into_iter().filter(|pid| *pid != std::process::id()) {
            if has_open(pid, &inodes) || has_mapped(pid, &self.directory) {
                holders.push(process::describe(pid));
            } else if namespaces.insert(std::fs::read_link(format!("/proc/{pid}/ns/mnt")).ok())
                && let Some(bind) = self.bind_mount_of(pid, place)
            {
                holders.push(format!(
                    "{} through a bind mount on {}",
                    process::describe(pid),
                    text::path(&bind)
                ));
            }
        }
        if holders.is_empty() {
            holders.extend(self.hidden_writer());
        }
        holders
    }

    /// `/proc` does not show the processes of other users and pid namespaces to everyone.
    fn hidden_writer(&self) -> Option<String> {
        let mut regular = self.files.iter().filter(|(_, file)| file.body.is_none());
        let (path, _) = regular.find(|(path, _)| self.open(path).is_ok_and(sys::has_writers))?;
        Some(format!("a process that is out of sight here, which writes to {}", self.show(path)))
    }

    fn bind_mount_of(&self, pid: u32, place: &Place) -> Option<PathBuf> {
        let mut mounts = mount_table::of(pid).into_iter().filter(|mount| mount.mountpoint != self.directory);
        Some(
            mounts
                .find(|mount| mount.device == place.device && mount.root.starts_with(&place.path))?
                .mountpoint,
        )
    }
}

/// Inodes are compared, since a container knows a file by another path.
fn has_open(pid: u32, inodes: &HashSet<Identity>) -> bool {
    let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let mut links = descriptors.map(|entry| entry.path()).chain([format!("/proc/{pid}/cwd").into()]);
    // This asks no server and no FUSE daemon, which might never answer.
    let stat = |link| rustix::fs::statx(CWD, link, AtFlags::STATX_DONT_SYNC, StatxFlags::INO);
    links.any(|link: PathBuf| stat(link).is_ok_and(|stat| inodes.contains(&identity(&stat))))
}

fn has_mapped(pid: u32, directory: &Path) -> bool {
    let mut mappings = Process::new(pid as i32).and_then(|process| process.maps()).into_iter().flatten();
    mappings.any(|mapping| matches!(mapping.pathname, MMapPath::Path(path) if path.starts_with(directory)))
}
