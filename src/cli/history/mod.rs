//! `bookiefs history`

mod place;
mod words;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufWriter, Write, stdout};
use std::path::PathBuf;

use anyhow::Result;

use self::place::is_at_or_below;
pub use self::place::{HistoryFile, Place};
pub use self::words::Words;
use crate::history::{Event, File, Record};
use crate::ids::{LedgerId, Time};
use crate::text;

const EXAMPLES: &str = "\
Examples:
  bookiefs history /var/log/audit/pay.log        who has moved or deleted it, and when
  bookiefs history /var/log --since yesterday    all changes, with mounts and settings
  bookiefs history /var/log --json | jq 'select(.event == \"delete\")'";

/// Say who created, renamed, sealed or deleted what is or was at a path, and when
///
/// It follows each file that has been at the path to wherever it went. For a directory it shows all below it, and for
/// the root of a mount also mounts, repairs and changes of settings. Only root and the mounting user may.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// On a mount or in an export; it need not exist any more
    path: PathBuf,
    /// Leave out what came before, such as 10:15, yesterday or "2026-12-25 10:15"
    #[arg(long, value_name = "TIME", value_parser = super::time::argument, allow_hyphen_values = true)]
    since: Option<Time>,
    /// Print the records as they are stored, with digests and receipts too
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    super::time::check_window(args.since, None, false)?;
    let place = Place::around(&args.path)?;
    let mut lines = place.open_history()?;
    let ledgers = ledgers_seen_at(&place, &mut lines)?;
    let words = Words::new(place.is_mount);
    let mut out = BufWriter::new(stdout().lock());
    let mut oldest = None;
    let mut has_found_any = false;
    while let Some(line) = lines.next()? {
        let Some(record) = Record::parse(line) else { continue };
        oldest.get_or_insert(record.time);
        let is_about_path = place.below.is_empty() || is_about(&place, &ledgers, &record);
        // What was only counted may have been about any path.
        let may_hide_something = matches!(record.event, Event::Folding { .. } | Event::Folded { .. });
        if !(is_about_path || may_hide_something) || args.since.is_some_and(|since| record.time < since) {
            continue;
        }
        let is_routine =
            matches!(record.event, Event::Digest { .. } | Event::Attest { .. } | Event::Segment { .. });
        if args.json {
            out.write_all(line)?;
        } else if !is_routine {
            writeln!(out, "{}", words.sentence(&record))?;
        }
        has_found_any |= is_about_path && (args.json || !is_routine);
    }
    out.flush()?;
    if !has_found_any {
        let reach = match oldest {
            Some(oldest) => format!("it reaches back to {}", super::time::show_to_the_second(oldest)),
            None => "it begins with the first change to a name".into(),
        };
        eprintln!("bookiefs: the history has no such record of {}; {reach}", text::path(&args.path));
    }
    Ok(())
}

/// The ledgers that any record has at or below the path, or at a path that a directory's rename has turned into that.
fn ledgers_seen_at(place: &Place, lines: &mut HistoryFile) -> Result<BTreeSet<LedgerId>> {
    let mut ledgers = BTreeSet::new();
    if place.below.is_empty() {
        return Ok(ledgers);
    }
    let former_paths = former_paths(place, lines)?;
    let mut number = 0;
    while let Some(line) = lines.next()? {
        number += 1;
        let is_wanted = |path: Vec<u8>| {
            place.includes(&path)
                || former_paths.iter().any(|(top, until)| number < *until && is_at_or_below(&path, top))
        };
        if let Some(Record { event, file: Some(file), .. }) = Record::parse(line)
            && paths_of(&event, &file).any(is_wanted)
        {
            ledgers.extend(file.ledger);
        }
    }
    lines.rewind()?;
    Ok(ledgers)
}

/// What the path was called before the directories on its way were renamed, each with the number of that line.
fn former_paths(place: &Place, lines: &mut HistoryFile) -> Result<BTreeMap<Vec<u8>, u64>> {
    let mut renames = Vec::new();
    let mut number = 0;
    while let Some(line) = lines.next()? {
        number += 1;
        if memchr::memmem::find(line, File::DIRECTORY.as_bytes()).is_some()
            && let Some(Record { event: Event::Rename { to }, file: Some(file), .. }) = Record::parse(line)
            && file.is_directory()
        {
            renames.push((number, file.path.bytes(), to.bytes()));
        }
    }
    lines.rewind()?;
    let mut path = place.below.clone();
    let mut former_paths = BTreeMap::new();
    for (number, from, to) in renames.into_iter().rev() {
        if is_at_or_below(&path, &to) {
            path = [&from, &path[to.len()..]].concat();
            former_paths.entry(path.clone()).or_insert(number);
        }
    }
    Ok(former_paths)
}

fn is_about(place: &Place, ledgers: &BTreeSet<LedgerId>, record: &Record) -> bool {
    let Some(file) = &record.file else { return false };
    let moves_all_below = file.is_directory() && matches!(record.event, Event::Rename { .. });
    let touches =
        |path: Vec<u8>| place.includes(&path) || moves_all_below && is_at_or_below(&place.below, &path);
    file.ledger.is_some_and(|id| ledgers.contains(&id)) || paths_of(&record.event, file).any(touches)
}

fn paths_of<'a>(event: &'a Event, file: &'a File) -> impl Iterator<Item = Vec<u8>> {
    [Some(&file.path), event.other_path()].into_iter().flatten().map(|path| path.bytes())
}
