//! Which request each thread is serving, so that a panic can be blamed on it.

use std::cell::Cell;

thread_local! {
    static CURRENT_REQUEST: Cell<Option<u64>> = const { Cell::new(None) };
}

pub fn current_request() -> Option<u64> {
    CURRENT_REQUEST.get()
}

pub(super) fn while_serving<T>(request: Option<u64>, work: impl FnOnce() -> T) -> T {
    CURRENT_REQUEST.set(request);
    let outcome = work();
    CURRENT_REQUEST.set(None);
    outcome
}
