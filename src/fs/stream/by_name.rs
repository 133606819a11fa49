//! A log by its name: all the ledgers that have been at one path, which are its *parts*.

use super::protocol::{Absence, BUFFER, PathQuestion, PathRequest, Request, Response};
use crate::catalog::{Cursor, Ledger, MAX_LOG_PATH, Name, NameCursorKey};
use crate::fs::{Call, Error, Fs, Invalid, Result};
use crate::ids::{EntryId, Ino, LedgerId};
use crate::space::Access;

/// The path that a request is about.
pub(super) struct Log {
    /// The directory through which the request came.
    pub opened: Ino,
    /// The paths start at the root.
    pub opened_path: Vec<u8>,
    pub path: Name,
}

impl Log {
    pub fn cursor_key(&self, uid: u32, name: &str) -> NameCursorKey {
        NameCursorKey { path: self.path.clone(), uid, name: name.into() }
    }
}

impl Fs {
    /// Answers a request that came through the directory `opened`. It may wait for the disk.
    pub fn stream_by_name(&self, call: &Call, opened: Ino, request: &PathRequest) -> Result<Response> {
        let log = self.log_at(call, opened, &request.path)?;
        match &request.question {
            PathQuestion::Parts { from, cursor, with_holds } => {
                Ok(self.page_of_parts(call, &log, *from, cursor.as_deref(), *with_holds))
            }
            PathQuestion::OnPart { ledger, request } => self.ask_part(call, &log, *ledger, request),
            PathQuestion::LeftOut { opened, since, until, cursor } => self
                .count_left_out(call, &log, *opened, *since..=*until, cursor.as_deref())
                .map(Response::Count),
            PathQuestion::FormerPaths { after } => Ok(Response::Paths(self.former_paths(call, &log, after))),
            PathQuestion::Cursors { skip } => {
                Ok(Response::Cursors(self.name_cursors(call, &log, *skip as usize)))
            }
            PathQuestion::Cursor { name, user, action } => {
                self.change_name_cursor(call, &log, name, *user, *action).map(Response::NameCursor)
            }
            PathQuestion::Directory { after } => self.list_directory(call, &log, *after),
            PathQuestion::Ledgers(from) => Ok(self.list_ledgers(call, &log, from)),
            PathQuestion::Locate { ledger, from, since, until } => {
                self.if_readable(call, opened, *ledger, |row| {
                    self.locate_bytes(*ledger, row, *from, *since..=*until)
                })
            }
            PathQuestion::Attest { asked } => self.ask_for_receipt(call, *asked),
            PathQuestion::Job { order, asked } => self.ask_for_job(call, order.clone(), *asked),
            PathQuestion::AddDisk(dir) => self.add_disk(call, dir),
            PathQuestion::BackedUp(time) => self.note_backup(call, *time),
            PathQuestion::Plan(plan) => {
                self.if_readable(call, opened, plan.ledger, |row| Ok(self.plan(plan, row)))
            }
        }
    }

    fn log_at(&self, call: &Call, opened: Ino, below: &[u8]) -> Result<Log> {
        let opened_path = self.bookie.catalog.path(opened).ok_or(Error::Stale)?;
        let names = opened_path.split(|byte| *byte == b'/').chain(below.split(|byte| *byte == b'/'));
        let path = names.filter(|name| !name.is_empty()).collect::<Vec<_>>().join(&b'/');
        if path.len() > MAX_LOG_PATH || path.contains(&0) {
            return Err(Invalid::LogPath { longest: MAX_LOG_PATH }.into());
        }
        if !self.may_get_to(call, opened, below) {
            return Err(Invalid::NotSearchable.into());
        }
        Ok(Log { opened, opened_path, path: path.into() })
    }

    /// Whether the caller may search those of the directories on the way to a path that exist.
    fn may_get_to(&self, call: &Call, opened: Ino, below: &[u8]) -> bool {
        let catalog = &self.bookie.catalog;
        let mut dir = opened;
        let mut names = below.split(|byte| *byte == b'/');
        names.next_back();
        for name in names {
            match catalog.lookup(dir, name) {
                Some(child) if catalog.is_dir(child) => dir = child,
                _ => break,
            }
        }
        self.may_search(call, opened, dir)
    }

    pub(super) fn readable_part(&self, call: &Call, opened: Ino, id: LedgerId) -> Result<Ledger> {
        let catalog = &self.bookie.catalog;
        let ledger =
            catalog.ledger(id).filter(|ledger| !catalog.is_orphan(ledger.inode)).ok_or(Error::Stale)?;
        if self.may_read_part(call, opened, id, &ledger) {
            Ok(ledger)
        } else {
            Err(Invalid::PrivatePart.into())
        }
    }

    /// A part can be deleted at any moment, and its reader goes on with the next.
    fn if_readable(
        &self,
        call: &Call,
        opened: Ino,
        id: LedgerId,
        answer: impl FnOnce(&Ledger) -> Result<Response>,
    ) -> Result<Response> {
        match self.readable_part(call, opened, id).and_then(|ledger| answer(&ledger)) {
            Err(Error::Stale) => Ok(Response::Missing { until: EntryId(u64::MAX), why: Absence::Deleted }),
            outcome => outcome,
        }
    }

    fn ask_part(&self, call: &Call, log: &Log, id: LedgerId, request: &Request) -> Result<Response> {
        let response = self
            .if_readable(call, log.opened, id, |ledger| self.ask_readable_part(call, log, ledger, request));
        match (response?, request) {
            (Response::Missing { .. }, Request::Cursor { .. }) => Ok(Response::Cursor(Cursor::default())),
            (Response::Missing { .. }, Request::FindWithin { from, .. }) => Ok(Response::Found(*from)),
            (response, _) => Ok(response),
        }
    }

    fn ask_readable_part(
        &self,
        call: &Call,
        log: &Log,
        ledger: &Ledger,
        request: &Request,
    ) -> Result<Response> {
        // The other ledgers of its lineage are parts of their own, each with its own permissions.
        let (ino, first) = (ledger.inode, ledger.first_entry);
        match request {
            Request::Read { from, skip } if *from >= first => {
                let whereabouts = self.with_op(call, |op| op.locate(ino, *from))?;
                self.read_entries(call, ino, whereabouts, *from, *skip as usize)
            }
            Request::FindWithin { from, since, until } => {
                self.answer_find(call, ino, first.max(*from), *since, *until)
            }
            // A full store must let its readers come to the next part, or retention could never free anything.
            Request::Cursor { name, user: None, action } => {
                let key = log.cursor_key(call.caller.uid, name);
                if self.bookie.catalog.name_cursor(&key).is_none() {
                    return Err(Invalid::NoSuchCursor { name: key.name, uid: key.uid }.into());
                }
                let progress = key.progress_in(ledger);
                self.change_cursor(call, ino, &progress.name, None, action, Access::Acknowledge)
                    .map(Response::Cursor)
            }
            _ => Err(Invalid::NotForParts.into()),
        }
    }

    /// The paths below that of `log` at which the caller may read a former part, relative to it.
    fn former_paths(&self, call: &Call, log: &Log, after: &[u8]) -> Vec<Vec<u8>> {
        let catalog = &self.bookie.catalog;
        let prefix = if log.path.is_empty() { Vec::new() } else { [&log.path, &b"/"[..]].concat() };
        let is_readable =
            |id| catalog.ledger(id).is_some_and(|ledger| self.may_read_part(call, log.opened, id, &ledger));
        let mut paths = Vec::new();
        let mut room = BUFFER - MAX_LOG_PATH - 64;
        for path in catalog.former_paths(&[&prefix, after].concat()) {
            let Some(below) = path.strip_prefix(&prefix[..]) else { break };
            let below_opened = path[log.opened_path.len()..].strip_prefix(b"/").unwrap_or(&path);
            if self.may_get_to(call, log.opened, below_opened)
                && catalog.former_stays(&path, 0).any(|stay| is_readable(stay.ledger))
            {
                paths.push(below.to_vec());
                let Some(left) = room.checked_sub(below.len() + 2) else { break };
                room = left;
            }
        }
        paths
    }
}
