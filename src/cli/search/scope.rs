//! The paths that a search was given, and the ledgers that are or were under them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::source::{Key, Packing, Source, Standing, unrotated};
use super::{Console, Globs};
use crate::cli::log::Log;
use crate::daemon::{mounts, resolve};
use crate::fs::stream::protocol::{Extent, Found, FoundKind};
use crate::fs::{Invalid, name_before_rotation};
use crate::text;

pub struct Scope {
    roots: Vec<Root>,
    globs: Globs,
}

struct Root {
    log: Arc<Log>,
    device: u64,
    /// The path as it was typed.
    shown: PathBuf,
}

impl Root {
    fn open(shown: &Path) -> Result<Root> {
        let log = Log::open(&Path::new(".").join(shown))?.named(text::path(shown));
        Ok(Root { device: log.dir.metadata()?.dev(), log: Arc::new(log), shown: shown.into() })
    }
}

impl Scope {
    /// With no paths it is the current directory, or outside any mount all mounts.
    pub fn new(paths: &[PathBuf], globs: &Globs, console: &mut Console) -> Result<Scope> {
        // A search keeps a file open for each path, and for each ledger that it is in the middle of.
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
        let mountpoints: Vec<_> = mounts::all()?.into_iter().map(|mount| mount.mountpoint).collect();
        let here = resolve(Path::new(".")).unwrap_or_default();
        let paths = match paths {
            [] if mountpoints.iter().any(|mountpoint| here.starts_with(mountpoint)) => &[PathBuf::new()],
            [] if mountpoints.is_empty() => bail!("there is no bookiefs mount to search"),
            [] => &mountpoints[..],
            paths => paths,
        };
        let mut roots = Vec::new();
        for path in paths {
            let resolved = resolve(&Path::new(".").join(path))?;
            let below = mountpoints.iter().filter_map(|mountpoint| mountpoint.strip_prefix(&resolved).ok());
            let nested: Vec<_> =
                below.filter(|below| !below.as_os_str().is_empty()).map(|below| path.join(below)).collect();
            let has_nested = !nested.is_empty();
            for shown in std::iter::once(path.clone()).chain(nested) {
                match Root::open(&shown) {
                    Ok(root) => roots.push(root),
                    Err(_) if has_nested && shown == *path => {
                        let name = text::path(path);
                        console.warn(format!(
                            "{name} is not on bookiefs, so only the mounts in it are searched"
                        ));
                    }
                    Err(error) => console.trouble(format!("{error:#}")),
                }
            }
        }
        Ok(Scope { roots, globs: globs.clone() })
    }

    pub fn is_empty(&self) -> bool {
        self.roots.is_empty()
    }

    /// Each ledger comes once, however many names lead to it.
    pub fn list(&self, console: &mut Console) -> Vec<Arc<Source>> {
        let mut listing =
            Listing { globs: &self.globs, console, named: BTreeMap::new(), neighbours: HashMap::new() };
        for root in &self.roots {
            if let Err(error) = listing.add_root(root) {
                listing.console.trouble(format!("{error:#}"));
            }
        }
        listing.into_sources()
    }

    /// Confirms all that has been listed. If that fails, it is still worth reading.
    pub fn sync(&self) {
        let by_device: HashMap<_, _> = self.roots.iter().map(|root| (root.device, root)).collect();
        for root in by_device.into_values() {
            let _ = root.log.sync();
        }
    }
}

struct Listing<'a> {
    globs: &'a Globs,
    console: &'a mut Console,
    named: BTreeMap<Key, Named<'a>>,
    /// For the directories of the files that were named, what is in them, by the name of its log.
    neighbours: HashMap<PathBuf, HashMap<Vec<u8>, Vec<Found>>>,
}

/// Whether a ledger is at a path now, as far as is known.
#[derive(Clone, Copy, PartialEq)]
enum Tense {
    Was,
    Is,
}

struct Named<'a> {
    root: &'a Root,
    extent: Extent,
    /// The one to show, of the paths that lead to it or did.
    path: PathBuf,
    is_there_now: bool,
    standing: Standing,
    /// One of its paths is among those that `--glob` asks for.
    is_included: bool,
}

impl<'a> Listing<'a> {
    fn add_root(&mut self, root: &'a Root) -> Result<()> {
        let name = &root.log.name;
        ensure!(
            !root.log.is_in_reports(),
            "{name} is no log; a retired ledger is searched with the path that it was retired from"
        );
        let path = root.log.path();
        // Former paths come last, so that a ledger that is renamed or retired meanwhile is found one way or the other.
        if path.is_dir() {
            self.add_tree(root);
            self.add_parts(root)?;
            return Ok(());
        }
        let has_rotated = self.add_rotated(root, &path);
        let has_parts = self.add_parts(root)?;
        ensure!(has_parts || !path.is_file(), "{name}: {}", Invalid::InPlace);
        ensure!(has_parts || has_rotated, "{name}: no log has this name, and none that had it is kept");
        Ok(())
    }

    /// Adds the ledgers that have been at the root, or below it. Returns whether there are any.
    fn add_parts(&mut self, root: &'a Root) -> Result<bool> {
        let parts = root.log.ledgers()?;
        let has_parts = !parts.is_empty();
        for Found { path, kind } in parts {
            let path =
                if path.is_empty() { root.shown.clone() } else { root.shown.join(OsStr::from_bytes(&path)) };
            self.add(root, path, kind, Tense::Was);
        }
        Ok(has_parts)
    }

    fn add_tree(&mut self, root: &'a Root) {
        let mut dirs = vec![PathBuf::new()];
        while let Some(dir) = dirs.pop() {
            let name = text::path(&root.shown.join(&dir));
            let found =
                root.log.join(&dir).and_then(|log| log.named(name).directory()).unwrap_or_else(|error| {
                    self.console.trouble(format!("{error:#}"));
                    Vec::new()
                });
            for Found { path: name, kind } in found {
                let below = dir.join(OsStr::from_bytes(&name));
                let path = root.shown.join(&below);
                if matches!(kind, FoundKind::Directory) && !self.globs.exclude(&root.shown, &path) {
                    dirs.push(below);
                } else {
                    self.add(root, path, kind, Tense::Is);
                }
            }
        }
    }

    /// Adds the file at `path`, and those that a rotator has made of it. Returns whether there are any.
    fn add_rotated(&mut self, root: &'a Root, path: &Path) -> bool {
        let (Some(dir), Some(own_name)) = (path.parent(), path.file_name()) else { return false };
        let by_log = self.neighbours.entry(dir.into()).or_insert_with(|| {
            let mut by_log: HashMap<_, Vec<_>> = HashMap::new();
            // The caller may read a file in a directory that they may not list.
            for found in Log::open(dir).and_then(|dir| dir.directory()).unwrap_or_default() {
                for name in name_before_rotation(&found.path).into_iter().chain([found.path.clone()]) {
                    by_log.entry(name).or_default().push(found.clone());
                }
            }
            by_log
        });
        let files = by_log.get(own_name.as_bytes()).cloned().unwrap_or_default();
        let has_ledgers = files.iter().any(|found| matches!(found.kind, FoundKind::Ledger(_)));
        let is_linked = root.shown.is_symlink();
        for found in files {
            let name = OsStr::from_bytes(&found.path);
            let shown = if name == own_name {
                root.shown.clone()
            } else if is_linked {
                dir.join(name)
            } else {
                root.shown.with_file_name(name)
            };
            self.add(root, shown, found.kind, Tense::Is);
        }
        has_ledgers
    }

    fn add(&mut self, root: &'a Root, path: PathBuf, kind: FoundKind, tense: Tense) {
        match kind {
            FoundKind::Ledger(extent) => self.add_ledger(root, path, extent, tense),
            FoundKind::Private
                if self.globs.include(&root.shown, &path) && !self.globs.exclude(&root.shown, &path) =>
            {
                self.console.trouble(format!("{}: you may not read it", text::path(&path)));
            }
            FoundKind::Private | FoundKind::Directory | FoundKind::InPlace => {}
        }
    }

    fn add_ledger(&mut self, root: &'a Root, path: PathBuf, extent: Extent, tense: Tense) {
        let is_there_now = tense == Tense::Is;
        let standing = match tense {
            _ if unrotated(&path) != path => Standing::OnlyRotated,
            Tense::Was => Standing::Former,
            Tense::Is => Standing::Current,
        };
        let is_included = self.globs.include(&root.shown, &path);
        let new = Named { root, extent, path, is_there_now, standing, is_included };
        let key = (extent.id, root.device);
        let merged = match self.named.remove(&key) {
            None => new,
            Some(known) => Named {
                // It may have grown since it was first found. Its old size would leave a gap before the next ledger.
                extent,
                standing: known.standing.max(standing),
                is_included: known.is_included || is_included,
                ..if is_there_now && !known.is_there_now { new } else { known }
            },
        };
        self.named.insert(key, merged);
    }

    fn into_sources(self) -> Vec<Arc<Source>> {
        let present: HashSet<_> =
            self.named.values().filter(|it| it.is_there_now).map(|it| &it.path).collect();
        let mut sources = Vec::new();
        for Named { root, extent, path, standing, is_included, .. } in self.named.values() {
            if !is_included || self.globs.exclude(&root.shown, path) {
                continue;
            }
            let name = text::path(path);
            let Some(packing) = Packing::of(path.as_os_str().as_bytes()) else {
                self.console.had_trouble |= *path == root.shown;
                self.console.warn(format!("{name} is left out: only .gz and .zst files are unpacked"));
                continue;
            };
            // Until a rotator has finished such a file, the one that it is made from has all the lines.
            if packing != Packing::Plain && extent.has_writers && present.contains(&path.with_extension("")) {
                continue;
            }
            sources.push(Arc::new(Source {
                log: root.log.clone(),
                device: root.device,
                extent: *extent,
                name,
                packing,
                unrotated: unrotated(path),
                standing: *standing,
            }));
        }
        sources
    }
}
