//! Which directories make up a store: found and checked first, and only then created or changed.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use uuid::Uuid;

use super::Role;
use super::cookie::{self, Bond, Cookie, Member};
use crate::config::{Settings, Sources};
use crate::error::{Action, Damage, During, Error, Result};
use crate::text;

const MAX_LEDGER_DIRS: usize = 256;
const DEFAULTS: [(Role, &str); 3] =
    [(Role::Ledger, "ledgers"), (Role::Index, "index"), (Role::Journal, "journal")];
/// On a volume, whose ledgers are on the cluster.
const VOLUME_DEFAULTS: [(Role, &str); 2] = [(Role::Index, "index"), (Role::Journal, SPOOL)];
const SPOOL: &str = "spool";

/// One process at a time may change a store. The lock ends with the last descriptor that shares it.
pub struct StoreLock(File);

impl StoreLock {
    /// `None` if another process holds it.
    pub fn try_take(dir: &Path) -> Result<Option<StoreLock>> {
        let file = File::open(dir).during(Action::Open, dir)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(StoreLock(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(Error::io(Action::Lock, dir, error)),
        }
    }

    pub fn take(dir: &Path) -> Result<StoreLock> {
        let in_use = || unusable(dir, "is in use by another bookiefs; unmount it first");
        StoreLock::try_take(dir)?.ok_or_else(in_use)
    }
}

impl AsFd for StoreLock {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub struct Layout {
    store: PathBuf,
    manifest: Cookie,
    /// The manifest as STORE holds it.
    stored: Option<Cookie>,
    /// The members that have no cookie yet.
    unclaimed: Vec<Uuid>,
}

impl Layout {
    /// Works out the directories from STORE's cookie and the settings. Writes nothing.
    pub fn inspect(store: &Path, settings: &Settings) -> Result<Layout> {
        let stored = Cookie::read(store)?;
        if let Some(role) = stored.as_ref().and_then(|cookie| cookie.role) {
            return Err(unusable(
                store,
                &format!("is a store's {} directory; name the store itself", role.word()),
            ));
        }
        let mut layout = Layout::new(store, stored);
        layout.place_given(settings)?;
        if layout.stored.is_none() {
            layout.check_new_store()?;
        }
        layout.check_members()?;
        Ok(layout)
    }

    /// Adds the volume that STORE remembers to the settings, below all that were given.
    pub fn recall(store: &Path, sources: &mut Sources) {
        // A cookie that cannot be read is for `inspect` to report.
        if let Some(bond) = Cookie::read(store).ok().flatten().and_then(|cookie| cookie.volume) {
            sources.remember([("cluster", bond.cluster), ("volume", bond.name)]);
        }
    }

    /// As [`Layout::inspect`], for a store that must exist already, here or on a cluster.
    pub fn existing(store: &Path, settings: &Settings) -> Result<Layout> {
        let layout = Layout::inspect(store, settings)?;
        if layout.is_blank() {
            Err(unusable(store, "holds no bookiefs store; check the path"))
        } else {
            Ok(layout)
        }
    }

    /// As [`Layout::existing`], but a cookie that is missing or damaged is only a finding, which
    /// [`Layout::claim`] puts right.
    pub fn salvage(store: &Path, settings: &Settings) -> Result<(Layout, Vec<String>)> {
        let mut findings = Vec::new();
        if let Some(Ok(layout)) = settings.cluster.as_ref().map(|_| Layout::inspect(store, settings)) {
            return Ok((layout, findings));
        }
        let mut read = |dir: &Path| match Cookie::read(dir) {
            Ok(None) => {
                findings.push(format!("{} is missing", text::path(&dir.join(cookie::NAME))));
                Ok(None)
            }
            Err(error) if error.is_damage() => {
                findings.push(error.finding());
                Ok(None)
            }
            other => other,
        };
        let mut layout = Layout::new(store, read(store)?.filter(|cookie| cookie.role.is_none()));
        if layout.stored.is_none() {
            if settings.cluster.is_none() && Layout::is_store_dir(&store.join(SPOOL)) {
                return Err(unusable(
                    store,
                    "has lost the name of its volume; give it with -o cluster=...,volume=...",
                ));
            }
            layout.guess_manifest(settings);
        }
        if layout.is_new() {
            return Err(unusable(
                store,
                "holds no bookiefs store; check the path, or name its directories with -o",
            ));
        }
        layout.place_given(settings)?;
        for (position, member) in layout.manifest.dirs.clone().into_iter().enumerate() {
            let dir = layout.path(&member);
            match if member.role == Role::Index && member.path.is_relative() {
                Cookie::read(&dir).ok().flatten()
            } else {
                read(&dir)?
            } {
                Some(cookie) if cookie == layout.cookie_of(&member) => {}
                Some(_) => return Err(foreign(&dir, member.role)),
                None => {
                    // It may be the bare mount point of a disk that is away. Should that disk come
                    // back, it must be refused, and not have its logs cleared as debris.
                    let id = if contents(&dir)?.is_empty() { Uuid::new_v4() } else { member.id };
                    layout.manifest.dirs[position].id = id;
                    layout.unclaimed.push(id);
                }
            }
        }
        Ok((layout, findings))
    }

    /// Works the list of directories out from their own cookies, in the places given and the usual ones.
    fn guess_manifest(&mut self, settings: &Settings) {
        let usual: Vec<_> = defaults(settings).iter().map(|(_, name)| self.store.join(name)).collect();
        for dir in usual.iter().chain(given(settings).map(|(_, dir)| dir)) {
            if let Ok(Some(Cookie { store, id, role: Some(role), .. })) = Cookie::read(dir) {
                (self.manifest.store, self.manifest.id, self.manifest.unfinished) = (store, store, false);
                self.manifest.dirs.retain(|member| member.id != id);
                self.manifest.dirs.push(Member {
                    role,
                    id,
                    path: dir.strip_prefix(&self.store).unwrap_or(dir).into(),
                });
            }
        }
    }

    /// Takes in the directories that the settings name, and the usual one for each role that has none.
    fn place_given(&mut self, settings: &Settings) -> Result<()> {
        self.place_volume(settings)?;
        given(settings).try_for_each(|(role, path)| self.place(role, path))?;
        for &(role, name) in defaults(settings) {
            if self.members(role).next().is_none() {
                self.manifest.dirs.push(Member { role, id: Uuid::new_v4(), path: name.into() });
            }
        }
        Ok(())
    }

    /// A cluster's address may change. The volume's id is what says that it is still the same.
    fn place_volume(&mut self, settings: &Settings) -> Result<()> {
        let given = settings.cluster.as_ref().zip(settings.volume.clone());
        let id = match (&self.manifest.volume, &given) {
            (Some(bond), Some((_, name))) if bond.name == *name => bond.id,
            (Some(Bond { id: None, .. }), Some(_)) => None,
            (Some(Bond { name, cluster, .. }), _) => {
                let why = format!(
                    "belongs to the volume {name} on {cluster}; for anything else, name a new directory"
                );
                return Err(unusable(&self.store, &why));
            }
            (None, Some(_)) if self.stored.is_some() => {
                return Err(unusable(
                    &self.store,
                    "holds a local store; a volume needs a new or empty directory",
                ));
            }
            (None, _) => None,
        };
        self.manifest.volume = given.map(|(cluster, name)| Bond { cluster: cluster.to_string(), name, id });
        Ok(())
    }

    fn new(store: &Path, stored: Option<Cookie>) -> Layout {
        let id = Uuid::new_v4();
        let manifest = stored.clone().unwrap_or(Cookie { unfinished: true, ..Cookie::new(id, id, None) });
        Layout { store: store.to_owned(), manifest, stored, unclaimed: Vec::new() }
    }

    /// Takes in a directory that a setting names: a member as known, one that moved, or a new one.
    fn place(&mut self, role: Role, given: &Path) -> Result<()> {
        let path = given.strip_prefix(&self.store).unwrap_or(given).to_owned();
        if self.members(role).any(|member| member.path == path) {
            return Ok(());
        }
        let found =
            Cookie::read(given)?.filter(|it| it.store == self.manifest.store && it.role == Some(role));
        let id = found.map_or_else(Uuid::new_v4, |cookie| cookie.id);
        let known = self.members(role).next().map(|member| self.path(member));
        if let Some(moved) = self.manifest.dirs.iter_mut().find(|member| member.id == id) {
            moved.path = path;
        } else if let (Role::Journal, Some(known)) = (role, known) {
            let way_out = format!("is not this store's journal; move {} there first", text::path(&known));
            return Err(unusable(given, &way_out));
        } else if role == Role::Ledger
            && contents(given)?.iter().any(|path| path.extension().is_some_and(|it| it == "log"))
        {
            return Err(unusable(
                given,
                "already holds something else: logs that this store does not list; name a new or empty directory",
            ));
        } else if role == Role::Ledger && self.members(role).count() == MAX_LEDGER_DIRS {
            return Err(unusable(
                given,
                &format!("is one more than the {MAX_LEDGER_DIRS} ledger directories allowed"),
            ));
        } else {
            // The index is only a cache, so a new directory can simply take over from the old.
            self.manifest.dirs.retain(|member| role != Role::Index || member.role != role);
            self.manifest.dirs.push(Member { role, id, path });
        }
        Ok(())
    }

    fn check_new_store(&self) -> Result<()> {
        if DEFAULTS.iter().any(|(_, name)| self.store.join(name).join(cookie::NAME).exists()) {
            return Err(Error::damaged(&self.store.join(cookie::NAME), Damage::Missing));
        }
        let is_member = |path: &Path| self.dirs().any(|(_, dir)| dir.starts_with(path));
        match contents(&self.store)?.into_iter().find(|path| !is_member(path)) {
            Some(stranger) => Err(holds_other(&self.store, &stranger)),
            None => Ok(()),
        }
    }

    fn check_members(&mut self) -> Result<()> {
        for member in &self.manifest.dirs {
            let dir = self.path(member);
            if dir == self.store || self.dirs().filter(|(_, other)| dir.starts_with(other)).count() > 1 {
                return Err(unusable(&dir, "overlaps another of the store's directories; give each its own"));
            }
            let known = self.stored.iter().flat_map(|stored| &stored.dirs).any(|it| it.id == member.id);
            let rebuildable = member.role == Role::Index && member.path.is_relative();
            match Cookie::read(&dir) {
                Ok(Some(cookie)) if cookie == self.cookie_of(member) => continue,
                Ok(Some(_)) => return Err(foreign(&dir, member.role)),
                Ok(None) | Err(Error::Damaged { .. }) if known && rebuildable => {}
                Ok(None) if known && !self.manifest.unfinished => return Err(emptied(&dir, member.role)),
                Ok(None) => contents(&dir)?.first().map_or(Ok(()), |other| Err(holds_other(&dir, other)))?,
                Err(error) => return Err(error),
            }
            self.unclaimed.push(member.id);
        }
        Ok(())
    }

    /// Creates the directories that are new, and records where all of them are.
    pub fn claim(&mut self) -> Result<()> {
        // A new store lists its directories before it makes them, so that a crash leaves one that
        // the next mount can finish. An old store lists a directory only once it exists.
        if self.is_new() {
            self.record()?;
        }
        for member in self.manifest.dirs.iter().filter(|member| self.unclaimed.contains(&member.id)) {
            let dir = self.path(member);
            let claimed = Layout::create_private(&dir).and_then(|()| self.cookie_of(member).write(&dir));
            match claimed {
                // A full disk must not stop the mount. The index stays in memory until the next one.
                Err(error) if error.is_no_space() && member.role == Role::Index && !self.is_new() => {}
                other => other?,
            }
        }
        self.record()
    }

    /// Records that the journal and the catalog exist. From now on their absence is damage.
    pub fn finish(&mut self) -> Result<()> {
        self.manifest.unfinished = false;
        self.record()
    }

    fn record(&mut self) -> Result<()> {
        if self.stored.as_ref() != Some(&self.manifest) {
            self.manifest.write(&self.store)?;
            self.stored = Some(self.manifest.clone());
        }
        Ok(())
    }

    /// Creates a directory, durably, that only its owner can enter: it will hold every user's logs.
    pub fn create_private(dir: &Path) -> Result<()> {
        let missing: Vec<&Path> = dir.ancestors().take_while(|dir| !dir.exists()).collect();
        for new in missing.into_iter().rev() {
            let created = DirBuilder::new().mode(if new == dir { 0o700 } else { 0o755 }).create(new);
            let synced = created.and_then(|()| File::open(new.parent().unwrap_or(new))?.sync_all());
            synced.during(Action::Create, new)?;
        }
        Ok(())
    }

    /// Whether `dir` is a store, or one of a store's directories.
    pub fn is_store_dir(dir: &Path) -> bool {
        Cookie::read(dir).is_ok_and(|cookie| cookie.is_some())
    }

    pub(super) fn store(&self) -> &Path {
        &self.store
    }

    pub fn is_new(&self) -> bool {
        self.manifest.unfinished
    }

    /// Whether there is nothing to read. A volume can be read through a STORE that is new.
    pub fn is_blank(&self) -> bool {
        self.is_new() && self.manifest.volume.is_none()
    }

    /// The ledger directories first, in the order of their ids.
    pub fn dirs(&self) -> impl Iterator<Item = (Role, PathBuf)> {
        DEFAULTS
            .iter()
            .flat_map(|(role, _)| self.members(*role))
            .map(|member| (member.role, self.path(member)))
    }

    pub fn index_dir(&self) -> Option<PathBuf> {
        self.members(Role::Index).next().map(|member| self.path(member))
    }

    fn members(&self, role: Role) -> impl Iterator<Item = &Member> {
        self.manifest.dirs.iter().filter(move |member| member.role == role)
    }

    fn path(&self, member: &Member) -> PathBuf {
        self.store.join(&member.path)
    }

    fn cookie_of(&self, member: &Member) -> Cookie {
        Cookie::new(self.manifest.store, member.id, Some(member.role))
    }
}

#[cfg(feature = "cluster")]
impl Layout {
    pub(super) fn store_id(&self) -> Uuid {
        self.manifest.store
    }

    pub(super) fn volume_id(&self) -> Option<Uuid> {
        self.manifest.volume.as_ref()?.id
    }

    /// Records which volume it is. One that is formatted needs no more from a new store.
    pub(super) fn bind(&mut self, id: Uuid, is_formatted: bool) -> Result<()> {
        self.manifest.volume.iter_mut().for_each(|bond| bond.id = Some(id));
        self.manifest.unfinished = !is_formatted;
        self.record()
    }
}

fn defaults(settings: &Settings) -> &'static [(Role, &'static str)] {
    if settings.cluster.is_some() { &VOLUME_DEFAULTS } else { &DEFAULTS }
}

/// What a directory holds, apart from what a new filesystem or an interrupted start leaves there.
fn contents(dir: &Path) -> Result<Vec<PathBuf>> {
    let paths = match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        listing => listing.and_then(|all| all.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, _>>()),
    };
    let mut paths = paths.during(Action::List, dir)?;
    paths.retain(|path| {
        !["lost+found", cookie::DRAFT, "bookiefs.log"].iter().any(|name| path.ends_with(name))
    });
    Ok(paths)
}

fn unusable(dir: &Path, why: &str) -> Error {
    Error::unusable(std::io::Error::other(format!("{} {why}", text::path(dir))))
}

fn holds_other(dir: &Path, stranger: &Path) -> Error {
    unusable(
        dir,
        &format!("already holds something else ({}); name a new or empty directory", text::path(stranger)),
    )
}

fn emptied(dir: &Path, role: Role) -> Error {
    let role = role.word();
    unusable(
        dir,
        &format!(
            "should be this store's {role} directory but is empty or has no {}; mount its disk, name its new \
             place with -o, or run `bookiefs check --repair` if it is lost for good",
            cookie::NAME
        ),
    )
}

fn foreign(dir: &Path, role: Role) -> Error {
    unusable(dir, &format!("is not this store's {} directory; put the right one there", role.word()))
}

fn given(settings: &Settings) -> impl Iterator<Item = (Role, &PathBuf)> {
    let single = [(Role::Index, &settings.index_dir), (Role::Journal, &settings.journal_dir)];
    let single = single.into_iter().filter_map(|(role, path)| Some((role, path.as_ref()?)));
    settings.ledger_dirs.iter().map(|path| (Role::Ledger, path)).chain(single)
}
