//! `bookiefs verify`
//!
//! It trusts only the receipts. The history counts as far as they vouch for it, and the files as far as its digests do.

mod audit;
mod files;
mod report;
mod tree;
mod verdicts;

use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use self::audit::Audit;
use self::report::Report;
use self::tree::{Directory, Tree};
use super::history::{HistoryFile, Place};
use crate::config::Settings;
use crate::history::Receipt;
use crate::ids::Time;
use crate::medium::{Intent, Layout};
use crate::offline::Survey;
use crate::text::{self, MIB};

pub const CANNOT_TELL: u8 = 2;
/// A century of hourly receipts takes less.
const LARGEST_RECEIPT_FILE: u64 = 256 * MIB;

const EXAMPLES: &str = "\
Examples:
  bookiefs verify /var/log --receipt receipts/web1
  bookiefs verify /mnt/backup/web1 --receipt receipts/web1
  bookiefs verify export/audit --receipt receipts/web1 --quiet
  grep 'bookiefs.*receipt' web1.syslog | bookiefs verify /var/log --receipt -";

/// Check files against receipts; exits 0 if nothing is altered or missing with no record, 1 if something is, 2 if it cannot tell
///
/// Each file is intact, grown, moved, deleted, new, altered, missing or unknown, and a path can be swapped. A * marks
/// what rests on records later than the last receipt, which anyone with root could have added.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A mount, a follower or an export, or a part of one; or a backup, or another local store that is not mounted
    place: PathBuf,
    /// Any text that has receipts of `bookiefs attest` in it, or - for stdin
    #[arg(long, value_name = "FILE", required = true)]
    receipt: Vec<PathBuf>,
    /// Leave out the receipts from before this time, such as those that the history no longer reaches back to
    #[arg(long, value_name = "TIME", value_parser = super::time::argument, allow_hyphen_values = true)]
    since: Option<Time>,
    /// Leave out the files that are intact, grown or new
    #[arg(short, long)]
    quiet: bool,
    /// Print a line of JSON for each finding
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let mut receipts = Vec::new();
    for path in &args.receipt {
        receipts.extend(read_receipts(path)?);
    }
    receipts.retain(|receipt| args.since.is_none_or(|since| receipt.time >= since));
    ensure!(!receipts.is_empty(), "no receipt is as late as --since");
    let (place, tree, history) = open(&args.place)?;
    let mut audit = Audit::read(&place, history, receipts)?;
    let mut report = Report::default();
    if audit.has_matched_a_receipt() {
        let checked = files::check_all(&place, &*tree, &mut audit)?;
        verdicts::report_on_files(&place, &*tree, &audit, &checked, &mut report)?;
    }
    audit.report_on_history(&mut report);
    // The exit code matters even if nobody reads on.
    let _ = report.print(args.json, args.quiet);
    Ok(report.exit_code())
}

fn open(path: &Path) -> Result<(Place, Box<dyn Tree>, HistoryFile)> {
    let root = crate::daemon::resolve(path)?;
    // A tree that has a history may have a file that is called as a store's cookie is.
    let has_history = root.join(crate::history::PATH).exists();
    if has_history || !Layout::is_store_dir(&root) {
        let place = Place::at_or_around(path)?;
        let (tree, history) = (Directory(place.root.clone()), place.open_history()?);
        return Ok((place, Box::new(tree), history));
    }
    let survey =
        Survey::take(&root, &Settings::default(), Intent::Inspect, &crate::progress::bar("reading"))?;
    if !survey.findings.is_empty() {
        super::warn("the store is damaged; `bookiefs check` says how");
    }
    let history = survey.history()?.with_context(|| format!("{} has no history", text::path(&root)))?;
    Ok((
        Place { root, below: Vec::new(), is_mount: false },
        Box::new(survey),
        HistoryFile::of(Cursor::new(history)),
    ))
}

fn read_receipts(path: &Path) -> Result<Vec<Receipt>> {
    let shown = text::path(path);
    let mut bytes = Vec::new();
    let file = std::fs::File::open(if path == "-" { Path::new("/dev/stdin") } else { path });
    let read = file.and_then(|file| file.take(LARGEST_RECEIPT_FILE + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read the receipt {shown}"))?;
    ensure!(
        bytes.len() as u64 <= LARGEST_RECEIPT_FILE,
        "{shown} is over {}; pick out its receipts with grep",
        text::size(LARGEST_RECEIPT_FILE)
    );
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let receipts = Receipt::find_all(&text);
    ensure!(
        !receipts.is_empty(),
        "{shown} has no whole receipt; one is a line of `bookiefs attest`, from {{\"store\": to the closing brace"
    );
    let broken = text.matches("{\"store\"").count().saturating_sub(receipts.len());
    if broken > 0 {
        super::warn(format!(
            "{shown} also has {broken} receipts that are cut short or garbled, and they are left out"
        ));
    }
    Ok(receipts)
}
