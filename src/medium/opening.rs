//! Chooses the medium of a store, and opens it.

use std::sync::Arc;

#[cfg(feature = "cluster")]
use super::volume;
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

/// The medium of the store that `layout` describes. For writing, this makes the directories that are new.
pub fn open(layout: &mut Layout, settings: &Settings, intent: Intent) -> Result<Arc<dyn Medium>> {
    if layout.is_volume() {
        return volume::open(layout, settings, intent);
    }
    if intent.writes() {
        layout.claim()?;
    }
    Ok(Arc::new(Local::new(layout, intent.writes())?))
}

/// Fails if a new worker would have to wait for the store's cluster, or would be refused its volume.
pub fn probe(layout: &Layout, settings: &Settings) -> Result<()> {
    if settings.cluster.is_some() { volume::probe(layout, settings) } else { Ok(()) }
}

/// Refuses every volume, in a build that has none.
#[cfg(not(feature = "cluster"))]
mod volume {
    use super::{Arc, Intent, Layout, Medium, Result, Settings};
    use crate::error::Error;

    #[derive(Debug, thiserror::Error)]
    #[error("this bookiefs has no volumes, as it was built without the `cluster` feature; use one with it")]
    struct NoClusterSupport;

    pub fn open(_: &mut Layout, _: &Settings, _: Intent) -> Result<Arc<dyn Medium>> {
        Err(Error::unusable(NoClusterSupport))
    }

    pub fn probe(_: &Layout, _: &Settings) -> Result<()> {
        Err(Error::unusable(NoClusterSupport))
    }
}
