//! Every refusal is counted, and explained in an event.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;

use super::{Call, Error, Fs, HandleId, Invalid, Limit};
use crate::ids::Ino;
use crate::space::Refusal;

#[derive(Default)]
pub struct Refusals {
    pub no_space: Counter,
    pub read_only: Counter,
    pub forbidden: Counter,
    pub over_quota: Counter,
    last_write: Mutex<Option<RefusedWrite>>,
    /// The latest refusal that the store's state does not explain, with its errno.
    latest: Mutex<Option<(&'static str, Instant)>>,
}

/// For this long, the refusals of one handle's writes share the text of the first.
const REPEAT: Duration = Duration::from_millis(100);

#[derive(Clone)]
struct RefusedWrite {
    handle: HandleId,
    errno: &'static str,
    topic: Arc<str>,
    when: Instant,
}

impl Refusals {
    /// The errno of the latest refusal that the store's state does not explain, and how long ago that was.
    pub fn latest(&self) -> Option<(&'static str, Duration)> {
        self.latest.lock().map(|(errno, when)| (errno, when.elapsed()))
    }
}

/// The errno's name, for an error that another filesystem would not have given.
pub(super) fn errno_of_refusal(error: &Error) -> Option<&'static str> {
    match error {
        Error::Refused(Refusal::NoSpace(_)) => Some("ENOSPC"),
        Error::Refused(Refusal::ReadOnly(_)) => Some("EROFS"),
        Error::Forbidden(_) => Some("EPERM"),
        Error::Unsupported(_) => Some("EOPNOTSUPP"),
        Error::Invalid(Invalid::RenameFlags) => Some("EINVAL"),
        Error::Limit(Limit::FileSize | Limit::InPlaceSize) => Some("EFBIG"),
        Error::Limit(Limit::Xattrs(_)) => Some("E2BIG"),
        Error::Limit(Limit::Links(_)) => Some("EMLINK"),
        Error::Limit(Limit::Files(_) | Limit::Quota { .. }) | Error::Refused(Refusal::Rationed) => {
            Some("EDQUOT")
        }
        Error::Limit(Limit::NamesMoved(_)) => Some("EXDEV"),
        Error::Limit(Limit::Handles | Limit::HandlesOfUser(_) | Limit::Reports { .. }) => Some("ENFILE"),
        _ => None,
    }
}

impl Fs {
    /// If `error` is a refusal, counts it, and records an event that says `what` was refused, to whom and why.
    pub fn explain(&self, call: &Call, what: &str, error: &Error) {
        if let Some(errno) = self.count_refusal(error) {
            self.record_refusal(call, errno, what, error);
        }
    }

    /// As [`Fs::explain`], for a write. A flood of them must cost the other writers little, so a repeat is only counted.
    pub(super) fn explain_write(&self, call: &Call, handle: HandleId, error: &Error) {
        let Some(errno) = self.count_refusal(error) else { return };
        let last = self.refusals.last_write.lock().clone();
        if let Some(last) = last
            && (last.handle, last.errno) == (handle, errno)
            && last.when.elapsed() < REPEAT
            && self.bookie.context.events.repeat_refusal(&last.topic)
        {
            return;
        }
        let path =
            self.bookie.catalog.describe(self.table.handle(handle).map_or(Ino::NONE, |handle| handle.ino));
        let topic = self.record_refusal(call, errno, &format!("write to {path}"), error).into();
        *self.refusals.last_write.lock() = Some(RefusedWrite { handle, errno, topic, when: Instant::now() });
    }

    /// Returns the errno, if `error` is a refusal.
    fn count_refusal(&self, error: &Error) -> Option<&'static str> {
        let errno = errno_of_refusal(error)?;
        let counter = match error {
            Error::Refused(Refusal::NoSpace(_)) => Some(&self.refusals.no_space),
            Error::Refused(Refusal::ReadOnly(_)) => Some(&self.refusals.read_only),
            Error::Refused(Refusal::Rationed) | Error::Limit(Limit::Files(_) | Limit::Quota { .. }) => {
                Some(&self.refusals.over_quota)
            }
            Error::Forbidden(_) => Some(&self.refusals.forbidden),
            _ => None,
        };
        if let Some(counter) = counter {
            counter.inc();
        }
        // Programs try what may be unsupported, and do without it.
        if matches!(error, Error::Forbidden(_) | Error::Limit(_)) {
            *self.refusals.latest.lock() = Some((errno, Instant::now()));
        }
        Some(errno)
    }

    /// Returns the event's topic.
    fn record_refusal(&self, call: &Call, errno: &str, what: &str, error: &Error) -> String {
        let topic = format!("{errno}: {what} by {}", call.caller.program());
        let text = format!("{topic} ({}): {error}", call.caller);
        self.bookie.context.events.fold_refusal(call.caller.uid, topic.clone(), text);
        topic
    }
}
