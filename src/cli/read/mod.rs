//! `bookiefs read`

mod by_inode;
mod by_name;
mod held;
mod left_out;
mod printer;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::log::Log;
use crate::ids::Time;

const EXAMPLES: &str = "\
Examples:
  bookiefs read app.log --since 10:00 --until 10:05
  bookiefs read app.log --since '15m ago' -F
  bookiefs read app.log --by-name --cursor shipper --json";

/// Print a file's confirmed entries, those of its retired ledgers too
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    file: PathBuf,
    /// Read all that was written at this path, through renames, rolls and replacements
    #[arg(long)]
    by_name: bool,
    /// The same as --by-name --follow
    #[arg(short = 'F')]
    follow_name: bool,
    /// Start at this entry
    #[arg(long, value_name = "N", conflicts_with_all = ["by_name", "follow_name"])]
    from_entry: Option<u64>,
    /// Start at this time: 10:15, "2026-12-25 10:15", "15m ago", -1h, yesterday, or as `date` or a log has it
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = super::time::argument)]
    since: Option<Time>,
    /// Stop after this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = super::time::argument)]
    until: Option<Time>,
    /// Wait for more, until the file is sealed or gone; by name, for ever
    #[arg(long, short)]
    follow: bool,
    /// One object a line, with ledger, entry, time and data
    #[arg(long)]
    json: bool,
    /// Go on where this name stopped. --from-entry and --since say only where a new one starts
    #[arg(long, value_name = "NAME")]
    cursor: Option<String>,
    /// Leave acknowledging to `bookiefs ack`
    #[arg(long, requires = "cursor")]
    no_ack: bool,
}

impl Args {
    /// How long a follower may wait, if that is less than `longest`. Zero once `--until` has passed.
    fn time_left(&self, longest: Duration) -> Duration {
        self.until.map_or(longest, |until| until.since(Time::now()).min(longest))
    }
}

pub fn run(mut args: Args) -> Result<()> {
    let is_cursor_by_name =
        |name| Log::open(&args.file).and_then(|log| log.has_own_cursor(name)).unwrap_or(false);
    let by_name = args.follow_name || args.cursor.as_deref().is_some_and(is_cursor_by_name);
    args.by_name |= by_name;
    args.follow |= args.follow_name;
    if let (Some(since), Some(until)) = (args.since, args.until) {
        super::time::check_span(since, until)?;
    }
    if let Some(since) = args.since.filter(|_| !args.follow) {
        super::time::warn_if_future("--since", since);
    }
    if args.by_name { by_name::read(&args) } else { by_inode::read(&args) }
}
