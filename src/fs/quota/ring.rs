//! `over-quota = "drop-oldest"`: a group's files roll in small parts, and the oldest parts make room.
//!
//! A part spans a sixteenth of the quota's worth of the group's appends, and the files that are too small to roll hold
//! another sixteenth together. So a drop, and the files that straddle it in time, leave three quarters of the quota to
//! the newest lines. What has no lines is cut at a fifth of the quota.

use std::collections::BTreeSet;
use std::time::Duration;

use super::accounts::GroupId;
use super::rotated;
use super::weight::NAME;
use crate::catalog::Ledger;
use crate::config::show_size;
use crate::events::Kind;
use crate::fs::Result;
use crate::fs::error::Keeping;
use crate::fs::op::Op;
use crate::fs::table::HandleFlags;
use crate::ids::{Ino, LedgerId};
use crate::text;

// These divide the quota.
const LARGEST_PART: u64 = 5;
const USUAL_PART: u64 = 16;
/// A file that holds less is left alone, however much its neighbours write, unless it has many.
const SMALLEST_PART: u64 = 128;
/// However small the ring, a line of this length is not torn to keep a part small.
const LONG_LINE: u64 = 4096;
/// A ring in which nothing can go is not searched again for this long, however often it is written to.
const STUCK_FOR: Duration = Duration::from_millis(100);

/// What would make room in a ring.
#[derive(Default)]
pub(super) struct Drops {
    parts: Vec<(LedgerId, Ledger)>,
    /// What they free, and what a part that is spared for now would.
    pub freed: u64,
    pub keeping: Keeping,
}

impl Op<'_> {
    pub(in crate::fs) fn is_in_ring(&self, ino: Ino) -> bool {
        self.accounts.member(ino).is_some_and(|member| member.ring.is_some())
    }

    /// Whether a file in a ring has made a part, once it has `more` bytes that end a line.
    pub(in crate::fs) fn has_made_a_part(&self, ino: Ino, more: u64) -> bool {
        let Some(member) = self.accounts.member(ino) else { return false };
        let Some((ring, began)) = member.ring else { return false };
        let ring = self.accounts.group(ring);
        let charge = member.weight.charge().max(member.weight.bytes + more);
        let span = ring.appended - began + more;
        let smallest = ring.usage.quota / SMALLEST_PART.max(USUAL_PART * ring.members_that_are_no_parts());
        charge > NAME.max(smallest) && charge.max(span) >= ring.usage.quota / USUAL_PART
    }

    /// Whether a file in a ring has to roll after `data`, since no end of a line can be waited for.
    pub(in crate::fs) fn must_be_cut(&self, ino: Ino, data: &[u8]) -> bool {
        let Some((charge, quota)) = self.oversize(ino) else { return false };
        data.contains(&0) || charge >= quota / USUAL_PART + LONG_LINE && !data.contains(&b'\n')
    }

    /// A file's charge and its ring's quota, if it is larger than a part should be.
    fn oversize(&self, ino: Ino) -> Option<(u64, u64)> {
        let member = self.accounts.member(ino)?;
        let (charge, quota) = (member.weight.charge(), self.accounts.group(member.ring?.0).usage.quota);
        (charge > NAME.max(quota / LARGEST_PART)).then_some((charge, quota))
    }

    /// Rolls the files that are being written, and had grown large before they were in this ring. Until then they are
    /// no parts, and can keep each other from ever writing again. Returns whether any has rolled.
    pub(super) fn roll_oversized(&mut self, ring: GroupId) -> Result<bool> {
        let group = self.accounts.group_mut(ring);
        if !group.is_ring() || group.last_sweep.distance_to(self.call.now) < STUCK_FOR {
            return Ok(false);
        }
        let writers = self.files.all().filter(|(_, handle)| handle.flags.contains(HandleFlags::WRITES));
        let is_member =
            |ino: &Ino| self.accounts.member(*ino).is_some_and(|member| member.groups.contains(&ring));
        let written: BTreeSet<Ino> = writers.map(|(_, handle)| handle.ino).filter(is_member).collect();
        let mut has_rolled = false;
        for ino in written {
            let Some((id, ledger)) = self.catalog.ledger_of(ino) else { continue };
            if self.oversize(ino).is_some() && self.can_roll(ino, &ledger) && !self.is_protected(id, &ledger)
            {
                has_rolled |= self.roll_now(ino)?.is_some();
            }
        }
        self.accounts.group_mut(ring).last_sweep = self.call.now;
        Ok(has_rolled)
    }

    /// The oldest parts that can go, until they free `excess`.
    pub(super) fn plan_drops(&self, ring: GroupId, excess: u64) -> Drops {
        let group = self.accounts.group(ring);
        let mut drops = Drops::default();
        for (_, ino) in &group.parts {
            let Some((id, ledger)) = self.catalog.ledger_of(*ino) else { continue };
            if self.files.has_writers(*ino) || !(ledger.is_retired() || self.is_rotated(*ino)) {
                continue;
            }
            if self.is_protected(id, &ledger) {
                drops.keeping = Keeping::MinAge;
                continue;
            }
            let charge = self.accounts.member(*ino).map_or(0, |member| member.weight.charge());
            drops.freed += charge;
            // A part from before the quota cannot be cut, and may be all that there is of the newest lines. It
            // counts as freed, so that the writer goes on.
            let is_spared =
                charge > group.usage.quota && group.usage.used - drops.freed < group.usage.quota / 4 * 3;
            if !is_spared {
                drops.parts.push((id, ledger));
            }
            if drops.freed >= excess {
                break;
            }
        }
        drops
    }

    /// Whether the log that a file's name leads back to exists, or did.
    fn is_rotated(&self, ino: Ino) -> bool {
        let Some((dir, name)) = self.catalog.names_of(ino).pop() else { return false };
        let Some(origin) = rotated::origin(&name) else { return false };
        self.catalog.lookup(dir, &origin).is_some_and(|log| self.catalog.ledger_of(log).is_some())
            || self.catalog.former_stays(&self.catalog.path_in(dir, &origin), 0).next().is_some()
    }

    /// What keeps the parts, if a ring has just found that it cannot free `excess`.
    pub(super) fn was_stuck_just_now(&self, ring: GroupId, excess: u64) -> Option<Keeping> {
        let stuck = self.accounts.group(ring).stuck?;
        (stuck.at.distance_to(self.call.now) < STUCK_FOR && stuck.freed < excess).then_some(stuck.keeping)
    }

    pub(super) fn drop_parts(&mut self, ring: GroupId, drops: Drops) -> Result<()> {
        let usage = self.accounts.group(ring).usage.clone();
        for (id, ledger) in drops.parts {
            let part = self.catalog.describe(ledger.inode);
            self.delete_for_good(id, &ledger, &format!("quota={}", show_size(usage.quota)))?;
            if self.accounts.has_group(ring) {
                self.accounts.note_drop(ring, ledger.size);
            }
            let topic = format!(
                "{} is at quota={}, and drops its oldest",
                text::escape(&usage.path),
                text::size(usage.quota)
            );
            let text = format!("{topic}: now {part} (ledger {id}, {})", text::size(ledger.size));
            self.fs.bookie.context.events.fold(Kind::Deleted, topic, text);
        }
        Ok(())
    }
}
