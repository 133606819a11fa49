//! Works out ledgers' digests, with no lock held, and records them.
//!
//! Hashing goes on from where it last stopped, so each byte is read once. Bytes that are altered after that never
//! get into a digest.

use std::cmp::Ordering;

use super::{Draft, History, NOISY_PATH, Standing};
use crate::bookie::{ReadError, ReadPolicy};
use crate::catalog::{Change, Digested};
use crate::digest::RunningDigest;
use crate::fs::call::account_of;
use crate::fs::op::Op;
use crate::fs::{Call, Error, Fs, Result};
use crate::history::{Author, Event, Importance, Prefix, RecordedPath, Stop};
use crate::ids::{LedgerId, OPERATORS, Time};
use crate::space::{Access, Refusal, Shortage};
use crate::text::MIB;

/// Beyond so many, a ledger that ends gets its digest at the next attestation.
const MOST_ENDED: usize = 65536;
/// A digest lists a file's further names as long as they take no more than this together.
const OTHER_NAMES_BYTES: usize = 1024;

/// How many more bytes of gaps may be hashed. Gaps cost their maker nothing, and hashing them takes a thread for long.
pub struct GapBudget(pub u64);

impl Default for GapBudget {
    fn default() -> GapBudget {
        GapBudget(1024 * MIB)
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

#[derive(Clone, Copy)]
pub(super) enum Occasion {
    LedgerEnded,
    /// It records a digest again if that was last done before the segment `digests_from`.
    Attestation {
        digests_from: u64,
    },
}

#[derive(PartialEq)]
pub(super) enum Recorded {
    /// Or there is no need.
    Yes,
    /// It would be the first digest of an unprotected file, whose owner has exhausted the allowance.
    Withheld,
}

impl Hashed {
    /// Whether a record of it would tell more than that of `earlier`. A seal may have got further meanwhile.
    fn adds_to(&self, earlier: &Digested, occasion: Occasion) -> bool {
        let is_too_old =
            matches!(occasion, Occasion::Attestation { digests_from } if earlier.segment < digests_from);
        match self.digest.length().cmp(&earlier.digest.length()) {
            Ordering::Greater => true,
            Ordering::Equal => self.size > earlier.size || is_too_old,
            Ordering::Less => false,
        }
    }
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
    pub fn hash_ledger(
        &self,
        id: LedgerId,
        gap_budget: &mut GapBudget,
        advance: impl Fn(u64),
    ) -> Result<Hashed> {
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
            if len > gap_budget.0 {
                end = from;
                hashed.stopped_at = Some(Stop::Gap);
                break;
            }
            gap_budget.0 -= len;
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
        self.with_op(&Call::internal(now), |op| op.record_digest(hashed, Occasion::LedgerEnded).map(drop))
    }
}

impl Op<'_> {
    pub(super) fn record_digest(&self, hashed: &Hashed, occasion: Occasion) -> Result<Recorded> {
        let earlier = self.catalog.digested(hashed.id);
        if earlier.as_ref().is_some_and(|earlier| !hashed.adds_to(earlier, occasion)) {
            return Ok(Recorded::Yes);
        }
        // A first digest adds a row, and the last room in a full store's catalog is for rotating logs.
        let has_room = earlier.is_some() || self.fs.bookie.committer.has_room_for_rows();
        if !has_room || !self.begin_history()? {
            return Err(Refusal::NoSpace(Shortage::HistoryFull).into());
        }
        self.store_held_records()?;
        let Some((mut draft, owner)) = self.draft_of_digest(hashed) else { return Ok(Recorded::Yes) };

        // The operators choose when to attest, and must get a receipt for all of their own files.
        let is_exempt = owner == OPERATORS && matches!(occasion, Occasion::Attestation { .. });
        let is_charged = earlier.is_none() && !is_exempt;
        let limits = self.fs.history_limits(&self.settings);
        let standing = self.fs.history.lock().allowances.account(owner, limits, self.call.now).standing();
        if is_charged && standing == Standing::Exhausted && !draft.is_established {
            return Ok(Recorded::Withheld);
        }
        if standing != Standing::Within {
            draft.cut_paths(NOISY_PATH);
        }
        // In a full store, the records of changes need the room more.
        draft.importance = Importance::Ordinary;
        self.commit_making_room(Access::Alter, &draft, |head| {
            let row = Digested { segment: head.segment, size: hashed.size, digest: hashed.digest.clone() };
            vec![Change::digested(hashed.id, Some(&row))]
        })?;
        if is_charged {
            let bytes = self.next_lines(&[]).line_of(&draft).len() as u64;
            self.fs.history.lock().allowances.account(owner, limits, self.call.now).charge(bytes);
        }
        Ok(Recorded::Yes)
    }

    /// With the account of the file's owner. `None` once the file has been deleted, even if it is still open.
    fn draft_of_digest(&self, hashed: &Hashed) -> Option<(Draft, u32)> {
        let ledger = self.catalog.ledger(hashed.id)?;
        let names = self.catalog.names_of(ledger.inode);
        let mut paths = names.iter().map(|(dir, name)| self.catalog.path_in(*dir, name));
        let path = paths.next()?;
        let mut bytes = 0;
        let fits = |other: &Vec<u8>| {
            bytes += other.len() + 1;
            bytes <= OTHER_NAMES_BYTES
        };
        let event = Event::Digest {
            prefix: Prefix::from(&hashed.digest),
            sealed: ledger.is_sealed() && hashed.size == ledger.size,
            predates_history: ledger.entries() > 0 && ledger.first_time < self.catalog.history_head()?.since,
            stopped_at: hashed.stopped_at,
            other_names: paths.take_while(fits).map(|other| RecordedPath::new(&other)).collect(),
        };
        let mut draft = self.draft(event, ledger.inode, &path);
        draft.author = Some(Author::default());
        draft.file.as_mut()?.size = Some(hashed.size);
        Some((draft, account_of(self.catalog.inode(ledger.inode)?.uid)))
    }
}
