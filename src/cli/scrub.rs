//! `bookiefs scrub`

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Result, bail};

use super::job;
use super::stream::unexpected;
use crate::bookie::ScrubOutcome;
use crate::fs::stream::protocol::{JobOrder, JobOutcome};
use crate::text;

const DAMAGED: u8 = 1;
pub const CANNOT_TELL: u8 = 2;

const EXAMPLES: &str = "\
Examples:
  bookiefs scrub /var/log

It reads at compaction-rate. For full speed: bookiefs set /var/log compaction-rate none";

/// Read a mounted store back from its disks now; exits 0 if sound, 1 if damaged, 2 if it cannot tell
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A mount or a follower
    mountpoint: PathBuf,
}

pub fn run(args: Args) -> Result<u8> {
    let mount = super::find_mount(&args.mountpoint)?;
    let JobOutcome::Scrubbed(outcome) = job::run(&mount, JobOrder::Scrub, "verifying")? else {
        return Err(unexpected());
    };
    let read = text::size(outcome.read_bytes);
    let (code, verdict) = match outcome {
        ScrubOutcome { has_damage: true, unread_bytes, .. } => {
            let unread = text::size(unread_bytes);
            (
                DAMAGED,
                format!(
                    "found damage, with {unread} unreadable; `bookiefs events` says where, and `bookiefs heal MOUNT --from BACKUP` restores it"
                ),
            )
        }
        ScrubOutcome { error: Some(error), .. } => {
            bail!("the scrub read {read}, and could not finish: {error}")
        }
        _ => (0, "found no damage".into()),
    };
    // The exit code matters even to a caller that has stopped reading.
    let _ = writeln!(stdout(), "read {read}, and {verdict}");
    Ok(code)
}
