//! The rows of the history, and of the ledgers' digests.
//!
//! The history is one series of bytes, and a *position* counts from the first that it ever had:
//!
//! ```text
//! | trimmed | segment | segment | present segment: stored part | waiting lines |
//! ```
//!
//! A segment's stored part is a ledger. A *waiting* line is a row, named by the position at which it ends.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Catalog, Change, ExtensionKey, Ledger, Owner};
use crate::digest::RunningDigest;
use crate::format::HISTORY;
use crate::history::{Event, Importance, unpack};
use crate::ids::{Ino, LedgerId, Time};
use crate::medium::encode;

// The name of each of the store's rows starts with one of these.
const FOLDED: u8 = b'f';
const HEAD: u8 = b'h';
const SETTING: u8 = b's';
const WAITING: u8 = b'w';

/// Where the history stands. The order of the fields is on-disk format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    /// It tells this store's receipts from those of others.
    pub store: Uuid,
    /// When the history began.
    pub since: Time,
    pub segment: u64,
    pub segment_began: Time,
    /// The position at which the present segment starts.
    pub segment_start: u64,
    /// Of the present segment's stored part.
    pub digest: RunningDigest,
    /// Every ledger's latest digest is recorded in this segment or a later one.
    pub digests_from: u64,
    /// A repair has found records lost before this segment, so no digest there can be relied on.
    pub intact_from: u64,
    pub last_receipt: Option<Time>,
}

/// How far a ledger has been hashed. The order of the fields is on-disk format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Digested {
    /// The segment that has the record of this digest.
    pub segment: u64,
    /// The ledger's size at the time. The digest stops short of it at a huge gap, and at damage.
    pub size: u64,
    pub digest: RunningDigest,
}

/// The records that are being counted instead of kept. The order of the fields is on-disk format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Folded {
    pub first: Time,
    pub last: Time,
    /// That of the most important among them.
    pub up_to: Importance,
    /// By the name of the event.
    pub counts: BTreeMap<String, u64>,
}

/// What the history has at a position.
pub enum HistoryAt {
    Trimmed,
    /// The rest of a segment's stored part.
    Stored(LedgerId, Range<u64>),
    /// There are no bytes at the history's end.
    Waiting(Vec<u8>),
}

fn key(kind: u8, name: &[u8]) -> ExtensionKey {
    ExtensionKey { owner: Owner::Store, tag: HISTORY.tag, name: [&[kind], name].concat().into() }
}

fn row(key: ExtensionKey, value: Option<&impl Serialize>) -> Change {
    let encoded = value.map(|value| {
        let mut bytes = Vec::new();
        encode(value, &mut bytes);
        bytes.into()
    });
    Change::Extension(key, encoded)
}

fn position_named(name: &[u8]) -> Option<u64> {
    name.try_into().ok().map(u64::from_be_bytes)
}

fn folded_key(uid: Option<u32>) -> ExtensionKey {
    match uid {
        Some(uid) => key(FOLDED, &uid.to_be_bytes()),
        None => key(FOLDED, &[]),
    }
}

impl From<Folded> for Event {
    fn from(Folded { first, last, up_to, counts }: Folded) -> Event {
        Event::Folded { up_to, first, last, counts }
    }
}

impl Head {
    pub fn new(store: Uuid, now: Time) -> Head {
        Head {
            store,
            since: now,
            segment: 1,
            segment_began: now,
            segment_start: 0,
            digest: RunningDigest::default(),
            digests_from: 1,
            intact_from: 1,
            last_receipt: None,
        }
    }

    pub fn row(&self) -> Change {
        row(key(HEAD, &[]), Some(self))
    }

    pub fn ledger(&self) -> LedgerId {
        LedgerId::of_segment(self.segment)
    }

    /// The position at which the waiting lines start.
    pub fn stored_end(&self) -> u64 {
        self.segment_start.saturating_add(self.digest.length())
    }
}

impl ExtensionKey {
    /// Whether the row is in the room that the catalog keeps for the history.
    pub fn is_in_history_room(&self) -> bool {
        self.tag == HISTORY.tag
            && self.owner == Owner::Store
            && matches!(self.name.first(), Some(&(FOLDED | HEAD | WAITING)))
    }

    /// The ledger whose digest the row has, if it is such a row.
    pub(super) fn digested_ledger(&self) -> Option<LedgerId> {
        match self.owner {
            Owner::Ledger(id) if self.tag == HISTORY.tag => Some(id),
            _ => None,
        }
    }
}

impl Change {
    pub fn is_in_history_room(&self) -> bool {
        matches!(self, Change::Extension(key, _) if key.is_in_history_room())
    }

    /// The waiting line that ends at the position `end`.
    pub fn waiting_line(end: u64, packed: Option<Box<[u8]>>) -> Change {
        Change::Extension(key(WAITING, &end.to_be_bytes()), packed)
    }

    /// With no `uid`, the row is that of all users for whom there was no room.
    pub fn folded(uid: Option<u32>, folded: Option<&Folded>) -> Change {
        row(folded_key(uid), folded)
    }

    pub fn digested(ledger: LedgerId, digested: Option<&Digested>) -> Change {
        row(ExtensionKey::of_ledger(ledger, HISTORY.tag), digested)
    }

    /// The value that the history last recorded for a setting, unless that is its default.
    pub fn recorded_setting(name: &str, value: Option<&str>) -> Change {
        row(key(SETTING, name.as_bytes()), value.as_ref())
    }

    pub fn empty_segment(number: u64) -> Change {
        Change::Ledger(LedgerId::of_segment(number), Some(Ledger::new(Ino::HISTORY)))
    }
}

impl ExtensionKey {
    fn is_waiting_line(&self) -> bool {
        self.is_in_history_room() && self.name[0] == WAITING
    }
}

/// The changes that remove the waiting lines that `encoded` sets. A follower needs them, as an edit leaves out the
/// removals of the lines that it leaves out.
pub fn removals_of_waiting_lines(encoded: &[u8]) -> impl Iterator<Item = Change> {
    Change::decode_each(encoded).filter_map(|change| match change? {
        Change::Extension(key, Some(_)) if key.is_waiting_line() => Some(Change::Extension(key, None)),
        _ => None,
    })
}

/// The encoded changes, less the waiting lines that they both set and remove. Those are nearly all, and as edits they
/// would fill the catalog's segment, and have it merged, several times as often.
pub fn without_appended_lines(mut encoded: &[u8]) -> Vec<u8> {
    let mut kept = Vec::new();
    // By the line's name, where in `kept` it is set.
    let mut waiting = BTreeMap::new();
    while let Ok((change, rest)) = postcard::take_from_bytes(encoded) {
        let bytes = &encoded[..encoded.len() - rest.len()];
        encoded = rest;
        if let Change::Extension(key, value) = change
            && key.is_waiting_line()
        {
            if value.is_some() {
                waiting.insert(key.name, kept.len());
            } else if let Some(set_at) = waiting.remove(&key.name) {
                kept[set_at] = &[][..];
                continue;
            }
        }
        kept.push(bytes);
    }
    assert!(encoded.is_empty(), "these changes have been applied");
    kept.concat()
}

impl Catalog {
    fn decoded<T: DeserializeOwned>(&self, key: &ExtensionKey) -> Option<T> {
        postcard::from_bytes(self.extension(key)?).ok()
    }

    /// The store's rows of one kind from the name `first` on, each with the rest of its name.
    fn history_rows(
        &self,
        kind: u8,
        first: &[u8],
    ) -> impl DoubleEndedIterator<Item = (&[u8], &[u8])> + use<'_> {
        let rows = self.extensions.range(key(kind, first)..key(kind + 1, &[]));
        rows.map(|(key, value)| (&key.name[1..], &**value))
    }

    /// Absent until the history has begun.
    pub fn history_head(&self) -> Option<&Head> {
        self.history_head.as_ref()
    }

    /// To be called before a row in the history's room is set or removed.
    pub(super) fn note_history_row(&mut self, key: &ExtensionKey, value: Option<&[u8]>) {
        match (&key.name[..], value) {
            ([HEAD], _) => self.history_head = value.and_then(|value| postcard::from_bytes(value).ok()),
            ([WAITING, end @ ..], Some(_)) => {
                self.waiting_end = self.waiting_end.max(position_named(end).unwrap_or(0))
            }
            // Lines are appended oldest first, so the newest is the last to go.
            ([WAITING, end @ ..], None) if position_named(end) == Some(self.waiting_end) => {
                self.waiting_end = 0
            }
            _ => {}
        }
    }

    /// The stored parts of the history's segments, oldest first, each with its number.
    pub fn segments(&self) -> impl DoubleEndedIterator<Item = (u64, &Ledger)> {
        let rows = self.ledgers.range((Bound::Excluded(LedgerId::BEFORE_SEGMENTS), Bound::Unbounded));
        rows.filter_map(|(id, row)| Some((id.segment()?, &row.ledger)))
    }

    /// The positions that have not been trimmed.
    pub fn history_extent(&self) -> Range<u64> {
        let Some(head) = self.history_head() else { return 0..0 };
        head.stored_end().saturating_sub(self.totals.history_bytes)..head.stored_end().max(self.waiting_end)
    }

    /// The waiting lines that end after `position`, each with its end.
    pub fn waiting_lines(&self, position: u64) -> impl Iterator<Item = (u64, Vec<u8>)> {
        let rows = self.history_rows(WAITING, &position.saturating_add(1).to_be_bytes());
        rows.filter_map(|(name, value)| Some((position_named(name)?, unpack(value)?)))
    }

    /// Of waiting lines, it gives `most` at a time.
    pub fn history_at(&self, position: u64, most: usize) -> HistoryAt {
        let Some(mut offset) = position.checked_sub(self.history_extent().start) else {
            return HistoryAt::Trimmed;
        };
        for (number, ledger) in self.segments() {
            if offset < ledger.size {
                return HistoryAt::Stored(LedgerId::of_segment(number), offset..ledger.size);
            }
            offset -= ledger.size;
        }
        let mut bytes = Vec::new();
        for (end, line) in self.waiting_lines(position).take(most) {
            let wanted = (end - position).min(line.len() as u64) as usize;
            bytes.extend_from_slice(&line[line.len() - wanted..]);
        }
        HistoryAt::Waiting(bytes)
    }

    pub fn folded(&self, uid: Option<u32>) -> Option<Folded> {
        self.decoded(&folded_key(uid))
    }

    /// The users whose records are being counted.
    pub fn folded_users(&self) -> Vec<Option<u32>> {
        self.history_rows(FOLDED, &[]).map(|(name, _)| name.try_into().ok().map(u32::from_be_bytes)).collect()
    }

    pub fn recorded_settings(&self) -> BTreeMap<String, String> {
        let decode = |(name, value): (&[u8], &[u8])| {
            Some((str::from_utf8(name).ok()?.to_owned(), postcard::from_bytes(value).ok()?))
        };
        self.history_rows(SETTING, &[]).filter_map(decode).collect()
    }

    pub fn digested(&self, ledger: LedgerId) -> Option<Digested> {
        self.decoded(&ExtensionKey::of_ledger(ledger, HISTORY.tag))
    }

    /// The files' ledgers after `after` that have no digest of all their bytes.
    pub fn undigested_after(&self, after: LedgerId) -> impl Iterator<Item = LedgerId> {
        self.undigested.range((Bound::Excluded(after), Bound::Unbounded)).copied()
    }

    /// To be called when a ledger's row or its digest has been set or removed.
    pub(super) fn update_undigested(&mut self, id: LedgerId) {
        let hashed = self.digested(id).map(|digested| digested.digest.length());
        let mut is_undigested = false;
        if let Some(row) = self.ledgers.get_mut(&id) {
            row.is_digested = hashed.is_some_and(|hashed| hashed >= row.ledger.size);
            is_undigested = !row.is_digested && id.segment().is_none();
        }
        if is_undigested {
            self.undigested.insert(id);
        } else {
            self.undigested.remove(&id);
        }
    }
}
