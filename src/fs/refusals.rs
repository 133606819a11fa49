//! Every refusal is counted, and explained in an event.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;

use super::{Call, Error, Fs, Invalid, Limit};
use crate::events::Kind;
use crate::space::Refusal;

#[derive(Default)]
pub struct Refusals {
    pub no_space: Counter,
    pub read_only: Counter,
    pub forbidden: Counter,
    /// The latest refusal that the store's state does not explain, with its errno.
    latest: Mutex<Option<(&'static str, Instant)>>,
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
        Error::Limit(Limit::FileSize) => Some("EFBIG"),
        Error::Limit(Limit::Links(_)) => Some("EMLINK"),
        Error::Limit(Limit::Files(_)) => Some("EDQUOT"),
        Error::Limit(Limit::Handles | Limit::HandlesOfUser(_) | Limit::Reports { .. }) => Some("ENFILE"),
        _ => None,
    }
}

impl Fs {
    /// If `error` is a refusal, counts it, and records an event that says `what` was refused, to whom and why.
    pub fn explain(&self, call: &Call, what: &str, error: &Error) {
        let Some(errno) = errno_of_refusal(error) else { return };
        let counter = match error {
            Error::Refused(Refusal::NoSpace(_)) => Some(&self.refusals.no_space),
            Error::Refused(Refusal::ReadOnly(_)) => Some(&self.refusals.read_only),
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
        let topic = format!("{errno}: {what} by {}", call.caller.program());
        let text = format!("{topic} ({}): {error}", call.caller);
        self.bookie.context.events.fold(Kind::Refused, topic, text);
    }
}
