//! `bookiefs cursor`

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;

use super::stream::{Stream, unexpected};
use crate::fs::stream::protocol::{CursorAction, CursorInfo, Request, Response};
use crate::ids::{EntryId, Time};
use crate::text;

/// List a file's cursors, or move or remove one
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("action").requires("name"))]
pub struct Args {
    file: PathBuf,
    name: Option<String>,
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
    let stream = Stream::open(&args.file)?;
    let action = if let Some(time) = args.to_time {
        super::time::warn_if_future("--to-time", time);
        CursorAction::Move(stream.find(time)?)
    } else if let Some(entry) = args.to_entry {
        CursorAction::Move(EntryId(entry))
    } else if args.remove {
        CursorAction::Remove
    } else {
        return list(&stream, args.name.as_deref());
    };
    let name = args.name.expect("clap requires a name with each action");
    if !args.remove {
        // A cursor can move only as far as entries are confirmed.
        stream.sync()?;
    }
    stream.cursor(&name, args.user, action)?;
    stream.sync()
}

fn list(stream: &Stream, only: Option<&str>) -> Result<()> {
    let mut out = std::io::stdout().lock();
    writeln!(out, "name uid next_entry holes backlog")?;
    let mut skip = 0;
    loop {
        let Response::Cursors(page) = stream.ask(&Request::Cursors { skip })? else {
            return Err(unexpected());
        };
        if page.is_empty() {
            return Ok(());
        }
        skip += page.len() as u32;
        for CursorInfo { name, uid, next, holes, backlog } in page {
            if only.is_none_or(|only| only == name) {
                writeln!(out, "{} {uid} {next} {holes} {backlog}", text::escape(name.as_bytes()))?;
            }
        }
    }
}
