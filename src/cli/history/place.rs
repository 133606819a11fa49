//! A tree that has a history: a mount, or an export.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};

use crate::daemon::{mounts, resolve};
use crate::text::{self, MIB};

pub struct Place {
    pub root: PathBuf,
    /// The part of it that was asked about. It is empty for the whole.
    pub below: Vec<u8>,
    pub is_mount: bool,
}

impl Place {
    /// The tree that `path` is in, whether that exists or not.
    pub fn around(path: &Path) -> Result<Place> {
        let path = resolve(path)?;
        let mounts = mounts::all()?.into_iter().map(|mount| mount.mountpoint);
        let mount = mounts.filter(|top| path.starts_with(top)).max_by_key(|top| top.as_os_str().len());
        // Whoever may write in a directory can make a `.bookie` there. So the outermost counts, if it belongs there.
        let is_export = |dir: &&Path| {
            let owner_of = |path: &Path| path.symlink_metadata().ok().map(|file| file.uid());
            let owner = owner_of(&dir.join(".bookie"));
            owner.is_some() && (owner == Some(0) || owner == owner_of(dir))
        };
        let is_mount = mount.is_some();
        let root = mount.or_else(|| path.ancestors().filter(is_export).last().map(Path::to_owned));
        let root = root.with_context(|| {
            format!(
                "{} is neither on a bookiefs mount nor in an export of a store that has a history",
                text::path(&path)
            )
        })?;
        Ok(Place { below: path.strip_prefix(&root)?.as_os_str().as_bytes().into(), root, is_mount })
    }

    /// As [`Place::around`], but a directory that has a history is taken as it is, wherever it lies.
    pub fn at_or_around(path: &Path) -> Result<Place> {
        let root = resolve(path)?;
        if mounts::at(&root)?.is_none() && root.join(crate::history::PATH).is_file() {
            return Ok(Place { root, below: Vec::new(), is_mount: false });
        }
        Place::around(path)
    }

    /// Whether `path` is the part that was asked about, or lies below it.
    pub fn includes(&self, path: &[u8]) -> bool {
        self.below.is_empty() || is_at_or_below(path, &self.below)
    }

    pub fn open_history(&self) -> Result<HistoryFile> {
        let path = self.root.join(crate::history::PATH);
        let file = File::open(&path).map_err(|error| {
            let advice = match error.kind() {
                ErrorKind::PermissionDenied if self.is_mount => "only root and the mounting user may",
                ErrorKind::NotFound if self.is_mount => {
                    "name the whole mount and no bind mount of a part, or if it is of an older version, run `bookiefs restart`"
                }
                ErrorKind::NotFound => "the store had no history, or the export has lost it",
                _ if self.is_mount => "see .bookie/status",
                _ => "run this as the user who made the export",
            };
            anyhow!("cannot read {}: {error}; {advice}", text::path(&path))
        })?;
        Ok(HistoryFile::of(file))
    }
}

pub fn is_at_or_below(path: &[u8], top: &[u8]) -> bool {
    matches!(path.strip_prefix(top), Some([] | [b'/', ..]))
}

/// The history's lines. At the end of a mount's, there may be more at the next try.
pub struct HistoryFile {
    file: BufReader<Box<dyn Rereadable>>,
    line: Vec<u8>,
}

trait Rereadable: Read + Seek {}
impl<T: Read + Seek> Rereadable for T {}

impl HistoryFile {
    pub fn of(lines: impl Read + Seek + 'static) -> HistoryFile {
        HistoryFile { file: BufReader::with_capacity(MIB as usize / 2, Box::new(lines)), line: Vec::new() }
    }

    /// With its newline.
    pub fn next(&mut self) -> Result<Option<&[u8]>> {
        self.line.clear();
        // A line that is cut short here is no record.
        let mut bounded = (&mut self.file).take(MIB);
        let len = bounded.read_until(b'\n', &mut self.line).map_err(|error| match error.raw_os_error() {
            Some(libc::ESTALE) => anyhow!("the history was trimmed while it was being read; try again"),
            _ => anyhow!("cannot read the history: {error}; if the store is damaged, `bookiefs check --repair` saves the rest"),
        })?;
        Ok((len > 0).then_some(&self.line))
    }

    pub fn rewind(&mut self) -> Result<()> {
        Ok(self.file.rewind()?)
    }
}
