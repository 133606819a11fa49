//! `bookiefs gc`

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};

/// Collect and compact now, and say what that freed
#[derive(clap::Args)]
pub struct Args {
    mountpoint: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    let reports = super::Reports::of(&args.mountpoint)?;
    let control = std::fs::File::options().write(true).open(reports.0.join("control"));
    let mut control = control.context(
        "cannot open .bookie/control, which takes the mounting user or root, and a mount that is not ro",
    )?;
    let collection = std::thread::spawn(move || control.write_all(b"gc\n"));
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
