//! `bookiefs heal`

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::job;
use super::stream::unexpected;
use crate::bookie::Healing;
use crate::daemon::{mounts, resolve};
use crate::fs::stream::protocol::{JobOrder, JobOutcome};
use crate::text;

const STILL_DAMAGED: u8 = 1;
pub const FAILED: u8 = 2;

const EXAMPLES: &str = "\
Examples:
  bookiefs heal /var/log --from /mnt/backup/web1

It reads the whole store, at compaction-rate. For full speed: bookiefs set /var/log compaction-rate none";

/// Restore a mounted store's damaged blocks from a backup; exits 0 if it is then sound, 1 if damage remains, 2 on an error
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    mountpoint: PathBuf,
    /// A backup of this store that is not mounted
    #[arg(long, value_name = "DIR")]
    from: PathBuf,
}

pub fn run(args: Args) -> Result<u8> {
    let mount = super::find_mount(&args.mountpoint)?;
    let backup = resolve(&args.from)?;
    let shown = text::path(&backup);
    ensure!(backup.to_str().is_some(), "{shown} is not UTF-8; rename the backup");
    ensure!(
        backup != mount.store,
        "{shown} is the store itself; name a directory that `bookiefs backup` has made"
    );
    ensure!(
        mounts::locate(&backup).is_err(),
        "{shown} is on a bookiefs mount; name the backup's own directory, and unmount it"
    );
    let outcome = job::run(&mount, JobOrder::Heal { backup }, "healing");
    let JobOutcome::Healed(healing) = outcome.with_context(|| format!("cannot heal from {shown}"))? else {
        return Err(unexpected());
    };
    // The exit code matters even to a caller that has stopped reading.
    let _ = writeln!(stdout(), "{}", describe(&healing).join("\n"));
    Ok(if healing.is_complete() { 0 } else { STILL_DAMAGED })
}

fn describe(healing: &Healing) -> Vec<String> {
    let Healing { restored_bytes, unreadable_bytes, rewritten_logs, logs_left_damaged, is_catalog_damaged } =
        *healing;
    if *healing == Healing::default() {
        return vec!["found no damage".into()];
    }
    let mut lines = vec![format!(
        "restored {}; damaged entry logs rewritten: {rewritten_logs}",
        text::size(restored_bytes)
    )];
    if unreadable_bytes > 0 {
        lines.push(format!(
            "{} cannot be read, as the backup lacks that or is not shown to be of the same past; `bookiefs events` says \
             where, and what has been set aside",
            text::size(unreadable_bytes)
        ));
    }
    if logs_left_damaged > 0 {
        lines.push(format!(
            "damaged entry logs left as they are: {logs_left_damaged}; try another backup, or unmount and run \
             `bookiefs check --repair --from`, which restores what it can and gives up the rest"
        ));
    }
    if is_catalog_damaged {
        lines.push(
            "the catalog is damaged on disk, so the store will not mount again; copy out what the backup lacks, then \
             unmount and run `bookiefs check --repair --from`"
                .into(),
        );
    }
    lines
}
