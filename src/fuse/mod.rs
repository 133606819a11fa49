//! The adapter between the kernel and `fs`. It only translates, and it never waits for a disk: what
//! has to wait is answered later, from another thread.

mod convert;
mod lane;
mod linger;
mod requests;
pub mod session;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use self::lane::Lane;
use self::linger::Linger;
use crate::fs::{self, Call, Fs};
use crate::report::Reports;

/// Called after an append was refused for lack of space, and the writer has been told.
pub type FullHook = Arc<dyn Fn() + Send + Sync>;

pub struct Adapter {
    fs: Arc<Fs>,
    reports: Arc<Reports>,
    /// By handle, what each open report showed when it was opened.
    rendered: Arc<Mutex<FxHashMap<u64, Arc<String>>>>,
    /// For changes that wait for a checkpoint.
    parked: Lane,
    /// For reads from disk, and the other stream requests.
    readers: Lane,
    /// For sealing, which reads a whole ledger.
    sealers: Lane,
    /// For reports, so that a slow disk cannot keep `status` from saying so.
    reporter: Lane,
    linger: Linger,
    /// There has been a write since the last large read.
    writing: AtomicBool,
    on_full: FullHook,
    on_init: Box<dyn Fn(session::Handshake) + Send + Sync>,
}

impl Adapter {
    /// Carries out a change and has `answer` called with the outcome: at once, or from the parked lane.
    fn change<T>(
        &self,
        call: Call,
        step: impl Fn(&Fs, &Call) -> fs::Result<T> + Send + 'static,
        answer: impl FnOnce(fs::Result<T>) + Send + 'static,
    ) {
        match step(&self.fs, &call) {
            Err(fs::Error::Wait(_)) => {
                let fs = self.fs.clone();
                self.parked.run(move || {
                    answer(fs.patiently(|| step(&fs, &call)));
                    fs.answered(&call);
                });
            }
            outcome => {
                answer(outcome);
                self.fs.answered(&call);
                self.linger.for_next_request();
            }
        }
    }
}
