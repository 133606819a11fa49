//! The filesystem: POSIX rules and the append-only policy over ledgers. It needs no mount.
//!
//! One lock, that of the open files, puts all changes to the tree in order. While a call holds it,
//! what the call has read from the catalog stays true, unless another host writes the store. It is
//! never held while anything waits for storage.

mod activity;
mod adopted;
mod attributes;
mod birth;
mod call;
mod error;
mod extensions;
mod files;
mod history;
mod holdings;
mod in_place;
mod min_age;
#[cfg(test)]
pub mod model;
mod moves;
mod namespace;
mod notices;
mod op;
mod open_files;
mod opening;
mod policy;
mod quota;
mod refusals;
mod refused_writes;
mod removal;
mod retention;
mod retire;
mod rewriters;
mod roll;
pub mod stream;
mod table;
mod upkeep;
mod write_rule;
mod xattrs;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

pub use activity::FileActivity;
pub use attributes::{Attr, SetAttr};
pub use call::{Call, Caller};
pub use error::{Error, Forbidden, Invalid, Limit, Result, Unsupported};
pub use files::Write;
pub use history::GapBudget;
pub use holdings::{Holding, Holdings};
pub use in_place::InPlaceWrite;
pub use namespace::{BOOKIE_DIR, Listed, MAX_NAME, NewNode};
pub use notices::{Happening, Notice, Notices};
pub use opening::{Caching, OpenMode, Opened};
pub use quota::Usage;
pub use quota::rotated::origin as name_before_rotation;
pub use refusals::Refusals;
pub use refused_writes::RefusedWrites;
pub use rewriters::Rewritten;
pub use roll::{is_compressed, without_compression};
pub use table::{HandleId, Table};
pub use upkeep::{Image, LastBackup};
pub use xattrs::{Precondition, check_xattrs};

use self::activity::Activity;
use self::history::{History, Receipts};
use self::in_place::InPlaceFiles;
use self::open_files::OpenFiles;
use self::quota::Accounts;
use crate::bookie::Bookie;
use crate::clock::Clock;
use crate::config::Settings;
use crate::ids::{Ino, LedgerId, Time};
use crate::locks::{Mutex, Rank};
use crate::medium::InPlaceDir;

/// What the filesystem needs to tell the kernel unasked. It does so with no lock held.
pub trait Kernel: Send + Sync {
    /// The inode's attributes have changed, or it is gone. Never called on the thread that reads requests.
    fn invalidate(&self, ino: Ino);

    /// Whoever polls with this token should ask again.
    fn wake(&self, token: u64);
}

pub struct Fs {
    pub bookie: Arc<Bookie>,
    pub clock: Clock,
    pub kernel: OnceLock<Arc<dyn Kernel>>,
    /// The mount was made by a bookiefs that had none.
    pub kernel_ignores_acls: AtomicBool,
    pub last_backup: LastBackup,
    pub notices: Notices,
    pub receipts: Receipts,
    pub refusals: Refusals,
    pub table: Table,
    /// The file that records each use of `unprotect`. Unlike the events and the log, nothing pushes those out.
    pub unprotected_log: OnceLock<PathBuf>,
    files: Mutex<OpenFiles>,
    accounts: Mutex<Accounts>,
    history: Mutex<History>,
    activity: Mutex<Activity>,
    in_place: InPlaceFiles,
    /// By ledger, the refused writes that are not in its row yet.
    unsaved_refusals: Mutex<BTreeMap<LedgerId, RefusedWrites>>,
}

impl Fs {
    /// `table` is empty on a new mount, and otherwise as the last worker left it, after [`Table::void_receipts_from`].
    pub fn new(bookie: Arc<Bookie>, table: Table, clock: Clock, in_place: InPlaceDir) -> Fs {
        let files = Mutex::new(Rank::Files, OpenFiles::new(table.clone()));
        Fs {
            bookie,
            clock,
            kernel: OnceLock::new(),
            kernel_ignores_acls: AtomicBool::new(false),
            last_backup: LastBackup::default(),
            notices: Notices::default(),
            receipts: Receipts::default(),
            refusals: Refusals::default(),
            table,
            unprotected_log: OnceLock::new(),
            files,
            accounts: Mutex::new(Rank::Accounts, Accounts::default()),
            history: Mutex::new(Rank::History, History::default()),
            activity: Mutex::new(Rank::Leaf, Activity::default()),
            in_place: InPlaceFiles::new(in_place),
            unsaved_refusals: Mutex::new(Rank::Leaf, BTreeMap::new()),
        }
    }

    /// Works out what a worker keeps only in memory. To be called before it serves.
    pub fn prepare(&self, now: Time) -> crate::error::Result<()> {
        self.find_in_place_files()?;
        self.finish_rolls(now);
        self.count_groups();
        Ok(())
    }

    pub fn reconfigure(&self, call: &Call, settings: Settings) {
        self.record_settings(call, &settings);
        let has_other_quotas = settings.quota_rules() != self.bookie.context.settings().quota_rules();
        self.bookie.reconfigure(settings);
        self.files.lock().forget_policies();
        if has_other_quotas {
            self.count_groups();
        }
    }

    /// To be called once the kernel has the answer to `call`.
    pub fn answered(&self, call: &Call) {
        if let Some(done) = call.done.take() {
            self.table.void_receipt(done.slot);
        }
    }

    /// Drops the last worker's receipts that no resent request has claimed: it did answer those.
    pub fn forget_inherited_receipts(&self) {
        for (_, done) in self.files.lock().inherited.drain() {
            self.table.void_receipt(done.slot);
        }
    }

    /// The kernel has dropped its last reference to `ino`.
    pub fn forget(&self, ino: Ino) {
        self.files.lock().forget_unlinked(ino);
    }

    /// Runs `step` again each time that it gives [`Error::Wait`], once there has been progress.
    pub fn until_done<T>(&self, mut step: impl FnMut() -> Result<T>) -> Result<T> {
        self.bookie.context.progress.retry(|| match step() {
            Err(Error::Wait) => None,
            outcome => Some(outcome),
        })
    }

    /// Has the kernel ask for these attributes again. Not for the thread that reads requests.
    pub fn invalidate(&self, ino: Ino) {
        if let Some(kernel) = self.kernel.get() {
            kernel.invalidate(ino);
        }
    }
}
