//! The recent events behind `/.bookie/events`: a bounded ring in which repeats fold into one row.

use std::collections::VecDeque;

use crate::ids::Time;
use crate::locks::{Mutex, Rank};

const KEPT: usize = 4096;
/// How far back a repeat is looked for.
const FOLD_WINDOW: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    State,
    Refused,
    Gc,
    Deleted,
    Retired,
    Unprotected,
    Damage,
    Notice,
}

impl Kind {
    pub fn word(self) -> &'static str {
        match self {
            Kind::State => "state",
            Kind::Refused => "refused",
            Kind::Gc => "gc",
            Kind::Deleted => "deleted",
            Kind::Retired => "retired",
            Kind::Unprotected => "unprotected",
            Kind::Damage => "damage",
            Kind::Notice => "notice",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Event {
    /// When it last happened.
    pub time: Time,
    pub kind: Kind,
    pub count: u64,
    pub text: String,
    topic: Option<String>,
}

pub struct Events(Mutex<VecDeque<Event>>);

impl Default for Events {
    fn default() -> Events {
        Events(Mutex::new(Rank::Leaf, VecDeque::new()))
    }
}

impl Events {
    pub fn record(&self, kind: Kind, text: String) {
        self.push(kind, None, text);
    }

    /// Records an event that replaces a recent one on the same `topic`, and counts it.
    pub fn fold(&self, kind: Kind, topic: String, text: String) {
        self.push(kind, Some(topic), text);
    }

    /// Counts one more of a recent event on `topic`. Returns false if there is none.
    pub fn repeat(&self, kind: Kind, topic: &str) -> bool {
        let mut ring = self.0.lock();
        let mut recent = ring.iter_mut().rev().take(FOLD_WINDOW);
        let Some(event) = recent.find(|event| event.kind == kind && event.topic.as_deref() == Some(topic))
        else {
            return false;
        };
        event.count += 1;
        true
    }

    fn push(&self, kind: Kind, topic: Option<String>, text: String) {
        let mut ring = self.0.lock();
        let recent = ring.len().saturating_sub(FOLD_WINDOW)..ring.len();
        let is_repeated = |event: &Event| topic.is_some() && event.kind == kind && event.topic == topic;
        let repeated = recent.rev().find(|position| is_repeated(&ring[*position]));
        let earlier = repeated.and_then(|position| ring.remove(position));
        let count = earlier.map_or(1, |earlier| earlier.count + 1);
        if ring.len() == KEPT {
            drop_one(&mut ring);
        }
        ring.push_back(Event { time: Time::now(), kind, count, text: text.clone(), topic });
        drop(ring);
        // Repeats stay out of the log: syslog may itself be writing to this mount.
        if count == 1 {
            let level = if matches!(kind, Kind::Damage | Kind::State | Kind::Unprotected) {
                log::Level::Warn
            } else {
                log::Level::Info
            };
            log::log!(level, "{}: {text}", kind.word());
        }
    }

    /// When an event of this kind last happened, as far as the ring goes back.
    pub fn latest(&self, kind: Kind) -> Option<Time> {
        self.0.lock().iter().rfind(|event| event.kind == kind).map(|event| event.time)
    }

    /// Oldest first.
    pub fn recent(&self) -> Vec<Event> {
        self.0.lock().iter().cloned().collect()
    }
}

/// Drops the oldest event of the kind that has the most, so that a flood of one kind displaces no other.
fn drop_one(ring: &mut VecDeque<Event>) {
    let mut counts = [0; Kind::Notice as usize + 1];
    for event in ring.iter() {
        counts[event.kind as usize] += 1;
    }
    let most = counts.iter().copied().max().unwrap_or(0);
    if let Some(oldest) = ring.iter().position(|event| counts[event.kind as usize] == most) {
        ring.remove(oldest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_one_kind_displaces_no_other() {
        let events = Events::default();
        events.record(Kind::Unprotected, "kept".into());
        for number in 0..2 * KEPT {
            events.record(Kind::Refused, number.to_string());
        }
        let recent = events.recent();
        assert_eq!((recent.len(), &recent[0].text[..], &recent[1].text[..]), (KEPT, "kept", "4097"));
    }
}
