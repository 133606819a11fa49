//! `bookiefs ls`

mod render;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::log::Log;
use crate::fs::BOOKIE_DIR;
use crate::fs::stream::protocol::PartContent;
use crate::ids::LedgerId;
use crate::text;

const EXAMPLES: &str = "\
Examples:
  bookiefs ls /var/log/apps
  bookiefs ls nginx/access.log --json";

/// List logs with all their parts: the live file, and those that were rotated, rolled or retired
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Logs, or directories to look through
    #[arg(default_value = ".", value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// One object a line, for each log
    #[arg(long)]
    json: bool,
}

/// A log as it is shown.
struct Listing {
    path: PathBuf,
    /// Oldest first.
    parts: Vec<ListedPart>,
    /// How many more it has, which the caller may not read.
    private_parts: usize,
    has_file: bool,
}

struct ListedPart {
    path: PathBuf,
    rank: u64,
    is_current: bool,
    content: PartContent,
}

pub fn run(args: Args) -> Result<()> {
    let mut listings = Vec::new();
    let mut failures = 0;
    let mut report = |error: anyhow::Error| {
        eprintln!("bookiefs: {error:#}");
        failures += 1;
    };
    for path in &args.paths {
        match list_path(path, &mut report) {
            Ok(found) => listings.extend(found),
            Err(error) => report(error),
        }
    }
    if args.json {
        render::json(&listings)?
    } else {
        render::table(&listings)?
    }
    ensure!(failures == 0, "the list is complete but for the above");
    Ok(())
}

fn list_path(path: &Path, report: &mut impl FnMut(anyhow::Error)) -> Result<Vec<Listing>> {
    let top = Log::open(path)?;
    if top.has_parts()? {
        return Ok(vec![list_log(&top)?]);
    }
    let mut paths = BTreeSet::from_iter(top.former_paths()?);
    if path.is_dir() {
        paths.extend(files_below(path, report));
    } else {
        ensure!(!path.is_file(), "{}: {}", top.name, crate::fs::Invalid::InPlace);
        ensure!(!paths.is_empty(), "{}: no file has this name, and none that had it is kept", top.name);
    }
    let mut listings = Vec::new();
    for below in paths {
        match top.join(&below).and_then(|log| list_log(&log)) {
            Ok(listing) => listings.push(listing),
            Err(error) => report(error),
        }
    }
    show_each_part_once(&mut listings);
    Ok(listings)
}

/// The paths are relative to `top`.
fn files_below(top: &Path, report: &mut impl FnMut(anyhow::Error)) -> Vec<PathBuf> {
    let mut files = Vec::new();
    let mut pending = vec![PathBuf::new()];
    while let Some(dir) = pending.pop() {
        let listing = std::fs::read_dir(top.join(&dir))
            .with_context(|| format!("cannot list {}", text::path(&top.join(&dir))));
        let Ok(listing) = listing.map_err(&mut *report) else { continue };
        for entry in listing.flatten() {
            match entry.file_type() {
                Ok(kind) if kind.is_file() => files.push(dir.join(entry.file_name())),
                Ok(kind) if kind.is_dir() && entry.file_name().as_encoded_bytes() != BOOKIE_DIR => {
                    pending.push(dir.join(entry.file_name()));
                }
                _ => {}
            }
        }
    }
    files
}

fn list_log(log: &Log) -> Result<Listing> {
    let mut listing = Listing { path: log.path(), parts: Vec::new(), private_parts: 0, has_file: false };
    for part in log.parts(0, None, true)? {
        listing.has_file |= part.is_current;
        match part.content {
            Some(content) => listing.parts.push(ListedPart {
                path: log.location(&content),
                rank: part.rank,
                is_current: part.is_current,
                content,
            }),
            None => listing.private_parts += 1,
        }
    }
    Ok(listing)
}

/// A ledger is a part at each path that it has had. It is shown at the first of those that is still a log's:
/// `access.log.2` under `access.log`, and a file that was written under a temporary name under its own.
fn show_each_part_once(listings: &mut Vec<Listing>) {
    let mut homes = BTreeMap::<LedgerId, _>::new();
    for (index, listing) in listings.iter().enumerate() {
        for part in &listing.parts {
            let is_abandoned = !listing.has_file && !part.content.ended_here;
            let preference = (is_abandoned, part.rank, part.is_current, index);
            homes
                .entry(part.content.info.id)
                .and_modify(|best| *best = preference.min(*best))
                .or_insert(preference);
        }
    }
    for (index, listing) in listings.iter_mut().enumerate() {
        listing.parts.retain(|part| matches!(homes[&part.content.info.id], (.., home) if home == index));
    }
    listings.retain(|listing| !listing.parts.is_empty() || listing.private_parts > 0);
}
