//! A file as a stream of entries, across its retired ledgers: reading, waiting, cursors, sealing, fencing.

mod access;
pub mod bulk;
mod by_name;
mod control;
mod cursors;
mod listing;
mod name_cursors;
mod parts;
mod plan;
pub mod protocol;
mod read;
mod search;
mod wait;

use self::protocol::{LedgerInfo, Request, Response};
use super::table::HandleFlags;
use super::{Call, Error, Fs, HandleId, Invalid, Result};
use crate::catalog::Ledger;
use crate::ids::{Ino, LedgerId};
use crate::space::Access;

/// So many ledgers or cursors fit in one response.
const PAGE: usize = 100;

impl Fs {
    /// Answers a request that came through `handle`. It may wait for the disk.
    pub fn stream(&self, call: &Call, handle: HandleId, request: &Request) -> Result<Response> {
        if let (Request::Info, Some(ino)) = (request, self.in_place_file_of(handle)) {
            let attr = self.attr(call, ino)?;
            return Ok(Response::InPlace { bytes: attr.size, bytes_on_disk: attr.data_bytes });
        }
        let opened = self.with_op(call, |op| op.follow_rolls(handle))?;
        let ino = opened.ino;
        let may_read = opened.flags.contains(HandleFlags::READS);
        match request {
            Request::Info => {
                let info = self.info(ino)?;
                Ok(Response::Ledgers(vec![if may_read { info } else { info.without_digest() }]))
            }
            Request::Earlier { after } => self.earlier_ledgers(call, ino, *after).map(Response::Ledgers),
            Request::RefusedWrites(id) => {
                let ledger = self.ledger_in_lineage(call, ino, *id)?;
                Ok(Response::RefusedWrites(
                    ledger.and_then(|_| self.with_op(call, |_| self.refused_writes(*id))),
                ))
            }
            Request::Seal => self.as_owner(call, ino, || self.seal(call, ino).map(Some)),
            Request::Fence => self.as_owner(call, ino, || self.fence(call, ino).map(Some)),
            Request::Retire => self.as_owner(call, ino, || {
                let retired = self.retire(call, ino)?;
                Ok(retired.and_then(|id| Some(self.describe(id, &self.bookie.catalog.ledger(id)?))))
            }),
            Request::Unprotect { reason } => {
                let lifted = self.unprotect(call, ino, reason)?;
                // Where no sync can work, the deletion that this is for must still be able to follow.
                if !self.bookie.committer.has_unjournaled_deletions() {
                    self.bookie.committer.wait_for_sync().map_err(|_| Error::Io)?;
                }
                Ok(Response::Ledgers(lifted.map(|_| self.info(ino)).into_iter().collect::<Result<_>>()?))
            }
            _ if !may_read => Err(Invalid::NotOpenForReading.into()),
            Request::Find(time) => self.find_since(call, ino, *time).map(Response::Found),
            Request::FormerPath(id) => {
                let ledger = self.ledger_in_lineage(call, ino, *id)?;
                Ok(Response::Paths(
                    ledger.iter().filter_map(Ledger::retired_from).map(<[u8]>::to_vec).collect(),
                ))
            }
            Request::FindWithin { from, since, until } => self.answer_find(call, ino, *from, *since, *until),
            Request::Read { from, skip } => {
                let whereabouts = self.with_op(call, |op| op.locate_for_reader(handle, *from))?;
                self.read_entries(call, ino, whereabouts, *from, *skip as usize)
            }
            Request::Cursors { skip } => self.cursors(call, ino, *skip as usize).map(Response::Cursors),
            Request::Cursor { name, user, action } => {
                cursors::check_name(name)?;
                self.change_cursor(call, ino, name, *user, action, Access::Alter).map(Response::Cursor)
            }
        }
    }

    /// Makes a change that only the file's owner and root may make, and answers once it is durable.
    fn as_owner(
        &self,
        call: &Call,
        ino: Ino,
        change: impl FnOnce() -> Result<Option<LedgerInfo>>,
    ) -> Result<Response> {
        self.check_owner(call, ino)?;
        let info = change()?;
        self.bookie.committer.wait_for_sync().map_err(|_| Error::Io)?;
        Ok(Response::Ledgers(info.into_iter().collect()))
    }

    fn earlier_ledgers(&self, call: &Call, ino: Ino, after: LedgerId) -> Result<Vec<LedgerInfo>> {
        let (own, ledger) = self.ledger(ino)?;
        let earlier = self.bookie.catalog.lineage(ledger.file, after).take_while(|(id, _)| *id < own);
        let readable = earlier.filter(|(_, ledger)| self.may_read(call, ino, ledger));
        Ok(readable.take(PAGE).map(|(id, ledger)| self.describe(id, &ledger).without_digest()).collect())
    }

    /// The ledger `id`, if it is that of `ino`, or an earlier one that the caller may read.
    fn ledger_in_lineage(&self, call: &Call, ino: Ino, id: LedgerId) -> Result<Option<Ledger>> {
        let (own_id, own) = self.ledger(ino)?;
        let is_known =
            |ledger: &Ledger| ledger.file == own.file && id <= own_id && self.may_read(call, ino, ledger);
        Ok(self.bookie.catalog.ledger(id).filter(is_known))
    }

    fn info(&self, ino: Ino) -> Result<LedgerInfo> {
        let (id, ledger) = self.ledger(ino)?;
        Ok(self.describe(id, &ledger))
    }

    fn describe(&self, id: LedgerId, ledger: &Ledger) -> LedgerInfo {
        LedgerInfo {
            id,
            state: self.bookie.catalog.state_of(ledger),
            entries: ledger.first_entry..ledger.next_entry,
            first_unconfirmed: self.bookie.committer.first_unconfirmed(id, ledger),
            first_time: ledger.first_time,
            last_time: ledger.last_time,
            bytes: ledger.size,
            bytes_on_disk: self.bookie.catalog.stored(id),
            digest: ledger.digest(),
        }
    }
}

impl LedgerInfo {
    fn without_digest(self) -> LedgerInfo {
        LedgerInfo { digest: None, ..self }
    }
}
