//! `bookiefs status`

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use crate::report::{Snapshot, render_status};

pub const UNKNOWN: u8 = 3;

/// Show the state of a mount; exits 0 if fine, 1 on a warning, 2 if it refuses writes, 3 if unknown
#[derive(clap::Args)]
pub struct Args {
    mountpoint: PathBuf,
    /// Print .bookie/status.json; with --watch, as one line a second
    #[arg(long)]
    json: bool,
    /// Show it again every second
    #[arg(long)]
    watch: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let (reports, mut terminal) = (super::Reports::of(&args.mountpoint)?, console::Term::stdout());
    loop {
        let json = reports.json()?;
        let snapshot: Snapshot = serde_json::from_str(&json)?;
        if args.watch && !args.json && terminal.is_term() {
            terminal.clear_screen()?;
        }
        let text = match (args.json, args.watch) {
            (true, true) => serde_json::from_str::<serde_json::Value>(&json)?.to_string() + "\n",
            (true, false) => json,
            (false, _) => render_status(&snapshot, console::colors_enabled()),
        };
        let shown = terminal.write_all(text.as_bytes());
        if !args.watch {
            // The exit code matters even to a caller that has stopped reading.
            return Ok(if snapshot.reason.is_some() { 2 } else { u8::from(!snapshot.warnings.is_empty()) });
        }
        shown?;
        std::thread::sleep(Duration::from_secs(1));
    }
}
