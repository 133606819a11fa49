//! Goes through the lines of many logs in the order of their times, for `grep` and for `read`.
//!
//! A [`Scope`] lists the ledgers to read, the *sources*. Each gets a [`Track`], for which the pool scans blocks. The
//! track joins the lines that cross blocks, and `merge` hands the lines of all tracks to a [`Sink`].
//!
//! All of that runs in the caller's process. The worker sees no pattern: it says which blocks to read, and reads them.

mod console;
mod context;
mod feed;
mod globs;
mod joiner;
mod last_lines;
mod matcher;
mod merge;
mod printer;
mod scan;
mod scope;
mod sieve;
mod source;
mod track;
mod unpack;

use std::collections::HashMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

pub use self::console::Console;
pub use self::globs::Globs;
pub use self::matcher::{Matcher, PatternArgs};
pub use self::printer::{ColorArg, Format, LinePrinter};
pub use self::scope::Scope;
pub use self::source::Source;
use self::source::{Key, Packing};
use self::track::{Place, Track};
use super::{bulk, pipe};
use crate::entry_log::BLOCK_SIZE;
use crate::ids::Time;
use crate::text::MIB;

/// The kernel has no `poll` for a tree, so a follower lists it again after this long.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// It pauses so many times as long as the listing took, if that is longer.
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
    /// That of the write that ended it, in milliseconds.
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
        let mut places: HashMap<Key, Place> = HashMap::new();
        let mut is_first_round = true;
        loop {
            let is_last_round = !self.follow || Time::now().millis() > *self.query.times.end();
            let began = Instant::now();
            let mut sources = self.scope.list(console);
            let pause = SHORTEST_PAUSE.max(PAUSE_PER_LISTING * began.elapsed());
            if is_first_round {
                unpack::warn_of_files_left_out(&sources, &self.query, console);
                if let Some(count) = self.last_lines {
                    places = last_lines::places(&sources, &self.query, count);
                }
            } else {
                // A file that has been compressed since the start holds lines that were read before that.
                sources.retain(|source| source.packing == Packing::Plain);
            }
            let mut tracks = self.tracks(&sources, &mut places, is_last_round);
            if !tracks.is_empty() {
                self.scope.sync();
            }
            let piece_size =
                (ROOM_FOR_PIECES / tracks.len().max(1) as u64).clamp(BLOCK_SIZE, bulk::LARGEST_PIECE.into());
            merge::merge(&mut tracks, piece_size as u32, sink, console)?;
            places.extend(tracks.into_iter().map(Track::into_place));
            sink.caught_up(&sources, console)?;
            console.flush()?;
            if is_last_round || sink.is_satisfied() {
                return Ok(());
            }
            is_first_round = false;
            pipe::sleep(pause)?;
        }
    }

    /// One for each source that has more to give. They take their places out of `places`.
    fn tracks(
        &self,
        sources: &[Arc<Source>],
        places: &mut HashMap<Key, Place>,
        is_last_round: bool,
    ) -> Vec<Track> {
        let mut unlisted = std::mem::take(places);
        let mut tracks = Vec::new();
        for source in sources {
            let place = unlisted.remove(&source.key()).unwrap_or_else(|| Place::new(source, 0));
            let is_closing = is_last_round || source.extent.is_final || source.packing != Packing::Plain;
            let has_grown = place.done < source.extent.size && source.may_have(&self.query.times);
            if has_grown || is_closing && place.has_unfinished_line() {
                tracks.push(Track::new(self.query.clone(), place.of(source), is_closing));
            } else {
                places.insert(source.key(), place);
            }
        }
        for (key, place) in unlisted {
            if place.has_unfinished_line() {
                tracks.push(Track::new(self.query.clone(), place, true));
            } else if !place.is_deleted() {
                // A listing can miss a file that is being renamed, and the next must not read it all again.
                places.insert(key, place);
            }
        }
        tracks
    }
}
