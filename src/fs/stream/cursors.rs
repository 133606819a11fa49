//! Durable cursors. Each belongs to a file and a user.

use super::PAGE;
use super::protocol::{CursorAction, CursorInfo};
use crate::catalog::{Catalog, Change, Cursor, CursorKey, MAX_HOLES};
use crate::fs::op::{Op, Subject};
use crate::fs::{Call, Error, Fs, Result};
use crate::ids::{EntryId, Ino};
use crate::space::Access;

const MAX_NAME: usize = 64;
const PER_USER_AND_FILE: usize = 64;
/// They are all deleted in the one journal record that deletes the file.
const PER_FILE: usize = 512;
const PER_USER: usize = 16384;

pub fn describe(catalog: &Catalog, key: &CursorKey, cursor: &Cursor) -> CursorInfo {
    let backlog = catalog
        .ledgers_of(key.file)
        .map(|(_, ledger)| cursor.backlog(ledger.first_entry..ledger.next_entry))
        .sum();
    CursorInfo { name: key.name.clone(), uid: key.uid, next: cursor.next, holes: cursor.acked.len(), backlog }
}

impl Fs {
    pub(super) fn change_cursor(
        &self,
        call: &Call,
        ino: Ino,
        name: &str,
        user: Option<u32>,
        action: &CursorAction,
    ) -> Result<Cursor> {
        if !(1..=MAX_NAME).contains(&name.len()) {
            return Err(Error::Invalid(format!("a cursor's name has 1 to {MAX_NAME} bytes")));
        }
        self.run(call, "move a cursor of", Subject::Inode(ino), |op| {
            let key =
                CursorKey { file: op.ledger(ino)?.1.file, uid: user.unwrap_or(call.uid), name: name.into() };
            if key.uid != call.uid && !(op.is_master(ino) && matches!(action, CursorAction::Remove)) {
                return Err(Error::forbidden(
                    "a cursor belongs to its user; the file's owner and root can only remove it",
                ));
            }
            let old = op.catalog().cursors.get(&key).cloned();
            if op.already_done().is_some() {
                return Ok(old.unwrap_or_default());
            }
            let new = op.moved_cursor(ino, &key, old.clone(), action)?;
            if new != old {
                op.changes.push(Change::Cursor(key, new.clone()));
                op.commit(if old.is_some() { Access::Free } else { Access::Alter }, 0)?;
            }
            Ok(new.unwrap_or_default())
        })
    }
}

impl Op<'_> {
    fn is_master(&self, ino: Ino) -> bool {
        self.call.uid == 0 || self.inode(ino).is_ok_and(|inode| inode.uid == self.call.uid)
    }

    pub(super) fn cursors(&self, ino: Ino, skip: usize) -> Result<Vec<CursorInfo>> {
        let all = self.catalog().cursors_of(self.ledger(ino)?.1.file);
        let visible = all.filter(|(key, _)| key.uid == self.call.uid || self.is_master(ino));
        Ok(visible.skip(skip).take(PAGE).map(|(key, cursor)| describe(self.catalog(), key, cursor)).collect())
    }

    fn moved_cursor(
        &self,
        ino: Ino,
        key: &CursorKey,
        old: Option<Cursor>,
        action: &CursorAction,
    ) -> Result<Option<Cursor>> {
        // Beyond this, a power cut could give the ids to other entries, which the cursor would skip.
        let pending =
            self.history(ino)?.map(|(id, ledger)| (self.txn.first_unconfirmed(id), ledger.next_entry));
        let confirmed =
            pending.filter(|(confirmed, next)| confirmed < next).map(|(confirmed, _)| confirmed).next();
        let confirmed = confirmed.unwrap_or(self.ledger(ino)?.1.next_entry);
        let check = |end: EntryId| match end > confirmed {
            true => Err(Error::Invalid(format!(
                "entry {} is not there yet; the next to be confirmed is {confirmed}",
                end.0 - 1
            ))),
            false => Ok(end),
        };
        match (action, old) {
            (CursorAction::Open(_), Some(cursor)) => Ok(Some(cursor)),
            (CursorAction::Open(at), None) => {
                self.check_room(key).map(|()| Some(Cursor::at(confirmed.min(*at))))
            }
            (_, None) => Err(Error::Invalid(format!(
                "the file has no cursor {:?} of uid {}; `read --cursor` makes one",
                key.name, key.uid
            ))),
            (CursorAction::Remove, _) => Ok(None),
            (CursorAction::Move(to), _) => Ok(Some(Cursor::at(check(*to)?))),
            (CursorAction::Ack(ranges), Some(mut cursor)) => {
                for range in ranges {
                    cursor.ack(range.start..check(range.end)?);
                }
                if cursor.acked.len() > MAX_HOLES {
                    return Err(Error::Invalid(format!(
                        "a cursor can leave {MAX_HOLES} holes at most; acknowledge entry {} first",
                        cursor.next
                    )));
                }
                Ok(Some(cursor))
            }
        }
    }

    fn check_room(&self, key: &CursorKey) -> Result<()> {
        let (catalog, mine) = (self.catalog(), |other: &&CursorKey| other.uid == key.uid);
        let here = || catalog.cursors_of(key.file).map(|(other, _)| other);
        let limits = [
            (here().filter(mine).count(), PER_USER_AND_FILE, "a user can have on one file"),
            (here().count(), PER_FILE, "a file can have"),
            (catalog.cursors.keys().filter(mine).count(), PER_USER, "a user can have"),
        ];
        limits.into_iter().find(|(count, limit, _)| count >= limit).map_or(Ok(()), |(_, limit, whose)| {
            Err(Error::forbidden(format!(
                "{limit} cursors are all that {whose}; remove one with `bookiefs cursor --remove`"
            )))
        })
    }
}
