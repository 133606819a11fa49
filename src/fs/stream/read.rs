//! Reading confirmed entries, and waking those who wait for more.

use std::sync::Arc;

use super::protocol::{Absence, BUFFER, Response};
use crate::bookie::{ReadError, Target};
use crate::catalog::Inode;
use crate::fs::op::Op;
use crate::fs::{Call, Fs, HandleId, Result};
use crate::ids::{EntryId, Ino, LedgerId, Time};

/// What an entry takes in a response besides its bytes, and what the response takes besides entries.
const OVERHEAD: usize = 32;

/// Where an entry is to be looked for.
enum Whereabouts {
    /// In this ledger, which is confirmed up to the id. With its inode, if that is not the one opened.
    Ledger(LedgerId, EntryId, Option<Inode>),
    Nowhere(Response),
}

/// The kernel's check, for an inode that the kernel has not been asked to open.
fn may_read(call: &Call, inode: &Inode) -> bool {
    let in_group = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", call.pid)).unwrap_or_default();
        let groups = status.lines().rev().find_map(|line| line.strip_prefix("Groups:"));
        call.gid == inode.gid
            || groups.is_some_and(|groups| groups.split_whitespace().any(|gid| gid.parse() == Ok(inode.gid)))
    };
    call.uid == 0
        || inode.mode
            & if call.uid == inode.uid {
                0o400
            } else if in_group() {
                0o040
            } else {
                0o004
            }
            != 0
}

impl Fs {
    pub(super) fn find_time(&self, call: &Call, ino: Ino, time: Time) -> Result<EntryId> {
        let op = self.op(call);
        let end = op.ledger(ino)?.1.next_entry;
        let found = op
            .history(ino)?
            .find(|(_, ledger)| ledger.entries() > 0 && ledger.last_time.millis() >= time.millis());
        let Some((id, first, next)) = found.map(|(id, ledger)| (id, ledger.first_entry, ledger.next_entry))
        else {
            return Ok(end);
        };
        drop(op);
        Ok(match self.bookie.find_block(id, Target::Time(time.millis())) {
            Err(ReadError::Deleted) => first,
            found => found?
                .and_then(|block| Some(block.entries().find(|entry| entry.time >= time.millis())?.id))
                .unwrap_or(next),
        })
    }

    pub(super) fn read_entries(
        &self,
        call: &Call,
        handle: HandleId,
        from: EntryId,
        mut skip: usize,
    ) -> Result<Response> {
        let op = self.op(call);
        let mut opened = op.open.get(handle)?;
        let whereabouts = op.whereabouts(opened.ino, from)?;
        if matches!(whereabouts, Whereabouts::Nowhere(Response::End { .. })) && !opened.writes {
            (opened.follows, opened.next) = (true, from.0);
            op.open.update(handle, &opened);
        }
        drop(op);
        let (ledger, end) = match whereabouts {
            Whereabouts::Nowhere(response) => return Ok(response),
            Whereabouts::Ledger(_, until, Some(inode)) if !may_read(call, &inode) => {
                return Ok(Response::Missing { until, why: Absence::Private });
            }
            Whereabouts::Ledger(ledger, end, _) => (ledger, end),
        };
        let block = match self.bookie.find_block(ledger, Target::Entry(from)) {
            Err(ReadError::Deleted) => return Ok(Response::Missing { until: end, why: Absence::Deleted }),
            found => found?,
        };
        let Some(block) = block.as_ref().filter(|block| block.span.first_entry <= from) else {
            return Ok(Response::Missing {
                until: block.map_or(end, |block| block.span.first_entry),
                why: Absence::Lost,
            });
        };
        let (mut entries, mut room, mut cut) = (Vec::new(), BUFFER - 2 * OVERHEAD, false);
        for entry in block.entries().skip_while(|entry| entry.id < from).take_while(|entry| entry.id < end) {
            let rest = entry.data.get(std::mem::take(&mut skip)..).unwrap_or_default();
            cut = rest.len() > room;
            entries.push((Time::from_millis(entry.time), rest[..rest.len().min(room)].to_vec()));
            room = room.saturating_sub(rest.len() + OVERHEAD / 2);
            if room == 0 {
                break;
            }
        }
        Ok(Response::Entries { ledger, entries, cut })
    }

    /// Whether a read through `handle` that met the end would now get further. If not, and the kernel
    /// gave a `token`, it is woken with that once that may have changed.
    pub fn poll(&self, call: &Call, handle: HandleId, token: Option<u64>) -> Result<bool> {
        let mut op = self.op(call);
        let mut opened = op.open.get(handle)?;
        let awaited = EntryId(opened.next);
        if !opened.follows
            || !matches!(
                op.whereabouts(opened.ino, awaited)?,
                Whereabouts::Nowhere(Response::End { for_good: false })
            )
        {
            return Ok(opened.follows);
        }
        if let Some(token) = token {
            opened.poll = Some(token);
            op.open.update(handle, &opened);
            let followers = &mut op.open.inodes.entry(opened.ino).or_default().followers;
            followers.retain(|other| *other != token);
            followers.push(token);
            if op.ledger(opened.ino)?.1.next_entry > awaited {
                op.stir(opened.ino);
            }
        }
        self.finish(op);
        Ok(false)
    }

    /// Wakes these followers once what is committed by now is confirmed. That asks for a sync.
    pub(in crate::fs) fn wake(&self, tokens: Vec<u64>) {
        if let Some(kernel) = self.kernel.get().filter(|_| !tokens.is_empty()).map(Arc::clone) {
            // After a failed sync they would only ask for another.
            self.bookie.after_sync(move |outcome| {
                tokens.iter().filter(|_| outcome.is_ok()).for_each(|token| kernel.wake(*token))
            });
        }
    }

    /// Has every follower poll again: after a change of workers, or when another host may have written.
    pub fn wake_all(&self) {
        let tokens = self.open.lock().all().filter_map(|(_, handle)| handle.poll).collect();
        self.wake(tokens);
    }
}

impl Op<'_> {
    fn whereabouts(&self, ino: Ino, entry: EntryId) -> Result<Whereabouts> {
        let (_, own) = self.ledger(ino)?;
        // A follower is nearly always in the last ledger, however many came before.
        let found = if entry >= own.first_entry {
            None
        } else {
            self.history(ino)?.find(|(_, ledger)| ledger.next_entry > entry)
        };
        let (id, ledger) = found.map_or_else(|| self.ledger(ino), Ok)?;
        let confirmed = self.txn.first_unconfirmed(id);
        Ok(if entry < ledger.first_entry {
            Whereabouts::Nowhere(Response::Missing { until: ledger.first_entry, why: Absence::Deleted })
        } else if entry < confirmed {
            Whereabouts::Ledger(
                id,
                confirmed,
                self.catalog().inode(ledger.inode).filter(|_| ledger.inode != ino).cloned(),
            )
        } else {
            let nameless = own.retired_from().is_some() || self.inode(ino)?.links == 0;
            let closed = own.is_sealed() || nameless && !self.open.has_writers(ino);
            Whereabouts::Nowhere(Response::End { for_good: closed && entry >= own.next_entry })
        })
    }
}
