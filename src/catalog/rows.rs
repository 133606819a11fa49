//! What the catalog stores, row by row. The order of fields and variants here is on-disk format.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::format::{DEVICE_NODES, Feature, IN_PLACE_FILES, Tag};
use crate::ids::{EntryId, Ino, LedgerId, LogId, Time};
use crate::journal::Position;
use crate::medium::DirId;

pub type Name = Box<[u8]>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inode {
    pub body: Body,
    /// The permission bits, with setuid, setgid and sticky.
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    /// 0 for a file that was unlinked while open.
    pub links: u32,
    pub atime: Time,
    pub mtime: Time,
    pub ctime: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Body {
    File(LedgerId),
    Directory,
    Symlink(Name),
    Fifo,
    Socket,
    /// With its number, as `mknod` takes it.
    CharDevice(u32),
    BlockDevice(u32),
    /// A regular file that is no ledger. Once it `is_stored`, a durable file in STORE has its content.
    InPlace {
        is_stored: bool,
    },
}

impl Body {
    /// The feature that a store must list before it has such an inode.
    pub fn feature(&self) -> Option<Feature> {
        match self {
            Body::CharDevice(_) | Body::BlockDevice(_) => Some(DEVICE_NODES),
            Body::InPlace { .. } => Some(IN_PLACE_FILES),
            Body::File(_) | Body::Directory | Body::Symlink(_) | Body::Fifo | Body::Socket => None,
        }
    }

    pub fn is_in_place(&self) -> bool {
        matches!(self, Body::InPlace { .. })
    }
}

impl Inode {
    pub fn new(body: Body, mode: u16, uid: u32, gid: u32, now: Time) -> Inode {
        let links = if body == Body::Directory { 2 } else { 1 };
        Inode { body, mode, uid, gid, links, atime: now, mtime: now, ctime: now }
    }

    pub fn ledger(&self) -> Option<LedgerId> {
        if let Body::File(ledger) = self.body { Some(ledger) } else { None }
    }

    pub fn is_regular_file(&self) -> bool {
        matches!(self.body, Body::File(_) | Body::InPlace { .. })
    }

    pub fn is_dir(&self) -> bool {
        self.body == Body::Directory
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// The inode that shows it now.
    pub inode: Ino,
    /// The file that its lineage began in. The ledgers of one lineage form one stream of entries.
    pub file: Ino,
    pub size: u64,
    pub first_entry: EntryId,
    pub next_entry: EntryId,
    pub first_time: Time,
    /// It goes back only at a [`super::TimeStep`]. A file's next ledger starts from it.
    pub last_time: Time,
    /// Absent for most ledgers, which saves memory.
    pub extras: Option<Box<LedgerExtras>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LedgerExtras {
    pub sealed: bool,
    /// The SHA-256 of a sealed ledger's bytes, once it has been worked out.
    pub digest: Option<[u8; 32]>,
    /// The path that a retired ledger had.
    pub retired_from: Option<Name>,
    /// The longest `min-age` of the paths that it has left, in whole milliseconds. A nanosecond more says that
    /// the operator has lifted all protection until the next entry.
    min_age: Option<Duration>,
}

/// It follows from a ledger's row and its name, and is not stored.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LedgerState {
    Open,
    Sealed,
    Retired,
    /// Retired, with a name in the tree.
    Rolled,
}

impl fmt::Display for LedgerState {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            LedgerState::Open => "open",
            LedgerState::Sealed => "sealed",
            LedgerState::Retired => "retired",
            LedgerState::Rolled => "rolled",
        })
    }
}

impl Ledger {
    pub fn new(inode: Ino) -> Ledger {
        Ledger {
            inode,
            file: inode,
            size: 0,
            first_entry: EntryId(0),
            next_entry: EntryId(0),
            first_time: Time(0),
            last_time: Time(0),
            extras: None,
        }
    }

    /// The empty ledger that follows this one in its file.
    pub fn successor(&self) -> Ledger {
        Ledger { size: 0, first_entry: self.next_entry, extras: None, ..*self }
    }

    /// Accounts for an entry that makes the ledger `size` bytes long.
    pub fn add_entry(&mut self, id: EntryId, size: u64, time: Time) {
        self.last_time = self.last_time.max(time);
        if self.entries() == 0 {
            self.first_time = self.last_time;
        }
        if self.is_unprotected() {
            self.set_protection(self.min_age(), false);
        }
        self.size = size;
        self.next_entry = id.plus(1);
    }

    pub fn entries(&self) -> u64 {
        self.next_entry.0.saturating_sub(self.first_entry.0)
    }

    pub fn is_sealed(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.sealed)
    }

    pub fn digest(&self) -> Option<[u8; 32]> {
        self.extras.as_ref()?.digest
    }

    pub fn retired_from(&self) -> Option<&[u8]> {
        self.extras.as_ref()?.retired_from.as_deref()
    }

    pub fn min_age(&self) -> Option<Duration> {
        let stored = self.extras.as_ref()?.min_age?;
        Some(Duration::from_millis(stored.as_millis() as u64)).filter(|kept| !kept.is_zero())
    }

    pub fn is_unprotected(&self) -> bool {
        let stored = self.extras.as_ref().and_then(|extras| extras.min_age);
        stored.is_some_and(|stored| stored.subsec_nanos() % 1_000_000 == 1)
    }

    pub fn set_protection(&mut self, min_age: Option<Duration>, is_lifted: bool) {
        let kept = Duration::from_millis(min_age.unwrap_or_default().as_millis() as u64);
        let stored = kept + Duration::from_nanos(is_lifted.into());
        self.extras_mut().min_age = (!stored.is_zero()).then_some(stored);
    }

    pub fn is_retired(&self) -> bool {
        self.retired_from().is_some()
    }

    pub fn extras_mut(&mut self) -> &mut LedgerExtras {
        self.extras.get_or_insert_default()
    }

    /// Whether it can be resized, and can roll.
    pub fn is_open(&self) -> bool {
        !self.is_retired() && !self.is_sealed()
    }

    /// Whether it holds the end of a write that has yet to take effect. It belongs to no lineage until then.
    pub fn is_draft(&self) -> bool {
        self.file == Ino::NONE
    }
}

/// A part of a ledger that no block holds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub end: u64,
    /// A repair found these bytes gone, so they give EIO. Other gaps read as zeros.
    pub lost: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CursorKey {
    pub file: Ino,
    pub uid: u32,
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    /// The first entry that is not acknowledged.
    pub next: EntryId,
    /// The acknowledged entries after it: in order, and apart from each other.
    pub acked: Vec<Range<EntryId>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Log {
    pub dir: DirId,
    /// The committed length. What lies beyond is debris.
    pub len: u64,
}

/// What an extension row belongs to, and is removed with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Owner {
    Store,
    Inode(Ino),
    Ledger(LedgerId),
}

/// With an empty `name`, the row is one more field of its owner. With names, a feature has a table.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ExtensionKey {
    pub owner: Owner,
    pub tag: Tag,
    #[serde(with = "serde_bytes")]
    pub name: Name,
}

impl ExtensionKey {
    /// The one field that a feature adds to a ledger.
    pub fn of_ledger(id: LedgerId, tag: Tag) -> ExtensionKey {
        ExtensionKey { owner: Owner::Ledger(id), tag, name: Name::default() }
    }

    /// The one field that a feature adds to an inode.
    pub fn of_inode(ino: Ino, tag: Tag) -> ExtensionKey {
        ExtensionKey { owner: Owner::Inode(ino), tag, name: Name::default() }
    }
}

/// Sets one row, or with `None` removes it. No change depends on the row's old value, so the last
/// change to each row is all that a snapshot needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Inode(Ino, Option<Inode>),
    Link(Ino, #[serde(with = "serde_bytes")] Name, Option<Ino>),
    /// Removing a ledger removes its `Gap` and `Stored` rows too.
    Ledger(LedgerId, Option<Ledger>),
    /// By the offset at which it starts. One that ends there too removes the row.
    Gap(LedgerId, u64, Gap),
    Cursor(CursorKey, Option<Cursor>),
    /// Inode and ledger ids from this one up have never been used.
    IdLimit(u64),
    /// The operator's switch.
    ReadOnly(bool),
    // The next four never pass through the journal: checkpoints and compactions make them.
    /// The bytes that a ledger's blocks take in entry logs.
    Stored(LedgerId, u64),
    Log(LogId, Option<Log>),
    NextLog(LogId),
    /// Where replay starts.
    Mark(Position),
    /// What a feature stores. The store must list the feature first.
    Extension(ExtensionKey, #[serde(with = "serde_bytes")] Option<Box<[u8]>>),
}

impl Change {
    pub fn is_removal(&self) -> bool {
        if let Change::Gap(_, start, gap) = self {
            return gap.end == *start;
        }
        matches!(
            self,
            Change::Inode(_, None)
                | Change::Link(_, _, None)
                | Change::Ledger(_, None)
                | Change::Cursor(_, None)
                | Change::Log(_, None)
                | Change::Extension(_, None)
        )
    }

    pub fn encode_all(changes: &[Change], out: &mut Vec<u8>) {
        /// Few changes take more, so the buffer seldom has to grow again.
        const USUAL_BYTES: usize = 96;

        out.reserve(changes.len() * USUAL_BYTES);
        for change in changes {
            crate::medium::encode(change, out);
        }
    }

    pub fn decode_all(bytes: &[u8]) -> Option<Vec<Change>> {
        Change::decode_each(bytes).collect()
    }

    /// It ends with `None` if the rest of `bytes` is no change.
    pub fn decode_each(mut bytes: &[u8]) -> impl Iterator<Item = Option<Change>> {
        std::iter::from_fn(move || {
            if bytes.is_empty() {
                return None;
            }
            let (change, rest) = postcard::take_from_bytes(bytes).ok().unzip();
            bytes = rest.unwrap_or_default();
            Some(change)
        })
    }
}
