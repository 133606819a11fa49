//! Backups of a world that goes on meanwhile, to a disk that fails, fills and loses power.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use anyhow::{Context, Result, anyhow};

use super::view::View;
use super::world::{self, World, new_table};
use super::{Verdict, seeds};
use crate::backup::{self, InPlaceOutcome, Source};
use crate::bookie::{ReadError, ReadPolicy};
use crate::config::Settings;
use crate::entry_log::{LogReader, segment_id};
use crate::fs::Image;
use crate::fs::stream::bulk::Fetched;
use crate::ids::{Ino, LedgerId, LogId};
use crate::medium::sim::{Fault, LARGE_DISK, Sim};
use crate::medium::{DirId, Medium};

pub struct LiveSource {
    pub world: RefCell<World>,
    /// What the oracle held at the last image.
    imaged: RefCell<View>,
    images: Cell<u32>,
    /// The world takes no steps while its blocks are read.
    pub is_paused: Cell<bool>,
}

impl LiveSource {
    pub fn new(seed: u64) -> Verdict<LiveSource> {
        Ok(LiveSource {
            world: RefCell::new(World::new(seed, None)?),
            imaged: RefCell::default(),
            images: Cell::new(0),
            is_paused: Cell::new(false),
        })
    }

    /// Takes steps, and ends with a disk that can be read and synced.
    pub fn go_on(&self, steps: u32) {
        let world = &mut *self.world.borrow_mut();
        for _ in 0..steps {
            world.step().unwrap();
        }
        world.sim.disk().next_fault = None;
        if world.fs.bookie.monitor.failure().is_some() {
            world.crash(super::crashes::Crash::Daemon).unwrap();
        }
    }
}

impl Source for LiveSource {
    fn image(&self) -> Result<Image> {
        let world = &mut *self.world.borrow_mut();
        world.sim.disk().size = LARGE_DISK;
        if !world.sync() {
            world.fs.bookie.checkpointer.checkpoint()?;
            assert!(world.sync());
        }
        self.imaged.replace(View::of_oracle(&world.oracle));
        self.images.set(self.images.get() + 1);
        Image::decode(&world.fs.encode_image()?).context("it does not decode")
    }

    fn fetch(
        &self,
        id: LedgerId,
        bytes: Range<u64>,
        visit: &mut dyn FnMut(Fetched) -> Result<()>,
    ) -> Result<bool> {
        let mut at = bytes.start;
        while at < bytes.end {
            let steps = if self.is_paused.get() { 0 } else { self.world.borrow_mut().rng.u32(..4) };
            self.go_on(steps);
            let bookie = self.world.borrow().fs.bookie.clone();
            let stored = bookie.reader.encoded_blocks(id, at..at + 1).pop();
            if let Some(block) = stored.filter(|_| bookie.catalog.ledger(id).is_some()) {
                visit(Fetched::Encoded { log: block.log, span: block.span, bytes: &block.bytes })?;
                at = block.span.end();
                continue;
            }
            let block = match bookie.reader.block_from(id, at, bytes.end, ReadPolicy::MayWait) {
                Err(ReadError::Deleted) => return Ok(false),
                block => block.map_err(|error| anyhow!("{error:?}"))?.context("it is a gap")?,
            };
            at = block.span.end();
            visit(Fetched::Whole((*block).clone()))?;
        }
        Ok(true)
    }

    fn open_log(&self, log: LogId, dir: DirId) -> Option<LogReader> {
        let world = &mut *self.world.borrow_mut();
        // The others are left to the worker, as if they had just been compacted.
        let is_there = world.rng.bool();
        Some(LogReader { log, file: world.sim.open(segment_id(log, dir)).ok().filter(|_| is_there)? })
    }

    fn copy_in_place_file(&self, _: Ino) -> Result<InPlaceOutcome> {
        Ok(InPlaceOutcome::Absent { has_old_copy: false })
    }
}

fn view_of(backup: &Sim, seed: u64) -> Verdict<View> {
    let mut settings = Settings::default();
    settings.read_only = true;
    let fs = world::open(backup, &tempfile::tempdir().unwrap(), &settings, new_table(), false)?;
    View::of_filesystem(&fs, &mut fastrand::Rng::with_seed(seed))
}

/// Returns how many backups ended well, and how many images they took in all.
fn back_up_again_and_again(seed: u64) -> Verdict<(u32, u32)> {
    let source = LiveSource::new(seed)?;
    let target = Sim::new(seed);
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut last: Option<View> = None;
    let mut ended_well = 0;
    for _ in 0..BACKUPS {
        source.go_on(rng.u32(..80));
        let fault = rng.choice([Fault::Death, Fault::DeathAtNames, Fault::Io, Fault::NoSpace]).unwrap();
        let has_fault = rng.bool();
        target.disk().next_fault = has_fault.then(|| (rng.u32(..24), fault));
        let outcome = backup::run(&source, source.image().unwrap(), &target, last.is_none(), &|_, _| {});
        if let Err(error) = &outcome
            && !has_fault
        {
            return Err(format!("{error:#}"));
        }
        target.disk().next_fault = None;
        if let Ok(summary) = &outcome {
            assert_eq!(summary.unreadable, []);
            assert_eq!(target.list().unwrap().len(), summary.catalog.logs().len() + 2, "debris is left");
            ended_well += 1;
        }
        target.disk().cut_power();
        if outcome.is_err() && last.is_none() {
            continue;
        }
        let found = view_of(&target, seed)?;
        let is_the_last = outcome.is_err() && last.as_ref() == Some(&found);
        if !is_the_last && found != *source.imaged.borrow() {
            return Err(found.unlike(&source.imaged.borrow()));
        }
        last = Some(found);
    }
    Ok((ended_well, source.images.get()))
}

const BACKUPS: u32 = 10;

#[test]
fn a_backup_is_of_one_instant_and_one_that_fails_leaves_the_last_whole() {
    let mut ended_well = 0;
    let mut further_rounds = 0;
    for seed in seeds(0..30) {
        let (backups, images) =
            back_up_again_and_again(seed).unwrap_or_else(|why| panic!("seed {seed}: {why}"));
        ended_well += backups;
        further_rounds += images - BACKUPS;
    }
    assert!(
        ended_well > 100 && further_rounds > 0,
        "the runs reach too little: {ended_well}, {further_rounds}"
    );
}
