//! `bookiefs restart`

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::inquiry::{self, explain_silence};
use crate::daemon::Bulletin;
use crate::daemon::mounts::Mount;
use crate::{process, text};

const NO_SUPERVISOR: &str = "the mount's supervisor has died; unmount, then mount again";
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
/// After this long the command says why it is not done. It leaves if that is a disk or a cluster.
const PATIENCE: Duration = Duration::from_secs(4);

const EXAMPLES: &str = "\
Examples:
  bookiefs restart /var/log";

/// Replace the worker with one from the installed binary, even if it hangs; open files stay open
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    mountpoint: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    let mount = super::find_mount(&args.mountpoint)?;
    let (supervisor_pid, restarts_before) = find_supervisor(&mount)?;
    kill(Pid::from_raw(supervisor_pid as i32), Signal::SIGUSR2)
        .context("only the mounting user and root may restart a mount")?;
    let started = Instant::now();
    let mut has_warned = false;
    loop {
        std::thread::sleep(Duration::from_millis(5));
        let answer = inquiry::ask(&mount.mountpoint, ANSWER_TIMEOUT)?;
        if let Some(answer) = &answer {
            let snapshot = answer.snapshot()?;
            snapshot.supervision.supervisor_pid.context(NO_SUPERVISOR)?;
            if snapshot.supervision.restarts > restarts_before {
                if let Some(error) = snapshot.supervision.restart_error {
                    bail!("{error}; the mount is still served by version {}", snapshot.version);
                }
                println!("worker {} of version {} is serving", snapshot.worker_pid, snapshot.version);
                return Ok(());
            }
        }
        if started.elapsed() < PATIENCE {
            continue;
        }
        if answer.is_none()
            && let Some(bulletin) = Bulletin::of(&mount)
        {
            let why = explain_silence(Some(&bulletin));
            if bulletin.health.waits_for_storage() {
                bail!("the restart has begun, and is held up: {why}");
            }
            if bulletin.health.is_hung() && bulletin.restarts > restarts_before {
                bail!("the restart has not helped: {why}");
            }
        }
        if !has_warned {
            super::warn("the restart is under way, and goes on by itself if you stop waiting");
            has_warned = true;
        }
    }
}

/// Its pid, and how many restarts it has ended.
fn find_supervisor(mount: &Mount) -> Result<(u32, u64)> {
    // A supervisor of the first release posts no bulletin, and then only the worker can tell.
    let bulletin = Bulletin::of(mount);
    let limit = if bulletin.is_some() { ANSWER_TIMEOUT } else { PATIENCE };
    let Some(answer) = inquiry::ask(&mount.mountpoint, limit)? else {
        let silent =
            || format!("{} does not answer: {}", text::path(&mount.mountpoint), explain_silence(None));
        return bulletin.map(|bulletin| (bulletin.supervisor_pid, bulletin.restarts)).with_context(silent);
    };
    let supervision = answer.snapshot()?.supervision;
    let pid = supervision.supervisor_pid.context(NO_SUPERVISOR)?;
    // From another pid namespace, the number could be a stranger's.
    let is_ours =
        bulletin.is_some() || process::first_argument(pid).is_some_and(|command| command == "mount");
    ensure!(is_ours, "the mount's supervisor is not visible from here; run this where it was mounted");
    Ok((pid, supervision.restarts))
}
