//! The adapter between the kernel and `fs`. It only translates, and the thread that reads requests
//! never waits for storage: what has to wait is answered later, from a lane.

mod bulk;
mod convert;
mod dispatch;
pub mod drain;
mod files;
mod in_place;
mod lane;
mod linger;
mod names;
mod notifier;
mod reports;
pub mod session;
pub mod stand_in;
mod streams;
mod writes;
mod xattrs;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use self::lane::Lanes;
use self::linger::Linger;
use self::reports::OpenReports;
use crate::fs::{self, Call, Fs};
use crate::report::Reports;

/// Called after an append was refused for lack of space, and the writer has been told.
pub type FullHook = Arc<dyn Fn() + Send + Sync>;

pub struct Adapter {
    fs: Arc<Fs>,
    reports: Arc<Reports>,
    open_reports: Arc<OpenReports>,
    lanes: Lanes,
    linger: Linger,
    /// There has been a write since the last large read.
    has_seen_write: AtomicBool,
    on_full: FullHook,
    on_init: Box<dyn Fn(session::Handshake) + Send + Sync>,
}

/// What has become of a request by the time its handler returns.
#[derive(Clone, Copy, PartialEq)]
enum Handled {
    /// The caller has its answer, and may send its next request at once.
    Answered,
    /// Another thread will answer it.
    Deferred,
}

impl Adapter {
    /// Carries out a change and has `answer` called with the outcome: at once, or from the parked lane.
    fn change<T>(
        &self,
        call: Call,
        step: impl Fn(&Fs, &Call) -> fs::Result<T> + Send + 'static,
        answer: impl FnOnce(fs::Result<T>) -> Handled + Send + 'static,
    ) -> Handled {
        match step(&self.fs, &call) {
            Err(fs::Error::Wait) => {
                let fs = self.fs.clone();
                self.lanes.parked.run(call.caller.account(), move || {
                    answer(fs.until_done(|| step(&fs, &call)));
                    fs.answered(&call);
                })
            }
            outcome => {
                let handled = answer(outcome);
                self.fs.answered(&call);
                handled
            }
        }
    }
}
