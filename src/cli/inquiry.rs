//! Asks a mount for its status, and gives up if it does not answer.
//!
//! A call that a hung worker has taken cannot be interrupted, not even by SIGKILL, and its process cannot exit.
//! So a child process makes all the calls, and can be left behind.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::reports::Reports;
use crate::daemon::{Bulletin, resolve};
use crate::report::Snapshot;
use crate::{sys, text, threads};

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub mountpoint: PathBuf,
    /// The path that was asked about is the mount point itself.
    pub is_of_mountpoint: bool,
    /// The text of `status.json`.
    pub json: String,
}

impl Answer {
    pub fn snapshot(&self) -> Result<Snapshot> {
        serde_json::from_str(&self.json).context("status.json is not as expected")
    }
}

/// `None` if the mount that `path` is on has not answered within `limit`.
pub fn ask(path: &Path, limit: Duration) -> Result<Option<Answer>> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("bookiefs").args(["inquire", "--"]).arg(path);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = command.spawn().context("cannot start a process to ask the mount")?;
    let pid = Pid::from_raw(child.id() as i32);
    let (sender, receiver) = crossbeam_channel::bounded(1);
    threads::spawn("inquiry", move || {
        // It fails if the caller has stopped waiting.
        let _ = sender.send(child.wait_with_output());
    });
    let Ok(output) = receiver.recv_timeout(limit) else {
        let _ = kill(pid, Signal::SIGKILL);
        return Ok(None);
    };
    let output = output?;
    ensure!(output.status.success(), "the process that asked the mount ended with {}", output.status);
    let answer: Result<Answer, String> = serde_json::from_slice(&output.stdout)?;
    answer.map(Some).map_err(anyhow::Error::msg)
}

#[derive(clap::Args)]
pub struct Args {
    path: PathBuf,
}

/// The child's side.
pub fn run(args: Args) -> Result<()> {
    // If it is left behind, it must not hold the pipes and locks of whoever ran the command.
    sys::close_inherited_descriptors();
    let answer = Reports::of(&args.path).and_then(|reports| {
        Ok(Answer {
            json: reports.read("status.json")?,
            is_of_mountpoint: resolve(&args.path)? == reports.mount.mountpoint,
            mountpoint: reports.mount.mountpoint,
        })
    });
    let answer = answer.map_err(|error| format!("{error:#}"));
    Ok(std::io::stdout().write_all(&serde_json::to_vec(&answer)?)?)
}

/// Why a mount does not answer, and what will come of that.
pub fn explain_silence(bulletin: Option<&Bulletin>) -> String {
    let Some(Bulletin { worker_pid, health, since, hang_timeout, .. }) = bulletin else {
        return "its worker may hang, or wait for a disk, and no supervisor says which; try as root, and where it \
                was mounted"
            .into();
    };
    let worker = format!("its worker (pid {worker_pid}) {health}");
    let since = text::duration(*since);
    if health.waits_for_storage() {
        format!("{worker}, as it has been for {since}; it goes on by itself once that answers")
    } else if !health.is_hung() {
        format!("{worker}; try again")
    } else if let Some(timeout) = hang_timeout {
        format!(
            "{worker}, and has made no progress for {since}; it is replaced after {}, or now by `bookiefs restart`",
            text::duration(*timeout)
        )
    } else {
        format!("{worker}, and has made no progress for {since}; `bookiefs restart` replaces it")
    }
}
