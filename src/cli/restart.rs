//! `bookiefs restart`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Replace the worker with one from the installed binary; open files stay open
#[derive(clap::Args)]
pub struct Args {
    mountpoint: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    const NO_SUPERVISOR: &str = "the mount's supervisor has died; unmount, then mount again";
    let reports = super::Reports::of(&args.mountpoint)?;
    let before = reports.snapshot()?.supervision;
    let pid = before.supervisor_pid.context(NO_SUPERVISOR)?;
    // From another pid namespace, the number could be a stranger's.
    let is_ours = crate::process::first_argument(pid).is_some_and(|command| command == "mount");
    ensure!(is_ours, "the mount's supervisor is not visible from here; run this where it was mounted");
    kill(Pid::from_raw(pid as i32), Signal::SIGUSR2)
        .context("only the mounting user and root may restart a mount")?;
    loop {
        std::thread::sleep(Duration::from_millis(5));
        let snapshot = reports.snapshot()?;
        snapshot.supervision.supervisor_pid.context(NO_SUPERVISOR)?;
        if snapshot.supervision.restarts == before.restarts {
            continue;
        }
        if let Some(error) = snapshot.supervision.restart_error {
            bail!("{error}; the mount is still served by version {}", snapshot.version);
        }
        println!("worker {} of version {} is serving", snapshot.worker_pid, snapshot.version);
        return Ok(());
    }
}
