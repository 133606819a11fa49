//! Quotas, rings and fair shares, through crashes.

use std::collections::BTreeMap;

use super::emptying::{ROOT, appending};
use super::world::World;
use super::{READ_WRITE, seeds};
use crate::catalog::Body;
use crate::fs::{Call, Error, Fs, HandleId, Limit, NewNode, Result};
use crate::ids::{Ino, Time};
use crate::space::Refusal;
use crate::text::KIB;

const OUTER: u64 = 60 * KIB;
const INNER: u64 = 24 * KIB;
const RING: u64 = 64 * KIB;

struct Tenants {
    world: World,
    dirs: Vec<Ino>,
    writers: Vec<HandleId>,
}

impl Tenants {
    /// Each of `dirs` is made in the first.
    fn new(seed: u64, config: &str, dirs: &[&str]) -> Tenants {
        let mut tenants =
            Tenants { world: World::with_config(seed, config), dirs: Vec::new(), writers: Vec::new() };
        for name in dirs {
            let parent = tenants.dirs.first().copied().unwrap_or(Ino::ROOT);
            let make = |fs: &Fs, call: &Call| {
                fs.make(call, parent, name.as_bytes(), NewNode::Other(Body::Directory), 0o755)
            };
            let dir = tenants.world.call_as(ROOT, make).unwrap().ino;
            tenants.dirs.push(dir);
        }
        tenants
    }

    /// The outcome, unless a quota has refused it, or the names do not allow it.
    #[track_caller]
    fn attempt<T>(&mut self, request: impl Fn(&Fs, &Call) -> Result<T>) -> Option<T> {
        match self.world.call_as(ROOT, request) {
            Ok(outcome) => Some(outcome),
            Err(Error::Limit(Limit::Quota { .. }) | Error::NotFound | Error::Exists) => None,
            Err(error) => panic!("{error}"),
        }
    }

    fn open(&mut self, dir: Ino, name: &[u8]) -> Option<HandleId> {
        match self.world.fs.bookie.catalog.lookup(dir, name) {
            Some(ino) => self.attempt(|fs, call| fs.open(call, ino, READ_WRITE)).map(|opened| opened.handle),
            None => self.attempt(|fs, call| fs.create(call, dir, name, 0o644, READ_WRITE)).map(|made| made.1),
        }
    }

    fn used(&self) -> BTreeMap<Vec<u8>, u64> {
        self.world.fs.groups().map(|group| (group.path.to_vec(), group.used)).collect()
    }

    fn some_name(&mut self) -> (Ino, [u8; 1]) {
        let dir = self.world.rng.choice([&self.dirs[..], &[Ino::ROOT]].concat()).unwrap();
        (dir, [self.world.rng.u8(b'f'..b'j')])
    }

    /// Returns whether a write was refused.
    fn step(&mut self) -> bool {
        let (dir, name) = self.some_name();
        let (other_dir, other) = self.some_name();
        let file =
            self.world.fs.bookie.catalog.lookup(dir, &name).filter(|ino| self.world.fs.ledger(*ino).is_ok());
        let writer = self.world.rng.choice(self.writers.clone());
        match (self.world.rng.u32(..60), file, writer) {
            (0..30, _, Some(writer)) => {
                let line = [vec![b'x'; self.world.rng.usize(..3000)], vec![b'\n']].concat();
                return self.attempt(|fs, call| fs.write(call, appending(writer), &line)).is_none();
            }
            (30..34, _, Some(writer)) => {
                self.writers.retain(|open| *open != writer);
                self.attempt(|fs, call| fs.release(call, writer));
            }
            (34..37, ..) => {
                self.attempt(|fs, call| fs.rename(call, (dir, &name), (other_dir, &other), true));
            }
            (37..39, Some(ino), _) => drop(self.attempt(|fs, call| fs.link(call, ino, other_dir, &other))),
            (39..43, ..) => drop(self.attempt(|fs, call| fs.remove(call, dir, &name, false))),
            (43, Some(ino), _) => drop(self.attempt(|fs, call| fs.retire(call, ino))),
            (44..46, ..) => {
                let retired = self.world.fs.bookie.catalog.children(Ino::RETIRED, 0).next();
                retired.map(|it| self.attempt(|fs, call| fs.remove(call, Ino::RETIRED, &it.name, false)));
            }
            (46, ..) => {
                let link = || NewNode::Other(Body::Symlink(vec![b't'; 900].into()));
                self.attempt(|fs, call| fs.make(call, dir, b"link", link(), 0o777));
            }
            (47, ..) => self.world.fs.bookie.checkpointer.checkpoint().unwrap(),
            (48, ..) => {
                let before = self.used();
                self.world.kill_worker();
                assert_eq!(self.used(), before, "a new worker counts otherwise");
            }
            (49, ..) if self.world.rng.u32(..4) == 0 => {
                self.world.fs.bookie.committer.sync().unwrap();
                self.world.mount_again().unwrap();
                self.writers.clear();
            }
            _ if self.writers.len() < 5
                && file.is_some() == self.world.fs.bookie.catalog.lookup(dir, &name).is_some() =>
            {
                let opened = self.open(dir, &name);
                self.writers.extend(opened);
            }
            _ => {}
        }
        false
    }

    /// The sizes of the files below `dir`, each once, as `ls -l` shows them.
    fn sizes_below(&self, dir: Ino) -> BTreeMap<Ino, u64> {
        let catalog = &self.world.fs.bookie.catalog;
        let mut sizes = BTreeMap::new();
        for child in catalog.children(dir, 0) {
            sizes.extend(self.sizes_below(child.ino));
            sizes.extend(catalog.ledger_of(child.ino).map(|(_, ledger)| (child.ino, ledger.size)));
        }
        sizes
    }
}

#[test]
fn nothing_carries_a_group_past_its_quota_and_a_new_worker_counts_the_same() {
    let config =
        format!("[[rule]]\npath = '/pods/'\nquota = {OUTER}\n[[rule]]\npath = 'pods/*/'\nquota = {INNER}");
    let mut refusals = 0;
    for seed in seeds(0..100) {
        let mut tenants = Tenants::new(seed, &config, &["pods", "a", "b", "c"]);
        for step in 0..600 {
            refusals += u32::from(tenants.step());
            for (dir, quota) in tenants.dirs.iter().zip([OUTER, INNER, INNER, INNER]) {
                let listed: u64 = tenants.sizes_below(*dir).values().sum();
                let path = [tenants.world.fs.bookie.catalog.path(*dir).unwrap(), b"/".into()].concat();
                let used = tenants.used()[&path];
                assert!(
                    listed <= used && used <= quota,
                    "seed {seed}, step {step}: {listed}, {used} of {quota}"
                );
            }
        }
    }
    assert!(refusals > 0, "no run has met a quota");
}

#[test]
fn a_ring_takes_every_line_and_keeps_the_newest_three_quarters() {
    let config = format!("[[rule]]\npath = 'ring/'\nquota = {RING}\nover-quota = 'drop-oldest'");
    for seed in seeds(0..20) {
        let mut tenants = Tenants::new(seed, &config, &["ring"]);
        let dir = tenants.dirs[0];
        let names = &b"abcdefghij"[..tenants.world.rng.usize(1..=10)];
        let writers: Vec<_> = names.iter().map(|name| tenants.open(dir, &[*name]).unwrap()).collect();
        // Each line's lineage, entry and length.
        let mut lines = Vec::new();
        for step in 0..1500 {
            let writer = tenants.world.rng.choice(&writers).copied().unwrap();
            let line = [vec![b'x'; tenants.world.rng.usize(10..400)], vec![b'\n']].concat();
            let fs = &tenants.world.fs;
            let (_, ledger) = fs.ledger(fs.table.handle(writer).unwrap().ino).unwrap();
            lines.push((ledger.file, ledger.next_entry, line.len() as u64));
            tenants.world.call_as(ROOT, |fs, call| fs.write(call, appending(writer), &line)).unwrap();
            if tenants.world.rng.u32(..200) == 0 {
                tenants.world.kill_worker();
            }

            let catalog = &tenants.world.fs.bookie.catalog;
            let kept: Vec<_> = catalog.ledgers().map(|(_, ledger)| ledger).collect();
            let is_kept = |(file, entry, _): &&(Ino, _, u64)| {
                kept.iter()
                    .any(|part| part.file == *file && (part.first_entry..part.next_entry).contains(entry))
            };
            let (count, bytes) = lines
                .iter()
                .rev()
                .take_while(is_kept)
                .fold((0, 0), |(count, sum), line| (count + 1, sum + line.2));
            assert!(count == lines.len() || bytes >= RING / 4 * 3, "seed {seed}, step {step}: {bytes} bytes");
            assert!(tenants.sizes_below(dir).values().sum::<u64>() <= RING, "seed {seed}, step {step}");
        }
    }
}

#[test]
fn a_flood_costs_a_quiet_log_no_line() {
    for seed in seeds(0..4) {
        let opens_new_files = seed % 2 == 1;
        let mut tenants = Tenants::new(seed, "fair-share = '10%'", &["logs"]);
        let dir = tenants.dirs[0];
        let quiet = tenants.open(dir, b"quiet").unwrap();
        let mut flood = tenants.open(dir, b"flood").unwrap();
        let start = tenants.world.now().millis() + 10_000;
        let world = &mut tenants.world;
        world.sim.disk().size = 4096 * KIB;
        world.fs.bookie.monitor.measure();

        let mut noise = vec![0; 16 * KIB as usize];
        let mut refusals = 0;
        for millisecond in 0..5000 {
            let now = Time::from_millis(start + millisecond);
            if opens_new_files && millisecond % 8 == 0 {
                let name = millisecond.to_string();
                let create = |fs: &Fs, call: &Call| fs.create(call, dir, name.as_bytes(), 0o644, READ_WRITE);
                flood = world.call_at(ROOT, now, create).map_or(flood, |made| made.1);
            }
            world.rng.fill(&mut noise);
            match world.call_at(ROOT, now, |fs, call| fs.write(call, appending(flood), &noise)) {
                Ok(()) => {}
                Err(Error::Refused(Refusal::Rationed)) => refusals += 1,
                Err(error) => panic!("seed {seed}, after {millisecond} ms: {error}"),
            }
            if millisecond % 100 == 0 {
                world.call_at(ROOT, now, |fs, call| fs.write(call, appending(quiet), &noise[..100])).unwrap();
            }
        }
        assert!(refusals > 3000, "seed {seed}: the flood was refused {refusals} times");
    }
}
