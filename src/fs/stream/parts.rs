//! Listing the parts of a log.

use std::ops::RangeInclusive;

use super::by_name::Log;
use super::protocol::{BUFFER, Hold, Part, PartContent, Response};
use crate::catalog::{CursorKey, Ledger, MAX_LOG_PATH, Stretch};
use crate::fs::op::Op;
use crate::fs::{Call, Error, Forbidden, Fs, Result};
use crate::ids::{LedgerId, Time};

/// A page is taken at one instant, under the filesystem's lock.
const PARTS_PER_PAGE: usize = 100;

/// A ledger that has been at a path.
pub(super) struct StoredPart {
    pub id: LedgerId,
    pub ledger: Ledger,
    pub rank: u64,
    pub is_current: bool,
}

impl Fs {
    /// The former parts from the rank `from` on, oldest first, and then the file that is at the path.
    pub(super) fn parts(&self, path: &[u8], from: u64) -> impl Iterator<Item = StoredPart> {
        let catalog = &self.bookie.catalog;
        let current = catalog.at_path(path).and_then(|ino| catalog.ledger_of(ino));
        let current = current.map(|(id, ledger)| StoredPart {
            id,
            ledger,
            rank: catalog.arrival(id),
            is_current: true,
        });
        let current_id = current.as_ref().map(|part| part.id);
        let former = catalog.former_stays(path, from).filter_map(move |stay| {
            let ledger = catalog.ledger(stay.ledger)?;
            let is_former = Some(stay.ledger) != current_id && !catalog.is_orphan(ledger.inode);
            is_former.then_some(StoredPart { id: stay.ledger, ledger, rank: stay.rank, is_current: false })
        });
        former.chain(current)
    }

    pub(super) fn page_of_parts(
        &self,
        call: &Call,
        log: &Log,
        from: u64,
        cursor: Option<&str>,
        with_holds: bool,
    ) -> Response {
        let key = cursor.map(|name| log.cursor_key(call.caller.uid, name));
        let unread =
            |ledger: &Ledger| self.bookie.catalog.unread_by(&key.as_ref()?.progress_in(ledger), ledger);
        // A part that the cursor has read is not in its way, wherever it has gone since.
        let matters = |part: &StoredPart| {
            unread(&part.ledger) != Some(0) || self.may_read_part(call, log.opened, part.id, &part.ledger)
        };
        let stored: Vec<_> = self.with_op(call, |op| {
            let with_writers = |part: StoredPart| (op.files.has_writers(part.ledger.inode), part);
            self.parts(&log.path, from).filter(matters).take(PARTS_PER_PAGE + 1).map(with_writers).collect()
        });
        let mut parts = Vec::new();
        let mut room = BUFFER - 16;
        for (has_writers, part) in &stored {
            let StoredPart { id, ledger, rank, is_current } = part;
            let content = self.may_read_part(call, log.opened, *id, ledger).then(|| PartContent {
                info: self.describe(*id, ledger).without_digest(),
                lineage: ledger.file,
                location: self.location(log, ledger),
                ended_here: ledger.retired_from() == Some(&log.path),
                has_writers: *has_writers,
                unread: unread(ledger),
                holds: if with_holds { self.with_op(call, |op| op.holds(*id, ledger)) } else { Vec::new() },
            });
            let part = Part { rank: *rank, is_current: *is_current, content };
            let size = postcard::experimental::serialized_size(&part).expect("plain data always encodes");
            if size > room || parts.len() == PARTS_PER_PAGE {
                break;
            }
            room -= size;
            parts.push(part);
        }
        Response::Parts { has_more: parts.len() < stored.len(), parts }
    }

    /// The way to a ledger from the directory that was opened, cut to what a response holds.
    fn location(&self, log: &Log, ledger: &Ledger) -> Vec<u8> {
        let path = self.bookie.catalog.path(ledger.inode).unwrap_or_default();
        let [from, to] = [&log.opened_path, &path]
            .map(|path| path.split(|byte| *byte == b'/').filter(|name| !name.is_empty()).collect::<Vec<_>>());
        let shared = from.iter().zip(&to).take_while(|(one, other)| one == other).count();
        let mut way = [&vec![&b".."[..]; from.len() - shared], &to[shared..]].concat().join(&b'/');
        way.truncate(2 * MAX_LOG_PATH);
        way
    }

    /// How many parts with entries of these times a read by inode of `opened` leaves out. With an ordinary `cursor`,
    /// one that it has begun counts until it is read, and any other only on the cursor's first read of `opened`.
    pub(super) fn count_left_out(
        &self,
        call: &Call,
        log: &Log,
        opened: LedgerId,
        times: RangeInclusive<Time>,
        cursor: Option<&str>,
    ) -> Result<u64> {
        let catalog = &self.bookie.catalog;
        let own = catalog.ledger(opened).ok_or(Error::Stale)?;
        let unread = |ledger: &Ledger| {
            catalog.unread_by(
                &CursorKey { file: ledger.file, uid: call.caller.uid, name: cursor?.into() },
                ledger,
            )
        };
        let is_first_read = unread(&own).is_none();
        let is_left_out = |StoredPart { id, ledger, .. }: &StoredPart| {
            let overlaps =
                |stretch: &Stretch| stretch.first_time <= *times.end() && stretch.last_time >= *times.start();
            ledger.file != own.file
                && catalog.stretches(*id, ledger).iter().any(overlaps)
                && unread(ledger).map_or(is_first_read, |entries| entries > 0)
                && self.may_read_part(call, log.opened, *id, ledger)
        };
        Ok(self.parts(&log.path, 0).filter(is_left_out).count() as u64)
    }
}

impl Op<'_> {
    fn holds(&self, id: LedgerId, ledger: &Ledger) -> Vec<Hold> {
        let policy = self.work_out_policy(ledger.inode);
        let age = self.age_of(id, ledger).unwrap_or_default();
        let mut holds = Vec::new();
        if self.files.has_writers(ledger.inode) {
            holds.push(Hold::Writer);
        }
        if let Err(Forbidden::TooYoung { left, .. }) = self.check_min_age(id, ledger, policy.min_age) {
            holds.push(Hold::MinAge { left });
        }
        if self.catalog.has_unread(id, ledger) {
            holds.push(Hold::Cursor);
        }
        if self.is_kept_as_adopted(id, ledger) {
            holds.push(Hold::Adopted);
        } else if ledger.is_retired() {
            holds.extend(
                policy.retired_max_age.map(|limit| Hold::RetiredMaxAge { left: limit.saturating_sub(age) }),
            );
            holds.extend(policy.roll_keep.map(Hold::RollKeep));
        } else {
            holds.extend(policy.max_age.map(|limit| Hold::MaxAge { left: limit.saturating_sub(age) }));
        }
        holds
    }
}
