//! Finds the directories of a store whose cookies may be missing or damaged.

use std::path::{Path, PathBuf};

use uuid::Uuid;

use super::error::Problem;
use super::settings::{default_dirs, given_dirs};
use super::{Layout, SPOOL, contents};
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::medium::cookie::{self, Cookie, Member};
use crate::text;

/// A cookie that [`Layout::claim`] will write anew.
#[derive(Debug, thiserror::Error)]
pub enum BadCookie {
    #[error("{} is missing", text::path(.0))]
    Missing(PathBuf),
    #[error("{}", .0.finding())]
    Damaged(Error),
}

fn read_or_report(dir: &Path, bad: &mut Vec<BadCookie>) -> Result<Option<Cookie>> {
    match Cookie::read(dir) {
        Ok(Some(cookie)) => return Ok(Some(cookie)),
        Ok(None) => bad.push(BadCookie::Missing(dir.join(cookie::NAME))),
        Err(error) if error.is_damage() => bad.push(BadCookie::Damaged(error)),
        Err(error) => return Err(error),
    }
    Ok(None)
}

impl Layout {
    /// As [`Layout::existing`], but a cookie that is missing or damaged is only reported.
    pub(in crate::medium) fn salvage(
        store: &Path,
        settings: &Settings,
        writing: bool,
    ) -> Result<(Layout, Vec<BadCookie>)> {
        let mut bad = Vec::new();
        // A volume can be checked through a new STORE, which rightly has no cookie.
        if settings.cluster.is_some()
            && let Ok(layout) = Layout::inspect_for(store, settings, writing)
        {
            return Ok((layout, bad));
        }
        let stored = read_or_report(store, &mut bad)?.filter(|cookie| cookie.role.is_none());
        let mut layout = Layout::new(store, stored);
        layout.features().check_support(writing)?;
        if layout.stored.is_none() {
            if settings.cluster.is_none() && Layout::is_store_dir(&store.join(SPOOL)) {
                return Err(Problem::VolumeForgotten.at(store));
            }
            layout.rebuild_manifest(settings);
        }
        if layout.is_new() {
            return Err(Problem::NothingToSalvage.at(store));
        }
        layout.apply_settings(settings)?;
        layout.salvage_members(&mut bad)?;
        Ok((layout, bad))
    }

    /// Works the list of directories out from their own cookies, in the default and the given directories.
    fn rebuild_manifest(&mut self, settings: &Settings) {
        let defaults: Vec<_> = default_dirs(settings).iter().map(|(_, name)| self.store.join(name)).collect();
        for dir in defaults.iter().chain(given_dirs(settings).map(|(_, dir)| dir)) {
            let Ok(Some(Cookie { store, id, role: Some(role), .. })) = Cookie::read(dir) else { continue };
            self.manifest.store = store;
            self.manifest.id = store;
            self.manifest.unfinished = false;
            self.manifest.dirs.retain(|member| member.id != id);
            self.manifest.dirs.push(Member::new(role, id, self.relative(dir)));
        }
    }

    fn salvage_members(&mut self, bad: &mut Vec<BadCookie>) -> Result<()> {
        for member in self.manifest.dirs.iter_mut().filter(|member| !member.removed) {
            let dir = self.store.join(&member.path);
            let cookie = if member.is_rebuildable() {
                Cookie::read(&dir).unwrap_or(None)
            } else {
                read_or_report(&dir, bad)?
            };
            match cookie {
                Some(cookie) if cookie.identifies(self.manifest.store, member) => {}
                Some(_) => return Err(Problem::Foreign(member.role).at(&dir)),
                None => {
                    // It may be the bare mount point of a disk that is away. Should that disk come
                    // back, it must be refused, and not have its logs cleared as debris.
                    if contents(&dir)?.is_empty() {
                        member.id = Uuid::new_v4();
                    }
                    self.unclaimed.push(member.id);
                }
            }
        }
        Ok(())
    }
}
