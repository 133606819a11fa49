//! Picks from one block what a search needs of it. It knows nothing of other blocks, so any thread can do it.

use std::ops::Range;

use memchr::{memchr, memchr_iter, memrchr};

use super::{Line, Query};
use crate::entry_log::Block;

pub struct Excerpt {
    /// What it was picked from.
    pub bytes: Range<u64>,
    /// The end of a line that may have begun before, and its time. It is empty if no line ends here.
    pub head: Vec<u8>,
    pub head_time: u64,
    /// Those that are selected, and those that may turn out to be context.
    pub lines: Vec<Line>,
    /// The start of a line that has not ended.
    pub tail: Vec<u8>,
    /// When the last byte was written.
    pub last_time: u64,
}

impl Excerpt {
    /// About what it takes in memory.
    pub fn weight(&self) -> usize {
        let lines = self.lines.iter().map(|line| size_of::<Line>() + line.text.len());
        self.head.len() + self.tail.len() + lines.sum::<usize>()
    }
}

/// Where the lines are in a text that ends with a newline.
pub fn split(lines: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    memchr_iter(b'\n', lines).map(move |newline| std::mem::replace(&mut start, newline + 1)..newline + 1)
}

/// Scans what `block` has of `piece`.
pub fn scan(block: &Block, piece: &Range<u64>, query: &Query) -> Excerpt {
    let span = block.span;
    let [start, end] = [piece.start, piece.end].map(|offset| offset.clamp(span.offset, span.end()));
    let data = &block.data[(start - span.offset) as usize..(end - span.offset) as usize];
    let (ended, tail) = data.split_at(memrchr(b'\n', data).map_or(0, |newline| newline + 1));
    let (head, whole) = ended.split_at(memchr(b'\n', ended).map_or(0, |newline| newline + 1));
    let whole_start = start + head.len() as u64;

    let mut time_before = clock(block);
    let head_time = time_before(whole_start);
    let mut lines = Vec::new();
    for (place, is_selected) in pick(whole, query) {
        let bytes = whole_start + place.start as u64..whole_start + place.end as u64;
        let time = time_before(bytes.end);
        if query.times.contains(&time) {
            lines.push(Line { bytes, time, text: whole[place].to_vec(), is_selected });
        }
    }
    let last_time = if end == span.end() { span.last_time } else { time_before(end) };
    Excerpt { bytes: start..end, head: head.to_vec(), head_time, lines, tail: tail.to_vec(), last_time }
}

/// Gives the time of the byte before an offset. The offsets must not go back.
fn clock(block: &Block) -> impl FnMut(u64) -> u64 {
    let mut entries = block.entries();
    let mut reached = block.span.offset;
    let mut time = 0;
    move |offset| {
        while reached < offset
            && let Some(entry) = entries.next()
        {
            reached += entry.data.len() as u64;
            time = entry.time;
        }
        time
    }
}

/// The lines to keep, each with whether it is selected.
fn pick(lines: &[u8], query: &Query) -> Vec<(Range<usize>, bool)> {
    let selected = match &query.matcher {
        Some(matcher) => matcher.select(lines),
        None => split(lines).collect(),
    };
    if query.before == 0 && query.after == 0 {
        return selected.into_iter().map(|line| (line, true)).collect();
    }
    let all: Vec<_> = split(lines).collect();
    let mut selected = selected.into_iter().peekable();
    let hits: Vec<usize> =
        (0..all.len()).filter(|index| selected.next_if_eq(&all[*index]).is_some()).collect();
    let mut kept = Vec::new();
    for (index, line) in all.iter().enumerate() {
        let (earlier, later) = hits.split_at(hits.partition_point(|hit| *hit < index));
        // The lines on either side of these may be selected too.
        let since_hit = earlier.last().map_or(index + 1, |hit| index - hit);
        let until_hit = later.first().unwrap_or(&all.len()) - index;
        if since_hit <= query.after || until_hit <= query.before {
            kept.push((line.clone(), until_hit == 0));
        }
    }
    kept
}
