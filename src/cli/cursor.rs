//! `bookiefs cursor`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::log::Log;
use super::stream::Stream;
use crate::fs::stream::protocol::{CursorAction, CursorInfo, NameCursorAction};
use crate::ids::{EntryId, Time};
use crate::text;

const EXAMPLES: &str = "\
Examples:
  bookiefs cursor /var/log/app.log
  bookiefs cursor /var/log/app.log shipper --to-time -1h
  bookiefs cursor /var/log/app.log shipper --remove";

/// List a file's cursors, or move or remove one
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group = clap::ArgGroup::new("action").requires("name"))]
pub struct Args {
    file: PathBuf,
    name: Option<String>,
    /// Mean a cursor of `read --by-name`. If the path has one of that name, that goes without saying
    #[arg(long)]
    by_name: bool,
    /// Make this the next entry that it delivers
    #[arg(long, value_name = "N", group = "action")]
    to_entry: Option<u64>,
    /// Move it to the first entry at or after this time
    #[arg(long, value_name = "TIME", group = "action", allow_hyphen_values = true, value_parser = super::time::argument)]
    to_time: Option<Time>,
    #[arg(long, group = "action")]
    remove: bool,
    /// Whose cursor to remove, for the file's owner and root
    #[arg(long, value_name = "UID", requires = "remove")]
    user: Option<u32>,
}

pub fn run(args: Args) -> Result<()> {
    if let Some(time) = args.to_time {
        super::time::warn_if_future("--to-time", time);
    }
    let has_action = args.remove || args.to_time.is_some() || args.to_entry.is_some();
    let Some(name) = args.name.as_deref().filter(|_| has_action) else { return list(&args) };
    let uid = args.user.unwrap_or(nix::unistd::geteuid().as_raw());
    if args.by_name || Log::open(&args.file).and_then(|log| log.has_cursor(name, uid)).unwrap_or(false) {
        return change_by_name(&args, name);
    }
    let stream = Stream::open(&args.file)?;
    let action = if let Some(time) = args.to_time {
        CursorAction::Move(stream.find(time)?)
    } else if let Some(entry) = args.to_entry {
        CursorAction::Move(EntryId(entry))
    } else {
        CursorAction::Remove
    };
    if !args.remove {
        // A cursor can move only as far as entries are confirmed.
        stream.sync()?;
    }
    stream.cursor(name, args.user, action)?;
    stream.sync()
}

fn change_by_name(args: &Args, name: &str) -> Result<()> {
    let log = Log::open(&args.file)?;
    ensure!(
        args.to_entry.is_none(),
        "{}: each file of a log numbers its own entries; use --to-time",
        log.name
    );
    let Some(time) = args.to_time else {
        log.cursor(name, args.user, NameCursorAction::Remove)?;
        return log.sync();
    };
    let (rank, place) = log.find(time)?;
    log.sync()?;
    log.cursor(name, None, NameCursorAction::Move(rank))?;
    if let Some((ledger, entry)) = place {
        log.part(ledger)?.cursor(name, None, CursorAction::Open(entry))?;
    }
    log.sync()
}

fn list(args: &Args) -> Result<()> {
    let by_name = Log::open(&args.file).and_then(|log| log.cursors());
    let by_name = if args.by_name { by_name? } else { by_name.unwrap_or_default() };
    let by_inode = match Stream::open(&args.file) {
        Err(_) if args.by_name || !by_name.is_empty() => Vec::new(),
        stream => stream?.cursors()?,
    };
    let is_wanted = |cursor: &&CursorInfo| args.name.as_ref().is_none_or(|only| *only == cursor.name);
    let mut out = std::io::stdout().lock();
    writeln!(out, "name uid next_entry holes backlog")?;
    for CursorInfo { name, uid, next, holes, backlog } in by_inode.iter().filter(is_wanted) {
        writeln!(out, "{} {uid} {next} {holes} {backlog}", text::escape(name.as_bytes()))?;
    }
    for CursorInfo { name, uid, backlog, .. } in by_name.iter().filter(is_wanted) {
        writeln!(out, "{} {uid} by-name 0 {backlog}", text::escape(name.as_bytes()))?;
    }
    Ok(())
}
