//! `bookiefs seal`, `fence` and `retire`: the three ways to end what is being written.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::Result;

use super::stream::{Stream, last_entry, unexpected};
use crate::fs::stream::protocol::Request;

pub const SEAL_EXAMPLES: &str = "\
Examples:
  bookiefs seal /var/log/audit/2026-12.log > 2026-12.sha256";

pub const FENCE_EXAMPLES: &str = "\
Examples:
  bookiefs fence /var/log/app.log";

pub const RETIRE_EXAMPLES: &str = "\
Examples:
  bookiefs retire /var/log/app.log";

#[derive(clap::Args)]
pub struct Args {
    file: PathBuf,
}

/// Stdout gets just the line that `sha256sum` would print.
pub fn seal(args: Args) -> Result<()> {
    let stream = Stream::open(&args.file)?;
    let info = stream.ledger(&Request::Seal)?;
    writeln!(stdout(), "{}  {}", hex::encode(info.digest.ok_or_else(unexpected)?), stream.name)?;
    eprintln!("sealed ledger {}; last entry {}", info.id, last_entry(info.entries.end));
    Ok(())
}

pub fn fence(args: Args) -> Result<()> {
    let info = Stream::open(&args.file)?.ledger(&Request::Fence)?;
    writeln!(stdout(), "fenced ledger {}; last entry {}", info.id, last_entry(info.entries.end))?;
    Ok(())
}

pub fn retire(args: Args) -> Result<()> {
    let retired = Stream::open(&args.file)?.ledgers(&Request::Retire)?;
    if let Some(info) = retired.first() {
        writeln!(stdout(), "retired ledger {}; last entry {}", info.id, last_entry(info.entries.end))?;
    } else {
        writeln!(stdout(), "the ledger is empty, so there is nothing to retire")?;
    }
    Ok(())
}
