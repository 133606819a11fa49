//! `bookiefs ack`

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::log::Log;
use super::stream::Stream;
use crate::fs::stream::protocol::CursorAction;
use crate::ids::{EntryId, LedgerId};

/// This many ranges of entries fit in one request, beside a path.
const BATCH: usize = 500;
const NEEDS_LEDGER: &str =
    "each file of a log numbers its own entries, so by name write LEDGER:ENTRY, as `read --json` gives them";

const EXAMPLES: &str = "\
Examples:
  bookiefs ack /var/log/app.log --cursor shipper 17 18 21
  bookiefs ack /var/log/app.log --cursor shipper --through 4000";

/// Acknowledge entries, so that `read --cursor` does not deliver them again
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    file: PathBuf,
    #[arg(long, value_name = "NAME")]
    cursor: String,
    /// The cursor is one of `read --by-name`. If an entry names its ledger, that goes without saying
    #[arg(long)]
    by_name: bool,
    /// Also all entries before it. By name, only those of the same file
    #[arg(long)]
    through: bool,
    /// By name, LEDGER:ENTRY, as `read --json` gives them
    #[arg(required = true, value_name = "ENTRY", value_parser = entry)]
    entries: Vec<Entry>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    ledger: Option<LedgerId>,
    id: EntryId,
}

fn entry(text: &str) -> Result<Entry, std::num::ParseIntError> {
    Ok(match text.split_once(':') {
        Some((ledger, id)) => Entry { ledger: Some(LedgerId(ledger.parse()?)), id: EntryId(id.parse()?) },
        None => Entry { ledger: None, id: EntryId(text.parse()?) },
    })
}

pub fn run(mut args: Args) -> Result<()> {
    args.entries.sort_unstable();
    if !args.by_name && args.entries.iter().all(|entry| entry.ledger.is_none()) {
        let stream = Stream::open(&args.file)?;
        let is_by_name =
            Log::open(&args.file).and_then(|log| log.has_own_cursor(&args.cursor)).unwrap_or(false);
        ensure!(!is_by_name, NEEDS_LEDGER);
        acknowledge(&args, &stream, &args.entries)?;
        return stream.sync();
    }
    let log = Log::open(&args.file)?;
    for entries in args.entries.chunk_by(|one, other| one.ledger == other.ledger) {
        let Some(ledger) = entries[0].ledger else { bail!(NEEDS_LEDGER) };
        acknowledge(&args, &log.part(ledger)?, entries)?;
    }
    log.settle(&args.cursor)?;
    log.sync()
}

fn acknowledge(args: &Args, stream: &Stream, entries: &[Entry]) -> Result<()> {
    for batch in entries.chunks(BATCH) {
        let ranges = batch.iter().map(|entry| {
            let first = if args.through { EntryId(0) } else { entry.id };
            first..entry.id.plus(1)
        });
        stream.cursor(&args.cursor, None, CursorAction::Ack(ranges.collect()))?;
    }
    Ok(())
}
