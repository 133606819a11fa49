//! Ways for the tests of a real mount to cause what no user can. A release build has none of them.

use std::sync::LazyLock;

/// Whether the hooks are on: in a debug build, with `BOOKIEFS_TEST_HOOKS` set to anything.
pub fn are_on() -> bool {
    static IS_SET: LazyLock<bool> = LazyLock::new(|| std::env::var_os("BOOKIEFS_TEST_HOOKS").is_some());
    cfg!(debug_assertions) && *IS_SET
}

/// Stands in for a bug that one request runs into. `input` is a name or the bytes of a write.
pub fn panic_if_asked(input: &[u8]) {
    if are_on() && input == b"test-panic" {
        panic!("a test has asked for it");
    }
}

/// Stands in for a deadlock that one write runs into.
pub fn hang_if_asked(data: &[u8]) {
    while are_on() && data == b"test-hang" {
        std::thread::park();
    }
}

/// Dies as of `kill -9`, if `BOOKIEFS_TEST_HOOKS` is the name of this step.
pub fn die_if_asked(step: &str) {
    if are_on() && std::env::var("BOOKIEFS_TEST_HOOKS").is_ok_and(|asked| asked == step) {
        let _ = nix::sys::signal::raise(nix::sys::signal::Signal::SIGKILL);
    }
}
