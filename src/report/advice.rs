//! What `status` says beyond the state: what fills the store, and what has lately gone against an operator's hopes.
//!
//! Anyone can read `status`, so nothing here names a file.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::events::Kind;
use crate::fs::{Fs, Holding, Holdings};
use crate::ids::Time;
use crate::space::Space;
use crate::text::{self, size};

/// For how long a refusal or a truncation is mentioned.
const LATELY: Duration = Duration::from_secs(600);
/// The holdings are used again for this many times as long as it took to work them out.
const REUSE: u32 = 20;

#[derive(Default)]
pub struct Advice {
    /// With when they are out of date.
    holdings: Mutex<Option<(Holdings, Instant)>>,
}

impl Advice {
    pub fn warnings(&self, fs: &Fs, space: &Space) -> Vec<String> {
        let mut warnings: Vec<_> = fs.clock.troubles(Time::now()).iter().map(ToString::to_string).collect();
        if fs.bookie.committer.has_unjournaled_deletions() {
            warnings.push(
                "the latest deletions found no room in the journal, and a crash would undo them; delete more, or \
                 free space on that disk"
                    .into(),
            );
        }
        if space.is_rationing() && space.state().reason().is_none() {
            warnings.push(
                "fair-share is rationing the last of the room, so heavy writers get EDQUOT; free some".into(),
            );
        }
        if space.is_short() {
            warnings.extend(self.what_fills(fs, space));
        }
        warnings
    }

    /// A sentence for each thing that takes a quarter or more of what the store does.
    fn what_fills(&self, fs: &Fs, space: &Space) -> Vec<String> {
        let totals = fs.bookie.catalog.totals();
        let catalog = space.catalog.total();
        let is_large = |bytes: u64| bytes > 0 && 4 * bytes >= totals.log_bytes + catalog + space.in_place;
        let Holdings { protected, unread, unlinked } = self.holdings(fs);
        let largest =
            |holding: Holding| format!("the largest is ledger {} in .bookie/ledgers", holding.largest);
        let mut sentences = Vec::new();
        if is_large(protected.bytes) {
            sentences.push(format!(
                "min-age protects {} from deletion, and {}; `bookiefs unprotect` lifts that",
                size(protected.bytes),
                largest(protected)
            ));
        }
        if is_large(unread.bytes) {
            sentences.push(format!(
                "cursors keep {} that retention would delete, and {}; see .bookie/cursors, and remove an \
                 abandoned one with `bookiefs cursor --remove`",
                size(unread.bytes),
                largest(unread)
            ));
        }
        if is_large(unlinked.bytes) {
            sentences.push(format!(
                "deleted files that are still open take {}; `lsof +L1` names the programs that have to close them",
                size(unlinked.bytes)
            ));
        }
        if is_large(totals.retired_stored) {
            sentences.push(format!(
                "retired ledgers take {}; delete some in .bookie/retired/ or rolled files, or set retired-max-age, \
                 roll-keep or clean-threshold",
                size(totals.retired_stored)
            ));
        }
        if is_large(space.in_place) {
            sentences.push(format!(
                "in-place files take {}, and no retention applies to them; delete some, or for journald's run \
                 `journalctl --vacuum-size`",
                size(space.in_place)
            ));
        }
        // An empty catalog's space is not what its names take.
        if is_large(catalog) && is_large(2 * totals.footprint) {
            sentences.push(format!(
                "the names, links and cursors of {} files take {}, even if the files are empty; delete some",
                fs.bookie.catalog.inode_count(),
                size(catalog)
            ));
        }
        sentences
    }

    fn holdings(&self, fs: &Fs) -> Holdings {
        let mut last = self.holdings.lock();
        let began = Instant::now();
        if let Some((holdings, expires)) = *last
            && began < expires
        {
            return holdings;
        }
        let holdings = fs.holdings(Time::now());
        *last = Some((holdings, began + began.elapsed() * REUSE));
        holdings
    }
}

/// Unlike warnings, these call for no action by themselves, and leave the exit code of `status` alone.
pub fn notes(fs: &Fs) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some((errno, ago)) = fs.refusals.latest()
        && ago < LATELY
    {
        notes.push(format!(
            "a program was refused with {errno} {} ago; .bookie/events says which, and what it needs",
            text::duration(ago)
        ));
    }
    let retired = fs.bookie.catalog.totals().retired_ledgers;
    let truncation = fs.bookie.context.events.latest(Kind::Retired).map(|time| Time::now().distance_to(time));
    if let Some(ago) = truncation.filter(|ago| *ago < LATELY && retired > 0) {
        notes.push(format!(
            "a file was truncated {} ago, which freed no room: its content is kept in .bookie/retired/",
            text::duration(ago)
        ));
    }
    notes
}
