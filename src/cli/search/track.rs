//! The lines of one source, on their way from the pool to the sink.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;

use super::feed::{Feed, Rest};
use super::joiner::{Joiner, LONGEST_LINE};
use super::place::{Due, Place};
use super::scan::Excerpt;
use super::source::{Key, Packing};
use super::{Console, Line, Query, Sink};
use crate::cli::bulk::{Content, Deleted};
use crate::text;

pub struct Track {
    query: Arc<Query>,
    place: Place,
    is_closing: bool,
    /// `None` until it is started, and once all has been read.
    feed: Option<Feed>,
    lines: VecDeque<Line>,
    /// What has not been read yet is from this time or later.
    read_until: u64,
    /// The time by which it takes its turn.
    turn: u64,
}

impl Track {
    pub fn new(query: Arc<Query>, Due { place, is_closing }: Due) -> Track {
        let turn = *place.source.times().start();
        Track { query, place, is_closing, feed: None, lines: VecDeque::new(), read_until: turn, turn }
    }

    /// The track with the lowest takes the next step.
    pub fn turn(&self) -> (u64, Key) {
        (self.turn, self.place.source.key())
    }

    /// The bytes that are done, and all of them.
    pub fn progress(&self) -> (u64, u64) {
        let Place { source, done, joiner, .. } = &self.place;
        let size = source.extent.size;
        match source.packing {
            Packing::Plain => (joiner.offset().max(*done), size),
            Packing::Gzip | Packing::Zstd => (size.min(*done), size),
        }
    }

    pub fn into_place(self) -> Place {
        self.place
    }

    pub fn start(&mut self, piece_size: u32, sink: &impl Sink) {
        let Place { source, done, joiner, .. } = &self.place;
        if self.is_wanted(sink) {
            self.feed =
                Some(Feed::open(source.clone(), self.query.clone(), *done, joiner.offset(), piece_size));
        }
    }

    fn is_wanted(&self, sink: &impl Sink) -> bool {
        self.place.context.owes_lines() || sink.wants_more_of(&self.place.source)
    }

    /// Passes on one line, or reads one piece while `depth` more are under way. Returns whether there is more to do.
    pub fn step(&mut self, depth: usize, sink: &mut impl Sink, console: &mut Console) -> Result<bool> {
        if !self.is_wanted(sink) {
            self.feed = None;
            self.lines.clear();
        } else if let Some(mut line) = self.lines.pop_front() {
            let Place { source, context, .. } = &mut self.place;
            line.is_selected &= sink.wants_more_of(source);
            for line in context.pass(line, &self.query) {
                sink.take(source, line, console)?;
            }
        } else {
            self.read(depth, console);
        }
        // Context has no turn of its own, so it stays with the line that it belongs to.
        match self.lines.front() {
            Some(line) if line.is_selected => self.turn = line.time,
            None if !self.place.context.owes_lines() => self.turn = self.read_until,
            _ => {}
        }
        if self.feed.is_none() && self.lines.is_empty() {
            if !self.place.is_cut_short {
                self.place.go_to_end();
            }
            self.lines = VecDeque::new();
            return Ok(false);
        }
        Ok(true)
    }

    fn read(&mut self, depth: usize, console: &mut Console) {
        let Some(feed) = self.feed.take() else { return };
        let (piece, rest) = feed.next(depth);
        for content in piece {
            self.add(content, console);
        }
        let Place { source, joiner, done, is_cut_short, .. } = &mut self.place;
        match rest {
            Rest::More(feed) => self.feed = Some(feed),
            Rest::EndOfText => joiner.end_line(&self.query, &mut self.lines),
            Rest::Reached(offset) => {
                joiner.jump_to(offset);
                if self.is_closing && offset == source.extent.size {
                    joiner.end_line(&self.query, &mut self.lines);
                }
            }
            Rest::Nothing => *joiner = Joiner::default(),
            Rest::Failed(error) if error.is::<Deleted>() => {
                *done = joiner.offset().max(*done);
                *is_cut_short = true;
            }
            Rest::Failed(error) => {
                console.trouble(format!("{}: {error:#}", source.name));
                joiner.end_line(&self.query, &mut self.lines);
            }
        }
    }

    fn add(&mut self, content: Content<Excerpt>, console: &mut Console) {
        let Place { source, joiner, .. } = &mut self.place;
        match content {
            Content::Data(excerpt) => {
                self.read_until = excerpt.last_time;
                joiner.add(excerpt, &self.query, &mut self.lines);
                if joiner.unfinished_len() >= LONGEST_LINE {
                    let longest = text::size(LONGEST_LINE);
                    console.trouble(format!(
                        "{}: a line is longer than {longest}, and is taken in parts",
                        source.name
                    ));
                    joiner.end_line(&self.query, &mut self.lines);
                }
            }
            Content::Gap(bytes) => {
                joiner.jump_to(bytes.start);
                joiner.end_line(&self.query, &mut self.lines);
                joiner.jump_to(bytes.end);
            }
            Content::Damage(bytes) => {
                console.trouble(format!(
                    "{}: the bytes from {} to {} are damaged, and were passed over; see `bookiefs status`",
                    source.name, bytes.start, bytes.end
                ));
                joiner.end_line(&self.query, &mut self.lines);
            }
        }
    }
}
