//! `bookiefs status`

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use crate::report::{Snapshot, render_status};

// The exit codes are those of a Nagios plugin.
const FINE: u8 = 0;
const WARNING: u8 = 1;
const REFUSING_WRITES: u8 = 2;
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
    let reports = super::Reports::of(&args.mountpoint)?;
    let mut terminal = console::Term::stdout();
    loop {
        let json = reports.read("status.json")?;
        let snapshot: Snapshot = serde_json::from_str(&json)?;
        if args.watch && !args.json && terminal.is_term() {
            terminal.clear_screen()?;
        }
        let text = if !args.json {
            render_status(&snapshot, console::colors_enabled())
        } else if args.watch {
            let on_one_line = serde_json::from_str::<serde_json::Value>(&json)?.to_string();
            on_one_line + "\n"
        } else {
            json
        };
        let shown = terminal.write_all(text.as_bytes());
        if !args.watch {
            // The exit code matters even to a caller that has stopped reading.
            return Ok(exit_code(&snapshot));
        }
        shown?;
        std::thread::sleep(Duration::from_secs(1));
    }
}

fn exit_code(snapshot: &Snapshot) -> u8 {
    if snapshot.reason.is_some() {
        REFUSING_WRITES
    } else if snapshot.warnings.is_empty() {
        FINE
    } else {
        WARNING
    }
}
