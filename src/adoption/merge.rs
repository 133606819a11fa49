//! Moves an exported tree into a directory that may not be empty.
//!
//! What is there stays as it is, since a program may have it open. It was written while nothing was mounted,
//! or an earlier move in or out was cut short.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::RenameFlags;
use rustix::io::Errno;

use super::originals::{move_to_free_name, path_of};
use super::undo::Warn;
use crate::{sparse, text};

/// Leaves `from` empty. `shown` is the path of `to`.
pub(super) fn merge(from: &File, to: &File, shown: &Path, warn: Warn) -> io::Result<()> {
    for entry in path_of(from).read_dir()?.collect::<io::Result<Vec<_>>>()? {
        let name = entry.file_name();
        match rustix::fs::renameat_with(from, &name, to, &name, RenameFlags::NOREPLACE) {
            Err(Errno::EXIST) => resolve_clash(from, to, &name, shown, warn)?,
            outcome => outcome?,
        }
    }
    Ok(())
}

fn resolve_clash(from: &File, to: &File, name: &OsStr, shown: &Path, warn: Warn) -> io::Result<()> {
    let [ours, theirs] = [from, to].map(|dir| path_of(dir).join(name));
    let [exported, found] = [ours.symlink_metadata()?, theirs.symlink_metadata()?];
    // A directory with other rights could show the files to other users.
    if (exported.mode(), exported.uid(), exported.gid()) == (found.mode(), found.uid(), found.gid()) {
        if exported.is_dir() {
            merge(
                &open(&ours, libc::O_DIRECTORY)?,
                &open(&theirs, libc::O_DIRECTORY)?,
                &shown.join(name),
                warn,
            )?;
            return fs::remove_dir(ours);
        }
        if (exported.len(), exported.modified()?) == (found.len(), found.modified()?)
            && (!exported.is_file() || is_same(&open(&ours, 0)?, &open(&theirs, 0)?, exported.len())?)
        {
            return fs::remove_file(ours);
        }
    }
    let wanted = Path::new(name).with_added_extension("before-undo");
    let taken = move_to_free_name(from, name, to, wanted.as_os_str())?;
    let [name, taken] = [Path::new(name), &taken].map(|name| text::path(&shown.join(name)));
    warn(format!("{name} was written while nothing was mounted, so the store's is now {taken}"));
    Ok(())
}

/// Another user may have put a link or a FIFO there since it was looked at.
fn open(path: &Path, flags: i32) -> io::Result<File> {
    File::options().read(true).custom_flags(flags | libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

/// Each is compared where it has data, so holes cost nothing.
fn is_same(one: &File, other: &File, size: u64) -> io::Result<bool> {
    for (file, counterpart) in [(one, other), (other, one)] {
        for chunk in sparse::chunks(file, size) {
            let (offset, bytes) = chunk?;
            let mut found = vec![0; bytes.len()];
            counterpart.read_exact_at(&mut found, offset)?;
            if found != bytes {
                return Ok(false);
            }
        }
    }
    Ok(true)
}
