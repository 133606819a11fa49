//! What each group holds.
//!
//! Invariants:
//! - A group's `used` is the sum of its members' charges, and it exists for as long as it has a member.
//! - All of it but the counters follows from the catalog, the handles and the rules. Nothing here is stored.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::weight::Weight;
use crate::config::{OverQuota, Quota};
use crate::fs::error::Keeping;
use crate::ids::{Ino, LedgerId, Time};

/// A position in `Accounts::groups`.
pub type GroupId = usize;

/// What the reports show of a group.
#[derive(Clone, Debug, PartialEq)]
pub struct Usage {
    /// A directory's ends in `/`.
    pub path: Arc<[u8]>,
    pub quota: u64,
    pub over_quota: OverQuota,
    pub rule: usize,
    pub used: u64,
    /// The counters are this worker's.
    pub refusals: u64,
    pub dropped_bytes: u64,
}

pub struct Group {
    pub usage: Usage,
    members: usize,
    /// The members that may be parts that a ring can drop, by the time of their last entries.
    pub parts: BTreeSet<(Time, Ino)>,
    /// All that has been appended to its members.
    pub appended: u64,
    pub stuck: Option<Stuck>,
    /// When a ring last looked for files that are too large.
    pub last_sweep: Time,
}

/// The outcome of a ring's last search that found too little to drop.
#[derive(Clone, Copy)]
pub struct Stuck {
    pub at: Time,
    pub freed: u64,
    pub keeping: Keeping,
}

/// What an inode is, as far as quotas go.
#[derive(Debug, Default)]
pub struct Standing {
    pub quotas: Vec<Quota>,
    /// For a directory that is a group. It keeps the group in being, and costs it nothing.
    pub own_quota: Option<Quota>,
    pub weight: Weight,
    pub ledger: Option<LedgerId>,
    /// For what may be a part, the time of its last entry.
    pub part_time: Option<Time>,
}

pub struct Member {
    pub groups: Box<[GroupId]>,
    pub own_group: Option<GroupId>,
    pub weight: Weight,
    ledger: Option<LedgerId>,
    part_time: Option<Time>,
    /// The smallest ring that it is in, and what had been appended to that when its ledger began.
    pub ring: Option<(GroupId, u64)>,
}

/// Counters by rule, which outlast the groups.
#[derive(Clone, Copy, Default)]
pub struct RuleTotals {
    pub refusals: u64,
    pub dropped_bytes: u64,
}

#[derive(Default)]
pub struct Accounts {
    groups: Vec<Option<Group>>,
    free_ids: Vec<GroupId>,
    by_path: FxHashMap<Arc<[u8]>, GroupId>,
    members: FxHashMap<Ino, Member>,
    pub totals: FxHashMap<usize, RuleTotals>,
}

impl Usage {
    pub fn share(&self) -> f64 {
        self.used as f64 / self.quota as f64
    }

    pub fn is_ring(&self) -> bool {
        self.over_quota == OverQuota::DropOldest
    }
}

impl Group {
    pub fn is_ring(&self) -> bool {
        self.usage.is_ring()
    }

    pub fn members_that_are_no_parts(&self) -> u64 {
        (self.members - self.parts.len()) as u64
    }

    /// By how much `more` would carry it past its quota.
    pub fn excess(&self, more: u64) -> u64 {
        (self.usage.used + more).saturating_sub(self.usage.quota)
    }
}

impl Accounts {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn member(&self, ino: Ino) -> Option<&Member> {
        self.members.get(&ino)
    }

    pub fn members(&self) -> Vec<Ino> {
        self.members.keys().copied().collect()
    }

    pub fn group(&self, id: GroupId) -> &Group {
        self.groups[id].as_ref().expect("a group outlasts its members")
    }

    pub fn group_mut(&mut self, id: GroupId) -> &mut Group {
        self.groups[id].as_mut().expect("a group outlasts its members")
    }

    pub fn has_group(&self, id: GroupId) -> bool {
        self.groups[id].is_some()
    }

    pub fn find(&self, path: &[u8]) -> Option<GroupId> {
        self.by_path.get(path).copied()
    }

    /// The groups among the `count` ids from `first` on. `None` past the last id.
    pub fn page(&self, first: GroupId, count: usize) -> Option<Vec<Usage>> {
        let groups = self.groups.get(first..).filter(|rest| !rest.is_empty())?;
        Some(groups.iter().take(count).flatten().map(|group| group.usage.clone()).collect())
    }

    pub fn note_append(&mut self, ino: Ino, bytes: u64) {
        let Some(member) = self.members.get_mut(&ino) else { return };
        let before = member.weight.charge();
        member.weight = member.weight.with_entry(bytes);
        for id in &member.groups {
            let group = self.groups[*id].as_mut().expect("a group outlasts its members");
            group.usage.used += member.weight.charge() - before;
            group.appended += bytes;
        }
    }

    pub fn note_refusal(&mut self, id: GroupId) {
        let usage = &mut self.group_mut(id).usage;
        usage.refusals += 1;
        let rule = usage.rule;
        self.totals.entry(rule).or_default().refusals += 1;
    }

    pub fn note_drop(&mut self, id: GroupId, bytes: u64) {
        let usage = &mut self.group_mut(id).usage;
        usage.dropped_bytes += bytes;
        let rule = usage.rule;
        self.totals.entry(rule).or_default().dropped_bytes += bytes;
    }

    /// Replaces all that is known of `ino`. It joins before it leaves, so that a group keeps its counters.
    pub fn set(&mut self, ino: Ino, standing: Standing) {
        let Standing { quotas, own_quota, weight, ledger, part_time } = standing;
        let groups: Box<[GroupId]> = quotas.iter().map(|quota| self.join(quota)).collect();
        let own_group = own_quota.map(|quota| self.join(&quota));
        let old = self.members.remove(&ino);
        if let Some(old) = &old {
            self.leave(ino, old);
        }
        for id in &groups {
            let group = self.group_mut(*id);
            group.usage.used += weight.charge();
            group.stuck = None;
            if let Some(time) = part_time
                && group.is_ring()
            {
                group.parts.insert((time, ino));
            }
        }

        let rings = groups.iter().copied().filter(|id| self.group(*id).is_ring());
        let ring = rings.min_by_key(|id| self.group(*id).usage.quota).map(|id| {
            match old.filter(|old| old.ledger == ledger).and_then(|old| old.ring) {
                Some((old_id, began)) if old_id == id => (id, began),
                _ => (id, self.group(id).appended),
            }
        });
        if !groups.is_empty() || own_group.is_some() {
            self.members.insert(ino, Member { groups, own_group, weight, ledger, part_time, ring });
        }
    }

    pub fn remove(&mut self, ino: Ino) {
        self.set(ino, Standing::default());
    }

    /// The quotas of the groups that `ino` is in.
    pub fn quotas_of(&self, ino: Ino) -> Vec<Quota> {
        let groups = self.member(ino).into_iter().flat_map(|member| &member.groups);
        let as_quota = |usage: &Usage| Quota {
            group: usage.path.to_vec(),
            bytes: usage.quota,
            over_quota: usage.over_quota,
            rule: usage.rule,
        };
        groups.map(|id| as_quota(&self.group(*id).usage)).collect()
    }

    fn join(&mut self, quota: &Quota) -> GroupId {
        let id = self.find(&quota.group).unwrap_or_else(|| self.add_group(quota));
        let group = self.group_mut(id);
        group.members += 1;
        group.usage.quota = quota.bytes;
        group.usage.over_quota = quota.over_quota;
        group.usage.rule = quota.rule;
        id
    }

    fn add_group(&mut self, quota: &Quota) -> GroupId {
        let id = self.free_ids.pop().unwrap_or_else(|| {
            self.groups.push(None);
            self.groups.len() - 1
        });
        let path: Arc<[u8]> = quota.group[..].into();
        self.by_path.insert(path.clone(), id);
        let Quota { bytes, over_quota, rule, .. } = *quota;
        let usage = Usage { path, quota: bytes, over_quota, rule, used: 0, refusals: 0, dropped_bytes: 0 };
        self.groups[id] = Some(Group {
            usage,
            members: 0,
            parts: BTreeSet::new(),
            appended: 0,
            stuck: None,
            last_sweep: Time::default(),
        });
        id
    }

    fn leave(&mut self, ino: Ino, member: &Member) {
        for id in &member.groups {
            let group = self.group_mut(*id);
            group.usage.used -= member.weight.charge();
            if let Some(time) = member.part_time {
                group.parts.remove(&(time, ino));
            }
        }
        for id in member.groups.iter().copied().chain(member.own_group) {
            self.group_mut(id).members -= 1;
            if let Some(empty) = self.groups[id].take_if(|group| group.members == 0) {
                assert_eq!(empty.usage.used, 0, "a group with no member holds nothing");
                self.by_path.remove(&empty.usage.path);
                self.free_ids.push(id);
            }
        }
    }
}
