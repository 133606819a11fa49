//! Giving an adopted directory back as a plain one.
//!
//! All is exported to a staging directory first, and moves to its place only once that is durable and
//! recorded. Until then the store is whole, and can be mounted again.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::RenameFlags;
use rustix::io::Errno;

use super::originals::{move_to_free_name, path_of};
use super::{Adoption, Phase, remove};
use crate::config::Settings;
use crate::ids::Ino;
use crate::medium::{Intent, Layout, StoreLock};
use crate::offline::Survey;
use crate::{mount_table, progress, test_hooks, text};

pub(super) const STAGING: &str = ".bookiefs-undo";
const BLOCK: u64 = 4096;

/// For a directory that is mounted. Returns what its files take uncompressed.
pub fn check_room_to_undo(directory: &Path) -> Result<u64> {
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
    // A filesystem of the directory's own is out of sight until the unmount.
    if mount_table::own()?.iter().filter(|mount| mount.mountpoint == directory).count() == 1 {
        check_room(directory.parent().unwrap_or(directory), needed)?;
    }
    Ok(needed)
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
    /// The store must not be mounted. Returns what the operator should hear of.
    pub fn undo(&mut self) -> Result<Vec<String>> {
        let mut notes = Vec::new();
        match self.phase {
            Phase::Copying => {
                let _lock = StoreLock::take(&self.store)?;
                // A mount may have finished since the record was read.
                ensure!(self.is_on_record()?, "the adoption has gone on meanwhile; run this again");
                self.enter(Phase::Ending { discard: self.store_dirs() })?;
            }
            Phase::Adopted => notes = self.export()?,
            Phase::Ending { .. } => {}
        }
        test_hooks::die_if_asked("exported");
        let _lock = StoreLock::take(&self.store)?;
        notes.extend(self.move_out_of_staging().context("cannot put the files in their places")?);
        test_hooks::die_if_asked("given-back");
        if self.phase == (Phase::Ending { discard: Vec::new() }) {
            notes.push(format!(
                "{} is kept, as not all could be given back; delete it once you are content",
                text::path(&self.store)
            ));
        }
        self.remove_traces()?;
        Ok(notes)
    }

    fn is_on_record(&self) -> Result<bool> {
        Ok(Adoption::read(&self.store)?.is_some_and(|recorded| recorded.phase == self.phase))
    }

    /// STORE comes last.
    fn store_dirs(&self) -> Vec<PathBuf> {
        let layout = Layout::inspect(&self.store, &Settings::default());
        let members = layout.iter().flat_map(Layout::dirs).map(|(_, dir)| dir);
        members.filter(|dir| !dir.starts_with(&self.store)).chain([self.store.clone()]).collect()
    }

    /// Returns what could not be given back as it was stored.
    fn export(&mut self) -> Result<Vec<String>> {
        let staging = self.directory.join(STAGING);
        remove(&staging)?;
        let survey =
            Survey::take(&self.store, &Settings::default(), Intent::Inspect, &progress::bar("verifying"))?;
        check_room(&self.directory, survey.room_for_export(BLOCK))?;
        DirBuilder::new()
            .mode(0o700)
            .create(&staging)
            .with_context(|| format!("cannot create {}", text::path(&staging)))?;
        let export = || -> Result<Vec<String>> {
            // Whoever may write in the directory could swap the staging directory's name for a link.
            nix::unistd::fchdir(self.open_staging()?.context("the staging directory has been taken away")?)?;
            Ok(survey.export(Path::new("."), &progress::bar("giving back"))?)
        };
        let exported = export();
        std::env::set_current_dir("/")?;
        let mut problems = exported.inspect_err(|_| drop(remove(&staging)))?;
        test_hooks::die_if_asked("exporting");
        problems.extend(
            survey.export_attributes_of(Ino::ROOT, &self.directory).err().map(|error| error.to_string()),
        );
        problems.extend(survey.findings.iter().cloned());
        self.enter(Phase::Ending {
            discard: if problems.is_empty() { self.store_dirs() } else { Vec::new() },
        })?;
        problems.extend(survey.known_losses);
        Ok(problems)
    }

    /// `None` unless there is one, and it is ours.
    fn open_staging(&self) -> Result<Option<File>> {
        let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
        let staging = match File::options().read(true).custom_flags(flags).open(self.directory.join(STAGING))
        {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            staging => staging?,
        };
        ensure!(staging.metadata()?.uid() == nix::unistd::geteuid().as_raw(), "{STAGING} is another user's");
        Ok(Some(staging))
    }

    /// What a program has made since the unmount keeps its name, as the program may have it open.
    fn move_out_of_staging(&self) -> Result<Vec<String>> {
        let mut notes = Vec::new();
        let Some(staging) = self.open_staging()? else { return Ok(notes) };
        let directory = File::open(&self.directory)?;
        for entry in path_of(&staging).read_dir()?.collect::<Result<Vec<_>, _>>()? {
            let name = entry.file_name();
            match rustix::fs::renameat_with(&staging, &name, &directory, &name, RenameFlags::NOREPLACE) {
                Err(Errno::EXIST) => {
                    let wanted = Path::new(&name).with_added_extension("before-undo");
                    let taken = move_to_free_name(&staging, &name, &directory, wanted.as_os_str())?;
                    let [name, taken] =
                        [name.into(), taken].map(|name: PathBuf| text::path(&self.directory.join(name)));
                    notes.push(format!(
                        "{name} was made while nothing was mounted, so the store's is now {taken}"
                    ));
                }
                outcome => outcome?,
            }
        }
        fs::remove_dir(self.directory.join(STAGING))?;
        directory.sync_all()?;
        Ok(notes)
    }

    /// The record goes last, so that this can be run again.
    fn remove_traces(&self) -> Result<()> {
        let Phase::Ending { discard } = &self.phase else { unreachable!("the files have been given back") };
        for dir in discard.iter().filter(|dir| dir.exists()) {
            for entry in dir.read_dir()? {
                let path = entry?.path();
                if path != self.record_path() && !path.ends_with("lost+found") {
                    remove(&path)?;
                }
            }
        }
        test_hooks::die_if_asked("discarded");
        if let Some(units) = self.units() {
            units.uninstall()?;
        }
        remove(&self.config_path())?;
        remove(&self.record_path())?;
        for dir in discard {
            // One that is a disk of its own stays.
            let _ = fs::remove_dir(dir);
        }
        Ok(())
    }
}
