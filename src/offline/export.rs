//! Writes a survey's files out as plain files.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::sys::stat::{Mode, UtimensatFlags, utimensat};
use nix::sys::time::{TimeSpec, TimeValLike};

use super::{Progress, Survey};
use crate::catalog::{Body, Inode};
use crate::error::{Action, During, Result};
use crate::ids::{Ino, LedgerId};

impl Survey {
    /// `target` must be new or empty. Lost bytes are left as holes. Returns the names that could
    /// not be written, with why; running out of space ends it.
    pub fn export(&self, target: &Path, progress: Progress) -> Result<Vec<String>> {
        let mut pending = self.prepare_target(target)?;
        let total = self.blocks.values().flatten().map(|source| u64::from(source.span().bytes)).sum();
        let mut done = 0;
        let mut advance = |bytes| {
            done += bytes;
            progress(done, total);
        };
        // Each inode's first path, to which its other names are linked.
        let mut exported = BTreeMap::<Ino, PathBuf>::new();
        let mut failures = Vec::new();
        while let Some((dir, dir_path)) = pending.pop() {
            for (_, name, ino) in self.catalog.names().list(dir, 0) {
                let Some(inode) = self.catalog.inode(ino) else { continue };
                let path = dir_path.join(OsStr::from_bytes(name));
                let outcome = match (exported.get(&ino), &inode.body) {
                    (Some(first), _) => fs::hard_link(first, &path),
                    (_, Body::Directory) => DirBuilder::new().mode(0o700).create(&path),
                    (_, Body::File(ledger)) => self.export_ledger(*ledger, &path, &mut advance),
                    (_, Body::Symlink(to)) => std::os::unix::fs::symlink(OsStr::from_bytes(to), &path),
                    (_, Body::Fifo) => nix::unistd::mkfifo(&path, Mode::S_IRUSR).map_err(io::Error::from),
                    (_, Body::Socket) => continue,
                };
                match outcome.during(Action::Write, &path) {
                    Err(error) if error.is_no_space() => return Err(error),
                    Err(error) => failures.push(error.to_string()),
                    Ok(()) => {
                        if inode.is_dir() {
                            pending.push((ino, path.clone()));
                        }
                        exported.entry(ino).or_insert(path);
                    }
                }
            }
        }
        failures.extend(self.export_attributes(exported));
        let target_dir = File::open(target).during(Action::Sync, target)?;
        nix::unistd::syncfs(target_dir).during(Action::Sync, target)?;
        Ok(failures)
    }

    /// Creates the directories at which the export starts, and returns them with their inodes.
    fn prepare_target(&self, target: &Path) -> Result<Vec<(Ino, PathBuf)>> {
        create_private_dirs(target)?;
        // A new filesystem has a `lost+found`, which would be in the way of the store's. It goes only if it is empty.
        let obstacle = target.join("lost+found");
        if self.catalog.names().lookup(Ino::ROOT, b"lost+found").is_some() && obstacle.exists() {
            fs::remove_dir(&obstacle).during(Action::Replace, &obstacle)?;
        }
        let mut tops = vec![(Ino::ROOT, target.to_owned())];
        if self.catalog.names().list(Ino::RETIRED, 0).next().is_some() {
            let retired = target.join(".bookie/retired");
            create_private_dirs(&retired)?;
            tops.push((Ino::RETIRED, retired));
        }
        Ok(tops)
    }

    /// Sets owners, modes and times, and returns what failed. This comes last, and a directory after all
    /// that is in it, so that no other user can get in and swap a name while the export still uses it.
    fn export_attributes(&self, exported: BTreeMap<Ino, PathBuf>) -> Vec<String> {
        let mut bottom_up: Vec<_> = exported.into_iter().collect();
        bottom_up.sort_by(|(_, a), (_, b)| b.cmp(a));
        let mut failures = Vec::new();
        for (ino, path) in bottom_up {
            let Some(inode) = self.catalog.inode(ino) else { continue };
            if let Err(error) = set_attributes(&path, inode).during(Action::SetAttributes, &path) {
                failures.push(error.to_string());
            }
        }
        failures
    }

    fn export_ledger(&self, ledger: LedgerId, path: &Path, advance: &mut impl FnMut(u64)) -> io::Result<()> {
        let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        for source in self.sources(ledger) {
            let block = source.load(&*self.medium).map_err(io::Error::other)?;
            file.write_all_at(&block.data, block.span.offset)?;
            advance(block.span.bytes.into());
        }
        file.set_len(self.catalog.ledger(ledger).map_or(0, |ledger| ledger.size))
    }
}

fn create_private_dirs(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).during(Action::Create, path)
}

fn set_attributes(path: &Path, inode: &Inode) -> io::Result<()> {
    if nix::unistd::geteuid().is_root() {
        std::os::unix::fs::lchown(path, Some(inode.uid), Some(inode.gid))?;
    }
    if !matches!(inode.body, Body::Symlink(_)) {
        // The mount was nosuid, and the target may not be.
        let mode = if inode.is_dir() { inode.mode } else { inode.mode & 0o777 };
        fs::set_permissions(path, fs::Permissions::from_mode(mode.into()))?;
    }
    let [atime, mtime] = [inode.atime, inode.mtime].map(|time| TimeSpec::nanoseconds(time.0));
    Ok(utimensat(nix::fcntl::AT_FDCWD, path, &atime, &mtime, UtimensatFlags::NoFollowSymlink)?)
}
