//! One line of the history. Fields and events are only ever added, and a reader passes over those that it does not know.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::digest::RunningDigest;
use crate::ids::{LedgerId, Time};
use crate::text;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Every line has it, so that stock tools can tell where a segment starts and ends.
    pub segment: u64,
    #[serde(with = "rfc3339")]
    pub time: Time,
    #[serde(flatten)]
    pub event: Event,
    #[serde(flatten)]
    pub file: Option<File>,
    #[serde(flatten)]
    pub author: Author,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Event {
    // These have a `File`, as it was before.
    Create,
    Link {
        to: RecordedPath,
    },
    Rename {
        to: RecordedPath,
    },
    /// A file has lost one of several names.
    Unlink {
        remains: RecordedPath,
    },
    Delete,
    /// The `successor` is the empty ledger that has taken the file's names, if one has.
    Retire {
        to: RecordedPath,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        successor: Option<LedgerId>,
    },
    Roll {
        to: RecordedPath,
        successor: Option<LedgerId>,
    },
    Seal,
    Unprotect {
        reason: String,
    },
    /// Each is a uid and a gid, as `chown` takes them.
    Chown {
        old: String,
        new: String,
    },
    Chmod {
        old: String,
        new: String,
    },
    /// `acl` is `access` or `default`. Each is as `setfacl` takes it, or `none`.
    Acl {
        acl: String,
        old: String,
        new: String,
    },
    Digest {
        #[serde(flatten)]
        prefix: Prefix,
        #[serde(default, skip_serializing_if = "is_false")]
        sealed: bool,
        /// Its first entry is older than the history.
        #[serde(default, skip_serializing_if = "is_false")]
        predates_history: bool,
        /// Why the digest covers less than the file's size.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        stopped_at: Option<Stop>,
        /// The first few, if the file has several.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        other_names: Vec<RecordedPath>,
    },
    /// A repair has found these bytes gone.
    Lost {
        start: u64,
        end: u64,
    },

    /// The first line of every segment.
    Segment {
        store: Uuid,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        previous: Option<Prefix>,
    },
    /// The oldest segment has gone.
    Trim {
        dropped: u64,
    },
    /// A receipt ends with this line. So many `files` have a digest.
    Attest {
        files: u64,
        #[serde(flatten)]
        uncovered: Uncovered,
    },
    /// From here on, records are counted instead of kept.
    Folding {
        up_to: Importance,
    },
    /// The counts since the `Folding` of the same user.
    Folded {
        up_to: Importance,
        #[serde(with = "rfc3339")]
        first: Time,
        #[serde(with = "rfc3339")]
        last: Time,
        counts: BTreeMap<String, u64>,
    },
    Setting {
        name: String,
        old: String,
        new: String,
    },
    TrustClock,
    Mount {
        host: String,
        mountpoint: String,
    },
    /// A new worker has taken over, or a new host has taken a volume.
    Takeover {
        host: String,
        why: String,
    },
    /// With `lost_records`, the history before this line may lack some.
    Repair {
        findings: u64,
        lost_records: bool,
    },
    /// An event of a later release.
    #[serde(other)]
    Other,
}

/// What a record is about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub path: RecordedPath,
    /// What it is, if it is no ledger.
    #[serde(default, rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ledger: Option<LedgerId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    /// How many names it has, if that is more than one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub links: Option<u32>,
    /// A `min-age` applies to it.
    #[serde(default, skip_serializing_if = "is_false")]
    pub protected: bool,
}

/// The process that made a change, or else the setting that caused it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Author {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}

/// How many ledgers were due a digest at an attestation, and have not got it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Uncovered {
    /// A full store had no room.
    pub left_out: u64,
    /// They are new and unprotected, and their owners have exhausted their allowance.
    pub withheld: u64,
}

/// The SHA-256 of the first so many bytes of a ledger.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prefix {
    pub length: u64,
    #[serde(with = "hex")]
    pub sha256: [u8; 32],
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stop {
    Gap,
    Damage,
}

/// The order of the variants is on-disk format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Importance {
    Ordinary,
    /// About a file that is protected or has a digest, or the rename of a directory, which may hold such files.
    Important,
    /// The deletion of a file that has a digest, and what operators do to the store.
    Vital,
}

/// A path from the root of the mount, with `\xNN` for what is not printable. One that had to be cut short
/// starts with `/...`, which no whole one does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecordedPath(String);

impl RecordedPath {
    const CUT: &str = "/...";

    pub fn new(path: &[u8]) -> RecordedPath {
        RecordedPath::within(path, libc::PATH_MAX as usize)
    }

    fn within(path: &[u8], most: usize) -> RecordedPath {
        if path.len() <= most {
            return RecordedPath(text::escape_for_json(path));
        }
        RecordedPath(format!("{}{}", RecordedPath::CUT, text::escape_for_json(&path[path.len() - most..])))
    }

    /// It keeps the last `most` bytes.
    pub fn cut_to(&mut self, most: usize) {
        *self = RecordedPath::within(&self.bytes(), most);
    }

    pub fn bytes(&self) -> Vec<u8> {
        text::unescape(self.0.as_bytes())
    }

    pub fn is_cut(&self) -> bool {
        self.0.starts_with(RecordedPath::CUT)
    }
}

impl From<&RunningDigest> for Prefix {
    fn from(digest: &RunningDigest) -> Prefix {
        Prefix { length: digest.length(), sha256: digest.sha256() }
    }
}

impl File {
    pub const DIRECTORY: &str = "directory";

    pub fn is_directory(&self) -> bool {
        self.kind.as_deref() == Some(File::DIRECTORY)
    }
}

impl Author {
    pub fn of_cause(cause: impl ToString) -> Author {
        Author { cause: Some(cause.to_string()), ..Author::default() }
    }

    pub fn of_this_process() -> Author {
        Author {
            uid: Some(nix::unistd::geteuid().as_raw()),
            pid: Some(std::process::id()),
            program: Some("bookiefs".into()),
            cause: None,
        }
    }
}

impl Event {
    /// Where the file is afterwards, or is too.
    pub fn other_path(&self) -> Option<&RecordedPath> {
        match self {
            Event::Link { to } | Event::Rename { to } | Event::Retire { to, .. } | Event::Roll { to, .. } => {
                Some(to)
            }
            Event::Unlink { remains } => Some(remains),
            _ => None,
        }
    }

    pub fn other_paths_mut(&mut self) -> &mut [RecordedPath] {
        match self {
            Event::Link { to }
            | Event::Rename { to }
            | Event::Retire { to, .. }
            | Event::Roll { to, .. }
            | Event::Unlink { remains: to } => std::slice::from_mut(to),
            Event::Digest { other_names, .. } => other_names,
            _ => &mut [],
        }
    }

    /// As the line has it.
    pub fn name(&self) -> String {
        let fields = serde_json::to_value(self).expect("plain data always encodes");
        fields["event"].as_str().unwrap_or_default().to_owned()
    }
}

impl Record {
    /// With its newline.
    pub fn to_line(&self) -> Vec<u8> {
        let mut line = Vec::with_capacity(256);
        serde_json::to_writer(&mut line, self).expect("plain data always encodes");
        line.push(b'\n');
        line
    }

    pub fn parse(line: &[u8]) -> Option<Record> {
        serde_json::from_slice(line).ok()
    }
}

/// As much of a setting's value or of an ACL as a record keeps.
pub fn bounded(text: &str) -> &str {
    &text[..text.floor_char_boundary(4096)]
}

fn is_false(flag: &bool) -> bool {
    !flag
}

/// A time as reports show it.
pub(super) mod rfc3339 {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use crate::ids::Time;

    pub fn serialize<S: Serializer>(time: &Time, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(time)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Time, D::Error> {
        humantime::parse_rfc3339(&String::deserialize(input)?).map(Time::from).map_err(Error::custom)
    }
}
