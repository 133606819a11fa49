//! Tests that break the cluster, and so have it to themselves.

mod tools;
mod writers;

use nix::unistd::Pid;

use super::{cluster, on_a_volume};
use crate::fixture::*;

const ALL_BOOKIES: &str = "bookie1 bookie2 bookie3 bookie4";

fn new_scratch() -> Option<Scratch> {
    on_a_volume(true)
}

/// Sends `signal` to these nodes of the cluster.
fn signal(signal: &str, nodes: &str) {
    cluster()
        .sh(&format!("for node in {nodes}; do kill -{signal} $(<$BOOKIEFS_CLUSTER_DIR/$node.pid); done"));
}

/// Lets stopped bookies go on. One whose ZooKeeper session has expired meanwhile sometimes exits, and counts on a
/// service manager. The process that is returned plays that part.
fn resume(s: &Scratch, bookies: &str) -> Pid {
    signal("CONT", bookies);
    s.spawn(&format!("while sleep 1; do $DEV start {bookies} || :; done"))
}

fn await_bookies(s: &Scratch, state: &str, count: usize) {
    let in_state = || s.report("bookies").lines().filter(|row| row.starts_with(state)).count();
    wait_for(&format!("{count} bookies to be {state}"), || in_state() == count);
}
