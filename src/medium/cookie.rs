//! The file that says whose a directory is, so that a wrong or emptied one is never taken for the store's.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Role;
use crate::error::{Action, Damage, During, Error, Result};
use crate::format::{Features, WITH_FEATURES, WITHOUT_FEATURES};
use crate::text::{self, MIB};

pub const NAME: &str = "COOKIE";
pub const DRAFT: &str = "COOKIE.new";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cookie {
    pub format: u32,
    pub store: Uuid,
    /// The directory's own id. In STORE itself it is the store's.
    pub id: Uuid,
    /// Absent in STORE itself.
    pub role: Option<Role>,
    /// In STORE: set until the first journal and catalog are durable.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unfinished: bool,
    /// In STORE: the volume that has its segments, if they are not in its directories.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume: Option<Bond>,
    /// In STORE: the features that a local store uses.
    #[serde(default, rename = "feature", skip_serializing_if = "Features::is_empty")]
    pub features: Features,
    /// In STORE: where its directories are.
    #[serde(default, rename = "dir", skip_serializing_if = "Vec::is_empty")]
    pub dirs: Vec<Member>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub role: Role,
    pub id: Uuid,
    /// Relative if inside STORE, so that STORE can move.
    pub path: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bond {
    pub cluster: String,
    pub name: String,
    /// Absent until the volume has been reached.
    pub id: Option<Uuid>,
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

impl Cookie {
    pub fn new(store: Uuid, id: Uuid, role: Option<Role>) -> Cookie {
        Cookie {
            format: WITHOUT_FEATURES,
            features: Features::default(),
            store,
            id,
            role,
            unfinished: false,
            volume: None,
            dirs: Vec::new(),
        }
    }

    pub fn read(dir: &Path) -> Result<Option<Cookie>> {
        let path = dir.join(NAME);
        let mut bytes = Vec::new();
        match File::open(&path).and_then(|file| file.take(MIB).read_to_end(&mut bytes)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.during(Action::Read, &path).and_then(|_| Cookie::decode(&path, &bytes)).map(Some),
        }
    }

    pub fn decode(path: &Path, bytes: &[u8]) -> Result<Cookie> {
        let damaged = |what| Error::damaged(path, what);
        let text = str::from_utf8(bytes).map_err(|_| damaged(Damage::NotText))?;
        // The version comes before the checksum: a later format may check its cookies in another way.
        let format = text.lines().find_map(|line| line.strip_prefix("format = ")?.parse::<u32>().ok());
        if let Some(format) = format.filter(|format| *format > WITH_FEATURES) {
            return Err(Error::unusable(NewerFormat { path: path.into(), format }));
        }
        let body = text.rfind("# crc32c").map(|end| &text[..end]).filter(|body| with_checksum(body) == text);
        toml::from_str(body.ok_or_else(|| damaged(Damage::Checksum))?).map_err(|_| damaged(Damage::NoCookie))
    }

    /// Replaces the cookie in `dir`, atomically and durably.
    pub fn write(&self, dir: &Path) -> Result<()> {
        let body = toml::to_string(self).map_err(std::io::Error::other);
        let written = body.and_then(|body| {
            let mut draft = File::create(dir.join(DRAFT))?;
            draft.write_all(with_checksum(&body).as_bytes())?;
            draft.sync_all()?;
            fs::rename(dir.join(DRAFT), dir.join(NAME))?;
            File::open(dir)?.sync_all()
        });
        written.during(Action::Write, &dir.join(NAME))
    }
}

fn with_checksum(body: &str) -> String {
    format!("{body}# crc32c {:08x}\n", crc32c::crc32c(body.as_bytes()))
}
