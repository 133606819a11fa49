//! `bookiefs gc`

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};

use super::reports::Reports;

const EXAMPLES: &str = "\
Examples:
  bookiefs gc /var/log";

/// Collect and compact now, and say what that freed
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    mountpoint: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    let reports = Reports::of(&args.mountpoint)?;
    let control = reports.open_control()?;
    let collection = std::thread::spawn(move || control.run("gc"));
    let bar = crate::progress::bar("compacting");
    while !collection.is_finished() {
        let progress = reports.snapshot()?.gc;
        if progress.running {
            bar(progress.done_bytes, progress.total_bytes);
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    drop(bar);
    let outcome = collection.join().map_err(|_| anyhow!("the write to control failed"))?;
    let snapshot = reports.snapshot()?;
    match outcome {
        Ok(()) => Ok(writeln!(std::io::stdout(), "{}", snapshot.gc.last)?),
        Err(_) if snapshot.gc.failed => bail!("gc {}", snapshot.gc.last),
        // In an outage it is refused before it has anything to say.
        Err(error) => bail!("gc could not finish: {}", snapshot.reason.unwrap_or_else(|| error.to_string())),
    }
}
