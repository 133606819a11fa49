//! Fetches entries by id, each from whichever bookie of its write set has it intact.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use super::bookies::Bookie;
use super::health::State;
use super::metadata::Metadata;
use super::wire::{Entry, ReadOutcome, Request, Response};
use super::{Client, ClusterError, EntryEnd, Result};

/// After so long a silence the next bookie is asked too.
const SPECULATIVE_READ_DELAY: Duration = Duration::from_millis(200);

/// The read of one entry (`PendingReadOp`).
struct PendingRead {
    ledger: u64,
    entry: i64,
    /// They are asked in this order.
    bookies: Vec<Arc<Bookie>>,
    asked: usize,
    answered: usize,
    /// Why a bookie that may have the entry did not say.
    unavailable: Option<String>,
    found: Option<Entry>,
}

impl PendingRead {
    fn new(client: &Client, ledger: u64, metadata: &Metadata, entry: i64) -> PendingRead {
        let found = client.cache.entry(ledger, entry);
        let mut bookies = Vec::new();
        if found.is_none() {
            let ensemble = &metadata.fragment_of(entry).ensemble;
            bookies.extend(metadata.write_set(entry).map(|slot| client.bookies.get(&ensemble[slot])));
            bookies.sort_by_cached_key(|bookie| bookie.state() == State::Down);
        }
        PendingRead { ledger, entry, bookies, asked: 0, answered: 0, unavailable: None, found }
    }

    fn ask_next_bookie(&mut self, sender: &Sender<(i64, Result<Response>)>) {
        if self.found.is_some() {
            return;
        }
        let Some(bookie) = self.bookies.get(self.asked) else { return };
        let entry = self.entry;
        let sender = sender.clone();
        bookie.send(Request::read(self.ledger, entry, false), move |reply| {
            // The fetch may be over, as another bookie has answered.
            let _ = sender.send((entry, reply));
        });
        self.asked += 1;
    }

    fn is_waiting(&self) -> bool {
        self.found.is_none() && self.answered < self.asked
    }

    fn has_only_down_bookies(&self) -> bool {
        self.asked == self.bookies.len() && self.bookies.iter().all(|bookie| bookie.state() == State::Down)
    }

    /// An entry is lost only if every bookie that should have it says that it does not.
    fn finish(self) -> Result<Entry> {
        if let Some(found) = self.found {
            return Ok(found);
        }
        let name = format!("entry {} of BookKeeper ledger {}", self.entry, self.ledger);
        let why = match self.unavailable {
            Some(why) => why,
            None if self.answered < self.asked => "its bookies do not answer".into(),
            None => return Err(ClusterError::Lost(format!("no bookie has {name} intact"))),
        };
        Err(ClusterError::Unavailable(format!("{name} cannot be read, as {why}")))
    }
}

impl Client {
    /// The entries in order, each verified.
    pub(super) fn fetch(
        &self,
        id: u64,
        metadata: &Metadata,
        wanted: RangeInclusive<i64>,
    ) -> Vec<Result<Entry>> {
        let first = *wanted.start();
        let mut reads: Vec<_> = wanted.map(|entry| PendingRead::new(self, id, metadata, entry)).collect();
        let (sender, replies) = channel();
        for read in &mut reads {
            read.ask_next_bookie(&sender);
        }
        while reads.iter().any(PendingRead::is_waiting) {
            let Ok((entry, reply)) = replies.recv_timeout(SPECULATIVE_READ_DELAY) else {
                // A bookie that is known to be down is not worth a whole timeout.
                if reads.iter().filter(|read| read.is_waiting()).all(PendingRead::has_only_down_bookies) {
                    break;
                }
                for read in &mut reads {
                    read.ask_next_bookie(&sender);
                }
                continue;
            };
            let read = &mut reads[(entry - first) as usize];
            read.answered += 1;
            match ReadOutcome::of(reply, id, entry, metadata.packing()) {
                ReadOutcome::Entry(found) => {
                    self.cache.add_entry(id, &found);
                    read.found = Some(found);
                }
                ReadOutcome::Unknown(why) => read.unavailable = Some(why),
                ReadOutcome::Absent | ReadOutcome::Corrupt => {}
            }
            read.ask_next_bookie(&sender);
        }
        reads.into_iter().map(PendingRead::finish).collect()
    }

    /// The end of an entry that is confirmed.
    pub(super) fn end_of(&self, id: u64, metadata: &Metadata, entry: i64) -> Result<EntryEnd> {
        if entry < 0 {
            return Ok(EntryEnd::START);
        }
        Ok(self.fetch(id, metadata, entry..=entry).remove(0)?.end)
    }
}
