//! `bookiefs cursor`

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;

use super::stream::{Stream, unexpected};
use crate::fs::stream::protocol::{CursorAction, Request, Response};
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
    #[arg(long, value_name = "TIME", group = "action", value_parser = super::time::parse)]
    to_time: Option<Time>,
    #[arg(long, group = "action")]
    remove: bool,
    /// Whose cursor to remove, for the file's owner and root
    #[arg(long, value_name = "UID", requires = "remove")]
    user: Option<u32>,
}

pub fn run(args: Args) -> Result<()> {
    let stream = Stream::open(&args.file)?;
    let to = args.to_time.map(|time| stream.find(time)).transpose()?.or(args.to_entry.map(EntryId));
    if let (Some(name), Some(action)) =
        (&args.name, to.map(CursorAction::Move).or(args.remove.then_some(CursorAction::Remove)))
    {
        stream.sync()?;
        stream.cursor(name, args.user, action)?;
        return stream.sync();
    }
    let (mut out, mut skip) = (std::io::stdout().lock(), 0);
    writeln!(out, "name uid next_entry holes backlog")?;
    loop {
        let Response::Cursors(page) = stream.ask(&Request::Cursors { skip })? else {
            return Err(unexpected());
        };
        if page.is_empty() {
            return Ok(());
        }
        skip += page.len() as u32;
        for it in page.iter().filter(|it| args.name.as_ref().is_none_or(|name| *name == it.name)) {
            writeln!(
                out,
                "{} {} {} {} {}",
                text::escape(it.name.as_bytes()),
                it.uid,
                it.next,
                it.holes,
                it.backlog
            )?;
        }
    }
}
