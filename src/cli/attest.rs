//! `bookiefs attest`

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::log::Log;
use super::stream::unexpected;
use crate::fs::stream::protocol::{PathQuestion, Response};
use crate::history::Uncovered;

const EXAMPLES: &str = "\
Examples:
  bookiefs attest /var/log | ssh vault 'cat >> receipts/web1'";

/// Record a digest of every file that has changed, and print a receipt to keep off the host
///
/// With the receipt, `bookiefs verify` can later prove that nothing written by now has been altered. Only root and
/// the mounting user may. The receipt goes to the daemon's log too.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    mountpoint: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    let root = Log::open(&super::find_mount(&args.mountpoint)?.mountpoint)?;
    let (line, Uncovered { left_out, withheld }) =
        await_receipt(&root).map_err(super::explain_older_worker)?;
    writeln!(stdout(), "{line}")?;
    if left_out > 0 {
        super::warn(format!(
            "the store is full, so the receipt does not cover the latest bytes of {left_out} files; free some space, \
             and attest again"
        ));
    }
    if withheld > 0 {
        super::warn(format!(
            "the receipt does not cover {withheld} new files, whose owners have used up their share of the history; \
             raise history-max-size"
        ));
    }
    Ok(())
}

fn await_receipt(root: &Log) -> Result<(String, Uncovered)> {
    let bar = crate::progress::bar("hashing");
    let started = Instant::now();
    let mut first_asked = None;
    loop {
        match root.ask(PathQuestion::Attest { asked: first_asked })? {
            Response::Receipt { line, uncovered } => return Ok((line, uncovered)),
            Response::Attesting { asked, done_bytes, total_bytes } => {
                first_asked = Some(asked);
                bar(done_bytes, total_bytes);
            }
            _ => return Err(unexpected()),
        }
        std::thread::sleep(
            (started.elapsed() / 16).clamp(Duration::from_millis(1), Duration::from_millis(200)),
        );
    }
}
