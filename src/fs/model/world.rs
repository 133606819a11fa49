//! One run: the store, its disk, the oracle, and what goes wrong when.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::oracle::{self, Node, Oracle};
use crate::bookie::{self, Bookie, Effort, Options};
use crate::config::{ConfigFile, Settings, Sources};
use crate::fs::{Call, Error, Fs, HandleId, OpenMode, Result, Table, Write};
use crate::ids::{Ino, Time};
use crate::medium::Medium;
use crate::medium::sim::{Disk, Fault, Sim, SyncSite};
use crate::text::KIB;

pub type Verdict<T = ()> = std::result::Result<T, String>;

pub const ROLL_SIZE: u64 = 40 * KIB;
pub const RETIRED_MAX_AGE: Duration = Duration::from_secs(100);

#[derive(Clone, Copy, Debug)]
pub struct OpenFile {
    pub id: HandleId,
    pub ino: Ino,
    pub next: u64,
    pub ledger: u64,
    pub fenced: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Crash {
    /// The handles survive, and so must everything that returned.
    Worker,
    /// A new mount on the same boot.
    Daemon,
    Power,
}

pub struct World {
    pub rng: fastrand::Rng,
    pub sim: Sim,
    pub fs: Fs,
    pub settings: Settings,
    table: Table,
    pub oracle: Oracle,
    /// Each state since the last one known to be durable. A power cut may go back to any of them.
    history: Vec<Oracle>,
    pub open: Vec<OpenFile>,
    pub used_inodes: BTreeSet<Ino>,
    /// Counts requests, and is the clock too, at one second each.
    pub tick: u64,
    pub crashes: u64,
}

fn settings(rng: &mut fastrand::Rng) -> Settings {
    let mut pick = |words: &[&'static str]| words[rng.usize(..words.len())];
    let file = format!(
        "on-truncate = '{}'\non-delete = '{}'\non-overwrite = '{}'\ncompression = '{}'\n\
         retired-max-age = '{}s'\ncompaction-rate = 'none'\nmin-free = 0\n[[rule]]\npath = '*'\nroll-size = '{}'",
        pick(&["refuse", "retire", "retire"]),
        pick(&["delete", "delete", "retire"]),
        pick(&["refuse", "append"]),
        pick(&["zstd", "lz4", "none"]),
        RETIRED_MAX_AGE.as_secs(),
        pick(&["none", "40KiB"]),
    );
    let mut sources = Sources::default();
    sources.file = Some(ConfigFile::from_bytes("/model.toml".into(), file.as_bytes()).unwrap());
    let mut settings = sources.settings().unwrap();
    // Far below what users may set, so that a short run fills and recycles everything many times.
    (settings.journal_size, settings.entry_log_size) = (Some(144 * KIB), Some(32 * KIB));
    (settings.write_cache, settings.read_cache) = (96 * KIB, 64 * KIB);
    settings
}

fn new_table() -> Table {
    Table::map(&Table::create().unwrap()).unwrap()
}

fn open(sim: &Sim, settings: &Settings, table: &Table, warm: bool) -> crate::error::Result<Fs> {
    let kept = table.clone();
    let bookie = Bookie::open(
        Arc::new(sim.clone()),
        Options {
            settings: settings.clone(),
            warm,
            on_replayed: Some(Box::new(move |end| kept.void_receipts_from(end))),
            ..Options::default()
        },
    )?;
    Ok(Fs::new(Arc::new(bookie), table.clone()))
}

impl World {
    pub fn new(seed: u64, skipped_sync: Option<SyncSite>) -> Verdict<World> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (sim, settings, table) = (Sim::new(rng.u64(..)), settings(&mut rng), new_table());
        sim.disk().skipped_sync = skipped_sync;
        bookie::format(&sim, &settings, Time(0)).map_err(|error| error.to_string())?;
        sim.disk().cut_power();
        let fs = open(&sim, &settings, &table, false).map_err(|error| error.to_string())?;
        let mut oracle = Oracle::default();
        oracle.nodes.insert(Ino::ROOT, Node { is_dir: true, ..Node::default() });
        let (history, open, used_inodes) = (vec![oracle.clone()], Vec::new(), BTreeSet::new());
        Ok(World { rng, sim, fs, settings, table, oracle, history, open, used_inodes, tick: 0, crashes: 0 })
    }

    pub fn now(&self) -> Time {
        Time::from_millis(self.tick * 1000)
    }

    /// Notes that the oracle has taken one atomic step.
    pub fn remember(&mut self) {
        self.history.push(self.oracle.clone());
    }

    pub fn step(&mut self) -> Verdict {
        self.tick += 1;
        let bookie = self.fs.bookie.clone();
        match self.rng.u32(..1000) {
            0..60 if bookie.sync().is_ok() => self.history = vec![self.oracle.clone()],
            0..60 => {}
            60..110 => _ = bookie.checkpoint(),
            110..140 => {
                _ = bookie.collect([Effort::Minor, Effort::Major, Effort::Thorough][self.rng.usize(..3)])
            }
            140..150 => self.expire()?,
            150..170 => self.arm_fault(40),
            170..176 => self.crash(Crash::Power)?,
            176..182 => self.crash(Crash::Worker)?,
            182..184 if bookie.close(self.rng.bool()).is_ok() => {
                self.history = vec![self.oracle.clone()];
                self.crash(Crash::Power)?;
            }
            182..184 => self.crash(Crash::Daemon)?,
            // Another program fills the disks, or frees them.
            184..190 => {
                let used = self.sim.readings()[0].used;
                self.sim.disk().size =
                    [used, used + 60 * KIB, 1 << 30, 1 << 30, 1 << 30][self.rng.usize(..5)];
                bookie.measure();
            }
            190..195 => self.compare()?,
            195..240 => bookie.begin_checkpoint(),
            _ => self.operate()?,
        }
        let dead = self.sim.disk().dead;
        let failed = self.fs.bookie.begin().space().flags.failure.clone();
        match failed {
            _ if dead => {
                let kind = [Crash::Worker, Crash::Daemon, Crash::Power, Crash::Power][self.rng.usize(..4)];
                self.crash(kind)
            }
            Some(failure) if !self.sim.disk().struck => {
                Err(format!("the store failed with no fault: {failure}"))
            }
            Some(_) if self.rng.u32(..4) == 0 => self.crash(Crash::Daemon),
            _ => Ok(()),
        }
    }

    fn arm_fault(&mut self, within: u32) {
        let fault =
            [Fault::Death, Fault::Death, Fault::DeathAtNames, Fault::Io, Fault::NoSpace][self.rng.usize(..5)];
        self.sim.disk().next_fault = Some((self.rng.u32(..within), fault));
    }

    /// Makes a call as the kernel would. `None` if the store refused it for lack of space or after a
    /// fault. Now and then the worker dies before it answers, and the call is sent again.
    pub fn call<T>(&mut self, request: impl Fn(&Fs, &Call) -> Result<T>) -> Verdict<Option<Result<T>>> {
        let mut call = Call::new(self.tick * 2, false, (0, 0, 0), self.now());
        let mut outcome = self.patiently(&call, &request);
        let healthy = Some(self.sim.disk()).is_some_and(|disk| !disk.struck && disk.size == 1 << 30);
        if outcome.is_ok() && healthy && self.rng.u32(..150) == 0 {
            self.crashes += 1;
            self.sim.disk().restart();
            self.fs =
                open(&self.sim, &self.settings, &self.table, true).map_err(|error| error.to_string())?;
            call = Call::new(call.request, true, (0, 0, 0), call.now);
            outcome = self.patiently(&call, &request);
        }
        self.fs.answered(&call);
        let excused = Some(self.sim.disk()).is_some_and(|disk| disk.struck || disk.size < 1 << 30);
        match outcome {
            Err(Error::Refused(_) | Error::Wait(_) | Error::Io) if excused => Ok(None),
            outcome => Ok(Some(outcome)),
        }
    }

    /// Does the background threads' work whenever the call would wait for it.
    fn patiently<T>(&self, call: &Call, request: &impl Fn(&Fs, &Call) -> Result<T>) -> Result<T> {
        for _ in 0..3 {
            match request(&self.fs, call) {
                Err(Error::Wait(_) | Error::Refused(_)) => {
                    _ = (self.fs.bookie.sync(), self.fs.bookie.checkpoint())
                }
                outcome => return outcome,
            }
        }
        request(&self.fs, call)
    }

    fn compare(&mut self) -> Verdict {
        self.sim.disk().next_fault = None;
        let (found, expected) = (oracle::view(&self.fs, &mut self.rng)?, self.oracle.view());
        if found == expected { Ok(()) } else { Err(found.unlike(&expected)) }
    }

    fn crash(&mut self, mut kind: Crash) -> Verdict {
        self.crashes += 1;
        let mut may_go_back = false;
        self.fs = loop {
            // After an I/O error a new worker only reads, which is tested on a real mount.
            if kind == Crash::Worker && self.sim.disk().io_failed {
                kind = Crash::Daemon;
            }
            may_go_back |= kind == Crash::Power || self.sim.disk().io_failed;
            if kind == Crash::Power {
                self.sim.disk().cut_power()
            } else {
                self.sim.disk().restart()
            }
            if kind != Crash::Worker {
                (self.table, self.open) = (new_table(), Vec::new());
            }
            if self.rng.u32(..3) == 0 {
                self.arm_fault(60);
            }
            // A smaller cache than the journal holds makes replay leave entries in the journal.
            self.settings.write_cache = [8, 96, 96][self.rng.usize(..3)] * KIB;
            let opened = open(&self.sim, &self.settings, &self.table, kind == Crash::Worker);
            self.sim.disk().next_fault = None;
            match opened {
                _ if self.sim.disk().struck => self.crashes += 1,
                Ok(fs) => break fs,
                Err(error) => return Err(format!("the store does not open: {error}")),
            }
            kind = if self.rng.bool() { Crash::Power } else { kind };
        };
        self.sim.disk().io_failed = false;
        let found = oracle::view(&self.fs, &mut self.rng)?;
        let possible = if may_go_back { &self.history[..] } else { std::slice::from_ref(&self.oracle) };
        let state = possible.iter().rfind(|state| state.view() == found);
        self.oracle = state
            .ok_or_else(|| {
                format!(
                    "this never existed, or is older than the last sync: {}",
                    found.unlike(&self.oracle.view())
                )
            })?
            .clone();
        // What recovery shows must be durable from now on.
        self.history = vec![self.oracle.clone()];
        self.forget_orphans();
        let _ = self.fs.reap_orphans(self.now());
        Ok(())
    }

    pub fn forget_orphans(&mut self) {
        let (names, open) = (&self.oracle.names, &self.open);
        let reachable = |ino: &Ino| {
            *ino == Ino::ROOT
                || names.values().any(|named| named == ino)
                || open.iter().any(|file| file.ino == *ino)
        };
        self.oracle.nodes.retain(|ino, node| node.retired || reachable(ino));
    }

    /// A power cut keeps a later record and loses an earlier one. The next run then writes a record
    /// that ends just where the survivor starts, which chance alone would hardly ever arrange.
    pub fn tempt_a_stale_record(&mut self, len: usize) -> Verdict {
        let (call, mode) = (Call::default(), OpenMode { read: true, write: true, truncate: false });
        let fail = |error: Error| error.to_string();
        self.fs.bookie.sync().map_err(|error| error.to_string())?;
        let ino =
            self.fs.create(&call, Ino::ROOT, len.to_string().as_bytes(), 0o644, mode).map_err(fail)?.0.ino;
        self.fs.bookie.sync().map_err(|error| error.to_string())?;
        let mut append_after = |restart: fn(&mut Disk), lens: &[usize]| {
            restart(&mut self.sim.disk());
            self.fs =
                open(&self.sim, &self.settings, &new_table(), false).map_err(|error| error.to_string())?;
            let before = self.fs.attr(ino).map_err(fail)?.size;
            let write = Write {
                handle: self.fs.open(&call, ino, mode).map_err(fail)?.handle,
                offset: None,
                drop_privileges: false,
            };
            lens.iter()
                .try_for_each(|len| self.fs.write(&call, ino, write, &vec![1; *len]).map(drop))
                .map_err(fail)?;
            Ok::<_, String>(before)
        };
        append_after(Disk::restart, &[len, 9])?;
        let kept = append_after(Disk::cut_power, &[len])?;
        match append_after(Disk::restart, &[])? {
            size if size == kept + len as u64 => Ok(()),
            _ => Err("an entry that a power cut took has come back".into()),
        }
    }

    pub fn fingerprint(&self) -> u32 {
        let bytes = |id| self.sim.open(id).and_then(|file| file.read(0, file.size()?)).unwrap_or_default();
        self.sim.disk().restart();
        self.sim.list().unwrap().into_iter().fold(0, |crc, id| crc32c::crc32c_append(crc, &bytes(id)))
    }
}
