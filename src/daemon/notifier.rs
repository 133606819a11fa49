//! The process that makes inotify report rolls, and the worker's thread that tells it what to do.
//!
//! It is a process because its calls wait for the worker, and a worker that waited for itself could not die.
//! It works in directories that services own, so it follows no link and crosses no mount. `fs/notices.rs` says
//! why its calls change nothing.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, RenameFlags, ResolveFlag, open, openat2, renameat2};
use nix::sys::signal::Signal;
use nix::sys::stat::{Mode, SFlag, UtimensatFlags, mknodat, utimensat};
use nix::sys::time::TimeSpec;
use serde::{Deserialize, Serialize};

use super::mounts::Mount;
use super::protocol;
use crate::catalog::Name;
use crate::events::Kind;
use crate::fs::{Fs, Happening, Notice};
use crate::sys;

/// The appends within this time make one event.
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
struct Job {
    mount: Mount,
    /// Below the mount point.
    dir: Vec<u8>,
    name: Name,
    what: Happening,
}

/// Why a job failed, if it did.
type Outcome = Option<String>;

struct Notifier {
    child: Child,
    socket: UnixStream,
    outcomes: Box<dyn Iterator<Item = Outcome>>,
}

impl Notifier {
    fn start() -> Result<Notifier> {
        let (socket, theirs) = UnixStream::pair()?;
        let outcomes = Box::new(protocol::receive(socket.try_clone()?));
        let child = Command::new("/proc/self/exe")
            .arg0("bookiefs")
            .arg("notifier")
            .stdin(OwnedFd::from(theirs))
            .spawn()?;
        Ok(Notifier { child, socket, outcomes })
    }

    /// Fails if the process is gone.
    fn give(&mut self, fs: &Fs, mount: &Mount, notice: Notice) -> Result<()> {
        let Some(dir) = fs.bookie.catalog.path(notice.dir) else { return Ok(()) };
        let job = Job { mount: mount.clone(), dir, name: notice.name.clone(), what: notice.what.clone() };
        let outcome = fs.notices.while_giving(self.child.id(), notice, || {
            protocol::send(&self.socket, &job);
            self.outcomes.next()
        });
        // The file may have been deleted since, or the mount detached.
        if let Some(error) = outcome.context("the notifier has died")? {
            log::debug!("inotify was not told of a roll: {error}");
        }
        Ok(())
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The worker's side. It starts a notifier when it first needs one, and another if that dies.
pub fn give_notices(fs: &Fs, mount: &Mount) {
    let mut running: Option<Notifier> = None;
    loop {
        for notice in fs.take_notices() {
            let mut attempt = || {
                let mut notifier = running.take().map_or_else(Notifier::start, Ok)?;
                notifier.give(fs, mount, notice.clone())?;
                running = Some(notifier);
                anyhow::Ok(())
            };
            if let Err(error) = attempt().or_else(|_| attempt()) {
                let text = format!("inotify's watchers have not been told of a roll: {error:#}");
                fs.bookie.context.events.fold(Kind::Notice, "notifier".into(), text);
            }
        }
        std::thread::sleep(PAUSE);
    }
}

/// The notifier's side.
pub fn run() -> Result<()> {
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    nix::sys::prctl::set_name(c"bookiefs-notify")?;
    // One of them is the store's lock.
    sys::close_inherited_descriptors();
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    for job in protocol::receive(socket.try_clone()?) {
        let outcome: Outcome = make_call(&job).err().map(|error| error.to_string());
        protocol::send(&socket, &outcome);
    }
    Ok(())
}

/// Nothing stays open, or the mount would be busy.
fn make_call(Job { mount, dir, name, what }: &Job) -> Result<()> {
    let root = File::from(open(&mount.mountpoint, OFlag::O_PATH | OFlag::O_DIRECTORY, Mode::empty())?);
    ensure!(mount.holds(&root.metadata()?), "the mount has left its mount point");
    let dir = open_beneath(root.into(), &[b"./", &dir[..]].concat())?;
    match what {
        Happening::RenamedTo(new_name) => {
            // A later worker, which does not know this process, refuses the second flag.
            let flags = RenameFlags::RENAME_NOREPLACE | RenameFlags::RENAME_WHITEOUT;
            renameat2(&dir, &name[..], &dir, &new_name[..], flags)?;
        }
        Happening::Created => mknodat(&dir, &name[..], SFlag::S_IFREG, Mode::empty(), 0)?,
        Happening::Appended => {
            let file = open_beneath(dir, name)?;
            let path = format!("/proc/self/fd/{}", file.as_raw_fd());
            // A change of the mtime alone is reported as a write.
            utimensat(
                AT_FDCWD,
                &path[..],
                &TimeSpec::UTIME_OMIT,
                &TimeSpec::UTIME_NOW,
                UtimensatFlags::FollowSymlink,
            )?;
        }
    }
    Ok(())
}

fn open_beneath(dir: OwnedFd, path: &[u8]) -> nix::Result<OwnedFd> {
    let within =
        ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS | ResolveFlag::RESOLVE_NO_XDEV;
    openat2(dir, path, OpenHow::new().flags(OFlag::O_PATH).resolve(within))
}
