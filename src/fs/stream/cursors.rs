//! Durable cursors. Each belongs to a file and a user.

use std::ops::Range;

use super::PAGE;
use super::protocol::{CursorAction, CursorInfo};
use crate::catalog::{Change, Cursor, CursorKey, MAX_HOLES};
use crate::fs::error::CursorScope;
use crate::fs::op::Subject;
use crate::fs::{Call, Forbidden, Fs, Invalid, Result};
use crate::ids::{EntryId, Ino};
use crate::space::Access;

const MAX_NAME: usize = 64;
const PER_USER_AND_FILE: usize = 64;
/// A file's cursors are all deleted in the one journal record that deletes the file.
const PER_FILE: usize = 512;
const PER_USER: usize = 16384;

impl Fs {
    pub(super) fn cursors(&self, call: &Call, ino: Ino, skip: usize) -> Result<Vec<CursorInfo>> {
        let catalog = &self.bookie.catalog;
        let (_, ledger) = self.ledger(ino)?;
        let sees_all = call.caller.is_owner_or_root(&self.inode(ino)?);
        let all = catalog.cursors_of(ledger.file);
        let visible =
            all.iter().filter(|(key, _)| !key.is_progress() && (sees_all || key.uid == call.caller.uid));
        let kept = catalog.kept_entries(ledger.file);
        let describe = |(key, cursor): &(CursorKey, Cursor)| CursorInfo {
            name: key.name.clone(),
            uid: key.uid,
            next: cursor.next,
            holes: cursor.acked.len(),
            backlog: kept.backlog(cursor),
        };
        Ok(visible.skip(skip).take(PAGE).map(describe).collect())
    }

    /// `name` has been checked, or is that of a progress. `to_create` is what a new cursor needs.
    pub(super) fn change_cursor(
        &self,
        call: &Call,
        ino: Ino,
        name: &str,
        user: Option<u32>,
        action: &CursorAction,
        to_create: Access,
    ) -> Result<Cursor> {
        self.change(call, "move a cursor of", Subject::Inode(ino), |op| {
            let (_, ledger) = self.ledger(ino)?;
            let key =
                CursorKey { file: ledger.file, uid: user.unwrap_or(call.caller.uid), name: name.into() };
            if key.uid != call.caller.uid {
                let may_remove = call.caller.is_owner_or_root(&self.inode(ino)?);
                if !(may_remove && matches!(action, CursorAction::Remove)) {
                    return Err(Forbidden::OthersCursor.into());
                }
            }
            let old = op.catalog.cursor(&key);
            if op.already_done().is_some() {
                return Ok(old.unwrap_or_default());
            }
            let new = self.cursor_after(ino, &key, old.clone(), action)?;
            if new != old {
                let access = match (&old, &new) {
                    (None, _) => to_create,
                    (Some(_), Some(_)) => Access::Acknowledge,
                    (Some(_), None) => Access::Free,
                };
                op.changes.push(Change::Cursor(key, new.clone()));
                op.commit(access, 0)?;
            }
            Ok(new.unwrap_or_default())
        })
    }

    /// What `action` makes of a cursor. `None` is no cursor.
    fn cursor_after(
        &self,
        ino: Ino,
        key: &CursorKey,
        old: Option<Cursor>,
        action: &CursorAction,
    ) -> Result<Option<Cursor>> {
        // Beyond this, a power cut could give the ids to other entries, which the cursor would skip.
        let first_unconfirmed = self.first_unconfirmed_in_lineage(ino)?;
        match (action, old) {
            (CursorAction::Open(_), Some(cursor)) => Ok(Some(cursor)),
            (CursorAction::Open(at), None) => {
                let on_file = self.bookie.catalog.cursors_of(key.file);
                self.check_room_for_cursor(key.uid, on_file.iter().map(|(other, _)| other.uid).collect())?;
                Ok(Some(Cursor::at(first_unconfirmed.min(*at))))
            }
            (_, None) => Err(Invalid::NoSuchCursor { name: key.name.clone(), uid: key.uid }.into()),
            (CursorAction::Remove, Some(_)) => Ok(None),
            (CursorAction::Move(to), Some(_)) => {
                check_confirmed(*to, first_unconfirmed)?;
                Ok(Some(Cursor::at(*to)))
            }
            (CursorAction::Ack(ranges), Some(cursor)) => {
                Ok(Some(acknowledge(cursor, ranges, first_unconfirmed)?))
            }
        }
    }

    /// Entries are confirmed in order, so the search goes back only over ledgers that have none that is.
    fn first_unconfirmed_in_lineage(&self, ino: Ino) -> Result<EntryId> {
        let own = self.ledger(ino)?;
        let mut first = own.1.next_entry;
        let newest_first = std::iter::successors(Some(own), |(id, ledger)| {
            self.bookie.catalog.ledger_before(ledger.file, *id)
        });
        for (id, ledger) in newest_first {
            let unconfirmed = self.bookie.committer.first_unconfirmed(id, &ledger);
            if unconfirmed < ledger.next_entry {
                first = unconfirmed;
            }
            if unconfirmed > ledger.first_entry {
                break;
            }
        }
        Ok(first)
    }

    /// `on_file` has the user of each cursor on the file, or on the path.
    pub(super) fn check_room_for_cursor(&self, uid: u32, on_file: Vec<u32>) -> Result<(), Forbidden> {
        let catalog = &self.bookie.catalog;
        let own_on_file = on_file.iter().filter(|other| **other == uid).count();
        for (count, limit, scope) in [
            (own_on_file, PER_USER_AND_FILE, CursorScope::UserAndFile),
            (on_file.len(), PER_FILE, CursorScope::File),
            (catalog.cursor_count(uid), PER_USER, CursorScope::User),
        ] {
            if count >= limit {
                return Err(Forbidden::TooManyCursors { limit, scope });
            }
        }
        Ok(())
    }
}

pub(super) fn check_name(name: &str) -> Result<(), Invalid> {
    if (1..=MAX_NAME).contains(&name.len()) && !name.contains('\0') {
        Ok(())
    } else {
        Err(Invalid::CursorName { longest: MAX_NAME })
    }
}

/// Whether all entries before `end` are confirmed.
fn check_confirmed(end: EntryId, first_unconfirmed: EntryId) -> Result<(), Invalid> {
    match end.previous() {
        Some(entry) if entry >= first_unconfirmed => Err(Invalid::Unconfirmed { entry, first_unconfirmed }),
        _ => Ok(()),
    }
}

fn acknowledge(
    mut cursor: Cursor,
    ranges: &[Range<EntryId>],
    first_unconfirmed: EntryId,
) -> Result<Cursor, Invalid> {
    for range in ranges {
        check_confirmed(range.end, first_unconfirmed)?;
        cursor.ack(range.clone());
    }
    if cursor.acked.len() > MAX_HOLES {
        return Err(Invalid::TooManyHoles { first: cursor.next });
    }
    Ok(cursor)
}
