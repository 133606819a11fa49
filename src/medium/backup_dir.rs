//! Opens the directory of a backup for writing, and keeps mounts and other backups out of it meanwhile.

use std::path::Path;
use std::sync::Arc;

use uuid::Uuid;

use super::{Intent, Layout, Medium, StoreLock, open};
use crate::config::Settings;
use crate::error::Result;

pub struct BackupDir {
    pub medium: Arc<dyn Medium>,
    layout: Layout,
    _lock: StoreLock,
}

impl BackupDir {
    /// Refuses a directory that holds anything but a backup of the store `source`, and then leaves it as it is.
    pub fn open(dir: &Path, source: Uuid) -> Result<BackupDir> {
        Layout::create_private(dir)?;
        let mut lock = StoreLock::take(dir)?;
        let mut layout = Layout::for_backup(dir, source)?;
        lock.extend_to_other_hosts(&layout, true)?;
        let medium = open(&mut layout, &Settings::default(), Intent::Mount)?;
        Ok(BackupDir { medium, layout, _lock: lock })
    }

    /// Whether no backup into it has ended yet. Until one has, nothing takes it for a store.
    pub fn is_new(&self) -> bool {
        self.layout.is_new()
    }

    pub fn finish(&mut self) -> Result<()> {
        if self.is_new() { self.layout.finish() } else { Ok(()) }
    }
}
