//! How commands read a mount's reports, and write to its `control`.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::daemon::mounts::{self, Mount};
use crate::daemon::{Bulletin, resolve};
use crate::report::{FAILED_COMMAND, Snapshot};
use crate::text;

/// The `.bookie` of a mount.
pub struct Reports {
    pub mount: Mount,
}

impl Reports {
    /// `path` is anything on the mount.
    pub fn of(path: &Path) -> Result<Reports> {
        let path = resolve(path)?;
        let (mount, _) = mounts::locate(&path)?;
        // A mistyped mount point within another mount must not be taken for that.
        if path.try_exists().is_ok_and(|exists| !exists) {
            bail!("{} does not exist; name a path on a bookiefs mount", text::path(&path));
        }
        Ok(Reports { mount })
    }

    pub fn read(&self, name: &str) -> Result<String> {
        Ok(String::from_utf8(self.read_bytes(name)?)?)
    }

    pub fn read_bytes(&self, name: &str) -> Result<Vec<u8>> {
        let path = self.mount.mountpoint.join(".bookie").join(name);
        // A read that a change of workers cuts short works the second time.
        let read = std::fs::read(&path).or_else(|_| std::fs::read(&path));
        if read.is_err()
            && let Some(outage) = Bulletin::of(&self.mount).and_then(|bulletin| bulletin.outage)
        {
            bail!(
                "{} fails every call, as its new worker cannot open the volume: {outage}; it keeps trying, and then \
                 serves again",
                text::path(&self.mount.mountpoint)
            );
        }
        let advice = match read.as_ref().map_err(std::io::Error::raw_os_error) {
            Err(Some(libc::ENFILE)) => "close some of the files in .bookie that you have open",
            Err(Some(libc::EACCES)) => "only root and the mounting user may",
            Err(Some(libc::EIO)) => "`bookiefs events` says why",
            Err(Some(libc::ENOENT)) => "the mount is of an older version, so run `bookiefs restart`",
            _ => "if its daemon has died, mount it again",
        };
        read.with_context(|| format!("cannot read {}; {advice}", text::path(&path)))
    }

    pub fn snapshot(&self) -> Result<Snapshot> {
        serde_json::from_str(&self.read("status.json")?).context("status.json is not as expected")
    }

    pub fn open_control(&self) -> Result<Control> {
        let file = File::options().read(true).write(true).open(self.mount.mountpoint.join(".bookie/control"));
        Ok(Control(file.context(
            "cannot open .bookie/control, which takes the mounting user or root, and a mount that is not ro",
        )?))
    }
}

pub struct Control(File);

impl Control {
    /// Returns when the command is done. The error has the worker's reason.
    pub fn run(&self, command: &str) -> Result<()> {
        let Err(error) = (&self.0).write_all(format!("{command}\n").as_bytes()) else { return Ok(()) };
        let mut answer = [0; 4096];
        let len = self.0.read_at(&mut answer, 0).unwrap_or(0);
        match String::from_utf8_lossy(&answer[..len]).strip_prefix(FAILED_COMMAND) {
            Some(reason) => bail!("{}", reason.trim_end()),
            None => bail!("{error}; `bookiefs events` says why"),
        }
    }
}
