//! `filters/` in the index directory: a file for each entry log. It is a cache, so nothing here is synced.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::{Filter, slot_of};
use crate::entry_log::Row;
use crate::ids::LogId;

const MOST_IN_ONE_READ: usize = 32;

pub struct FilterDir(PathBuf);

/// The filters of one entry log.
pub struct FilterFile {
    file: File,
    /// The slots that end beyond this have not been made yet.
    pub len: u64,
}

/// What is in a block's slot.
pub enum Slot<'a> {
    /// It has none, or none yet.
    Absent,
    Damaged,
    Sound(Filter<'a>),
}

impl FilterDir {
    pub fn within(index_dir: &Path) -> FilterDir {
        FilterDir(index_dir.join("filters"))
    }

    fn path(&self, log: LogId) -> PathBuf {
        self.0.join(format!("{:010}.filters", log.0))
    }

    /// The length of each file.
    pub fn list(&self) -> BTreeMap<LogId, u64> {
        let describe = |entry: fs::DirEntry| {
            let number = entry.file_name().to_str()?.strip_suffix(".filters")?.parse().ok()?;
            Some((LogId(number), entry.metadata().ok()?.len()))
        };
        self.0.read_dir().into_iter().flatten().flatten().filter_map(describe).collect()
    }

    pub fn open(&self, log: LogId) -> io::Result<FilterFile> {
        FilterFile::new(File::open(self.path(log))?)
    }

    /// Makes it, if need be.
    pub fn open_for_writing(&self, log: LogId) -> io::Result<FilterFile> {
        match fs::create_dir(&self.0) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            outcome => outcome?,
        }
        let mut options = File::options();
        FilterFile::new(options.read(true).write(true).create(true).mode(0o600).open(self.path(log))?)
    }

    pub fn delete(&self, log: LogId) -> io::Result<()> {
        fs::remove_file(self.path(log))
    }
}

impl FilterFile {
    fn new(file: File) -> io::Result<FilterFile> {
        Ok(FilterFile { len: file.metadata()?.len(), file })
    }

    /// Visits the slot of each of `rows`.
    pub fn read(&self, rows: &[Row], mut visit: impl FnMut(&Row, Slot)) {
        let adjacent = rows.chunk_by(|one, next| one.end() == next.at);
        for run in adjacent.flat_map(|run| run.chunks(MOST_IN_ONE_READ)) {
            self.read_run(run, &mut visit);
        }
    }

    /// `rows` lie one after the other, so they take one read.
    fn read_run(&self, rows: &[Row], visit: &mut impl FnMut(&Row, Slot)) {
        let made = |row: &Row| slot_of(row).filter(|slot| slot.end <= self.len);
        let start = rows.iter().find_map(made).map_or(0, |slot| slot.start);
        let end = rows.iter().rev().find_map(made).map_or(0, |slot| slot.end);
        let mut bytes = vec![0; (end - start) as usize];
        let is_read = self.file.read_exact_at(&mut bytes, start).is_ok();
        for row in rows {
            let Some(slot) = made(row) else {
                visit(row, Slot::Absent);
                continue;
            };
            let slot = &bytes[(slot.start - start) as usize..(slot.end - start) as usize];
            visit(
                row,
                Filter::decode(&row.span, slot).filter(|_| is_read).map_or(Slot::Damaged, Slot::Sound),
            );
        }
    }

    pub fn write(&self, slot_start: u64, filter: &[u8]) -> io::Result<()> {
        self.file.write_all_at(filter, slot_start)
    }

    /// Says that all slots up to `len` have been made.
    pub fn finish(self, len: u64) -> io::Result<()> {
        self.file.set_len(len)
    }
}
