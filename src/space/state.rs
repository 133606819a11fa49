//! The states of a store, and what each allows.

use serde::{Deserialize, Serialize};

use super::{Cause, Shortage};

#[derive(Clone, Debug)]
pub enum State {
    Writable,
    Full(Shortage),
    ReadOnly(Cause),
}

/// A state without its reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Writable,
    Full,
    ReadOnly,
}

/// What a change needs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Append,
    /// Creating, renaming, opening for writing, changing attributes.
    Alter,
    /// Moving a cursor. A full store must let its readers move on, or retention could never free anything.
    Acknowledge,
    /// Deleting.
    Free,
    /// The operator's switch, and the engine's own records.
    Control,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    NoSpace(Shortage),
    #[error("the store is read-only: {0}")]
    ReadOnly(Cause),
    #[error(
        "the store is nearly full, and fair-share keeps the rest of its room for quiet logs; write less, or free some \
         room: see .bookie/status"
    )]
    Rationed,
}

impl Mode {
    pub const ALL: [Mode; 3] = [Mode::Writable, Mode::Full, Mode::ReadOnly];

    pub fn word(self) -> &'static str {
        match self {
            Mode::Writable => "writable",
            Mode::Full => "full",
            Mode::ReadOnly => "read-only",
        }
    }
}

impl State {
    pub fn mode(&self) -> Mode {
        match self {
            State::Writable => Mode::Writable,
            State::Full(_) => Mode::Full,
            State::ReadOnly(_) => Mode::ReadOnly,
        }
    }

    /// Whether the two differ in their reasons at most.
    pub fn allows_the_same_as(&self, other: &State) -> bool {
        self.mode() == other.mode() && self.shortage().is_some() == other.shortage().is_some()
    }

    /// Why appends are refused.
    pub fn reason(&self) -> Option<&dyn std::fmt::Display> {
        match self {
            State::Writable => None,
            State::Full(shortage) => Some(shortage),
            State::ReadOnly(cause) => Some(cause),
        }
    }

    /// Why appends are refused, if that is for lack of space.
    pub fn shortage(&self) -> Option<&Shortage> {
        match self {
            State::Full(shortage) | State::ReadOnly(Cause::Exhausted(shortage, _)) => Some(shortage),
            State::Writable | State::ReadOnly(_) => None,
        }
    }

    pub(super) fn allows(&self, access: Access) -> Result<(), Refusal> {
        match (self, access) {
            (State::Full(shortage), Access::Append) => Err(Refusal::NoSpace(shortage.clone())),
            (State::Writable | State::Full(_), _) => Ok(()),
            (State::ReadOnly(Cause::Exhausted(..)), Access::Acknowledge | Access::Free) => Ok(()),
            (State::ReadOnly(cause), _) => Err(Refusal::ReadOnly(cause.clone())),
        }
    }
}
