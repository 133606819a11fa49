//! Writes a survey's files out as plain files.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufWriter};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use nix::fcntl::{AtFlags, OFlag, openat};
use nix::sys::stat::{FchmodatFlags, Mode, SFlag, UtimensatFlags, fchmodat, mkdirat, mknodat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{fchownat, linkat, mkfifoat, symlinkat};

use super::{Progress, Survey};
use crate::catalog::{ACCESS_ACL, Body, DEFAULT_ACL, Inode, Xattr, is_acl};
use crate::error::{Action, During, Result};
use crate::ids::{Ino, LedgerId, Time};
use crate::long_path::open_parent;
use crate::{sparse, text};

impl Survey {
    /// `target` must be new or empty. Lost bytes are left as holes. Returns the names that could
    /// not be written, with why; running out of space ends it.
    pub fn export(&self, target: &Path, progress: Progress) -> Result<Vec<String>> {
        let mut pending = self.prepare_target(target)?;
        let total = self.data_bytes();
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
                if matches!(inode.body, Body::Socket) {
                    continue;
                }
                let outcome = match exported.get(&ino) {
                    Some(first) => link(first, &path),
                    None => self.create(ino, &inode.body, &path, &mut advance),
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

    /// What an export takes on a filesystem with blocks of this size, give or take its own tables.
    pub fn room_for_export(&self, block: u64) -> u64 {
        self.data_bytes() + block * self.catalog.inodes().count() as u64
    }

    /// What the ledgers and the in-place files hold, but for their holes.
    fn data_bytes(&self) -> u64 {
        let of_ledgers = self.blocks.values().flatten().map(|source| u64::from(source.span().bytes));
        of_ledgers.chain(self.backing.values().map(|file| file.allocated.min(file.size))).sum()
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
        if self.catalog.totals().retired_ledgers > 0 {
            let table = target.join(".bookie/former-paths");
            create_private_dirs(&target.join(".bookie"))?;
            fs::write(&table, self.former_paths()).during(Action::Write, &table)?;
        }
        Ok(tops)
    }

    /// Adds to an export what `verify` needs: the history, and where each ledger is.
    pub fn export_proof(&self, target: &Path) -> Result<()> {
        let Some(head) = self.catalog.history_head() else { return Ok(()) };
        create_private_dirs(&target.join(".bookie"))?;
        let mut table = String::from("id path\n");
        for (id, path) in self.ledger_paths() {
            table += &format!("{id} {path}\n");
        }
        let path = target.join(".bookie/ledgers");
        fs::write(&path, table).during(Action::Write, &path)?;
        let path = target.join(crate::history::PATH);
        let written =
            File::create(&path).and_then(|file| self.export_history(head, &mut BufWriter::new(file)));
        written.during(Action::Write, &path)
    }

    /// A row for each retired ledger and rolled file.
    fn former_paths(&self) -> String {
        let mut table = String::from("id path former_path\n");
        for (id, ledger) in self.catalog.ledgers_after(LedgerId(0)) {
            if let Some(former) = ledger.retired_from() {
                table += &format!("{id} {} {}\n", self.catalog.describe(ledger.inode), text::escape(former));
            }
        }
        table
    }

    /// Sets owners, modes and times, and returns what failed. This comes last, and a directory after all
    /// that is in it, so that no other user can get in and swap a name while the export still uses it.
    fn export_attributes(&self, exported: BTreeMap<Ino, PathBuf>) -> Vec<String> {
        let mut bottom_up: Vec<_> = exported.into_iter().collect();
        bottom_up.sort_by(|(_, a), (_, b)| b.cmp(a));
        let mut failures = Vec::new();
        for (ino, path) in bottom_up {
            if let Err(error) = self.export_attributes_of(ino, &path) {
                failures.push(error.to_string());
            }
        }
        failures
    }

    pub fn export_attributes_of(&self, ino: Ino, path: &Path) -> Result<()> {
        let Some(mut inode) = self.catalog.inode(ino).cloned() else { return Ok(()) };
        if let Some(backing) = self.backing.get(&ino) {
            inode.mtime = backing.mtime;
        }
        set_attributes(path, &inode, &self.catalog.xattrs(ino)).during(Action::SetAttributes, path)
    }

    fn create(&self, ino: Ino, body: &Body, path: &Path, advance: &mut impl FnMut(u64)) -> io::Result<()> {
        let (dir, name) = open_parent(path)?;
        let create_file = || {
            let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
            openat(&dir, name, flags, Mode::S_IRUSR | Mode::S_IWUSR).map(File::from)
        };
        match body {
            Body::Directory => mkdirat(dir, name, Mode::S_IRWXU)?,
            Body::File(ledger) => self.export_ledger(*ledger, &create_file()?, advance)?,
            Body::InPlace { .. } => self.export_in_place(ino, &create_file()?, advance)?,
            Body::CharDevice(number) => mknodat(dir, name, SFlag::S_IFCHR, Mode::empty(), (*number).into())?,
            Body::BlockDevice(number) => mknodat(dir, name, SFlag::S_IFBLK, Mode::empty(), (*number).into())?,
            Body::Symlink(to) => symlinkat(OsStr::from_bytes(to), dir, name)?,
            Body::Fifo => mkfifoat(dir, name, Mode::S_IRUSR)?,
            Body::Socket => unreachable!("sockets are not exported"),
        }
        Ok(())
    }

    fn export_ledger(&self, ledger: LedgerId, file: &File, advance: &mut impl FnMut(u64)) -> io::Result<()> {
        for source in self.sources(ledger) {
            let block = source.load(&*self.medium).map_err(io::Error::other)?;
            file.write_all_at(&block.data, block.span.offset)?;
            advance(block.span.bytes.into());
        }
        file.set_len(self.catalog.ledger(ledger).map_or(0, |ledger| ledger.size))
    }

    fn export_in_place(&self, ino: Ino, file: &File, advance: &mut impl FnMut(u64)) -> io::Result<()> {
        let (Some(dir), Some(backing)) = (&self.in_place_dir, self.backing.get(&ino)) else { return Ok(()) };
        let source = dir.open(ino).map_err(io::Error::other)?;
        for chunk in sparse::chunks(&source, backing.size) {
            let (offset, bytes) = chunk?;
            file.write_all_at(&bytes, offset)?;
            advance(bytes.len() as u64);
        }
        file.set_len(backing.size)
    }
}

fn create_private_dirs(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).during(Action::Create, path)
}

fn link(first: &Path, path: &Path) -> io::Result<()> {
    let (first_dir, first_name) = open_parent(first)?;
    let (dir, name) = open_parent(path)?;
    Ok(linkat(first_dir, first_name, dir, name, AtFlags::empty())?)
}

/// If the owner or an ACL cannot be set, the mode stays private: without its ACL, a file's mode could let in its whole group.
fn set_attributes(path: &Path, inode: &Inode, xattrs: &[Xattr]) -> io::Result<()> {
    let (dir, name) = open_parent(path)?;
    let short_path = Path::new("/proc/self/fd").join(dir.as_raw_fd().to_string()).join(name);
    if nix::unistd::geteuid().is_root() {
        fchownat(&dir, name, Some(inode.uid.into()), Some(inode.gid.into()), AtFlags::AT_SYMLINK_NOFOLLOW)?;
    } else {
        // It works if the user is in that group.
        let _ = fchownat(&dir, name, None, Some(inode.gid.into()), AtFlags::AT_SYMLINK_NOFOLLOW);
    }
    // The target's default ACL may have given it some.
    for inherited in [ACCESS_ACL, DEFAULT_ACL].map(OsStr::from_bytes) {
        if xattr::get(&short_path, inherited).is_ok_and(|acl| acl.is_some()) {
            xattr::remove(&short_path, inherited)?;
        }
    }
    // An ACL can take away the owner's right to set the others, so it comes last.
    let (acls, others): (Vec<_>, Vec<_>) = xattrs.iter().partition(|(name, _)| is_acl(name));
    let set = |(name, value): &Xattr| {
        let name_it =
            |error| io::Error::other(format!("the filesystem refuses its {}: {error}", text::escape(name)));
        xattr::set(&short_path, OsStr::from_bytes(name), value).map_err(name_it)
    };
    let outcomes_of_others = others.into_iter().map(set).collect::<Vec<_>>();
    acls.into_iter().try_for_each(set)?;
    if !matches!(inode.body, Body::Symlink(_)) {
        // The mount was nosuid, and the target may not be.
        let mode = if inode.is_dir() { inode.mode } else { inode.mode & 0o777 };
        fchmodat(&dir, name, Mode::from_bits_truncate(mode.into()), FchmodatFlags::FollowSymlink)?;
    }
    let [atime, mtime] = [inode.atime, inode.mtime].map(timespec);
    utimensat(&dir, name, &atime, &mtime, UtimensatFlags::NoFollowSymlink)?;
    outcomes_of_others.into_iter().collect()
}

/// `TimeSpec::nanoseconds` would panic at both ends of a [`Time`]'s range.
fn timespec(time: Time) -> TimeSpec {
    const SECOND: i64 = 1_000_000_000;
    TimeSpec::new(time.0.div_euclid(SECOND), time.0.rem_euclid(SECOND))
}
