//! Puts together the lines that go from one block into another.

use std::collections::VecDeque;

use super::scan::Excerpt;
use super::{Line, Query};
use crate::text::MIB;

/// A longer line is searched in parts.
pub const LONGEST_LINE: u64 = 256 * MIB;

#[derive(Default)]
pub struct Joiner {
    /// The offset that it has come to.
    next: u64,
    /// The line that has begun, where it did, and when it was last added to.
    unfinished: Vec<u8>,
    start: u64,
    time: u64,
}

impl Joiner {
    pub fn offset(&self) -> u64 {
        self.next
    }

    pub fn unfinished_len(&self) -> u64 {
        self.unfinished.len() as u64
    }

    /// Goes on at `offset`. If that is elsewhere, the line that has begun is dropped: its end is not wanted.
    pub fn jump_to(&mut self, offset: u64) {
        if offset != self.next {
            *self = Joiner { next: offset, start: offset, ..Joiner::default() };
        }
    }

    pub fn add(&mut self, excerpt: Excerpt, query: &Query, lines: &mut VecDeque<Line>) {
        self.jump_to(excerpt.bytes.start);
        if !excerpt.head.is_empty() {
            self.extend(&excerpt.head, excerpt.head_time);
            self.end_line(query, lines);
            lines.extend(excerpt.lines);
            self.jump_to(excerpt.bytes.end - excerpt.tail.len() as u64);
        }
        self.extend(&excerpt.tail, excerpt.last_time);
    }

    fn extend(&mut self, bytes: &[u8], time: u64) {
        self.unfinished.extend_from_slice(bytes);
        self.next += bytes.len() as u64;
        self.time = time;
    }

    /// Takes what has begun for a line, even if it has no newline.
    pub fn end_line(&mut self, query: &Query, lines: &mut VecDeque<Line>) {
        let bytes = std::mem::replace(&mut self.start, self.next)..self.next;
        let mut line =
            Line { bytes, time: self.time, text: std::mem::take(&mut self.unfinished), is_selected: true };
        if !line.text.is_empty() && query.times.contains(&line.time) {
            line.is_selected =
                query.matcher.as_ref().is_none_or(|matcher| matcher.selects(line.without_newline()));
            if line.is_selected || query.before > 0 || query.after > 0 {
                lines.push_back(line);
            }
        }
    }
}
