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
use crate::error::{Action, During, Error, Result};
use crate::ids::{Ino, LedgerId};

impl Survey {
    /// `target` must be new or empty. Lost bytes are left as holes. Returns the names that could
    /// not be written, with why; running out of space ends it.
    pub fn export(&self, target: &Path, progress: Progress) -> Result<Vec<String>> {
        let private = |path: &Path| {
            DirBuilder::new().recursive(true).mode(0o700).create(path).during(Action::Create, path)
        };
        private(target)?;
        // That of a new filesystem would be in the way of the store's. It goes only if it is empty.
        let obstacle = target.join("lost+found");
        if self.catalog.names().lookup(Ino::ROOT, b"lost+found").is_some() && obstacle.exists() {
            fs::remove_dir(&obstacle).during(Action::Replace, &obstacle)?;
        }
        let mut pending = vec![(Ino::ROOT, target.to_owned())];
        if self.catalog.names().list(Ino::RETIRED, 0).next().is_some() {
            pending.push((Ino::RETIRED, target.join(".bookie/retired")));
            private(&target.join(".bookie/retired"))?;
        }
        let total = self.blocks.values().flatten().map(|source| u64::from(source.span().bytes)).sum();
        let (mut made, mut failures, mut done) = (BTreeMap::<Ino, PathBuf>::new(), Vec::new(), 0);
        let mut advance = |bytes| {
            done += bytes;
            progress(done, total);
        };
        while let Some((dir, path)) = pending.pop() {
            for (_, name, ino) in self.catalog.names().list(dir, 0) {
                let (path, Some(inode)) = (path.join(OsStr::from_bytes(name)), self.catalog.inode(ino))
                else {
                    continue;
                };
                let outcome = match (made.get(&ino), &inode.body) {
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
                    Ok(()) if inode.is_dir() => pending.push((ino, made.entry(ino).or_insert(path).clone())),
                    Ok(()) => _ = made.entry(ino).or_insert(path),
                }
            }
        }
        // Last, and from the bottom up: until now nobody else could get in and swap a name.
        let mut made: Vec<_> =
            made.into_iter().filter_map(|(ino, path)| Some((path, self.catalog.inode(ino)?))).collect();
        made.sort_by(|a, b| b.0.cmp(&a.0));
        let unset = made.iter().filter_map(|(path, inode)| {
            set_attributes(path, inode).during(Action::SetAttributes, path).err()
        });
        failures.extend(unset.map(|error: Error| error.to_string()));
        File::open(target).and_then(|dir| Ok(nix::unistd::syncfs(dir)?)).during(Action::Sync, target)?;
        Ok(failures)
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
