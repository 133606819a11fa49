//! Brings together what the settings say of a store's directories and volume, and what STORE remembers.

use std::path::{Path, PathBuf};

use uuid::Uuid;

use super::error::Problem;
use super::{LOCAL_DEFAULTS, Layout, MAX_LEDGER_DIRS, VOLUME_DEFAULTS, contents};
use crate::config::{Settings, Sources};
use crate::error::Result;
use crate::medium::cookie::{Cookie, Member};
use crate::medium::{Kind, Role};

pub(super) fn default_dirs(settings: &Settings) -> &'static [(Role, &'static str)] {
    if settings.cluster.is_some() { &VOLUME_DEFAULTS } else { &LOCAL_DEFAULTS }
}

pub(super) fn given_dirs(settings: &Settings) -> impl Iterator<Item = (Role, &PathBuf)> {
    let ledgers = settings.ledger_dirs.iter().map(|dir| (Role::Ledger, dir));
    let index = settings.index_dir.iter().map(|dir| (Role::Index, dir));
    let journal = settings.journal_dir.iter().map(|dir| (Role::Journal, dir));
    ledgers.chain(index).chain(journal)
}

impl Layout {
    /// Adds the volume that STORE remembers to the settings, below all that were given.
    pub fn recall(store: &Path, sources: &mut Sources) {
        // A cookie that cannot be read is for `inspect` to report.
        if let Ok(Some(cookie)) = Cookie::read(store)
            && let Some(volume) = cookie.volume
        {
            sources.remember([("cluster", volume.cluster), ("volume", volume.name)]);
            sources.remember(volume.security);
        }
    }

    /// Takes in the directories that the settings name, and the default for each role that has none.
    pub(super) fn apply_settings(&mut self, settings: &Settings) -> Result<()> {
        self.set_volume(settings)?;
        for (role, dir) in given_dirs(settings) {
            self.set_dir(role, dir)?;
        }
        for &(role, name) in default_dirs(settings) {
            if self.members(role).next().is_none() {
                self.manifest.dirs.push(Member::new(role, Uuid::new_v4(), name.into()));
            }
        }
        Ok(())
    }

    /// A cluster's address may change. The volume's id is what says that it is still the same.
    fn set_volume(&mut self, settings: &Settings) -> Result<()> {
        let given = settings.cluster.as_ref().zip(settings.volume.as_ref());
        if let Some(known) = &self.manifest.volume {
            // A volume that was never reached may have been mistyped, so its name can still change.
            let may_be_meant = given.is_some_and(|(_, name)| known.name == *name || known.id.is_none());
            if !may_be_meant {
                let problem =
                    Problem::OtherVolume { name: known.name.clone(), cluster: known.cluster.clone() };
                return Err(problem.at(&self.store));
            }
        } else if given.is_some() && self.stored.is_some() {
            return Err(Problem::IsLocal.at(&self.store));
        }
        if let Some((cluster, name)) = given {
            let volume = self.manifest.volume.get_or_insert_default();
            volume.cluster = cluster.to_string();
            volume.name = name.clone();
            let files = settings.security.given();
            volume.security =
                files.map(|(name, path)| (name.into(), path.to_string_lossy().into())).collect();
        }
        Ok(())
    }

    /// Takes in a directory that a setting names: a member as known, one that moved, or a new one.
    fn set_dir(&mut self, role: Role, dir: &Path) -> Result<()> {
        let path = self.relative(dir);
        if self.places(role).any(|member| member.path == path) {
            return Ok(());
        }
        let id = match Cookie::read(dir)? {
            Some(cookie) if cookie.store == self.manifest.store && cookie.role == Some(role) => cookie.id,
            _ => Uuid::new_v4(),
        };
        if let Some(moved) = self.manifest.dirs.iter_mut().find(|member| member.id == id) {
            moved.path = path;
            return Ok(());
        }
        match role {
            Role::Ledger => self.check_new_ledger_dir(dir)?,
            // The index is only a cache, so a new directory can simply take over from the old.
            Role::Index => self.manifest.dirs.retain(|member| member.role != Role::Index),
            Role::Journal => {
                if let Some(journal) = self.members(Role::Journal).next() {
                    return Err(Problem::JournalIsElsewhere(self.path(journal)).at(dir));
                }
            }
        }
        self.manifest.dirs.push(Member::new(role, id, path));
        Ok(())
    }

    fn check_new_ledger_dir(&self, dir: &Path) -> Result<()> {
        let is_log = |path: &PathBuf| path.extension() == Some(Kind::EntryLog.extension().as_ref());
        if contents(dir)?.iter().any(is_log) {
            return Err(Problem::HoldsOtherLogs.at(dir));
        }
        self.check_has_place_for(dir)
    }

    pub(super) fn check_has_place_for(&self, dir: &Path) -> Result<()> {
        if self.places(Role::Ledger).count() == MAX_LEDGER_DIRS {
            return Err(Problem::TooMany.at(dir));
        }
        Ok(())
    }
}
