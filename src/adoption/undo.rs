//! Giving an adopted directory back as a plain one.
//!
//! All is exported to a staging directory, and then moves to its place. The record changes only once that is
//! durable. Until then the store is whole, and can be mounted or given back again.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::merge::merge;
use super::{Adoption, Phase, remove};
use crate::config::Settings;
use crate::ids::Ino;
use crate::medium::{Intent, Layout, StoreLock};
use crate::offline::Survey;
use crate::{mount_table, progress, test_hooks, text};

pub(super) const STAGING: &str = ".bookiefs-undo";
const BLOCK: u64 = 4096;

/// Tells the operator of something that is no failure.
pub(super) type Warn<'a> = &'a dyn Fn(String);

pub enum Undone {
    Whole,
    /// Something could not be given back as it was stored.
    StoreKept,
}

pub struct Room {
    /// What the files take uncompressed.
    pub needed: u64,
    /// A filesystem of the directory's own is out of sight until the unmount.
    pub is_checked: bool,
}

/// For a directory that is mounted.
pub fn check_room_to_undo(directory: &Path) -> Result<Room> {
    let mut seen = HashSet::new();
    let mut needed = 0;
    let mut pending = vec![directory.to_owned(), directory.join(".bookie/retired")];
    while let Some(dir) = pending.pop() {
        // Programs are at work here, and what is gone needs no room. The undo itself counts again.
        for entry in dir.read_dir().into_iter().flatten().flatten() {
            let Ok(file) = entry.metadata() else { continue };
            if entry.path() != directory.join(".bookie") && seen.insert(file.ino()) {
                needed += file.blocks() * 512 + BLOCK;
                pending.extend(file.is_dir().then(|| entry.path()));
            }
        }
    }
    let is_checked = mount_table::own()?.iter().filter(|mount| mount.mountpoint == directory).count() == 1;
    if is_checked {
        check_room(directory.parent().unwrap_or(directory), needed)?;
    }
    Ok(Room { needed, is_checked })
}

fn check_room(dir: &Path, needed: u64) -> Result<()> {
    let disk = nix::sys::statvfs::statvfs(dir)?;
    let available = disk.blocks_available() * disk.fragment_size();
    ensure!(
        needed <= available,
        "the files take {} uncompressed, and the disk of {} has {} free; make room, or delete logs first",
        text::size(needed),
        text::path(dir),
        text::size(available)
    );
    Ok(())
}

impl Adoption {
    /// The store must not be mounted.
    pub fn undo(&mut self, warn: Warn) -> Result<Undone> {
        if self.phase == Phase::Adopted {
            // The survey holds STORE's lock.
            let bar = progress::bar("verifying");
            let survey = Survey::take(&self.store, &Settings::default(), Intent::Inspect, &bar)?;
            drop(bar);
            self.check_is_current()?;
            let problems = self.give_back(&survey, warn)?;
            test_hooks::die_if_asked("given-back");
            survey.known_losses.iter().chain(&problems).cloned().for_each(warn);
            if !problems.is_empty() {
                self.remove_units_and_record()?;
                return Ok(Undone::StoreKept);
            }
            self.enter_ending()?;
        }
        let _lock = StoreLock::take(&self.store)?;
        self.check_is_current()?;
        if self.phase == Phase::Copying {
            self.enter_ending()?;
        }
        self.remove_store(warn)?;
        Ok(Undone::Whole)
    }

    fn enter_ending(&mut self) -> Result<()> {
        let layout = Layout::inspect(&self.store, &Settings::default());
        self.enter(Phase::Ending {
            members: layout.iter().flat_map(Layout::dirs).map(|(_, dir)| dir).collect(),
        })
    }

    /// Returns what could not be given back as it was stored. The rest is durable.
    fn give_back(&self, survey: &Survey, warn: Warn) -> Result<Vec<String>> {
        let shown = text::path(&self.directory);
        let directory =
            File::open(&self.directory).with_context(|| format!("cannot open {shown}; make it again"))?;
        let staging_path = self.directory.join(STAGING);
        remove(&staging_path)?;
        check_room(&self.directory, survey.room_for_export(BLOCK))?;
        let staging =
            create_private(&staging_path).with_context(|| format!("cannot make {shown}/{STAGING}"))?;

        // Whoever may write in the directory could swap the staging directory's name for a link.
        nix::unistd::fchdir(&staging)?;
        let exported = survey.export(Path::new("."), &progress::bar("giving back"));
        std::env::set_current_dir("/")?;
        let mut problems = exported.inspect_err(|_| drop(remove(&staging_path)))?;
        test_hooks::die_if_asked("exported");

        merge(&staging, &directory, &self.directory, warn).context("cannot put the files in their places")?;
        fs::remove_dir(&staging_path)?;
        problems.extend(
            survey.export_attributes_of(Ino::ROOT, &self.directory).err().map(|error| error.to_string()),
        );
        problems.extend(survey.findings.iter().cloned());
        nix::unistd::syncfs(directory)?;
        Ok(problems)
    }

    /// It removes only what a store has.
    fn remove_store(&self, warn: Warn) -> Result<()> {
        let Phase::Ending { members } = &self.phase else { unreachable!("the files have been given back") };
        for member in members {
            for path in paths_in(member)?.iter().filter(|path| !path.ends_with("lost+found")) {
                remove(path)?;
            }
            // One that is a disk of its own stays.
            let _ = fs::remove_dir(member);
        }
        test_hooks::die_if_asked("emptied");
        for path in paths_in(&self.store)? {
            if Layout::is_own_file(&path) && path != self.record_path() {
                remove(&path)?;
            }
        }
        remove(&self.config_path())?;
        self.remove_units_and_record()?;
        let _ = fs::remove_dir(&self.store);
        if let Some(other) = paths_in(&self.store)?.iter().find(|path| !path.ends_with("lost+found")) {
            warn(format!(
                "{} stays, as it holds something else: {}",
                text::path(&self.store),
                text::path(other)
            ));
        }
        Ok(())
    }

    /// The record goes last, so that a run that is cut short can be repeated.
    fn remove_units_and_record(&self) -> Result<()> {
        if let Some(units) = self.units() {
            units.uninstall()?;
        }
        remove(&self.record_path())
    }
}

fn create_private(path: &Path) -> Result<File> {
    DirBuilder::new().mode(0o700).create(path)?;
    let dir = File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(path)?;
    ensure!(dir.metadata()?.uid() == nix::unistd::geteuid().as_raw(), "another user has taken its name");
    Ok(dir)
}

/// Empty if there is no such directory.
fn paths_in(dir: &Path) -> Result<Vec<PathBuf>> {
    if !dir.exists() {
        return Ok(Vec::new());
    }
    let paths = dir.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    paths.with_context(|| format!("cannot list {}", text::path(dir)))
}
