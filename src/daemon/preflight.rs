//! Everything that can be refused is refused before anything is changed. Then the mount is made.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::mounts::{self, Mount};
use crate::adoption::Finish;
use crate::config::{LogTo, Settings, Sources};
use crate::fuse::session::open_device;
use crate::medium::{Layout, StoreLock};
use crate::text;

/// How long a daemon whose mount is gone gets to close its store.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);
/// How many symbolic links in a row [`resolve`] follows.
const MAX_LINKS: u32 = 8;

/// What is no reason to refuse a mount, but may not be what the operator expects.
#[derive(Debug, thiserror::Error)]
pub enum Warning {
    #[error(
        "{} is not empty, and the mount hides what is in it; to keep that in sight, unmount, move it away, and copy it into the mount, or let `bookiefs adopt` move it into a new store",
        text::path(.0)
    )]
    HidesFiles(PathBuf),
    #[error(
        "dirsync has no effect: a change of names is durable within sync-interval, or once its directory is synced"
    )]
    Dirsync,
    #[error("{0}")]
    Adoption(String),
}

pub struct Mounted {
    pub mount: Mount,
    pub device: File,
    pub lock: StoreLock,
    pub warnings: Vec<Warning>,
    /// The directories that were made for it, innermost first.
    created: Vec<PathBuf>,
}

impl Mounted {
    /// Takes back the mount and its directories, after a start that failed.
    pub fn undo(&self) {
        let _ = self.mount.unmount(true);
        remove_empty(&self.created);
    }
}

fn remove_empty(dirs: &[PathBuf]) {
    for dir in dirs {
        // One that is not empty stays.
        let _ = fs::remove_dir(dir);
    }
}

/// The absolute path with no symbolic links, also if its end does not exist or is a dead mount.
pub fn resolve(path: &Path) -> Result<PathBuf> {
    let absolute = std::path::absolute(path).with_context(|| format!("{path:?} is not a usable path"))?;
    Ok(follow_links(&absolute, MAX_LINKS))
}

fn follow_links(path: &Path, links_left: u32) -> PathBuf {
    let Some(parent) = path.parent() else { return path.into() };
    let parent = follow_links(parent, links_left);
    let Some(name) = path.file_name() else {
        // The path ends in `..`.
        return parent.parent().unwrap_or(&parent).into();
    };
    match fs::read_link(parent.join(name)) {
        Ok(target) if links_left > 0 => follow_links(&parent.join(target), links_left - 1),
        _ => parent.join(name),
    }
}

/// Those of `path` and its ancestors that do not exist, innermost first.
fn missing_dirs(path: &Path) -> Vec<PathBuf> {
    path.ancestors().take_while(|dir| !dir.exists()).map(PathBuf::from).collect()
}

pub fn mount(store: &Path, mountpoint: &Path, sources: &Sources) -> Result<Mounted> {
    let settings = sources.settings()?;
    let store = resolve(store)?;
    let mountpoint = resolve(mountpoint)?;
    ensure!(
        store.to_str().is_some() && mountpoint.to_str().is_some(),
        "the store's and the mount point's paths must be UTF-8"
    );
    let device = open_device().map_err(|error| match error.kind() {
        ErrorKind::NotFound => {
            anyhow!("/dev/fuse does not exist: run `modprobe fuse`, or give the container that device")
        }
        _ => anyhow!("cannot open /dev/fuse: {error}; run as root, or have its mode set to 0666"),
    })?;
    let old_mount = mounts::at(&mountpoint)?;
    if let Some(old) = &old_mount
        && !old.is_dead()
    {
        bail!(
            "{} is in use: {} is mounted there; unmount it first",
            text::path(&mountpoint),
            text::path(&old.store)
        );
    }
    check_outside("the store", &store, &mountpoint)?;
    let lock = if store.exists() { Some(wait_for_lock(&store)?) } else { None };
    let layout = if settings.read_only {
        Layout::existing(&store, &settings)?
    } else {
        Layout::inspect(&store, &settings)?
    };
    check_mountpoint(&mountpoint, &store, &layout, &settings, sources)?;

    if let Some(dead) = old_mount {
        dead.unmount(true).context("cannot clear the dead mount")?;
    }
    let created = [missing_dirs(&mountpoint), missing_dirs(&store)].concat();
    let create_and_mount = || {
        fs::create_dir_all(&mountpoint)
            .with_context(|| format!("cannot use {} as a mount point", text::path(&mountpoint)))?;
        Layout::create_private(&store)?;
        let mut lock = match lock {
            Some(lock) => lock,
            None => StoreLock::take(&store)?,
        };
        lock.extend_to_other_hosts(&layout, !settings.read_only)?;
        let adoption = Finish::prepare(&store, &mountpoint, &settings)?;
        let warnings = warnings(&mountpoint, sources, adoption.is_some());
        let (device, mount) = mounts::mount(device, &store, &mountpoint, &settings, &sources.generic)?;
        let mut mounted = Mounted { mount, device, lock, warnings, created: created.clone() };
        if let Some(adoption) = adoption {
            let note = adoption.run(&settings).inspect_err(|_| mounted.undo())?;
            mounted.warnings.extend(note.map(Warning::Adoption));
        }
        Ok(mounted)
    };
    create_and_mount().inspect_err(|_| remove_empty(&created))
}

fn warnings(mountpoint: &Path, sources: &Sources, is_adopted: bool) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let mut entries = fs::read_dir(mountpoint).into_iter().flatten().flatten();
    if !is_adopted && entries.any(|entry| entry.file_name() != "lost+found") {
        warnings.push(Warning::HidesFiles(mountpoint.into()));
    }
    if sources.generic.dirsync {
        warnings.push(Warning::Dirsync);
    }
    warnings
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
    for (setting, path) in settings.security.given() {
        check_outside(setting, path, mountpoint)?;
    }
    if let Some(file) = &sources.file {
        check_outside("the config file", &file.path, mountpoint)?;
    }
    Ok(())
}

/// A store that is locked but not mounted is being closed, which is worth waiting for.
fn wait_for_lock(store: &Path) -> Result<StoreLock> {
    let started = Instant::now();
    loop {
        if let Some(lock) = StoreLock::try_take(store)? {
            return Ok(lock);
        }
        let live = mounts::all()?.into_iter().find(|mount| mount.store == store && !mount.is_dead());
        if let Some(live) = live {
            bail!(
                "{} is in use: it is mounted on {}; unmount it first",
                text::path(store),
                text::path(&live.mountpoint)
            );
        }
        ensure!(
            started.elapsed() < CLOSE_TIMEOUT,
            "{} is in use by another bookiefs: a check, a mount elsewhere, or one that was unmounted lazily and still has open files",
            text::path(store)
        );
        std::thread::sleep(Duration::from_millis(5));
    }
}
