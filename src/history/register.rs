//! Replays the history, to learn what a store should hold: where each ledger with a digest is, and what is in it.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use super::{Event, File, Importance, Prefix, Record, RecordedPath, Stop};
use crate::digest::RunningDigest;
use crate::ids::{LedgerId, Time};
use crate::text::MIB;

/// A record, with the number of its line.
#[derive(Debug)]
pub struct Noted {
    pub line: u64,
    pub record: Record,
}

#[derive(Clone, Copy, Debug)]
pub struct Digest {
    pub line: u64,
    pub time: Time,
    pub prefix: Prefix,
    /// The ledger's size at the time, and why the digest covers less.
    pub size: u64,
    pub stopped_at: Option<Stop>,
}

/// A ledger that has a digest.
#[derive(Clone, Debug, Default)]
pub struct Tracked {
    pub path: Vec<u8>,
    /// Oldest first. An old one is kept, since a later one could be of bytes that had been altered by then.
    pub digests: Vec<Digest>,
    pub predates_history: bool,
    pub is_protected: bool,
    /// The size at which it was sealed.
    pub sealed_at: Option<u64>,
    /// If it has moved since the first receipt: where it was then, and its latest move.
    pub moved: Option<(Vec<u8>, Arc<Noted>)>,
    /// A digest has found it at another path than this one, and no record says why.
    pub strayed_from: Option<Vec<u8>>,
    /// Ledgers that were deleted before the first receipt are forgotten.
    pub deleted: Option<Arc<Noted>>,
    /// The repair's record of the first bytes that were lost.
    pub lost: Option<Arc<Noted>>,
    /// The last line that said anything of it.
    pub last_line: u64,
}

/// Why the history may lack a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// Of a move: it was folded into a count, or its path was too long.
    Moves,
    /// Of a deletion too: a full store had no room for it, or a repair found it lost.
    Deletions,
}

/// What reading a file has shown.
#[derive(Debug)]
pub enum Content {
    /// Every digest matches.
    Matches {
        size: u64,
    },
    /// The first `good` bytes match, and those up to the end of this digest do not.
    Differs {
        good: u64,
        digest: Digest,
    },
    Short {
        size: u64,
        digest: Digest,
    },
    GrownAfterSeal {
        size: u64,
        sealed_at: u64,
    },
    Unreadable(io::Error),
}

#[derive(Default)]
pub struct Register {
    pub ledgers: BTreeMap<LedgerId, Tracked>,
    /// The paths that a ledger has left since the first receipt, or at any time if it was protected.
    pub vacated: BTreeMap<Vec<u8>, (LedgerId, Arc<Noted>)>,
    /// For those paths, the latest record that brought another file there.
    pub refilled: BTreeMap<Vec<u8>, Arc<Noted>>,
    /// The ledgers that have not been deleted.
    by_path: BTreeMap<Vec<u8>, LedgerId>,
    living: u64,
    /// By user, the records that are being counted.
    folding: BTreeMap<Option<u32>, Doubt>,
    /// For each kind of doubt, the last line that records may be lacking before.
    doubted_until: BTreeMap<Doubt, u64>,
    is_past_a_receipt: bool,
}

impl Register {
    /// To be called after each line at which a receipt has matched.
    pub fn pass_receipt(&mut self) {
        self.is_past_a_receipt = true;
    }

    /// How many ledgers have a digest and have not been deleted.
    pub fn living(&self) -> u64 {
        self.living
    }

    /// Which records on `tracked` the history may lack.
    pub fn doubt_about(&self, tracked: &Tracked) -> Option<Doubt> {
        let past = self.doubted_until.iter().filter(|(_, line)| **line >= tracked.last_line);
        let too_long = tracked.path.starts_with(b"/") || tracked.path.len() >= libc::PATH_MAX as usize;
        let doubts = past.map(|(doubt, _)| *doubt).chain(self.folding.values().copied());
        doubts.chain(too_long.then_some(Doubt::Moves)).max()
    }

    pub fn apply(&mut self, noted: Noted) {
        let noted = Arc::new(noted);
        let Record { event, file, author, .. } = &noted.record;
        match (event, file) {
            (Event::Folding { up_to }, _) => {
                self.folding.extend(doubt_of(*up_to).map(|doubt| (author.uid, doubt)))
            }
            (Event::Folded { up_to, .. }, _) => {
                self.folding.remove(&author.uid);
                self.doubted_until.extend(doubt_of(*up_to).map(|doubt| (doubt, noted.line)));
            }
            // The next attestation has recorded every digest again.
            (Event::Repair { lost_records: true, .. }, _) if !self.is_past_a_receipt => {
                *self = Register::default()
            }
            (Event::Repair { lost_records: true, .. }, _) => {
                self.doubted_until.insert(Doubt::Deletions, noted.line);
            }
            (Event::Rename { to }, Some(file)) if file.is_directory() => {
                self.move_directory(file, to, &noted)
            }
            (_, Some(file)) => {
                if let Some(id) = file.ledger {
                    self.apply_to_ledger(id, file, &noted);
                }
                self.note_arrival(file, &noted);
            }
            (_, None) => {}
        }
    }

    fn apply_to_ledger(&mut self, id: LedgerId, file: &File, noted: &Arc<Noted>) {
        let event = &noted.record.event;
        if let Event::Digest { .. } = event {
            return self.add_digest(id, file, noted);
        }
        if let Event::Rename { .. } | Event::Retire { .. } = event
            && file.protected
        {
            self.vacate(file.path.bytes(), id, noted);
        }
        let Some(tracked) = self.ledgers.get_mut(&id).filter(|tracked| tracked.deleted.is_none()) else {
            return;
        };
        // Of a file with several names, one is followed.
        let is_followed_name = file.links.is_none() || tracked.path == file.path.bytes();
        match event {
            Event::Rename { to } | Event::Unlink { remains: to } if is_followed_name => {
                self.move_ledger(id, to.bytes(), noted);
            }
            Event::Retire { to, .. } | Event::Roll { to, .. } => self.move_ledger(id, to.bytes(), noted),
            Event::Delete => self.delete(id, noted),
            Event::Seal => tracked.sealed_at = file.size,
            Event::Lost { .. } => {
                tracked.lost.get_or_insert(noted.clone());
            }
            _ => {}
        }
    }

    fn add_digest(&mut self, id: LedgerId, file: &File, noted: &Noted) {
        let Event::Digest { prefix, sealed, predates_history, stopped_at } = noted.record.event else {
            return;
        };
        let path = file.path.bytes();
        // A file that was deleted while open can come back as a retired one.
        let earlier = self.ledgers.remove(&id).filter(|earlier| earlier.deleted.is_none());
        let mut tracked = earlier.unwrap_or_else(|| {
            self.living += 1;
            Tracked { path: path.clone(), last_line: noted.line, ..Tracked::default() }
        });
        if tracked.path != path && file.links.is_none() && !file.path.is_cut() {
            self.forget_path(&tracked.path, id);
            if self.doubt_about(&tracked).is_none() {
                tracked.strayed_from.get_or_insert(tracked.path.clone());
            }
            tracked.path = path.clone();
        }
        if tracked.path == path {
            tracked.last_line = noted.line;
        }
        let size = file.size.unwrap_or(prefix.length);
        tracked.digests.push(Digest { line: noted.line, time: noted.record.time, prefix, size, stopped_at });
        tracked.predates_history = predates_history;
        tracked.is_protected = file.protected;
        tracked.sealed_at = tracked.sealed_at.or(sealed.then_some(size));
        self.by_path.insert(tracked.path.clone(), id);
        self.ledgers.insert(id, tracked);
    }

    fn move_directory(&mut self, directory: &File, to: &RecordedPath, noted: &Arc<Noted>) {
        if directory.path.is_cut() {
            self.doubted_until.insert(Doubt::Moves, noted.line);
            return;
        }
        let top = [directory.path.bytes(), b"/".into()].concat();
        let below = self.by_path.range(top.clone()..).take_while(|(path, _)| path.starts_with(&top));
        let moves: Vec<_> =
            below.map(|(path, id)| (*id, [&to.bytes(), &path[top.len() - 1..]].concat())).collect();
        for (id, path) in moves {
            // An earlier move of this ledger may be unrecorded, so this one must not end the doubt about that.
            let last_line = self.ledgers[&id].last_line;
            self.move_ledger(id, path, noted);
            self.ledgers.entry(id).and_modify(|tracked| tracked.last_line = last_line);
        }
    }

    fn move_ledger(&mut self, id: LedgerId, to: Vec<u8>, noted: &Arc<Noted>) {
        let Some(tracked) = self.ledgers.get_mut(&id) else { return };
        let from = std::mem::replace(&mut tracked.path, to.clone());
        tracked.last_line = noted.line;
        if self.is_past_a_receipt {
            let origin = tracked.moved.take().map_or(from.clone(), |(origin, _)| origin);
            tracked.moved = Some((origin, noted.clone()));
        }
        // After a roll, a new file at the path is what the operator has asked for.
        let is_roll = matches!(noted.record.event, Event::Roll { .. });
        if !is_roll && (self.is_past_a_receipt || tracked.is_protected) {
            self.vacate(from.clone(), id, noted);
        }
        self.forget_path(&from, id);
        self.by_path.insert(to, id);
    }

    fn delete(&mut self, id: LedgerId, noted: &Arc<Noted>) {
        let Some(tracked) = self.ledgers.remove(&id) else { return };
        self.living -= 1;
        self.forget_path(&tracked.path, id);
        if self.is_past_a_receipt {
            self.vacate(tracked.path.clone(), id, noted);
            self.ledgers
                .insert(id, Tracked { deleted: Some(noted.clone()), last_line: noted.line, ..tracked });
        }
    }

    /// After a move that has no record, another ledger may have come to the path since.
    fn forget_path(&mut self, path: &[u8], id: LedgerId) {
        if self.by_path.get(path) == Some(&id) {
            self.by_path.remove(path);
        }
    }

    fn vacate(&mut self, path: Vec<u8>, id: LedgerId, noted: &Arc<Noted>) {
        self.refilled.remove(&path);
        self.vacated.insert(path, (id, noted.clone()));
    }

    fn note_arrival(&mut self, file: &File, noted: &Arc<Noted>) {
        let path = match &noted.record.event {
            Event::Create => file.path.bytes(),
            Event::Link { to } | Event::Rename { to } => to.bytes(),
            _ => return,
        };
        match self.vacated.get(&path) {
            Some((id, _)) if Some(*id) == file.ledger => drop(self.vacated.remove(&path)),
            Some(_) => drop(self.refilled.insert(path, noted.clone())),
            None => {}
        }
    }
}

fn doubt_of(folded_up_to: Importance) -> Option<Doubt> {
    match folded_up_to {
        Importance::Ordinary => None,
        Importance::Important => Some(Doubt::Moves),
        Importance::Vital => Some(Doubt::Deletions),
    }
}

impl Tracked {
    /// How many of its bytes have a digest.
    pub fn covered(&self) -> u64 {
        self.digests.iter().map(|digest| digest.prefix.length).max().unwrap_or(0)
    }

    /// Reads a file of `size` bytes once, and compares it with each digest. `advance` is told of the bytes read.
    pub fn compare(&self, file: impl Read, size: u64, advance: impl Fn(u64)) -> Content {
        let mut digests = self.digests.clone();
        digests.sort_by_key(|digest| digest.prefix.length);
        let covered = self.covered();
        let mut file = BufReader::with_capacity(covered.min(MIB) as usize, file.take(covered));
        let mut found = RunningDigest::default();
        for digest in digests {
            let good = found.length();
            while found.length() < digest.prefix.length {
                let bytes = match file.fill_buf() {
                    Ok([]) => return Content::Short { size: found.length(), digest },
                    Ok(bytes) => bytes,
                    Err(error) => return Content::Unreadable(error),
                };
                let len = (digest.prefix.length - found.length()).min(bytes.len() as u64);
                found.update(&bytes[..len as usize]);
                file.consume(len as usize);
                advance(len);
            }
            if found.sha256() != digest.prefix.sha256 {
                return Content::Differs { good, digest };
            }
        }
        match self.sealed_at {
            Some(sealed_at) if size > sealed_at => Content::GrownAfterSeal { size, sealed_at },
            _ => Content::Matches { size: size.max(covered) },
        }
    }
}
