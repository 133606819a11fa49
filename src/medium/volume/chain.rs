//! Writing a segment: a chain of ledgers, of which the last may be open.

use std::io::IoSlice;
use std::sync::Arc;
use std::time::Instant;

use nix::errno::Errno;
use parking_lot::Mutex;

use super::client::VolumeClient;
use super::error::Unusable;
use super::lease::Lease;
use super::parallel;
use super::record::{self, FENCED, Node, Part, SET_ASIDE, encode};
use super::view::SegmentView;
use crate::bookkeeper::{self, ClusterError, EntryEnd, LedgerReader, Op, Packing, Writer};
use crate::error::{Action, Error, Location, Result};
use crate::format::COMPRESSED_JOURNAL;
use crate::medium::{Kind, Segment, SegmentId};

/// The most that goes in one entry. A read fetches whole entries, so this is about a block.
const ENTRY_SIZE: usize = 64 << 10;
/// The same for a journal that is compressed. That is read in larger pieces, and a bookie's work goes by entries.
const PACKED_ENTRY_SIZE: usize = 256 << 10;

pub struct Chain {
    pub id: SegmentId,
    location: Location,
    lease: Arc<Lease>,
    /// It had ledgers before this lease, to which an earlier holder may still be sending entries.
    is_inherited: bool,
    /// Whoever changes the segment holds this lock, also while waiting for the cluster. It comes before `view`.
    open_ledger: Mutex<Option<OpenLedger>>,
    /// Readers take only this lock, so they never wait for a writer.
    view: Mutex<SegmentView>,
}

/// The ledger of the last part, while this process writes it.
struct OpenLedger {
    writer: Writer,
    last_append: Instant,
}

impl Chain {
    fn new(lease: &Arc<Lease>, id: SegmentId, node: Node) -> Arc<Chain> {
        Arc::new(Chain {
            id,
            location: lease.client.location_of(id),
            lease: lease.clone(),
            is_inherited: !node.parts.is_empty(),
            open_ledger: Mutex::new(None),
            view: Mutex::new(SegmentView::new(&lease.client, &lease.owner, id, node, EntryEnd::START)),
        })
    }

    pub fn create(lease: &Arc<Lease>, id: SegmentId) -> Result<Arc<Chain>> {
        lease.commit(vec![Op::Create(lease.client.node(id), encode(&Node::default()))])?;
        Ok(Chain::new(lease, id, Node::default()))
    }

    /// Returns every segment, each with its last ledger fenced and closed.
    pub fn recover_all(lease: &Arc<Lease>) -> Result<Vec<Arc<Chain>>> {
        let client = &lease.client;
        let mut chains = Vec::new();
        for kind in Kind::ALL {
            for (name, bytes) in client.retry.read(|| client.cluster.zk.contents(&client.dir(kind)))? {
                let Ok(number) = name.parse() else { continue };
                let id = kind.id(number);
                let node =
                    record::decode(&client.node(id), &bytes).map_err(|cause| client.retry.to_error(cause))?;
                chains.push(Chain::new(lease, id, node));
            }
        }
        let open: Vec<_> = chains.iter().filter(|chain| chain.is_open()).collect();
        parallel::try_for_each(&open, |chain| chain.recover())?;
        Ok(chains)
    }

    fn client(&self) -> &VolumeClient {
        &self.lease.client
    }

    fn node(&self) -> Arc<Node> {
        self.view.lock().node.clone()
    }

    fn open_part(&self) -> Option<Part> {
        self.view.lock().node.open_part()
    }

    pub fn is_open(&self) -> bool {
        self.open_part().is_some()
    }

    pub fn confirmed_len(&self) -> u64 {
        self.view.lock().len()
    }

    /// The length with the bytes that are not confirmed yet.
    fn written_len(&self, open: &Option<OpenLedger>) -> u64 {
        match (open, self.open_part()) {
            (Some(open), Some(part)) => part.start + open.writer.end().length,
            _ => self.confirmed_len(),
        }
    }

    /// When its open ledger was last written, unless that is going on now.
    pub fn idle_since(&self) -> Option<Instant> {
        Some(self.open_ledger.try_lock()?.as_ref()?.last_append)
    }

    /// Stores a change to the node, in one transaction with `ops`. The caller has locked `open_ledger`,
    /// or has not shared the chain yet.
    fn update_node(&self, mut ops: Vec<Op>, change: impl FnOnce(&mut Node)) -> Result<()> {
        let mut node = Node::clone(&self.node());
        change(&mut node);
        ops.push(Op::Set(self.client().node(self.id), encode(&node), None));
        self.lease.commit(ops)?;
        let mut view = self.view.lock();
        if node.parts.len() > view.node.parts.len() {
            view.confirmed = EntryEnd::START;
        }
        view.node = Arc::new(node);
        Ok(())
    }

    /// How a new ledger holds its data. The blocks of an entry log are compressed already.
    fn packing(&self) -> Packing {
        let compresses = self.id.kind == Kind::Journal && self.lease.has_feature(&COMPRESSED_JOURNAL);
        if compresses { Packing::Zstd } else { Packing::Plain }
    }

    /// Adds a part with a new ledger, and returns the writer of that.
    fn begin_part(&self) -> Result<Writer> {
        let client = self.client();
        let name = self.id.name();
        let (writer, creation) = client.retry.write(|| {
            Writer::create(&client.cluster, self.lease.quorums(), &self.lease.owner, &name, self.packing())
        })?;
        let part = Part { ledger: writer.id, start: self.confirmed_len(), end: None };
        self.update_node(vec![creation], |node| node.parts.push(part))?;
        Ok(writer)
    }

    fn end_part(&self, end: EntryEnd) -> Result<()> {
        self.view.lock().confirmed = end;
        self.update_node(Vec::new(), |node| node.end_last_part(end.length))
    }

    fn recover(&self) -> Result<()> {
        let Some(part) = self.open_part() else { return Ok(()) };
        let cluster = &self.client().cluster;
        let owner = &self.lease.owner;
        let (end, is_whole) = self.client().retry.write(|| match cluster.recover(part.ledger, owner) {
            Err(ClusterError::Lost(_)) => Ok((LedgerReader::salvage(cluster, part.ledger, owner)?, false)),
            recovered => Ok((recovered?, true)),
        })?;
        if is_whole {
            return self.end_part(end);
        }
        // Where it ends is not known. What can be read is followed by a byte that cannot, so that it
        // is damage and not a shorter segment. None of that is stored: the next claim tries again.
        let mut view = self.view.lock();
        view.confirmed = end;
        Arc::make_mut(&mut view.node).end_last_part(end.length + 1);
        Ok(())
    }

    /// Repeats `step` until it works, on a new ledger if this one has been fenced.
    fn run_step(&self, writer: &mut Writer, step: fn(&mut Writer) -> bookkeeper::Result<()>) -> Result<()> {
        loop {
            let is_fenced = self.client().retry.write(|| {
                self.lease.renew_if_expired()?;
                match step(writer) {
                    Ok(()) => Ok(false),
                    Err(ClusterError::Fenced) => Ok(true),
                    Err(other) => Err(other),
                }
            })?;
            self.view.lock().confirmed = writer.confirmed();
            if !is_fenced {
                return Ok(());
            }
            *writer = self.replace_fenced(writer)?;
        }
    }

    /// AutoRecovery fences ledgers too, so a fence alone is no takeover: the rest goes to a new
    /// ledger, and making that is what checks the claim.
    fn replace_fenced(&self, fenced: &Writer) -> Result<Writer> {
        let recovered = self.client().retry.write(|| {
            self.lease.renew()?;
            self.client().cluster.recover(fenced.id, &self.lease.owner)
        })?;
        // The recovery may have found more than was confirmed here, and followers may have seen that.
        let end = recovered.max(fenced.confirmed());
        self.end_part(end)?;
        let mut successor = self.begin_part()?;
        for data in fenced.pending_after(end) {
            successor.push(data.clone());
        }
        Ok(successor)
    }

    /// Runs a step that confirms every byte, and fails if the lease no longer lets anyone be told so.
    fn confirm_with(&self, step: fn(&mut Writer) -> bookkeeper::Result<()>) -> Result<()> {
        if let Some(open) = &mut *self.open_ledger.lock() {
            self.run_step(&mut open.writer, step)?;
        }
        self.lease.check()
    }

    /// Returns once every byte is on its ack quorum.
    pub fn confirm(&self) -> Result<()> {
        self.confirm_with(Writer::flush)
    }

    /// Tells followers how far the ledger is confirmed, if nobody is writing.
    pub fn announce(&self) {
        if let Some(mut guard) = self.open_ledger.try_lock()
            && let Some(open) = &mut *guard
        {
            open.writer.announce();
            // An error is left for the next write to meet.
            let _ = open.writer.poll();
        }
    }

    /// Stops all writes if the open ledger has been deleted, or has become someone else's. Bookies take
    /// entries for such a ledger all the same.
    pub fn check_open_ledger(&self) {
        let Some(part) = self.open_part() else { return };
        let client = self.client();
        let Err(cause @ ClusterError::Lost(_)) = client.cluster.check_owner(part.ledger, &self.lease.owner)
        else {
            return;
        };
        // This process may have deleted it meanwhile, or a later holder, which renewing then reports.
        let is_still_open =
            self.open_ledger.lock().as_ref().is_some_and(|open| open.writer.id == part.ledger);
        if is_still_open && self.lease.renew().is_ok() {
            client.retry.stop_writes(Unusable::OpenLedgerLost { url: client.url.clone(), cause }.into());
        }
    }

    /// Closes the open ledger. A later append starts another.
    pub fn close_ledger(&self) -> Result<()> {
        self.close_locked(&mut self.open_ledger.lock())
    }

    fn close_locked(&self, open: &mut Option<OpenLedger>) -> Result<()> {
        let Some(OpenLedger { writer, .. }) = open else { return Ok(()) };
        self.run_step(writer, |writer| writer.close().map(drop))?;
        let end = writer.confirmed();
        *open = None;
        self.end_part(end)
    }

    /// Has the ledgers outlive the segment's deletion.
    pub fn keep_ledgers(&self) -> Result<()> {
        let _writing = self.open_ledger.lock();
        self.update_node(Vec::new(), |node| node.keep = true)
    }

    pub fn delete(&self) -> Result<()> {
        let client = self.client();
        let mut open = self.open_ledger.lock();
        let node = self.node();
        let mut ops = vec![Op::Delete(client.node(self.id))];
        if let Some(dir) = self.dir_after_deletion(&node)
            && let Some(first) = node.parts.first()
        {
            self.close_locked(&mut open)?;
            let path = format!("{}/{}-{}", client.child(dir), self.id.name(), first.ledger);
            ops.push(Op::Create(path, encode(&*self.node())));
        } else {
            ops.extend(self.lease.ledger_deletions(&node)?);
        }
        *open = None;
        self.lease.commit(ops)
    }

    /// Where the node goes if its ledgers must stay.
    fn dir_after_deletion(&self, node: &Node) -> Option<&'static str> {
        if node.keep {
            Some(SET_ASIDE)
        } else if self.id.kind == Kind::Journal && self.is_inherited && self.lease.may_overlap_previous() {
            Some(FENCED)
        } else {
            None
        }
    }

    /// The parts stay, if only to be deleted with the rest.
    fn cut_locked(&self, open: &mut Option<OpenLedger>, size: u64) -> Result<()> {
        if size >= self.written_len(open) {
            return Ok(());
        }
        self.close_locked(open)?;
        self.update_node(Vec::new(), |node| {
            for part in &mut node.parts {
                part.start = part.start.min(size);
                part.end = part.end.map(|end| end.min(size));
            }
        })
    }
}

/// Divides `parts` into pieces of `size` bytes, but for the last, without copying them.
fn split_into_entries<'a>(parts: &'a [IoSlice], size: usize) -> Vec<Vec<&'a [u8]>> {
    let mut entries = Vec::new();
    let mut entry = Vec::new();
    let mut room = size;
    for part in parts {
        let mut rest: &[u8] = part;
        while !rest.is_empty() {
            let (piece, after) = rest.split_at(room.min(rest.len()));
            entry.push(piece);
            room -= piece.len();
            rest = after;
            if room == 0 {
                entries.push(std::mem::take(&mut entry));
                room = size;
            }
        }
    }
    if !entry.is_empty() {
        entries.push(entry);
    }
    entries
}

impl Segment for Chain {
    fn location(&self) -> &Location {
        &self.location
    }

    fn size(&self) -> Result<u64> {
        self.view.lock().size()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let view = self.view.lock().clone();
        view.read_at(offset, buffer)
    }

    fn append_at(&self, offset: u64, parts: &[IoSlice]) -> Result<()> {
        let mut guard = self.open_ledger.lock();
        self.cut_locked(&mut guard, offset)?;
        if offset > self.written_len(&guard) {
            return Err(Error::io(Action::Write, &self.location, Errno::EINVAL));
        }
        let is_bulk = parts.iter().map(|part| part.len()).sum::<usize>() > ENTRY_SIZE;
        if is_bulk && guard.as_ref().is_some_and(|open| open.writer.packing() != self.packing()) {
            // The ledger was begun before the volume listed the feature.
            self.close_locked(&mut guard)?;
        }
        let writer = match guard.take() {
            Some(open) => open.writer,
            None => self.begin_part()?,
        };
        let open = guard.insert(OpenLedger { writer, last_append: Instant::now() });
        let entry_size = match open.writer.packing() {
            Packing::Plain => ENTRY_SIZE,
            Packing::Zstd => PACKED_ENTRY_SIZE,
        };
        for entry in split_into_entries(parts, entry_size) {
            open.writer.push(entry.concat().into());
            self.run_step(&mut open.writer, Writer::await_room)?;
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
        let mut open = self.open_ledger.lock();
        self.cut_locked(&mut open, 0)?;
        Arc::make_mut(&mut self.view.lock().node).allocated = size;
        Ok(())
    }

    fn cut(&self, size: u64) -> Result<()> {
        self.cut_locked(&mut self.open_ledger.lock(), size)
    }

    /// Followers can see all of it by the time that anything refers to it.
    fn sync(&self) -> Result<()> {
        self.confirm_with(|writer| {
            writer.flush()?;
            writer.announce();
            writer.flush()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_full_whatever_the_parts_that_they_are_made_of() {
        let split = |parts: &[&str]| -> Vec<String> {
            let parts: Vec<_> = parts.iter().map(|part| IoSlice::new(part.as_bytes())).collect();
            split_into_entries(&parts, 4)
                .iter()
                .map(|entry| String::from_utf8(entry.concat()).unwrap())
                .collect()
        };
        assert_eq!(split(&["a", "", "bcdefghij", "k"]), ["abcd", "efgh", "ijk"]);
        assert_eq!(split(&["ab", "cd", "efgh"]), ["abcd", "efgh"]);
        assert_eq!(split(&[""]), [""; 0]);
    }
}
