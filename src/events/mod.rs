//! The recent events behind `/.bookie/events`: a bounded ring in which repeats fold into one row.
//!
//! Any user can cause refusals at will. So they have rows of their own, and a share of the log.

mod log_share;
mod saved;

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;

use serde::{Deserialize, Serialize};

use self::log_share::LogShare;
use self::saved::Saved;
use crate::ids::Time;
use crate::locks::{Mutex, Rank};

const KEPT_REFUSALS: usize = 4096;
const KEPT_OTHERS: usize = 4096;
/// How far back a repeat is looked for.
const FOLD_WINDOW: usize = 256;

/// A worker reads what the last one saved, so variants are only ever added at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    /// Rises with each event, from 1.
    order: u64,
    /// Where it is saved.
    slot: usize,
    /// When it last happened.
    pub time: Time,
    pub kind: Kind,
    /// Who was refused.
    user: u32,
    pub count: u64,
    pub text: String,
    topic: Option<String>,
}

pub struct Events(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each is oldest first.
    refusals: VecDeque<Event>,
    others: VecDeque<Event>,
    last_order: u64,
    saved: Option<Saved>,
    log_shares: BTreeMap<Kind, LogShare>,
}

impl Default for Events {
    fn default() -> Events {
        Events(Mutex::new(Rank::Leaf, State::default()))
    }
}

impl Events {
    /// Takes in the events that earlier workers have saved in `file`, from `offset` on, and saves there from now on.
    pub fn keep_in(&self, file: File, offset: u64) {
        let saved = Saved::new(file, offset);
        let mut earlier = saved.load(KEPT_REFUSALS + KEPT_OTHERS);
        earlier.sort_by_key(|event| event.order);
        let state = &mut *self.0.lock();
        let own = state.in_order();
        *state = State { saved: Some(saved), ..State::default() };
        for event in earlier {
            state.last_order = event.order;
            state.ring_of(event.kind).push_back(event);
        }
        for event in own {
            state.add(event);
        }
    }

    pub fn record(&self, kind: Kind, text: String) {
        self.push(kind, 0, None, text);
    }

    /// Records an event that replaces a recent one on the same `topic`, and counts it.
    pub fn fold(&self, kind: Kind, topic: String, text: String) {
        self.push(kind, 0, Some(topic), text);
    }

    /// As [`Events::fold`], for something that `user` was refused.
    pub fn fold_refusal(&self, user: u32, topic: String, text: String) {
        self.push(Kind::Refused, user, Some(topic), text);
    }

    /// Counts one more of a recent refusal on `topic`. Returns false if there is none.
    pub fn repeat_refusal(&self, topic: &str) -> bool {
        let State { refusals, saved, .. } = &mut *self.0.lock();
        let mut recent = refusals.iter_mut().rev().take(FOLD_WINDOW);
        let Some(event) = recent.find(|event| event.topic.as_deref() == Some(topic)) else { return false };
        event.count += 1;
        if let Some(saved) = saved {
            saved.store(event);
        }
        true
    }

    fn push(&self, kind: Kind, user: u32, topic: Option<String>, text: String) {
        // These are the events that users can cause in any number.
        let is_rationed = match kind {
            Kind::Refused | Kind::Retired | Kind::Deleted => true,
            Kind::Notice => topic.is_some(),
            Kind::State | Kind::Gc | Kind::Unprotected | Kind::Damage => false,
        };
        let time = Time::now();
        let mut state = self.0.lock();
        let count =
            state.add(Event { order: 0, slot: 0, time, kind, user, count: 1, text: text.clone(), topic });
        // Repeats stay out of the log: syslog may itself be writing to this mount.
        if count > 1 {
            return;
        }
        let line = if is_rationed {
            state.log_shares.entry(kind).or_default().admit(&text, time)
        } else {
            Some(text)
        };
        drop(state);
        if let Some(line) = line {
            let is_alarming = matches!(kind, Kind::Damage | Kind::State | Kind::Unprotected);
            log::log!(
                if is_alarming { log::Level::Warn } else { log::Level::Info },
                "{}: {line}",
                kind.word()
            );
        }
    }

    /// When an event of this kind last happened, as far as the ring goes back.
    pub fn latest(&self, kind: Kind) -> Option<Time> {
        self.0.lock().ring_of(kind).iter().rfind(|event| event.kind == kind).map(|event| event.time)
    }

    /// Oldest first.
    pub fn recent(&self) -> Vec<Event> {
        self.0.lock().in_order()
    }
}

impl State {
    fn in_order(&self) -> Vec<Event> {
        let mut events: Vec<_> = self.refusals.iter().chain(&self.others).cloned().collect();
        events.sort_by_key(|event| event.order);
        events
    }

    fn ring_of(&mut self, kind: Kind) -> &mut VecDeque<Event> {
        if kind == Kind::Refused { &mut self.refusals } else { &mut self.others }
    }

    /// Gives the event its order and its slot. Returns its count, with that of the one that it repeats.
    fn add(&mut self, mut event: Event) -> u64 {
        self.last_order += 1;
        event.order = self.last_order;
        event.slot = self.refusals.len() + self.others.len();
        let kept = if event.kind == Kind::Refused { KEPT_REFUSALS } else { KEPT_OTHERS };
        let ring = self.ring_of(event.kind);
        let is_repeated =
            |other: &Event| event.topic.is_some() && other.kind == event.kind && other.topic == event.topic;
        let recent = ring.len().saturating_sub(FOLD_WINDOW)..ring.len();
        if let Some(position) = recent.rev().find(|position| is_repeated(&ring[*position]))
            && let Some(earlier) = ring.remove(position)
        {
            event.count += earlier.count;
            event.slot = earlier.slot;
        } else if ring.len() >= kept
            && let Some(dropped) = drop_one(ring)
        {
            event.slot = dropped.slot;
        }
        if let Some(saved) = &self.saved {
            saved.store(&event);
        }
        let count = event.count;
        self.ring_of(event.kind).push_back(event);
        count
    }
}

/// Drops the oldest event of the kind and user that have the most, so that their flood displaces no other's.
fn drop_one(ring: &mut VecDeque<Event>) -> Option<Event> {
    let mut counts = BTreeMap::<_, usize>::new();
    for event in ring.iter() {
        *counts.entry((event.kind, event.user)).or_default() += 1;
    }
    let (most, _) = counts.into_iter().max_by_key(|(_, count)| *count)?;
    ring.remove(ring.iter().position(|event| (event.kind, event.user) == most)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(events: &Events) -> Vec<String> {
        events.recent().into_iter().map(|event| format!("{} {}", event.count, event.text)).collect()
    }

    #[test]
    fn a_flood_displaces_no_other_kind_and_no_other_user() {
        let events = Events::default();
        events.record(Kind::Unprotected, "kept".into());
        events.fold_refusal(7, "seven".into(), "seven".into());
        for number in 0..5000 {
            events.fold_refusal(8, number.to_string(), number.to_string());
            events.record(Kind::Deleted, number.to_string());
        }
        let texts = texts(&events);
        assert_eq!(texts.len(), KEPT_REFUSALS + KEPT_OTHERS);
        assert_eq!(texts[..4], ["1 kept", "1 seven", "1 905", "1 905"]);
    }

    #[test]
    fn each_worker_finds_the_events_of_those_before_it() {
        let file = tempfile::tempfile().unwrap();
        let mut rng = fastrand::Rng::with_seed(1);
        let mut expected = Vec::new();
        for _ in 0..6 {
            let events = Events::default();
            events.keep_in(file.try_clone().unwrap(), 4096);
            assert_eq!(texts(&events), expected);
            for _ in 0..2000 {
                let topic = rng.u32(..3000).to_string();
                match rng.u8(..4) {
                    0 => events.record(Kind::Gc, topic),
                    1 => drop(events.repeat_refusal(&topic)),
                    _ => events.fold_refusal(rng.u32(..2), topic.clone(), topic),
                }
            }
            expected = texts(&events);
        }
    }
}
