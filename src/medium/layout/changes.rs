//! Adds and drops the ledger directories of a store that is mounted. One write of STORE's cookie commits each change.
//!
//! A directory has its own cookie before it is listed, and keeps that until it is listed no more.

use std::path::Path;

use uuid::Uuid;

use super::error::Problem;
use super::{Layout, contents};
use crate::error::Result;
use crate::medium::cookie::{self, Cookie, Member};
use crate::medium::{DirId, Role};

impl Layout {
    /// As STORE's cookie has it. No other directory is looked at, as one that has failed must not be in the way.
    pub(in crate::medium) fn listed(store: &Path) -> Result<Layout> {
        let cookie = Cookie::read(store)?.ok_or_else(|| Problem::NoStore.at(store))?;
        Ok(Layout::new(store, Some(cookie)))
    }

    pub(in crate::medium) fn add_ledger_dir(&mut self, dir: &Path) -> Result<()> {
        let path = self.relative(dir);
        if self.members(Role::Ledger).all(|member| member.path != path) {
            let member = Member::new(Role::Ledger, Uuid::new_v4(), path);
            let has_been_member = self.places(Role::Ledger).any(|old| old.path == member.path);
            self.insert_member(member.clone())?;
            self.check_no_overlap(&member)?;
            self.check_is_empty(dir)?;
            // A store has uses of its own for the names in its directories, and may make any of them later.
            if !has_been_member
                && let Some(above) = dir.ancestors().skip(1).find(|above| above.join(cookie::NAME).exists())
            {
                return Err(Problem::IsWithin(above.into()).at(dir));
            }
            self.unclaimed.push(member.id);
        }
        self.claim()
    }

    /// A directory that has been removed gets its number back.
    fn insert_member(&mut self, member: Member) -> Result<()> {
        match self.manifest.dirs.iter_mut().find(|old| old.removed && old.path == member.path) {
            Some(old) => *old = member,
            None => {
                self.check_has_place_for(&self.path(&member))?;
                self.manifest.dirs.push(member);
            }
        }
        Ok(())
    }

    /// A crash may have left a cookie of this store in it, which no member has.
    fn check_is_empty(&self, dir: &Path) -> Result<()> {
        let is_leftover = |cookie: Cookie| {
            let is_in_use = self.members(Role::Ledger).any(|member| member.id == cookie.id);
            cookie.store == self.manifest.store && cookie.role == Some(Role::Ledger) && !is_in_use
        };
        let has_leftover = Cookie::read(dir)?.is_some_and(is_leftover);
        match contents(dir)?.into_iter().find(|path| !(has_leftover && path.ends_with(cookie::NAME))) {
            Some(other) => Err(Problem::HoldsOther(other).at(dir)),
            None => Ok(()),
        }
    }

    pub(in crate::medium) fn remove_ledger_dir(&mut self, id: DirId) -> Result<()> {
        let mut places = self.manifest.dirs.iter_mut().filter(|member| member.role == Role::Ledger);
        places.nth(id.0.into()).expect("each id has a place").removed = true;
        self.claim()
    }

    /// Returns false if `dir` is no ledger directory that has been removed.
    pub(in crate::medium) fn delete_cookie_of_removed(&self, dir: &Path) -> Result<bool> {
        let is_meant = |member: &&Member| member.removed && self.path(member) == dir;
        let Some(member) = self.places(Role::Ledger).find(is_meant) else { return Ok(false) };
        Cookie::delete(dir, self.manifest.store, member)?;
        Ok(true)
    }
}
