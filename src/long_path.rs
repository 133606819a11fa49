//! Reaching a file whose path is longer than the kernel takes at once.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, open, openat};
use nix::sys::stat::Mode;

/// The directory that has `path`, and its name there. A tree can be deeper than PATH_MAX, so the way
/// to it is taken in steps.
pub fn open_parent(path: &Path) -> io::Result<(OwnedFd, &OsStr)> {
    const NAMES_PER_STEP: usize = libc::PATH_MAX as usize / 256 - 1;
    let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
    let mut names: Vec<_> = path.iter().collect();
    let name = names.pop().unwrap_or_default();
    let mut dir = open(if path.is_absolute() { "/" } else { "." }, flags, Mode::empty())?;
    for step in names.chunks(NAMES_PER_STEP) {
        dir = openat(dir, &PathBuf::from_iter(step), flags, Mode::empty())?;
    }
    Ok((dir, name))
}
