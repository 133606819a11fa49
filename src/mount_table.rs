//! The kernel's table of mounts, as a process sees it.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use procfs::process::MountInfo;

pub struct Entry {
    /// `major:minor`.
    pub device: String,
    /// The directory of its filesystem that is mounted here: `/`, unless this is a bind mount of a part.
    pub root: PathBuf,
    pub mountpoint: PathBuf,
    pub fs_type: String,
    pub source: PathBuf,
    /// For FUSE, the mounting user.
    pub owner: Option<u32>,
}

/// Those on top come last.
pub fn own() -> Result<Vec<Entry>> {
    let table = std::fs::read("/proc/self/mountinfo");
    Ok(parse(&table.context("cannot read /proc/self/mountinfo; is /proc mounted?")?))
}

/// Empty if the process is gone.
pub fn of(pid: u32) -> Vec<Entry> {
    parse(&std::fs::read(format!("/proc/{pid}/mountinfo")).unwrap_or_default())
}

/// The mount that shows `path`, which is absolute and has no symbolic links.
pub fn holding(path: &Path) -> Result<Entry> {
    let entry = own()?.into_iter().filter(|entry| path.starts_with(&entry.mountpoint));
    let innermost = entry.max_by_key(|entry| entry.mountpoint.components().count());
    innermost.context("/proc/self/mountinfo lacks the root; run this outside the chroot")
}

/// Lines are parsed one by one: procfs refuses a whole table in which any mount's path is not UTF-8.
/// The paths of our own mounts always are.
pub fn parse(table: &[u8]) -> Vec<Entry> {
    let table = String::from_utf8_lossy(table);
    let mounts = table.lines().filter_map(|line| MountInfo::from_line(line).ok());
    let entries = mounts.map(|info| Entry {
        owner: info.super_options.get("user_id").and_then(|uid| uid.as_ref()?.parse().ok()),
        device: info.majmin,
        root: unescape(info.root.as_bytes()),
        mountpoint: unescape(info.mount_point.as_os_str().as_bytes()),
        fs_type: info.fs_type,
        source: unescape(info.mount_source.unwrap_or_default().as_bytes()),
    });
    entries.collect()
}

/// The kernel writes spaces, tabs, newlines and backslashes as `\ooo`, and procfs leaves them so.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let (octal, rest) = part.split_at(part.len().min(3));
        path.push(octal.iter().fold(0u8, |byte, digit| (byte << 3) | (digit & 7)));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}
