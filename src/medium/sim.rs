//! A medium in memory that loses, tears and fails as a disk can. One seed replays one run exactly.

use std::collections::{BTreeMap, BTreeSet};
use std::io::IoSlice;
use std::panic::Location as Caller;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use parking_lot::Mutex;

use super::{Advice, DirId, Kind, Medium, Reading, Role, Segment, SegmentId};
use crate::error::{Action, Error, Location, Result};
use crate::format::Features;

const SECTOR: usize = 512;
pub const FIRST_DIRS: [DirId; 2] = [DirId(0), DirId(1)];
const JOURNAL_DEVICE: u16 = u16::MAX;
/// A size that no run fills.
pub const LARGE_DISK: u64 = 1 << 30;

/// The file and line from which a sync was called.
pub type SyncSite = (&'static str, u32);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The process dies part-way through the operation, and does nothing more.
    Death,
    /// The same, at the next sync of a directory: those are too few to be hit by chance.
    DeathAtNames,
    Io,
    NoSpace,
}

#[derive(Clone)]
pub struct Sim {
    disk: Arc<Mutex<Disk>>,
    has_other_writer: bool,
}

pub struct Disk {
    rng: fastrand::Rng,
    files: Vec<File>,
    names: BTreeMap<SegmentId, usize>,
    durable_names: BTreeMap<SegmentId, usize>,
    unsynced_names: Vec<NameChange>,
    features: Features,
    /// The ledger directories that the cookie lists, and those that this process uses.
    listed_dirs: BTreeSet<DirId>,
    open_dirs: BTreeSet<DirId>,
    /// The bytes that each ledger directory can hold.
    pub size: u64,
    /// Set whenever a write does not fit in that.
    pub ran_out: bool,
    /// Strikes the operation that this many others come before.
    pub next_fault: Option<(u32, Fault)>,
    pub dead: bool,
    /// Whether an operation has been made to fail since the last restart.
    pub struck: bool,
    /// Whether that was with EIO, after which the cache may hold what the disk never will.
    pub io_failed: bool,
    pub sync_sites: BTreeSet<SyncSite>,
    /// A sync that does nothing, to prove that the tests notice.
    pub skipped_sync: Option<SyncSite>,
}

#[derive(Default)]
struct File {
    cached: Vec<u8>,
    durable: Vec<u8>,
    dirty: BTreeSet<usize>,
    /// Sectors that a failed sync gave up on: still cached, but no later sync writes them.
    abandoned: BTreeSet<usize>,
}

#[derive(Clone, Copy)]
struct NameChange {
    old: Option<SegmentId>,
    new: Option<SegmentId>,
    file: usize,
}

fn directory(id: SegmentId) -> Option<DirId> {
    (id.kind != Kind::Journal).then_some(id.dir)
}

impl NameChange {
    fn apply(self, names: &mut BTreeMap<SegmentId, usize>) {
        if self.old.is_none_or(|old| names.get(&old) == Some(&self.file)) {
            if let Some(old) = self.old {
                names.remove(&old);
            }
            if let Some(new) = self.new {
                names.insert(new, self.file);
            }
        }
    }
}

impl File {
    fn sector(&self, sector: usize) -> std::ops::Range<usize> {
        let len = self.cached.len().min(self.durable.len());
        (sector * SECTOR).min(len)..((sector + 1) * SECTOR).min(len)
    }

    fn persist(&mut self, sector: usize) {
        let range = self.sector(sector);
        self.durable[range.clone()].copy_from_slice(&self.cached[range]);
    }

    /// Lets each dirty sector reach the disk, stay behind or tear, whatever the order of the writes.
    fn lose_some(&mut self, rng: &mut fastrand::Rng) {
        if rng.bool() {
            self.durable.resize(self.cached.len(), 0);
        }
        let survival = [0, 50, 90, 100][rng.usize(..4)];
        for sector in self.dirty.clone() {
            if rng.u32(..100) < survival {
                self.persist(sector);
            } else if rng.u32(..8) == 0 {
                let range = self.sector(sector);
                rng.fill(&mut self.durable[range]);
            }
        }
    }
}

impl Disk {
    /// Counts an operation, and fails it if its turn has come.
    fn step(&mut self, action: Action, location: impl Into<Location>, needs_space: bool) -> Result<()> {
        let mut errno = self.dead.then_some(Errno::EIO);
        match &mut self.next_fault {
            _ if self.dead => {}
            Some((_, Fault::DeathAtNames)) => {}
            Some((0, Fault::NoSpace)) if !needs_space => {}
            Some((0, fault)) => {
                errno = Some(if *fault == Fault::NoSpace { Errno::ENOSPC } else { Errno::EIO });
                self.io_failed |= *fault == Fault::Io;
                self.dead = *fault == Fault::Death;
                self.struck = true;
                self.next_fault = None;
            }
            Some((remaining, _)) => *remaining -= 1,
            None => {}
        }
        errno.map_or(Ok(()), |errno| Err(Error::io(action, location, errno)))
    }

    fn used(&self, dir: Option<DirId>) -> u64 {
        let files = self.names.iter().filter(|(id, _)| directory(**id) == dir);
        files.map(|(_, file)| self.files[*file].cached.len() as u64).sum()
    }

    fn grow(&mut self, segment: &SimSegment, len: usize) -> Result<()> {
        let more = len.saturating_sub(self.files[segment.file].cached.len());
        if more > 0 {
            if segment.dir.is_some() && self.used(segment.dir) + more as u64 > self.size {
                self.ran_out = true;
                return Err(Error::io(Action::Write, &segment.location, Errno::ENOSPC));
            }
            self.files[segment.file].cached.resize(len, 0);
        }
        Ok(())
    }

    fn rename(&mut self, change: NameChange) {
        change.apply(&mut self.names);
        self.unsynced_names.push(change);
    }

    fn file(&self, id: SegmentId) -> Result<usize> {
        let file = self.names.get(&id).filter(|_| self.reaches(id));
        file.copied().ok_or_else(|| Error::io(Action::Open, &id.name(), Errno::ENOENT))
    }

    fn reaches(&self, id: SegmentId) -> bool {
        directory(id).is_none_or(|dir| self.open_dirs.contains(&dir))
    }

    /// As with a rename, an attempt that fails or is cut short by death may have taken effect, unless it found no room.
    fn change_dirs(&mut self, change: impl Fn(&mut BTreeSet<DirId>) -> bool) -> Result<()> {
        let was_dead = self.dead;
        let outcome = self.step(Action::Write, Location::Named("the cookie"), true);
        match &outcome {
            Ok(()) => {
                change(&mut self.listed_dirs);
                self.open_dirs = self.listed_dirs.clone();
            }
            Err(error) if !was_dead && !error.is_no_space() && self.rng.bool() => {
                change(&mut self.listed_dirs);
            }
            Err(_) => {}
        }
        outcome
    }

    fn skips(&mut self, caller: &'static Caller<'static>) -> bool {
        self.sync_sites.insert((caller.file(), caller.line()));
        self.skipped_sync == Some((caller.file(), caller.line()))
    }

    /// Flips a bit of a segment, in the cache and on the disk.
    pub fn rot(&mut self, id: SegmentId, offset: u64) {
        let file = &mut self.files[self.names[&id]];
        file.cached[offset as usize] ^= 1;
        file.durable[offset as usize] ^= 1;
    }

    /// A new process starts. What the last one wrote is still cached.
    pub fn restart(&mut self) {
        self.dead = false;
        self.struck = false;
        self.next_fault = None;
        self.open_dirs = self.listed_dirs.clone();
    }

    pub fn cut_power(&mut self) {
        // Lost in any pattern: nothing orders two changes to a directory but a sync between them.
        for change in std::mem::take(&mut self.unsynced_names) {
            if self.rng.bool() {
                change.apply(&mut self.durable_names);
            }
        }
        self.names = self.durable_names.clone();
        for (number, file) in self.files.iter_mut().enumerate() {
            file.lose_some(&mut self.rng);
            let mut durable = std::mem::take(&mut file.durable);
            if !self.names.values().any(|named| *named == number) {
                durable = Vec::new();
            }
            *file = File { cached: durable.clone(), durable, ..File::default() };
        }
        self.restart();
    }
}

impl Sim {
    pub fn new(seed: u64) -> Sim {
        let disk = Disk {
            rng: fastrand::Rng::with_seed(seed),
            files: Vec::new(),
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            unsynced_names: Vec::new(),
            features: Features::default(),
            listed_dirs: FIRST_DIRS.into(),
            open_dirs: FIRST_DIRS.into(),
            size: LARGE_DISK,
            ran_out: false,
            next_fault: None,
            dead: false,
            struck: false,
            io_failed: false,
            sync_sites: BTreeSet::new(),
            skipped_sync: None,
        };
        Sim { disk: Arc::new(Mutex::new(disk)), has_other_writer: false }
    }

    /// The same disk, as another host would see it.
    pub fn for_follower(&self) -> Sim {
        Sim { disk: self.disk.clone(), has_other_writer: true }
    }

    pub fn disk(&self) -> parking_lot::MutexGuard<'_, Disk> {
        self.disk.lock()
    }

    pub fn path_of(dir: DirId) -> PathBuf {
        format!("/disk-{}", dir.0).into()
    }

    fn segment(&self, id: SegmentId, file: usize) -> Result<Arc<dyn Segment>> {
        Ok(Arc::new(SimSegment { sim: self.clone(), file, dir: directory(id), location: self.location(id) }))
    }
}

impl Medium for Sim {
    fn identity(&self) -> uuid::Uuid {
        uuid::Uuid::nil()
    }

    fn has_other_writer(&self) -> bool {
        self.has_other_writer
    }

    fn list(&self) -> Result<Vec<SegmentId>> {
        let mut disk = self.disk();
        disk.step(Action::List, "segments", false)?;
        Ok(disk.names.keys().copied().filter(|id| disk.reaches(*id)).collect())
    }

    fn create(&self, id: SegmentId) -> Result<Arc<dyn Segment>> {
        let mut disk = self.disk();
        disk.step(Action::Create, &id.name(), true)?;
        assert!(disk.reaches(id), "{id:?} is in no directory of the store");
        let file = disk.files.len();
        disk.files.push(File::default());
        disk.rename(NameChange { old: None, new: Some(id), file });
        self.segment(id, file)
    }

    fn open(&self, id: SegmentId) -> Result<Arc<dyn Segment>> {
        let mut disk = self.disk();
        disk.step(Action::Open, &id.name(), false)?;
        self.segment(id, disk.file(id)?)
    }

    fn recycle(&self, old: SegmentId, new: SegmentId) -> Result<Arc<dyn Segment>> {
        let mut disk = self.disk();
        disk.step(Action::Rename, &old.name(), true)?;
        let file = disk.file(old)?;
        disk.rename(NameChange { old: Some(old), new: Some(new), file });
        self.segment(new, file)
    }

    fn delete(&self, id: SegmentId) -> Result<()> {
        let mut disk = self.disk();
        disk.step(Action::Delete, &id.name(), false)?;
        let file = disk.file(id)?;
        disk.rename(NameChange { old: Some(id), new: None, file });
        Ok(())
    }

    fn sync_names(&self, id: SegmentId) -> Result<()> {
        let disk = &mut *self.disk();
        if let Some((_, Fault::DeathAtNames)) = disk.next_fault
            && disk.rng.bool()
        {
            disk.next_fault = Some((0, Fault::Death));
        }
        disk.step(Action::Sync, &id.name(), false)?;
        if !disk.skips(Caller::caller()) {
            let here =
                |change: &mut NameChange| change.old.or(change.new).map(directory) == Some(directory(id));
            for change in disk.unsynced_names.extract_if(.., here) {
                change.apply(&mut disk.durable_names);
            }
        }
        Ok(())
    }

    fn readings(&self) -> Vec<Reading> {
        let disk = self.disk();
        let reading = |role: Role, device: u16, used: u64, size: u64| Reading {
            device: device.into(),
            used,
            available: size.saturating_sub(used),
            ..Reading::new(role, Sim::path_of(DirId(device)))
        };
        let ledgers = disk
            .open_dirs
            .iter()
            .map(|id| Reading { id: *id, ..reading(Role::Ledger, id.0, disk.used(Some(*id)), disk.size) });
        ledgers.chain([reading(Role::Journal, JOURNAL_DEVICE, disk.used(None), LARGE_DISK)]).collect()
    }

    fn add_dir(&self, path: &Path) -> Result<()> {
        let id = (0..).map(DirId).find(|id| Sim::path_of(*id) == path).unwrap();
        self.disk().change_dirs(|dirs| dirs.insert(id))
    }

    fn remove_dir(&self, id: DirId) -> Result<()> {
        self.disk().change_dirs(|dirs| dirs.remove(&id))
    }

    fn delete_cookie_if_removed(&self, _: &Path) -> Result<bool> {
        Ok(true)
    }

    fn set_aside(&self, id: SegmentId) -> Result<String> {
        Ok(id.name())
    }

    fn sector(&self) -> u64 {
        SECTOR as u64
    }

    fn location(&self, id: SegmentId) -> Location {
        Location::from(&id.name())
    }

    fn features(&self) -> Result<Features> {
        Ok(self.disk().features.clone())
    }

    /// As with a rename, an attempt that fails or is cut short by death may have taken effect.
    fn set_features(&self, features: &Features) -> Result<()> {
        let mut disk = self.disk();
        let cookie = Location::Named("the cookie");
        let was_dead = disk.dead;
        let outcome = disk.step(Action::Write, &cookie, true);
        if outcome.is_ok() && disk.used(Some(DirId(0))) + SECTOR as u64 > disk.size {
            disk.ran_out = true;
            return Err(Error::io(Action::Write, cookie, Errno::ENOSPC));
        }
        if outcome.is_ok() || !was_dead && disk.rng.bool() {
            disk.features = features.clone();
        }
        outcome
    }

    #[cfg(test)]
    fn skips_sync(&self) -> bool {
        self.disk().skips(Caller::caller())
    }

    fn salt(&self) -> u32 {
        self.disk().rng.u32(..)
    }
}

struct SimSegment {
    sim: Sim,
    file: usize,
    dir: Option<DirId>,
    location: Location,
}

impl Segment for SimSegment {
    fn location(&self) -> &Location {
        &self.location
    }

    fn size(&self) -> Result<u64> {
        Ok(self.sim.disk().files[self.file].cached.len() as u64)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut disk = self.sim.disk();
        disk.step(Action::Read, &self.location, false)?;
        let bytes = disk.files[self.file].cached.get(offset as usize..).unwrap_or_default();
        let len = bytes.len().min(buffer.len());
        buffer[..len].copy_from_slice(&bytes[..len]);
        Ok(len)
    }

    fn append_at(&self, offset: u64, parts: &[IoSlice]) -> Result<()> {
        let mut disk = self.sim.disk();
        let mut bytes = parts.iter().map(|part| &part[..]).collect::<Vec<_>>().concat();
        let was_dead = disk.dead;
        let outcome = disk.step(Action::Write, &self.location, true);
        if outcome.is_err() {
            // Short of its padding too: nothing is lost with that.
            let significant = bytes.iter().rposition(|byte| *byte != 0).unwrap_or(0);
            let written = if was_dead { 0 } else { disk.rng.usize(..=significant) };
            // Spoiled, so that a write cut short by death is absent for certain, and not just probably.
            let spoiled = bytes.get(written).filter(|_| disk.dead && !was_dead).map(|byte| !byte);
            bytes.truncate(written);
            bytes.extend(spoiled);
        }
        if !bytes.is_empty() {
            let range = offset as usize..offset as usize + bytes.len();
            disk.grow(self, range.end)?;
            let file = &mut disk.files[self.file];
            file.dirty.extend(range.start / SECTOR..range.end.div_ceil(SECTOR));
            file.cached[range].copy_from_slice(&bytes);
        }
        outcome
    }

    fn allocate(&self, size: u64) -> Result<()> {
        let mut disk = self.sim.disk();
        disk.step(Action::Allocate, &self.location, true)?;
        disk.grow(self, size as usize)
    }

    fn cut(&self, size: u64) -> Result<()> {
        let mut disk = self.sim.disk();
        disk.step(Action::Truncate, &self.location, false)?;
        let file = &mut disk.files[self.file];
        file.cached.truncate(size as usize);
        file.durable.truncate(size as usize);
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        let disk = &mut *self.sim.disk();
        let outcome = disk.step(Action::Sync, &self.location, false);
        if disk.dead || disk.skips(Caller::caller()) {
            return outcome;
        }
        let file = &mut disk.files[self.file];
        if outcome.is_err() {
            file.lose_some(&mut disk.rng);
            file.abandoned.append(&mut file.dirty);
            return outcome;
        }
        file.durable.resize(file.cached.len(), 0);
        for sector in std::mem::take(&mut file.dirty) {
            file.persist(sector);
        }
        Ok(())
    }

    fn advise(&self, advice: Advice, _offset: u64, _len: u64) {
        let file = &mut self.sim.disk().files[self.file];
        if matches!(advice, Advice::Uncache) {
            for sector in std::mem::take(&mut file.abandoned).difference(&file.dirty) {
                let range = file.sector(*sector);
                file.cached[range.clone()].copy_from_slice(&file.durable[range]);
            }
        }
    }
}
