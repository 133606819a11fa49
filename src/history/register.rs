//! Replays the history, to learn what a store should hold: which ledgers, under which names, with which digests.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::tracked::Digest;
use super::{Event, File, Importance, NumberedRecord, Record, RecordedPath, Tracked};
use crate::ids::LedgerId;

/// The changes to a tracked ledger that may have no record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unrecorded {
    /// They were folded into a count, or their paths were cut.
    Moves,
    /// A full store had no room for even that record, or a repair found it lost.
    Deletions,
}

#[derive(Default)]
pub struct Register {
    pub ledgers: BTreeMap<LedgerId, Tracked>,
    /// The paths that a ledger has left since the first receipt, or at any time if it was protected.
    pub vacated: BTreeMap<Vec<u8>, (LedgerId, Arc<NumberedRecord>)>,
    /// For those paths, the latest record that brought another file there.
    pub refilled: BTreeMap<Vec<u8>, Arc<NumberedRecord>>,
    /// The users who have had important records folded.
    pub noisy_users: BTreeSet<u32>,
    /// Each name of the ledgers that have not been deleted.
    by_name: BTreeSet<(Vec<u8>, LedgerId)>,
    /// How many of those ledgers have a digest.
    checkable: u64,
    /// By user, what is being folded now.
    folding: BTreeMap<Option<u32>, Unrecorded>,
    /// The last line before which such changes may have no record.
    unrecorded_before: BTreeMap<Unrecorded, u64>,
    is_past_a_receipt: bool,
}

impl Register {
    /// From now on, the ledgers that move or are deleted are remembered as they were.
    pub fn pass_receipt(&mut self) {
        self.is_past_a_receipt = true;
    }

    /// How many ledgers have a digest and have not been deleted.
    pub fn checkable(&self) -> u64 {
        self.checkable
    }

    pub fn unrecorded_for(&self, tracked: &Tracked) -> Option<Unrecorded> {
        let past = self.unrecorded_before.iter().filter(|(_, line)| **line >= tracked.located_at_line);
        let all = past.map(|(unrecorded, _)| *unrecorded).chain(self.folding.values().copied());
        all.chain(tracked.has_cut_path().then_some(Unrecorded::Moves)).max()
    }

    pub fn apply(&mut self, numbered: NumberedRecord) {
        let numbered = Arc::new(numbered);
        let Record { event, file, author, .. } = &numbered.record;
        match (event, file) {
            (Event::Folding { up_to }, _) => {
                if let Some(unrecorded) = unrecorded_when_folding(*up_to) {
                    self.folding.insert(author.uid, unrecorded);
                    self.noisy_users.extend(author.uid);
                }
            }
            (Event::Folded { up_to, .. }, _) => {
                self.folding.remove(&author.uid);
                if let Some(unrecorded) = unrecorded_when_folding(*up_to) {
                    self.unrecorded_before.insert(unrecorded, numbered.line);
                }
            }
            (Event::Repair { lost_records: true, .. }, _) => {
                if self.is_past_a_receipt {
                    self.unrecorded_before.insert(Unrecorded::Deletions, numbered.line);
                } else {
                    // The next attestation has recorded every digest again.
                    *self = Register::default();
                }
            }
            (Event::Rename { to }, Some(file)) if file.is_directory() => {
                self.move_directory(file, to, &numbered)
            }
            (_, Some(file)) => {
                if let Some(id) = file.ledger {
                    self.apply_to_ledger(id, file, &numbered);
                }
                self.note_arrival(file, &numbered);
            }
            (_, None) => {}
        }
    }

    fn apply_to_ledger(&mut self, id: LedgerId, file: &File, numbered: &Arc<NumberedRecord>) {
        let event = &numbered.record.event;
        let is_digest = matches!(event, Event::Digest { .. });
        let path = file.path.bytes();
        let mut tracked = match self.take(id) {
            Some(tracked) => tracked,
            None if is_digest || file.protected => new_at(path.clone(), numbered.line),
            None => return,
        };
        tracked.is_protected |= file.protected;
        match event {
            Event::Digest { .. } => self.add_digest(id, &mut tracked, file, numbered),
            _ if tracked.deleted.is_some() => {}
            Event::Link { to } if !to.is_cut() => {
                tracked.other_names.insert(to.bytes());
            }
            Event::Rename { to } | Event::Unlink { remains: to } => {
                // If the ledger has one name, an earlier move of that may have no record.
                let from = if file.links.is_none() { tracked.path.clone() } else { path };
                self.rename(id, &mut tracked, from, to.bytes(), numbered);
                if file.links.is_none() {
                    tracked.located_at_line = numbered.line;
                }
            }
            Event::Retire { to, successor } | Event::Roll { to, successor } => {
                tracked.other_names.clear();
                tracked.located_at_line = numbered.line;
                let from = tracked.path.clone();
                self.rename(id, &mut tracked, from, to.bytes(), numbered);
                if let Some(successor) =
                    successor.filter(|next| file.protected && !self.ledgers.contains_key(next))
                {
                    self.put(successor, Tracked { is_protected: true, ..new_at(path, numbered.line) });
                }
            }
            Event::Delete if !self.is_past_a_receipt || tracked.digests.is_empty() => return,
            Event::Delete => {
                self.vacate(tracked.path.clone(), id, numbered);
                tracked.deleted = Some(numbered.clone());
            }
            Event::Seal => tracked.sealed_at = tracked.sealed_at.or(file.size),
            Event::Lost { .. } => {
                tracked.lost.get_or_insert(numbered.clone());
            }
            _ => {}
        }
        self.put(id, tracked);
    }

    fn add_digest(
        &mut self,
        id: LedgerId,
        tracked: &mut Tracked,
        file: &File,
        numbered: &Arc<NumberedRecord>,
    ) {
        let NumberedRecord { line, record } = &**numbered;
        let Event::Digest { prefix, sealed, predates_history, stopped_at, other_names } = &record.event
        else {
            return;
        };
        // A file that was deleted while open comes back as a retired one if it is written under `min-age`.
        let has_come_back = tracked.deleted.take().is_some();
        let listed: Vec<_> = std::iter::once(&file.path).chain(other_names).collect();
        let is_whole_list =
            listed.len() as u32 == file.links.unwrap_or(1) && !listed.iter().any(|name| name.is_cut());
        let listed: Vec<_> =
            listed.into_iter().filter(|name| !name.is_cut()).map(RecordedPath::bytes).collect();
        if is_whole_list {
            let may_have_moved =
                has_come_back || tracked.digests.is_empty() || self.unrecorded_for(tracked).is_some();
            for gone in tracked.names().filter(|name| !listed.contains(name)).cloned().collect::<Vec<_>>() {
                if !may_have_moved {
                    tracked.strayed_from.get_or_insert(gone.clone());
                }
                self.rename(id, tracked, gone, listed[0].clone(), numbered);
            }
            tracked.located_at_line = *line;
        }
        tracked.other_names.extend(listed.into_iter().filter(|name| *name != tracked.path));

        let size = file.size.unwrap_or(prefix.length);
        tracked.digests.push(Digest {
            line: *line,
            time: record.time,
            prefix: *prefix,
            size,
            stopped_at: *stopped_at,
        });
        tracked.predates_history = *predates_history;
        tracked.sealed_at = tracked.sealed_at.or(sealed.then_some(size));
    }

    fn move_directory(&mut self, directory: &File, to: &RecordedPath, numbered: &Arc<NumberedRecord>) {
        if directory.path.is_cut() {
            self.unrecorded_before.insert(Unrecorded::Moves, numbered.line);
            return;
        }
        let top = [directory.path.bytes(), b"/".into()].concat();
        let later = self.by_name.range((top.clone(), LedgerId(0))..);
        let below: Vec<_> = later.take_while(|(name, _)| name.starts_with(&top)).cloned().collect();
        for (name, id) in below {
            let Some(mut tracked) = self.take(id) else { continue };
            let new_name = [&to.bytes(), &name[top.len() - 1..]].concat();
            self.rename(id, &mut tracked, name, new_name, numbered);
            self.put(id, tracked);
        }
    }

    /// Has the name `to`, which the ledger may have already, take the place of `from`.
    fn rename(
        &mut self,
        id: LedgerId,
        tracked: &mut Tracked,
        from: Vec<u8>,
        to: Vec<u8>,
        numbered: &Arc<NumberedRecord>,
    ) {
        // A new file at the path is what the operator has asked for by a roll, and by letting a file be truncated.
        let is_expected = match numbered.record.event {
            Event::Roll { .. } => true,
            Event::Retire { successor: Some(_), .. } => !tracked.is_protected,
            _ => false,
        };
        if !is_expected && (self.is_past_a_receipt && !tracked.digests.is_empty() || tracked.is_protected) {
            self.vacate(from.clone(), id, numbered);
        }
        tracked.version += 1;
        if from != tracked.path {
            tracked.other_names.remove(&from);
            if to != tracked.path && !to.starts_with(b"/") {
                tracked.other_names.insert(to);
            }
            return;
        }
        tracked.other_names.remove(&to);
        if self.is_past_a_receipt && !tracked.digests.is_empty() && !tracked.has_cut_path() {
            let origin = tracked.moved.take().map_or(from, |(origin, _)| origin);
            tracked.moved = Some((origin, numbered.clone()));
        }
        tracked.path = to;
    }

    /// Takes a ledger out, with its names, so that it can be changed.
    fn take(&mut self, id: LedgerId) -> Option<Tracked> {
        let tracked = self.ledgers.remove(&id)?;
        for name in tracked.names() {
            self.by_name.remove(&(name.clone(), id));
        }
        self.checkable -= u64::from(tracked.is_checkable());
        Some(tracked)
    }

    fn put(&mut self, id: LedgerId, tracked: Tracked) {
        // A forged line can make a ledger its own successor.
        self.take(id);
        if tracked.deleted.is_none() {
            self.by_name.extend(tracked.names().map(|name| (name.clone(), id)));
        }
        self.checkable += u64::from(tracked.is_checkable());
        self.ledgers.insert(id, tracked);
    }

    fn vacate(&mut self, path: Vec<u8>, id: LedgerId, numbered: &Arc<NumberedRecord>) {
        self.refilled.remove(&path);
        self.vacated.insert(path, (id, numbered.clone()));
    }

    fn note_arrival(&mut self, file: &File, numbered: &Arc<NumberedRecord>) {
        let path = match &numbered.record.event {
            Event::Create => file.path.bytes(),
            Event::Link { to } | Event::Rename { to } => to.bytes(),
            _ => return,
        };
        let Some((earlier, _)) = self.vacated.get(&path) else { return };
        if Some(*earlier) == file.ledger {
            self.vacated.remove(&path);
        } else {
            self.refilled.insert(path, numbered.clone());
        }
    }
}

fn new_at(path: Vec<u8>, line: u64) -> Tracked {
    Tracked { path, located_at_line: line, ..Tracked::default() }
}

fn unrecorded_when_folding(up_to: Importance) -> Option<Unrecorded> {
    match up_to {
        Importance::Ordinary => None,
        Importance::Important => Some(Unrecorded::Moves),
        Importance::Vital => Some(Unrecorded::Deletions),
    }
}
