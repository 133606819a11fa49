//! Starting threads, and knowing which request each is serving, so that a panic can be blamed on that.

use std::cell::Cell;

thread_local! {
    static CURRENT_REQUEST: Cell<Option<u64>> = const { Cell::new(None) };
}

/// Starts a thread that nobody joins. A worker that cannot start one cannot serve.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) {
    if let Err(error) = std::thread::Builder::new().name(name.into()).spawn(work) {
        log::error!("cannot start the {name} thread: {error}; raise the limit on processes");
        crate::logging::flush();
        std::process::exit(1);
    }
}

pub fn current_request() -> Option<u64> {
    CURRENT_REQUEST.get()
}

/// Whoever hands a request's work to another thread has that thread call this too. A panic that is
/// blamed on no request counts as a crash, and the resent request would cause the next.
pub fn while_serving<T>(request: Option<u64>, work: impl FnOnce() -> T) -> T {
    CURRENT_REQUEST.set(request);
    let outcome = work();
    CURRENT_REQUEST.set(None);
    outcome
}
