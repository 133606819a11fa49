//! How far a search has come in each source. A follower keeps that from one round to the next.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::context::Context;
use super::joiner::Joiner;
use super::source::{Key, Packing, Standing};
use super::{Console, Query, Source};
use crate::cli::bulk::Deleted;

pub struct Place {
    pub source: Arc<Source>,
    /// The lines that end before this offset of its text are done with.
    pub done: u64,
    pub joiner: Joiner,
    pub context: Context,
    /// It was deleted before all that was listed had been read.
    pub is_cut_short: bool,
}

impl Place {
    /// How long a compressed file's text is, is not known. It is read once, and `done` is then this.
    const ALL_UNPACKED: u64 = u64::MAX;

    pub fn at_start(source: &Arc<Source>) -> Place {
        Place {
            source: source.clone(),
            done: 0,
            joiner: Joiner::default(),
            context: Context::default(),
            is_cut_short: false,
        }
    }

    fn end(&self) -> u64 {
        if self.source.packing == Packing::Plain { self.source.extent.size } else { Place::ALL_UNPACKED }
    }

    pub fn go_to_end(&mut self) {
        self.done = self.done.max(self.end());
    }

    fn has_unfinished_line(&self) -> bool {
        self.joiner.unfinished_len() > 0
    }

    fn report_loss(&mut self, console: &mut Console) {
        if std::mem::take(&mut self.is_cut_short) {
            console.trouble(format!("{}: {Deleted}", self.source.name));
        }
    }
}

/// A place at which there is something to do in this round.
pub struct Due {
    pub place: Place,
    /// Nothing more will be read of the source, so its last line needs no newline.
    pub is_closing: bool,
}

#[derive(Default)]
pub struct Places(HashMap<Key, Place>);

impl Places {
    pub fn put(&mut self, place: Place) {
        self.0.insert(place.source.key(), place);
    }

    /// Takes out the places of the sources that have more to give.
    pub fn take_due(
        &mut self,
        sources: &[Arc<Source>],
        query: &Query,
        is_last_round: bool,
        console: &mut Console,
    ) -> Vec<Due> {
        let mut due = self.settle_unlisted(sources, console);
        for source in sources {
            let is_packed = source.packing != Packing::Plain;
            // It is read only once, so a follower waits until it is whole.
            if is_packed && source.extent.has_writers && !is_last_round {
                continue;
            }
            let known = self.0.remove(&source.key());
            let mut place =
                Place { source: source.clone(), ..known.unwrap_or_else(|| Place::at_start(source)) };
            if !source.may_have(&query.times) {
                place.go_to_end();
            }
            let is_closing = !is_packed && (is_last_round || source.extent.is_final);
            if place.done < place.end() || is_closing && place.has_unfinished_line() {
                due.push(Due { place, is_closing });
            } else {
                self.put(place);
            }
        }
        due
    }

    /// Deals with the places of the ledgers that are no longer among the sources.
    fn settle_unlisted(&mut self, sources: &[Arc<Source>], console: &mut Console) -> Vec<Due> {
        let listed: HashSet<_> = sources.iter().map(|source| source.key()).collect();
        let mut unlisted: Vec<_> =
            self.0.extract_if(|key, _| !listed.contains(key)).map(|(_, place)| place).collect();
        // An old file that has only been deleted must not get the heir of a newer one.
        unlisted.sort_by_key(|place| Reverse(place.source.extent.earliest));
        let is_new = |source: &&Arc<Source>| !self.0.contains_key(&source.key());
        let mut heirs: Vec<_> =
            sources.iter().filter(|source| source.standing == Standing::OnlyRotated).filter(is_new).collect();
        let mut due = Vec::new();
        for mut place in unlisted {
            if let Some(heir) = take_heir(&place.source, &mut heirs) {
                self.put(Place { source: heir.clone(), is_cut_short: false, ..place });
                continue;
            }
            place.report_loss(console);
            if place.has_unfinished_line() {
                place.go_to_end();
                due.push(Due { place, is_closing: true });
            } else if !place.source.is_deleted() {
                // It may come back, as when its permissions do, and must not be read all again then.
                self.put(place);
            }
        }
        due
    }

    /// After the last round no heir can make up for a deletion.
    pub fn report_losses(&mut self, console: &mut Console) {
        for place in self.0.values_mut() {
            place.report_loss(console);
        }
    }
}

/// The file that a rotator has made of one that is `gone`, as by compressing it. The search goes on in its text.
fn take_heir<'a>(gone: &Source, heirs: &mut Vec<&'a Arc<Source>>) -> Option<&'a Arc<Source>> {
    if gone.packing != Packing::Plain || gone.extent.size == 0 {
        return None;
    }
    let may_inherit = |heir: &Source| {
        heir.unrotated.file_name() == gone.unrotated.file_name() && heir.extent.mtime >= gone.extent.earliest
    };
    // With logrotate's `olddir` it is in another directory.
    let distance = |heir: &Source| (heir.unrotated != gone.unrotated, heir.extent.mtime);
    let nearest =
        (0..heirs.len()).filter(|at| may_inherit(heirs[*at])).min_by_key(|at| distance(heirs[*at]))?;
    Some(heirs.swap_remove(nearest))
}
