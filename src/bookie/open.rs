//! Opening a store: recovers it, and wires the parts together.

use std::path::PathBuf;
use std::sync::Arc;

use super::block_index::BlockIndex;
use super::checkpointer::Checkpointer;
use super::committer::Committer;
use super::compactor::Compactor;
use super::context::Context;
use super::disks::{DirsHook, Disks};
use super::filters::Filters;
use super::follower::Follower;
use super::healer::Healer;
use super::imager::Imager;
use super::log_manager::LogManager;
use super::monitor::{FailureHook, Monitor};
use super::open_logs::OpenLogs;
use super::reader::Reader;
use super::recovery::{self, Recovered};
use super::scrubber::Scrubber;
use super::upgrader::{UpgradeGate, Upgrader};
use super::{Bookie, SharedCatalog, sizes};
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::filter::FilterDir;
use crate::ids::Seq;
use crate::journal::{self, Ring};
use crate::locks::{Mutex, Rank};
use crate::medium::{Medium, SegmentId};
use crate::space::Failure;

#[derive(Default)]
pub struct Options {
    pub settings: Settings,
    /// Without a directory, the index is kept in memory.
    pub index_dir: Option<PathBuf>,
    /// Without one, there are no filters.
    pub filter_dir: Option<FilterDir>,
    /// An earlier worker of this mount has had the store open, and all its syncs succeeded.
    pub warm: bool,
    /// The failure that an earlier worker of this mount met.
    pub failure: Option<Failure>,
    pub on_failure: Option<FailureHook>,
    /// Called when a ledger directory has been added or removed.
    pub on_dirs_changed: Option<DirsHook>,
    /// Called with the sequence number at which replay stopped, before a new record can take that number.
    pub on_replayed: Option<Box<dyn FnOnce(Seq)>>,
    pub upgrade_gate: Option<UpgradeGate>,
}

impl Options {
    fn is_writable(&self) -> bool {
        !self.settings.read_only && self.failure.is_none()
    }
}

impl Bookie {
    /// Needs no free space. With `ro`, or after an earlier worker's failure, it writes nothing.
    pub fn open(medium: Arc<dyn Medium>, mut options: Options) -> Result<Bookie> {
        if medium.has_other_writer() {
            let recovered = recovery::load_for_following(&*medium)?;
            let on_replayed = options.on_replayed.take();
            let bookie = Bookie::wire(medium, options, recovered, None)?;
            let end = bookie.follower.as_ref().expect("the store has another writer").catch_up();
            if let Some(hook) = on_replayed {
                hook(end.seq);
            }
            return Ok(bookie);
        }
        if options.is_writable() {
            recovery::sync_what_was_left(&*medium, options.warm)?;
        }
        let (recovered, tail) = recovery::recover(&*medium, options.settings.write_cache)?;
        if let Some(hook) = options.on_replayed.take() {
            hook(recovered.end.seq);
        }
        if !options.is_writable() {
            return Bookie::wire(medium, options, recovered, None);
        }
        let journal = recovery::resume_journal(&*medium, tail.segment, recovered.end)?;
        let bookie = Bookie::wire(medium, options, recovered, Some(journal))?;
        bookie.prepare_for_changes(&tail.unlisted_logs)?;
        Ok(bookie)
    }

    /// A disk's error here leaves the store read-only, or short of space, and it still serves.
    fn prepare_for_changes(&self, unlisted_logs: &[SegmentId]) -> Result<()> {
        match self.checkpointer.finish_recovery(unlisted_logs) {
            Err(error) if error.is_out_of_reach() => return Err(error),
            Err(error) if !error.is_no_space() => {
                self.monitor.fail_store(&error);
            }
            _ => {}
        }
        self.monitor.measure();
        Ok(())
    }

    fn wire(
        medium: Arc<dyn Medium>,
        options: Options,
        recovered: Recovered,
        journal: Option<(journal::Writer, Ring)>,
    ) -> Result<Bookie> {
        let Recovered { catalog_file, catalog, cache, end } = recovered;
        let (writer, ring) = journal.unzip();
        let ring = ring.unwrap_or_else(|| Ring::empty(0));
        // sled writes even when it is only read, so a store that must stay as it is has its index in memory.
        let index_dir = if writer.is_some() { options.index_dir } else { None };
        let features = medium.features()?;
        features.check_support(writer.is_some()).map_err(Error::unusable)?;
        let sizes = sizes(&options.settings, &*medium);

        let context = Arc::new(Context::new(medium, sizes, options.settings));
        let catalog = Arc::new(SharedCatalog::new(catalog));
        let monitor =
            Arc::new(Monitor::new(context.clone(), catalog.clone(), options.failure, options.on_failure));
        monitor.set_catalog_allocation(catalog_file.allocation());
        let committer =
            Arc::new(Committer::new(context.clone(), catalog.clone(), monitor.clone(), writer, cache));
        let logs = Arc::new(Mutex::new(
            Rank::EntryLogs,
            LogManager::open(context.clone(), catalog.clone(), catalog_file)?,
        ));
        let parts = Foundation { context, catalog, monitor, committer, logs };

        let open_logs = Arc::new(OpenLogs::new(&parts));
        let index = Arc::new(BlockIndex::new(&parts, open_logs.clone(), index_dir));
        let follower = parts.context.medium.has_other_writer().then(|| Arc::new(Follower::new(&parts, end)));
        let reader = Arc::new(Reader::new(&parts, open_logs.clone(), index.clone(), follower.clone()));
        let checkpointer = Arc::new(Checkpointer::new(&parts, ring));
        let compactor = Arc::new(Compactor::new(&parts, open_logs.clone()));
        let scrubber = Arc::new(Scrubber::new(&parts, open_logs.clone(), reader.clone()));
        Ok(Bookie {
            healer: Healer::new(&parts, index.clone(), compactor.clone(), reader.clone(), scrubber.clone()),
            upgrader: Upgrader::new(&parts, features, options.upgrade_gate),
            filters: Filters::new(&parts, open_logs, index.clone(), options.filter_dir),
            index,
            disks: Disks::new(&parts, checkpointer.clone(), compactor.clone(), options.on_dirs_changed),
            checkpointer,
            compactor,
            follower,
            scrubber,
            reader,
            imager: Imager::new(&parts),
            context: parts.context,
            catalog: parts.catalog,
            monitor: parts.monitor,
            committer: parts.committer,
        })
    }
}

/// The parts that the others are built on. Each takes those that it needs.
pub(super) struct Foundation {
    pub context: Arc<Context>,
    pub catalog: Arc<SharedCatalog>,
    pub monitor: Arc<Monitor>,
    pub committer: Arc<Committer>,
    pub logs: Arc<Mutex<LogManager>>,
}
