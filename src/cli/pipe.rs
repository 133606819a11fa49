//! Waiting, in a way that ends when whoever reads the output has gone. Nothing else tells a command that has
//! nothing to write.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Result;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

pub fn sleep(time: Duration) -> Result<()> {
    wait(None, time).map(drop)
}

/// Whether the file gets more entries in time.
pub fn wait_for_entries(file: &File, timeout: Duration) -> Result<bool> {
    wait(Some(PollFd::new(file.as_fd(), PollFlags::POLLPRI)), timeout)
}

fn wait(awaited: Option<PollFd>, timeout: Duration) -> Result<bool> {
    let stdout = io::stdout();
    let mut fds = vec![PollFd::new(stdout.as_fd(), PollFlags::empty())];
    fds.extend(awaited);
    let millis = timeout.as_nanos().div_ceil(1_000_000);
    match poll(&mut fds, PollTimeout::try_from(millis).unwrap_or(PollTimeout::MAX)) {
        Ok(_) if fds[0].any() == Some(true) => Err(io::Error::from(ErrorKind::BrokenPipe).into()),
        Ok(ready) => Ok(ready > 0),
        Err(Errno::EINTR) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}
