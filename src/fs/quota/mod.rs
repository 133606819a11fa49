//! Quotas: a limit on what each group of files holds.
//!
//! Invariants:
//! - Whatever adds to a group is checked first, under the filesystem's lock, and refused whole.
//! - Each commit is followed by a recount of the inodes that it changed. Only a plain append is counted by itself.
//! - A group is over its quota only by what it held before it had that quota.
//! - A ring drops nothing for a change that it then refuses.

mod accounts;
mod membership;
mod ring;
pub mod rotated;
mod weight;

use std::collections::BTreeMap;

pub(super) use self::accounts::Accounts;
use self::accounts::{GroupId, Stuck};
pub use self::accounts::{RuleTotals, Usage};
use self::membership::quotas_at;
use self::weight::Weight;
use super::error::Keeping;
use super::op::Op;
use super::{Fs, Limit, Result, xattrs};
use crate::catalog::{Body, Name, Xattr};
use crate::config::Quota;
use crate::ids::Ino;
use crate::space::Access;

/// The rename of a directory holds up all writers while it counts what is below. `mv` copies one that has more.
const MAX_NAMES_MOVED: usize = 65_536;
const GROUPS_PER_PAGE: usize = 256;

/// By group, what a change would add.
type Gains = BTreeMap<Vec<u8>, (Quota, u64)>;

impl Fs {
    /// All groups, in no order.
    pub fn groups(&self) -> impl Iterator<Item = Usage> {
        let pages =
            (0..).map_while(|page| self.accounts.lock().page(page * GROUPS_PER_PAGE, GROUPS_PER_PAGE));
        pages.flatten()
    }

    pub fn rule_totals(&self, rule: usize) -> RuleTotals {
        self.accounts.lock().totals.get(&rule).copied().unwrap_or_default()
    }

    /// The groups that `ino` is in, or that a file in it would be in.
    pub fn groups_of(&self, ino: Ino) -> Vec<Usage> {
        let accounts = self.accounts.lock();
        let Some(member) = accounts.member(ino) else { return Vec::new() };
        member.groups.iter().chain(&member.own_group).map(|id| accounts.group(*id).usage.clone()).collect()
    }
}

impl Op<'_> {
    /// Makes room for an entry of the file `ino`, which may roll for that. Returns the file that the entry goes to.
    pub(super) fn admit_entry(&mut self, ino: Ino, data: &[u8], gaps: u64) -> Result<Ino> {
        let Some(member) = self.accounts.member(ino) else { return Ok(ino) };
        let more =
            member.weight.with_entry(data.len() as u64).with_gaps(gaps).charge() - member.weight.charge();
        if member.groups.iter().all(|id| self.accounts.group(*id).excess(more) == 0) {
            return Ok(ino);
        }
        let groups = member.groups.to_vec();
        self.allows(Access::Append)?;
        let Err((group, keeping)) = self.check_groups(&groups, more) else {
            self.drop_for(&groups, more)?;
            return Ok(ino);
        };
        if !self.would_roll_make_room(ino, &groups, data) {
            let file = self.fs.ledger(ino)?.1.file;
            let is_live = self.catalog.last_of_lineage(file).is_some_and(|(_, last)| last.inode == ino);
            if is_live && self.roll_oversized(group)? {
                let live = self.catalog.last_of_lineage(file).map_or(ino, |(_, last)| last.inode);
                return self.admit_entry(live, data, if live == ino { gaps } else { 0 });
            }
            let is_protected =
                self.catalog.ledger_of(ino).is_some_and(|(id, ledger)| self.is_protected(id, &ledger));
            return Err(self.refuse(group, if is_protected { Keeping::MinAge } else { keeping }));
        }
        match self.roll_now(ino)? {
            Some(live) => self.admit_entry(live, data, 0),
            None => Err(self.refuse(group, keeping)),
        }
    }

    /// Whether `data` would fit in a new file, once all that `ino` has now is a part that can go.
    fn would_roll_make_room(&self, ino: Ino, groups: &[GroupId], data: &[u8]) -> bool {
        let Some((id, ledger)) = self.catalog.ledger_of(ino) else { return false };
        let own = self.weight(ino).charge();
        let fresh = Weight::default().with_entry(data.len() as u64).charge();
        let fits = |id: &GroupId| {
            let group = self.accounts.group(*id);
            let excess = group.excess(fresh);
            excess == 0 || group.is_ring() && self.plan_drops(*id, excess).freed + own >= excess
        };
        self.is_in_ring(ino)
            && ledger.size > 0
            && !data.contains(&0)
            && self.can_roll(ino, &ledger)
            && !self.is_protected(id, &ledger)
            && groups.iter().all(fits)
    }

    /// Makes room for `more` bytes in the groups of `ino`.
    fn admit(&mut self, ino: Ino, more: u64) -> Result<()> {
        let groups = self.accounts.member(ino).map(|member| member.groups.to_vec()).unwrap_or_default();
        self.admit_to(&groups, more)
    }

    /// Makes room for `ino` to weigh what `change` makes of its weight.
    fn admit_change(&mut self, ino: Ino, change: impl FnOnce(Weight) -> Weight) -> Result<()> {
        let Some(weight) = self.accounts.member(ino).map(|member| member.weight) else { return Ok(()) };
        match change(weight).charge().saturating_sub(weight.charge()) {
            0 => Ok(()),
            more => self.admit(ino, more),
        }
    }

    pub(super) fn admit_gap(&mut self, ino: Ino) -> Result<()> {
        self.admit_change(ino, |weight| weight.with_gaps(1))
    }

    pub(super) fn admit_xattrs(&mut self, ino: Ino, xattr_bytes: u64) -> Result<()> {
        self.admit_change(ino, |weight| Weight { xattr_bytes, ..weight })
    }

    pub(super) fn admit_in_place(&mut self, ino: Ino, more: u64) -> Result<()> {
        self.admit_change(ino, |weight| Weight { bytes: weight.bytes + more, ..weight })
    }

    /// Whether the groups of `ino` could take `more` bytes of entries. A ring always can.
    pub(super) fn check_quotas_could_take(&mut self, ino: Ino, more: u64) -> Result<()> {
        let mut groups = self.accounts.member(ino).map(|member| member.groups.to_vec()).unwrap_or_default();
        groups.retain(|id| !self.accounts.group(*id).is_ring());
        self.admit_to(&groups, more)
    }

    /// Makes room for a second inode beside `ino`, and for `more` bytes.
    pub(super) fn admit_new_ledger(&mut self, ino: Ino, more: u64) -> Result<()> {
        let Some(weight) = self.accounts.member(ino).map(|member| member.weight) else { return Ok(()) };
        self.admit(ino, weight.of_roll(&self.catalog.path(ino).unwrap_or_default()) + more)
    }

    /// Makes room for a new inode. `body` is absent for a ledger.
    pub(super) fn admit_new(
        &mut self,
        dir: Ino,
        name: &[u8],
        body: Option<&Body>,
        acls: &[Xattr],
    ) -> Result<()> {
        if !self.counts_groups() {
            return Ok(());
        }
        let mut weight = Weight { xattr_bytes: xattrs::bytes_of(acls), ..Weight::default() };
        if let Some(Body::Symlink(target)) = body {
            weight = weight.with_path(target);
        }
        let is_file = body.is_none_or(Body::is_in_place);
        let quotas = quotas_at(&self.settings, &self.catalog.path_in(dir, name), is_file);
        let groups: Vec<_> = quotas.iter().filter_map(|quota| self.accounts.find(&quota.group)).collect();
        if let Err((group, _)) = self.check_groups(&groups, weight.charge()) {
            self.roll_oversized(group)?;
        }
        self.admit_to(&groups, weight.charge())
    }

    fn admit_to(&mut self, groups: &[GroupId], more: u64) -> Result<()> {
        match self.check_groups(groups, more) {
            Ok(()) => self.drop_for(groups, more),
            Err((group, keeping)) => Err(self.refuse(group, keeping)),
        }
    }

    /// Fails with the first group that neither has room for `more`, nor can make it.
    fn check_groups(&mut self, groups: &[GroupId], more: u64) -> Result<(), (GroupId, Keeping)> {
        for &id in groups {
            let group = self.accounts.group(id);
            let excess = group.excess(more);
            if excess == 0 {
                continue;
            }
            if more > group.usage.quota {
                return Err((id, Keeping::TooLarge));
            }
            if !group.is_ring() {
                return Err((id, Keeping::NoRing));
            }
            if let Some(keeping) = self.was_stuck_just_now(id, excess) {
                return Err((id, keeping));
            }
            let drops = self.plan_drops(id, excess);
            if drops.freed < excess {
                self.accounts.group_mut(id).stuck =
                    Some(Stuck { at: self.call.now, freed: drops.freed, keeping: drops.keeping });
                return Err((id, drops.keeping));
            }
        }
        Ok(())
    }

    /// The innermost rings come first, since what they drop makes room in the outer ones too.
    fn drop_for(&mut self, groups: &[GroupId], more: u64) -> Result<()> {
        for &id in groups.iter().rev() {
            let excess = if self.accounts.has_group(id) { self.accounts.group(id).excess(more) } else { 0 };
            if excess > 0 {
                self.drop_parts(id, self.plan_drops(id, excess))?;
            }
        }
        Ok(())
    }

    fn refuse(&mut self, id: GroupId, keeping: Keeping) -> super::Error {
        self.accounts.note_refusal(id);
        let group = self.accounts.group(id);
        let keeping =
            if group.is_ring() || matches!(keeping, Keeping::TooLarge) { keeping } else { Keeping::NoRing };
        let Usage { path, quota, used, .. } = group.usage.clone();
        Limit::Quota { group: path, quota, used, keeping }.into()
    }

    /// Whether the groups of a new name for `ino` have room for it.
    pub(super) fn check_link(&mut self, ino: Ino, path: &[u8]) -> Result<()> {
        if !self.counts_groups() {
            return Ok(());
        }
        let mut gains = Gains::new();
        let weight = self.weight(ino);
        self.add_gains(&mut gains, ino, path, Weight { names: weight.names + 1, ..weight });
        self.check_gains(gains)
    }

    /// Whether the groups at the new path have room for all at or below `top`. Returns what has to be recounted then.
    pub(super) fn check_move(&mut self, top: Ino, old: &[u8], new: &[u8]) -> Result<Vec<Ino>> {
        if !self.counts_groups() {
            return Ok(Vec::new());
        }
        let may_differ_below = self.settings.groups_may_differ_below(old, new);
        let mut gains = Gains::new();
        let mut moved = Vec::new();
        // Each with the rest of its path, below the top.
        let mut pending = vec![(top, Vec::new())];
        while let Some((ino, rest)) = pending.pop() {
            for child in self.catalog.children(ino, 0).take_while(|_| may_differ_below) {
                pending.push((child.ino, [&rest, &b"/"[..], &child.name].concat()));
                if moved.len() + pending.len() > MAX_NAMES_MOVED {
                    return Err(Limit::NamesMoved(MAX_NAMES_MOVED).into());
                }
            }
            let weight = self.weight(ino);
            let weight = if self.is_written(ino) { weight.with_path(&[old, &rest].concat()) } else { weight };
            self.add_gains(&mut gains, ino, &[new, &rest].concat(), weight);
            moved.push(ino);
        }
        self.check_gains(gains)?;
        Ok(moved)
    }

    /// Adds what the groups would gain if `ino` had the name `path`, and `weight`.
    fn add_gains(&self, gains: &mut Gains, ino: Ino, path: &[u8], weight: Weight) {
        let held = self.accounts.quotas_of(ino);
        let growth = weight.charge().saturating_sub(self.weight(ino).charge());
        let mut add = |quota: Quota, bytes| gains.entry(quota.group.clone()).or_insert((quota, 0)).1 += bytes;
        for quota in self.quotas_with_names(ino, &[Name::from(path)]) {
            if !held.iter().any(|other| other.group == quota.group) {
                add(quota, weight.charge());
            }
        }
        for quota in held {
            add(quota, growth);
        }
    }

    /// A ring drops nothing for these, as it might drop what is being moved.
    fn check_gains(&mut self, gains: Gains) -> Result<()> {
        for (quota, gain) in gains.into_values().filter(|(_, gain)| *gain > 0) {
            match self.accounts.find(&quota.group) {
                Some(id) if self.accounts.group(id).excess(gain) > 0 => {
                    return Err(self.refuse(id, Keeping::Move));
                }
                None if gain > quota.bytes => {
                    return Err(Limit::Quota {
                        group: quota.group.into(),
                        quota: quota.bytes,
                        used: 0,
                        keeping: Keeping::TooLarge,
                    }
                    .into());
                }
                _ => {}
            }
        }
        Ok(())
    }
}
