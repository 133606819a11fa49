//! Spare entry logs, allocated ahead, so that compaction and replay can write on a full disk.
//!
//! A spare is used where it lies and replaced by recycling. Space that was released first would go
//! to whichever program is filling the disk.

use std::sync::Arc;

use super::Space;
use crate::config::Sizes;
use crate::error::{Error, Result};
use crate::medium::{DirId, Kind, Medium, Segment, SegmentId};

#[derive(Clone, Copy, PartialEq)]
pub enum Spender {
    /// Leaves the last spare, without which deleting a ledger could free nothing.
    Checkpoint,
    /// May take the last spare, if its largest victim, of `returns` bytes, can become the next one.
    Compaction { returns: u64 },
}

pub struct Reserve {
    spares: Vec<SegmentId>,
    /// A spare may be short of its size: other settings made it, or it was a log on a full disk.
    may_be_small: bool,
    sizes: Sizes,
}

impl Reserve {
    pub fn open(medium: &dyn Medium, sizes: Sizes) -> Result<Reserve> {
        Ok(Reserve { spares: medium.list_of(Kind::SpareLog)?, may_be_small: true, sizes })
    }

    pub fn count(&self, dir: DirId) -> u64 {
        self.spares.iter().filter(|spare| spare.dir == dir).count() as u64
    }

    pub fn bytes(&self) -> u64 {
        self.spares.len() as u64 * self.sizes.spare_log()
    }

    /// Whether a file of this size is large enough to be a spare.
    fn would_serve(&self, size: u64) -> bool {
        size >= self.sizes.entry_log * 7 / 8
    }

    fn unused_id(&self, dir: DirId) -> SegmentId {
        let highest = self.spares.iter().map(|spare| spare.number).max();
        SegmentId { kind: Kind::SpareLog, number: highest.map_or(0, |highest| highest + 1), dir }
    }

    /// Whether a new log in `dir` would come out of the reserve.
    fn is_needed(&self, space: &Space, dir: DirId) -> bool {
        space.dir(dir).available() < self.sizes.spare_log()
    }

    /// Makes a new entry log: from a spare if its disk is too full to hold one.
    pub fn new_log(
        &mut self,
        medium: &dyn Medium,
        space: &Space,
        id: SegmentId,
        spender: Spender,
    ) -> Result<Arc<dyn Segment>> {
        let spares_to_keep = match spender {
            Spender::Compaction { returns } if self.would_serve(returns) => 0,
            Spender::Compaction { .. } | Spender::Checkpoint => 1,
        };
        let spendable = self.count(id.dir) > spares_to_keep;
        match self.spares.iter().position(|spare| spare.dir == id.dir) {
            Some(position) if spendable && self.is_needed(space, id.dir) => {
                let spare = self.spares.remove(position);
                medium.recycle(spare, id)
            }
            _ => medium.create(id),
        }
    }

    /// Gets rid of an entry log that the catalog does not list. It becomes a spare if one is lacking.
    pub fn discard(&mut self, medium: &dyn Medium, log: SegmentId) -> Result<()> {
        // A small file would only pass for a spare, unless the disk lets it grow.
        let is_fit = |file: Arc<dyn Segment>| {
            file.allocate(self.sizes.spare_log()).is_ok()
                || file.size().is_ok_and(|size| self.would_serve(size))
        };
        let spare = self.unused_id(log.dir);
        if self.count(log.dir) < self.sizes.spare_logs
            && medium.open(log).is_ok_and(is_fit)
            && medium.recycle(log, spare).is_ok()
        {
            self.spares.push(spare);
            self.may_be_small = true;
            return Ok(());
        }
        medium.delete(log).or_else(Error::unless_not_found)
    }

    /// Renames a spare to `id`, in the same directory. Returns false if there is none to spend.
    pub fn hand_over(&mut self, medium: &dyn Medium, id: SegmentId) -> Result<bool> {
        let Some(position) = self.spares.iter().position(|spare| spare.dir == id.dir) else {
            return Ok(false);
        };
        medium.recycle(self.spares[position], id)?;
        self.spares.remove(position);
        Ok(true)
    }

    /// Deletes a spare in `dir`. Returns false if it has none.
    pub fn release(&mut self, medium: &dyn Medium, dir: DirId) -> Result<bool> {
        let Some(position) = self.spares.iter().rposition(|spare| spare.dir == dir) else { return Ok(false) };
        medium.delete(self.spares.remove(position))?;
        Ok(true)
    }

    /// Brings each directory's spares to their number, as far as there is room below the threshold.
    pub fn refill(&mut self, medium: &dyn Medium, space: &mut Space) -> Result<()> {
        let size = self.sizes.spare_log();
        let has_room = |space: &Space, dir: DirId| {
            space.dir(dir).takes_appends() && space.dir(dir).device_room(&space.settings) >= 2 * size
        };
        if self.may_be_small && self.spares.iter().all(|spare| has_room(space, spare.dir)) {
            for spare in &self.spares {
                medium.open(*spare)?.allocate(size)?;
            }
            self.may_be_small = false;
        }
        for dir in space.ledger_dirs().map(|dir| dir.reading.id).collect::<Vec<_>>() {
            while self.count(dir) > self.sizes.spare_logs {
                self.release(medium, dir)?;
            }
            while self.count(dir) < self.sizes.spare_logs && has_room(space, dir) {
                let id = self.unused_id(dir);
                if let Err(error) = medium.create(id)?.allocate(size) {
                    medium.delete(id)?;
                    return Err(error);
                }
                self.spares.push(id);
                space.consume(dir, size);
            }
        }
        Ok(())
    }
}
