//! Which directories make up a store: found and checked first, and only then created or changed.
//!
//! `inspect` finds them for a mount and `salvage` for a check, and neither writes. `claim` does.
//! `changes` adds and drops the ledger directories of a store that is mounted.

mod changes;
mod claim;
mod error;
mod inspect;
mod salvage;
mod settings;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use uuid::Uuid;

pub use self::salvage::BadCookie;
use super::cookie::{self, Cookie, Member};
use super::{DirId, Role, in_place};
use crate::config::Settings;
use crate::error::{Action, During, Result};
use crate::format::Features;

const MAX_LEDGER_DIRS: usize = 256;
/// Where in STORE each directory is, unless a setting says otherwise.
const LOCAL_DEFAULTS: [(Role, &str); 3] =
    [(Role::Ledger, "ledgers"), (Role::Index, "index"), (Role::Journal, "journal")];
/// The same for a volume, whose ledgers are on the cluster.
const VOLUME_DEFAULTS: [(Role, &str); 2] = [(Role::Index, "index"), (Role::Journal, SPOOL)];
const SPOOL: &str = "spool";
/// The files of ours that hold none of a store's data, and can be there before it is made.
const BESIDE_THE_DATA: [&str; 11] = [
    cookie::DRAFT,
    "bookiefs.log",
    "bookiefs.log.old",
    "unprotected.log",
    "last-backup",
    "clock",
    "clock.new",
    "adoption.toml",
    "adoption.toml.new",
    "bookiefs.toml",
    "bookiefs.toml.new",
];

pub struct Layout {
    store: PathBuf,
    /// STORE's cookie as it should be.
    manifest: Cookie,
    /// STORE's cookie as it is.
    stored: Option<Cookie>,
    /// The members that have no cookie yet.
    unclaimed: Vec<Uuid>,
}

impl Layout {
    fn new(store: &Path, stored: Option<Cookie>) -> Layout {
        let manifest = stored.clone().unwrap_or_else(|| {
            let id = Uuid::new_v4();
            let mut cookie = Cookie::new(id, id, None);
            cookie.unfinished = true;
            cookie
        });
        Layout { store: store.to_owned(), manifest, stored, unclaimed: Vec::new() }
    }

    /// Whether `dir` is a store, or one of a store's directories.
    pub fn is_store_dir(dir: &Path) -> bool {
        Cookie::read(dir).is_ok_and(|cookie| cookie.is_some())
    }

    /// Whether `path`, which is in STORE and none of [`Layout::dirs`], belongs to the store.
    pub fn is_own_file(path: &Path) -> bool {
        BESIDE_THE_DATA.iter().chain(&[cookie::NAME, in_place::NAME]).any(|name| path.ends_with(name))
    }

    pub fn is_new(&self) -> bool {
        self.manifest.unfinished
    }

    /// Whether there is nothing to read. A volume can be read through a STORE that is new.
    pub fn is_blank(&self) -> bool {
        self.is_new() && !self.is_volume()
    }

    /// The ledger directories come first, in the order of their ids.
    pub fn dirs(&self) -> impl Iterator<Item = (Role, PathBuf)> {
        self.numbered_dirs().map(|(role, _, path)| (role, path))
    }

    pub(super) fn numbered_dirs(&self) -> impl Iterator<Item = (Role, DirId, PathBuf)> {
        let numbered = Role::ALL.into_iter().flat_map(|role| (0..).map(DirId).zip(self.places(role)));
        numbered
            .filter(|(_, member)| !member.removed)
            .map(|(id, member)| (member.role, id, self.path(member)))
    }

    /// The directories that `settings` name, and that have been removed.
    pub fn removed_among(&self, settings: &Settings) -> Vec<PathBuf> {
        let removed =
            self.places(Role::Ledger).filter(|member| member.removed).map(|member| self.path(member));
        removed.filter(|path| settings.ledger_dirs.contains(path)).collect()
    }

    pub fn index_dir(&self) -> Option<PathBuf> {
        self.members(Role::Index).next().map(|member| self.path(member))
    }

    pub(super) fn store(&self) -> &Path {
        &self.store
    }

    pub(super) fn features(&self) -> &Features {
        self.manifest.features()
    }

    pub(super) fn is_volume(&self) -> bool {
        self.manifest.volume.is_some()
    }

    pub(super) fn backup_of(&self) -> Option<Uuid> {
        self.manifest.backup.then_some(self.manifest.store)
    }

    /// Nil if a check has found no journal directory.
    pub(super) fn journal_id(&self) -> Uuid {
        self.members(Role::Journal).next().map(|journal| journal.id).unwrap_or_default()
    }

    #[cfg(feature = "cluster")]
    pub(super) fn store_id(&self) -> Uuid {
        self.manifest.store
    }

    #[cfg(feature = "cluster")]
    pub(super) fn volume_id(&self) -> Option<Uuid> {
        self.manifest.volume.as_ref()?.id
    }

    fn members(&self, role: Role) -> impl Iterator<Item = &Member> {
        self.places(role).filter(|member| !member.removed)
    }

    /// The members, and those that have been removed.
    fn places(&self, role: Role) -> impl Iterator<Item = &Member> {
        self.manifest.dirs.iter().filter(move |member| member.role == role)
    }

    fn path(&self, member: &Member) -> PathBuf {
        self.store.join(&member.path)
    }

    /// How the manifest spells the path of `dir`.
    fn relative(&self, dir: &Path) -> PathBuf {
        dir.strip_prefix(&self.store).unwrap_or(dir).to_owned()
    }
}

/// What a directory holds, apart from what a new filesystem or an interrupted start leaves there.
fn contents(dir: &Path) -> Result<Vec<PathBuf>> {
    let listing = match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        listing => listing.during(Action::List, dir)?,
    };
    let mut paths = Vec::new();
    for entry in listing {
        let path = entry.during(Action::List, dir)?.path();
        if !path.ends_with("lost+found") && !BESIDE_THE_DATA.iter().any(|name| path.ends_with(name)) {
            paths.push(path);
        }
    }
    Ok(paths)
}
