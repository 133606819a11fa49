//! `over-quota = "drop-oldest"`: a group's files roll in small parts, and the oldest parts make room.
//!
//! A part spans a sixteenth of the quota's worth of the group's appends. So a drop, and the parts that straddle it in
//! time, leave three quarters of the quota to the newest lines. What has no lines is cut at a fifth of the quota.

use std::time::Duration;

use super::accounts::GroupId;
use super::rotated;
use super::weight::NAME;
use crate::catalog::Ledger;
use crate::events::Kind;
use crate::fs::Result;
use crate::fs::error::Keeping;
use crate::fs::op::Op;
use crate::ids::{Ino, LedgerId};
use crate::text;

// These divide the quota.
const LARGEST_PART: u64 = 5;
const USUAL_PART: u64 = 16;
/// A file that holds less is left alone, however much its neighbours write.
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
        self.progress_in_ring(ino, more).is_some_and(|(quota, size, appended)| {
            size > NAME.max(quota / SMALLEST_PART) && size.max(appended) >= quota / USUAL_PART
        })
    }

    /// Whether a file in a ring has to roll after `data`, since no end of a line can be waited for.
    pub(in crate::fs) fn must_be_cut(&self, ino: Ino, data: &[u8]) -> bool {
        self.progress_in_ring(ino, 0).is_some_and(|(quota, size, _)| {
            let has_no_lines =
                || data.contains(&0) || size >= quota / USUAL_PART + LONG_LINE && !data.contains(&b'\n');
            size > NAME.max(quota / LARGEST_PART) && has_no_lines()
        })
    }

    /// The quota of a file's ring, its charge, and what has been appended to the ring since its ledger began.
    fn progress_in_ring(&self, ino: Ino, more: u64) -> Option<(u64, u64, u64)> {
        let member = self.accounts.member(ino)?;
        let (ring, began) = member.ring?;
        let group = self.accounts.group(ring);
        let size = member.weight.charge().max(member.weight.bytes + more);
        Some((group.usage.quota, size, group.appended - began + more))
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
            // A part from before the quota cannot be cut, and may be all that there is of the newest lines.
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
            self.delete_for_good(id, &ledger)?;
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
