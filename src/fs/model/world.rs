//! One run: the store, its disk, the oracle, and what happens when.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;

use super::Verdict;
use super::crashes::Crash;
use super::oracle::{self, Kind, Name, Node, Oracle};
use super::view::View;
use crate::bookie::{self, Bookie, Effort, Options};
use crate::catalog::Change;
use crate::clock::Clock;
use crate::config::{ConfigFile, Settings, Sources};
use crate::filter::FilterDir;
use crate::format::{Feature, Need, Tag};
use crate::fs::history::Attestation;
use crate::fs::{Call, Fs, HandleId, Table};
use crate::history::{Event, Receipt};
use crate::ids::{Ino, Time};
use crate::medium::sim::{LARGE_DISK, Sim, SyncSite};
use crate::medium::{InPlaceDir, Medium};
use crate::space::Access;
use crate::text::KIB;

/// Stands in for a feature of a later release.
pub const FEATURE: Feature =
    Feature { name: Cow::Borrowed("simulated"), tag: Tag { number: u16::MAX, need: Need::Ignorable } };
const MAX_OPEN: usize = 6;
/// The clock starts late enough to step back.
const FIRST_SECOND: u64 = 100_000;
const START: Time = Time(FIRST_SECOND as i64 * 1_000_000_000);

/// What the runs have to reach, or their passing would mean less than it seems to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Milestone {
    Crash,
    RefusalAtThreshold,
    RefusalOnFullDisk,
    RefusalBySwitch,
    AppendOnSmallDisk,
    DeletionOnFullDisk,
    RefusalByMinAge,
    OrphanRetiredByMinAge,
    ExpiryHeldByCursor,
    ExpiryOfHardLinks,
    ProtectionLifted,
    TimeStep,
    RollBeside,
    WriteCutByRoll,
    RecordFolded,
    HistoryTrimmed,
    ReceiptVerified,
    Upgrade,
}
pub const MILESTONES: usize = Milestone::Upgrade as usize + 1;

#[derive(Clone, Copy, Debug)]
pub struct OpenFile {
    pub id: HandleId,
    pub ino: Ino,
    pub next: u64,
    pub ledger: u64,
    pub fenced: bool,
    pub is_moved: bool,
}

pub struct World {
    pub rng: fastrand::Rng,
    pub sim: Sim,
    /// In-place files and filters are real files, here.
    pub store: TempDir,
    pub fs: Fs,
    pub settings: Settings,
    pub oracle: Oracle,
    /// Each state since the last one known to be durable. A power cut may go back to any of them.
    pub undoable: Vec<Oracle>,
    pub open: Vec<OpenFile>,
    /// The one that is under way, and the receipts of those that have ended.
    pub attestation: Option<Attestation>,
    pub receipts: Vec<Receipt>,
    pub used_inodes: BTreeSet<Ino>,
    /// Counts steps, and is the clock too, at one second each.
    pub tick: u64,
    /// How far the clock is behind, during one write.
    pub clock_error: Duration,
    pub tally: BTreeMap<Milestone, u64>,
}

fn parse(config: &str) -> Settings {
    let mut sources = Sources::default();
    sources.file = Some(ConfigFile::from_bytes("/model.toml".into(), config.as_bytes()).unwrap());
    sources.settings().unwrap()
}

fn settings(rng: &mut fastrand::Rng) -> Settings {
    let mut pick = |words: &[&'static str]| words[rng.usize(..words.len())];
    let file = format!(
        "on-truncate = '{}'
         on-delete = '{}'
         on-overwrite = '{}'
         compression = '{}'
         retired-max-age = '{}s'
         compaction-rate = 'none'
         min-free = 0
         [[rule]]
         path = '*'
         roll-size = '{}'
         [[rule]]
         path = '/{{{protected},{protected}/**}}'
         min-age = '{}s'
         [[rule]]
         path = '/[{}]'
         max-age = '{}s'
         [[rule]]
         path = '/[{}]'
         roll-to = 'beside'",
        pick(&["refuse", "retire", "retire"]),
        pick(&["delete", "delete", "retire"]),
        pick(&["refuse", "append"]),
        pick(&["zstd", "lz4", "none"]),
        oracle::RETIRED_MAX_AGE.as_secs(),
        pick(&["none", "40KiB"]),
        oracle::MIN_AGE.as_secs(),
        oracle::EXPIRING_NAMES.escape_ascii(),
        oracle::MAX_AGE.as_secs(),
        oracle::ROLLING_NAMES.escape_ascii(),
        protected = char::from(oracle::PROTECTED_NAME),
    );
    let mut settings = parse(&file);
    // These are far below what users may set, so that a short run fills and recycles everything many times.
    settings.journal_size = Some(144 * KIB);
    settings.entry_log_size = Some(32 * KIB);
    settings.write_cache = 96 * KIB;
    settings.read_cache = 64 * KIB;
    settings.history_max_size = rng.choice([None, None, Some(24 * KIB)]).unwrap();
    settings
}

pub fn new_table() -> Table {
    Table::map(&Table::create().unwrap()).unwrap()
}

pub fn open(sim: &Sim, store: &TempDir, settings: &Settings, table: Table, warm: bool) -> Verdict<Fs> {
    let kept = table.clone();
    let options = Options {
        settings: settings.clone(),
        filter_dir: Some(FilterDir::within(store.path())),
        warm,
        on_replayed: Some(Box::new(move |end| kept.void_receipts_from(end))),
        ..Options::default()
    };
    let bookie = Bookie::open(Arc::new(sim.clone()), options)
        .map_err(|error| format!("the store does not open: {error}"))?;
    let fs = Fs::new(Arc::new(bookie), table, Clock::unwatched(), InPlaceDir::of(store.path()).unwrap());
    fs.prepare(Time(0)).unwrap();
    fs.record_start(&Call::internal(START), Event::Mount { host: "sim".into(), mountpoint: "/".into() });
    Ok(fs)
}

impl World {
    pub fn new(seed: u64, skipped_sync: Option<SyncSite>) -> Verdict<World> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let sim = Sim::new(rng.u64(..));
        let settings = settings(&mut rng);
        sim.disk().skipped_sync = skipped_sync;
        bookie::create(&sim, &settings, Time(0)).map_err(|error| error.to_string())?;
        sim.disk().cut_power();
        let mut oracle = Oracle::default();
        oracle.nodes.insert(Ino::ROOT, Node { kind: Kind::Directory, ..Node::default() });
        let store = TempDir::new().unwrap();
        let fs = open(&sim, &store, &settings, new_table(), false)?;
        fs.bookie.upgrader.list_wanted();
        Ok(World {
            fs,
            rng,
            sim,
            store,
            settings,
            undoable: vec![oracle.clone()],
            oracle,
            open: Vec::new(),
            attestation: None,
            receipts: Vec::new(),
            used_inodes: BTreeSet::new(),
            tick: 0,
            clock_error: Duration::ZERO,
            tally: BTreeMap::new(),
        })
    }

    /// A world under `config`, in place of the rules that the oracle knows.
    pub fn with_config(seed: u64, config: &str) -> World {
        let mut world = World::new(seed, None).unwrap();
        let parsed = parse(config);
        world.settings.rules = parsed.rules;
        world.settings.policy = parsed.policy;
        world.settings.fair_share = parsed.fair_share;
        world.mount_again().unwrap();
        world
    }

    pub fn now(&self) -> Time {
        Time::from_millis((FIRST_SECOND + self.tick - self.clock_error.as_secs()) * 1000)
    }

    pub fn is_open(&self, ino: Ino) -> bool {
        self.open.iter().any(|file| file.ino == ino)
    }

    pub fn reach(&mut self, milestone: Milestone) {
        *self.tally.entry(milestone).or_default() += 1;
    }

    /// Notes that the oracle has taken one atomic step.
    pub fn remember(&mut self) {
        self.oracle.note_protection();
        self.undoable.push(self.oracle.clone());
    }

    /// Notes that no crash may go back beyond the present.
    pub fn forget_past(&mut self) {
        self.undoable = vec![self.oracle.clone()];
    }

    /// Returns whether it worked.
    pub fn sync(&mut self) -> bool {
        let is_synced = self.fs.bookie.committer.sync().is_ok();
        if is_synced {
            self.forget_past();
        }
        is_synced
    }

    pub fn step(&mut self) -> Verdict {
        let choice = self.rng.u32(..1000);
        self.take_step(choice)
    }

    /// As [`World::step`], with no fault, crash or full disk.
    pub fn step_without_faults(&mut self) -> Verdict {
        loop {
            let choice = self.rng.u32(..1000);
            if !matches!(choice, 155..197 | 247..252) {
                return self.take_step(choice);
            }
        }
    }

    fn take_step(&mut self, choice: u32) -> Verdict {
        self.tick += 1;
        let bookie = self.fs.bookie.clone();
        match choice {
            // These steps may fail, on a disk that is full or dead.
            0..60 => {
                let _ = self.sync();
            }
            60..110 => {
                let _ = bookie.checkpointer.checkpoint();
            }
            110..140 => {
                let effort = [Effort::Minor, Effort::Major, Effort::Thorough][self.rng.usize(..3)];
                let _ = bookie.compactor.collect(effort);
            }
            140..152 => self.expire()?,
            152..155 => {
                self.tick += oracle::MAX_AGE.as_secs();
                self.expire()?;
            }
            155..175 => self.arm_fault(40),
            175..181 => self.crash(Crash::Power)?,
            181..187 => self.crash(Crash::Worker)?,
            187..189 => self.close_and_cut_power()?,
            189..197 => self.resize_disks(),
            197..202 => self.compare()?,
            202..245 => bookie.checkpointer.begin_checkpoint(),
            245..247 => self.switch_read_only(true)?,
            247..252 => self.delete_during_a_failing_checkpoint()?,
            252..400 if self.oracle.read_only => self.switch_read_only(false)?,
            400..420 => self.work_on_history(),
            _ => self.operate()?,
        }
        self.restart_if_needed()
    }

    fn operate(&mut self) -> Verdict {
        let name = self.some_name();
        let other = self.some_name();
        let named = self.oracle.names.get(&name).copied();
        let file = named.filter(|ino| self.oracle.nodes[ino].kind == Kind::File);
        let handle = self.rng.choice(&self.open).copied();
        match (self.rng.u32(..113), handle, file) {
            (0, Some(handle), _) => self.seal_or_fence(handle.ino),
            (1..3, Some(handle), _) => self.read_entries(handle),
            (3, Some(handle), _) => self.write_with_the_clock_behind(handle),
            (4..50, Some(handle), _) => self.write(handle),
            (50..56, Some(handle), _) => self.close(handle),
            (56..59, Some(handle), _) => self.truncate(handle.ino),
            (59..62, Some(handle), _) => self.read(handle.ino),
            (62..66, Some(handle), _) => self.use_cursor(handle),
            (66..69, _, Some(ino)) => self.link(ino, other),
            (69..71, ..) => self.link_expiring_names(),
            (71..73, _, Some(ino)) => self.chmod(ino),
            (73, _, Some(ino)) => self.set_extension(ino),
            (74..81, ..) => self.rename(name, other),
            (81..94, ..) => self.remove(name),
            (94..97, ..) => self.make(name),
            (97, _, Some(ino)) => self.set_atime(ino),
            (98..100, _, Some(ino)) => self.unprotect(ino),
            _ if self.open.len() >= MAX_OPEN => Ok(()),
            (.., Some(ino)) => self.open(ino),
            _ => self.create(name),
        }
    }

    fn some_name(&mut self) -> Name {
        let dirs: Vec<Ino> =
            self.oracle.nodes.keys().copied().filter(|ino| self.oracle.is_dir(*ino)).take(3).collect();
        (self.rng.choice(dirs).unwrap(), self.rng.u8(b'a'..b'f'))
    }

    /// Another program fills the disks, or frees them.
    fn resize_disks(&mut self) {
        let used = self.sim.readings()[0].used;
        let sizes = [used, used + 60 * KIB, used + 200 * KIB, LARGE_DISK, LARGE_DISK, LARGE_DISK];
        self.sim.disk().size = self.rng.choice(sizes).unwrap();
        self.fs.bookie.monitor.measure();
    }

    pub fn switch_read_only(&mut self, on: bool) -> Verdict {
        let switch = |fs: &Fs, _: &_| {
            Ok(fs.bookie.committer.commit(Access::Control, 0, vec![Change::ReadOnly(on)], None)?)
        };
        if self.expect(Access::Control, None, switch)?.is_some() {
            self.oracle.read_only = on;
            self.remember();
        }
        Ok(())
    }

    pub fn compare(&mut self) -> Verdict {
        self.sim.disk().next_fault = None;
        let found = View::of_filesystem(&self.fs, &mut self.rng)?;
        let expected = View::of_oracle(&self.oracle);
        if found == expected { self.check_history() } else { Err(found.unlike(&expected)) }
    }

    pub fn fingerprint(&self) -> u32 {
        let bytes = |id| self.sim.open(id).and_then(|file| file.read(0, file.size()?)).unwrap_or_default();
        self.sim.disk().restart();
        self.sim.list().unwrap().into_iter().fold(0, |crc, id| crc32c::crc32c_append(crc, &bytes(id)))
    }
}
