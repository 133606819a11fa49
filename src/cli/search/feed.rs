//! Has the pool scan one source, ahead of its track.

use std::sync::Arc;

use anyhow::Result;
use memchr::memrchr;

use super::joiner::LONGEST_LINE;
use super::scan::{Excerpt, scan};
use super::source::Packing;
use super::unpack::{Unpacked, Unpacker};
use super::{Query, Source};
use crate::cli::bulk::pool::{self, Pending};
use crate::cli::bulk::{BlockFile, Content, ReadAhead};
use crate::fs::stream::protocol::Plan;

pub enum Feed {
    Opening(Pending<Result<Rest>>),
    Blocks { reader: Box<ReadAhead<Excerpt>>, end: u64 },
    Unpacking { job: Pending<Unpacked>, query: Arc<Query> },
}

/// What comes after a piece.
pub enum Rest {
    More(Feed),
    /// All that is wanted of a ledger before this offset has been given.
    Reached(u64),
    /// The source has no bytes of the times that are wanted.
    Nothing,
    /// A compressed file has been unpacked to its end.
    EndOfText,
    Failed(anyhow::Error),
}

impl Feed {
    /// It is for the lines that end after the offset `done` of the text. The track's joiner has the bytes before `held`.
    pub fn open(source: Arc<Source>, query: Arc<Query>, done: u64, held: u64, piece_size: u32) -> Feed {
        Feed::Opening(pool::start(move || {
            if source.packing != Packing::Plain {
                return Ok(unpack(Unpacker::open(&source, done)?, query));
            }
            if done >= source.extent.size {
                return Ok(Rest::Reached(done));
            }
            let mut bytes = source.locate(&query.times)?;
            bytes.start = bytes.start.max(done);
            if bytes.is_empty() {
                return Ok(Rest::Nothing);
            }
            let file = source.open()?;
            bytes.start = start_of_line(&file, bytes.start, held)?;
            let end = bytes.end;
            let plan = Plan {
                ledger: source.extent.id,
                bytes,
                piece_size,
                sieve: query.matcher.as_ref().map(|matcher| matcher.sieve.clone()).unwrap_or_default(),
                context: query.before.max(query.after).try_into().unwrap_or(u32::MAX),
            };
            let work = Arc::new(move |block, piece: &_| scan(&block, piece, &query));
            Ok(Rest::More(Feed::Blocks {
                reader: Box::new(ReadAhead::new(source.log.clone(), file, plan, work)?),
                end,
            }))
        }))
    }

    /// Waits for the next piece, while `depth` more are under way.
    pub fn next(self, depth: usize) -> (Vec<Content<Excerpt>>, Rest) {
        match self {
            Feed::Opening(job) => (Vec::new(), job.wait().unwrap_or_else(Rest::Failed)),
            Feed::Blocks { mut reader, end } => match reader.next(depth) {
                Ok(piece) if reader.is_done() => (piece, Rest::Reached(end)),
                Ok(piece) => (piece, Rest::More(Feed::Blocks { reader, end })),
                Err(error) => (Vec::new(), Rest::Failed(error)),
            },
            Feed::Unpacking { job, query } => {
                let Unpacked { excerpts, rest } = job.wait();
                let rest = match rest {
                    Ok(Some(unpacker)) => unpack(unpacker, query),
                    Ok(None) => Rest::EndOfText,
                    Err(error) => Rest::Failed(error),
                };
                (excerpts.into_iter().map(Content::Data).collect(), rest)
            }
        }
    }
}

fn unpack(unpacker: Unpacker, query: Arc<Query>) -> Rest {
    let for_job = query.clone();
    Rest::More(Feed::Unpacking { job: pool::start(move || unpacker.scan_some(&for_job)), query })
}

/// Goes back from `offset` to where its line begins, but not before `limit`, nor across a gap or damage.
fn start_of_line(file: &BlockFile, mut offset: u64, limit: u64) -> Result<u64> {
    let limit = limit.max(offset.saturating_sub(LONGEST_LINE));
    while offset > limit
        && let Some(block) = file.block_before(offset)?
    {
        let newline = memrchr(b'\n', &block.data[..(offset - block.span.offset) as usize]);
        offset = limit.max(block.span.offset + newline.map_or(0, |at| at as u64 + 1));
        if newline.is_some() {
            break;
        }
    }
    Ok(offset)
}
