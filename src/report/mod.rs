//! The files of `/.bookie/`: which there are, who may read them, and what is in them.

mod control;
mod metrics;
mod snapshot;
mod status;
mod tables;

use std::sync::Arc;

use parking_lot::Mutex;

#[cfg(any(test, fuzzing))]
pub use control::parse as parse_control;
pub use snapshot::Snapshot;
pub use status::render as render_status;

use crate::catalog::{Body, Inode};
use crate::config::Sources;
use crate::fs::{Attr, Fs};
use crate::ids::{Ino, LedgerId, Time};

pub const DIR: Ino = Ino(3);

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
}

impl File {
    /// Each with its name and mode. Those that name files, or act, are the mounting user's alone.
    const ALL: &[(File, &str, u16)] = &[
        (File::State, "state", 0o444),
        (File::Status, "status", 0o444),
        (File::StatusJson, "status.json", 0o444),
        (File::Disks, "disks", 0o444),
        (File::Bookies, "bookies", 0o444),
        (File::Metrics, "metrics", 0o444),
        (File::Config, "config", 0o444),
        (File::Ledgers, "ledgers", 0o400),
        (File::Events, "events", 0o400),
        (File::Cursors, "cursors", 0o400),
        (File::Control, "control", 0o600),
    ];

    pub fn at(ino: Ino) -> Option<File> {
        File::ALL.iter().map(|(file, ..)| *file).find(|file| file.ino() == ino)
    }

    pub fn ino(self) -> Ino {
        Ino(self as u64)
    }
}

/// Whether `ino` is the reports' directory or one of its files.
pub fn owns(ino: Ino) -> bool {
    (DIR..Ino::FIRST_FREE).contains(&ino)
}

/// What the worker knows of the processes around it.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Supervision {
    /// Absent once the supervisor has died.
    pub supervisor_pid: Option<u32>,
    pub worker_deaths: u64,
    /// How many `restart`s have ended, well or not.
    pub restarts: u64,
    pub restart_error: Option<String>,
}

pub struct Reports {
    pub fs: Arc<Fs>,
    pub supervision: Mutex<Supervision>,
    sources: Mutex<Sources>,
    /// Told of each change to the settings, so that the next worker starts with it.
    on_sources: Box<dyn Fn(&Sources) + Send + Sync>,
    started: Time,
}

impl Reports {
    pub fn new(
        fs: Arc<Fs>,
        supervision: Supervision,
        sources: Sources,
        on_sources: impl Fn(&Sources) + Send + Sync + 'static,
    ) -> Reports {
        let (supervision, sources) = (Mutex::new(supervision), Mutex::new(sources));
        Reports { fs, supervision, sources, on_sources: Box::new(on_sources), started: Time::now() }
    }

    /// Each with its name and mode. Only a volume has `bookies`.
    pub fn files(&self) -> impl Iterator<Item = (File, &'static str, u16)> + use<> {
        let on_cluster = self.fs.bookie.settings().cluster.is_some();
        File::ALL.iter().copied().filter(move |(file, ..)| on_cluster || *file != File::Bookies)
    }

    /// As in `/proc`, the files have size 0 and are read until they end.
    pub fn attr(&self, ino: Ino) -> Option<Attr> {
        let (body, mode) = match File::ALL.iter().find(|(file, ..)| file.ino() == ino) {
            Some((.., mode)) => (Body::File(LedgerId(0)), *mode),
            None => (Some(Body::Directory).filter(|_| ino == DIR)?, 0o555),
        };
        let (uid, gid) = (nix::unistd::geteuid().as_raw(), nix::unistd::getegid().as_raw());
        Some(Attr::bare(ino, Inode::new(body, mode, uid, gid, self.started)))
    }

    /// `retired/` is found by name but never listed, so that nothing that walks the tree meets it.
    pub fn lookup(&self, name: &[u8]) -> Option<Attr> {
        match self.files().find(|(_, known, _)| known.as_bytes() == name) {
            Some((file, ..)) => self.attr(file.ino()),
            None => self.fs.attr(Ino::RETIRED).ok().filter(|_| name == b"retired"),
        }
    }

    pub fn render(&self, file: File) -> String {
        let bookie = &self.fs.bookie;
        let snapshot = || Snapshot::take(bookie, self.supervision.lock().clone());
        match file {
            File::State => format!("{}\n", bookie.begin().space().state().word()),
            File::Status => status::render(&snapshot(), false),
            File::StatusJson => serde_json::to_string_pretty(&snapshot()).unwrap_or_default() + "\n",
            File::Disks => tables::disks(&snapshot()),
            File::Bookies => tables::bookies(&snapshot()),
            File::Metrics => metrics::render(&snapshot(), &self.fs),
            File::Config => bookie.settings().to_toml(),
            File::Ledgers => tables::ledgers(bookie),
            File::Events => tables::events(&bookie.events),
            File::Cursors => tables::cursors(bookie),
            File::Control => control::HELP.into(),
        }
    }
}
