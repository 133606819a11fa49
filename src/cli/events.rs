//! `bookiefs events`

use std::collections::HashMap;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::reports::Reports;

const FOLLOW_PAUSE: Duration = Duration::from_millis(250);

const EXAMPLES: &str = "\
Examples:
  bookiefs events /var/log
  bookiefs events /var/log --follow | grep --line-buffered refused";

/// Show what has lately happened on a mount: refusals, changes of state, deletions, damage
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Any path on the mount
    mount: PathBuf,
    /// Go on showing new events. One that repeats is shown again, with its new count
    #[arg(short, long)]
    follow: bool,
}

pub fn run(args: Args) -> Result<()> {
    let reports = Reports::of(&args.mount)?;
    let mut out = std::io::stdout().lock();
    let mut shown = String::new();
    loop {
        let events = reports.read("events")?;
        for line in new_lines(&shown, &events) {
            writeln!(out, "{line}")?;
        }
        if !args.follow {
            return Ok(());
        }
        shown = events;
        std::thread::sleep(FOLLOW_PAUSE);
    }
}

/// Rows leave the report from anywhere in it, and two can be equal. So they are counted, and not matched by position.
fn new_lines<'a>(old: &str, new: &'a str) -> Vec<&'a str> {
    let mut old_counts = HashMap::<_, usize>::new();
    for line in old.lines() {
        *old_counts.entry(line).or_default() += 1;
    }
    let mut lines = Vec::new();
    for line in new.lines() {
        match old_counts.get_mut(line) {
            Some(count @ 1..) => *count -= 1,
            _ => lines.push(line),
        }
    }
    lines
}
