//! Reads much of a ledger: the worker hands out compressed blocks, and the command's own threads expand them.

mod block_file;
pub mod pool;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

pub use self::block_file::{BlockFile, Content, Deleted, one_entry};
use self::pool::Pending;
use super::log::Log;
use super::stream::unexpected;
use crate::entry_log::Block;
use crate::fs::stream::bulk::{LARGEST_READ, SLACK};
use crate::fs::stream::protocol::{PathQuestion, Plan, Response};
use crate::ids::{EntryId, LedgerId, Time};

/// A piece of this size takes one read.
pub const LARGEST_PIECE: u32 = (LARGEST_READ - SLACK) as u32;

/// Where a ledger's entries of these times are, from the entry `from` on, and its first entry that is not confirmed.
pub fn locate(
    log: &Log,
    ledger: LedgerId,
    from: EntryId,
    since: Time,
    until: Time,
) -> Result<(Range<u64>, EntryId)> {
    match log.ask(PathQuestion::Locate { ledger, from, since, until })? {
        Response::Located { bytes, first_unconfirmed } => Ok((bytes, first_unconfirmed)),
        Response::Missing { .. } => Err(Deleted.into()),
        _ => Err(unexpected()),
    }
}

/// What the pool does with a block. It is also given the bytes of the piece, which may be only some of the block's.
type Work<T> = Arc<dyn Fn(Block, &Range<u64>) -> T + Send + Sync>;

/// Gives a plan's pieces in order, and has the pool work on the next ones meanwhile.
pub struct ReadAhead<T> {
    log: Arc<Log>,
    file: Arc<BlockFile>,
    /// Its bytes are those that the worker has not been asked about yet.
    plan: Plan,
    planned: VecDeque<Range<u64>>,
    started: VecDeque<Pending<Result<Vec<Content<T>>>>>,
    work: Work<T>,
}

impl<T: Send + 'static> ReadAhead<T> {
    pub fn new(log: Arc<Log>, file: BlockFile, plan: Plan, work: Work<T>) -> Result<ReadAhead<T>> {
        let mut reader = ReadAhead {
            log,
            file: Arc::new(file),
            plan,
            planned: VecDeque::new(),
            started: VecDeque::new(),
            work,
        };
        reader.start_pieces(2)?;
        Ok(reader)
    }

    /// The next piece, while `depth` more are under way. It is empty after the last.
    pub fn next(&mut self, depth: usize) -> Result<Vec<Content<T>>> {
        self.start_pieces(depth + 1)?;
        self.started.pop_front().map_or(Ok(Vec::new()), Pending::wait)
    }

    pub fn is_done(&self) -> bool {
        self.started.is_empty() && self.planned.is_empty() && self.plan.bytes.is_empty()
    }

    fn start_pieces(&mut self, count: usize) -> Result<()> {
        while self.started.len() < count
            && let Some(piece) = self.next_in_plan()?
        {
            let (file, work) = (self.file.clone(), self.work.clone());
            self.started.push_back(pool::start(move || {
                let mut results = Vec::new();
                file.read(piece.clone(), |content| results.push(content.map(|block| work(block, &piece))))?;
                Ok(results)
            }));
        }
        Ok(())
    }

    fn next_in_plan(&mut self) -> Result<Option<Range<u64>>> {
        while self.planned.is_empty() && !self.plan.bytes.is_empty() {
            match self.log.ask(PathQuestion::Plan(self.plan.clone()))? {
                Response::Pieces { pieces, reached } if reached > self.plan.bytes.start => {
                    self.planned = pieces.into();
                    self.plan.bytes.start = reached;
                }
                Response::Missing { .. } => return Err(Deleted.into()),
                _ => return Err(unexpected()),
            }
        }
        Ok(self.planned.pop_front())
    }
}
