//! The threads that watch the cluster and renew the lease, and the readings that say what they see.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Volume;
use crate::bookkeeper::{Disk, State};
use crate::error::{Action, During, Error, Location, Result};
use crate::medium::reading::BookieReport;
use crate::medium::{BookieState, ClusterReport, Full, Kind, Medium, Outage, Reading, Role, VolumeRole};

const REFRESH_INTERVAL: Duration = Duration::from_millis(500);
const CLEANUP_INTERVAL: Duration = Duration::from_secs(1);
const ANNOUNCE_INTERVAL: Duration = Duration::from_millis(100);
/// So many entry logs keep their ledgers open: the one that checkpoints add to is among them.
const OPEN_LOGS: usize = 4;
/// What a bookie is taken to have until it has told. If it is full after all, it is listed as read-only.
const UNKNOWN_DISK: Disk = Disk { total: 1 << 40, free: 1 << 40 };

impl Volume {
    /// Each task has a thread, as each may have to wait for the cluster while the others must not.
    pub(super) fn start_monitoring(self: &Arc<Volume>) -> Result<()> {
        self.repeat("bookies", REFRESH_INTERVAL, Volume::refresh)?;
        let Some(lease) = self.lease.clone() else { return Ok(()) };
        let mut may_have_fenced_ledgers = true;
        self.repeat("cleanup", CLEANUP_INTERVAL, move |volume| {
            volume.check_open_ledgers();
            // An error has stopped all writes, and the readings say so.
            let _ = volume.close_idle_logs();
            if may_have_fenced_ledgers && !lease.may_overlap_previous() {
                may_have_fenced_ledgers = lease.delete_fenced_ledgers().is_err();
            }
        })?;
        self.repeat("announce", ANNOUNCE_INTERVAL, Volume::announce)
    }

    /// Starts a thread that runs `task` again and again, until the volume is dropped.
    fn repeat(
        self: &Arc<Volume>,
        name: &str,
        interval: Duration,
        mut task: impl FnMut(&Volume) + Send + 'static,
    ) -> Result<()> {
        let weak = Arc::downgrade(self);
        let thread = std::thread::Builder::new().name(name.into()).spawn(move || {
            loop {
                std::thread::sleep(interval);
                let Some(volume) = weak.upgrade() else { return };
                task(&volume);
            }
        });
        thread.map(drop).during(Action::Start, Location::Named("a thread"))
    }

    /// While ZooKeeper is away, the last list of bookies serves and the lease runs down.
    fn refresh(&self) {
        let cluster = &self.client.cluster;
        let _ = cluster.bookies.refresh();
        if cluster.bookies.choose(self.record.quorums.ensemble).is_ok() {
            *self.too_few_bookies_since.lock() = None;
        } else {
            self.too_few_bookies_since.lock().get_or_insert_with(Instant::now);
        }
        let _ = match &self.lease {
            Some(lease) if !self.client.retry.is_stopped() => lease.renew(),
            _ => cluster.instance.verify(),
        };
        if let Err(error) = self.check_not_wiped() {
            self.client.retry.stop_writes(error);
        }
    }

    /// Formatting deletes the ledgers before the instance id, so the first reason may not be the best.
    fn stop_reason(&self) -> Option<Error> {
        self.check_not_wiped().err().or_else(|| self.client.retry.stop_reason().cloned())
    }

    fn may_send_entries(&self) -> bool {
        !self.client.retry.is_stopped() && self.lease.as_ref().is_some_and(|lease| !lease.has_expired())
    }

    fn check_open_ledgers(&self) {
        for chain in Kind::ALL.into_iter().flat_map(|kind| self.open_chains(kind)) {
            if self.may_send_entries() {
                chain.check_open_ledger();
            }
        }
    }

    fn announce(&self) {
        for chain in self.open_chains(Kind::Journal) {
            if self.may_send_entries() {
                chain.announce();
            }
        }
    }

    /// AutoRecovery has to fence an open ledger before it can mend it.
    fn close_idle_logs(&self) -> Result<()> {
        let open = self.open_chains(Kind::EntryLog);
        let mut idle: Vec<_> = open.iter().filter_map(|chain| Some((chain.idle_since()?, chain))).collect();
        idle.sort_by_key(|(since, _)| Reverse(*since));
        idle.iter().skip(OPEN_LOGS).try_for_each(|(_, chain)| chain.close_ledger())
    }

    /// The cluster as one disk: that of the last bookie which an ensemble of the best would need.
    pub(super) fn reading(&self) -> Reading {
        let ensemble = self.record.quorums.ensemble;
        let bookies = self.client.cluster.bookies.all();
        let mut best: Vec<_> =
            bookies.iter().map(|bookie| (bookie.state(), bookie.disk().unwrap_or(UNKNOWN_DISK))).collect();
        best.retain(|(state, _)| *state != State::Down);
        best.sort_by(|(state, disk), (other_state, other_disk)| {
            state.cmp(other_state).then(disk.usage().total_cmp(&other_disk.usage()))
        });
        best.truncate(ensemble as usize);
        let disk = best.last().map(|(_, disk)| *disk).unwrap_or_default();
        let mut reading = Reading {
            is_cluster: true,
            device: u64::MAX,
            used: disk.used(),
            available: disk.free,
            ..Reading::new(Role::Ledger, self.client.url.clone().into())
        };
        if let Some(reason) = self.stop_reason() {
            reading.outage = Some(Arc::new(Outage::Permanent(reason)));
            return reading;
        }
        if self.lease.is_none() {
            return reading;
        }
        let writable = best.iter().filter(|(state, _)| *state == State::Writable).count();
        if best.len() == ensemble as usize && writable < best.len() {
            reading.full = Some(Arc::new(Full::ReadOnlyBookies { ensemble, writable }));
        }
        reading.outage = self.temporary_outage().map(Arc::new);
        reading
    }

    /// There is one once too few bookies have been up, or a write has waited, for `cluster-timeout`.
    fn temporary_outage(&self) -> Option<Outage> {
        let retry = &self.client.retry;
        let is_overdue =
            self.too_few_bookies_since.lock().is_some_and(|since| since.elapsed() > retry.timeout);
        if is_overdue && let Err(shortage) = self.client.cluster.bookies.choose(self.record.quorums.ensemble)
        {
            return Some(Outage::Temporary(retry.to_error(shortage)));
        }
        retry.overdue_write().map(|cause| Outage::Temporary(retry.to_error(cause)))
    }

    pub(super) fn report(&self) -> ClusterReport {
        let bookies = self.client.cluster.bookies.all().into_iter().map(|bookie| BookieReport {
            id: bookie.id.clone(),
            state: match bookie.state() {
                State::Writable => BookieState::Writable,
                State::ReadOnly => BookieState::ReadOnly,
                State::Down => BookieState::Down,
            },
            usage: bookie.disk().unwrap_or_default().usage(),
            used_bytes: bookie.disk().unwrap_or_default().used(),
            total_bytes: bookie.disk().unwrap_or_default().total,
            refusal: bookie.refusal(),
        });
        let role = match (&self.lease, self.stop_reason()) {
            (None, _) => VolumeRole::Follower,
            (_, Some(Error::Superseded(_))) => VolumeRole::Superseded,
            _ => VolumeRole::Holder,
        };
        ClusterReport {
            address: self.client.address.to_string(),
            volume: self.client.name.clone(),
            role,
            epoch: self.record.epoch,
            ensemble: self.record.quorums.ensemble,
            write_quorum: self.record.quorums.write,
            ack_quorum: self.record.quorums.ack,
            acls: !self.client.cluster.is_open_to_anyone,
            bookies: bookies.collect(),
        }
    }
}
