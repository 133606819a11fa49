//! Chooses the medium of a store, and opens it.

use std::sync::Arc;

use super::{Layout, Local, Medium};
use crate::config::Settings;
use crate::error::Result;

/// What a store is opened for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Intent {
    Mount,
    /// By a later worker of a mount.
    Resume,
    /// For reading, while another host may be writing.
    Follow,
    /// For reading, with nobody writing.
    Inspect,
    Repair,
}

impl Intent {
    pub fn writes(self) -> bool {
        matches!(self, Intent::Mount | Intent::Resume | Intent::Repair)
    }
}

#[cfg(not(feature = "cluster"))]
#[derive(Debug, thiserror::Error)]
#[error("this bookiefs has no volumes, as it was built without the `cluster` feature; use one with it")]
struct NoClusterSupport;

/// The medium of the store that `layout` describes. For writing, this makes the directories that are new.
pub fn open(layout: &mut Layout, settings: &Settings, intent: Intent) -> Result<Arc<dyn Medium>> {
    if settings.cluster.is_some() {
        #[cfg(feature = "cluster")]
        return Ok(super::volume::Volume::open(layout, settings, intent)?);
        #[cfg(not(feature = "cluster"))]
        return Err(crate::error::Error::unusable(NoClusterSupport));
    }
    if intent.writes() {
        layout.claim()?;
    }
    Ok(Arc::new(Local::new(layout, intent.writes())?))
}

/// Fails if opening the store would have to wait for a cluster.
pub fn probe(settings: &Settings) -> Result<()> {
    match settings.cluster.as_ref().zip(settings.volume.as_ref()) {
        #[cfg(feature = "cluster")]
        Some((address, name)) => super::volume::Volume::probe(address, name, settings),
        #[cfg(not(feature = "cluster"))]
        Some(_) => Err(crate::error::Error::unusable(NoClusterSupport)),
        None => Ok(()),
    }
}
