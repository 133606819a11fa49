//! The processes behind a mount. A supervisor holds the mount and the store's lock, and a worker,
//! its child, does everything else and can be replaced while the mount stays up.

mod bulletin;
mod detach;
pub mod logging;
pub mod mounts;
pub mod notifier;
mod outcome;
mod preflight;
mod protocol;
mod pulse;
mod supervisor;
mod utab;
mod watchdog;
pub mod worker;

use std::path::Path;

use anyhow::Result;

pub use bulletin::Bulletin;
pub use outcome::OutcomeFile;
pub use preflight::resolve;
pub use supervisor::StoppedWhenFull;

use self::detach::Side;
use crate::config::Sources;
use crate::medium::Layout;

/// Mounts `store`. In the foreground this returns once it is unmounted, and otherwise once it serves,
/// with the warnings for the operator. In the foreground those go to the log alone.
pub fn mount(store: &Path, mountpoint: &Path, mut sources: Sources, foreground: bool) -> Result<Vec<String>> {
    Layout::recall(store, &mut sources);
    let mounted = preflight::mount(store, mountpoint, &sources)?;
    if foreground {
        return supervisor::supervise(mounted, sources, None).map(|()| Vec::new());
    }
    match detach::detach().inspect_err(|_| mounted.undo())? {
        Side::Parent(outcome) => outcome,
        Side::Daemon(parent) => supervisor::supervise(mounted, sources, Some(parent)).map(|()| Vec::new()),
    }
}
