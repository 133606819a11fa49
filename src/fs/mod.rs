//! The filesystem: POSIX rules and the append-only policy over ledgers. It needs no mount.

mod attributes;
mod error;
mod files;
#[cfg(test)]
pub mod model;
mod namespace;
mod op;
mod open_files;
mod retention;
mod retire;
pub mod stream;
mod table;
mod write_rule;

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;

pub use attributes::{Attr, SetAttr};
pub use error::{Error, Result};
pub use files::{OpenMode, Opened, Write};
pub use namespace::{BOOKIE_DIR, Listed, MAX_NAME, NewNode};
pub use op::Call;
pub use table::{HandleId, Table};

use self::open_files::OpenFiles;
use crate::bookie::Bookie;
use crate::config::Settings;
use crate::ids::Ino;

/// What the filesystem needs to tell the kernel unasked. It does so with no lock held.
pub trait Kernel: Send + Sync {
    /// The inode's attributes have changed, or it is gone. Never called on the thread that reads requests.
    fn invalidate(&self, ino: Ino);

    /// Whoever polls with this token should ask again.
    fn wake(&self, token: u64);
}

pub struct Fs {
    pub bookie: Arc<Bookie>,
    pub kernel: OnceLock<Arc<dyn Kernel>>,
    pub refusals: Refusals,
    /// Taken before the bookie's lock.
    open: Mutex<OpenFiles>,
    table: Table,
}

#[derive(Default)]
pub struct Refusals {
    pub no_space: Counter,
    pub read_only: Counter,
    pub forbidden: Counter,
}

impl Fs {
    /// `table` is empty on a new mount, and otherwise as the last worker left it, after [`Table::void_receipts_from`].
    pub fn new(bookie: Arc<Bookie>, table: Table) -> Fs {
        let open = Mutex::new(OpenFiles::new(table.clone()));
        Fs { bookie, kernel: OnceLock::new(), refusals: Refusals::default(), open, table }
    }

    pub fn reconfigure(&self, settings: Settings) {
        self.bookie.reconfigure(settings);
        self.open.lock().inodes.values_mut().for_each(|opened| opened.policy = None);
    }

    /// To be called once the kernel has the answer to `call`.
    pub fn answered(&self, call: &Call) {
        call.receipt.take().into_iter().for_each(|(receipt, _)| self.table.tear_up(receipt));
    }

    /// Drops the last worker's receipts that no resent request has claimed: it did answer those.
    pub fn forget_inherited(&self) {
        self.open.lock().inherited.drain().for_each(|(_, (receipt, _))| self.table.tear_up(receipt));
    }

    /// The kernel has dropped its last reference to `ino`.
    pub fn forget(&self, ino: Ino) {
        self.open.lock().ghosts.remove(&ino);
    }

    /// Runs `step` until it no longer asks to wait.
    pub fn patiently<T>(&self, mut step: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            match step() {
                Err(Error::Wait(turn)) => self.bookie.await_progress(turn),
                outcome => return outcome,
            }
        }
    }

    /// Has the kernel ask for these attributes again. Not for the thread that reads requests.
    pub fn invalidate(&self, inodes: impl IntoIterator<Item = Ino>) {
        inodes
            .into_iter()
            .for_each(|ino| self.kernel.get().into_iter().for_each(|kernel| kernel.invalidate(ino)));
    }
}
