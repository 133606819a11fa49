//! Reading a segment, as far as it was confirmed at one moment.

use std::io::IoSlice;
use std::sync::Arc;

use nix::errno::Errno;

use super::record::{self, Node, Part};
use super::site::Site;
use crate::bookkeeper::{Mark, Reader};
use crate::error::{Action, Error, Location, Result};
use crate::medium::{Segment, SegmentId};

#[derive(Clone)]
pub struct Snapshot {
    pub site: Arc<Site>,
    pub id: SegmentId,
    pub location: Location,
    pub node: Arc<Node>,
    /// How far the last part's ledger is confirmed. If that is closed, this may be left at the start.
    pub tip: Mark,
}

impl Snapshot {
    /// For a follower, which sees what comes later by taking another.
    pub fn take(site: &Arc<Site>, id: SegmentId) -> Result<Snapshot> {
        let (path, location) = (site.node(id), site.location_of(id));
        let found = site.patience.read(|| {
            let Some((bytes, _)) = site.client.zoo.get(&path)? else { return Ok(None) };
            let node: Node = record::decode(&path, &bytes)?;
            let open = node.parts.last().filter(|part| part.end.is_none());
            let tip = open.map_or(Ok(Mark::START), |part| Reader::open(&site.client, part.ledger)?.end())?;
            Ok(Some((Arc::new(node), tip)))
        })?;
        let (node, tip) = found.ok_or_else(|| Error::Deleted(location.clone()))?;
        Ok(Snapshot { site: site.clone(), id, location, node, tip })
    }

    fn end_of(&self, part: &Part) -> u64 {
        part.end.unwrap_or(part.start + self.tip.length)
    }

    pub fn len(&self) -> u64 {
        self.node.parts.last().map_or(0, |part| self.end_of(part))
    }

    fn is_deleted(&self) -> bool {
        self.site.client.zoo.get(&self.site.node(self.id)).is_ok_and(|node| node.is_none())
    }

    fn read_only<T>(&self) -> Result<T> {
        Err(Error::io(Action::Write, &self.location, Errno::EROFS))
    }
}

impl Segment for Snapshot {
    fn location(&self) -> &Location {
        &self.location
    }

    fn size(&self) -> Result<u64> {
        Ok(self.len().max(self.node.allocated))
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let end = self.len().clamp(offset, offset + buffer.len() as u64);
        for (position, part) in self.node.parts.iter().enumerate() {
            let (from, to) = (offset.max(part.start), end.min(self.end_of(part)));
            if from >= to {
                continue;
            }
            let read = self.site.patience.read(|| {
                let reader = Reader::open(&self.site.client, part.ledger)?;
                let has_tip = position + 1 == self.node.parts.len() && self.tip != Mark::START;
                let mut tip = if has_tip { self.tip } else { reader.end()? };
                if !has_tip && tip.length < to - part.start {
                    // Its recovery failed, so the ledger itself does not say how far it goes.
                    tip = Reader::salvage(&self.site.client, part.ledger)?;
                }
                reader.read(
                    tip,
                    from - part.start,
                    &mut buffer[(from - offset) as usize..(to - offset) as usize],
                )
            });
            read.map_err(|error| match (error, self.site.patience.ending()) {
                // The new holder deletes the ledgers that it is done with.
                (Error::Damaged { .. }, Some(ending @ Error::Superseded(_))) => ending.clone(),
                (Error::Damaged { .. }, _) if self.is_deleted() => Error::Deleted(self.location.clone()),
                (Error::Damaged { damage, .. }, _) => Error::damaged(&self.location, damage),
                (other, _) => other,
            })?;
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
