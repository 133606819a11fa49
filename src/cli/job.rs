//! Asks a mount for long work, and shows its progress until it is done.

use std::time::Duration;

use anyhow::{Result, bail};

use super::log::Log;
use super::stream::unexpected;
use crate::bookie::JobState;
use crate::daemon::mounts::Mount;
use crate::fs::stream::protocol::{JobOrder, JobOutcome, PathQuestion, Response};

const PAUSE: Duration = Duration::from_millis(50);

/// `activity` labels the progress bar.
pub fn run(mount: &Mount, order: JobOrder, activity: &'static str) -> Result<JobOutcome> {
    let root = Log::open(&mount.mountpoint)?;
    let bar = crate::progress::bar(activity);
    let mut first_asked = None;
    loop {
        let answer = root.ask(PathQuestion::Job { order: order.clone(), asked: first_asked });
        let Response::Job { asked, state } = answer.map_err(super::explain_older_worker)? else {
            return Err(unexpected());
        };
        first_asked = Some(asked);
        match state {
            JobState::Done(JobOutcome::Failed(reason)) => bail!(reason),
            JobState::Done(outcome) => return Ok(outcome),
            JobState::Running { done_bytes, total_bytes } => bar(done_bytes, total_bytes),
        }
        std::thread::sleep(PAUSE);
    }
}
