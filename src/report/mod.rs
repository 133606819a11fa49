//! The files of `/.bookie/`: which there are, who may read them, and what is in them.
//!
//! A report is made from copies, and a long one page by page, so no writer waits for it.

mod advice;
mod command;
mod control;
pub mod history;
mod metrics;
mod rules;
mod snapshot;
mod status;
mod tables;
mod writers;

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

pub use command::FAILED_COMMAND;
#[cfg(any(test, fuzzing))]
pub use command::parse as parse_control;
pub use snapshot::Snapshot;
pub use status::render as render_status;
pub use writers::{Row as WriterRow, Writers};

use self::advice::Advice;
use crate::catalog::{Body, Inode};
use crate::config::{Settings, Sources};
use crate::fs::{Attr, Call, Fs};
use crate::ids::{Ino, LedgerId, Time};

pub const DIR: Ino = Ino(3);
/// In seconds: a store that will be full within this time is filling.
const FILLING_SOON: u64 = 3600;

/// Each has its inode's number, which the kernel remembers across workers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum File {
    State = 4,
    Status,
    StatusJson,
    Disks,
    Metrics,
    Config,
    Ledgers,
    Events,
    Cursors,
    Control,
    Bookies,
    Usage,
    Writers,
    /// It is for `bookiefs backup`, and is not listed.
    Image,
}

impl File {
    /// In the order of a listing.
    const ALL: [File; 14] = [
        File::State,
        File::Status,
        File::StatusJson,
        File::Disks,
        File::Bookies,
        File::Metrics,
        File::Config,
        File::Ledgers,
        File::Events,
        File::Cursors,
        File::Usage,
        File::Writers,
        File::Control,
        File::Image,
    ];

    pub fn at(ino: Ino) -> Option<File> {
        File::ALL.into_iter().find(|file| file.ino() == ino)
    }

    pub fn ino(self) -> Ino {
        Ino(self as u64)
    }

    pub fn name(self) -> &'static str {
        match self {
            File::State => "state",
            File::Status => "status",
            File::StatusJson => "status.json",
            File::Disks => "disks",
            File::Bookies => "bookies",
            File::Metrics => "metrics",
            File::Config => "config",
            File::Ledgers => "ledgers",
            File::Events => "events",
            File::Cursors => "cursors",
            File::Usage => "usage",
            File::Writers => "writers.json",
            File::Control => "control",
            File::Image => "image",
        }
    }

    /// Those that name files, or act, are the mounting user's alone.
    fn mode(self) -> u16 {
        match self {
            File::Control => 0o600,
            File::Ledgers | File::Events | File::Cursors | File::Usage | File::Writers | File::Image => 0o400,
            _ => 0o444,
        }
    }
}

/// Whether `ino` is the reports' directory or one of its files.
pub fn owns(ino: Ino) -> bool {
    (DIR..Ino::FIRST_FREE).contains(&ino) || history::start_of(ino).is_some()
}

/// What the worker knows of the processes around it.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Supervision {
    /// Absent once the supervisor has died.
    pub supervisor_pid: Option<u32>,
    pub worker_deaths: u64,
    /// How many workers were killed because they hung.
    #[serde(default)]
    pub worker_hangs: u64,
    /// How many `restart`s have ended, well or not.
    pub restarts: u64,
    pub restart_error: Option<String>,
}

type SourcesHook = Box<dyn Fn(&Sources, &Settings) + Send + Sync>;

pub struct Reports {
    pub fs: Arc<Fs>,
    pub supervision: Mutex<Supervision>,
    advice: Advice,
    sources: Mutex<Sources>,
    /// Told of each change to the settings, so that the next worker starts with it.
    on_sources: SourcesHook,
    /// The medium has bookies to report on.
    has_bookies: bool,
    /// The mount point and the store.
    host_paths: [PathBuf; 2],
    started: Time,
}

impl Reports {
    pub fn new(
        fs: Arc<Fs>,
        supervision: Supervision,
        sources: Sources,
        host_paths: [PathBuf; 2],
        on_sources: impl Fn(&Sources, &Settings) + Send + Sync + 'static,
    ) -> Reports {
        Reports {
            has_bookies: fs.bookie.context.medium.cluster().is_some(),
            fs,
            supervision: Mutex::new(supervision),
            advice: Advice::default(),
            sources: Mutex::new(sources),
            on_sources: Box::new(on_sources),
            host_paths,
            started: Time::now(),
        }
    }

    /// The names that a listing shows, with their inodes.
    pub fn files(&self) -> impl Iterator<Item = (&'static str, Ino)> {
        let is_listed = |file: &File| *file != File::Image && (*file != File::Bookies || self.has_bookies);
        let rendered = File::ALL.into_iter().filter(is_listed);
        rendered.map(|file| (file.name(), file.ino())).chain([(history::NAME, self.history_ino())])
    }

    /// As in `/proc`, the files that are rendered have size 0 and are read until they end.
    pub fn attr(&self, ino: Ino) -> Option<Attr> {
        Some(match history::start_of(ino) {
            Some(start) => self.history_attr(ino, start),
            None if ino == DIR => self.bare_attr(ino, Body::Directory, 0o555),
            None => self.bare_attr(ino, Body::File(LedgerId(0)), File::at(ino)?.mode()),
        })
    }

    fn bare_attr(&self, ino: Ino, body: Body, mode: u16) -> Attr {
        let uid = nix::unistd::geteuid().as_raw();
        let gid = nix::unistd::getegid().as_raw();
        Attr::bare(ino, Inode::new(body, mode, uid, gid, self.started))
    }

    /// `retired/` is found by name but never listed, so that nothing that walks the tree meets it.
    pub fn lookup(&self, name: &[u8]) -> Option<Attr> {
        if name == b"retired" {
            return self.fs.attr(&Call::default(), Ino::RETIRED).ok();
        }
        let mut files = self.files().chain([(File::Image.name(), File::Image.ino())]);
        let (_, ino) = files.find(|(other, _)| other.as_bytes() == name)?;
        self.attr(ino)
    }

    /// Only an operator's `status` names files and processes.
    pub fn render(&self, file: File, is_for_operator: bool) -> crate::error::Result<Vec<u8>> {
        let bookie = &self.fs.bookie;
        let text = match file {
            File::Image => return self.fs.encode_image(),
            File::State => format!("{}\n", bookie.monitor.state().mode().word()),
            File::Status => status::render(&self.with_writers(is_for_operator), false),
            File::StatusJson => {
                serde_json::to_string_pretty(&self.with_writers(is_for_operator)).unwrap_or_default() + "\n"
            }
            File::Disks => tables::disks(&self.snapshot()),
            File::Bookies => tables::bookies(&self.snapshot()),
            File::Metrics => metrics::render(&self.snapshot(), &self.fs),
            File::Config => bookie.context.settings().to_toml(),
            File::Ledgers => tables::ledgers(bookie),
            File::Events => tables::events(&bookie.context.events),
            File::Cursors => tables::cursors(&self.fs),
            File::Usage => tables::usage(&self.fs),
            File::Writers => serde_json::to_string(&writers::take(&self.fs)).unwrap_or_default() + "\n",
            File::Control => command::HELP.into(),
        };
        Ok(text.into_bytes())
    }

    fn with_writers(&self, is_for_operator: bool) -> Snapshot {
        let mut snapshot = self.snapshot();
        let is_short = self.fs.bookie.monitor.space().is_short();
        if is_short || snapshot.seconds_to_full.is_some_and(|left| left < FILLING_SOON) {
            let heaviest = writers::name_the_heaviest(&self.fs, &self.host_paths[0]);
            if is_for_operator {
                snapshot.notes.extend(heaviest);
            } else if !heaviest.is_empty() {
                snapshot
                    .notes
                    .push("root can see here, and with `bookiefs top`, who is filling the store".into());
            }
        }
        snapshot
    }

    fn snapshot(&self) -> Snapshot {
        let supervision = self.supervision.lock().clone();
        let mut snapshot = Snapshot::take(&self.fs.bookie, supervision);
        snapshot.warnings.extend(self.advice.warnings(&self.fs, &self.fs.bookie.monitor.space()));
        snapshot.last_backup = self.fs.last_backup.time().map(|time| time.millis() / 1000);
        snapshot.notes = advice::notes(&self.fs);
        snapshot
            .warnings
            .extend(self.doubts().iter().filter(|doubt| !doubt.is_guess()).map(ToString::to_string));
        snapshot
    }
}
