//! The mounts of bookiefs: finding them, and mounting and unmounting, as root or through fusermount3.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{ErrorKind, IoSliceMut};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use nix::errno::Errno;
use nix::mount::{MntFlags, MsFlags};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use nix::sys::stat::{major, minor};
use nix::unistd::{getegid, geteuid};
use serde::{Deserialize, Serialize};

use crate::config::{GenericOptions, Settings};
use crate::{mount_table, process, text};

const TYPE: &str = "fuse.bookiefs";
/// nix has no name for it.
const MS_NOSYMFOLLOW: MsFlags = MsFlags::from_bits_retain(libc::MS_NOSYMFOLLOW);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    /// `major:minor`, which tells this mount from a later one on the same mount point.
    pub(super) device: String,
    pub mountpoint: PathBuf,
    pub store: PathBuf,
    /// The directory of the tree that is mounted here: `/`, unless this is a bind mount of a part.
    #[serde(default)]
    pub root: PathBuf,
    /// The mounting user.
    #[serde(default)]
    pub(super) owner: Option<u32>,
}

/// The mounts of bookiefs, those on top last.
pub fn all() -> Result<Vec<Mount>> {
    Ok(ours(mount_table::own()?))
}

fn ours(table: Vec<mount_table::Entry>) -> Vec<Mount> {
    let entries = table.into_iter().filter(|entry| entry.fs_type == TYPE);
    let mounts = entries.map(|entry| Mount {
        device: entry.device,
        mountpoint: entry.mountpoint,
        store: entry.source,
        root: entry.root,
        owner: entry.owner,
    });
    mounts.collect()
}

pub fn at(mountpoint: &Path) -> Result<Option<Mount>> {
    Ok(all()?.into_iter().rfind(|mount| mount.mountpoint == mountpoint))
}

/// One mount of each tree that is mounted whole.
pub fn whole_trees() -> Result<Vec<Mount>> {
    let mut trees: Vec<Mount> = Vec::new();
    for mount in all()? {
        if mount.root == Path::new("/") && !trees.iter().any(|tree| tree.shares_daemon_with(&mount)) {
            trees.push(mount);
        }
    }
    Ok(trees)
}

/// A mount of the whole tree that `path` is in, and the path below its root. It touches no mount, so `path` must be
/// absolute and have no symbolic links.
pub fn locate(path: &Path) -> Result<(Mount, PathBuf)> {
    let shown = text::path(path);
    let Some(mount) = ours(vec![mount_table::holding(path)?]).pop() else {
        bail!("{shown} is not on a bookiefs mount; name a path on one");
    };
    let below_root = mount.root.join(path.strip_prefix(&mount.mountpoint)?).components().skip(1).collect();
    if mount.root == Path::new("/") {
        return Ok((mount, below_root));
    }
    let whole = whole_trees()?.into_iter().find(|whole| whole.shares_daemon_with(&mount));
    let whole = whole.with_context(|| {
        format!(
            "{shown} is on a part of a mount whose .bookie is out of sight; run this where it was mounted"
        )
    })?;
    Ok((whole, below_root))
}

/// Mounts, and returns the connection. `device` is a newly opened `/dev/fuse`.
pub fn mount(
    device: File,
    store: &Path,
    mountpoint: &Path,
    settings: &Settings,
    generic: &GenericOptions,
) -> Result<(File, Mount)> {
    let mut options = vec!["default_permissions"];
    if settings.allow_other {
        options.push("allow_other");
    }
    // As in mount(8), a host without SELinux ignores the labels, which its kernel would refuse.
    if Path::new("/sys/fs/selinux/enforce").exists() {
        options.extend(generic.contexts.iter().map(String::as_str));
    }
    let restrictions = [
        (settings.read_only, MsFlags::MS_RDONLY, "ro"),
        (generic.no_exec, MsFlags::MS_NOEXEC, "noexec"),
        (generic.no_symfollow, MS_NOSYMFOLLOW, "nosymfollow"),
    ];
    let mut flags = MsFlags::MS_NODEV | MsFlags::MS_NOSUID;
    let mut flag_names = Vec::new();
    for (is_wanted, flag, name) in restrictions {
        if is_wanted {
            flags |= flag;
            flag_names.push(name);
        }
    }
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
            mount_unprivileged(store, mountpoint, &[options, flag_names].concat().join(","))?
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
        if !at(&self.mountpoint)?.is_some_and(|there| self.shares_daemon_with(&there)) {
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

    /// It is the same for all mounts that one daemon serves. The device's number is not enough, as a
    /// new mount can get it while the last one's supervisor is still closing its store.
    pub(super) fn daemon_id(&self) -> String {
        let store = crc32c::crc32c(self.store.as_os_str().as_encoded_bytes());
        format!("{}-{store:08x}", self.device)
    }

    fn shares_daemon_with(&self, other: &Mount) -> bool {
        self.device == other.device && self.store == other.store
    }

    /// Whether `file` is in the tree that this mount shows.
    pub fn holds(&self, file: &fs::Metadata) -> bool {
        self.device == format!("{}:{}", major(file.dev()), minor(file.dev()))
    }

    /// The places in this mount namespace where its tree, or a part of it, is mounted now.
    pub fn binds(&self) -> Result<Vec<Mount>> {
        Ok(all()?.into_iter().filter(|other| self.shares_daemon_with(other)).collect())
    }

    /// A process that has its tree mounted, in whichever namespace, and that mount as it sees it.
    pub fn bind_in_any_namespace(&self) -> Option<(u32, Mount)> {
        process::all().into_iter().find_map(|pid| {
            let bind = ours(mount_table::of(pid)).into_iter().find(|other| self.shares_daemon_with(other))?;
            Some((pid, bind))
        })
    }

    /// Whether its daemon is gone.
    pub fn is_dead(&self) -> bool {
        matches!(nix::sys::statfs::statfs(&self.mountpoint), Err(Errno::ENOTCONN | Errno::ECONNABORTED))
    }

    /// The processes that have a file, a mapping or their directory in the mount, as `name (pid N)`.
    pub fn holders(&self) -> Vec<String> {
        process::users_of(&self.mountpoint).into_iter().map(process::describe).collect()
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
        let expected = Mount {
            owner: Some(0),
            device: "0:45".into(),
            mountpoint: "/my logs\\".into(),
            store: "/a\nb".into(),
            root: "/".into(),
        };
        assert_eq!(ours(mount_table::parse(table)), [expected]);
    }
}
