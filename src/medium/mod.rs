//! Append-only segments: the one way in which the journal, the entry logs and the catalog reach storage.

mod backup_dir;
mod checksum;
mod cookie;
mod in_place;
mod layout;
mod live_logs;
mod local;
mod local_dir;
mod local_segment;
mod lock;
mod opening;
mod pool;
mod reading;
#[cfg(any(test, fuzzing))]
#[cfg_attr(fuzzing, allow(dead_code))]
pub mod sim;
#[cfg(test)]
mod tests;
mod unmounted;
#[cfg(feature = "cluster")]
pub mod volume;

use std::io::IoSlice;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use backup_dir::BackupDir;
#[cfg(any(test, fuzzing))]
pub use checksum::ignoring_checksums;
pub use checksum::{checksum, checksums_match};
#[cfg(any(test, fuzzing))]
pub use cookie::Cookie;
pub use in_place::{Backing, InPlaceDir};
pub use layout::Layout;
pub use live_logs::LiveLogs;
use local::Local;
pub use lock::StoreLock;
pub use opening::{Intent, open, probe};
#[cfg_attr(not(feature = "cluster"), allow(unused_imports))]
pub use reading::{BookieState, Full, Outage, VolumeRole};
pub use reading::{ClusterReport, Fault, Reading};
pub use unmounted::UnmountedStore;

use crate::error::{Damage, Error, Location, Result};
use crate::format::Features;
use crate::text::MIB;

/// The bytes at the start of a journal segment that are not records.
pub const JOURNAL_HEADER_SIZE: usize = 64;

/// A ledger directory, by its position in the store's list. One that is removed keeps its place there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DirId(pub u16);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Journal,
    Catalog,
    EntryLog,
    SpareLog,
    SpareCatalog,
}

impl Kind {
    const ALL: [Kind; 5] = [Kind::Journal, Kind::Catalog, Kind::EntryLog, Kind::SpareLog, Kind::SpareCatalog];

    fn extension(self) -> &'static str {
        match self {
            Kind::Journal => "journal",
            Kind::Catalog => "catalog",
            Kind::EntryLog => "log",
            Kind::SpareLog => "spare-log",
            Kind::SpareCatalog => "spare-catalog",
        }
    }

    /// The segment of this kind with this number, in the first directory that the kind can be in.
    pub fn id(self, number: u64) -> SegmentId {
        SegmentId { kind: self, number, dir: DirId(0) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SegmentId {
    pub kind: Kind,
    pub number: u64,
    /// Always 0 for the journal, which has a directory of its own.
    pub dir: DirId,
}

impl SegmentId {
    pub fn name(self) -> String {
        format!("{:010}.{}", self.number, self.kind.extension())
    }

    pub fn is_in_ledger_dir(self, dir: DirId) -> bool {
        self.kind != Kind::Journal && self.dir == dir
    }

    fn parse(name: &str, dir: DirId) -> Option<SegmentId> {
        let (number, extension) = name.split_once('.')?;
        let kind = Kind::ALL.into_iter().find(|kind| kind.extension() == extension)?;
        let id = SegmentId { kind, number: number.parse().ok()?, dir };
        (id.name() == name).then_some(id)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Ledger,
    Index,
    Journal,
}

impl Role {
    const ALL: [Role; 3] = [Role::Ledger, Role::Index, Role::Journal];

    pub fn word(self) -> &'static str {
        match self {
            Role::Ledger => "ledger",
            Role::Index => "index",
            Role::Journal => "journal",
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "a volume has its ledgers on the cluster, and no disks of its own; add or decommission bookies instead"
)]
struct HasNoDisks;

pub trait Medium: Send + Sync {
    /// It tells this store from all others, its own backups included. It is the volume's id, or the journal directory's.
    fn identity(&self) -> uuid::Uuid;

    /// Every segment, in order.
    fn list(&self) -> Result<Vec<SegmentId>>;

    /// Makes an empty segment, in place of any of that name.
    fn create(&self, id: SegmentId) -> Result<Arc<dyn Segment>>;

    fn open(&self, id: SegmentId) -> Result<Arc<dyn Segment>>;

    /// Gives a segment's space a new name in the same directory. What it held may still be in it.
    fn recycle(&self, old: SegmentId, new: SegmentId) -> Result<Arc<dyn Segment>>;

    fn delete(&self, id: SegmentId) -> Result<()>;

    /// Makes durable what was created, recycled and deleted in the directory of `id`.
    #[track_caller]
    fn sync_names(&self, id: SegmentId) -> Result<()>;

    /// One reading a directory. The ledger directories come first, in the order of their ids.
    fn readings(&self) -> Vec<Reading>;

    /// The unit that a crash can tear. Writers never touch a synced one again.
    fn sector(&self) -> u64;

    /// Where a person would find the segment.
    fn location(&self, id: SegmentId) -> Location;

    /// The same for every segment of a kind, as a pattern.
    fn location_of_any(&self, kind: Kind) -> Location {
        match self.location(SegmentId { dir: self.readings()[0].id, ..kind.id(0) }) {
            Location::Path(first) => Location::from(&first.with_file_name(format!("*.{}", kind.extension()))),
            named => named,
        }
    }

    /// The features that the store uses. For a writer the list is durable, so their rows may be written.
    fn features(&self) -> Result<Features>;

    /// Lists more features, atomically and durably. The first makes the store one of format 2.
    /// After an error [`Medium::features`] gives the old list, and the next open finds the old or the new.
    fn set_features(&self, features: &Features) -> Result<()>;

    /// Has a segment's bytes outlive its deletion, and says where.
    fn set_aside(&self, id: SegmentId) -> Result<String>;

    /// Makes `path` a ledger directory, durably, unless it is one. After an error the next open may have it or not.
    fn add_dir(&self, _path: &Path) -> Result<()> {
        Err(Error::unusable(HasNoDisks))
    }

    /// Drops a ledger directory that has no segments, durably. After an error the next open may have it or not.
    fn remove_dir(&self, _id: DirId) -> Result<()> {
        Err(Error::unusable(HasNoDisks))
    }

    /// Whether `path` was a ledger directory. If so, this deletes what a removal that was cut short has left of it.
    fn delete_cookie_if_removed(&self, _path: &Path) -> Result<bool> {
        Err(Error::unusable(HasNoDisks))
    }

    /// Called once a new store's first journal and catalog are durable.
    fn finish_formatting(&self) -> Result<()> {
        Ok(())
    }

    fn cluster(&self) -> Option<ClusterReport> {
        None
    }

    /// Fails once the medium is known to have lost all that it had made durable. It waits for nothing.
    fn check_not_wiped(&self) -> Result<()> {
        Ok(())
    }

    /// Whether space can be set aside ahead of its use.
    fn can_preallocate(&self) -> bool {
        true
    }

    /// Whether it compresses the journal, once the store lists [`crate::format::COMPRESSED_JOURNAL`].
    fn can_compress_journal(&self) -> bool {
        false
    }

    /// How often the readings must be taken, whatever `check-interval` says, for an outage to be noticed.
    fn outage_check_interval(&self) -> Option<Duration> {
        None
    }

    /// Whether another host may be adding and deleting segments. One that is open then stays as it was.
    /// A journal or catalog segment fails to open once the store has a feature that this bookiefs cannot read.
    fn has_other_writer(&self) -> bool {
        false
    }

    /// Whether a write waits out an outage, however long. If not, it fails for good after a while.
    fn wait_out_outages(&self, _wait: bool) {}

    /// Lets go of the store, so that another host can have it.
    fn close(&self) -> Result<()> {
        Ok(())
    }

    /// Whether the simulation has taken out the sync that is being called.
    #[cfg(test)]
    #[track_caller]
    fn skips_sync(&self) -> bool {
        false
    }

    /// A number that the past contents of a segment cannot have used.
    fn salt(&self) -> u32 {
        uuid::Uuid::new_v4().as_fields().0
    }

    /// The ledger directory that has most bytes available, and how many.
    fn roomiest_dir(&self) -> (DirId, u64) {
        let dirs = self.readings().into_iter().filter(|reading| reading.role == Role::Ledger);
        dirs.map(|reading| (reading.id, reading.available))
            .max_by_key(|(_, available)| *available)
            .unwrap_or_default()
    }

    /// The segments of one kind, in order.
    fn list_of(&self, kind: Kind) -> Result<Vec<SegmentId>> {
        Ok(self.list()?.into_iter().filter(|id| id.kind == kind).collect())
    }
}

pub trait Segment: Send + Sync {
    fn location(&self) -> &Location;

    /// The bytes written or allocated.
    fn size(&self) -> Result<u64>;

    /// Fills `buffer` as far as the segment goes, and returns how far that is.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize>;

    /// Writes at `offset`, which the caller takes for the end: whatever lay at or beyond it is forfeit.
    fn append_at(&self, offset: u64, parts: &[IoSlice]) -> Result<()>;

    /// Makes sure that no journal record is read at `offset`, where the next append will start.
    fn strike_out(&self, offset: u64) -> Result<()> {
        self.append_at(offset, &[IoSlice::new(&[0; 8])])
    }

    /// Sets space aside so that appends up to `size` cannot run out of it.
    fn allocate(&self, size: u64) -> Result<()>;

    /// Gives back the space beyond `size`.
    fn cut(&self, size: u64) -> Result<()>;

    #[track_caller]
    fn sync(&self) -> Result<()>;

    /// Readies a new segment to be synced often, up to `size`.
    fn prepare(&self, size: u64) -> Result<()> {
        self.allocate(size)
    }

    /// A hint about the bytes from `offset` on.
    fn advise(&self, _advice: Advice, _offset: u64, _len: u64) {}

    /// Whether damage takes whole sectors. If not, it can start at any byte, and it is worth finding out which.
    fn fails_by_sector(&self) -> bool {
        true
    }

    /// As [`Segment::read_at`], with zeros for the sectors that the device cannot read.
    fn read_around_errors(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        const SECTOR: usize = 4096;
        match self.read_at(offset, buffer) {
            Err(error) if error.is_damage() && buffer.len() > SECTOR => {
                let sectors = (offset..).step_by(SECTOR).zip(buffer.chunks_mut(SECTOR));
                sectors.map(|(at, sector)| self.read_around_errors(at, sector)).sum()
            }
            Err(error) if error.is_damage() => {
                let readable =
                    if self.fails_by_sector() { 0 } else { read_until_damage(self, offset, buffer)? };
                buffer[readable..].fill(0);
                Ok(buffer.len())
            }
            outcome => outcome,
        }
    }

    /// Reads exactly `len` bytes. `len` may come from storage, so a large one is checked first.
    fn read(&self, offset: u64, len: u64) -> Result<Vec<u8>> {
        let short = || Error::damaged(self.location(), Damage::EndsBefore(offset.saturating_add(len)));
        let is_large = len > 2 * MIB;
        if offset > i64::MAX as u64 / 2 || (is_large && offset.saturating_add(len) > self.size()?) {
            return Err(short());
        }
        let mut bytes = vec![0; len as usize];
        if self.read_at(offset, &mut bytes)? < bytes.len() { Err(short()) } else { Ok(bytes) }
    }
}

/// Fills the longest start of `buffer` that can be read, given that the whole cannot, and returns its length.
fn read_until_damage(segment: &(impl Segment + ?Sized), offset: u64, buffer: &mut [u8]) -> Result<usize> {
    let mut readable = 0;
    let mut unreadable = buffer.len();
    while readable + 1 < unreadable {
        let middle = readable.midpoint(unreadable);
        match segment.read_at(offset, &mut buffer[..middle]) {
            Ok(_) => readable = middle,
            Err(error) if error.is_damage() => unreadable = middle,
            Err(error) => return Err(error),
        }
    }
    Ok(readable)
}

#[derive(Clone, Copy)]
pub enum Advice {
    WillRead,
    /// Start writing them out, so that a later sync has less to wait for.
    WillSync,
    /// The next read must see what the device holds, not what a cache remembers.
    Uncache,
}

/// The little-endian `u32` at `at`, if `bytes` goes that far.
pub fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Appends `value` to `out` in postcard's encoding, which every stored structure uses.
pub fn encode(value: &impl Serialize, out: &mut Vec<u8>) {
    *out = postcard::to_extend(value, std::mem::take(out)).expect("plain data always encodes");
}
