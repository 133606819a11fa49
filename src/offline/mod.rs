//! Checking, repairing and exporting a store that is not mounted.
//!
//! All three start from a [`Survey`]: everything that can still be read, put together into a store
//! that is whole, with a finding for each thing that was not. A survey changes no segment.

mod blocks;
mod export;
mod features;
mod filters;
mod history;
mod in_place;
mod mend;
mod new_logs;
mod records;
mod repair;
mod restore;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use self::blocks::Source;
pub use self::new_logs::NewLogs;
use crate::catalog::Catalog;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::format::Features;
use crate::ids::{Ino, LedgerId};
use crate::medium::{Backing, InPlaceDir, Intent, Medium, SegmentId, UnmountedStore};

/// Told how many bytes are done, and of how many.
pub type Progress<'a> = &'a dyn Fn(u64, u64);

pub struct Survey {
    /// What is wrong, and what is lost: a sentence each.
    pub findings: Vec<String>,
    /// What is worth knowing, and needs no repair.
    pub notes: Vec<String>,
    /// The bytes that an earlier repair found lost: a sentence for each range.
    pub known_losses: Vec<String>,
    pub catalog: Catalog,
    /// The bytes that this survey has found lost.
    losses: Vec<(LedgerId, Range<u64>)>,
    /// By ledger: intact blocks, in order, none overlapping another.
    blocks: BTreeMap<LedgerId, Vec<Source>>,
    /// Absent if a volume is read through a STORE that does not exist.
    in_place_dir: Option<InPlaceDir>,
    /// Of the in-place files that have one.
    backing: BTreeMap<Ino, Backing>,
    /// The segments that a repair keeps a copy of.
    damaged: BTreeSet<SegmentId>,
    /// The catalog may lack edits, so the entry logs know better than it does.
    catalog_is_suspect: bool,
    /// `bookiefs backup` has made it, and nothing else has written to it.
    is_backup: bool,
    /// Ledgers that are known to have been deleted on purpose.
    deleted: BTreeSet<LedgerId>,
    /// Those that the store lists, and those that its rows show it to use.
    features: Features,
    medium: Arc<dyn Medium>,
    store: UnmountedStore,
}

impl Survey {
    /// `settings` matter only if the store does not know where its directories or its volume are.
    pub fn take(path: &Path, settings: &Settings, intent: Intent, progress: Progress) -> Result<Survey> {
        Survey::take_with(None, path, settings, intent, progress)
    }

    /// What the store has lost is taken from `backup`, as far as that has it.
    pub fn take_with(
        backup: Option<&Path>,
        path: &Path,
        settings: &Settings,
        intent: Intent,
        progress: Progress,
    ) -> Result<Survey> {
        let store = UnmountedStore::open(path, settings, intent)?;
        let mut survey = Survey {
            in_place_dir: path.exists().then(|| InPlaceDir::of(path)).transpose()?,
            backing: BTreeMap::new(),
            findings: store.bad_cookies().iter().map(ToString::to_string).collect(),
            notes: Vec::new(),
            known_losses: Vec::new(),
            catalog: Catalog::default(),
            losses: Vec::new(),
            blocks: BTreeMap::new(),
            damaged: BTreeSet::new(),
            catalog_is_suspect: false,
            is_backup: store.backup_of().is_some(),
            deleted: BTreeSet::new(),
            features: store.medium().features()?,
            medium: store.medium().clone(),
            store,
        };
        survey.read_catalog()?;
        survey.read_journal()?;
        survey.check_features(intent)?;
        let donor = backup.map(|backup| survey.open_donor(backup)).transpose()?.map(Arc::new);
        survey.read_logs(progress)?;
        if let Some(donor) = &donor {
            survey.restore_from(donor)?;
        }
        survey.check_in_place_files()?;
        // Mending adds the gaps for what is lost only now, and settles the names.
        let lost_before = survey.lost_ranges();
        survey.mend();
        if let Some(donor) = &donor {
            survey.compare_with_backup(donor);
        }
        survey.check_history()?;
        survey.verify_digests()?;
        for (ledger, bytes) in lost_before {
            let loss = survey.describe_loss(ledger, bytes);
            let remark = if survey.is_backup {
                "and each backup asks the store for them"
            } else {
                "as an earlier repair found"
            };
            survey.notes.push(format!("{loss}, {remark}"));
            survey.known_losses.push(loss);
        }
        if !survey.is_backup
            && survey.store.index_dir().is_some_and(|dir| !crate::index::was_closed_intact(&dir))
        {
            let note = "the index is missing, changed or was not closed; the next mount sees to that";
            survey.notes.push(note.into());
        }
        Ok(survey)
    }

    pub fn has_losses(&self) -> bool {
        !self.losses.is_empty() || !self.known_losses.is_empty()
    }

    pub fn is_backup(&self) -> bool {
        self.is_backup
    }

    /// The ledgers that have a row, and those that have only blocks.
    fn ledger_ids(&self) -> BTreeSet<LedgerId> {
        self.catalog.all_ledger_ids().chain(self.blocks.keys().copied()).collect()
    }

    /// The gaps that the catalog has for lost bytes.
    fn lost_ranges(&self) -> Vec<(LedgerId, Range<u64>)> {
        let mut ranges = Vec::new();
        for id in self.ledger_ids() {
            for (start, gap) in self.catalog.gaps_from(id, 0) {
                if gap.lost {
                    ranges.push((id, start..gap.end));
                }
            }
        }
        ranges
    }

    fn describe_loss(&self, ledger: LedgerId, bytes: Range<u64>) -> String {
        let path = self.catalog.describe_ledger(ledger);
        format!("{path}: bytes {} to {} are lost", bytes.start, bytes.end - 1)
    }

    fn add_finding(&mut self, error: &Error) {
        self.findings.push(error.finding());
    }
}
