//! Adds entries to one ledger: pipelined, striped over its ensemble, and confirmed in order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use super::bookies::{Bookie, State};
use super::metadata::{Fragment, Metadata, Phase};
use super::wire::{Entry, Request, Response, status};
use super::{Client, Fault, Mark, Op, Result, TIMEOUT};
use crate::config::Quorums;

/// How many bytes may be unconfirmed, and about how far one bookie may fall behind the others.
const WINDOW: u64 = 4 << 20;

/// An entry that is not confirmed yet. The masks have a bit for each place in the ensemble.
struct Pending {
    entry: Entry,
    sent: u32,
    stored: u32,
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
    /// Good for the quorums only: the fragments are `ensemble` and `unsaved`.
    metadata: Metadata,
    ensemble: Vec<Arc<Bookie>>,
    /// Changes of the ensemble that ZooKeeper is not known to have.
    unsaved: Vec<Fragment>,
    /// It writes back what a recovery has read, and stores its ensembles only as it closes.
    recovering: bool,
    fenced: bool,
    pending: VecDeque<Pending>,
    confirmed: Mark,
    /// The length that readers will know to be confirmed, once all that is pending is.
    announced: u64,
    /// The weight of the requests that have not been answered.
    in_flight: u64,
    last_trouble: Option<Fault>,
    replies: (Sender<Reply>, Receiver<Reply>),
}

impl Writer {
    /// Prepares a ledger. It exists once the caller has committed the step, and not before may the writer be used.
    pub fn create(client: &Arc<Client>, quorums: Quorums, labels: &[(&str, &str)]) -> Result<(Writer, Op)> {
        let metadata = Metadata::new(quorums, client.bookies.choose(quorums.ensemble)?, labels);
        let id = client.new_id()?;
        let creation = Op::Create(client.path(id), metadata.to_bytes());
        Ok((Writer::new(client, id, metadata, Mark::START), creation))
    }

    pub(super) fn for_recovery(client: &Arc<Client>, id: u64, metadata: Metadata, confirmed: Mark) -> Writer {
        Writer { recovering: true, ..Writer::new(client, id, metadata, confirmed) }
    }

    fn new(client: &Arc<Client>, id: u64, metadata: Metadata, confirmed: Mark) -> Writer {
        Writer {
            client: client.clone(),
            id,
            ensemble: metadata.last_fragment().ensemble.iter().map(|id| client.bookies.get(id)).collect(),
            metadata,
            unsaved: Vec::new(),
            recovering: false,
            fenced: false,
            pending: VecDeque::new(),
            confirmed,
            announced: 0,
            in_flight: 0,
            last_trouble: None,
            replies: channel(),
        }
    }

    /// The last entry that is on its ack quorum, as are all before it.
    pub fn confirmed(&self) -> Mark {
        self.confirmed
    }

    pub fn end(&self) -> Mark {
        self.pending.back().map_or(self.confirmed, |last| last.entry.end)
    }

    /// The data of the unconfirmed entries that come after `mark`.
    pub fn after(&self, mark: Mark) -> impl Iterator<Item = &[u8]> {
        self.pending
            .iter()
            .filter(move |pending| pending.entry.end > mark)
            .map(|pending| pending.entry.data())
    }

    /// Queues an entry, for one of the calls below to send.
    pub fn push(&mut self, data: &[u8]) {
        self.announced = self.confirmed.length;
        self.push_entry(Entry::new(self.id, self.end(), self.confirmed.entry, data));
    }

    pub(super) fn push_entry(&mut self, entry: Entry) {
        self.pending.push_back(Pending { entry, sent: 0, stored: 0 });
    }

    /// Readers learn what is confirmed only from the entries after it. This queues an empty one if none has told them.
    pub fn announce(&mut self) {
        if self.announced < self.confirmed.length {
            self.push(&[]);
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
    pub fn close(&mut self) -> Result<Mark> {
        // A process that is about to exit should not take the last copies with it.
        let is_sending = |writer: &Writer| writer.ensemble.iter().all(|bookie| bookie.state() != State::Down);
        self.advance(|writer| {
            writer.pending.is_empty() && (writer.in_flight == 0 || writer.recovering || !is_sending(writer))
        })?;
        let stored = self.save(|metadata| metadata.close(self.confirmed))?;
        Ok(stored.end().unwrap_or(self.confirmed))
    }

    fn advance(&mut self, is_done: impl Fn(&Writer) -> bool) -> Result<()> {
        // What failed is sent again once a call, and at once only to a bookie that is new.
        let mut resend = true;
        loop {
            while let Ok(reply) = self.replies.1.try_recv() {
                self.hear(reply);
            }
            if self.fenced {
                return Err(Fault::Fenced);
            }
            resend |= self.change_ensemble()?;
            self.confirm();
            if std::mem::take(&mut resend) {
                self.send();
            }
            if is_done(self) {
                return Ok(());
            }
            let reply = (self.in_flight > 0).then(|| self.replies.1.recv_timeout(3 * TIMEOUT).ok()).flatten();
            let silence = || Fault::Away("too few bookies answer".into());
            self.hear(reply.ok_or_else(|| self.last_trouble.clone().unwrap_or_else(silence))?);
        }
    }

    fn send(&mut self) {
        for pending in &mut self.pending {
            let (entry, weight) = (pending.entry.end.entry, pending.entry.data().len() as u64 + 64);
            let unsent = !pending.sent;
            for place in self.metadata.write_set(entry).filter(|place| unsent & 1 << place != 0) {
                let (bookie, replies) = (self.ensemble[place].clone(), self.replies.0.clone());
                // A read-only bookie is in the ensemble only for want of a better one. What still
                // comes was accepted before the cluster filled, or is what frees space.
                let request =
                    Request::add(self.id, &pending.entry, self.recovering, bookie.state() == State::ReadOnly);
                self.ensemble[place].send(request, move |response| {
                    _ = replies.send(Reply { bookie, entry, weight, response })
                });
                pending.sent |= 1 << place;
                self.in_flight += weight;
            }
        }
    }

    fn hear(&mut self, Reply { bookie, entry, weight, response }: Reply) {
        self.in_flight -= weight;
        let trouble = match response.map(|response| response.status) {
            Ok(status::OK) => None,
            Ok(status::FENCED) => return self.fenced = true,
            Ok(code) => {
                bookie.refused(code);
                let why = match code {
                    status::READ_ONLY => "it is read-only".into(),
                    status::UNAUTHORIZED => "it wants authentication, which is not supported".into(),
                    _ => format!("error {code}"),
                };
                Some(Fault::Away(format!("bookie {} refuses entries ({why})", bookie.id)))
            }
            Err(fault) => Some(fault),
        };
        // The word of a bookie that has since been replaced counts for nothing.
        let place = self.ensemble.iter().position(|member| Arc::ptr_eq(member, &bookie));
        let pending =
            usize::try_from(entry - self.confirmed.entry - 1).ok().and_then(|at| self.pending.get_mut(at));
        match (place.zip(pending), &trouble) {
            (Some((place, pending)), None) => pending.stored |= 1 << place,
            (Some((place, pending)), Some(_)) => pending.sent &= !(1 << place),
            (None, _) => {}
        }
        self.last_trouble = trouble.or(self.last_trouble.take());
    }

    fn confirm(&mut self) {
        // A bookie that left the ensemble and came back may answer for a place outside an entry's write set.
        let is_stored = |pending: &mut Pending| {
            let places = self.metadata.write_set(pending.entry.end.entry);
            places.filter(|place| pending.stored & 1 << place != 0).count()
                >= self.metadata.ack_quorum as usize
        };
        while let Some(pending) = self.pending.pop_front_if(is_stored) {
            self.confirmed = pending.entry.end;
        }
    }

    /// Replaces the members for which there are better bookies, from the first unconfirmed entry on.
    /// Nothing is confirmed until ZooKeeper has the change, or a recovery would look in the wrong place.
    fn change_ensemble(&mut self) -> Result<bool> {
        let ailing = self.ensemble.iter().any(|member| member.state() != State::Writable);
        let spares =
            if ailing && !self.pending.is_empty() { self.client.bookies.ranked() } else { Vec::new() };
        let mut changed = false;
        for spare in spares {
            let worst =
                (0..self.ensemble.len()).max_by_key(|place| self.ensemble[*place].state()).unwrap_or(0);
            if spare.state() < self.ensemble[worst].state()
                && !self.ensemble.iter().any(|it| it.id == spare.id)
            {
                log::info!(
                    "BookKeeper ledger {}: bookie {} replaces {}",
                    self.id,
                    spare.id,
                    self.ensemble[worst].id
                );
                (self.ensemble[worst], changed) = (spare, true);
                for pending in &mut self.pending {
                    (pending.sent, pending.stored) =
                        (pending.sent & !(1 << worst), pending.stored & !(1 << worst));
                }
            }
        }
        if changed {
            let ensemble = self.ensemble.iter().map(|member| member.id.clone()).collect();
            self.unsaved.push(Fragment { ensemble, first: self.confirmed.entry + 1 });
        }
        if !self.unsaved.is_empty() && !self.recovering {
            self.save(|_| {})?.end().map_or(Ok(()), |_| Err(Fault::Fenced))?;
            self.unsaved.clear();
        }
        Ok(changed)
    }

    fn save(&self, also: impl Fn(&mut Metadata)) -> Result<Metadata> {
        self.client.update(self.id, |metadata| {
            if metadata.phase() != Phase::Open && !self.recovering {
                return Err(Fault::Fenced);
            }
            self.unsaved.iter().for_each(|fragment| metadata.end_with(fragment));
            also(metadata);
            Ok(())
        })
    }
}
