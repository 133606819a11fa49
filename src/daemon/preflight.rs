//! Everything that can be refused is refused before anything is changed. Then the mount is made.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::mounts::{self, Mount};
use crate::config::{LogTo, Settings, Sources};
use crate::fuse::session::open_device;
use crate::medium::{Layout, StoreLock};
use crate::text;

/// How long a daemon whose mount is gone gets to close its store.
const CLOSING: Duration = Duration::from_secs(30);

pub struct Mounted {
    pub mount: Mount,
    pub device: File,
    pub lock: StoreLock,
    /// The directories that were made for it, innermost first.
    created: Vec<PathBuf>,
}

impl Mounted {
    /// After a start that failed.
    pub fn undo(&self) {
        let _ = self.mount.unmount(true);
        remove_empty(&self.created);
    }
}

fn remove_empty(dirs: &[PathBuf]) {
    dirs.iter().for_each(|dir| _ = fs::remove_dir(dir));
}

/// The absolute path with no symbolic links, also if its end does not exist or is a dead mount.
pub fn resolve(path: &Path) -> Result<PathBuf> {
    fn walk(path: &Path, links_left: u32) -> PathBuf {
        let (Some(parent), Some(last)) = (path.parent(), path.components().next_back()) else {
            return path.into();
        };
        let parent = walk(parent, links_left);
        match (path.file_name(), fs::read_link(parent.join(last))) {
            (None, _) => parent.parent().unwrap_or(&parent).into(),
            (_, Ok(target)) if links_left > 0 => walk(&parent.join(target), links_left - 1),
            _ => parent.join(last),
        }
    }
    Ok(walk(&std::path::absolute(path).with_context(|| format!("{path:?} is not a usable path"))?, 8))
}

pub fn mount(store: &Path, mountpoint: &Path, sources: &Sources) -> Result<Mounted> {
    let settings = sources.settings()?;
    let (store, mountpoint) = (resolve(store)?, resolve(mountpoint)?);
    ensure!(
        store.to_str().and(mountpoint.to_str()).is_some(),
        "the store's and the mount point's paths must be UTF-8"
    );
    let device = open_device().map_err(|error| match error.kind() {
        ErrorKind::NotFound => {
            anyhow!("/dev/fuse does not exist: run `modprobe fuse`, or give the container that device")
        }
        _ => anyhow!("cannot open /dev/fuse: {error}; run as root, or have its mode set to 0666"),
    })?;
    let dead = match mounts::at(&mountpoint)? {
        Some(old) if !old.is_dead() => {
            bail!(
                "{} is in use: {} is mounted there; unmount it first",
                text::path(&mountpoint),
                text::path(&old.store)
            )
        }
        dead => dead,
    };
    check_outside("the store", &store, &mountpoint)?;
    let lock = store.exists().then(|| lock(&store)).transpose()?;
    let layout = if settings.read_only {
        Layout::existing(&store, &settings)
    } else {
        Layout::inspect(&store, &settings)
    }?;
    check_mountpoint(&mountpoint, &store, &layout, &settings, sources)?;

    dead.map_or(Ok(()), |dead| dead.unmount(true)).context("cannot clear the dead mount")?;
    let missing =
        |path: &Path| path.ancestors().take_while(|dir| !dir.exists()).map(PathBuf::from).collect::<Vec<_>>();
    let created = [missing(&mountpoint), missing(&store)].concat();
    let mounted = (|| {
        fs::create_dir_all(&mountpoint)
            .with_context(|| format!("cannot use {} as a mount point", text::path(&mountpoint)))?;
        Layout::create_private(&store)?;
        let lock = lock.map_or_else(|| StoreLock::take(&store), Ok)?;
        let (device, mount) = mounts::mount(device, &store, &mountpoint, &settings, sources.no_exec)?;
        Ok(Mounted { mount, device, lock, created: created.clone() })
    })();
    mounted.inspect_err(|_| remove_empty(&created))
}

/// The worker would wait for itself if it needed anything on its own mount.
fn check_outside(what: &str, path: &Path, mountpoint: &Path) -> Result<()> {
    let inside = resolve(path)?.starts_with(mountpoint);
    ensure!(
        !inside,
        "{what} {} is inside the mount point {}; keep it elsewhere",
        text::path(path),
        text::path(mountpoint)
    );
    Ok(())
}

fn check_mountpoint(
    mountpoint: &Path,
    store: &Path,
    layout: &Layout,
    settings: &Settings,
    sources: &Sources,
) -> Result<()> {
    let shown = text::path(mountpoint);
    ensure!(
        !Layout::is_store_dir(mountpoint),
        "the mount point {shown} holds a store; the store comes first, then the mount point"
    );
    for dir in layout.dirs().map(|(_, dir)| dir).chain([store.to_owned()]) {
        check_outside("the store's directory", &dir, mountpoint)?;
        ensure!(
            !mountpoint.starts_with(resolve(&dir)?),
            "the mount point {shown} is inside the store; mount it elsewhere"
        );
    }
    if let LogTo::File(log) = &settings.log_to {
        check_outside("log-file", log, mountpoint)?;
        ensure!(
            log.parent().is_some_and(|dir| dir.is_dir() || dir == store),
            "log-file {} is in no directory that exists",
            text::path(log)
        );
    }
    sources.file.iter().try_for_each(|file| check_outside("the config file", &file.path, mountpoint))
}

/// A store that is locked but not mounted is being closed, which is worth waiting for.
fn lock(store: &Path) -> Result<StoreLock> {
    let started = Instant::now();
    loop {
        if let Some(lock) = StoreLock::try_take(store)? {
            return Ok(lock);
        }
        if let Some(live) = mounts::all()?.into_iter().find(|mount| mount.store == store && !mount.is_dead())
        {
            bail!(
                "{} is in use: it is mounted on {}; unmount it first",
                text::path(store),
                text::path(&live.mountpoint)
            );
        }
        ensure!(
            started.elapsed() < CLOSING,
            "{} is in use by another bookiefs: a check, a mount elsewhere, or one that was unmounted lazily and still has open files",
            text::path(store)
        );
        std::thread::sleep(Duration::from_millis(5));
    }
}
