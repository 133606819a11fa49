//! Segments as BookKeeper ledgers. `docs/cluster.md` has the rules, and why they hold.

mod admin;
mod chain;
mod error;
mod patience;
mod record;
mod site;
mod snapshot;
mod spool;
mod tenure;
mod watch;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use parking_lot::Mutex;

pub use self::admin::{destroy, ledgers, list, read_ledger};
use self::chain::Chain;
use self::record::{Holder, Record};
use self::site::Site;
use self::snapshot::Snapshot;
use self::spool::Spooled;
use self::tenure::Tenure;
use super::{ClusterReport, Intent, Kind, Layout, Local, Medium, Reading, Segment, SegmentId};
use crate::config::{Address, Quorums, Settings};
use crate::error::{Action, Error, Location, Result};
use crate::format::Features;
use crate::text;

pub struct Volume {
    site: Arc<Site>,
    /// As it was when the volume was opened.
    record: Record,
    /// Absent for a follower.
    tenure: Option<Arc<Tenure>>,
    /// Every segment, for whoever holds the volume: nobody else can change them.
    segments: Mutex<BTreeMap<SegmentId, Held>>,
    /// STORE's index and spool directories.
    local: Local,
    /// Since when fewer bookies than an ensemble have been up.
    short_since: Mutex<Option<Instant>>,
}

#[derive(Clone)]
struct Held {
    chain: Arc<Chain>,
    /// The same, or for the journal the spool in front of it.
    segment: Arc<dyn Segment>,
}

impl Volume {
    /// Refuses before it has written anything, to STORE or to the cluster.
    pub fn open(layout: &mut Layout, settings: &Settings, intent: Intent) -> Result<Arc<Volume>> {
        let (address, name) =
            settings.cluster.as_ref().zip(settings.volume.as_ref()).expect("a volume is named");
        let site = Site::connect(address, name, settings.cluster_timeout, layout.volume_id().is_some())?;
        let found = site.patience.read(|| site.record())?.map(|(record, _)| record);
        let mut record = site.expect(found, layout.volume_id(), intent, settings)?;
        let holder = record.holder.as_ref();
        let has_spool = holder.is_some_and(|holder| holder.store == layout.store_id() && holder.has_spool);
        let me = Holder::new(layout.store_id(), text::path(layout.store()), has_spool || intent.writes());
        if intent != Intent::Follow {
            site.admit(&record, &me, intent, settings.takeover)?;
            record.quorums = settings.quorums(Some(record.quorums));
        }
        if intent == Intent::Mount {
            site.await_bookies(record.quorums.ensemble)?;
        }
        if intent.writes() {
            layout.claim()?;
        }
        let local = Local::new(layout, intent.writes())?;
        if intent.writes() && !has_spool {
            spool::set_all_aside(&local)?;
        }
        let (tenure, record) = match intent {
            Intent::Follow => (None, record),
            _ => {
                let tenure = Tenure::claim(&site, record, me, intent, settings.takeover)?;
                (Some(tenure.clone()), tenure.record())
            }
        };
        let (segments, short_since) = Default::default();
        let volume = Arc::new(Volume { site, record, tenure, segments, local, short_since });
        volume.start_watching()?;
        if let Some(tenure) = &volume.tenure {
            volume.take_stock(tenure, intent.writes(), has_spool)?;
        }
        if intent.writes() {
            layout.bind(volume.record.id, volume.record.formatted)?;
        }
        Ok(volume)
    }

    /// Whether a new worker could open the volume now.
    pub fn probe(address: &Address, name: &str, settings: &Settings) -> Result<()> {
        let (site, record) = Site::find(address, name, settings.cluster_timeout)?;
        if settings.read_only { Ok(()) } else { site.await_bookies(record.quorums.ensemble) }
    }

    /// Fences and recovers what the last holder left open. Only then is anything read.
    fn take_stock(&self, tenure: &Arc<Tenure>, writes: bool, has_spool: bool) -> Result<()> {
        for chain in Chain::recover_all(tenure)? {
            let segment = match chain.id.kind {
                Kind::Journal if writes => Spooled::open(&self.local, chain.clone())?,
                Kind::Journal if has_spool => Spooled::inspect(&self.local, chain.clone())?,
                _ => chain.clone(),
            };
            self.segments.lock().insert(chain.id, Held { chain, segment });
        }
        let strays =
            self.local.list()?.into_iter().filter(|id| writes && self.held(*id, Action::Open).is_err());
        strays.into_iter().try_for_each(|id| self.local.delete(id))
    }

    fn unspool(&self, id: SegmentId) -> Result<()> {
        self.local.delete(id).or_else(Error::unless_not_found)
    }

    fn tenure(&self) -> Result<&Arc<Tenure>> {
        self.tenure.as_ref().ok_or_else(|| Error::io(Action::Write, &self.site.place, Errno::EROFS))
    }

    fn held(&self, id: SegmentId, action: Action) -> Result<Held> {
        self.segments
            .lock()
            .get(&id)
            .cloned()
            .ok_or_else(|| Error::io(action, self.location(id), Errno::ENOENT))
    }

    fn all_held(&self) -> Vec<Held> {
        self.segments.lock().values().cloned().collect()
    }

    fn quorums(&self) -> Quorums {
        self.record.quorums
    }
}

impl Medium for Volume {
    fn list(&self) -> Result<Vec<SegmentId>> {
        Ok(Kind::ALL.into_iter().map(|kind| self.list_of(kind)).collect::<Result<Vec<_>>>()?.concat())
    }

    fn list_of(&self, kind: Kind) -> Result<Vec<SegmentId>> {
        if self.tenure.is_some() {
            return Ok(self.segments.lock().keys().filter(|id| id.kind == kind).copied().collect());
        }
        // Its name may have gone to another volume.
        if self
            .site
            .patience
            .read(|| self.site.record())?
            .is_none_or(|(now, _)| now.id != self.record.id || now.destroying)
        {
            return Err(self.site.superseded(None));
        }
        let names = self.site.patience.read(|| self.site.client.zoo.children(&self.site.dir(kind)))?;
        Ok(names.iter().filter_map(|name| Some(kind.id(name.parse().ok()?))).collect())
    }

    fn create(&self, id: SegmentId) -> Result<Arc<dyn Segment>> {
        if self.held(id, Action::Replace).is_ok() {
            self.delete(id)?;
        }
        let chain = Chain::create(self.tenure()?, id)?;
        self.segments.lock().insert(id, Held { chain: chain.clone(), segment: chain.clone() });
        if id.kind != Kind::Journal {
            return Ok(chain);
        }
        let segment =
            Spooled::open(&self.local, chain.clone()).or_else(|error| self.delete(id).and(Err(error)))?;
        self.segments.lock().insert(id, Held { chain, segment: segment.clone() });
        Ok(segment)
    }

    fn open(&self, id: SegmentId) -> Result<Arc<dyn Segment>> {
        match self.tenure {
            Some(_) => Ok(self.held(id, Action::Open)?.segment),
            None => Ok(Arc::new(Snapshot::take(&self.site, id)?)),
        }
    }

    /// A ledger's space cannot be used again. If the spool has no room for the new one, the old must still be there.
    fn recycle(&self, old: SegmentId, new: SegmentId) -> Result<Arc<dyn Segment>> {
        let segment = self.held(old, Action::Rename).and_then(|_| self.create(new))?;
        self.delete(old).map(|()| segment)
    }

    fn delete(&self, id: SegmentId) -> Result<()> {
        self.held(id, Action::Delete)?.chain.delete()?;
        self.segments.lock().remove(&id);
        if id.kind == Kind::Journal { self.unspool(id) } else { Ok(()) }
    }

    /// Each change of a name was a transaction.
    fn sync_names(&self, _: SegmentId) -> Result<()> {
        Ok(())
    }

    fn readings(&self) -> Vec<Reading> {
        [vec![self.reading()], self.local.readings()].concat()
    }

    /// An entry is whole or absent, and touches no other.
    fn sector(&self) -> u64 {
        1
    }

    fn location(&self, id: SegmentId) -> Location {
        self.site.location_of(id)
    }

    fn set_aside(&self, id: SegmentId) -> Result<String> {
        self.held(id, Action::SetAside)?.chain.keep()?;
        Ok(format!("{}, whose ledgers `bookiefs volume ledgers` lists", self.location(id)))
    }

    fn mark_formatted(&self) -> Result<()> {
        self.tenure()?.amend(|record| record.formatted = true)
    }

    fn cluster(&self) -> Option<ClusterReport> {
        Some(self.report())
    }

    fn has_other_writer(&self) -> bool {
        self.tenure.is_none()
    }

    fn features(&self) -> Result<Features> {
        Ok(self.tenure.as_ref().map_or_else(|| self.record.features.clone(), |lease| lease.record().features))
    }

    fn set_features(&self, features: &Features) -> Result<()> {
        self.tenure()?
            .amend(|record| (record.format, record.features) = (features.version(), features.clone()))
    }

    /// Nobody can set space aside on a bookie.
    fn can_preallocate(&self) -> bool {
        false
    }

    fn outage_check_interval(&self) -> Option<Duration> {
        Some(Duration::from_millis(250))
    }

    fn wait_out_outages(&self, wait: bool) {
        self.site.patience.insist(wait);
    }

    /// Stays the holder if anything is left in the spool, so that the next mount from this STORE sends it.
    fn close(&self) -> Result<()> {
        let Some(tenure) = self.tenure.as_ref().filter(|_| self.site.patience.ending().is_none()) else {
            return Ok(());
        };
        let held = self.all_held();
        held.iter()
            .filter(|held| held.chain.id.kind == Kind::Journal)
            .try_for_each(|held| held.segment.sync())?;
        chain::in_parallel(held.iter().filter(|held| held.chain.is_open()).collect(), |held| {
            held.chain.finish()
        })?;
        // First, or a crash would leave a spool that looks as if a takeover had stranded it.
        if self.local.is_writable() {
            self.local.list()?.into_iter().try_for_each(|id| self.unspool(id))?;
        }
        tenure.release()
    }
}
