//! What a mount does for an adoption, between covering the directory and serving.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::holders::Place;
use super::originals::{Original, path_of};
use super::store::Store;
use super::transfer::{Transfer, looks_like};
use super::undo::STAGING;
use super::{Adoption, Originals, Phase};
use crate::config::Settings;
use crate::fs::Call;
use crate::{sys, test_hooks, text};

/// A program that opened a file just before the mount, to append a line, is gone by then.
const WAIT_FOR_HOLDERS: Duration = Duration::from_secs(5);

pub struct Finish {
    adoption: Adoption,
    originals: Originals,
    place: Place,
    is_interrupted: Arc<AtomicBool>,
}

impl Finish {
    /// To be called with STORE's lock, just before the mount. `None` if no adoption has work for this mount.
    pub fn prepare(store: &Path, mountpoint: &Path, settings: &Settings) -> Result<Option<Finish>> {
        let Some(adoption) = Adoption::read(store)? else { return Ok(None) };
        let is_usual_mount = mountpoint == adoption.directory && !settings.read_only;
        let [store, directory] = [store, &adoption.directory].map(text::path);
        match adoption.phase {
            Phase::Ending { .. } => {
                bail!("{store} is being given back; run `{} --undo` again", adoption.command())
            }
            Phase::Copying if !is_usual_mount => {
                bail!("{store} has only a first copy of {directory}; run `{}` again", adoption.command())
            }
            Phase::Adopted if !is_usual_mount => return Ok(None),
            Phase::Copying | Phase::Adopted => {}
        }
        if adoption.phase == Phase::Copying {
            adoption.check_places()?;
        }
        let originals = match Originals::scan(mountpoint) {
            // What is beneath must not keep the store from being served. The mount warns of it.
            Err(_) if adoption.phase == Phase::Adopted => return Ok(None),
            originals => originals?,
        };
        let finish =
            Finish { adoption, originals, place: Place::of(mountpoint)?, is_interrupted: Arc::default() };
        if finish.adoption.phase == Phase::Copying {
            finish.originals.check()?;
            finish.check_unused()?;
        }
        Ok(Some(finish))
    }

    /// Returns what the operator should hear of. After an error the directory is as it was, and must be uncovered.
    pub fn run(mut self, settings: &Settings) -> Result<Option<String>> {
        // Dying of a signal would leave a dead mount over the directory.
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, self.is_interrupted.clone())?;
        }
        test_hooks::die_if_asked("covered");
        let directory = text::path(&self.adoption.directory);
        let outcome = if self.adoption.phase == Phase::Copying {
            let command = self.adoption.command();
            self.commit(settings).with_context(|| {
                format!("{directory} stays as it was; when the cause is mended, run `{command}` again")
            })?;
            self.originals.delete(|_, _| true).map(|()| None)
        } else if self.originals.refresh().is_ok() && self.originals.is_empty() {
            Ok(None)
        } else {
            self.take_in_what_is_beneath(settings)
        };
        sys::release_free_memory();
        Ok(outcome.unwrap_or_else(|error| {
            Some(format!("the mount hides files in {directory}, and the next one tries again to take them in: {error:#}"))
        }))
    }

    fn commit(&mut self, settings: &Settings) -> Result<()> {
        self.copy_for_good(settings, Path::new(""))?;
        test_hooks::die_if_asked("verified");
        self.adoption.enter(Phase::Adopted)?;
        test_hooks::die_if_asked("adopted");
        Ok(())
    }

    /// On return, deleting the originals loses nothing.
    fn copy_for_good(&mut self, settings: &Settings, top: &Path) -> Result<()> {
        self.wait_until_unused()?;
        self.originals.free_reserved_name()?;
        let store = &self.adoption.store;
        Transfer { originals: &self.originals, store, settings, top, is_interrupted: &self.is_interrupted }
            .until_verified()?;
        // A process in a mount namespace of its own may still be able to reach them.
        if let Some(path) = self.originals.find_change()? {
            bail!("{} has changed meanwhile; stop what writes to it", self.originals.show(&path));
        }
        self.check_unused()
    }

    /// Deletes the copies of the store's files that a crash has left. Anything else was written while the store
    /// was not mounted, and goes to a new directory in it.
    fn take_in_what_is_beneath(&mut self, settings: &Settings) -> Result<Option<String>> {
        super::remove(&path_of(self.originals.root()).join(STAGING))?;
        self.wait_until_unused()?;
        let store = Store::open(&self.adoption.store, settings)?;
        self.originals.delete(|path, original| self.is_in_store(&store, path, original))?;
        let stamp = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ");
        let mut top = format!("unmounted-{stamp}");
        // A pass removes all that has no original from its directory, so that must be a new one.
        while store.fs.resolve(top.as_bytes()).is_ok() {
            top.push('+');
        }
        store.close()?;
        self.originals.refresh()?;
        if self.originals.is_empty() {
            return Ok(None);
        }
        self.copy_for_good(settings, Path::new(&top))?;
        self.originals.delete(|_, _| true)?;
        Ok(Some(format!(
            "what was written while it was not mounted is now in {}",
            self.originals.show(top.as_ref())
        )))
    }

    fn is_in_store(&self, store: &Store, path: &Path, original: &Original) -> bool {
        let ino = store.fs.resolve(path.as_os_str().as_bytes());
        let Ok(copy) = ino.and_then(|ino| store.fs.attr(&Call::default(), ino)) else { return false };
        let has_content =
            |file| store.has_content(&file, original.size, copy.ino, &mut |_| Ok(())).unwrap_or(false);
        looks_like(&copy, original)
            && (original.body.is_some() || self.originals.open(path).is_ok_and(has_content))
    }

    /// On return the scan shows all that was written.
    fn wait_until_unused(&mut self) -> Result<()> {
        let started = Instant::now();
        self.originals.refresh()?;
        while self.check_unused().is_err() && started.elapsed() < WAIT_FOR_HOLDERS {
            std::thread::sleep(Duration::from_millis(20));
        }
        self.check_unused()?;
        self.originals.refresh()
    }

    fn check_unused(&self) -> Result<()> {
        let holders = self.originals.holders_at(&self.place);
        let directory = text::path(&self.adoption.directory);
        ensure!(holders.is_empty(), "{directory} is in use by {}; stop them", holders.join(", "));
        Ok(())
    }
}
