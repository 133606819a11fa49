//! The ioctl by which commands reach a file's ledgers: a request in, and a response out, in postcard.
//! Variants are only ever added at the end.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::bookie::{Healing, JobState, ScrubOutcome};
use crate::catalog::{Cursor, LedgerState, NameCursor};
use crate::filter::terms::Sieve;
use crate::fs::RefusedWrites;
use crate::history::Uncovered;
use crate::ids::{EntryId, Ino, LedgerId, Time};

/// The most that an ioctl's number can ask the kernel to copy.
pub const BUFFER: usize = (1 << 14) - 1;
pub const COMMAND: u32 = nix::request_code_readwrite!(b'B', 0xe1, BUFFER) as u32;
/// For a [`PathRequest`].
pub const PATH_COMMAND: u32 = nix::request_code_readwrite!(b'B', 0xe2, BUFFER) as u32;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// The file's own ledger.
    Info,
    /// A page of those of its earlier ledgers that the caller may read, oldest first.
    Earlier {
        after: LedgerId,
    },
    /// The first entry at or after this time.
    Find(Time),
    /// Confirmed entries from this one on, leaving out its first `skip` bytes. If there are none,
    /// the handle polls as `POLLPRI` once there are.
    Read {
        from: EntryId,
        skip: u32,
    },
    Seal,
    Fence,
    Retire,
    /// A page of the cursors that the caller may see, from the `skip`th on.
    Cursors {
        skip: u32,
    },
    /// `user` is for the file's owner and root, to remove another's cursor.
    Cursor {
        name: String,
        user: Option<u32>,
        action: CursorAction,
    },
    /// The first entry, from this one on, whose time is from `since` to `until`. With none, the answer is `End`.
    FindWithin {
        from: EntryId,
        since: Time,
        until: Time,
    },
    /// The answer has the file's ledger, unless nothing protected it.
    Unprotect {
        reason: String,
    },
    /// The answer has the path that this ledger of the file's lineage was retired from, if it was.
    FormerPath(LedgerId),
    /// The writes that this ledger of the file's lineage has been refused.
    RefusedWrites(LedgerId),
}

/// No reader is ever done with so many of a log's newest parts. An `open` that was under way during a rename can
/// still reach the last but one.
pub const UNSETTLED_PARTS: usize = 2;

/// About the log at a path. It is sent through a directory, since the path may lead to no file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PathRequest {
    /// It starts at that directory.
    pub path: Vec<u8>,
    pub question: PathQuestion,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PathQuestion {
    /// A page of the ledgers that have been at the path, from this rank on, and last the one that is there.
    Parts {
        from: u64,
        cursor: Option<String>,
        with_holds: bool,
    },
    /// `FindWithin`, `Read` or `Cursor`, as if this part had been opened.
    OnPart {
        ledger: LedgerId,
        request: Request,
    },
    /// How many parts have entries of these times that are not in the lineage of `opened`, nor read by `cursor`.
    LeftOut {
        opened: LedgerId,
        since: Time,
        until: Time,
        cursor: Option<String>,
    },
    /// A page of the paths below this one that ledgers have left.
    FormerPaths {
        after: Vec<u8>,
    },
    /// A page of the cursors by name that the caller may see.
    Cursors {
        skip: u32,
    },
    Cursor {
        name: String,
        user: Option<u32>,
        action: NameCursorAction,
    },
    /// A page of what is in the directory at the path.
    Directory {
        after: u64,
    },
    /// A page of the ledgers that are or were at the path, and of those that have left a path below it.
    Ledgers(Bookmark),
    /// Where in a ledger its entries of these times are, from this entry on.
    Locate {
        ledger: LedgerId,
        from: EntryId,
        since: Time,
        until: Time,
    },
    Plan(Plan),
    /// Asks for a receipt of the whole store. `asked` is from the last answer, if there has been one.
    Attest {
        asked: Option<Duration>,
    },
    /// Asks for a job on the whole store, or how far it is. `asked` is as above.
    Job {
        order: JobOrder,
        asked: Option<Duration>,
    },
    /// Says that there is a backup as of this time.
    BackedUp(Time),
    AddDisk(PathBuf),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum JobOrder {
    Scrub,
    RemoveDisk(PathBuf),
    Heal { backup: PathBuf },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum JobOutcome {
    Failed(String),
    Scrubbed(ScrubOutcome),
    Removed { moved_bytes: u64 },
    Healed(Healing),
}

/// Where a listing goes on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Bookmark {
    /// It starts at the path that was asked about.
    pub path: Vec<u8>,
    /// A rank at that path, or a position in a directory.
    pub position: u64,
}

/// A name that a listing has found. It starts at the path that was asked about.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Found {
    pub path: Vec<u8>,
    pub kind: FoundKind,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FoundKind {
    Ledger(Extent),
    /// A ledger that the caller may not read.
    Private,
    Directory,
    InPlace,
}

/// How far a ledger reaches, in bytes and in time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Extent {
    pub id: LedgerId,
    pub size: u64,
    /// No entry is from before or after these.
    pub earliest: Time,
    pub latest: Time,
    pub mtime: Time,
    /// When it was retired, if it has been.
    pub retired: Option<Time>,
    pub has_writers: bool,
    /// It cannot grow any more.
    pub is_final: bool,
}

/// Asks in which pieces to read some bytes of a ledger. The answer may stop short of their end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub ledger: LedgerId,
    pub bytes: Range<u64>,
    /// A piece ends with the last block that fits in this.
    pub piece_size: u32,
    /// Lines that this rules out may be left out.
    pub sieve: Sieve,
    /// But not those that are within so many lines of one that it does not.
    pub context: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum NameCursorAction {
    /// Creates it, unless it exists: where an ordinary cursor of its name has come, or else at the part of this rank.
    Open(u64),
    /// Lets go of the parts that it has read. Its reader has been told of so many missed entries.
    Settle {
        reported: u64,
    },
    /// Has it start again at the part of this rank.
    Move(u64),
    Remove,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    pub rank: u64,
    /// It is at the path now.
    pub is_current: bool,
    /// Absent if the caller may not read it.
    pub content: Option<PartContent>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PartContent {
    pub info: LedgerInfo,
    pub lineage: Ino,
    /// Where it is now, from the directory that was asked. It may start with `..`.
    pub location: Vec<u8>,
    /// It was retired or rolled from the path.
    pub ended_here: bool,
    pub has_writers: bool,
    /// What the request's cursor has left to read in it. Absent if that has not come to its lineage.
    pub unread: Option<u64>,
    pub holds: Vec<Hold>,
}

/// What keeps a part from being deleted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Hold {
    Writer,
    MinAge { left: Duration },
    Cursor,
    MaxAge { left: Duration },
    RetiredMaxAge { left: Duration },
    RollKeep(u64),
    Adopted,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CursorAction {
    /// Creates it at this entry, unless it exists.
    Open(EntryId),
    Ack(Vec<Range<EntryId>>),
    Move(EntryId),
    Remove,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Response {
    Failed(String),
    Ledgers(Vec<LedgerInfo>),
    Found(EntryId),
    /// Each with its time. If `cut`, the last one has more bytes.
    Entries {
        ledger: LedgerId,
        entries: Vec<(Time, Vec<u8>)>,
        cut: bool,
    },
    /// The entries before `until` cannot be had.
    Missing {
        until: EntryId,
        why: Absence,
    },
    /// There is no confirmed entry that far on. If `for_good`, there never will be.
    End {
        for_good: bool,
    },
    Cursor(Cursor),
    Cursors(Vec<CursorInfo>),
    Paths(Vec<Vec<u8>>),
    Parts {
        parts: Vec<Part>,
        has_more: bool,
    },
    Count(u64),
    NameCursor(NameCursor),
    RefusedWrites(Option<RefusedWrites>),
    /// The answer to `Info`, if the file is no ledger.
    InPlace {
        bytes: u64,
        bytes_on_disk: u64,
    },
    Listing {
        found: Vec<Found>,
        next: Option<Bookmark>,
    },
    Located {
        bytes: Range<u64>,
        first_unconfirmed: EntryId,
    },
    /// The plan goes as far as `reached`.
    Pieces {
        pieces: Vec<Range<u64>>,
        reached: u64,
    },
    /// There is no receipt yet.
    Attesting {
        asked: Duration,
        done_bytes: u64,
        total_bytes: u64,
    },
    Receipt {
        line: String,
        uncovered: Uncovered,
    },
    Job {
        asked: Duration,
        state: JobState<JobOutcome>,
    },
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Absence {
    Deleted,
    Lost,
    /// Their retired ledger's mode shuts the caller out.
    Private,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LedgerInfo {
    pub id: LedgerId,
    #[serde(with = "state_as_word")]
    pub state: LedgerState,
    pub entries: Range<EntryId>,
    pub first_unconfirmed: EntryId,
    pub first_time: Time,
    pub last_time: Time,
    pub bytes: u64,
    pub bytes_on_disk: u64,
    pub digest: Option<[u8; 32]>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CursorInfo {
    pub name: String,
    pub uid: u32,
    pub next: EntryId,
    pub holes: usize,
    pub backlog: u64,
}

/// The protocol has a ledger's state as its word, where postcard would write the variant's number.
mod state_as_word {
    use serde::de::IntoDeserializer;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::LedgerState;

    pub fn serialize<S: Serializer>(state: &LedgerState, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&state.to_string())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<LedgerState, D::Error> {
        LedgerState::deserialize(String::deserialize(input)?.into_deserializer())
    }
}
