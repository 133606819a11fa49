//! The format of a store: its version, and the features that it uses. `docs/format.md` has the rules.
//!
//! A store is of version 1 until its first feature is used, and of version 2 from then on. After
//! that the format grows by features alone, and each says what a bookiefs that lacks it may still do.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

/// The version of a store that uses no feature.
pub const WITHOUT_FEATURES: u32 = 1;
/// The newest version that this bookiefs reads.
pub const WITH_FEATURES: u32 = 2;

/// The features that this bookiefs has. Once a release has had one, its number and need are fixed.
const KNOWN: &[Feature] = &[
    TIME_STEPS,
    BIRTH_TIMES,
    ROLLED_FILES,
    FORMER_PATHS,
    NAME_CURSORS,
    UNLINKED_PATHS,
    REFUSED_WRITES,
    XATTRS,
    ACLS,
    DEVICE_NODES,
    IN_PLACE_FILES,
    ADOPTED_LEDGERS,
    HISTORY,
    COMPRESSED_JOURNAL,
];

/// Where the times of a ledger's entries go back. Without it, a search by time would miss entries.
pub const TIME_STEPS: Feature =
    Feature { name: Cow::Borrowed("time-steps"), tag: Tag { number: 1, need: Need::Read } };
/// When an inode was made, if its atime no longer says so.
pub const BIRTH_TIMES: Feature =
    Feature { name: Cow::Borrowed("birth-times"), tag: Tag { number: 2, need: Need::Ignorable } };

/// A retired ledger can have a name in the tree, and a lineage can go on in another inode.
pub const ROLLED_FILES: Feature =
    Feature { name: Cow::Borrowed("rolled-files"), tag: Tag { number: 3, need: Need::Read } };
/// The paths that a ledger has left.
pub const FORMER_PATHS: Feature =
    Feature { name: Cow::Borrowed("former-paths"), tag: Tag { number: 4, need: Need::Ignorable } };
/// Cursors on paths. Without it, what they have not read would be deleted in silence.
pub const NAME_CURSORS: Feature =
    Feature { name: Cow::Borrowed("name-cursors"), tag: Tag { number: 5, need: Need::Write } };

/// Where a file was that is unlinked and still open, so that a new worker can charge it to its quotas.
pub const UNLINKED_PATHS: Feature =
    Feature { name: Cow::Borrowed("unlinked-paths"), tag: Tag { number: 6, need: Need::Ignorable } };
/// How many writes a ledger has been refused.
pub const REFUSED_WRITES: Feature =
    Feature { name: Cow::Borrowed("refused-writes"), tag: Tag { number: 7, need: Need::Ignorable } };

/// Extended attributes.
pub const XATTRS: Feature =
    Feature { name: Cow::Borrowed("xattrs"), tag: Tag { number: 8, need: Need::Ignorable } };
/// POSIX ACLs. Without it, a file's whole group would get the rights of the mask.
pub const ACLS: Feature = Feature { name: Cow::Borrowed("acls"), tag: Tag { number: 9, need: Need::Read } };
/// Two more kinds of inode.
pub const DEVICE_NODES: Feature =
    Feature { name: Cow::Borrowed("device-nodes"), tag: Tag { number: 10, need: Need::Read } };
/// Regular files whose content is a plain file in STORE.
pub const IN_PLACE_FILES: Feature =
    Feature { name: Cow::Borrowed("in-place-files"), tag: Tag { number: 11, need: Need::Read } };
/// Which ledgers `adopt` has brought in. Without it, retention would delete them.
pub const ADOPTED_LEDGERS: Feature =
    Feature { name: Cow::Borrowed("adopted-ledgers"), tag: Tag { number: 12, need: Need::Write } };
/// The history. Without it, changes would leave no record, and `verify` would take them for tampering.
pub const HISTORY: Feature =
    Feature { name: Cow::Borrowed("history"), tag: Tag { number: 13, need: Need::Write } };
/// On a volume, the ledgers of the journal may hold their data compressed.
pub const COMPRESSED_JOURNAL: Feature =
    Feature { name: Cow::Borrowed("compressed-journal"), tag: Tag { number: 14, need: Need::Read } };

/// What a bookiefs has to know a feature for. The order of the variants is on-disk format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Need {
    /// Without the feature, the store would be misread.
    Read,
    /// Without the feature, the store reads right, but a change could break what the feature keeps.
    Write,
    /// The feature's rows are kept as they are, and go when what they belong to goes.
    Ignorable,
}

/// What each of a feature's rows carries, so that the rows alone say what they need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Tag {
    pub number: u16,
    pub need: Need,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Feature {
    pub name: Cow<'static, str>,
    #[serde(flatten)]
    pub tag: Tag,
}

/// The features that a store uses. A feature is listed, durably, before its first row is written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Features(Vec<Feature>);

/// A store that needs a newer bookiefs.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unsupported {
    #[error("the store uses the feature {0:?}, without which it cannot be read; upgrade bookiefs")]
    ToRead(String),
    #[error(
        "the store uses the feature {0:?}, without which it cannot be changed; upgrade bookiefs, or mount it with -o ro"
    )]
    ToWrite(String),
}

impl Feature {
    /// The feature that a row's tag stands for, where the list that names it has been lost.
    pub fn from_tag(tag: Tag) -> Feature {
        let known = KNOWN.iter().find(|feature| feature.tag == tag).cloned();
        known.unwrap_or_else(|| Feature { name: format!("number-{}", tag.number).into(), tag })
    }

    pub fn is_known(&self) -> bool {
        KNOWN.iter().any(|known| known.tag == self.tag)
    }
}

impl fmt::Display for Features {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let names: Vec<_> = self.iter().map(|feature| format!("{:?}", feature.name)).collect();
        out.write_str(&names.join(", "))
    }
}

impl Features {
    pub fn version(&self) -> u32 {
        if self.is_empty() { WITHOUT_FEATURES } else { WITH_FEATURES }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Feature> {
        self.0.iter()
    }

    pub fn contains(&self, tag: Tag) -> bool {
        self.iter().any(|feature| feature.tag == tag)
    }

    pub fn add(&mut self, feature: Feature) {
        if !self.contains(feature.tag) {
            self.0.push(feature);
        }
    }

    /// Whether this bookiefs may open the store, for writing or only for reading.
    pub fn check_support(&self, for_writing: bool) -> Result<(), Unsupported> {
        let unknown = |need| self.iter().find(|feature| feature.tag.need == need && !feature.is_known());
        if let Some(feature) = unknown(Need::Read) {
            return Err(Unsupported::ToRead(feature.name.to_string()));
        }
        if for_writing && let Some(feature) = unknown(Need::Write) {
            return Err(Unsupported::ToWrite(feature.name.to_string()));
        }
        Ok(())
    }
}
