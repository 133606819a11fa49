//! What every part of the engine has in common.

use std::sync::Arc;

use super::signals::{Progress, Wakeups};
use super::stats::Stats;
use crate::config::{Settings, Sizes};
use crate::error::Error;
use crate::events::{Events, Kind};
use crate::locks::{Rank, RwLock};
use crate::medium::Medium;

pub struct Context {
    pub medium: Arc<dyn Medium>,
    pub sizes: Sizes,
    pub events: Events,
    pub stats: Stats,
    pub progress: Progress,
    pub(super) wakeups: Wakeups,
    settings: RwLock<Arc<Settings>>,
}

impl Context {
    pub(super) fn new(medium: Arc<dyn Medium>, sizes: Sizes, settings: Settings) -> Context {
        Context {
            medium,
            sizes,
            events: Events::default(),
            stats: Stats::default(),
            progress: Progress::default(),
            wakeups: Wakeups::default(),
            settings: RwLock::new(Rank::Leaf, Arc::new(settings)),
        }
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.read().clone()
    }

    pub(super) fn set_settings(&self, settings: Settings) {
        *self.settings.write() = Arc::new(settings);
    }

    /// Records that something could not be read. That counts as damage unless it was out of reach.
    pub(super) fn report_unreadable(&self, topic: String, text: String, cause: &Error) {
        if cause.is_out_of_reach() {
            self.events.fold(Kind::Notice, topic, text);
        } else {
            self.stats.damage.inc();
            self.events.fold(Kind::Damage, topic, text);
        }
    }
}
