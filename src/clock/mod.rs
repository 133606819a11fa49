//! Watches the wall clock against the time since boot, and says how old things are in spite of its jumps.
//!
//! What it has seen is kept in a note beside the store, so that it also notices a jump between two
//! mounts. Across a reboot only a jump back shows. Without the note it starts afresh.

mod jumps;

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fmt, fs};

use procfs::{Current, Uptime};
use serde::{Deserialize, Serialize};

use self::jumps::{Future, Jump, Jumps};
use crate::ids::Time;
use crate::locks::{Mutex, Rank};
use crate::text;

/// After a smaller step back, entries keep the latest time so far, and the operator is not told.
pub const LARGE_STEP: Duration = Duration::from_secs(3600);
/// Anything less is taken for noise.
const LEAST_JUMP: Duration = Duration::from_secs(60);
const WARN_FOR: Duration = Duration::from_secs(7 * 86_400);
const SAVE_EVERY: Duration = Duration::from_secs(3600);

pub struct Clock(Mutex<State>);

#[derive(Default)]
struct State {
    note: Note,
    /// Where the note goes, unless nothing may be written.
    path: Option<PathBuf>,
    /// When the note was last written, and the jumps that it had.
    saved: Option<(Instant, Jumps)>,
}

#[derive(Default, Serialize, Deserialize)]
struct Note {
    /// Absent for a clock that is not watched.
    last: Option<Reading>,
    jumps: Jumps,
    /// What the operator has seen, and needs no warning of.
    dismissed: Option<Future>,
    dismissed_jump: Option<Jump>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Reading {
    boot: String,
    uptime: Duration,
    now: Time,
}

/// Something about the clock that the operator should know.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    Jumped(Jump),
    FutureTimes(Time),
}

impl fmt::Display for Trouble {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Trouble::Jumped(jump @ Jump { from, to }) => {
                let way = if to > from { "ahead" } else { "back" };
                let size = text::duration(jump.size());
                write!(
                    out,
                    "the clock has jumped {size} {way}, from {from} to {to}, and ages leave that out"
                )?;
            }
            Trouble::FutureTimes(latest) => {
                write!(
                    out,
                    "some entries have times ahead of the clock, up to {latest}, and age from when that was noticed"
                )?;
            }
        }
        out.write_str(
            "; if the clock is right now, write `trust-clock` to .bookie/control, and retention and min-age \
             will count any time that was skipped",
        )
    }
}

impl Reading {
    fn take() -> Option<Reading> {
        let uptime = || Uptime::current().ok().map(|uptime| uptime.uptime_duration());
        let boot = procfs::sys::kernel::random::boot_id().ok()?;
        let before = uptime()?;
        let now = Time::now();
        // A process that was stopped between the two clocks would take that for a jump.
        (uptime()?.saturating_sub(before) < LEAST_JUMP / 2).then_some(Reading { boot, uptime: before, now })
    }
}

impl Note {
    fn observe(&mut self) {
        let Some(reading) = Reading::take() else { return };
        if let Some(last) = &self.last {
            let expected = match reading.uptime.checked_sub(last.uptime) {
                Some(passed) if reading.boot == last.boot => last.now.plus(passed),
                _ => last.now.max(reading.now),
            };
            if expected.distance_to(reading.now) >= LEAST_JUMP {
                self.jumps.add(Jump { from: expected, to: reading.now });
            }
        }
        self.last = Some(reading);
    }

    fn last_large_jump(&self) -> Option<Jump> {
        self.jumps.past.iter().rfind(|jump| jump.size() >= LARGE_STEP).copied()
    }

    /// Looks at the clocks if `now` is far from the last look. Returns the newer of the two readings.
    fn observe_if_far(&mut self, now: Time) -> Time {
        if self.last.as_ref().is_none_or(|last| last.now.distance_to(now) < LEAST_JUMP / 2) {
            return now;
        }
        self.observe();
        self.last.as_ref().map_or(now, |last| last.now)
    }
}

impl Clock {
    /// A clock that takes each time that it is given for right.
    pub fn unwatched() -> Clock {
        Clock(Mutex::new(Rank::Leaf, State::default()))
    }

    pub fn watch(note_path: PathBuf, may_write: bool) -> Clock {
        let note = fs::read(&note_path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let state =
            State { note: note.unwrap_or_default(), path: may_write.then_some(note_path), saved: None };
        let clock = Clock(Mutex::new(Rank::Leaf, state));
        clock.look();
        clock
    }

    /// Takes note of a reading that is about to be stored. A jump and its undoing can both fall between two looks.
    pub fn notice(&self, now: Time) {
        self.0.lock().note.observe_if_far(now);
    }

    /// How long ago, at least, the clock read `time`.
    pub fn age(&self, time: Time, now: Time) -> Duration {
        let note = &mut self.0.lock().note;
        let now = note.observe_if_far(now);
        note.jumps.age(time, now)
    }

    /// Reads the clocks, and writes the note if that is due. Only one thread may call it.
    pub fn look(&self) {
        let mut state = self.0.lock();
        state.note.observe();
        let is_saved =
            |(when, jumps): &(Instant, Jumps)| when.elapsed() < SAVE_EVERY && *jumps == state.note.jumps;
        if state.saved.as_ref().is_some_and(is_saved) {
            return;
        }
        let Some(path) = state.path.clone() else { return };
        let bytes = serde_json::to_vec(&state.note).expect("plain data always encodes");
        state.saved = Some((Instant::now(), state.note.jumps.clone()));
        drop(state);
        let draft = path.with_extension("new");
        if let Err(error) = fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, &path)) {
            log::info!("cannot write {}: {error}", text::path(&path));
            let _ = fs::remove_file(draft);
        }
    }

    /// Takes the present reading for right, and so the time that jumps have skipped for real.
    pub fn trust(&self) {
        let mut state = self.0.lock();
        state.note.observe();
        state.note.jumps.trust();
        state.note.dismissed_jump = state.note.last_large_jump();
        state.note.dismissed = state.note.jumps.future;
        state.saved = None;
    }

    /// The last large jump, and times ahead of the clock, for a week after each was found.
    pub fn troubles(&self, now: Time) -> Vec<Trouble> {
        let note = &mut self.0.lock().note;
        let now = note.observe_if_far(now);
        let mut troubles = Vec::new();
        if let Some(jump) = note.last_large_jump()
            && note.dismissed_jump != Some(jump)
            && now.since(jump.to) < WARN_FOR
        {
            troubles.push(Trouble::Jumped(jump));
        }
        if let Some(future) = note.jumps.future
            && future.latest > now
            && now.since(future.noticed) < WARN_FOR
            && note.dismissed != Some(future)
        {
            troubles.push(Trouble::FutureTimes(future.latest));
        }
        troubles
    }
}

/// A time that never goes back, and that means the same to the next worker.
pub fn monotonic() -> std::time::Duration {
    nix::time::clock_gettime(nix::time::ClockId::CLOCK_MONOTONIC).expect("Linux has this clock").into()
}
