//! The kernel's mount table: reading it, mounting and unmounting, as root or through fusermount3.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{ErrorKind, IoSliceMut};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use nix::errno::Errno;
use nix::mount::{MntFlags, MsFlags};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use nix::unistd::{getegid, geteuid};
use procfs::process::MountInfo;
use serde::{Deserialize, Serialize};

use crate::config::Settings;
use crate::{process, text};

const TYPE: &str = "fuse.bookiefs";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    /// `major:minor`, which tells this mount from a later one on the same mount point.
    device: String,
    pub mountpoint: PathBuf,
    pub store: PathBuf,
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

/// The mounts of bookiefs, those on top last.
pub fn all() -> Result<Vec<Mount>> {
    let table =
        fs::read("/proc/self/mountinfo").context("cannot read /proc/self/mountinfo; is /proc mounted?")?;
    Ok(parse_table(&table))
}

/// Lines are parsed one by one: procfs refuses a whole table in which any mount's path is not UTF-8.
/// The paths of our own mounts always are.
pub fn parse_table(table: &[u8]) -> Vec<Mount> {
    let table = String::from_utf8_lossy(table);
    let mounts = table.lines().filter_map(|line| MountInfo::from_line(line).ok());
    let ours = mounts.filter(|info| info.fs_type == TYPE).map(|info| Mount {
        device: info.majmin,
        mountpoint: unescape(info.mount_point.as_os_str().as_bytes()),
        store: unescape(info.mount_source.unwrap_or_default().as_bytes()),
    });
    ours.collect()
}

pub fn at(mountpoint: &Path) -> Result<Option<Mount>> {
    Ok(all()?.into_iter().rfind(|mount| mount.mountpoint == mountpoint))
}

/// Mounts, and returns the connection. `device` is a newly opened `/dev/fuse`.
pub fn mount(
    device: File,
    store: &Path,
    mountpoint: &Path,
    settings: &Settings,
    no_exec: bool,
) -> Result<(File, Mount)> {
    let mut options = vec!["default_permissions"];
    if settings.allow_other {
        options.push("allow_other");
    }
    let mut flags = MsFlags::MS_NODEV | MsFlags::MS_NOSUID;
    flags.set(MsFlags::MS_RDONLY, settings.read_only);
    flags.set(MsFlags::MS_NOEXEC, no_exec);
    let data = format!(
        "fd={},rootmode=40000,user_id={},group_id={},{}",
        device.as_raw_fd(),
        geteuid(),
        getegid(),
        options.join(",")
    );
    let device = match nix::mount::mount(Some(store), mountpoint, Some(TYPE), flags, Some(data.as_str())) {
        Ok(()) => device,
        Err(Errno::EPERM) => {
            if settings.read_only {
                options.push("ro");
            }
            if no_exec {
                options.push("noexec");
            }
            mount_unprivileged(store, mountpoint, &options.join(","))?
        }
        Err(errno) => bail!("cannot mount on {}: {}", text::path(mountpoint), errno.desc()),
    };
    let mount = at(mountpoint)?.context("the new mount is not in /proc/self/mountinfo")?;
    Ok((device, mount))
}

fn mount_unprivileged(store: &Path, mountpoint: &Path, options: &str) -> Result<File> {
    let mut options = format!("{options},subtype=bookiefs,fsname=").into_bytes();
    for byte in store.as_os_str().as_bytes() {
        // fusermount3 splits its options at commas, and takes a backslash as an escape.
        if matches!(byte, b',' | b'\\') {
            options.push(b'\\');
        }
        options.push(*byte);
    }
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new("fusermount3");
    command
        .arg("-o")
        .arg(OsString::from_vec(options))
        .env("_FUSE_COMMFD", "0")
        .stdin(Stdio::from(OwnedFd::from(theirs)));
    fusermount(command, mountpoint)?;
    let mut byte = [0];
    let mut control = nix::cmsg_space!(i32);
    let mut buffers = [IoSliceMut::new(&mut byte)];
    let message = recvmsg::<()>(ours.as_raw_fd(), &mut buffers, Some(&mut control), MsgFlags::empty())?;
    match message.cmsgs()?.next() {
        Some(ControlMessageOwned::ScmRights(fds)) if fds.len() == 1 => Ok(crate::sys::adopt(fds[0])?.into()),
        _ => bail!("fusermount3 did not hand over the mount"),
    }
}

fn fusermount(mut command: Command, mountpoint: &Path) -> Result<()> {
    let output = command.arg("--").arg(mountpoint).output().map_err(|error| match error.kind() {
        ErrorKind::NotFound => {
            anyhow!("no permission to mount or unmount: run as root, or install fusermount3 (package fuse3)")
        }
        _ => anyhow!("cannot run fusermount3: {error}"),
    })?;
    if output.status.success() {
        return Ok(());
    }
    // fusermount3 exits with 1 for every failure, so only its message tells of a busy mount.
    let message = String::from_utf8_lossy(&output.stderr);
    let message = message.trim();
    if message.ends_with(Errno::EBUSY.desc()) {
        return Err(Errno::EBUSY.into());
    }
    bail!("{}", message.replace('\n', "; "))
}

impl Mount {
    /// With `lazy`, the mount leaves the tree now, and ends when its last file is closed.
    pub fn unmount(&self, lazy: bool) -> Result<()> {
        if at(&self.mountpoint)?.as_ref() != Some(self) {
            return Ok(());
        }
        let flags = if lazy { MntFlags::MNT_DETACH } else { MntFlags::empty() };
        match nix::mount::umount2(&self.mountpoint, flags) {
            Err(Errno::EPERM) => {
                let mut command = Command::new("fusermount3");
                command.arg(if lazy { "-uz" } else { "-u" });
                fusermount(command, &self.mountpoint)
            }
            outcome => Ok(outcome?),
        }
    }

    /// Whether its daemon is gone.
    pub fn is_dead(&self) -> bool {
        matches!(nix::sys::statfs::statfs(&self.mountpoint), Err(Errno::ENOTCONN | Errno::ECONNABORTED))
    }

    /// The processes that have a file, a mapping or their directory in the mount, as `name (pid N)`.
    pub fn holders(&self) -> Vec<String> {
        let describe = |pid| format!("{} (pid {pid})", process::program_name(pid));
        process::users_of(&self.mountpoint).into_iter().map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_mounts_are_found_whatever_else_is_mounted() {
        let table = b"21 1 8:1 / /media/caf\xe9 rw - vfat /dev/sda1 rw\n\
            22 1 0:45 / /my\\040logs\\134 rw,nosuid shared:7 master:2 - fuse.bookiefs /a\\012b rw,user_id=0\n\
            23 1 0:46 / /other rw - fuse.sshfs fuse.bookiefs rw\n";
        let expected =
            Mount { device: "0:45".into(), mountpoint: "/my logs\\".into(), store: "/a\nb".into() };
        assert_eq!(parse_table(table), [expected]);
    }
}
