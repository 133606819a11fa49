//! `bookiefs unprotect`

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::Result;

use super::stream::Stream;
use crate::fs::stream::protocol::Request;

const EXAMPLES: &str = "\
Examples:
  bookiefs unprotect /logs/tmp/flood.log --reason 'it filled the disk' && rm /logs/tmp/flood.log";

/// Lift min-age from a file until it is next written, so that it can be deleted
///
/// Only root and the mounting user may. Who has done it, and why, goes to .bookie/events, the log and
/// STORE/unprotected.log.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Why, for the record
    #[arg(long, value_name = "TEXT")]
    reason: String,
}

pub fn run(args: Args) -> Result<()> {
    for file in &args.files {
        let stream = Stream::open(file)?;
        match stream.ledgers(&Request::Unprotect { reason: args.reason.clone() })?.first() {
            Some(info) => writeln!(stdout(), "{}: ledger {} can now be deleted", stream.name, info.id)?,
            None => writeln!(stdout(), "{}: min-age does not protect it", stream.name)?,
        }
    }
    Ok(())
}
