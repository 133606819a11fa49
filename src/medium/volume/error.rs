//! Why a volume cannot be reached or used. Each becomes the reason of an [`Error`](crate::error::Error).

use std::time::Duration;

use super::record::Holder;
use crate::bookkeeper::ClusterError;
use crate::config::{Address, show_time};
use crate::error::Error;

#[derive(Debug, thiserror::Error)]
pub enum Unreachable {
    #[error("{cause}; check the address {address}")]
    NoConnection { address: Address, cause: ClusterError },
    #[error("{0}; start more, lower ensemble, or read with -o ro")]
    TooFewBookies(ClusterError),
    #[error("{0}")]
    Refused(ClusterError),
    #[error("{url} has been out of reach for over cluster-timeout={}: {cause}", show_time(*timeout))]
    TimedOut { url: String, timeout: Duration, cause: ClusterError },
}

#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("cannot use {url}: {cause}")]
    Cluster { url: String, cause: ClusterError },
    #[error("there is no volume {name} on {address}; `bookiefs volume list` shows those that are")]
    Missing { name: String, address: Address },
    #[error("this store's volume {name} is not on {address}; if it was destroyed, use a new or empty store")]
    Replaced { name: String, address: Address },
    #[error(
        "{address} has been formatted since the volume {name} was made, so its ledgers are gone; remove it \
         with `bookiefs volume destroy`"
    )]
    ClusterFormatted { name: String, address: Address },
    #[error("the volume {name} is half destroyed; run `bookiefs volume destroy` again")]
    HalfDestroyed { name: String },
    #[error(
        "the volume {name} is held by {holder}; unmount it there, follow it with -o ro, or if that host is \
         gone, use -o takeover"
    )]
    Held { name: String, holder: Holder },
    #[error("the volume {name} is held by {holder}; unmount it there, or use --force")]
    HeldAgainstDestroy { name: String, holder: Holder },
    #[error(
        "{url} has lost a ledger that it was writing ({cause}): it was deleted, or the cluster is being \
         formatted; unmount the volume, and run `bookiefs check`"
    )]
    OpenLedgerLost { url: String, cause: ClusterError },
    #[error("{url} is closed")]
    Closed { url: String },
}

#[derive(Debug, thiserror::Error)]
pub enum Superseded {
    #[error("the volume {name} has been taken over by {holder}; unmount it here")]
    TakenOver { name: String, holder: Holder },
    #[error("the volume {name} has been taken over, and released since; unmount it here")]
    TakenOverAndReleased { name: String },
    #[error("the volume {name} has been destroyed; unmount it here")]
    Destroyed { name: String },
    #[error("the volume {name} has been destroyed, or is about to be, by {holder}; unmount it here")]
    BeingDestroyed { name: String, holder: Holder },
    #[error(
        "the cluster of {url} has been formatted: its instance id has changed, and its ledgers are gone; \
         unmount the volume here, and remove it with `bookiefs volume destroy`"
    )]
    ClusterFormatted { url: String },
}

impl From<Unreachable> for Error {
    fn from(reason: Unreachable) -> Error {
        Error::unreachable(reason)
    }
}

impl From<Unusable> for Error {
    fn from(reason: Unusable) -> Error {
        Error::unusable(reason)
    }
}

impl From<Superseded> for Error {
    fn from(reason: Superseded) -> Error {
        Error::Superseded(std::sync::Arc::new(reason))
    }
}
