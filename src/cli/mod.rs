//! The command line, one file a command.

mod ack;
mod adopt;
mod attest;
mod backup;
mod bulk;
mod check;
mod cursor;
mod disk;
mod events;
mod export;
mod gc;
mod grep;
mod heal;
mod help;
mod history;
mod info;
mod inquiry;
mod job;
mod json;
mod log;
mod ls;
mod manual;
mod mount;
mod pipe;
mod read;
mod reports;
mod restart;
mod rules;
mod scrub;
mod seal;
mod search;
mod set;
mod status;
mod stream;
mod time;
mod top;
mod unmount;
mod unprotect;
mod verify;
#[cfg(feature = "cluster")]
mod volume;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

#[cfg(any(test, fuzzing))]
pub use self::{
    search::{Matcher, PatternArgs},
    time::parse as parse_time,
};
use crate::daemon::{self, mounts};
use crate::{text, threads};

const EXAMPLES: &str = "\
Examples:
  bookiefs mount ~/store ~/logs -o capacity=64MiB
  echo hello >> ~/logs/app.log
  cat ~/logs/.bookie/status
  bookiefs unmount ~/logs

`bookiefs COMMAND --help` has examples of each command.";

/// A filesystem in which every file is an append-only ledger
#[derive(Parser)]
#[command(name = "bookiefs", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Mount(mount::Args),
    Unmount(unmount::Args),
    Adopt(adopt::Args),
    Restart(restart::Args),
    Status(status::Args),
    Events(events::Args),
    Top(top::Args),
    Rules(rules::Args),
    Set(set::Args),
    Gc(gc::Args),
    Ls(ls::Args),
    Info(info::Args),
    Read(read::Args),
    Grep(grep::Args),
    Ack(ack::Args),
    Cursor(cursor::Args),
    /// End a file's ledger for good, and print its SHA-256
    #[command(after_help = seal::SEAL_EXAMPLES)]
    Seal(seal::Args),
    /// Shut out everyone who has a file open for writing now; new writers carry on
    #[command(after_help = seal::FENCE_EXAMPLES)]
    Fence(seal::Args),
    /// Move a file's ledger to .bookie/retired/, and give the file a new one
    #[command(after_help = seal::RETIRE_EXAMPLES)]
    Retire(seal::Args),
    Unprotect(unprotect::Args),
    History(history::Args),
    Attest(attest::Args),
    Verify(verify::Args),
    Backup(backup::Args),
    Scrub(scrub::Args),
    Heal(heal::Args),
    Disk(disk::Args),
    Check(check::Args),
    Export(export::Args),
    #[cfg(feature = "cluster")]
    Volume(volume::Args),
    #[command(hide = true)]
    Manual(manual::Args),
    #[command(hide = true)]
    Inquire(inquiry::Args),
    #[command(hide = true)]
    Worker,
    #[command(hide = true)]
    Notifier,
}

impl Command {
    /// The exit code for an error. `status`, `check`, `grep`, `heal`, `scrub` and `verify` use 1 for a finding.
    fn failure_code(&self) -> u8 {
        match self {
            Command::Status(_) => status::UNKNOWN,
            Command::Check(_) => check::FAILED,
            Command::Grep(_) => grep::TROUBLE,
            Command::Heal(_) => heal::FAILED,
            Command::Scrub(_) => scrub::CANNOT_TELL,
            Command::Verify(_) => verify::CANNOT_TELL,
            _ => 1,
        }
    }

    /// Returns the exit code.
    fn run(self) -> Result<u8> {
        match self {
            Command::Status(args) => return status::run(args),
            Command::Check(args) => return check::run(args),
            Command::Read(args) => return read::run(args),
            Command::Grep(args) => return grep::run(args),
            Command::Verify(args) => return verify::run(args),
            Command::Scrub(args) => return scrub::run(args),
            Command::Heal(args) => return heal::run(args),
            Command::Backup(args) => backup::run(args)?,
            Command::Disk(args) => disk::run(args)?,
            Command::Mount(args) => mount::run(args)?,
            Command::Adopt(args) => adopt::run(args)?,
            Command::Unmount(args) => unmount::run(args)?,
            Command::Restart(args) => restart::run(args)?,
            Command::Events(args) => events::run(args)?,
            Command::Set(args) => set::run(args)?,
            Command::Inquire(args) => inquiry::run(args)?,
            Command::Top(args) => top::run(args)?,
            Command::Rules(args) => rules::run(args)?,
            Command::Gc(args) => gc::run(args)?,
            Command::Ls(args) => ls::run(args)?,
            Command::Info(args) => info::run(args)?,
            Command::Ack(args) => ack::run(args)?,
            Command::Cursor(args) => cursor::run(args)?,
            Command::Seal(args) => seal::seal(args)?,
            Command::Fence(args) => seal::fence(args)?,
            Command::Retire(args) => seal::retire(args)?,
            Command::Unprotect(args) => unprotect::run(args)?,
            Command::History(args) => history::run(args)?,
            Command::Attest(args) => attest::run(args)?,
            Command::Export(args) => export::run(args)?,
            #[cfg(feature = "cluster")]
            Command::Volume(args) => volume::run(args)?,
            Command::Manual(args) => manual::run(args)?,
            Command::Worker => daemon::worker::run()?,
            Command::Notifier => daemon::notifier::run()?,
        }
        Ok(0)
    }
}

pub fn main() -> ExitCode {
    let matches = help::with_groups(Cli::command()).try_get_matches_from(arguments());
    let parsed = matches.and_then(|matches| Cli::from_arg_matches(&matches));
    let command = parsed.unwrap_or_else(|error| exit_with_usage(&error)).command;
    let failure_code = command.failure_code();
    let stop_code = if let Command::Mount(args) = &command { Some(args.stop_exit_code) } else { None };
    match command.run() {
        Ok(code) => code.into(),
        // Whoever closed the pipe has read enough.
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let message = format!("bookiefs: {error:#}\n");
            if stop_code.is_some() {
                print_unless_stalled(message);
            } else {
                eprint!("{message}");
            }
            stop_code.filter(|_| error.is::<daemon::StoppedWhenFull>()).unwrap_or(failure_code).into()
        }
    }
}

/// For `mount -t fuse.bookiefs`, FUSE's helper runs `bookiefs STORE MOUNTPOINT -o OPTIONS`. The `/` in
/// STORE tells that from a command that was mistyped.
fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    if let [_, store, _, flag, _] = &arguments[..]
        && flag == "-o"
        && store.as_encoded_bytes().contains(&b'/')
    {
        arguments.insert(1, "mount".into());
    }
    arguments
}

fn warn(warning: impl Display) {
    // A command does not fail because nobody reads its warnings.
    let _ = writeln!(std::io::stderr(), "bookiefs: warning: {warning}");
}

/// Writes to stderr, and waits a second at most. A mount in the foreground has to exit even if nobody
/// reads its stderr any more: a service manager is waiting for that, and the process catches SIGTERM.
fn print_unless_stalled(message: String) {
    let (done, printed) = crossbeam_channel::bounded(1);
    threads::spawn("stderr", move || {
        let _ = done.send(std::io::stderr().write_all(message.as_bytes()));
    });
    let _ = printed.recv_timeout(Duration::from_secs(1));
}

fn exit_with_usage(error: &clap::Error) -> ! {
    // For these two, clap's code for bad usage means something else.
    let command = std::env::args_os().nth(1).unwrap_or_default();
    let code = match command.to_str() {
        Some("check") if error.use_stderr() => check::USAGE,
        Some("status") if error.use_stderr() => status::UNKNOWN,
        _ => error.exit(),
    };
    let _ = error.print();
    std::process::exit(code.into())
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}

fn find_mount(mountpoint: &Path) -> Result<mounts::Mount> {
    let mountpoint = daemon::resolve(mountpoint)?;
    mounts::at(&mountpoint)?
        .with_context(|| format!("{} is not a bookiefs mount point", text::path(&mountpoint)))
}

/// For a directory that a command makes if need be. Missing parents are not made, or it would land on the wrong disk
/// while its own is not mounted.
fn check_place_for_dir(dir: &Path) -> Result<()> {
    ensure!(
        dir.parent().is_some_and(Path::is_dir),
        "the directory above it does not exist; mount its disk, or make it"
    );
    ensure!(dir.is_dir() || !dir.exists(), "it is no directory; name a new or empty one");
    Ok(())
}

/// A worker refuses a request that it does not know with EINVAL.
fn explain_older_worker(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(nix::errno::Errno::EINVAL) => {
            anyhow::anyhow!("the mount is of an older version, so run `bookiefs restart`")
        }
        _ => error,
    }
}
