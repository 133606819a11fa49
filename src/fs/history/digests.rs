//! Works out ledgers' digests, with no lock held, and records them.
//!
//! Hashing goes on from where it last stopped, so each byte is read once. Bytes that are altered after that never
//! get into a digest.

use super::{Draft, History};
use crate::bookie::{ReadError, ReadPolicy};
use crate::catalog::{Change, Digested, Ledger};
use crate::digest::RunningDigest;
use crate::fs::op::Op;
use crate::fs::{Call, Error, Fs, Result};
use crate::history::{Author, Event, Importance, Prefix, Stop};
use crate::ids::{LedgerId, Time};
use crate::space::{Access, Refusal, Shortage};
use crate::text::MIB;

/// Beyond so many, a ledger that ends gets its digest at the next attestation.
const MOST_ENDED: usize = 65536;

/// How many more bytes of gaps may be hashed. Gaps cost their maker nothing, and hashing them takes a thread for long.
pub struct Zeros(pub u64);

impl Default for Zeros {
    fn default() -> Zeros {
        Zeros(1024 * MIB)
    }
}

/// A digest that has yet to be recorded.
pub struct Hashed {
    id: LedgerId,
    /// What the ledger's size was, and why the digest covers less.
    size: u64,
    pub stopped_at: Option<Stop>,
    pub digest: RunningDigest,
}

impl History {
    pub(super) fn note_if_ended(&mut self, draft: &Draft) {
        if matches!(draft.event, Event::Retire { .. } | Event::Roll { .. }) && self.ended.len() < MOST_ENDED {
            self.ended.extend(draft.file.as_ref().and_then(|file| file.ledger));
        }
    }
}

impl Fs {
    /// Hashes what a ledger has gained since its last digest. `advance` is told of the bytes. It waits for storage.
    pub fn hash_ledger(&self, id: LedgerId, zeros: &mut Zeros, advance: impl Fn(u64)) -> Result<Hashed> {
        let catalog = &self.bookie.catalog;
        let digest = catalog.digested(id).unwrap_or_default().digest;
        let size = catalog.ledger(id).ok_or(Error::Stale)?.size;
        let mut hashed = Hashed { id, size, stopped_at: None, digest };
        let mut end = size;
        let start = hashed.digest.length();
        let around_start = catalog.gap_at(id, start).map(|gap| (start, gap));
        for (from, gap) in around_start.into_iter().chain(catalog.gaps_from(id, start + 1)) {
            let len = gap.end.min(size).saturating_sub(from);
            if gap.lost || len == 0 {
                break;
            }
            if len > zeros.0 {
                end = from;
                hashed.stopped_at = Some(Stop::Gap);
                break;
            }
            zeros.0 -= len;
        }
        while hashed.digest.length() < end {
            let offset = hashed.digest.length();
            let mut pieces = Vec::new();
            let outcome =
                self.bookie.reader.read(id, offset, MIB.min(end - offset), ReadPolicy::MayWait, &mut pieces);
            for piece in pieces {
                hashed.digest.update(piece.bytes());
            }
            advance(hashed.digest.length() - offset);
            match outcome {
                Ok(()) => {}
                Err(ReadError::Damaged { .. }) => {
                    return Ok(Hashed { stopped_at: Some(Stop::Damage), ..hashed });
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(hashed)
    }

    /// Has the ledgers get their digests that ended just before the last worker did.
    pub fn find_ended_ledgers(&self) {
        let catalog = &self.bookie.catalog;
        let Some(head) = catalog.history_head() else { return };
        // What ended before there was a history can be a whole store, and waits for an attestation.
        let has_ended_since = |id: &LedgerId| {
            let ended = catalog.ledger(*id).filter(|ledger| !ledger.is_open());
            ended
                .and_then(|ledger| catalog.inode(ledger.inode))
                .is_some_and(|inode| inode.ctime >= head.since)
        };
        let ended: Vec<_> = catalog.undigested().filter(has_ended_since).take(MOST_ENDED).collect();
        self.history.lock().ended.extend(ended);
    }

    /// Takes the ledgers that have ended since the last call.
    pub fn take_ended_ledgers(&self) -> Vec<LedgerId> {
        self.history.lock().ended.drain(..).collect()
    }

    /// Records the digest of a ledger that has ended. If this fails, the next attestation sees to it.
    pub fn record_final_digest(&self, hashed: &Hashed, now: Time) -> Result<()> {
        self.with_op(&Call::internal(now), |op| op.record_digest(hashed, 0))
    }
}

impl Op<'_> {
    /// A digest that has been recorded is recorded again if that was before the segment `from`.
    pub(super) fn record_digest(&self, hashed: &Hashed, from: u64) -> Result<()> {
        let Hashed { id, size, stopped_at, ref digest } = *hashed;
        let Some((ledger, path)) = self.ledger_with_path(id) else { return Ok(()) };
        let earlier = self.catalog.digested(id);
        if let Some(earlier) = &earlier
            && (earlier.digest.length() > digest.length()
                || earlier.digest.length() == digest.length()
                    && earlier.size >= size
                    && earlier.segment >= from)
        {
            return Ok(());
        }
        // A full store's allowance is for rotating logs.
        let has_room = earlier.is_some() || self.fs.bookie.committer.has_room_for_rows();
        if !has_room || !self.begin_history()? {
            return Err(Refusal::NoSpace(Shortage::HistoryFull).into());
        }
        self.store_held_records()?;
        let head = self.catalog.history_head().ok_or(Error::Io)?;
        let event = Event::Digest {
            prefix: Prefix::from(digest),
            sealed: ledger.is_sealed() && size == ledger.size,
            predates_history: ledger.entries() > 0 && ledger.first_time < head.since,
            stopped_at,
        };
        let mut draft = self.draft(event, ledger.inode, &path);
        draft.author = Some(Author::default());
        draft.importance = Importance::Ordinary;
        if let Some(file) = &mut draft.file {
            file.size = Some(size);
        }
        self.commit_making_room(Access::Alter, &draft, |head| {
            vec![Change::digested(
                id,
                Some(&Digested { segment: head.segment, size, digest: digest.clone() }),
            )]
        })
    }

    /// `None` once it has been deleted, even if it is still open.
    fn ledger_with_path(&self, id: LedgerId) -> Option<(Ledger, Vec<u8>)> {
        let ledger = self.catalog.ledger(id)?;
        let path = self.catalog.path(ledger.inode)?;
        Some((ledger, path))
    }
}
