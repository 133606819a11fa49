//! Reads the lineage of the file that a path leads to now.

use std::time::Duration;

use anyhow::Result;

use super::Args;
use super::left_out::{self, NameWatch};
use super::printer::{Printer, Stop};
use crate::catalog::Cursor;
use crate::cli::pipe;
use crate::cli::stream::Stream;
use crate::fs::stream::protocol::{CursorAction, Request};
use crate::ids::EntryId;

/// How often a follower looks whether its file still has the name.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub fn read(args: &Args) -> Result<()> {
    let stream = Stream::open(args.file())?;
    let own = stream.ledger(&Request::Info)?;
    left_out::warn(args, &stream, own.id);
    // If this fails, what was confirmed before is still worth reading.
    let _ = stream.sync();
    let since = args.since.map(|time| stream.find(time)).transpose()?;
    let start = match args.from_entry.map(EntryId).max(since) {
        Some(entry) => entry,
        None => stream.start()?,
    };
    let mut cursor = Cursor::at(start);
    if let Some(name) = &args.cursor {
        cursor = stream.cursor(name, None, CursorAction::Open(cursor.next))?;
        let _ = stream.sync();
    }
    let mut printer = Printer::new(args, &stream, cursor);
    if args.follow { follow(args, &stream, &mut printer) } else { printer.deliver(own.entries.end).map(drop) }
}

fn follow(args: &Args, stream: &Stream, printer: &mut Printer) -> Result<()> {
    const NO_END: EntryId = EntryId(u64::MAX);
    let mut watch = NameWatch::new(args, stream)?;
    while printer.deliver(NO_END)? == Stop::CaughtUp {
        let timeout = args.time_left(LOOK_EVERY);
        if timeout.is_zero() {
            // Entries from before the deadline may not be confirmed yet.
            stream.sync()?;
            return printer.deliver(NO_END).map(drop);
        }
        if !pipe::wait_for_entries(&stream.file, timeout)? {
            watch.warn_if_taken();
        }
    }
    Ok(())
}
