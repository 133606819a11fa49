//! Writing a segment: a chain of ledgers, of which the last may be open.

use std::io::IoSlice;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use nix::errno::Errno;
use parking_lot::Mutex;

use super::record::{self, FENCED, Node, Part, SET_ASIDE, encode};
use super::site::Site;
use super::snapshot::Snapshot;
use super::tenure::Tenure;
use crate::bookkeeper::{self, Fault, Mark, Op, Reader, Writer};
use crate::error::{Action, Error, Location, Result};
use crate::medium::{Kind, Segment, SegmentId};

/// The most that goes in one entry. A read fetches whole entries, so this is about a block.
const ENTRY: usize = 64 << 10;

pub struct Chain {
    pub id: SegmentId,
    location: Location,
    tenure: Arc<Tenure>,
    /// It had ledgers before this tenure, to which an earlier holder may still be sending entries.
    inherited: bool,
    /// What readers see. They never wait for a writer, which may be waiting for the cluster.
    view: Mutex<Snapshot>,
    pen: Mutex<Pen>,
}

#[derive(Default)]
struct Pen {
    /// That of the last part, while that is open.
    writer: Option<Writer>,
    last_used: Option<Instant>,
}

/// Each item costs a few round trips, and a mount waits for all of them.
pub fn in_parallel<T: Sync>(items: Vec<T>, work: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    let next = AtomicUsize::new(0);
    let take_turns =
        || std::iter::from_fn(|| items.get(next.fetch_add(1, Ordering::Relaxed))).try_for_each(&work);
    std::thread::scope(|scope| {
        // If a thread cannot be started, the others do its share.
        let start = |_| std::thread::Builder::new().spawn_scoped(scope, take_turns).ok();
        let helpers: Vec<_> = (1..items.len().min(12)).filter_map(start).collect();
        helpers
            .into_iter()
            .fold(take_turns(), |outcome, helper| outcome.and(helper.join().expect("a panic is fatal")))
    })
}

impl Chain {
    fn new(tenure: &Arc<Tenure>, id: SegmentId, node: Node) -> Arc<Chain> {
        let (site, location, inherited) =
            (tenure.site.clone(), tenure.site.location_of(id), !node.parts.is_empty());
        let view = Mutex::new(Snapshot {
            site,
            id,
            location: location.clone(),
            node: Arc::new(node),
            tip: Mark::START,
        });
        Arc::new(Chain { id, location, tenure: tenure.clone(), inherited, view, pen: Mutex::default() })
    }

    pub fn create(tenure: &Arc<Tenure>, id: SegmentId) -> Result<Arc<Chain>> {
        tenure.commit(vec![Op::Create(tenure.site.node(id), encode(&Node::default()))])?;
        Ok(Chain::new(tenure, id, Node::default()))
    }

    /// Every segment, each with its last ledger fenced and closed.
    pub fn recover_all(tenure: &Arc<Tenure>) -> Result<Vec<Arc<Chain>>> {
        let (site, mut chains) = (&tenure.site, Vec::new());
        for kind in Kind::ALL {
            let nodes = site.patience.read(|| {
                let found = site.client.zoo.contents(&site.dir(kind))?.into_iter();
                let ids = found.filter_map(|(name, bytes)| Some((kind.id(name.parse().ok()?), bytes)));
                ids.map(|(id, bytes)| Ok((id, record::decode(&site.node(id), &bytes)?)))
                    .collect::<Result<Vec<_>, _>>()
            })?;
            chains.extend(nodes.into_iter().map(|(id, node)| Chain::new(tenure, id, node)));
        }
        in_parallel(chains.iter().filter(|chain| chain.is_open()).collect(), |chain| chain.recover())?;
        Ok(chains)
    }

    fn site(&self) -> &Site {
        &self.tenure.site
    }

    fn view(&self) -> Snapshot {
        self.view.lock().clone()
    }

    fn open_part(&self) -> Option<Part> {
        self.view.lock().node.parts.last().copied().filter(|part| part.end.is_none())
    }

    pub fn is_open(&self) -> bool {
        self.open_part().is_some()
    }

    /// The bytes that are confirmed.
    pub fn len(&self) -> u64 {
        self.view.lock().len()
    }

    /// When its open ledger was last written, unless that is going on now.
    pub fn idle_since(&self) -> Option<Instant> {
        self.pen.try_lock().filter(|pen| pen.writer.is_some())?.last_used
    }

    /// Stores a change to the node, in one transaction with `also`. The caller has the pen, or is alone.
    fn amend(&self, also: Option<Op>, change: impl FnOnce(&mut Node)) -> Result<()> {
        let mut node = Node::clone(&self.view.lock().node);
        change(&mut node);
        let set = Op::Set(self.site().node(self.id), encode(&node), None);
        self.tenure.commit(also.into_iter().chain([set]).collect())?;
        let mut view = self.view.lock();
        if node.parts.len() > view.node.parts.len() {
            view.tip = Mark::START;
        }
        view.node = Arc::new(node);
        Ok(())
    }

    fn end_part(&self, end: Mark) -> Result<()> {
        self.view.lock().tip = end;
        let close = |part: &mut Part| part.end = Some(part.start + end.length);
        self.amend(None, |node| node.parts.last_mut().into_iter().for_each(close))
    }

    fn recover(&self) -> Result<()> {
        let Some(part) = self.open_part() else { return Ok(()) };
        let (client, patience) = (&self.site().client, &self.site().patience);
        let (end, is_whole) = patience.write(|| match client.recover(part.ledger) {
            Err(Fault::Lost(_)) => Reader::salvage(client, part.ledger).map(|end| (end, false)),
            recovered => recovered.map(|end| (end, true)),
        })?;
        if is_whole {
            return self.end_part(end);
        }
        // Where it ends is not known. What can be read is followed by a byte that cannot, so that it
        // is damage and not a shorter segment. None of that is stored: the next claim tries again.
        let view = &mut *self.view.lock();
        view.tip = end;
        let parts = &mut Arc::make_mut(&mut view.node).parts;
        parts.last_mut().into_iter().for_each(|part| part.end = Some(part.start + end.length + 1));
        Ok(())
    }

    fn new_part(&self) -> Result<Writer> {
        let (site, quorums, name) = (self.site(), self.tenure.record().quorums, self.id.name());
        let labels = [("application", "bookiefs"), ("volume", &site.name), ("segment", &name)];
        let (writer, creation) = site.patience.write(|| Writer::create(&site.client, quorums, &labels))?;
        let part = Part { ledger: writer.id, start: self.len(), end: None };
        self.amend(Some(creation), |node| node.parts.push(part)).map(|()| writer)
    }

    /// Repeats `step` until it works. AutoRecovery fences ledgers too, so a fence alone is no
    /// takeover: the rest goes to a new ledger, and making that is what checks the claim.
    fn drive(&self, pen: &mut Pen, step: fn(&mut Writer) -> bookkeeper::Result<()>) -> Result<()> {
        while let Some(writer) = &mut pen.writer {
            let fenced = self.site().patience.write(|| match step(writer) {
                Err(Fault::Fenced) => Ok(true),
                outcome => outcome.map(|()| false),
            })?;
            self.view.lock().tip = writer.confirmed();
            if !fenced {
                break;
            }
            let recover = || self.tenure.renew().and_then(|()| self.site().client.recover(writer.id));
            // The recovery may have found more than was confirmed here, and followers may have seen that.
            let end = self.site().patience.write(recover)?.max(writer.confirmed());
            self.end_part(end)?;
            let mut successor = self.new_part()?;
            writer.after(end).for_each(|data| successor.push(data));
            pen.writer = Some(successor);
        }
        Ok(())
    }

    /// Closes the open ledger. A later append starts another.
    pub fn finish(&self) -> Result<()> {
        self.finish_with(&mut self.pen.lock())
    }

    fn finish_with(&self, pen: &mut Pen) -> Result<()> {
        self.drive(pen, |writer| writer.close().map(drop))?;
        pen.writer.take().map_or(Ok(()), |writer| self.end_part(writer.confirmed()))
    }

    /// Tells followers how far the ledger is confirmed, if nobody is writing. An error is left for the next write to meet.
    pub fn announce(&self) {
        if let Some(writer) = self.pen.try_lock().as_mut().and_then(|pen| pen.writer.as_mut()) {
            writer.announce();
            let _ = writer.poll();
        }
    }

    /// Returns once every byte is on its ack quorum.
    pub fn confirm(&self) -> Result<()> {
        self.drive(&mut self.pen.lock(), Writer::flush)?;
        self.tenure.check_lease()
    }

    pub fn keep(&self) -> Result<()> {
        let _alone = self.pen.lock();
        self.amend(None, |node| node.keep = true)
    }

    pub fn delete(&self) -> Result<()> {
        let (site, mut pen) = (self.site(), self.pen.lock());
        let node = self.view().node;
        let may_be_written = self.id.kind == Kind::Journal && self.inherited && self.tenure.is_young();
        let shelter = if node.keep { Some(SET_ASIDE) } else { may_be_written.then_some(FENCED) };
        let mut ops = vec![Op::Delete(site.node(self.id))];
        match shelter.zip(node.parts.first()) {
            Some((dir, first)) => {
                self.finish_with(&mut pen)?;
                let path = format!("{}/{dir}/{}-{}", site.path, self.id.name(), first.ledger);
                ops.push(Op::Create(path, encode(&*self.view().node)));
            }
            None => ops.extend(node.parts.iter().map(|part| site.client.deletion(part.ledger))),
        }
        pen.writer = None;
        self.tenure.commit(ops)
    }

    fn written(&self, pen: &Pen) -> u64 {
        let open = pen.writer.as_ref().zip(self.open_part());
        open.map_or_else(|| self.len(), |(writer, part)| part.start + writer.end().length)
    }

    /// The parts stay, if only to be deleted with the rest.
    fn cut_with(&self, pen: &mut Pen, size: u64) -> Result<()> {
        if size >= self.written(pen) {
            return Ok(());
        }
        self.finish_with(pen)?;
        let shorten =
            |part: &mut Part| (part.start, part.end) = (part.start.min(size), part.end.min(Some(size)));
        self.amend(None, |node| node.parts.iter_mut().for_each(shorten))
    }
}

impl Segment for Chain {
    fn location(&self) -> &Location {
        &self.location
    }

    fn size(&self) -> Result<u64> {
        self.view.lock().size()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.view().read_at(offset, buffer)
    }

    fn append_at(&self, offset: u64, parts: &[IoSlice]) -> Result<()> {
        let pen = &mut *self.pen.lock();
        self.cut_with(pen, offset)?;
        if offset > self.written(pen) {
            return Err(Error::io(Action::Write, &self.location, Errno::EINVAL));
        }
        if pen.writer.is_none() {
            pen.writer = Some(self.new_part()?);
        }
        pen.last_used = Some(Instant::now());
        for data in parts.iter().map(|part| &**part).collect::<Vec<_>>().concat().chunks(ENTRY) {
            pen.writer.iter_mut().for_each(|writer| writer.push(data));
            self.drive(pen, Writer::await_room)?;
        }
        Ok(())
    }

    fn fails_by_sector(&self) -> bool {
        false
    }

    /// Nobody can set space aside on a bookie.
    fn allocate(&self, _: u64) -> Result<()> {
        Ok(())
    }

    /// The size is stored along with the first part.
    fn prepare(&self, size: u64) -> Result<()> {
        let pen = &mut *self.pen.lock();
        self.cut_with(pen, 0)?;
        Arc::make_mut(&mut self.view.lock().node).allocated = size;
        Ok(())
    }

    fn cut(&self, size: u64) -> Result<()> {
        self.cut_with(&mut self.pen.lock(), size)
    }

    /// Followers can see all of it by the time that anything refers to it.
    fn sync(&self) -> Result<()> {
        let announce = |writer: &mut Writer| {
            writer.flush()?;
            writer.announce();
            writer.flush()
        };
        self.drive(&mut self.pen.lock(), announce)?;
        self.tenure.check_lease()
    }
}
