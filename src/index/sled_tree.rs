//! sled, kept at arm's length: damage can make it panic, and its `flush` does not sync.
//!
//! A note beside sled's files says how far they can be trusted:
//!
//! | Note        | The last process                      | At open                      |
//! |-------------|---------------------------------------|------------------------------|
//! | a checksum  | closed the index                      | used if the files match it   |
//! | `in use`    | died with the index open              | used, and checked as it goes |
//! | none        | died inside sled's open, or never ran | thrown away                  |

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::RangeInclusive;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use super::{IndexCorrupt, Key};

const NOTE: &str = "sled.note";
const IN_USE: &str = "in use";
const CACHE: u64 = 1 << 20;
/// sled grows by this much at a time, which must fit in the slack of a 64 MiB disk.
const SEGMENT: usize = 32 << 10;

thread_local! {
    static GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// Whether a panic on this thread is sled's, and will be turned into a rebuild.
pub fn catches_panic() -> bool {
    GUARDED.get()
}

fn guarded<T>(work: impl FnOnce() -> sled::Result<T>) -> Result<T, IndexCorrupt> {
    GUARDED.set(true);
    let outcome = catch_unwind(AssertUnwindSafe(work));
    GUARDED.set(false);
    outcome.map_err(|_| IndexCorrupt::SledPanicked)?.map_err(IndexCorrupt::Sled)
}

pub struct SledTree {
    /// Absent only while the tree is being dropped.
    db: Option<sled::Db>,
    dir: PathBuf,
}

impl SledTree {
    pub fn open(dir: PathBuf, afresh: bool) -> Result<SledTree, IndexCorrupt> {
        let files = dir.join("sled");
        let db = guarded(|| {
            let note = fs::read_to_string(dir.join(NOTE)).unwrap_or_default();
            let trusted = !afresh && (note == IN_USE || was_closed_intact(&dir));
            distrust(&dir);
            if !trusted && files.exists() {
                fs::remove_dir_all(&files)?;
            }
            // Not `create_dir_all`: a directory that has vanished must not be made again.
            fs::create_dir(&files).or_else(|error| if files.is_dir() { Ok(()) } else { Err(error) })?;
            // sled takes a snapshot that a full disk cut short for corruption.
            for path in listing(&files)? {
                if path.extension().is_some_and(|extension| extension == "generating") {
                    fs::remove_file(path)?;
                }
            }
            let db = sled::Config::new()
                .path(&files)
                .cache_capacity(CACHE)
                .segment_size(SEGMENT)
                .flush_every_ms(None)
                .open()?;
            fs::write(dir.join(NOTE), IN_USE)?;
            Ok(db)
        })?;
        Ok(SledTree { db: Some(db), dir })
    }

    fn with<T>(&self, work: impl FnOnce(&sled::Db) -> sled::Result<T>) -> Result<T, IndexCorrupt> {
        guarded(|| work(self.db.as_ref().ok_or_else(|| io::Error::other("the index is closed"))?))
    }

    /// One plain insert at a time: sled's batches hold on to their memory for long.
    pub fn insert(&self, key: &Key, value: &[u8]) -> Result<(), IndexCorrupt> {
        self.with(|db| db.insert(key, value).map(drop))
    }

    pub fn scan(
        &self,
        range: RangeInclusive<Key>,
        mut visit: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> Result<(), IndexCorrupt> {
        self.with(|db| {
            for pair in db.range(range) {
                let (key, value) = pair?;
                if !visit(&key, &value) {
                    break;
                }
            }
            Ok(())
        })
    }

    pub fn bytes(&self) -> Result<u64, IndexCorrupt> {
        self.with(sled::Db::size_on_disk)
    }

    pub fn flush(&self) -> Result<(), IndexCorrupt> {
        self.with(|db| {
            db.flush()?;
            File::open(self.dir.join("sled/db"))?.sync_data()?;
            Ok(File::open(self.dir.join("sled"))?.sync_all()?)
        })
    }

    pub fn close(self) -> Result<(), IndexCorrupt> {
        self.flush()?;
        let dir = self.dir.clone();
        drop(self);
        guarded(|| Ok(fs::write(dir.join(NOTE), fingerprint(&dir.join("sled"))?)?))
    }
}

impl Drop for SledTree {
    fn drop(&mut self) {
        let db = self.db.take();
        // sled flushes as it is dropped, which can meet the same damage.
        let _ = guarded(|| {
            drop(db);
            Ok(())
        });
    }
}

fn listing(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn fingerprint(dir: &Path) -> io::Result<String> {
    let mut text = String::new();
    for path in listing(dir)? {
        if path.is_dir() {
            text += &fingerprint(&path)?;
            continue;
        }
        let mut reader = crc32c::Crc32cReader::new(File::open(&path)?);
        let len = io::copy(&mut io::BufReader::with_capacity(1 << 18, reader.by_ref()), &mut io::sink())?;
        text += &format!("{len} {:08x}\n", reader.crc32c());
    }
    Ok(text)
}

/// Whether the index in `dir` is exactly as it was when it was closed.
pub fn was_closed_intact(dir: &Path) -> bool {
    fingerprint(&dir.join("sled"))
        .is_ok_and(|found| fs::read_to_string(dir.join(NOTE)).is_ok_and(|note| note == found))
}

/// Has the index in `dir` thrown away when it is next opened.
pub fn distrust(dir: &Path) {
    let _ = fs::remove_file(dir.join(NOTE));
}
