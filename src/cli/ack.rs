//! `bookiefs ack`

use std::path::PathBuf;

use anyhow::Result;

use super::stream::Stream;
use crate::fs::stream::protocol::CursorAction;
use crate::ids::EntryId;

/// This many ranges of entries fit in one request.
const BATCH: usize = 700;

/// Acknowledge entries, so that `read --cursor` does not deliver them again
#[derive(clap::Args)]
pub struct Args {
    file: PathBuf,
    #[arg(long, value_name = "NAME")]
    cursor: String,
    /// Also all entries before it
    #[arg(long)]
    through: bool,
    #[arg(required = true, value_name = "ENTRY")]
    entries: Vec<u64>,
}

pub fn run(mut args: Args) -> Result<()> {
    let stream = Stream::open(&args.file)?;
    args.entries.sort_unstable();
    for entries in args.entries.chunks(BATCH) {
        let ranges = entries.iter().map(|&entry| {
            let first = if args.through { 0 } else { entry };
            EntryId(first)..EntryId(entry).plus(1)
        });
        stream.cursor(&args.cursor, None, CursorAction::Ack(ranges.collect()))?;
    }
    stream.sync()
}
