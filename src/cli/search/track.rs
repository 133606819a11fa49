//! The lines of one source, on their way from the pool to the sink.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;

use super::context::Context;
use super::feed::{Feed, Rest};
use super::joiner::{Joiner, LONGEST_LINE};
use super::scan::Excerpt;
use super::source::{Key, Packing};
use super::{Console, Line, Query, Sink, Source};
use crate::cli::bulk::Content;
use crate::text;

/// How far a search has come in a source. It lasts from one round to the next.
pub struct Place {
    source: Arc<Source>,
    /// The lines that end before this offset are done with.
    pub done: u64,
    joiner: Joiner,
    context: Context,
}

impl Place {
    pub fn new(source: &Arc<Source>, done: u64) -> Place {
        Place { source: source.clone(), done, joiner: Joiner::default(), context: Context::default() }
    }

    /// The same place, in the source as a later listing has it.
    pub fn of(self, source: &Arc<Source>) -> Place {
        Place { source: source.clone(), ..self }
    }

    pub fn has_unfinished_line(&self) -> bool {
        self.joiner.unfinished_len() > 0
    }

    pub fn is_deleted(&self) -> bool {
        self.source.open().is_err_and(|error| error.is::<crate::cli::bulk::Deleted>())
    }
}

pub struct Track {
    query: Arc<Query>,
    place: Place,
    /// Nothing more will be read of the source, so its last line needs no newline.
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
    pub fn new(query: Arc<Query>, place: Place, is_closing: bool) -> Track {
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
        let reached = if source.packing == Packing::Plain { joiner.next } else { 0 };
        (reached.max(*done), source.extent.size)
    }

    pub fn into_place(self) -> (Key, Place) {
        (self.place.source.key(), self.place)
    }

    pub fn start(&mut self, piece_size: u32, sink: &impl Sink) {
        let Place { source, done, joiner, .. } = &self.place;
        if self.is_wanted(sink) {
            self.feed = Some(Feed::open(source.clone(), self.query.clone(), *done, joiner.next, piece_size));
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
            self.place.done = self.place.source.extent.size;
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
        let Place { source, joiner, .. } = &mut self.place;
        match rest {
            Rest::More(feed) => self.feed = Some(feed),
            Rest::EndOfText => joiner.end_line(&self.query, &mut self.lines),
            Rest::Reached(offset) => {
                joiner.skip_to(offset);
                if self.is_closing && offset == source.extent.size {
                    joiner.end_line(&self.query, &mut self.lines);
                }
            }
            Rest::Nothing => joiner.skip_to(0),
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
                joiner.skip_to(bytes.start);
                joiner.next = bytes.end;
            }
            Content::Damage(bytes) => {
                console.trouble(format!(
                    "{}: the bytes before offset {} are damaged, and were passed over; see `bookiefs status`",
                    source.name, bytes.end
                ));
                joiner.end_line(&self.query, &mut self.lines);
            }
        }
    }
}
