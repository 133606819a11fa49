//! The storage engine. `docs/architecture.md` has a diagram of its parts and threads.
//!
//! Each part owns its state and its lock, and knows only the parts that are declared before it in
//! [`Bookie`]. [`crate::locks::Rank`] is the lock order. No lock leaves this module: callers get
//! values, or iterators that take a lock for one page at a time.
//!
//! Only `background` starts a thread. Each step of a part is a plain call, so the simulation can
//! make them in any order.

mod background;
mod block_index;
mod checkpointer;
mod committer;
mod compactor;
mod context;
mod create;
mod disks;
mod filters;
mod follower;
mod healer;
mod imager;
mod jobs;
mod log_manager;
mod monitor;
mod open;
mod open_logs;
#[cfg(test)]
mod races;
mod reader;
mod recovery;
mod replay;
mod scrubber;
mod shared_catalog;
mod signals;
mod stats;
mod throttle;
mod upgrader;
mod write_cache;

use std::sync::Arc;

pub use committer::{Append, Denied, Receipt};
pub use compactor::{Effort, GcStatus};
pub use create::{create, sizes};
pub use filters::{Round, Sifted};
pub use healer::Healing;
pub use jobs::JobState;
#[cfg(test)]
pub use jobs::Meter;
pub use open::Options;
pub use reader::{Piece, ReadError, ReadPolicy, Target};
pub use scrubber::ScrubOutcome;
pub use shared_catalog::SharedCatalog;
pub use signals::Signal;

use self::block_index::BlockIndex;
use self::checkpointer::Checkpointer;
use self::committer::Committer;
use self::compactor::Compactor;
use self::context::Context;
use self::disks::Disks;
use self::filters::Filters;
use self::follower::Follower;
use self::healer::Healer;
use self::imager::Imager;
use self::monitor::Monitor;
use self::reader::Reader;
use self::scrubber::Scrubber;
use self::upgrader::Upgrader;
use crate::config::Settings;
use crate::error::{Error, Result};

pub struct Bookie {
    pub context: Arc<Context>,
    pub catalog: Arc<SharedCatalog>,
    pub monitor: Arc<Monitor>,
    pub committer: Arc<Committer>,
    pub upgrader: Upgrader,
    pub index: Arc<BlockIndex>,
    pub filters: Filters,
    pub checkpointer: Arc<Checkpointer>,
    pub compactor: Arc<Compactor>,
    pub disks: Disks,
    /// Present if another host writes the store.
    pub follower: Option<Arc<Follower>>,
    pub reader: Arc<Reader>,
    pub scrubber: Arc<Scrubber>,
    pub healer: Healer,
    pub imager: Imager,
}

impl Bookie {
    pub fn reconfigure(&self, settings: Settings) {
        self.reader.set_cache_limit(settings.read_cache);
        self.context.set_settings(settings);
        self.monitor.measure();
        self.committer.wake_syncer();
        self.context.wakeups.raise_all();
    }

    /// Checkpoints, collects, compacts and makes filters, because the operator has asked for it.
    pub fn collect_now(&self) -> Result<()> {
        // With no room for a checkpoint, collecting is all the more needed.
        let _ = self.checkpointer.checkpoint();
        let outcome = self.compactor.collect_on_request();
        self.filters.maintain(Round::Thorough);
        outcome
    }

    /// Makes all that was accepted durable. Any later change waits for ever, for a new worker to take.
    /// Closed `for_good`, the next mount has nothing to replay, and may be on another host.
    pub fn close(&self, for_good: bool) -> Result<()> {
        self.context.medium.wait_out_outages(false);
        self.committer.close();
        let mut outcome = self.committer.sync_journal();
        if for_good && outcome.is_ok() && self.monitor.allows_upkeep().is_ok() {
            // With no room, the entries stay in the journal, and are as safe there.
            outcome = self.checkpointer.checkpoint().or_else(Error::unless_no_space);
        }
        self.index.close();
        outcome.clone()?;
        if self.committer.has_unjournaled_deletions() {
            outcome = self.committer.sync();
        }
        if for_good {
            self.context.medium.close()?;
        }
        outcome
    }
}
