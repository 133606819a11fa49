//! Decides who may open a volume, and opens it.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use uuid::Uuid;

use super::chain::Chain;
use super::client::{VolumeClient, volume_in};
use super::error::Unusable;
use super::lease::Lease;
use super::record::{Holder, Record};
use super::spool::{self, SpooledSegment};
use super::{OpenSegment, Volume};
use crate::config::Settings;
use crate::error::Result;
use crate::medium::{Intent, Kind, Layout, Local, Medium};
use crate::text;

/// Refuses before it has written anything, to STORE or to the cluster.
pub fn open(layout: &mut Layout, settings: &Settings, intent: Intent) -> Result<Arc<dyn Medium>> {
    let (address, name) = volume_in(settings);
    let client = VolumeClient::connect(
        address,
        &settings.security,
        name,
        settings.cluster_timeout,
        layout.volume_id().is_some(),
    )?;
    client.cluster.bookies.check_not_refused(1).map_err(|cause| client.retry.to_error(cause))?;
    let record = find_or_make_record(&client, layout.volume_id(), settings, intent)?;
    let volume = if intent == Intent::Follow {
        record.features().check_support(false)?;
        Volume::start(client, record, None, Local::new(layout, false)?)?
    } else {
        hold(client, record, layout, settings, intent)?
    };
    Ok(volume)
}

/// Fails if a new worker could not open the volume now.
pub fn probe(layout: &Layout, settings: &Settings) -> Result<()> {
    let (address, name) = volume_in(settings);
    let client = VolumeClient::connect(address, &settings.security, name, settings.cluster_timeout, false)?;
    let record = find_or_make_record(&client, layout.volume_id(), settings, Intent::Resume)?;
    record.features().check_support(!settings.read_only)?;
    if settings.read_only { Ok(()) } else { client.await_bookies(record.quorums.ensemble) }
}

/// Checks that the volume is the one that STORE knows, if it knows one. The record of a new volume is not stored yet.
fn find_or_make_record(
    client: &VolumeClient,
    known_id: Option<Uuid>,
    settings: &Settings,
    intent: Intent,
) -> Result<Record> {
    let name = client.name.clone();
    let address = client.address.clone();
    let found = client.record()?;
    if known_id.is_some() && known_id != found.as_ref().map(|record| record.id) {
        return Err(Unusable::Replaced { name, address }.into());
    }
    match found {
        Some(record) if record.instance != client.cluster.instance.id => {
            Err(Unusable::ClusterFormatted { name, address }.into())
        }
        Some(record) if record.destroying => Err(Unusable::HalfDestroyed { name }.into()),
        Some(record) if record.formatted || intent == Intent::Mount => Ok(record),
        // With `takeover`, a name that is mistyped must not make an empty volume.
        None if intent == Intent::Mount && !settings.takeover => {
            Ok(Record::new(client.cluster.instance.id.clone(), settings.quorums(None)))
        }
        _ => Err(client.missing()),
    }
}

/// Fails unless `me` may claim the volume from whoever holds it.
pub(super) fn check_holder(
    client: &VolumeClient,
    record: &Record,
    me: &Holder,
    intent: Intent,
    takeover: bool,
) -> Result<()> {
    match &record.holder {
        Some(holder) if holder.is(me) => Ok(()),
        // A new worker has its mount's options, and must not take back what was taken from it.
        _ if intent == Intent::Resume => Err(client.superseded(Some(record))),
        Some(holder) if !takeover => {
            Err(Unusable::Held { name: client.name.clone(), holder: holder.clone() }.into())
        }
        _ => Ok(()),
    }
}

fn hold(
    client: Arc<VolumeClient>,
    mut record: Record,
    layout: &mut Layout,
    settings: &Settings,
    intent: Intent,
) -> Result<Arc<Volume>> {
    let store = layout.store_id();
    let spool_is_current =
        record.holder.as_ref().is_some_and(|holder| holder.store == store && holder.has_spool);
    // A check leaves a stale spool where it is, so the next mount must still find that it is stale.
    let me = Holder::new(store, text::path(layout.store()), spool_is_current || intent.writes());
    let admit = |record: &Record| {
        record.features().check_support(intent.writes())?;
        check_holder(&client, record, &me, intent, settings.takeover)
    };
    admit(&record)?;
    record.quorums = settings.quorums(Some(record.quorums));
    if intent == Intent::Mount {
        client.await_bookies(record.quorums.ensemble)?;
    }

    if intent.writes() {
        layout.claim()?;
    }
    let local = Local::new(layout, intent.writes())?;
    if intent.writes() && !spool_is_current {
        spool::set_all_aside(&local)?;
    }
    let lease = Lease::claim(&client, &record, &me, admit)?;
    let volume = Volume::start(client, lease.record(), Some(lease.clone()), local)?;
    volume.recover_segments(&lease, spool_is_current)?;
    if intent.writes() {
        volume.delete_stray_spool_files()?;
        layout.bind(volume.record.id, volume.record.formatted)?;
    }
    Ok(volume)
}

impl Volume {
    fn start(
        client: Arc<VolumeClient>,
        record: Record,
        lease: Option<Arc<Lease>>,
        local: Local,
    ) -> Result<Arc<Volume>> {
        let volume = Arc::new(Volume {
            client,
            record,
            lease,
            segments: Mutex::new(BTreeMap::new()),
            local,
            too_few_bookies_since: Mutex::new(None),
        });
        volume.start_monitoring()?;
        Ok(volume)
    }

    /// Fences and recovers what the last holder left open. Only then is anything read.
    fn recover_segments(&self, lease: &Arc<Lease>, spool_is_current: bool) -> Result<()> {
        for chain in Chain::recover_all(lease)? {
            let segment = match chain.id.kind {
                Kind::Journal if self.local.is_writable() => {
                    SpooledSegment::open(&self.local, chain.clone())?
                }
                Kind::Journal if spool_is_current => SpooledSegment::inspect(&self.local, chain.clone())?,
                _ => chain.clone(),
            };
            self.segments.lock().insert(chain.id, OpenSegment { chain, segment });
        }
        Ok(())
    }

    /// A crash can come between the deletion of a segment and that of its file in the spool.
    fn delete_stray_spool_files(&self) -> Result<()> {
        for id in self.local.list()? {
            if !self.has_segment(id) {
                self.local.delete(id)?;
            }
        }
        Ok(())
    }
}
