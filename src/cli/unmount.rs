//! `bookiefs unmount`

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;

use crate::medium::StoreLock;
use crate::text;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(120);

/// Unmount, and wait until the store is closed
#[derive(clap::Args)]
pub struct Args {
    mountpoint: PathBuf,
    /// Leave the tree now and return; the store closes when its last open file does
    #[arg(long)]
    lazy: bool,
}

pub fn run(args: Args) -> Result<()> {
    let mount = super::find_mount(&args.mountpoint)?;
    let shown = text::path(&mount.mountpoint);
    let lazy = args.lazy || mount.is_dead();
    match mount.unmount(lazy) {
        Err(error) if error.downcast_ref() == Some(&Errno::EBUSY) => match &mount.holders()[..] {
            [] => bail!(
                "{shown} is busy: another user's process or another mount holds it; end that, or use --lazy"
            ),
            holders => bail!("{shown} is busy, held by {}; stop them, or use --lazy", holders.join(", ")),
        },
        outcome => outcome.with_context(|| format!("cannot unmount {shown}"))?,
    }
    if lazy {
        return Ok(());
    }
    // The daemon holds the store's lock until it has closed the store.
    let started = Instant::now();
    while matches!(StoreLock::try_take(&mount.store), Ok(None)) {
        ensure!(
            started.elapsed() < CLOSE_TIMEOUT,
            "{shown} is unmounted, but its store is still open; is it mounted elsewhere too?"
        );
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}
