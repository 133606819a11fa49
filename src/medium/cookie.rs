//! The file that says whose a directory is, so that a wrong or emptied one is never taken for the store's.
//!
//! STORE's own cookie also lists the store's directories and features, and is the only one whose
//! `format` ever changes. So one atomic write upgrades a store.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Role;
use crate::error::{Action, Damage, During, Error, Result};
use crate::format::{Features, WITH_FEATURES, WITHOUT_FEATURES};
use crate::text::{self, MIB};

pub const NAME: &str = "COOKIE";
pub const DRAFT: &str = "COOKIE.new";

/// The fields that a newer bookiefs has added. They are written back as they were read.
type UnknownFields = toml::Table;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cookie {
    format: u32,
    pub store: Uuid,
    /// The directory's own id. In STORE itself it is the store's.
    pub id: Uuid,
    /// Absent in STORE itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    /// In STORE: set until the first journal and catalog are durable.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unfinished: bool,
    /// In STORE: `bookiefs backup` has made it, and `store` is the [`super::Medium::identity`] of its source.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub backup: bool,
    /// In STORE: the volume that has its segments, if they are not in its directories.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume: Option<VolumeRef>,
    /// In STORE: the features that a local store uses. A volume lists its own on the cluster.
    #[serde(default, rename = "feature", skip_serializing_if = "Features::is_empty")]
    features: Features,
    /// In STORE: where its directories are.
    #[serde(default, rename = "dir", skip_serializing_if = "Vec::is_empty")]
    pub dirs: Vec<Member>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

/// One of a store's directories.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub role: Role,
    pub id: Uuid,
    /// Relative if inside STORE, so that STORE can move.
    pub path: PathBuf,
    /// It has been dropped. It stays listed, so that later ledger directories keep their numbers, and so that a
    /// setting that still names it does not add it again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub removed: bool,
    #[serde(flatten)]
    unknown: UnknownFields,
}

/// The volume that a STORE belongs to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VolumeRef {
    pub cluster: String,
    pub name: String,
    /// Absent until the volume has been reached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<Uuid>,
    /// The paths that the security settings last had, so that a mount without them does not go in plain text.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub security: BTreeMap<String, String>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{} says that the store has format {format}, newer than this bookiefs reads ({WITH_FEATURES}); upgrade \
     bookiefs, or if no newer one has used it, delete that file and run `bookiefs check --repair`",
    text::path(path)
)]
struct NewerFormat {
    path: PathBuf,
    format: u32,
}

impl Member {
    pub fn new(role: Role, id: Uuid, path: PathBuf) -> Member {
        Member { role, id, path, removed: false, unknown: UnknownFields::new() }
    }

    /// Whether the directory can be made anew if it is lost. An index is only a cache, but one outside
    /// STORE may be on a disk that is not mounted.
    pub fn is_rebuildable(&self) -> bool {
        self.role == Role::Index && self.path.is_relative()
    }
}

impl Cookie {
    pub fn new(store: Uuid, id: Uuid, role: Option<Role>) -> Cookie {
        Cookie {
            format: WITHOUT_FEATURES,
            store,
            id,
            role,
            unfinished: false,
            backup: false,
            volume: None,
            features: Features::default(),
            dirs: Vec::new(),
            unknown: UnknownFields::new(),
        }
    }

    /// Whether this is the cookie of `member` of `store`. Its format and other fields have no say in that.
    pub fn identifies(&self, store: Uuid, member: &Member) -> bool {
        self.store == store && self.id == member.id && self.role == Some(member.role)
    }

    pub fn features(&self) -> &Features {
        &self.features
    }

    pub fn set_features(&mut self, features: Features) {
        self.format = features.version();
        self.features = features;
    }

    pub fn read(dir: &Path) -> Result<Option<Cookie>> {
        let path = dir.join(NAME);
        let mut bytes = Vec::new();
        match File::open(&path).and_then(|file| file.take(MIB).read_to_end(&mut bytes)) {
            Ok(_) => Cookie::decode(&path, &bytes).map(Some),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Error::io(Action::Read, &path, error)),
        }
    }

    pub fn decode(path: &Path, bytes: &[u8]) -> Result<Cookie> {
        let damaged = |damage| Error::damaged(path, damage);
        let text = str::from_utf8(bytes).map_err(|_| damaged(Damage::NotText))?;
        // The version comes before the checksum: a later format may check its cookies in another way.
        let format = text.lines().find_map(|line| line.strip_prefix("format = ")?.parse::<u32>().ok());
        if let Some(format) = format
            && format > WITH_FEATURES
        {
            return Err(Error::unusable(NewerFormat { path: path.into(), format }));
        }
        let body = &text[..text.rfind("# crc32c").unwrap_or(0)];
        if with_checksum(body) != text {
            return Err(damaged(Damage::Checksum));
        }
        toml::from_str(body).map_err(|_| damaged(Damage::NoCookie))
    }

    fn encode(&self) -> io::Result<String> {
        Ok(with_checksum(&toml::to_string(self).map_err(io::Error::other)?))
    }

    /// Replaces the cookie in `dir`, atomically and durably. If only the last sync fails, either
    /// cookie may be there after a crash. After any other error the old one is, and no draft.
    pub fn write(&self, dir: &Path) -> Result<()> {
        let draft = dir.join(DRAFT);
        let path = dir.join(NAME);
        if let Err(error) = self.write_draft(&draft).and_then(|()| fs::rename(&draft, &path)) {
            Cookie::discard_draft(dir);
            return Err(Error::io(Action::Write, &path, error));
        }
        Cookie::sync(dir)
    }

    /// Deletes the cookie in `dir`, if it is that of `member` of `store`.
    pub fn delete(dir: &Path, store: Uuid, member: &Member) -> Result<()> {
        if Cookie::read(dir)?.is_some_and(|cookie| cookie.identifies(store, member)) {
            fs::remove_file(dir.join(NAME)).during(Action::Delete, &dir.join(NAME))?;
        }
        Ok(())
    }

    /// Removes what a write that failed, or was cut short by a crash, has left in `dir`.
    pub fn discard_draft(dir: &Path) {
        // There is usually none, and one that cannot be removed is never read.
        let _ = fs::remove_file(dir.join(DRAFT));
    }

    fn write_draft(&self, path: &Path) -> io::Result<()> {
        let mut draft = File::create(path)?;
        draft.write_all(self.encode()?.as_bytes())?;
        draft.sync_all()
    }

    /// Makes the cookie that `dir` shows durable. Its bytes were synced before it got its name.
    pub fn sync(dir: &Path) -> Result<()> {
        File::open(dir).and_then(|dir| dir.sync_all()).during(Action::Sync, dir)
    }

    /// Changes the cookie that is in `dir` now, and returns the result.
    pub fn update(dir: &Path, change: impl FnOnce(&mut Cookie)) -> Result<Cookie> {
        let missing = || Error::damaged(&dir.join(NAME), Damage::Missing);
        let mut cookie = Cookie::read(dir)?.ok_or_else(missing)?;
        change(&mut cookie);
        cookie.write(dir)?;
        Ok(cookie)
    }
}

pub(super) fn with_checksum(body: &str) -> String {
    format!("{body}# crc32c {:08x}\n", crc32c::crc32c(body.as_bytes()))
}
