//! Goes through the lines of many logs in the order of their times, for `grep` and for `read`.
//!
//! A search works in *rounds*, and has only one unless it follows. In each, a [`Scope`] lists the ledgers to read,
//! the *sources*. A source has a *place*, which is how far the search has come in it, and one with more to give gets
//! a [`Track`]. The track's *feed* has the pool scan a few blocks at a time, a *piece*, and keep an *excerpt* of each.
//! The track joins the lines that cross blocks, and `merge` hands the lines of all tracks to a [`Sink`].
//!
//! All of that runs in the caller's process. The worker sees no pattern: it says which blocks to read, and reads them.

mod console;
mod context;
mod copies;
mod feed;
mod globs;
mod joiner;
mod last_lines;
mod matcher;
mod merge;
mod place;
mod printer;
mod scan;
mod scope;
mod sieve;
mod source;
mod track;
mod unpack;

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

pub use self::console::Console;
use self::copies::Copies;
pub use self::globs::Globs;
pub use self::matcher::{Matcher, PatternArgs};
use self::place::Places;
pub use self::printer::{ColorArg, Format, LinePrinter};
pub use self::scope::Scope;
pub use self::source::Source;
use self::track::Track;
use super::{bulk, pipe};
use crate::entry_log::BLOCK_SIZE;
use crate::ids::Time;
use crate::pacer::Pacer;
use crate::text::MIB;

/// The kernel has no `poll` for a tree, so a follower lists it again after this long.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// It pauses so many times as long as a listing takes, if that is longer.
const PAUSE_PER_LISTING: u32 = 10;
/// Pieces are made so small that one for each source fits in this, down to a block.
const ROOM_FOR_PIECES: u64 = 64 * MIB;

/// Which lines are wanted.
pub struct Query {
    /// With none, every line is selected.
    pub matcher: Option<Matcher>,
    /// In milliseconds.
    pub times: RangeInclusive<u64>,
    /// The lines of context around each one that is selected.
    pub before: usize,
    pub after: usize,
}

impl Query {
    pub fn all_lines(since: Option<Time>, until: Option<Time>) -> Query {
        let times = since.map_or(0, Time::millis)..=until.map_or(u64::MAX, Time::millis);
        Query { matcher: None, times, before: 0, after: 0 }
    }
}

pub struct Line {
    /// Where it is in its source.
    pub bytes: Range<u64>,
    /// The time of the write that ended it, in milliseconds.
    pub time: u64,
    /// With its newline, if it has one.
    pub text: Vec<u8>,
    /// Otherwise it is context.
    pub is_selected: bool,
}

impl Line {
    pub fn without_newline(&self) -> &[u8] {
        self.text.strip_suffix(b"\n").unwrap_or(&self.text)
    }
}

/// What a command does with the lines.
pub trait Sink {
    fn take(&mut self, source: &Arc<Source>, line: Line, console: &mut Console) -> Result<()>;

    /// It has been given all that `sources` held when they were listed.
    fn caught_up(&mut self, sources: &[Arc<Source>], console: &mut Console) -> Result<()>;

    /// Whether it takes more selected lines of this source.
    fn wants_more_of(&self, _: &Source) -> bool {
        true
    }

    /// Whether it takes no more of any source, even of one that is yet to be made.
    fn is_satisfied(&self) -> bool {
        false
    }
}

pub struct Search {
    pub scope: Scope,
    pub query: Arc<Query>,
    pub follow: bool,
    /// Of what is there at the start, the sink needs only the last so many lines. It may be given more.
    pub last_lines: Option<usize>,
}

impl Search {
    /// Each round lists the sources, and reads each as far as it had come by then.
    pub fn run(&self, sink: &mut impl Sink, console: &mut Console) -> Result<()> {
        let mut places = Places::default();
        let mut copies = Copies::default();
        let mut pacer = Pacer::new(PAUSE_PER_LISTING);
        let mut is_first_round = true;
        loop {
            let may_get_more = self.follow && !self.scope.is_empty();
            let is_last_round = !may_get_more || Time::now().millis() > *self.query.times.end();
            let began = Instant::now();
            let listed = self.scope.list(console);
            let pause = SHORTEST_PAUSE.max(pacer.pause_after(began.elapsed()));
            let sources = copies.leave_out(&listed, &self.query, is_last_round);
            if is_first_round {
                unpack::warn_of_files_left_out(&sources, &self.query, console);
                if let Some(count) = self.last_lines {
                    places = last_lines::places(&sources, &self.query, count);
                }
            }
            let due = places.take_due(&sources, &self.query, is_last_round, console);
            let mut tracks: Vec<_> = due.into_iter().map(|due| Track::new(self.query.clone(), due)).collect();
            if !tracks.is_empty() {
                self.scope.sync();
            }
            let piece_size =
                (ROOM_FOR_PIECES / tracks.len().max(1) as u64).clamp(BLOCK_SIZE, bulk::LARGEST_PIECE.into());
            merge::merge(&mut tracks, piece_size as u32, sink, console)?;
            for track in tracks {
                places.put(track.into_place());
            }
            sink.caught_up(&sources, console)?;
            console.flush()?;
            if is_last_round || sink.is_satisfied() {
                places.report_losses(console);
                return Ok(());
            }
            is_first_round = false;
            pipe::sleep(pause)?;
        }
    }
}
