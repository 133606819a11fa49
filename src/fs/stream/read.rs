//! Reading confirmed entries.

use super::protocol::{Absence, BUFFER, Response};
use crate::bookie::{ReadError, Target};
use crate::catalog::Ledger;
use crate::entry_log::Entry;
use crate::fs::op::Op;
use crate::fs::table::HandleFlags;
use crate::fs::{Call, Fs, HandleId, Result};
use crate::ids::{EntryId, Ino, LedgerId, Time};

/// What a response takes at most besides its entries, with the overhead of the one that is cut short.
const RESPONSE_OVERHEAD: usize = 64;
/// What an entry takes at most in a response, besides its bytes.
const ENTRY_OVERHEAD: usize = 16;

/// Where an entry of a file is.
pub(super) enum Whereabouts {
    InLedger {
        id: LedgerId,
        ledger: Ledger,
        first_unconfirmed: EntryId,
    },
    /// In a ledger that has been deleted, like all before `until`.
    Deleted {
        until: EntryId,
    },
    /// It has not been written, or is not confirmed.
    NotYet,
    /// It has not been written, and nobody can write it.
    Never,
}

impl Fs {
    pub(super) fn read_entries(
        &self,
        call: &Call,
        opened: Ino,
        whereabouts: Whereabouts,
        from: EntryId,
        skip: usize,
    ) -> Result<Response> {
        let (ledger, end) = match whereabouts {
            Whereabouts::NotYet => return Ok(Response::End { for_good: false }),
            Whereabouts::Never => return Ok(Response::End { for_good: true }),
            Whereabouts::Deleted { until } => return Ok(Response::Missing { until, why: Absence::Deleted }),
            Whereabouts::InLedger { id, ledger, first_unconfirmed } => {
                if !self.may_read(call, opened, &ledger) {
                    return Ok(Response::Missing { until: first_unconfirmed, why: Absence::Private });
                }
                (id, first_unconfirmed)
            }
        };
        match self.bookie.reader.find_block(ledger, Target::Entry(from)) {
            Ok(Some(block)) if block.span.first_entry <= from => {
                Ok(pack(ledger, block.entries().filter(|entry| (from..end).contains(&entry.id)), skip))
            }
            Ok(Some(later)) => Ok(Response::Missing { until: later.span.first_entry, why: Absence::Lost }),
            Ok(None) => Ok(Response::Missing { until: end, why: Absence::Lost }),
            Err(ReadError::Deleted) => Ok(Response::Missing { until: end, why: Absence::Deleted }),
            Err(error) => Err(error.into()),
        }
    }
}

/// As many of `entries` as fit in a response, without the first `skip` bytes of the first.
fn pack<'a>(ledger: LedgerId, entries: impl Iterator<Item = Entry<'a>>, mut skip: usize) -> Response {
    let mut packed = Vec::new();
    let mut room = BUFFER - RESPONSE_OVERHEAD;
    let mut cut = false;
    for entry in entries {
        let rest = entry.data.get(skip..).unwrap_or_default();
        skip = 0;
        cut = rest.len() > room;
        packed.push((Time::from_millis(entry.time), rest[..rest.len().min(room)].to_vec()));
        room = room.saturating_sub(rest.len() + ENTRY_OVERHEAD);
        if room == 0 {
            break;
        }
    }
    Response::Entries { ledger, entries: packed, cut }
}

impl Op<'_> {
    /// As [`Op::locate`]. A reader that has met the end is noted as awaiting the entry.
    pub(super) fn locate_for_reader(&mut self, id: HandleId, entry: EntryId) -> Result<Whereabouts> {
        let mut handle = self.follow_rolls(id)?;
        let whereabouts = self.locate(handle.ino, entry)?;
        // A writer's handle needs `next` for its offset.
        if matches!(whereabouts, Whereabouts::NotYet | Whereabouts::Never)
            && !handle.flags.contains(HandleFlags::WRITES)
        {
            handle.flags.insert(HandleFlags::AWAITS_ENTRY);
            handle.next = entry.0;
            self.files.update(id, &handle);
        }
        Ok(whereabouts)
    }

    pub(super) fn locate(&self, ino: Ino, entry: EntryId) -> Result<Whereabouts> {
        let (own_id, own) = self.fs.ledger(ino)?;
        let earlier =
            if entry < own.first_entry { self.catalog.ledger_reaching_entry(own.file, entry) } else { None };
        let (id, ledger) = earlier.filter(|(id, _)| *id < own_id).unwrap_or((own_id, own.clone()));
        if entry < ledger.first_entry {
            return Ok(Whereabouts::Deleted { until: ledger.first_entry });
        }
        let first_unconfirmed = self.fs.bookie.committer.first_unconfirmed(id, &ledger);
        if entry < first_unconfirmed {
            return Ok(Whereabouts::InLedger { id, ledger, first_unconfirmed });
        }
        let cannot_be_opened = own.is_retired() || self.catalog.is_orphan(ino);
        let has_ended = own.is_sealed() || cannot_be_opened && !self.files.has_writers(ino);
        Ok(if has_ended && entry >= own.next_entry { Whereabouts::Never } else { Whereabouts::NotYet })
    }
}
