//! A file as a stream of entries, across its retired ledgers: reading, following, cursors, sealing, fencing.

mod control;
mod cursors;
pub mod protocol;
mod read;

pub use cursors::describe as describe_cursor;

use self::protocol::{LedgerInfo, Request, Response};
use super::op::Op;
use super::{Call, Error, Fs, HandleId, Result};
use crate::bookie::Bookie;
use crate::catalog::Ledger;
use crate::ids::{Ino, LedgerId};

/// So many ledgers or cursors fit in one response.
const PAGE: usize = 100;

impl Fs {
    /// Answers a request that came through `handle`. It may wait for the disk.
    pub fn stream(&self, call: &Call, handle: HandleId, request: &Request) -> Result<Response> {
        let opened = self.open.lock().get(handle)?;
        let ino = opened.ino;
        let controls = matches!(request, Request::Seal | Request::Fence | Request::Retire);
        if !opened.reads && !controls && !matches!(request, Request::Info | Request::Earlier { .. }) {
            return Err(Error::Invalid("the file is not open for reading".into()));
        }
        match request {
            Request::Info => {
                let info = self.op(call).info(ino)?;
                Ok(Response::Ledgers(vec![LedgerInfo {
                    digest: info.digest.filter(|_| opened.reads),
                    ..info
                }]))
            }
            Request::Earlier { after } => {
                let op = self.op(call);
                let earlier = op.history(ino)?.filter(|(id, ledger)| id > after && ledger.inode != ino);
                Ok(Response::Ledgers(
                    earlier.take(PAGE).map(|(id, ledger)| op.describe(id, ledger, false)).collect(),
                ))
            }
            Request::Find(time) => self.find_time(call, ino, *time).map(Response::Found),
            Request::Read { from, skip } => self.read_entries(call, handle, *from, *skip as usize),
            Request::Seal | Request::Fence | Request::Retire => {
                self.check_owner(call, ino)?;
                let info = match request {
                    Request::Seal => Some(self.seal(call, ino)?),
                    Request::Fence => Some(self.fence(call, ino)?),
                    _ => self.retire(call, ino)?.and_then(|id| {
                        let op = self.op(call);
                        op.catalog().ledger(id).map(|ledger| op.describe(id, ledger, true))
                    }),
                };
                self.make_durable().map(|()| Response::Ledgers(info.into_iter().collect()))
            }
            Request::Cursors { skip } => self.op(call).cursors(ino, *skip as usize).map(Response::Cursors),
            Request::Cursor { name, user, action } => {
                self.change_cursor(call, ino, name, *user, action).map(Response::Cursor)
            }
        }
    }

    fn make_durable(&self) -> Result<()> {
        self.bookie.on_request(Bookie::sync).map_err(|_| Error::Io)
    }
}

impl Op<'_> {
    /// The file's ledgers up to the one that it shows, oldest first.
    fn history(&self, ino: Ino) -> Result<impl Iterator<Item = (LedgerId, &Ledger)>> {
        let (own, ledger) = self.ledger(ino)?;
        Ok(self.catalog().ledgers_of(ledger.file).take_while(move |(id, _)| *id <= own))
    }

    fn info(&self, ino: Ino) -> Result<LedgerInfo> {
        self.ledger(ino).map(|(id, ledger)| self.describe(id, ledger, true))
    }

    /// A digest tells of the content, so it is left out where the caller's right to that is not known.
    fn describe(&self, id: LedgerId, ledger: &Ledger, with_digest: bool) -> LedgerInfo {
        LedgerInfo {
            id,
            state: ledger.state().into(),
            entries: ledger.first_entry..ledger.next_entry,
            first_unconfirmed: self.txn.first_unconfirmed(id),
            first_time: ledger.first_time,
            last_time: ledger.last_time,
            bytes: ledger.size,
            bytes_on_disk: self.catalog().stored(id),
            digest: ledger.digest().filter(|_| with_digest),
        }
    }
}
