//! Adds entries to one ledger: pipelined, striped over its ensemble, and confirmed in order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use bytes::Bytes;

use super::bookies::Bookie;
use super::health::State;
use super::metadata::{Fragment, LedgerState, Metadata};
use super::wire::{Entry, Request, Response, status};
use super::{Client, ClusterError, EntryEnd, Op, Owner, Packing, Result, TIMEOUT, packing};
use crate::config::Quorums;

/// How many bytes may be unconfirmed, and about how far one bookie may fall behind the others.
const WINDOW: u64 = 4 << 20;
/// What a request weighs besides its data, so that empty entries fill the window too.
const REQUEST_OVERHEAD: u64 = 64;

/// A set of an ensemble's slots.
#[derive(Default)]
struct Slots(u32);

impl Slots {
    fn contains(&self, slot: usize) -> bool {
        self.0 & (1 << slot) != 0
    }

    fn insert(&mut self, slot: usize) {
        self.0 |= 1 << slot;
    }

    fn remove(&mut self, slot: usize) {
        self.0 &= !(1 << slot);
    }
}

/// An entry that is not confirmed yet.
struct Pending {
    entry: Entry,
    sent: Slots,
    stored: Slots,
}

struct Reply {
    bookie: Arc<Bookie>,
    entry: i64,
    weight: u64,
    response: Result<Response>,
}

pub struct Writer {
    client: Arc<Client>,
    pub id: u64,
    owner: Owner,
    /// Only its quorums are up to date: the fragments are `ensemble` and `unsaved`.
    metadata: Metadata,
    ensemble: Vec<Arc<Bookie>>,
    /// Changes of the ensemble that ZooKeeper is not known to have.
    unsaved: Vec<Fragment>,
    /// It writes back what a recovery has read, and stores its ensembles only as it closes.
    recovering: bool,
    fenced: bool,
    pending: VecDeque<Pending>,
    confirmed: EntryEnd,
    /// The length that readers will know to be confirmed, once all that is pending is.
    announced: u64,
    /// The weight of the requests that have not been answered.
    in_flight: u64,
    last_error: Option<ClusterError>,
    reply_sender: Sender<Reply>,
    replies: Receiver<Reply>,
}

impl Writer {
    /// Prepares a ledger. It exists once the caller has committed the step, and not before may the writer be used.
    pub fn create(
        client: &Arc<Client>,
        quorums: Quorums,
        owner: &Owner,
        segment: &str,
        packing: Packing,
    ) -> Result<(Writer, Op)> {
        let mut labels = [&owner.labels()[..], &[("segment", segment)]].concat();
        if packing == Packing::Zstd {
            labels.push(packing::LABEL);
        }
        let metadata = Metadata::new(quorums, client.bookies.choose(quorums.ensemble)?, &labels);
        let id = client.new_id()?;
        let creation = Op::Create(client.path(id), metadata.to_bytes());
        Ok((Writer::new(client, id, owner, metadata, EntryEnd::START), creation))
    }

    pub(super) fn for_recovery(
        client: &Arc<Client>,
        id: u64,
        owner: &Owner,
        metadata: Metadata,
        confirmed: EntryEnd,
    ) -> Writer {
        Writer { recovering: true, ..Writer::new(client, id, owner, metadata, confirmed) }
    }

    fn new(client: &Arc<Client>, id: u64, owner: &Owner, metadata: Metadata, confirmed: EntryEnd) -> Writer {
        let (reply_sender, replies) = channel();
        Writer {
            client: client.clone(),
            id,
            owner: owner.clone(),
            ensemble: metadata.last_fragment().ensemble.iter().map(|id| client.bookies.get(id)).collect(),
            metadata,
            unsaved: Vec::new(),
            recovering: false,
            fenced: false,
            pending: VecDeque::new(),
            confirmed,
            announced: 0,
            in_flight: 0,
            last_error: None,
            reply_sender,
            replies,
        }
    }

    /// The last entry that is on its ack quorum, as are all before it.
    pub fn confirmed(&self) -> EntryEnd {
        self.confirmed
    }

    pub fn end(&self) -> EntryEnd {
        self.pending.back().map_or(self.confirmed, |last| last.entry.end)
    }

    /// The data of the unconfirmed entries that come after `end`.
    pub fn pending_after(&self, end: EntryEnd) -> impl Iterator<Item = &Bytes> {
        self.pending.iter().filter(move |pending| pending.entry.end > end).map(|pending| pending.entry.data())
    }

    pub fn packing(&self) -> Packing {
        self.metadata.packing()
    }

    /// Queues an entry, for one of the calls below to send.
    pub fn push(&mut self, data: Bytes) {
        self.announced = self.confirmed.length;
        self.push_entry(Entry::new(self.id, self.end(), self.confirmed.entry, data, self.packing()));
    }

    pub(super) fn push_entry(&mut self, entry: Entry) {
        self.pending.push_back(Pending { entry, sent: Slots::default(), stored: Slots::default() });
    }

    /// Readers learn what is confirmed only from the entries after it. This queues an empty one if none has told them.
    pub fn announce(&mut self) {
        if self.announced < self.confirmed.length {
            self.push(Bytes::new());
        }
    }

    /// Sends what is queued, and waits for nothing.
    pub fn poll(&mut self) -> Result<()> {
        self.advance(|_| true)
    }

    /// Sends what is queued, and waits until there is room for more.
    pub fn await_room(&mut self) -> Result<()> {
        self.advance(|writer| {
            writer.end().length - writer.confirmed.length <= WINDOW
                && writer.in_flight <= WINDOW * u64::from(writer.metadata.write_quorum)
        })
    }

    /// Waits until every entry is confirmed.
    pub fn flush(&mut self) -> Result<()> {
        self.advance(|writer| writer.pending.is_empty())
    }

    /// Flushes, and ends the ledger. Returns where it ends: later, if someone else has recovered it meanwhile.
    pub fn close(&mut self) -> Result<EntryEnd> {
        // A process that is about to exit should not take the last copies with it.
        let is_sending = |writer: &Writer| writer.ensemble.iter().all(|bookie| bookie.state() != State::Down);
        self.advance(|writer| {
            writer.pending.is_empty() && (writer.in_flight == 0 || writer.recovering || !is_sending(writer))
        })?;
        let stored = self.save(|metadata| metadata.close(self.confirmed))?;
        Ok(stored.end().unwrap_or(self.confirmed))
    }

    fn advance(&mut self, is_done: impl Fn(&Writer) -> bool) -> Result<()> {
        let mut is_first_round = true;
        loop {
            while let Ok(reply) = self.replies.try_recv() {
                self.handle_reply(reply);
            }
            if self.fenced {
                return Err(ClusterError::Fenced);
            }
            let has_new_bookies = self.change_ensemble()?;
            self.confirm();
            // What failed is sent again once a call, and at once only to a bookie that is new.
            if is_first_round || has_new_bookies {
                self.send();
            }
            is_first_round = false;
            if is_done(self) {
                return Ok(());
            }
            let reply = self.await_reply()?;
            self.handle_reply(reply);
        }
    }

    fn await_reply(&self) -> Result<Reply> {
        if self.in_flight > 0
            && let Ok(reply) = self.replies.recv_timeout(3 * TIMEOUT)
        {
            return Ok(reply);
        }
        Err(self
            .last_error
            .clone()
            .unwrap_or_else(|| ClusterError::Unavailable("too few bookies answer".into())))
    }

    fn send(&mut self) {
        for pending in &mut self.pending {
            let entry = pending.entry.end.entry;
            let weight = pending.entry.data().len() as u64 + REQUEST_OVERHEAD;
            for slot in self.metadata.write_set(entry) {
                if pending.sent.contains(slot) {
                    continue;
                }
                let bookie = self.ensemble[slot].clone();
                // A read-only bookie is in the ensemble only for want of a better one. What still
                // comes was accepted before the cluster filled, or is what frees space.
                let is_urgent = bookie.state() == State::ReadOnly;
                let request = Request::add(self.id, &pending.entry, self.recovering, is_urgent);
                let sender = self.reply_sender.clone();
                self.ensemble[slot].send(request, move |response| {
                    // A writer that has been dropped needs no answer.
                    let _ = sender.send(Reply { bookie, entry, weight, response });
                });
                pending.sent.insert(slot);
                self.in_flight += weight;
            }
        }
    }

    fn handle_reply(&mut self, Reply { bookie, entry, weight, response }: Reply) {
        self.in_flight -= weight;
        let error = match response.map(|response| response.status) {
            Ok(status::OK) => None,
            Ok(status::FENCED) => {
                self.fenced = true;
                return;
            }
            Ok(code) => Some(bookie.note_refusal(code)),
            Err(error) => Some(error),
        };
        // The word of a bookie that has since been replaced counts for nothing.
        if let Some(slot) = self.ensemble.iter().position(|member| Arc::ptr_eq(member, &bookie))
            && let Ok(position) = usize::try_from(entry - self.confirmed.entry - 1)
            && let Some(pending) = self.pending.get_mut(position)
        {
            match error {
                None => pending.stored.insert(slot),
                Some(_) => pending.sent.remove(slot),
            }
        }
        if error.is_some() {
            self.last_error = error;
        }
    }

    fn confirm(&mut self) {
        // A bookie that left the ensemble and came back may answer for a slot outside an entry's write set.
        let has_ack_quorum = |pending: &mut Pending| {
            let write_set = self.metadata.write_set(pending.entry.end.entry);
            write_set.filter(|slot| pending.stored.contains(*slot)).count()
                >= self.metadata.ack_quorum as usize
        };
        while let Some(pending) = self.pending.pop_front_if(has_ack_quorum) {
            self.confirmed = pending.entry.end;
        }
    }

    /// Replaces the members for which there are better bookies, from the first unconfirmed entry on.
    /// Nothing is confirmed until ZooKeeper has the change, or a recovery would ask the wrong bookies.
    fn change_ensemble(&mut self) -> Result<bool> {
        let is_healthy = self.ensemble.iter().all(|member| member.state() == State::Writable);
        let mut changed = false;
        if !is_healthy && !self.pending.is_empty() {
            for spare in self.client.bookies.ranked() {
                changed |= self.replace_worst_member(spare);
            }
        }
        if changed {
            let ensemble = self.ensemble.iter().map(|member| member.id.clone()).collect();
            self.unsaved.push(Fragment { ensemble, first: self.confirmed.entry + 1 });
        }
        if !self.unsaved.is_empty() && !self.recovering {
            let is_closed = self.save(|_| {})?.end().is_some();
            if is_closed {
                return Err(ClusterError::Fenced);
            }
            self.unsaved.clear();
        }
        Ok(changed)
    }

    /// Returns whether `spare` was better than that member, and has taken its slot.
    fn replace_worst_member(&mut self, spare: Arc<Bookie>) -> bool {
        let worst = (0..self.ensemble.len()).max_by_key(|slot| self.ensemble[*slot].state()).unwrap_or(0);
        let is_member = self.ensemble.iter().any(|member| member.id == spare.id);
        if is_member || spare.state() >= self.ensemble[worst].state() {
            return false;
        }
        log::info!("BookKeeper ledger {}: bookie {} replaces {}", self.id, spare.id, self.ensemble[worst].id);
        self.ensemble[worst] = spare;
        for pending in &mut self.pending {
            pending.sent.remove(worst);
            pending.stored.remove(worst);
        }
        true
    }

    fn save(&self, also: impl Fn(&mut Metadata)) -> Result<Metadata> {
        self.client.update(self.id, &self.owner, |metadata| {
            if metadata.state() != LedgerState::Open && !self.recovering {
                return Err(ClusterError::Fenced);
            }
            for fragment in &self.unsaved {
                metadata.push_fragment(fragment);
            }
            also(metadata);
            Ok(())
        })
    }
}
