//! Finds, from the ends of the sources, where to start so as to meet the last lines of them all.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use anyhow::Result;
use memchr::memchr_iter;

use super::place::{Place, Places};
use super::source::Packing;
use super::{Query, Source};

/// The times of the latest lines that have been met.
struct Latest {
    times: BinaryHeap<Reverse<u64>>,
    count: usize,
}

impl Latest {
    fn has_room_for(&self, time: u64) -> bool {
        self.times.len() < self.count || self.times.peek().is_some_and(|Reverse(earliest)| time >= *earliest)
    }

    fn add(&mut self, time: u64) {
        self.times.push(Reverse(time));
        if self.times.len() > self.count {
            self.times.pop();
        }
    }
}

/// A place may be too early, and is never too late.
pub fn places(sources: &[Arc<Source>], query: &Query, count: usize) -> Places {
    let mut sources = sources.to_vec();
    sources.sort_by_key(|source| Reverse(*source.times().end()));
    let mut latest = Latest { times: BinaryHeap::new(), count };
    let mut places = Places::default();
    for source in sources {
        let mut place = Place::at_start(&source);
        if !source.may_have(&query.times) || !latest.has_room_for(*source.times().end()) {
            place.go_to_end();
        } else if source.packing == Packing::Plain {
            // Its track will meet the same error, and report it.
            place.done = go_back(&source, query, &mut latest).unwrap_or(0);
        }
        places.put(place);
    }
    places
}

/// Goes back block by block, until it meets a line that is not among the last.
fn go_back(source: &Source, query: &Query, latest: &mut Latest) -> Result<u64> {
    let bytes = source.locate(&query.times)?;
    let file = source.open()?;
    let mut end = bytes.end;
    let mut met = 0;
    while end > bytes.start
        && let Some(block) = file.block_before(end)?
    {
        let mut times = Vec::new();
        let mut offset = block.span.offset;
        for entry in block.entries() {
            if offset < end && query.times.contains(&entry.time) {
                times.extend(memchr_iter(b'\n', entry.data).map(|_| entry.time));
            }
            offset += entry.data.len() as u64;
        }
        end = block.span.offset;
        for time in times.into_iter().rev() {
            if met == latest.count || !latest.has_room_for(time) {
                return Ok(end);
            }
            latest.add(time);
            met += 1;
        }
    }
    Ok(0)
}
