//! Keeps an eye on the cluster and on the claim, and says what it sees.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Volume;
use crate::bookkeeper::State;
use crate::error::{Action, During, Error, Location, Result};
use crate::medium::reading::BookieReport;
use crate::medium::{BookieState, ClusterReport, Full, Kind, Outage, Reading, Role, VolumeRole};

const LOOK: Duration = Duration::from_millis(500);
const ANNOUNCE: Duration = Duration::from_millis(100);
/// So many entry logs keep their ledgers open: the one that checkpoints add to is among them.
const OPEN_LOGS: usize = 4;

impl Volume {
    /// Each chore has a thread, as each may have to wait for the cluster while the others must not.
    pub(super) fn start_watching(self: &Arc<Volume>) -> Result<()> {
        let every = |name: &str, period: Duration, mut chore: Box<dyn FnMut(&Volume) + Send>| {
            let volume = Arc::downgrade(self);
            let rounds = move || {
                std::thread::sleep(period);
                while volume.upgrade().map(|volume| chore(&volume)).is_some() {
                    std::thread::sleep(period);
                }
            };
            std::thread::Builder::new()
                .name(name.into())
                .spawn(rounds)
                .map(drop)
                .during(Action::Start, Location::Named("a thread"))
        };
        every("bookies", LOOK, Box::new(Volume::look))?;
        let Some(tenure) = self.tenure.clone() else { return Ok(()) };
        let mut has_fenced = true;
        // An error has ended all writing, and the readings say so.
        let tidy = move |volume: &Volume| {
            let _ = volume.close_idle_logs();
            has_fenced = has_fenced && (tenure.is_young() || tenure.drop_fenced().is_err());
        };
        every("tidy", 2 * LOOK, Box::new(tidy))?;
        every("announce", ANNOUNCE, Box::new(Volume::announce))
    }

    /// While ZooKeeper is away, the last list of bookies serves and the lease runs down.
    fn look(&self) {
        let _ = self.site.client.bookies.refresh(&self.site.client.zoo);
        let is_short = self.site.client.bookies.choose(self.quorums().ensemble).is_err();
        let mut since = self.short_since.lock();
        *since = is_short.then(|| since.unwrap_or_else(Instant::now));
        drop(since);
        let _ = self
            .tenure
            .as_ref()
            .filter(|_| self.site.patience.ending().is_none())
            .map(|tenure| tenure.renew());
    }

    fn announce(&self) {
        let journal = Kind::Journal.id(0)..=Kind::Journal.id(u64::MAX);
        let chains: Vec<_> =
            self.segments.lock().range(journal).map(|(_, held)| held.chain.clone()).collect();
        chains.iter().filter(|_| self.site.patience.ending().is_none()).for_each(|chain| chain.announce());
    }

    /// AutoRecovery has to fence an open ledger before it can mend it.
    fn close_idle_logs(&self) -> Result<()> {
        let logs = self.all_held().into_iter().filter(|held| held.chain.id.kind == Kind::EntryLog);
        let mut idle: Vec<_> = logs.filter_map(|held| Some((held.chain.idle_since()?, held.chain))).collect();
        idle.sort_by_key(|(since, _)| std::cmp::Reverse(*since));
        idle.iter().skip(OPEN_LOGS).try_for_each(|(_, chain)| chain.finish())
    }

    /// The cluster as one disk: that of the last bookie which an ensemble of the best would need.
    pub(super) fn reading(&self) -> Reading {
        let (bookies, patience, ensemble) =
            (&self.site.client.bookies, &self.site.patience, self.quorums().ensemble);
        let mut up: Vec<_> = bookies.all().iter().map(|bookie| (bookie.state(), bookie.disk())).collect();
        up.retain(|(state, _)| *state != State::Down);
        up.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.usage().total_cmp(&b.1.usage())));
        up.truncate(ensemble as usize);
        let disk = up.last().map(|(_, disk)| *disk).unwrap_or_default();
        let reading = Reading {
            is_cluster: true,
            device: u64::MAX,
            used: disk.used(),
            available: disk.free,
            ..Reading::new(Role::Ledger, self.site.place.clone().into())
        };
        if self.tenure.is_none() {
            return reading;
        }
        let writable = up.iter().filter(|(state, _)| *state == State::Writable).count();
        let full = (up.len() == ensemble as usize && writable < up.len())
            .then(|| Arc::new(Full::ReadOnlyBookies { ensemble, writable }));
        let short = self.short_since.lock().filter(|since| since.elapsed() > patience.timeout);
        let shortage = short.and_then(|_| bookies.choose(ensemble).err());
        let away = shortage.or_else(|| patience.stall());
        let away = away.map(|why| Arc::new(Outage::Temporary(patience.explain(why))));
        match patience.ending() {
            Some(ending) => Reading { outage: Some(Arc::new(Outage::Permanent(ending.clone()))), ..reading },
            None => Reading { full, outage: away, ..reading },
        }
    }

    pub(super) fn report(&self) -> ClusterReport {
        let bookies = self.site.client.bookies.all().into_iter().map(|bookie| BookieReport {
            id: bookie.id.clone(),
            state: match bookie.state() {
                State::Writable => BookieState::Writable,
                State::ReadOnly => BookieState::ReadOnly,
                State::Down => BookieState::Down,
            },
            usage: bookie.disk().usage(),
            used_bytes: bookie.disk().used(),
            total_bytes: bookie.disk().total,
        });
        let role = match (&self.tenure, self.site.patience.ending()) {
            (None, _) => VolumeRole::Follower,
            (_, Some(Error::Superseded(_))) => VolumeRole::Superseded,
            _ => VolumeRole::Holder,
        };
        ClusterReport {
            address: self.site.address.to_string(),
            volume: self.site.name.clone(),
            role,
            epoch: self.record.epoch,
            ensemble: self.quorums().ensemble,
            write_quorum: self.quorums().write,
            ack_quorum: self.quorums().ack,
            bookies: bookies.collect(),
        }
    }
}
