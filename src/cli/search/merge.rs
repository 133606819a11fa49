//! Lets the tracks take turns, by the time of their next line.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use anyhow::Result;

use super::track::Track;
use super::{Console, Sink};
use crate::cli::bulk::pool;

/// A track is started only shortly before its first turn, so years of rotated files take no more memory than one.
pub fn merge(
    tracks: &mut [Track],
    piece_size: u32,
    sink: &mut impl Sink,
    console: &mut Console,
) -> Result<()> {
    tracks.sort_by_key(Track::turn);
    let jobs = pool::enough_jobs();
    // The tracks before `queued` are in `turns` or have ended, and those before `started` are being read.
    let mut queued = 0;
    let mut started = 0;
    let mut turns = BinaryHeap::new();
    loop {
        while let Some(track) = tracks.get(queued)
            && turns.peek().is_none_or(|Reverse((next, _))| track.turn() < *next)
        {
            turns.push(Reverse((track.turn(), queued)));
            queued += 1;
        }
        while started < tracks.len().min(queued + jobs) {
            tracks[started].start(piece_size, sink);
            started += 1;
        }
        let depth = jobs.div_ceil(turns.len().max(1));
        let Some(mut next) = turns.peek_mut() else { return Ok(()) };
        let Reverse((_, index)) = *next;
        if tracks[index].step(depth, sink, console)? {
            *next = Reverse((tracks[index].turn(), index));
        } else {
            PeekMut::pop(next);
        }
        console.keep_up(|| {
            tracks.iter().map(Track::progress).fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1))
        })?;
    }
}
