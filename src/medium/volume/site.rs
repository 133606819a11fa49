//! Reaching a volume, and deciding who may open it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;
use uuid::Uuid;

use super::error::{Superseded, Unreachable, Unusable};
use super::patience::{BRIEFLY, PAUSE, Patience};
use super::record::{Holder, Record, decode};
use crate::bookkeeper::{self, Client, Fault};
use crate::config::{Address, Settings};
use crate::error::{Error, Location, Result};
use crate::format::{Features, WITH_FEATURES, WITHOUT_FEATURES};
use crate::medium::{Intent, Kind, SegmentId};

/// Beside BookKeeper's root and not in it, where its tools take an unknown node for a mistake.
pub fn volumes_dir(address: &Address) -> String {
    format!("{}-bookiefs", address.root)
}

/// Repeats `attempt` while the cluster may be just starting.
fn within<T>(time: Duration, mut attempt: impl FnMut() -> bookkeeper::Result<T>) -> bookkeeper::Result<T> {
    let started = Instant::now();
    loop {
        match attempt() {
            Err(Fault::Away(_)) if started.elapsed() < time => std::thread::sleep(PAUSE),
            outcome => return outcome,
        }
    }
}

pub fn connect(address: &Address, grace: Duration) -> Result<Arc<Client>> {
    within(grace, || Client::connect(address)).map_err(|fault| match fault {
        cause @ Fault::Away(_) => Unreachable::NoConnection { address: address.clone(), cause }.into(),
        cause => Unusable::Cluster { url: address.to_string(), cause }.into(),
    })
}

/// Where a volume is, and the way there.
pub struct Site {
    pub client: Arc<Client>,
    pub patience: Patience,
    pub address: Address,
    pub name: String,
    /// Of the volume's node.
    pub path: String,
    /// For people.
    pub place: String,
    /// How long opening waits for ZooKeeper, and for bookies.
    grace: Duration,
}

impl Site {
    /// An address that has never worked may be mistyped, so it gets less time.
    pub fn connect(address: &Address, name: &str, timeout: Duration, is_proven: bool) -> Result<Arc<Site>> {
        let (place, path) = (format!("{address}/{name}"), format!("{}/{name}", volumes_dir(address)));
        let patience = Patience::new(place.clone(), timeout);
        let grace = if is_proven { timeout } else { timeout.min(BRIEFLY) };
        let client = connect(address, grace)?;
        Ok(Arc::new(Site {
            client,
            patience,
            address: address.clone(),
            name: name.into(),
            path,
            place,
            grace,
        }))
    }

    /// Connects to a volume that must exist already.
    pub fn find(address: &Address, name: &str, timeout: Duration) -> Result<(Arc<Site>, Record)> {
        let site = Site::connect(address, name, timeout, false)?;
        let (record, _) = site.patience.read(|| site.record())?.ok_or_else(|| site.missing())?;
        Ok((site, record))
    }

    pub fn await_bookies(&self, ensemble: u32) -> Result<()> {
        let bookies = &self.client.bookies;
        let enough = within(self.grace, || {
            bookies.choose(ensemble).or_else(|short| bookies.refresh(&self.client.zoo).and(Err(short)))
        });
        enough.map(drop).map_err(|cause| Unreachable::TooFewBookies(cause).into())
    }

    pub fn dir(&self, kind: Kind) -> String {
        format!("{}/{}", self.path, kind.extension())
    }

    pub fn node(&self, id: SegmentId) -> String {
        format!("{}/{:010}", self.dir(id.kind), id.number)
    }

    /// The node that each of the holder's transactions checks. A claim deletes it.
    pub fn epoch_node(&self, record: &Record) -> String {
        format!("{}/epoch-{}-{}", self.path, record.epoch, record.token)
    }

    pub fn location_of(&self, id: SegmentId) -> Location {
        Location::from(&format!("{}/{}", self.place, id.name()))
    }

    /// With its version.
    pub fn record(&self) -> bookkeeper::Result<Option<(Record, i32)>> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        self.client.zoo.catch_up()?;
        let Some((bytes, version)) = self.client.zoo.get(&self.path)? else { return Ok(None) };
        match decode(&self.path, &bytes)? {
            Versioned { format: ..=WITH_FEATURES } => Ok(Some((decode(&self.path, &bytes)?, version))),
            Versioned { format } => Err(Fault::Unfit(format!(
                "it has format {format}, newer than this bookiefs reads ({WITH_FEATURES}); upgrade bookiefs"
            ))),
        }
    }

    /// Checks that what was `found` is the volume that STORE knows, if it knows one. May make up a new one.
    pub fn expect(
        &self,
        found: Option<Record>,
        known: Option<Uuid>,
        intent: Intent,
        settings: &Settings,
    ) -> Result<Record> {
        let (name, address) = (self.name.clone(), self.address.clone());
        match found {
            _ if known.is_some() && known != found.as_ref().map(|record| record.id) => {
                Err(Unusable::Replaced { name, address }.into())
            }
            Some(record) if record.instance != self.client.instance => {
                Err(Unusable::ClusterFormatted { name, address }.into())
            }
            Some(record) if record.destroying => Err(Unusable::HalfDestroyed { name }.into()),
            Some(record) if record.formatted || intent == Intent::Mount => Ok(record),
            // With `takeover`, a name that is mistyped must not make an empty volume.
            None if intent == Intent::Mount && !settings.takeover => Ok(Record {
                format: WITHOUT_FEATURES,
                features: Features::default(),
                id: Uuid::new_v4(),
                instance: self.client.instance.clone(),
                quorums: settings.quorums(None),
                formatted: false,
                destroying: false,
                epoch: 0,
                token: Uuid::nil(),
                holder: None,
            }),
            _ => Err(self.missing()),
        }
    }

    fn missing(&self) -> Error {
        Unusable::Missing { name: self.name.clone(), address: self.address.clone() }.into()
    }

    /// Whether `me` may claim the volume.
    pub fn admit(&self, record: &Record, me: &Holder, intent: Intent, takeover: bool) -> Result<()> {
        match &record.holder {
            Some(holder) if holder.is(me) => Ok(()),
            // A new worker has its mount's options, and must not take back what was taken from it.
            _ if intent == Intent::Resume => Err(self.superseded(Some(record))),
            Some(holder) if !takeover => {
                Err(Unusable::Held { name: self.name.clone(), holder: holder.clone() }.into())
            }
            _ => Ok(()),
        }
    }

    /// What a holder is told that finds `now` in place of its own claim.
    pub fn superseded(&self, now: Option<&Record>) -> Error {
        let name = self.name.clone();
        match now.map(|record| record.holder.clone()) {
            Some(Some(holder)) => Superseded::TakenOver { name, holder }.into(),
            Some(None) => Superseded::TakenOverAndReleased { name }.into(),
            None => Superseded::Destroyed { name }.into(),
        }
    }
}
