//! Keeps the blocks' filters, and finds by them what a search need not read.
//!
//! Invariants:
//! - Filters are a cache. One that is missing or damaged costs a search time, and never a match.
//! - They are made only of committed entry logs, and change nothing in those.
//! - They take only room that is to spare, and give it back before any writer is refused.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::block_index::BlockIndex;
use super::context::Context;
use super::monitor::Monitor;
use super::open::Foundation;
use super::open_logs::OpenLogs;
use super::shared_catalog::SharedCatalog;
use super::throttle::Throttle;
use crate::entry_log::{Block, Span};
use crate::events::Kind;
use crate::filter::terms::{Sieve, terms_of};
use crate::filter::{Filter, FilterDir, Slot, scaled, slot_of};
use crate::ids::{LedgerId, LogId};
use crate::index::BlockAddress;
use crate::locks::{Mutex, Rank};
use crate::text::MIB;

/// The log that is still growing gets more filters once it has so much with none. Less is searched in no time.
const WORTH_A_ROUND: u64 = 4 * MIB;

/// A block, and what its filter says of a search.
pub struct Sifted {
    pub block: Span,
    /// Whole lines that end in it, of which none matches, and how many they are.
    pub ruled_out: Option<(Range<u64>, u32)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Round {
    /// It keeps to `compaction-rate`, and leaves what is not worth doing yet.
    Routine,
    /// It makes all that are missing, and verifies the others.
    Thorough,
}

pub struct Filters {
    context: Arc<Context>,
    catalog: Arc<SharedCatalog>,
    monitor: Arc<Monitor>,
    open_logs: Arc<OpenLogs>,
    index: Arc<BlockIndex>,
    dir: Option<FilterDir>,
    /// Held while a file is written or deleted.
    writing: Mutex<()>,
    /// The logs in whose filters a search has met damage.
    damaged: Mutex<BTreeSet<LogId>>,
}

/// The end of a block that no newline has ended.
struct Unfinished {
    ledger: LedgerId,
    end: u64,
    bytes: Vec<u8>,
}

impl Filters {
    pub(super) fn new(
        parts: &Foundation,
        open_logs: Arc<OpenLogs>,
        index: Arc<BlockIndex>,
        dir: Option<FilterDir>,
    ) -> Filters {
        Filters {
            context: parts.context.clone(),
            catalog: parts.catalog.clone(),
            monitor: parts.monitor.clone(),
            open_logs,
            index,
            dir,
            writing: Mutex::new(Rank::Filters, ()),
            damaged: Mutex::new(Rank::Leaf, BTreeSet::new()),
        }
    }

    /// The first of the stored blocks that hold `bytes` of a ledger. There are some hundreds at most.
    pub fn sift(&self, ledger: LedgerId, bytes: Range<u64>, sieve: &Sieve) -> Vec<Sifted> {
        let addresses = self.index.blocks(ledger, bytes.start, bytes.end);
        let dir = self.dir.as_ref().filter(|_| !sieve.is_empty());
        let mut sifted = Vec::new();
        for in_one_log in addresses.chunk_by(|one, next| one.log == next.log) {
            let log = in_one_log[0].log;
            let rows: Vec<_> = in_one_log.iter().map(|address| address.row).collect();
            let Some(file) = dir.and_then(|dir| dir.open(log).ok()) else {
                sifted.extend(rows.iter().map(|row| Sifted { block: row.span, ruled_out: None }));
                continue;
            };
            file.read(&rows, |row, slot| {
                if matches!(slot, Slot::Damaged) && self.damaged.lock().insert(log) {
                    self.context.wakeups.filters.raise();
                }
                let ruled_out = match slot {
                    Slot::Sound(filter) if filter.rules_out(sieve) => Some((filter.covered, filter.lines)),
                    _ => None,
                };
                sifted.push(Sifted { block: row.span, ruled_out });
            });
        }
        sifted
    }

    /// Deletes the filters that are of no use or in the way, and makes those that are missing, newest first.
    pub fn maintain(&self, round: Round) {
        let Some(dir) = &self.dir else { return };
        if self.monitor.allows_upkeep().is_ok()
            && let Err(error) = self.make_missing(dir, round)
        {
            let text = format!("cannot write the filters, so searches take longer: {error}");
            self.context.events.fold(Kind::Notice, "filters".into(), text);
        }
        self.measure();
    }

    pub(super) fn measure(&self) {
        let bytes: u64 = self.dir.iter().flat_map(|dir| dir.list().into_values()).sum();
        self.context.stats.filter_bytes.set(bytes as i64);
    }

    fn make_missing(&self, dir: &FilterDir, round: Round) -> io::Result<()> {
        self.delete_unwanted(dir)?;
        let logs = self.catalog.read().logs().clone();
        let made = dir.list();
        for (position, (id, log)) in logs.into_iter().rev().enumerate() {
            let missing = scaled(log.len).saturating_sub(made.get(&id).copied().unwrap_or(0));
            let is_newest = position == 0;
            let may_wait = missing == 0 || is_newest && missing < scaled(WORTH_A_ROUND);
            let is_damaged = self.damaged.lock().remove(&id);
            if round == Round::Routine && may_wait && !is_damaged {
                continue;
            }
            if missing > 0 && !self.monitor.space().has_room_for_cache(missing) {
                return self.delete_unwanted(dir);
            }
            self.make_for_log(dir, id, log.len, round)?;
            self.context.stats.filter_bytes.inc_by(missing as i64);
            self.monitor.measure();
        }
        Ok(())
    }

    /// Deletes those of logs that are gone, and then the oldest for as long as their room is needed.
    fn delete_unwanted(&self, dir: &FilterDir) -> io::Result<()> {
        let _writing = self.writing.lock();
        let is_listed = |log: &LogId| self.catalog.read().logs().contains_key(log);
        let (listed, compacted): (Vec<_>, Vec<_>) = dir.list().into_keys().partition(is_listed);
        let in_the_way = listed.into_iter().take_while(|_| self.monitor.space().needs_room_of_cache());
        for log in compacted.into_iter().chain(in_the_way) {
            dir.delete(log)?;
            self.monitor.measure();
        }
        Ok(())
    }

    fn make_for_log(&self, dir: &FilterDir, log: LogId, len: u64, round: Round) -> io::Result<()> {
        let _writing = self.writing.lock();
        // What is wrong with a log is for its readers and the scrubber to report.
        let Ok(reader) = self.open_logs.reader(log) else { return Ok(()) };
        let Ok(rows) = reader.rows(0, len) else { return Ok(()) };
        let file = dir.open_for_writing(log)?;
        let mut wanted = Vec::new();
        let mut damaged = 0;
        file.read(&rows, |row, slot| {
            damaged += u32::from(matches!(slot, Slot::Damaged));
            if !matches!(slot, Slot::Sound(_)) {
                wanted.push(*row);
            }
        });
        let mut throttle = Throttle::new(&self.context);
        let mut unfinished = None;
        for row in wanted {
            let Some(slot) = slot_of(&row) else { continue };
            if self.monitor.space().needs_room_of_cache() {
                return Ok(());
            }
            let block = self.catalog.ledger(row.span.ledger).map(|_| reader.block(&row));
            let filter = match block {
                Some(Err(error)) if error.is_out_of_reach() => return Ok(()),
                Some(Ok(block)) => self.filter_of(&block, &mut unfinished, slot.end - slot.start),
                Some(Err(_)) | None => None,
            };
            file.write(slot.start, &filter.unwrap_or_else(|| Filter::encode_none(&row.span)))?;
            if round == Round::Routine {
                throttle.pass(row.span.bytes.into());
            }
        }
        if damaged > 0 {
            let text = format!("{damaged} filters of entry log {log} were damaged, and have been made again");
            self.context.events.record(Kind::Notice, text);
        }
        let end = file.len.max(scaled(len));
        file.finish(end)
    }

    /// `unfinished` is that of the last block that this was called for, and becomes this one's.
    fn filter_of(&self, block: &Block, unfinished: &mut Option<Unfinished>, room: u64) -> Option<Vec<u8>> {
        let Span { ledger, offset, .. } = block.span;
        let known = std::mem::replace(unfinished, Unfinished::of(block));
        let before = known.filter(|known| (known.ledger, known.end) == (ledger, offset));
        let whole = &block.data[..=memchr::memrchr(b'\n', &block.data)?];
        let text = match before.or_else(|| self.unfinished_before(ledger, offset)) {
            Some(before) => [&before.bytes, whole].concat(),
            // The first line's start is not known, so that is not covered.
            None => whole[memchr::memchr(b'\n', whole)? + 1..].to_vec(),
        };
        let end = offset + whole.len() as u64;
        let lines = memchr::memchr_iter(b'\n', &text).count() as u32;
        Some(Filter::encode(&block.span, end - text.len() as u64..end, lines, &terms_of(&text)?, room))
    }

    fn unfinished_before(&self, ledger: LedgerId, offset: u64) -> Option<Unfinished> {
        let Some(last_byte) = offset.checked_sub(1) else {
            return Some(Unfinished { ledger, end: 0, bytes: Vec::new() });
        };
        let BlockAddress { log, row } = self.index.first_block_after(ledger, last_byte)?;
        let block = self.open_logs.reader(log).ok()?.block(&row).ok()?;
        Unfinished::of(&block).filter(|unfinished| unfinished.end == offset)
    }
}

impl Unfinished {
    /// `None` if it may have begun before the block.
    fn of(block: &Block) -> Option<Unfinished> {
        let start = memchr::memrchr(b'\n', &block.data)? + 1;
        Some(Unfinished {
            ledger: block.span.ledger,
            end: block.span.end(),
            bytes: block.data[start..].to_vec(),
        })
    }
}
