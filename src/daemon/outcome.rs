//! How `bookiefs unmount` learns whether the store was closed cleanly.
//!
//! By then the mount is gone, and the store's disk may take no more writes. So the supervisor leaves
//! the outcome in a file in memory, which the command has opened beforehand through `/proc`.

use std::fs::File;
use std::io::{self, Write};

use anyhow::{Result, bail};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::mounts::Mount;

const CLOSED: &str = "closed";

pub struct OutcomeFile(File);

/// The device's number keeps a stranger from being taken for the supervisor.
fn name(mount: &Mount) -> String {
    format!("bookiefs-outcome-{}", mount.device)
}

impl OutcomeFile {
    pub(super) fn create(mount: &Mount) -> io::Result<OutcomeFile> {
        Ok(OutcomeFile(memfd_create(name(mount).as_str(), MFdFlags::MFD_CLOEXEC)?.into()))
    }

    /// It must be called before the store's lock is released, since that is what a reader waits for.
    pub(super) fn write(&self, outcome: &Result<()>) -> io::Result<()> {
        match outcome {
            Ok(()) => write!(&self.0, "{CLOSED}"),
            Err(error) => write!(&self.0, "{error:#}"),
        }
    }

    /// `None` if the supervisor is out of this process's sight, or is of a version that has no such file.
    pub fn open(mount: &Mount, supervisor_pid: u32) -> Option<OutcomeFile> {
        crate::process::open_memory_file(supervisor_pid, &name(mount)).map(OutcomeFile)
    }

    pub fn read(self) -> Result<()> {
        match io::read_to_string(self.0)?.as_str() {
            CLOSED => Ok(()),
            "" => bail!("the supervisor died before it had seen the store closed"),
            error => bail!("{error}"),
        }
    }
}
