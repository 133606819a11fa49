//! `bookiefs read`

mod backlog;
mod by_inode;
mod by_name;
mod held;
mod left_out;
mod printer;
mod timeline;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};

use super::log::Log;
use super::search::{ColorArg, Globs};
use crate::ids::Time;

const EXAMPLES: &str = "\
Examples:
  bookiefs read app.log --since 10:00 --until 10:05
  bookiefs read app.log --since '15m ago' -F
  bookiefs read app.log --by-name --cursor shipper --json
  bookiefs read /var/log --since 10:00 --until 10:05
  bookiefs read nginx/ app.log -n 20 --follow";

/// Print a file's entries, or the lines of many logs as one timeline
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// One file's confirmed entries are printed as they are, those of its retired ledgers too. The lines of
    /// several files, or of a directory, are merged by time
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Start with the last N lines. Even one file is then read as a timeline, with the files rotated from it
    #[arg(long, short = 'n', value_name = "N", conflicts_with_all = ["from_entry", "cursor"])]
    lines: Option<usize>,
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
    /// Wait for more, until the file is sealed or gone; by name and in a timeline, for ever
    #[arg(long, short)]
    follow: bool,
    /// One object a line, with ledger, entry, time and data; in a timeline, with path instead of entry
    #[arg(long)]
    json: bool,
    /// Go on where this name stopped. --from-entry and --since say only where a new one starts
    #[arg(long, value_name = "NAME")]
    cursor: Option<String>,
    /// Leave acknowledging to `bookiefs ack`
    #[arg(long, requires = "cursor")]
    no_ack: bool,
    #[command(flatten)]
    globs: Globs,
    #[command(flatten)]
    color: ColorArg,
}

impl Args {
    fn file(&self) -> &Path {
        &self.paths[0]
    }

    fn is_one_file(&self) -> bool {
        self.paths.len() == 1 && !self.file().is_dir()
    }

    /// How long a follower may wait, if that is less than `longest`. Zero once `--until` has passed.
    fn time_left(&self, longest: Duration) -> Duration {
        self.until.map_or(longest, |until| until.since(Time::now()).min(longest))
    }
}

/// Returns the exit code.
pub fn run(mut args: Args) -> Result<u8> {
    args.follow |= args.follow_name;
    super::time::check_window(args.since, args.until, args.follow)?;
    if !args.is_one_file() || args.lines.is_some() || !args.globs.is_empty() {
        ensure!(
            args.cursor.is_none() && args.from_entry.is_none(),
            "--cursor and --from-entry are for one file, not for a directory, several, or --glob; `bookiefs ls` lists the logs"
        );
        return timeline::read(&args);
    }
    let is_cursor_by_name =
        |name| Log::open(args.file()).and_then(|log| log.has_own_cursor(name)).unwrap_or(false);
    if args.by_name || args.follow_name || args.cursor.as_deref().is_some_and(is_cursor_by_name) {
        by_name::read(&args)?;
    } else {
        by_inode::read(&args)?;
    }
    Ok(0)
}
