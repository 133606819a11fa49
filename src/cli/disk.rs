//! `bookiefs disk`

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::job;
use super::log::Log;
use super::reports::Reports;
use super::stream::unexpected;
use crate::adoption::Adoption;
use crate::daemon::mounts::{self, Mount};
use crate::daemon::resolve;
use crate::fs::stream::protocol::{JobOrder, JobOutcome, PathQuestion};
use crate::text;

const EXAMPLES: &str = "\
Examples:
  bookiefs disk add /var/log /mnt/disk2/bookiefs
  bookiefs disk remove /var/log /mnt/disk1/bookiefs

.bookie/disks lists a mount's directories.";

/// Give a mounted store another ledger directory, or take one away
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a new or empty directory, whose room counts at once
    #[command(after_help = EXAMPLES)]
    Add(Target),
    /// Move all off a ledger directory, at compaction-rate, and drop it
    #[command(after_help = EXAMPLES)]
    Remove(Target),
}

#[derive(clap::Args)]
struct Target {
    mountpoint: PathBuf,
    dir: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    let (Action::Add(target) | Action::Remove(target)) = &args.action;
    let reports = Reports { mount: super::find_mount(&target.mountpoint)? };
    let dir = resolve(&target.dir)?;
    let shown = text::path(&dir);
    ensure!(
        dir.to_str().is_some(),
        "{shown} is not UTF-8, which a store's directories must be; name another"
    );
    let done = match args.action {
        Action::Add(_) => add(&reports.mount, &dir).with_context(|| format!("cannot add {shown}"))?,
        Action::Remove(_) => {
            remove(&reports.mount, &dir).with_context(|| format!("cannot remove {shown}"))?
        }
    };
    update_unit(&reports.mount)
        .context("that is done, but the unit that mounts it at boot is out of date; run this again")?;
    let snapshot = reports.snapshot()?;
    writeln!(stdout(), "{done}; the store has room for {}", text::size(snapshot.bytes.available))?;
    if let Some(reason) = snapshot.reason {
        super::warn(format!("it refuses appends: {reason}"));
    }
    Ok(())
}

fn add(mount: &Mount, dir: &Path) -> Result<String> {
    ensure!(mounts::locate(dir).is_err(), "it is on a bookiefs mount; name a directory on a disk");
    super::check_place_for_dir(dir)?;
    Log::open(&mount.mountpoint)?
        .ask(PathQuestion::AddDisk(dir.into()))
        .map_err(super::explain_older_worker)?;
    Ok(format!("added {}, which the store needs at every mount from now on", text::path(dir)))
}

fn remove(mount: &Mount, dir: &Path) -> Result<String> {
    let JobOutcome::Removed { moved_bytes } = job::run(mount, JobOrder::RemoveDisk(dir.into()), "moving")?
    else {
        return Err(unexpected());
    };
    let set_aside = dir.join("set-aside");
    if set_aside.exists() {
        super::warn(format!(
            "{} stays, with what repairs have given up; copy or delete it",
            text::path(&set_aside)
        ));
    }
    Ok(format!("moved {} off {}, and removed it", text::size(moved_bytes), text::path(dir)))
}

/// The unit of an adopted directory waits for the store's disks at boot.
fn update_unit(mount: &Mount) -> Result<()> {
    let adoption = Adoption::read(&mount.store)?;
    adoption.as_ref().and_then(Adoption::units).map_or(Ok(()), |units| units.update_mount())
}
