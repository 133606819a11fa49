//! Segments as BookKeeper ledgers. `docs/cluster.md` has the rules, and why they hold.
//!
//! A volume's *holder* is the one process that has its [`Lease`]. A *follower* reads it meanwhile.

mod admin;
mod chain;
mod client;
mod error;
mod lease;
mod monitor;
mod opening;
mod parallel;
mod record;
mod retry;
mod spool;
mod view;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use parking_lot::Mutex;

pub use self::admin::{destroy, ledgers, list, read_ledger};
use self::chain::Chain;
use self::client::VolumeClient;
use self::lease::Lease;
pub(super) use self::opening::{open, probe};
use self::record::Record;
use self::spool::SpooledSegment;
use self::view::SegmentView;
use super::{ClusterReport, Kind, Local, Medium, Reading, Segment, SegmentId};
use crate::error::{Action, Error, Location, Result};
use crate::format::Features;

struct Volume {
    client: Arc<VolumeClient>,
    /// The record as it was when the volume was opened.
    record: Record,
    /// A follower has none.
    lease: Option<Arc<Lease>>,
    /// The holder has every segment here, as nobody else can change them. A follower has none.
    segments: Mutex<BTreeMap<SegmentId, OpenSegment>>,
    /// STORE's index and spool directories.
    local: Local,
    /// Since when fewer bookies than an ensemble have been up.
    too_few_bookies_since: Mutex<Option<Instant>>,
}

#[derive(Clone)]
struct OpenSegment {
    chain: Arc<Chain>,
    /// The chain itself, or for the journal the spool in front of it.
    segment: Arc<dyn Segment>,
}

impl Volume {
    /// A check has the lease too, but must change nothing.
    fn lease_for_writing(&self) -> Result<&Arc<Lease>> {
        match &self.lease {
            Some(lease) if self.local.is_writable() => Ok(lease),
            _ => Err(Error::io(Action::Write, &self.client.url, Errno::EROFS)),
        }
    }

    fn has_segment(&self, id: SegmentId) -> bool {
        self.segments.lock().contains_key(&id)
    }

    fn segment(&self, id: SegmentId, action: Action) -> Result<OpenSegment> {
        let found = self.segments.lock().get(&id).cloned();
        found.ok_or_else(|| Error::io(action, self.location(id), Errno::ENOENT))
    }

    /// The chains of one kind that have an open ledger.
    fn open_chains(&self, kind: Kind) -> Vec<Arc<Chain>> {
        let segments = self.segments.lock();
        let chains = segments.range(kind.id(0)..=kind.id(u64::MAX)).map(|(_, open)| &open.chain);
        chains.filter(|chain| chain.is_open()).cloned().collect()
    }

    fn delete_spool_file(&self, id: SegmentId) -> Result<()> {
        self.local.delete(id).or_else(Error::unless_not_found)
    }

    /// The record as a follower finds it now. The volume's name may have gone to another volume.
    fn latest_record(&self) -> Result<Record> {
        match self.client.record()? {
            Some(record) if record.id == self.record.id && !record.destroying => Ok(record),
            _ => Err(self.client.superseded(None)),
        }
    }

    fn list_as_follower(&self, kind: Kind) -> Result<Vec<SegmentId>> {
        self.latest_record()?;
        let names = self.client.retry.read(|| self.client.cluster.zk.children(&self.client.dir(kind)))?;
        Ok(names.iter().filter_map(|name| name.parse().ok()).map(|number| kind.id(number)).collect())
    }

    fn open_as_follower(&self, id: SegmentId) -> Result<Arc<dyn Segment>> {
        let view = SegmentView::latest(&self.client, &self.client.owner(&self.record), id);
        // A record that is read after the view shows that the view is of this volume, and not of a namesake.
        let record = self.latest_record()?;
        // It also names the features of all that is in the view, as a feature is listed before its first
        // row is written. Entry logs are reached only through rows.
        if id.kind != Kind::EntryLog {
            record.features().check_support(false)?;
        }
        Ok(Arc::new(view?))
    }
}

impl Medium for Volume {
    fn identity(&self) -> uuid::Uuid {
        self.record.id
    }

    fn list(&self) -> Result<Vec<SegmentId>> {
        let mut ids = Vec::new();
        for kind in Kind::ALL {
            ids.extend(self.list_of(kind)?);
        }
        Ok(ids)
    }

    fn list_of(&self, kind: Kind) -> Result<Vec<SegmentId>> {
        if self.lease.is_none() {
            return self.list_as_follower(kind);
        }
        Ok(self.segments.lock().keys().filter(|id| id.kind == kind).copied().collect())
    }

    fn create(&self, id: SegmentId) -> Result<Arc<dyn Segment>> {
        let lease = self.lease_for_writing()?;
        if self.has_segment(id) {
            self.delete(id)?;
        }
        let chain = Chain::create(lease, id)?;
        let segment = match id.kind {
            Kind::Journal => match SpooledSegment::open(&self.local, chain.clone()) {
                Ok(spooled) => spooled,
                Err(error) => {
                    chain.delete()?;
                    self.delete_spool_file(id)?;
                    return Err(error);
                }
            },
            _ => chain.clone(),
        };
        self.segments.lock().insert(id, OpenSegment { chain, segment: segment.clone() });
        Ok(segment)
    }

    fn open(&self, id: SegmentId) -> Result<Arc<dyn Segment>> {
        if self.lease.is_none() {
            return self.open_as_follower(id);
        }
        Ok(self.segment(id, Action::Open)?.segment)
    }

    /// A ledger's space cannot be used again, so this makes a segment and deletes one.
    fn recycle(&self, old: SegmentId, new: SegmentId) -> Result<Arc<dyn Segment>> {
        self.segment(old, Action::Rename)?;
        // If the spool has no room for the new segment, the caller expects the old one to be there still.
        let segment = self.create(new)?;
        self.delete(old)?;
        Ok(segment)
    }

    fn delete(&self, id: SegmentId) -> Result<()> {
        self.segment(id, Action::Delete)?.chain.delete()?;
        self.segments.lock().remove(&id);
        if id.kind == Kind::Journal {
            self.delete_spool_file(id)?;
        }
        Ok(())
    }

    /// Each change of a name was a transaction.
    fn sync_names(&self, _: SegmentId) -> Result<()> {
        Ok(())
    }

    fn readings(&self) -> Vec<Reading> {
        let mut readings = vec![self.reading()];
        readings.extend(self.local.readings());
        readings
    }

    /// An entry is whole or absent, and touches no other.
    fn sector(&self) -> u64 {
        1
    }

    fn location(&self, id: SegmentId) -> Location {
        self.client.location_of(id)
    }

    fn set_aside(&self, id: SegmentId) -> Result<String> {
        self.segment(id, Action::SetAside)?.chain.keep_ledgers()?;
        Ok(format!("{}, whose ledgers `bookiefs volume ledgers` lists", self.location(id)))
    }

    fn finish_formatting(&self) -> Result<()> {
        self.lease_for_writing()?.update_record(|record| record.formatted = true)
    }

    fn cluster(&self) -> Option<ClusterReport> {
        Some(self.report())
    }

    fn check_not_wiped(&self) -> Result<()> {
        self.client.cluster.instance.check().map_err(|cause| self.client.retry.to_error(cause))
    }

    fn has_other_writer(&self) -> bool {
        self.lease.is_none()
    }

    fn features(&self) -> Result<Features> {
        let record = match &self.lease {
            Some(lease) => lease.record(),
            None => self.latest_record()?,
        };
        Ok(record.features().clone())
    }

    fn set_features(&self, features: &Features) -> Result<()> {
        self.lease_for_writing()?.update_record(|record| record.set_features(features.clone()))
    }

    /// Nobody can set space aside on a bookie.
    fn can_preallocate(&self) -> bool {
        false
    }

    fn can_compress_journal(&self) -> bool {
        true
    }

    fn outage_check_interval(&self) -> Option<Duration> {
        Some(Duration::from_millis(250))
    }

    fn wait_out_outages(&self, wait: bool) {
        self.client.retry.wait_out_outages(wait);
    }

    /// Stays the holder if anything is left in the spool, so that the next mount from this STORE sends it.
    fn close(&self) -> Result<()> {
        let Some(lease) = &self.lease else { return Ok(()) };
        if self.client.retry.is_stopped() {
            return Ok(());
        }
        for id in self.list_of(Kind::Journal)? {
            self.open(id)?.sync()?;
        }
        let open: Vec<_> = Kind::ALL.into_iter().flat_map(|kind| self.open_chains(kind)).collect();
        parallel::try_for_each(&open, |chain| chain.close_ledger())?;
        // The spool goes before the release, or a crash would leave one that looks as if a takeover had stranded it.
        if self.local.is_writable() {
            for id in self.local.list()? {
                self.delete_spool_file(id)?;
            }
        }
        lease.release()
    }
}
