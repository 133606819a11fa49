//! Filters are made, damaged and outlived by their blocks, through crashes and compactions, and hide no line.

use std::ops::Range;

use super::emptying::{ROOT, appending};
use super::world::World;
use super::{READ_WRITE, seeds};
use crate::bookie::{Effort, Round};
use crate::catalog::Body;
use crate::filter::terms;
use crate::fs::stream::protocol::{PathQuestion, PathRequest, Plan, Response};
use crate::fs::{Call, HandleId};
use crate::ids::{Ino, LedgerId};

const NAMES: [&[u8]; 3] = [b"a", b"b", b"c"];

struct Log {
    ledger: LedgerId,
    writer: HandleId,
    /// All that has been written, and then what is still to be.
    text: Vec<u8>,
    written: usize,
}

struct Run {
    world: World,
    logs: Vec<Log>,
    bytes_asked_about: u64,
    bytes_planned: u64,
}

impl Run {
    fn open(&mut self, name: &'static [u8]) -> Log {
        let world = &mut self.world;
        let (ino, writer) = match world.fs.bookie.catalog.lookup(Ino::ROOT, name) {
            Some(ino) => {
                (ino, world.call_as(ROOT, |fs, call| fs.open(call, ino, READ_WRITE)).unwrap().handle)
            }
            None => {
                let made =
                    world.call_as(ROOT, |fs, call| fs.create(call, Ino::ROOT, name, 0o644, READ_WRITE));
                (world.fs.bookie.catalog.lookup(Ino::ROOT, name).unwrap(), made.unwrap().1)
            }
        };
        let catalog = &world.fs.bookie.catalog;
        let Body::File(ledger) = catalog.inode(ino).unwrap().body else { panic!() };
        Log { ledger, writer, text: Vec::new(), written: catalog.ledger(ledger).unwrap().size as usize }
    }

    /// Writes begin and end anywhere in a line.
    fn write(&mut self, index: usize) {
        let log = &mut self.logs[index];
        let end = log.written + self.world.rng.usize(1..6000);
        while log.text.len() < end {
            let words: Vec<_> = (0..self.world.rng.usize(1..4))
                .map(|_| format!("{:032x}", self.world.rng.u128(..)))
                .collect();
            log.text.extend((words.join(" ") + "\n").bytes());
        }
        let write = appending(log.writer);
        self.world.call_as(ROOT, |fs, call| fs.write(call, write, &log.text[log.written..end])).unwrap();
        log.written = end;
    }

    /// What was not synced may be lost, and other lines then take its offsets.
    fn cut_power(&mut self) {
        self.world.sim.disk().cut_power();
        self.world.mount_again().unwrap();
        for (index, name) in NAMES.into_iter().enumerate() {
            let reopened = self.open(name);
            let mut text = std::mem::take(&mut self.logs[index].text);
            text.truncate(reopened.written);
            self.logs[index] = Log { text, ..reopened };
        }
    }

    fn replace(&mut self, index: usize) {
        self.world.fs.release(&Call::default(), self.logs[index].writer).unwrap();
        self.world.call_as(ROOT, |fs, call| fs.remove(call, Ino::ROOT, NAMES[index], false)).unwrap();
        self.logs[index] = self.open(NAMES[index]);
        self.world.fs.bookie.committer.sync().unwrap();
    }

    fn damage_filters(&mut self) {
        let mut files: Vec<_> = self
            .world
            .store
            .path()
            .join("filters")
            .read_dir()
            .into_iter()
            .flatten()
            .map(|it| it.unwrap().path())
            .collect();
        files.sort();
        let rng = &mut self.world.rng;
        let (Some(path), Some(other)) = (rng.choice(&files), rng.choice(&files)) else { return };
        let mut bytes = std::fs::read(path).unwrap();
        let at = rng.usize(..=bytes.len());
        match rng.u32(..3) {
            0 => bytes.truncate(at),
            1 => bytes.iter_mut().skip(at).take(40).for_each(|byte| *byte = 0),
            _ => bytes = std::fs::read(other).unwrap(),
        }
        std::fs::write(path, bytes).unwrap();
    }

    fn plan(&mut self, index: usize, word: &[u8]) -> Vec<Range<u64>> {
        let Log { ledger, written, .. } = self.logs[index];
        let sieve = vec![vec![terms::hash(word)]];
        let mut plan = Plan { ledger, bytes: 0..written as u64, piece_size: 20_000, sieve, context: 0 };
        let mut all = Vec::new();
        while !plan.bytes.is_empty() {
            let request = PathRequest { path: Vec::new(), question: PathQuestion::Plan(plan.clone()) };
            let response = self.world.call_as(ROOT, |fs, call| fs.stream_by_name(call, Ino::ROOT, &request));
            let Ok(Response::Pieces { pieces, reached }) = response else { panic!("{response:?}") };
            all.extend(pieces);
            plan.bytes.start = reached;
        }
        all
    }

    /// Looks for a word of some line, which then has to be planned whole.
    fn search(&mut self, index: usize) {
        let log = &self.logs[index];
        let mut lines = log.text[..log.written].split_inclusive(|byte| *byte == b'\n');
        let skipped = self.world.rng.usize(..=lines.clone().count());
        let start: usize = lines.by_ref().take(skipped).map(<[u8]>::len).sum();
        let Some(line) = lines.next().map(<[u8]>::to_vec) else { return };
        let words: Vec<_> = line.split(u8::is_ascii_whitespace).filter(|word| word.len() >= 32).collect();
        let Some(word) = self.world.rng.choice(words) else { return };
        let pieces = self.plan(index, word);
        let is_planned = |offset| pieces.iter().any(|piece| piece.contains(&(offset as u64)));
        assert!((start..start + line.len()).all(is_planned), "the line at {start} is not in {pieces:?}");
        assert!(pieces.is_sorted_by(|one, next| one.end <= next.start), "{pieces:?}");
        self.bytes_asked_about += self.logs[index].written as u64;
        self.bytes_planned += pieces.iter().map(|piece| piece.end - piece.start).sum::<u64>();
    }

    fn step(&mut self) {
        let index = self.world.rng.usize(..NAMES.len());
        let bookie = self.world.fs.bookie.clone();
        match self.world.rng.u32(..100) {
            0..6 => bookie.checkpointer.checkpoint().unwrap(),
            6..8 => drop(bookie.compactor.collect(Effort::Thorough).unwrap()),
            8..12 => bookie.filters.maintain(Round::Routine),
            12..16 => bookie.filters.maintain(Round::Thorough),
            16..18 => self.cut_power(),
            18 => self.replace(index),
            19..21 => self.damage_filters(),
            21..60 => self.write(index),
            _ => self.search(index),
        }
    }
}

#[test]
fn a_filter_never_hides_a_line() {
    let (mut asked_about, mut planned) = (0, 0);
    for seed in seeds(0..12) {
        let mut run = Run {
            world: World::with_config(seed, ""),
            logs: Vec::new(),
            bytes_asked_about: 0,
            bytes_planned: 0,
        };
        run.logs = NAMES.map(|name| run.open(name)).into();
        run.world.fs.bookie.committer.sync().unwrap();
        for _ in 0..800 {
            run.step();
        }
        asked_about += run.bytes_asked_about;
        planned += run.bytes_planned;
    }
    assert!(planned < asked_about * 4 / 5, "the filters rule out too little to have been tested");
}
