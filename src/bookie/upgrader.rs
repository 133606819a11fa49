//! Lists a feature in the store when it is first used. The first one makes the store one of format 2.
//!
//! Invariants:
//! - A feature's tag is given out only once the list that has it is durable. So no row reaches the
//!   journal that an older bookiefs could meet without having been turned away first.
//! - The list is changed only while nothing would replace this worker by an older bookiefs.

use std::sync::Arc;

use super::committer::Denied;
use super::context::Context;
use super::monitor::Monitor;
use super::open::Foundation;
use crate::error::{Error, Result};
use crate::events::Kind;
use crate::format::{Feature, Features, Tag};
use crate::locks::{Mutex, Rank};
use crate::space::{Access, Cause, Refusal, Shortage};

/// Waits until no older bookiefs would be started on the store, or says why one might be.
pub type UpgradeGate = Box<dyn Fn() -> Result<()> + Send + Sync>;

pub struct Upgrader {
    context: Arc<Context>,
    monitor: Arc<Monitor>,
    gate: Option<UpgradeGate>,
    state: Mutex<State>,
}

struct State {
    listed: Features,
    /// What callers are waiting for.
    wanted: Features,
    /// What they would use, if it were listed.
    offered: Features,
    /// Why the last attempt failed, until a caller has been told.
    refusal: Option<Refusal>,
    /// If the last attempt failed, how often the store had changed its state by then.
    failed_in_state: Option<u64>,
}

impl Upgrader {
    pub(super) fn new(parts: &Foundation, listed: Features, gate: Option<UpgradeGate>) -> Upgrader {
        let state = State {
            listed,
            wanted: Features::default(),
            offered: Features::default(),
            refusal: None,
            failed_in_state: None,
        };
        Upgrader {
            context: parts.context.clone(),
            monitor: parts.monitor.clone(),
            gate,
            state: Mutex::new(Rank::Leaf, state),
        }
    }

    pub fn features(&self) -> Features {
        self.state.lock().listed.clone()
    }

    /// The tag for the rows of `feature`. If the store does not list it yet, the caller has to wait for that.
    pub fn require(&self, feature: &Feature) -> Result<Tag, Denied> {
        if self.state.lock().listed.contains(feature.tag) {
            return Ok(feature.tag);
        }
        let allowed = self.monitor.allows(Access::Alter);
        let mut state = self.state.lock();
        if let Some(refusal) = state.refusal.take() {
            return Err(Denied::Refused(refusal));
        }
        allowed?;
        state.wanted.add(feature.clone());
        self.context.wakeups.upgrader.raise();
        Err(Denied::Wait)
    }

    /// Whether the store lists `feature`, for a caller that can do without it. The only error is [`Denied::Wait`].
    ///
    /// Once an attempt has failed, nobody waits for the next until the store changes its state. So a call can ask any
    /// number of times and still come to an end.
    pub fn offer(&self, feature: &Feature) -> Result<bool, Denied> {
        if self.state.lock().listed.contains(feature.tag) {
            return Ok(true);
        }
        if self.monitor.allows(Access::Alter).is_err() {
            return Ok(false);
        }
        let mut state = self.state.lock();
        state.offered.add(feature.clone());
        self.context.wakeups.upgrader.raise();
        let has_failed = state.failed_in_state == Some(self.context.stats.transitions.get());
        if has_failed { Ok(false) } else { Err(Denied::Wait) }
    }

    /// Lists the features that callers are waiting for. Only one thread may call it.
    pub fn list_wanted(&self) {
        let state = self.state.lock();
        let mut features = state.listed.clone();
        for feature in state.wanted.iter().chain(state.offered.iter()) {
            features.add(feature.clone());
        }
        if features == state.listed {
            return;
        }
        drop(state);

        let outcome = self.store(&features);
        if outcome.is_ok() {
            let text = format!("the store is now of format {}, with {features}", features.version());
            self.context.events.record(Kind::Notice, text);
        }
        let mut state = self.state.lock();
        // Callers may have asked again meanwhile. A second attempt for them could leave a refusal that
        // nobody waits for. Those who still wait after this one are woken, and ask anew.
        let is_awaited = !std::mem::take(&mut state.wanted).is_empty();
        state.offered = Features::default();
        state.failed_in_state = outcome.is_err().then(|| self.context.stats.transitions.get());
        match outcome {
            Ok(()) => state.listed = features,
            Err(_) if !is_awaited => {}
            Err(error) if error.is_no_space() => {
                state.refusal = Some(Refusal::NoSpace(Shortage::WriteFailed(error)));
            }
            Err(error) => state.refusal = Some(Refusal::ReadOnly(Cause::NotUpgraded(error))),
        }
        drop(state);
        self.context.progress.announce();
    }

    /// An attempt that fails may have taken effect. That does no harm: a listed feature need not have rows.
    fn store(&self, features: &Features) -> Result<(), Error> {
        if let Some(gate) = &self.gate {
            gate()?;
        }
        self.monitor.allows_upkeep()?;
        self.context.medium.set_features(features)
    }
}
