//! The connection to one volume, and the paths of its nodes in ZooKeeper.

use std::sync::Arc;
use std::time::Duration;

use super::error::{Superseded, Unreachable, Unusable};
use super::record::Record;
use super::retry::{self, Retry};
use crate::bookkeeper::{self, Client, ClusterError, Owner};
use crate::config::{Address, Security, Settings};
use crate::error::{Error, Location, Result};
use crate::medium::{Kind, SegmentId};

/// How long to wait for an address that has never worked, and so may be mistyped.
pub const FIRST_CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// The volumes are beside BookKeeper's root and not in it, where its tools take an unknown node for a mistake.
pub fn volumes_dir(address: &Address) -> String {
    format!("{}-bookiefs", address.root)
}

/// Waits for up to `timeout`, as the cluster may be just starting.
pub fn connect(address: &Address, security: &Security, timeout: Duration) -> Result<Arc<Client>> {
    retry::for_up_to(timeout, || Client::connect(address, security)).map_err(|cause| match cause {
        ClusterError::Unavailable(_) => Unreachable::NoConnection { address: address.clone(), cause }.into(),
        ClusterError::Refused(_) => Unreachable::Refused(cause).into(),
        _ => Unusable::Cluster { url: address.to_string(), cause }.into(),
    })
}

/// The cluster and the name of the volume, for settings that have them.
pub fn volume_in(settings: &Settings) -> (&Address, &str) {
    settings.cluster.as_ref().zip(settings.volume.as_deref()).expect("the settings name a volume")
}

pub struct VolumeClient {
    pub cluster: Arc<Client>,
    pub retry: Retry,
    pub address: Address,
    pub name: String,
    /// The path of the volume's own node.
    pub path: String,
    /// How messages name the volume.
    pub url: String,
    /// How long opening waits for ZooKeeper, and for bookies.
    connect_timeout: Duration,
}

impl VolumeClient {
    pub fn connect(
        address: &Address,
        security: &Security,
        name: &str,
        timeout: Duration,
        has_worked: bool,
    ) -> Result<Arc<VolumeClient>> {
        let url = format!("{address}/{name}");
        let connect_timeout = if has_worked { timeout } else { timeout.min(FIRST_CONNECT_TIMEOUT) };
        Ok(Arc::new(VolumeClient {
            cluster: connect(address, security, connect_timeout)?,
            retry: Retry::new(url.clone(), timeout),
            address: address.clone(),
            name: name.into(),
            path: format!("{}/{name}", volumes_dir(address)),
            url,
            connect_timeout,
        }))
    }

    /// Connects to a volume that must exist already.
    pub fn find(
        address: &Address,
        security: &Security,
        name: &str,
        timeout: Duration,
    ) -> Result<(Arc<VolumeClient>, Record)> {
        let client = VolumeClient::connect(address, security, name, timeout, false)?;
        let record = client.record()?.ok_or_else(|| client.missing())?;
        Ok((client, record))
    }

    pub fn await_bookies(&self, ensemble: u32) -> Result<()> {
        let bookies = &self.cluster.bookies;
        let enough = retry::for_up_to(self.connect_timeout, || {
            let Err(shortage) = bookies.choose(ensemble) else { return Ok(()) };
            bookies.refresh()?;
            Err(shortage)
        });
        enough.map_err(|cause| match cause {
            ClusterError::Refused(_) => Unreachable::Refused(cause).into(),
            _ => Unreachable::TooFewBookies(cause).into(),
        })
    }

    /// The node that has the nodes of one kind of segment.
    pub fn dir(&self, kind: Kind) -> String {
        self.child(kind.extension())
    }

    pub fn child(&self, name: &str) -> String {
        format!("{}/{name}", self.path)
    }

    pub fn node(&self, id: SegmentId) -> String {
        format!("{}/{:010}", self.dir(id.kind), id.number)
    }

    /// The node that each of the holder's transactions checks. A claim deletes it.
    pub fn epoch_node(&self, record: &Record) -> String {
        self.child(&format!("epoch-{}-{}", record.epoch, record.token))
    }

    /// What the ledgers of the volume that has `record` are labelled with.
    pub fn owner(&self, record: &Record) -> Arc<Owner> {
        Arc::new(Owner::new(&self.name, record.id))
    }

    pub fn location_of(&self, id: SegmentId) -> Location {
        Location::from(&format!("{}/{}", self.url, id.name()))
    }

    /// The volume's record as it is now, if there is one.
    pub fn record(&self) -> Result<Option<Record>> {
        Ok(self.retry.read(|| self.try_record())?.map(|(record, _)| record))
    }

    /// One attempt to read the record, with the version of its node.
    pub fn try_record(&self) -> bookkeeper::Result<Option<(Record, i32)>> {
        self.cluster.instance.verify()?;
        let Some((bytes, version)) = self.cluster.zk.get(&self.path)? else { return Ok(None) };
        Ok(Some((Record::decode(&self.path, &bytes)?, version)))
    }

    pub fn missing(&self) -> Error {
        Unusable::Missing { name: self.name.clone(), address: self.address.clone() }.into()
    }

    /// What a holder is told that finds `now` instead of its own claim.
    pub fn superseded(&self, now: Option<&Record>) -> Error {
        let name = self.name.clone();
        match now.map(|record| record.holder.clone()) {
            Some(Some(holder)) if holder.is_destroyer() => Superseded::BeingDestroyed { name, holder }.into(),
            Some(Some(holder)) => Superseded::TakenOver { name, holder }.into(),
            Some(None) => Superseded::TakenOverAndReleased { name }.into(),
            None => Superseded::Destroyed { name }.into(),
        }
    }
}
