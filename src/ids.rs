//! Ids and times, each a type of its own so that one cannot pass for another.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id! {
    /// An inode number. It lasts across mounts and is never used twice.
    Ino
}
id! {
    /// A ledger. Ids rise with time and are never used twice.
    LedgerId
}
id! {
    /// An entry of a file. Ids start at 0 and carry on from one of the file's ledgers to the next.
    EntryId
}
id! {
    /// An entry log.
    LogId
}
id! {
    /// The position of a change in the journal's one order.
    Seq
}

/// Limits count root and the mounting user together, as this user.
pub const OPERATORS: u32 = 0;

impl Ino {
    /// No inode has this number.
    pub const NONE: Ino = Ino(0);
    pub const ROOT: Ino = Ino(1);
    /// The directory of retired ledgers. It has no name in the tree.
    pub const RETIRED: Ino = Ino(2);
    /// What the history's segments have for an inode. It has no row.
    pub const HISTORY: Ino = Ino(31);
    /// Numbers below this one are fixed; those not named here belong to `/.bookie/`.
    pub const FIRST_FREE: Ino = Ino(32);
}

impl LedgerId {
    /// The ledgers above this id are the history's segments. No file's gets that far.
    pub const BEFORE_SEGMENTS: LedgerId = LedgerId(1 << 61);

    /// Segments are numbered from 1.
    pub fn of_segment(number: u64) -> LedgerId {
        LedgerId(LedgerId::BEFORE_SEGMENTS.0.saturating_add(number))
    }

    /// The number of the history's segment, if this is one.
    pub fn segment(self) -> Option<u64> {
        (self > LedgerId::BEFORE_SEGMENTS).then(|| self.0 - LedgerId::BEFORE_SEGMENTS.0)
    }
}

impl EntryId {
    pub fn plus(self, entries: u64) -> EntryId {
        EntryId(self.0.saturating_add(entries))
    }

    pub fn previous(self) -> Option<EntryId> {
        self.0.checked_sub(1).map(EntryId)
    }
}

/// Nanoseconds since 1970. Times outside the years 1678 to 2262 saturate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub i64);

impl Time {
    pub fn now() -> Time {
        SystemTime::now().into()
    }

    /// Entries keep their time in milliseconds: finer digits are noise that does not compress.
    pub fn millis(self) -> u64 {
        self.0.max(0) as u64 / 1_000_000
    }

    pub fn from_millis(millis: u64) -> Time {
        Time(i64::try_from(millis.saturating_mul(1_000_000)).unwrap_or(i64::MAX))
    }

    /// From the two fields that `stat` has for a time.
    pub fn from_parts(seconds: i64, nanos: i64) -> Time {
        Time(seconds.saturating_mul(1_000_000_000).saturating_add(nanos))
    }

    pub fn plus(self, span: Duration) -> Time {
        Time(self.0.saturating_add(i64::try_from(span.as_nanos()).unwrap_or(i64::MAX)))
    }

    pub fn distance_to(self, other: Time) -> Duration {
        Duration::from_nanos(self.0.abs_diff(other.0))
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0).max(0) as u64)
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Time {
        let nanos = |span: Duration| i64::try_from(span.as_nanos()).unwrap_or(i64::MAX);
        Time(time.duration_since(UNIX_EPOCH).map_or_else(|before| -nanos(before.duration()), nanos))
    }
}

impl From<Time> for SystemTime {
    fn from(time: Time) -> SystemTime {
        let span = Duration::from_nanos(time.0.unsigned_abs());
        if time.0 < 0 { UNIX_EPOCH - span } else { UNIX_EPOCH + span }
    }
}

/// RFC 3339, in UTC, to the millisecond.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_millis(Time(self.0.max(0)).into()).fmt(f)
    }
}
