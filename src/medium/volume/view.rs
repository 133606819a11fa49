//! Reading a segment, as far as it was confirmed at one moment.

use std::io::IoSlice;
use std::sync::Arc;

use nix::errno::Errno;

use super::client::VolumeClient;
use super::record::{self, Node, Part};
use crate::bookkeeper::{self, EntryEnd, LedgerReader, Owner};
use crate::error::{Action, Error, Location, Result};
use crate::medium::{Segment, SegmentId};

#[derive(Clone)]
pub struct SegmentView {
    client: Arc<VolumeClient>,
    owner: Arc<Owner>,
    id: SegmentId,
    location: Location,
    pub node: Arc<Node>,
    /// How far the last part's ledger is confirmed. If that is closed, this may be left at the start.
    pub confirmed: EntryEnd,
}

impl SegmentView {
    pub fn new(
        client: &Arc<VolumeClient>,
        owner: &Arc<Owner>,
        id: SegmentId,
        node: Node,
        confirmed: EntryEnd,
    ) -> SegmentView {
        SegmentView {
            client: client.clone(),
            owner: owner.clone(),
            id,
            location: client.location_of(id),
            node: Arc::new(node),
            confirmed,
        }
    }

    /// The segment as the cluster has it now. A follower sees what comes later by asking again.
    pub fn latest(client: &Arc<VolumeClient>, owner: &Arc<Owner>, id: SegmentId) -> Result<SegmentView> {
        let path = client.node(id);
        let found = client.retry.read(|| {
            let Some((bytes, _)) = client.cluster.zk.get(&path)? else { return Ok(None) };
            let node: Node = record::decode(&path, &bytes)?;
            let confirmed = match node.open_part() {
                Some(part) => LedgerReader::open(&client.cluster, part.ledger, Some(owner))?.end()?,
                None => EntryEnd::START,
            };
            Ok(Some(SegmentView::new(client, owner, id, node, confirmed)))
        })?;
        found.ok_or_else(|| Error::Deleted(client.location_of(id)))
    }

    fn end_of(&self, part: &Part) -> u64 {
        part.end.unwrap_or(part.start + self.confirmed.length)
    }

    pub fn len(&self) -> u64 {
        self.node.parts.last().map_or(0, |part| self.end_of(part))
    }

    /// Fills `buffer` from one of the parts. `offset` counts from the start of its ledger.
    fn read_part(&self, position: usize, offset: u64, buffer: &mut [u8]) -> bookkeeper::Result<()> {
        let ledger = self.node.parts[position].ledger;
        let reader = LedgerReader::open(&self.client.cluster, ledger, Some(&self.owner))?;
        let is_last = position + 1 == self.node.parts.len();
        if is_last && self.confirmed != EntryEnd::START {
            return reader.read(self.confirmed, offset, buffer);
        }
        let mut end = reader.end()?;
        if end.length < offset + buffer.len() as u64 {
            // Its recovery failed, so the ledger itself does not say how far it goes.
            end = LedgerReader::salvage(&self.client.cluster, ledger, &self.owner)?;
        }
        reader.read(end, offset, buffer)
    }

    /// Entries that are gone are no damage if the volume's holder has deleted their segment.
    fn classify(&self, error: Error) -> Error {
        let Error::Damaged { damage, .. } = error else { return error };
        if let Some(superseded @ Error::Superseded(_)) = self.client.retry.stop_reason() {
            return superseded.clone();
        }
        match self.client.cluster.zk.get(&self.client.node(self.id)) {
            Ok(None) => Error::Deleted(self.location.clone()),
            _ => Error::damaged(&self.location, damage),
        }
    }

    fn read_only<T>(&self) -> Result<T> {
        Err(Error::io(Action::Write, &self.location, Errno::EROFS))
    }
}

impl Segment for SegmentView {
    fn location(&self) -> &Location {
        &self.location
    }

    fn size(&self) -> Result<u64> {
        Ok(self.len().max(self.node.allocated))
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let end = self.len().clamp(offset, offset + buffer.len() as u64);
        for (position, part) in self.node.parts.iter().enumerate() {
            let from = offset.max(part.start);
            let to = end.min(self.end_of(part));
            if from < to {
                let piece = &mut buffer[(from - offset) as usize..(to - offset) as usize];
                let read = self.client.retry.read(|| self.read_part(position, from - part.start, piece));
                read.map_err(|error| self.classify(error))?;
            }
        }
        Ok((end - offset) as usize)
    }

    fn append_at(&self, _: u64, _: &[IoSlice]) -> Result<()> {
        self.read_only()
    }

    fn allocate(&self, _: u64) -> Result<()> {
        self.read_only()
    }

    fn cut(&self, _: u64) -> Result<()> {
        self.read_only()
    }

    fn sync(&self) -> Result<()> {
        self.read_only()
    }
}
