//! Cursors by name: making and moving them, and what they do to a deletion.

use super::PAGE;
use super::by_name::Log;
use super::cursors::check_name;
use super::parts::StoredPart;
use super::protocol::{CursorInfo, NameCursorAction, UNSETTLED_PARTS};
use crate::catalog::{Change, Claim, CursorKey, Ledger, NameCursor, NameCursorKey};
use crate::format::{FORMER_PATHS, NAME_CURSORS};
use crate::fs::call::is_operator;
use crate::fs::op::{Op, Subject};
use crate::fs::{Call, Forbidden, Fs, Invalid, Result};
use crate::ids::{EntryId, LedgerId};
use crate::space::Access;

/// How many parts one request lets go of.
const PARTS_PER_SETTLING: usize = 256;

impl Fs {
    pub(super) fn name_cursors(&self, call: &Call, log: &Log, skip: usize) -> Vec<CursorInfo> {
        let sees_all = self.is_owner_of_log(call, log);
        let all = self.bookie.catalog.name_cursors_on(&log.path);
        let visible = all.into_iter().filter(|(key, _)| sees_all || key.uid == call.caller.uid);
        let describe = |(key, cursor): (NameCursorKey, NameCursor)| CursorInfo {
            backlog: self.backlog_by_name(&key, cursor),
            name: key.name,
            uid: key.uid,
            next: EntryId(0),
            holes: 0,
        };
        visible.skip(skip).take(PAGE).map(describe).collect()
    }

    pub fn backlog_by_name(&self, key: &NameCursorKey, cursor: NameCursor) -> u64 {
        self.parts(&key.path, cursor.start).map(|part| self.unread_by_name(key, &part.ledger)).sum()
    }

    fn unread_by_name(&self, key: &NameCursorKey, ledger: &Ledger) -> u64 {
        self.bookie.catalog.unread_by(&key.progress_in(ledger), ledger).unwrap_or(ledger.entries())
    }

    fn is_owner_of_log(&self, call: &Call, log: &Log) -> bool {
        let file = self.bookie.catalog.at_path(&log.path).and_then(|ino| self.bookie.catalog.inode(ino));
        call.caller.is_operator() || file.is_some_and(|inode| call.caller.is_owner_or_root(&inode))
    }

    pub(super) fn change_name_cursor(
        &self,
        call: &Call,
        log: &Log,
        name: &str,
        user: Option<u32>,
        action: NameCursorAction,
    ) -> Result<NameCursor> {
        check_name(name)?;
        let key = log.cursor_key(user.unwrap_or(call.caller.uid), name);
        let may_read = |part: StoredPart| self.may_read_part(call, log.opened, part.id, &part.ledger);
        let is_new = self.bookie.catalog.name_cursor(&key).is_none();
        if is_new && matches!(action, NameCursorAction::Open(_)) && !self.parts(&log.path, 0).any(may_read) {
            return Err(Invalid::NoReadablePart.into());
        }
        let may_remove = matches!(action, NameCursorAction::Remove) && self.is_owner_of_log(call, log);
        self.change(call, "move a cursor of", Subject::Path(&log.path), |op| {
            if key.uid != call.caller.uid && !may_remove {
                return Err(Forbidden::OthersCursor.into());
            }
            let old = op.catalog.name_cursor(&key);
            if op.already_done().is_some() {
                return Ok(old.unwrap_or_default());
            }
            let (new, access) = match (action, old) {
                (NameCursorAction::Open(_), Some(cursor)) => return Ok(cursor),
                (NameCursorAction::Open(start), None) => {
                    (Some(op.new_name_cursor(&key, start)?), Access::Alter)
                }
                (_, None) => {
                    return Err(Invalid::NoSuchCursor { name: key.name.clone(), uid: key.uid }.into());
                }
                (NameCursorAction::Settle { reported }, Some(cursor)) => {
                    let missed = cursor.missed.saturating_sub(reported);
                    (
                        Some(NameCursor { start: op.settle(&key, cursor.start), missed, ..cursor }),
                        Access::Acknowledge,
                    )
                }
                (NameCursorAction::Move(start), Some(_)) => {
                    op.forget_progress(&key)?;
                    (Some(NameCursor { start, ..NameCursor::default() }), Access::Acknowledge)
                }
                (NameCursorAction::Remove, Some(_)) => {
                    op.forget_progress(&key)?;
                    (None, Access::Free)
                }
            };
            if new != old {
                op.changes.push(key.set(new));
                op.commit(access, 0)?;
            }
            Ok(new.unwrap_or_default())
        })
    }
}

impl Op<'_> {
    fn new_name_cursor(&mut self, key: &NameCursorKey, start: u64) -> Result<NameCursor> {
        let on_path = self.catalog.name_cursors_on(&key.path);
        self.fs.check_room_for_cursor(key.uid, on_path.iter().map(|(other, _)| other.uid).collect())?;
        // A rename must not find later that there is no room to list its feature.
        for feature in [&NAME_CURSORS, &FORMER_PATHS] {
            self.fs.bookie.upgrader.require(feature)?;
        }
        Ok(NameCursor { start: self.take_over(key)?.unwrap_or(start), ..NameCursor::default() })
    }

    /// Turns the ordinary cursors of this user and name into its progress. Returns the first part that has any.
    fn take_over(&mut self, key: &NameCursorKey) -> Result<Option<u64>> {
        let fs = self.fs;
        let mut first = None;
        for part in fs.parts(&key.path, 0) {
            let progress = key.progress_in(&part.ledger);
            let ordinary = CursorKey { name: key.name.clone(), ..progress.clone() };
            if let Some(cursor) = self.catalog.cursor(&ordinary) {
                self.changes.push(Change::Cursor(ordinary, None));
                self.changes.push(Change::Cursor(progress.clone(), Some(cursor)));
                self.commit_step(Access::Alter)?;
            }
            if self.catalog.cursor(&progress).is_some() {
                first.get_or_insert(part.rank);
            }
        }
        Ok(first)
    }

    /// Stages the removal of the progress in the oldest parts that are read and final. Returns the new start.
    fn settle(&mut self, key: &NameCursorKey, mut start: u64) -> u64 {
        let parts: Vec<_> = self.fs.parts(&key.path, start).take(PARTS_PER_SETTLING).collect();
        for StoredPart { id, ledger, rank, .. } in &parts[..parts.len().saturating_sub(UNSETTLED_PARTS)] {
            if self.files.has_writers(ledger.inode) || self.fs.unread_by_name(key, ledger) > 0 {
                break;
            }
            let progress = key.progress_in(ledger);
            let mut lineage = self.catalog.lineage(ledger.file, *id);
            let goes_on_here =
                lineage.any(|(other, _)| other > *id && self.catalog.has_had_path(other, &key.path));
            if !goes_on_here && self.catalog.cursor(&progress).is_some() {
                self.changes.push(Change::Cursor(progress, None));
            }
            start = rank + 1;
        }
        start
    }

    /// Removes all of a cursor's progress, one row at a time. A user has at most 16,384.
    fn forget_progress(&mut self, key: &NameCursorKey) -> Result<()> {
        let fs = self.fs;
        for part in fs.parts(&key.path, 0) {
            let progress = key.progress_in(&part.ledger);
            if self.catalog.cursor(&progress).is_some() {
                self.changes.push(Change::Cursor(progress, None));
                self.commit_step(Access::Free)?;
            }
        }
        Ok(())
    }

    /// Whether a cursor by name of an operator or of the file's owner has yet to read `ledger`. While a writer keeps
    /// the ledger in being, so does anyone's cursor: what it will miss is not known yet.
    pub(in crate::fs) fn is_awaited_by_name(&self, id: LedgerId, ledger: &Ledger) -> bool {
        let owner = self.catalog.inode(ledger.inode).map(|inode| inode.uid);
        let may_keep = |uid| is_operator(uid) || Some(uid) == owner;
        let has_writers = self.files.has_writers(ledger.inode);
        self.catalog
            .claims_on(id)
            .iter()
            .any(|claim| has_writers || claim.unread > 0 && may_keep(claim.key.uid))
    }

    /// Tells each cursor by name what it is about to miss. That is committed first, so no crash leaves a gap untold.
    pub(in crate::fs) fn count_as_missed(&mut self, id: LedgerId) -> Result<()> {
        let staged = (std::mem::take(&mut self.changes), std::mem::take(&mut self.records));
        for Claim { key, cursor, unread } in self.catalog.claims_on(id) {
            if unread > 0 && cursor.last_missed != id.0 {
                let missed = cursor.missed.saturating_add(unread);
                self.changes.push(key.set(Some(NameCursor { missed, last_missed: id.0, ..cursor })));
                self.commit_step(Access::Free)?;
            }
        }
        (self.changes, self.records) = staged;
        Ok(())
    }
}
