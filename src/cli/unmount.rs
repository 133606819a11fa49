//! `bookiefs unmount`

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::errno::Errno;

use super::reports::Reports;
use crate::daemon::mounts::Mount;
use crate::daemon::{Bulletin, OutcomeFile};
use crate::medium::StoreLock;
use crate::{process, text};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(120);
/// After this long, the command says what it is waiting for.
const SILENT_WAIT: Duration = Duration::from_secs(2);

const EXAMPLES: &str = "\
Examples:
  bookiefs unmount /var/log/apps";

/// Unmount, and wait until the store is closed
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    mountpoint: PathBuf,
    /// Leave the tree now and return; the store closes when its last open file does
    #[arg(long)]
    lazy: bool,
    /// As umount(8)'s helper: if the store is mounted elsewhere too, that is no error, and nothing is waited for
    #[arg(long, hide = true)]
    helper: bool,
}

pub fn run(args: Args) -> Result<()> {
    let mount = super::find_mount(&args.mountpoint)?;
    if args.lazy || mount.is_dead() {
        return unmount(&mount, true);
    }
    if !args.helper {
        return unmount_and_wait(&mount);
    }
    let outcome = open_outcome(&mount);
    unmount(&mount, false)?;
    // Without a supervisor in sight, this is a container, and the mounts that are left may be out of sight too.
    if outcome.is_none() || !mount.binds()?.is_empty() || mount.bind_in_any_namespace().is_some() {
        return Ok(());
    }
    await_outcome(&mount, outcome)
}

pub(super) fn unmount_and_wait(mount: &Mount) -> Result<()> {
    let outcome = open_outcome(mount);
    unmount(mount, false)?;
    await_outcome(mount, outcome)
}

fn await_outcome(mount: &Mount, outcome: Option<OutcomeFile>) -> Result<()> {
    wait_until_closed(mount)?;
    outcome.map_or(Ok(()), OutcomeFile::read).map_err(|error| {
        anyhow!(
            "{} is unmounted, but {error}; what was not synced may be lost, and the next mount recovers the rest",
            text::path(&mount.mountpoint)
        )
    })
}

fn open_outcome(mount: &Mount) -> Option<OutcomeFile> {
    // The bulletin needs no answer from the worker. A supervisor of the first release posts none.
    let supervisor_pid = match Bulletin::of(mount) {
        Some(bulletin) => bulletin.supervisor_pid,
        None => Reports { mount: mount.clone() }.snapshot().ok()?.supervision.supervisor_pid?,
    };
    OutcomeFile::open(mount, supervisor_pid)
}

fn unmount(mount: &Mount, lazy: bool) -> Result<()> {
    let shown = text::path(&mount.mountpoint);
    let is_busy = |error: &anyhow::Error| error.downcast_ref() == Some(&Errno::EBUSY);
    let mut outcome = mount.unmount(lazy);
    // The mount's own notifier holds it for a moment after a roll.
    for _ in 0..100 {
        if outcome.as_ref().is_err_and(is_busy) {
            std::thread::sleep(Duration::from_millis(10));
            outcome = mount.unmount(lazy);
        }
    }
    match outcome {
        Err(error) if is_busy(&error) => match &mount.holders()[..] {
            [] => bail!(
                "{shown} is busy: another user's process or another mount holds it; end that, or use --lazy"
            ),
            holders => bail!("{shown} is busy, held by {}; stop them, or use --lazy", holders.join(", ")),
        },
        outcome => outcome.with_context(|| format!("cannot unmount {shown}")),
    }
}

/// The daemon holds the store's lock until it has closed the store, and it begins to do so only
/// when the last bind mount has gone.
fn wait_until_closed(mount: &Mount) -> Result<()> {
    let still_open = format!("{} is unmounted, but its store is still open", text::path(&mount.mountpoint));
    let binds: Vec<_> = mount.binds()?.iter().map(|bind| text::path(&bind.mountpoint)).collect();
    ensure!(binds.is_empty(), "{still_open}: it is also mounted on {}; unmount that too", binds.join(", "));
    if closes_within(mount, SILENT_WAIT) {
        return Ok(());
    }
    // Another namespace often ends by itself, with the command that made it, so that is waited for.
    super::warn(format!("{still_open}: {}; waiting up to {} s", obstacle(mount), CLOSE_TIMEOUT.as_secs()));
    ensure!(closes_within(mount, CLOSE_TIMEOUT), "{still_open}: {}", obstacle(mount));
    Ok(())
}

fn closes_within(mount: &Mount, limit: Duration) -> bool {
    let started = Instant::now();
    while matches!(StoreLock::try_take(&mount.store), Ok(None)) {
        if started.elapsed() > limit {
            return false;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    true
}

fn obstacle(mount: &Mount) -> String {
    match mount.bind_in_any_namespace() {
        Some((pid, bind)) => format!(
            "{} (pid {pid}) has it in another mount namespace; end that, or run `nsenter -t {pid} -m umount {}`",
            process::program_name(pid),
            text::path(&bind.mountpoint)
        ),
        None => "the daemon is still writing, or a mount that is out of sight here still uses it".into(),
    }
}
