//! Why a store refuses changes. Each reason displays as a sentence that ends with the way out.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::dir::{Limit, Share};
use crate::error::Error;
use crate::medium::{Fault, Full, Outage, Reading};
use crate::text::{percent, size};

/// Why there is no room.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Shortage {
    #[error("{0}")]
    Threshold(Arc<ThresholdMet>),
    #[error("{} is on a device that has run out of inodes; delete files there (see df -i)", .0.title())]
    NoInodes(Arc<Reading>),
    /// The medium takes no appends, whatever the thresholds say.
    #[error("{0}")]
    Medium(Arc<Full>),
    #[error("entries have to stay in the journal: {0}; free space on that disk")]
    CheckpointFailed(Error),
    #[error("{0}; free space on that disk")]
    WriteFailed(Error),
    /// The write fits in none of them, though not all of them count as full.
    #[error("the ledger directories have no room")]
    NoDirHasRoom,
    /// The store stays writable, since smaller changes still fit.
    #[error(
        "that needs {}, and only {} is left below full-threshold; free some, or raise capacity if it is set",
        size(*.wanted),
        size(*.room)
    )]
    TooLarge { wanted: u64, room: u64 },
    #[error("the catalog has no room for more names or cursors, as its directory is full; delete some files")]
    CatalogFull,
    /// With why the store is full.
    #[error("the allowance for new names and cursors in a full store is used up: {0}")]
    AllowanceSpent(Box<Shortage>),
    #[error(
        "this would retire the file, and the store has no room to note that; first delete some files in \
         .bookie/retired/, or set on-delete=delete"
    )]
    NoRoomToRetire,
    #[error("the store is full, and the history has no room for more; free some space: see .bookie/status")]
    HistoryFull,
    #[error("the change is too large for one journal record")]
    RecordTooLarge,
}

#[derive(Debug)]
pub struct ThresholdMet {
    pub reading: Reading,
    pub share: Share,
    pub to_free: u64,
    pub full_threshold: f64,
    pub low_water_mark: f64,
}

impl fmt::Display for ThresholdMet {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (whole, setting) = match self.share.limit {
            Limit::Capacity => (format!("capacity={}", size(self.share.total)), "capacity"),
            Limit::Device => (self.reading.device_title(), "full-threshold"),
        };
        let title = self.reading.title();
        let usage = percent(self.share.usage());
        let threshold = percent(self.full_threshold);
        if self.share.usage() >= self.full_threshold {
            write!(out, "{title} is at {usage} of {whole} and has met full-threshold={threshold}")?;
        } else {
            write!(
                out,
                "{title} has met full-threshold={threshold} of {whole}, counting the write that was refused and a \
                 margin for the index; without those it is at {usage}"
            )?;
        }
        let low_water_mark = percent(self.low_water_mark);
        write!(
            out,
            "; free {} to get below low-water-mark={low_water_mark}, or raise {setting}",
            size(self.to_free)
        )
    }
}

/// Why the store is read-only.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Cause {
    /// It lacks space, so deleting still works.
    #[error("{0} ({1})")]
    Exhausted(Shortage, Exhaustion),
    #[error("{0}")]
    Outage(Arc<Outage>),
    #[error("{0}")]
    Failure(Failure),
    #[error("{title} has failed: {1}; put it back, or if it is lost for good, unmount and run `bookiefs check --repair [--from BACKUP]`", title = .0.title())]
    DirFault(Arc<Reading>, Arc<Fault>),
    #[error("it needs a newer format for this, and cannot be upgraded: {0}")]
    NotUpgraded(Error),
    #[error("it is mounted with -o ro; mount it without")]
    MountedReadOnly,
    #[error("the operator said so; to undo that, write `read-only off` to .bookie/control")]
    Operator,
}

/// Why a store that is full is read-only too.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Exhaustion {
    #[error("when-full=read-only")]
    BySetting,
    #[error("only {} is left, under min-free={}", size(*.left), size(*.min_free))]
    UnderMinFree { left: u64, min_free: u64 },
}

/// An error after which it is no longer known what has reached storage. It outlives its worker, and
/// the supervisor can carry only text, so the message is made at once.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub message: Arc<str>,
    /// The position, among the readings, of the directory that the error was in.
    pub dir: Option<usize>,
}

impl Failure {
    /// `dirs` are the store's directories, in the order of their readings.
    pub fn new<'a>(error: &Error, dirs: impl IntoIterator<Item = &'a Path>) -> Failure {
        let advice = if error.is_out_of_reach() { "" } else { "; check the disk, then mount again" };
        let holds_error = |dir: &Path| error.location().is_some_and(|at| at.is_within(dir));
        Failure { message: format!("{error}{advice}").into(), dir: dirs.into_iter().position(holds_error) }
    }
}
