//! Reads a ledger's confirmed entries, by id or by byte offset, from whichever bookie has them.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::channel;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;

use super::bookies::{Bookie, State};
use super::metadata::Metadata;
use super::wire::{Entry, Found, Request};
use super::{Client, Fault, Mark, Result};

/// After so long a silence the next bookie is asked too.
const IMPATIENCE: Duration = Duration::from_millis(200);
/// The most entries that are asked for at once.
const BATCH: i64 = 256;
/// How many lost entries a search steps around.
const DETOURS: usize = 8;
const CACHED_BYTES: usize = 8 << 20;
const CACHED_MARKS: usize = 200_000;
const CACHED_LEDGERS: NonZeroUsize = NonZeroUsize::new(256).unwrap();

/// What has been learnt of one ledger.
struct Known {
    metadata: Arc<Metadata>,
    /// Bookies know entries by id only. These are the ids whose offsets have been seen.
    marks: BTreeSet<Mark>,
}

/// A ledger and an entry.
type Key = (u64, i64);

pub struct Caches {
    ledgers: Mutex<LruCache<u64, Arc<Mutex<Known>>>>,
    /// How many marks they have been given since they were last all forgotten.
    marks: AtomicUsize,
    /// With the bytes that they take.
    entries: Mutex<(LruCache<Key, Entry>, usize)>,
}

impl Default for Caches {
    fn default() -> Caches {
        Caches {
            ledgers: Mutex::new(LruCache::new(CACHED_LEDGERS)),
            marks: AtomicUsize::new(0),
            entries: Mutex::new((LruCache::unbounded(), 0)),
        }
    }
}

impl Caches {
    fn keep(&self, ledger: u64, entry: &Entry) {
        let weight = |entry: &Entry| entry.data().len() + 256;
        let (entries, bytes) = &mut *self.entries.lock();
        *bytes += weight(entry);
        *bytes -= entries.put((ledger, entry.end.entry), entry.clone()).as_ref().map_or(0, weight);
        while *bytes > CACHED_BYTES
            && let Some((_, old)) = entries.pop_lru()
        {
            *bytes -= weight(&old);
        }
    }
}

/// The search for one entry.
struct Quest {
    entry: i64,
    /// The most promising first.
    bookies: Vec<Arc<Bookie>>,
    asked: usize,
    answered: usize,
    /// Why a bookie that may have it did not say.
    doubt: Option<String>,
    found: Option<Entry>,
}

impl Client {
    /// The entries in order, each verified.
    fn fetch(&self, id: u64, metadata: &Metadata, wanted: RangeInclusive<i64>) -> Vec<Result<Entry>> {
        let quest = |entry| {
            let (ensemble, found) = (
                &metadata.fragment_of(entry).ensemble,
                self.caches.entries.lock().0.get(&(id, entry)).cloned(),
            );
            let places = metadata.write_set(entry).filter(|_| found.is_none());
            let mut bookies: Vec<_> = places.map(|place| self.bookies.get(&ensemble[place])).collect();
            bookies.sort_by_cached_key(|bookie| bookie.state() == State::Down);
            Quest { entry, bookies, asked: 0, answered: 0, doubt: None, found }
        };
        let (mut quests, (replies, answers)) = (wanted.clone().map(quest).collect::<Vec<_>>(), channel());
        let ask_next = |quest: &mut Quest| {
            if let Some(bookie) = quest.bookies.get(quest.asked).filter(|_| quest.found.is_none()) {
                let (entry, replies) = (quest.entry, replies.clone());
                bookie.send(Request::read(id, entry, false), move |reply| _ = replies.send((entry, reply)));
                quest.asked += 1;
            }
        };
        quests.iter_mut().for_each(ask_next);
        let is_open = |quest: &Quest| quest.found.is_none() && quest.answered < quest.asked;
        while quests.iter().any(is_open) {
            let Ok((entry, reply)) = answers.recv_timeout(IMPATIENCE) else {
                // A bookie that is known to be down is not worth a whole timeout.
                let is_hopeless = |quest: &Quest| {
                    quest.asked == quest.bookies.len()
                        && quest.bookies.iter().all(|it| it.state() == State::Down)
                };
                if quests.iter().filter(|quest| is_open(quest)).all(is_hopeless) {
                    break;
                }
                quests.iter_mut().for_each(ask_next);
                continue;
            };
            let quest = &mut quests[(entry - wanted.start()) as usize];
            quest.answered += 1;
            match Found::from(reply, id, entry) {
                Found::Entry(entry) => self.caches.keep(id, quest.found.insert(entry)),
                Found::Unknown(why) => quest.doubt = Some(why),
                Found::Absent | Found::Garbled => {}
            }
            ask_next(quest);
        }
        let outcome = |Quest { entry, asked, answered, doubt, found, .. }| {
            let doubt = doubt.or_else(|| (answered < asked).then(|| "its bookies do not answer".into()));
            found.ok_or_else(|| match doubt {
                Some(why) => {
                    Fault::Away(format!("entry {entry} of BookKeeper ledger {id} cannot be read, as {why}"))
                }
                None => Fault::Lost(format!("no bookie has entry {entry} of BookKeeper ledger {id} intact")),
            })
        };
        quests.into_iter().map(outcome).collect()
    }

    /// The mark of an entry that is confirmed.
    pub(super) fn end_of(&self, id: u64, metadata: &Metadata, entry: i64) -> Result<Mark> {
        if entry < 0 { Ok(Mark::START) } else { Ok(self.fetch(id, metadata, entry..=entry).remove(0)?.end) }
    }
}

pub struct Reader<'a> {
    client: &'a Client,
    id: u64,
    known: Arc<Mutex<Known>>,
}

impl<'a> Reader<'a> {
    pub fn open(client: &'a Client, id: u64) -> Result<Reader<'a>> {
        let cached = client.caches.ledgers.lock().get(&id).cloned();
        let known = match cached {
            Some(known) => known,
            None => {
                let known = Known { metadata: Arc::new(client.metadata(id)?.0), marks: [Mark::START].into() };
                client.caches.ledgers.lock().get_or_insert(id, || Arc::new(Mutex::new(known))).clone()
            }
        };
        Ok(Reader { client, id, known })
    }

    fn metadata(&self) -> Arc<Metadata> {
        self.known.lock().metadata.clone()
    }

    /// Writers and AutoRecovery move entries to other bookies.
    fn refresh(&self) -> Result<Arc<Metadata>> {
        let metadata = Arc::new(self.client.metadata(self.id)?.0);
        self.known.lock().metadata = metadata.clone();
        Ok(metadata)
    }

    /// How far the ledger is known to be confirmed by now. This does not disturb its writer.
    pub fn end(&self) -> Result<Mark> {
        let metadata =
            Some(self.metadata()).filter(|it| it.end().is_some()).map_or_else(|| self.refresh(), Ok)?;
        let asked =
            || self.client.end_of(self.id, &metadata, self.client.last_confirmed(self.id, &metadata, false)?);
        metadata.end().map_or_else(asked, Ok)
    }

    /// How far a ledger that cannot be recovered can be read, from the last entry that is known to be confirmed.
    pub fn salvage(client: &Client, id: u64) -> Result<Mark> {
        let mut end = Mark::START;
        let mut read_on = || {
            let reader = Reader::open(client, id)?;
            end = reader.end()?;
            loop {
                end = reader.entries(end.entry + 1, end.entry + BATCH)?.last().map_or(end, |last| last.end);
            }
        };
        match read_on() {
            Ok(()) | Err(Fault::Lost(_)) => Ok(end),
            Err(other) => Err(other),
        }
    }

    /// From `first` towards `last`, which must be confirmed: at least one entry, and at most a batch.
    pub fn entries(&self, first: i64, last: i64) -> Result<Vec<Entry>> {
        let mut found = self.client.fetch(self.id, &self.metadata(), first..=last.min(first + BATCH - 1));
        if found[0].is_err() {
            found = self.client.fetch(self.id, &*self.refresh()?, first..=first);
        }
        found[0].as_ref().map_err(Fault::clone)?;
        let entries: Vec<Entry> = found.into_iter().map_while(Result::ok).collect();
        self.known.lock().marks.extend(entries.iter().flat_map(|entry| [entry.start(), entry.end]));
        let caches = &self.client.caches;
        if caches.marks.fetch_add(entries.len(), Ordering::Relaxed) > CACHED_MARKS {
            caches.marks.store(0, Ordering::Relaxed);
            caches.ledgers.lock().clear();
        }
        Ok(entries)
    }

    /// The nearest marks on either side of the byte at `offset`.
    fn around(&self, offset: u64, end: Mark) -> (Mark, Mark) {
        let (marks, key) = (&self.known.lock().marks, Mark { length: offset, entry: i64::MAX });
        let before = marks.range(..key).next_back().copied().unwrap_or(Mark::START);
        (before, marks.range(key..).next().map_or(end, |after| end.min(*after)))
    }

    /// The id that the entry with the byte at `offset` would have if all between two marks were of one size.
    fn estimate(offset: u64, (before, after): (Mark, Mark)) -> i64 {
        let share = (offset - before.length) as f64 / (after.length - before.length) as f64;
        after.entry.min(before.entry + 1 + (share * (after.entry - before.entry) as f64) as i64)
    }

    /// The id of the entry with the byte at `offset`. Each entry that is read narrows the search.
    fn locate(&self, offset: u64, end: Mark) -> Result<i64> {
        let (mut lost, mut bisect) = (Vec::new(), false);
        loop {
            let (before, after) = self.around(offset, end);
            if after.entry <= before.entry + 1 {
                return Ok(after.entry);
            }
            // Estimates are quick while entries are of a size, and halving bounds the worst case.
            let guess = if bisect {
                before.entry.midpoint(after.entry)
            } else {
                Reader::estimate(offset, (before, after))
            };
            let mut nearby = (0..=2 * DETOURS as i64)
                .map(|step| guess + if step % 2 == 0 { step / 2 } else { -step / 2 - 1 });
            let probe = nearby.find(|id| (before.entry + 1..=after.entry).contains(id) && !lost.contains(id));
            match self.entries(probe.unwrap_or(guess), probe.unwrap_or(guess)) {
                Err(Fault::Lost(_)) if probe.is_some() && lost.len() < DETOURS => lost.extend(probe),
                Err(fault) => return Err(fault),
                Ok(_) if self.around(offset, end) == (before, after) => return Err(self.inconsistent()),
                Ok(_) => bisect = !bisect,
            }
        }
    }

    fn inconsistent(&self) -> Fault {
        Fault::Lost(format!("the lengths in the entries of BookKeeper ledger {} do not add up", self.id))
    }

    /// Fills `buffer` with the ledger's bytes from `offset` on, all of which must lie before the confirmed `end`.
    pub fn read(&self, end: Mark, mut offset: u64, mut buffer: &mut [u8]) -> Result<()> {
        let Some(last_byte) = (offset + buffer.len() as u64).checked_sub(1) else { return Ok(()) };
        if last_byte >= end.length {
            return Err(self.inconsistent());
        }
        while !buffer.is_empty() {
            let (first, before) = (self.locate(offset, end)?, offset);
            let last = Reader::estimate(last_byte, self.around(last_byte, end));
            for entry in self.entries(first, last.max(first))? {
                let skipped = offset.checked_sub(entry.start().length);
                let data =
                    skipped.and_then(|skipped| entry.data().get(skipped as usize..)).unwrap_or_default();
                let len = data.len().min(buffer.len());
                buffer[..len].copy_from_slice(&data[..len]);
                (offset, buffer) = (offset + len as u64, &mut buffer[len..]);
            }
            if offset == before {
                return Err(self.inconsistent());
            }
        }
        Ok(())
    }
}
