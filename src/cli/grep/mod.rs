//! `bookiefs grep`

mod histogram;
mod results;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use clap::ArgAction;

use self::histogram::Histogram;
use self::results::{Results, Show};
use super::search::{
    ColorArg, Console, Format, Globs, LinePrinter, Matcher, PatternArgs, Query, Scope, Search,
};
use crate::ids::Time;
use crate::text;

const FOUND: u8 = 0;
const NOT_FOUND: u8 = 1;
pub const TROUBLE: u8 = 2;

const EXAMPLES: &str = "\
Examples:
  bookiefs grep -w 7f3a9c01d2 /var/log
  bookiefs grep -wF 203.0.113.7 /var/log/nginx --since yesterday
  bookiefs grep -i 'error|timeout' /var/log --since '1h ago' --histogram

Exits with 0 if a line was selected, 1 if none was, and 2 if something could not be searched.";

/// Search logs and all their older parts, in the order of time
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, disable_help_flag = true, args_override_self = true)]
pub struct Args {
    /// A regular expression, much as for `grep -E`
    #[arg(required_unless_present = "regexp")]
    pattern: Option<OsString>,
    /// Files and directories. The default is the current directory, and outside a mount all mounts
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// A pattern, which may start with a dash. Repeat it to search for any of several
    #[arg(long, short = 'e', value_name = "PATTERN", allow_hyphen_values = true)]
    regexp: Vec<OsString>,
    #[command(flatten)]
    matching: PatternArgs,
    /// Start at this time: 10:15, "2026-12-25 10:15", "15m ago", -1h, yesterday, or as `date` or a log has it
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = super::time::argument)]
    since: Option<Time>,
    /// Stop after this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = super::time::argument)]
    until: Option<Time>,
    #[command(flatten)]
    globs: Globs,
    /// Then wait for more lines, those of new files too
    #[arg(long, conflicts_with_all = ["count", "histogram"])]
    follow: bool,
    /// Stop at so many selected lines for each path
    #[arg(long, short = 'm', value_name = "N")]
    max_count: Option<u64>,
    /// Show so many lines of the same log after each selected one
    #[arg(long, short = 'A', value_name = "N")]
    after_context: Option<usize>,
    /// Show so many before
    #[arg(long, short = 'B', value_name = "N")]
    before_context: Option<usize>,
    /// Show so many before and after
    #[arg(long, short = 'C', value_name = "N")]
    context: Option<usize>,
    /// Print how many lines were selected for each path
    #[arg(long, short = 'c')]
    count: bool,
    /// Print only the paths that have a selected line
    #[arg(long, short = 'l')]
    files_with_matches: bool,
    /// Print only the matches, each on a line
    #[arg(long, short = 'o')]
    only_matching: bool,
    /// Print no time and no path
    #[arg(long, short = 'h')]
    no_filename: bool,
    /// Print nothing, and exit with 0 at the first selected line
    #[arg(long, short = 'q')]
    quiet: bool,
    /// Do not say what could not be searched
    #[arg(long, short = 's')]
    no_messages: bool,
    /// Draw how many lines were selected over time
    #[arg(long, conflicts_with_all = ["count", "files_with_matches"])]
    histogram: bool,
    /// One object a line, with time, path, ledger and data
    #[arg(long, conflicts_with_all = ["count", "files_with_matches", "histogram"])]
    json: bool,
    #[command(flatten)]
    color: ColorArg,
    /// With -c, print the path even of one file
    #[arg(long, short = 'H')]
    with_filename: bool,
    /// People type it out of habit. Lines have no numbers here, which gets a warning.
    #[arg(long, short = 'n', hide = true)]
    line_number: bool,
    /// People type these out of habit, and what they ask for is always so.
    #[arg(short = 'E', short_aliases = ['r', 'R', 'a', 'I', 'P'], hide = true)]
    #[arg(long = "extended-regexp", aliases = ["recursive", "text", "perl-regexp", "line-buffered"])]
    _habits: bool,
    /// Print help
    #[arg(long, action = ArgAction::Help)]
    help: Option<bool>,
}

impl Args {
    fn show(&self) -> Show {
        let has_context = self.context.or(self.before_context).or(self.after_context).is_some();
        let text = Format::Text {
            has_prefix: !self.no_filename,
            has_color: self.color.is_on(),
            has_separators: has_context && !self.only_matching,
        };
        let printer = LinePrinter::new(if self.json { Format::Json } else { text });
        if self.quiet {
            Show::Nothing
        } else if self.files_with_matches {
            Show::Paths
        } else if self.count {
            Show::Counts { with_paths: !self.no_filename && (self.with_filename || !self.is_one_file()) }
        } else if self.histogram {
            Show::Histogram(Histogram::default())
        } else if self.only_matching {
            Show::Matches(printer)
        } else {
            Show::Lines(printer)
        }
    }

    fn is_one_file(&self) -> bool {
        matches!(&self.paths[..], [path] if !path.is_dir())
    }

    /// The name under which all lines are counted, if they are not counted by path.
    fn counted_together(&self) -> Option<String> {
        if self.is_one_file() && !self.files_with_matches {
            Some(text::path(&self.paths[0]))
        } else {
            self.quiet.then(String::new)
        }
    }

    fn query(&self, show: &Show) -> Result<Query> {
        let matcher = Matcher::new(&self.regexp, &self.matching)?;
        let mut query = Query { matcher: Some(matcher), ..Query::all_lines(self.since, self.until) };
        if matches!(show, Show::Lines(_)) {
            query.before = self.before_context.or(self.context).unwrap_or(0);
            query.after = self.after_context.or(self.context).unwrap_or(0);
        }
        Ok(query)
    }
}

/// Returns the exit code.
pub fn run(mut args: Args) -> Result<u8> {
    match args.pattern.take() {
        Some(pattern) if args.regexp.is_empty() => args.regexp.push(pattern),
        Some(path) => args.paths.insert(0, path.into()),
        None => {}
    }
    super::time::check_window(args.since, args.until, args.follow)?;
    let show = args.show();
    let query = Arc::new(args.query(&show)?);
    let needs_one_line = matches!(show, Show::Paths | Show::Nothing);
    let mut results = Results {
        most: if needs_one_line { Some(args.max_count.unwrap_or(1).min(1)) } else { args.max_count },
        counted_together: args.counted_together(),
        show,
        query: query.clone(),
        counts: BTreeMap::new(),
    };
    let mut console = Console::new(args.no_messages);
    if args.line_number {
        console.warn("-n is ignored: lines have times instead of numbers".into());
    }
    let scope = Scope::new(&args.paths, &args.globs, &mut console)?;
    Search { scope, query, follow: args.follow, last_lines: None }.run(&mut results, &mut console)?;

    let has_found = !results.counts.is_empty();
    if !has_found && !args.matching.fixed_strings && args.regexp.iter().any(has_basic_alternation) {
        console.warn(r"\| matches a bar, as in `grep -E`; for one or the other, write a|b".into());
    }
    if console.had_trouble && !(args.quiet && has_found) {
        return Ok(TROUBLE);
    }
    Ok(if has_found { FOUND } else { NOT_FOUND })
}

fn has_basic_alternation(pattern: &OsString) -> bool {
    pattern.to_string_lossy().contains(r"\|")
}
