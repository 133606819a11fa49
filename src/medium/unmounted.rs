//! Opens a store for `check`, `check --repair` or `export`, and keeps mounts out of it meanwhile.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::layout::BadCookie;
use super::{Intent, Layout, Medium, StoreLock, open};
use crate::config::Settings;
use crate::error::Result;
use crate::format::Features;

pub struct UnmountedStore {
    layout: Layout,
    bad_cookies: Vec<BadCookie>,
    medium: Arc<dyn Medium>,
    _claim: Option<VolumeClaim>,
    /// Absent if a volume is read through a STORE that does not exist.
    _lock: Option<StoreLock>,
}

/// Lets go of a volume when it is dropped, so that another host can have it.
struct VolumeClaim(Arc<dyn Medium>);

impl Drop for VolumeClaim {
    fn drop(&mut self) {
        if let Err(error) = self.0.close() {
            eprintln!("the volume stays held by this store: {error}");
        }
    }
}

impl UnmountedStore {
    /// `settings` matter only if the store does not know where its directories or its volume are.
    pub fn open(store: &Path, settings: &Settings, intent: Intent) -> Result<UnmountedStore> {
        let is_volume = settings.cluster.is_some();
        if is_volume && intent.writes() {
            Layout::create_private(store)?;
        }
        let mut lock = if is_volume && !store.exists() { None } else { Some(StoreLock::take(store)?) };
        let (mut layout, bad_cookies) = Layout::salvage(store, settings, intent.writes())?;
        if let Some(lock) = &mut lock {
            lock.extend_to_other_hosts(&layout, intent.writes())?;
        }
        // A volume must be held before it is read. A local store is changed only once all has been read.
        let medium = open(&mut layout, settings, if is_volume { intent } else { Intent::Inspect })?;
        let claim = is_volume.then(|| VolumeClaim(medium.clone()));
        Ok(UnmountedStore { layout, bad_cookies, medium, _claim: claim, _lock: lock })
    }

    pub fn medium(&self) -> &Arc<dyn Medium> {
        &self.medium
    }

    /// The [`Medium::identity`] of the store that `bookiefs backup` has made it from.
    pub fn backup_of(&self) -> Option<uuid::Uuid> {
        self.layout.backup_of()
    }

    pub fn bad_cookies(&self) -> &[BadCookie] {
        &self.bad_cookies
    }

    /// Absent for a STORE that is new, and so has no index to speak of.
    pub fn index_dir(&self) -> Option<PathBuf> {
        if self.layout.is_new() { None } else { self.layout.index_dir() }
    }

    /// Makes a store that was opened with [`Intent::Repair`] writable, with sound cookies and with
    /// `features` listed. The caller must have dropped its clones of the medium.
    pub fn begin_repair(mut self, settings: &Settings, features: Features) -> Result<UnmountedStore> {
        if self.layout.is_volume() {
            if self.medium.features()? != features {
                self.medium.set_features(&features)?;
            }
            return Ok(self);
        }
        // A lost cookie is written with its features at once, or a crash could leave rows of
        // format 2 in a store that says it has format 1.
        self.layout.stage_features(features);
        // The directories' locks are the old medium's until it is gone.
        drop(self.medium);
        self.medium = open(&mut self.layout, settings, Intent::Repair)?;
        Ok(self)
    }
}
