//! The states of a store, and what each allows.

/// Each state but the first carries its reason, with the way out.
#[derive(Clone, Debug, PartialEq)]
pub enum State {
    Writable,
    Full(String),
    /// Read-only for lack of space, so deleting still works.
    Exhausted(String),
    /// Read-only after a failure, or because someone said so.
    Frozen(String),
}

/// What a change needs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Append,
    /// Creating, renaming, opening for writing, changing attributes.
    Alter,
    /// Deleting, and moving a cursor.
    Free,
    /// The operator's own switch.
    Control,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    NoSpace(String),
    #[error("the store is read-only: {0}")]
    ReadOnly(String),
}

impl State {
    pub fn word(&self) -> &'static str {
        match self {
            State::Writable => "writable",
            State::Full(_) => "full",
            State::Exhausted(_) | State::Frozen(_) => "read-only",
        }
    }

    pub fn reason(&self) -> Option<&str> {
        match self {
            State::Writable => None,
            State::Full(reason) | State::Exhausted(reason) | State::Frozen(reason) => Some(reason),
        }
    }

    pub fn allows(&self, access: Access) -> Result<(), Refusal> {
        match (self, access) {
            (State::Writable, _) | (_, Access::Control) | (State::Exhausted(_), Access::Free) => Ok(()),
            (State::Full(reason), Access::Append) => Err(Refusal::NoSpace(reason.clone())),
            (State::Full(_), _) => Ok(()),
            (State::Exhausted(reason) | State::Frozen(reason), _) => Err(Refusal::ReadOnly(reason.clone())),
        }
    }
}
