//! bookiefs: a FUSE filesystem in which every file is an append-only ledger.
//!
//! This crate is a program, and [`main`] is all of its public API. `docs/architecture.md` is the
//! guide to the layers, which are listed here from the top. Each calls only those below it.

mod cli;

mod daemon;

mod adoption;
mod backup;
mod fuse;

mod offline;
mod report;

mod fs;

mod bookie;

mod donor;
mod space;

mod catalog;
mod entry_log;
mod filter;
mod history;
mod index;
mod journal;

mod medium;

#[cfg(feature = "cluster")]
mod bookkeeper;

mod config;
mod format;

mod clock;
mod digest;
mod error;
mod events;
mod ids;
mod locks;
mod logging;
mod long_path;
mod mount_table;
mod pacer;
mod process;
mod progress;
mod sparse;
mod sys;
mod tasks;
mod test_hooks;
mod text;
mod threads;
mod trial;

#[cfg(fuzzing)]
pub mod fuzz;
#[cfg(all(test, not(fuzzing)))]
mod fuzz;

/// Runs the `bookiefs` command with this process's arguments.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
