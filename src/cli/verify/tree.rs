//! The files that are to be verified: those of a mount or an export, or of a store that is not mounted.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;

use crate::ids::LedgerId;
use crate::long_path::open_parent;
use crate::offline::Survey;
use crate::text;

/// Paths start at its root.
pub trait Tree: Sync {
    /// With its size. `None` if no regular file is there.
    fn open(&self, path: &[u8]) -> io::Result<Option<(Box<dyn Read + '_>, u64)>>;

    fn inode_at(&self, path: &[u8]) -> Option<u64>;

    fn is_file(&self, path: &[u8]) -> bool;

    /// The regular files and directories in `dir`, by name. It has none if it is absent.
    fn list(&self, dir: &[u8]) -> io::Result<Vec<(Vec<u8>, Kind)>>;

    /// Where it says that its ledgers are.
    fn ledger_paths(&self) -> BTreeMap<LedgerId, Vec<u8>>;

    fn is_same_file(&self, one: &[u8], other: &[u8]) -> bool {
        one == other || self.inode_at(one) == self.inode_at(other)
    }
}

pub enum Kind {
    File,
    Directory,
}

/// A mount, or an export.
pub struct Directory(pub PathBuf);

impl Directory {
    fn full(&self, path: &[u8]) -> PathBuf {
        self.0.join(OsStr::from_bytes(path))
    }
}

fn open(path: &Path) -> io::Result<File> {
    let flags = OFlag::O_RDONLY | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
    if path.as_os_str().len() < libc::PATH_MAX as usize {
        return Ok(nix::fcntl::open(path, flags, Mode::empty())?.into());
    }
    let (dir, name) = open_parent(path)?;
    Ok(openat(dir, name, flags, Mode::empty())?.into())
}

fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        || matches!(error.raw_os_error(), Some(libc::ELOOP | libc::ENXIO))
}

impl Tree for Directory {
    fn open(&self, path: &[u8]) -> io::Result<Option<(Box<dyn Read + '_>, u64)>> {
        match open(&self.full(path)).and_then(|file| Ok((file.metadata()?, file))) {
            Ok((metadata, file)) if metadata.is_file() => Ok(Some((Box::new(file), metadata.len()))),
            Err(error) if !is_absence(&error) => Err(error),
            _ => Ok(None),
        }
    }

    fn inode_at(&self, path: &[u8]) -> Option<u64> {
        self.full(path).symlink_metadata().ok().map(|file| file.ino())
    }

    fn is_file(&self, path: &[u8]) -> bool {
        self.full(path).is_file()
    }

    fn list(&self, dir: &[u8]) -> io::Result<Vec<(Vec<u8>, Kind)>> {
        let entries = match self.full(dir).read_dir() {
            Err(error) if is_absence(&error) => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut found = Vec::new();
        for entry in entries.flatten() {
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => found.push((entry.file_name().into_vec(), Kind::Directory)),
                Ok(kind) if kind.is_file() => found.push((entry.file_name().into_vec(), Kind::File)),
                _ => {}
            }
        }
        Ok(found)
    }

    fn ledger_paths(&self) -> BTreeMap<LedgerId, Vec<u8>> {
        let table = std::fs::read_to_string(self.0.join(".bookie/ledgers")).unwrap_or_default();
        let mut rows = table.lines().map(|row| row.split(' '));
        let Some(column) = rows.next().and_then(|mut names| names.position(|name| name == "path")) else {
            return BTreeMap::new();
        };
        let row_of = |mut fields: std::str::Split<char>| {
            Some((
                LedgerId(fields.next()?.parse().ok()?),
                text::unescape(fields.nth(column.checked_sub(1)?)?.as_bytes()),
            ))
        };
        rows.filter_map(row_of).collect()
    }
}

impl Tree for Survey {
    /// No receipt is about an in-place file, so one counts as empty.
    fn open(&self, path: &[u8]) -> io::Result<Option<(Box<dyn Read + '_>, u64)>> {
        let Some((_, inode)) = self.find(path).filter(|_| self.is_file(path)) else { return Ok(None) };
        let Some(ledger) = inode.ledger() else { return Ok(Some((Box::new(io::empty()), 0))) };
        let reader = self.read_ledger(ledger);
        let size = reader.size;
        Ok(Some((Box::new(reader), size)))
    }

    fn inode_at(&self, path: &[u8]) -> Option<u64> {
        self.find(path).map(|(ino, _)| ino.0)
    }

    fn is_file(&self, path: &[u8]) -> bool {
        self.find(path).is_some_and(|(_, inode)| inode.is_regular_file())
    }

    fn list(&self, dir: &[u8]) -> io::Result<Vec<(Vec<u8>, Kind)>> {
        let Some((dir, _)) = self.find(dir) else { return Ok(Vec::new()) };
        let mut found = Vec::new();
        for (_, name, ino) in self.catalog.names().list(dir, 0) {
            match self.catalog.inode(ino) {
                Some(inode) if inode.is_dir() => found.push((name.into(), Kind::Directory)),
                Some(inode) if inode.is_regular_file() => found.push((name.into(), Kind::File)),
                _ => {}
            }
        }
        Ok(found)
    }

    fn ledger_paths(&self) -> BTreeMap<LedgerId, Vec<u8>> {
        Survey::ledger_paths(self)
            .into_iter()
            .map(|(id, path)| (id, text::unescape(path.as_bytes())))
            .collect()
    }
}
