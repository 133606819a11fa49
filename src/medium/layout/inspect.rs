//! Finds the directories of a store that is whole or new, and refuses any other.

use std::path::Path;

use super::error::Problem;
use super::{LOCAL_DEFAULTS, Layout, contents};
use crate::config::Settings;
use crate::error::{Damage, Error, Result};
use crate::medium::cookie::{self, Cookie, Member};

impl Layout {
    /// Works out the directories from STORE's cookie and the settings. Writes nothing.
    pub fn inspect(store: &Path, settings: &Settings) -> Result<Layout> {
        Layout::inspect_for(store, settings, !settings.read_only)
    }

    /// As [`Layout::inspect`], for a store that must exist already, here or on a cluster.
    pub fn existing(store: &Path, settings: &Settings) -> Result<Layout> {
        let layout = Layout::inspect(store, settings)?;
        if layout.is_blank() { Err(Problem::NoStore.at(store)) } else { Ok(layout) }
    }

    /// As [`Layout::inspect`], for a backup of the store `source`, or a place for one.
    pub(in crate::medium) fn for_backup(dir: &Path, source: uuid::Uuid) -> Result<Layout> {
        match Cookie::read(dir)? {
            Some(cookie) if !cookie.backup => return Err(Problem::NoBackup.at(dir)),
            Some(cookie) if cookie.store != source => return Err(Problem::OtherBackup.at(dir)),
            _ => {}
        }
        let mut layout = Layout::inspect(dir, &Settings::default())?;
        layout.manifest.store = source;
        layout.manifest.id = source;
        layout.manifest.backup = true;
        Ok(layout)
    }

    pub(super) fn inspect_for(store: &Path, settings: &Settings, writing: bool) -> Result<Layout> {
        let mut layout = Layout::new(store, Cookie::read(store)?);
        if let Some(role) = layout.manifest.role {
            return Err(Problem::IsMember(role).at(store));
        }
        layout.features().check_support(writing)?;
        layout.apply_settings(settings)?;
        if layout.stored.is_none() {
            layout.check_new_store()?;
        }
        for member in layout.manifest.dirs.iter().filter(|member| !member.removed) {
            layout.check_no_overlap(member)?;
            if layout.needs_cookie(member)? {
                layout.unclaimed.push(member.id);
            }
        }
        Ok(layout)
    }

    fn check_new_store(&self) -> Result<()> {
        if LOCAL_DEFAULTS.iter().any(|(_, name)| self.store.join(name).join(cookie::NAME).exists()) {
            return Err(Error::damaged(&self.store.join(cookie::NAME), Damage::Missing));
        }
        let leads_to_member = |path: &Path| self.dirs().any(|(_, dir)| dir.starts_with(path));
        match contents(&self.store)?.into_iter().find(|path| !leads_to_member(path)) {
            Some(other) => Err(Problem::HoldsOther(other).at(&self.store)),
            None => Ok(()),
        }
    }

    pub(super) fn check_no_overlap(&self, member: &Member) -> Result<()> {
        let dir = self.path(member);
        let enclosing = self.dirs().filter(|(_, other)| dir.starts_with(other)).count();
        if dir == self.store || enclosing > 1 { Err(Problem::Overlaps.at(&dir)) } else { Ok(()) }
    }

    /// Whether the member's directory has yet to be claimed. Fails if it cannot be used at all.
    fn needs_cookie(&self, member: &Member) -> Result<bool> {
        let dir = self.path(member);
        let is_listed =
            self.stored.iter().flat_map(|stored| &stored.dirs).any(|listed| listed.id == member.id);
        match Cookie::read(&dir) {
            Ok(Some(cookie)) if cookie.identifies(self.manifest.store, member) => Ok(false),
            Ok(Some(_)) => Err(Problem::Foreign(member.role).at(&dir)),
            Ok(None) | Err(Error::Damaged { .. }) if is_listed && member.is_rebuildable() => Ok(true),
            Ok(None) if is_listed && !self.is_new() => Err(Problem::Emptied(member.role).at(&dir)),
            Ok(None) => match contents(&dir)?.into_iter().next() {
                Some(other) => Err(Problem::HoldsOther(other).at(&dir)),
                None => Ok(true),
            },
            Err(error) => Err(error),
        }
    }
}
