//! Random operations on a simulated disk, checked against a simple model, through crashes and faults.
//!
//! `BOOKIEFS_SEEDS=FROM..TO` picks the runs. One seed replays one run exactly.

mod backups;
mod crashes;
mod disks;
mod emptying;
mod files;
mod filters;
mod followers;
mod healing;
mod history;
mod in_place;
mod logs;
mod names;
mod oracle;
mod quotas;
mod refusals;
mod retention;
mod stale_sizes;
mod streams;
mod view;
mod world;
mod xattrs;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use self::world::World;
use super::stream::protocol::{Request, Response};
use super::{Call, Caller, OpenMode, Write};
use crate::ids::{EntryId, Ino, Time};
use crate::medium::sim::{Sim, SyncSite};

/// The error says which promise was broken.
type Verdict<T = ()> = Result<T, String>;

const STEPS: u32 = 1500;
const READ_WRITE: OpenMode = OpenMode { read: true, write: true, append: false, truncate: false };

fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("BOOKIEFS_SEEDS") else { return default };
    let (from, to) = text.split_once("..").expect("BOOKIEFS_SEEDS looks like 0..100");
    from.parse().unwrap()..to.parse().unwrap()
}

/// Returns the world at its end.
fn run(seed: u64, skipped_sync: Option<SyncSite>) -> Verdict<World> {
    let mut world = World::new(seed, skipped_sync)?;
    for step in 0..STEPS {
        world.step().map_err(|why| format!("seed {seed}, step {step}: {why}"))?;
    }
    Ok(world)
}

fn tempt_stale_records(skipped_sync: Option<SyncSite>) -> Verdict {
    for seed in 0..40 {
        // One of these lengths makes a record end on a sector.
        for len in 440..500 {
            World::new(seed * 1000 + len as u64, skipped_sync)?.tempt_a_stale_record(len)?;
        }
    }
    Ok(())
}

/// A disk as a run leaves it.
pub fn used_disk() -> Sim {
    let sim = run(0, None).unwrap().sim;
    sim.disk().restart();
    sim
}

#[test]
fn the_remains_of_a_torn_tail_never_pass_for_new_records() {
    tempt_stale_records(None).unwrap();
}

#[test]
fn no_crash_or_fault_breaks_a_promise() {
    let runs = if std::env::var_os("BOOKIEFS_SOAK").is_some() { 2500 } else { 100 };
    let mut tally = BTreeMap::new();
    for seed in seeds(0..runs) {
        for (milestone, count) in run(seed, None).unwrap_or_else(|why| panic!("{why}")).tally {
            *tally.entry(milestone).or_insert(0) += count;
        }
    }
    println!("no promise broken in {tally:?}");
    if std::env::var_os("BOOKIEFS_SEEDS").is_none() {
        assert_eq!(tally.len(), world::MILESTONES, "the runs no longer reach all that they are meant to");
    }
}

#[test]
fn from_any_state_root_can_delete_everything_and_then_write() {
    let runs = if std::env::var_os("BOOKIEFS_SOAK").is_some() { 2500 } else { 80 };
    for seed in seeds(0..runs) {
        let mut world = World::new(seed, None).unwrap();
        for _ in 0..world.rng.u32(..STEPS / 2) {
            world.step().unwrap();
        }
        world.fill_and_empty().unwrap_or_else(|why| panic!("seed {seed}: {why}"));
    }
}

#[test]
fn one_seed_replays_one_run() {
    assert_eq!(run(1, None).unwrap().fingerprint(), run(1, None).unwrap().fingerprint());
}

#[test]
#[ignore = "repeats the simulation for each sync; run by tests/run.sh --soak"]
fn taking_out_any_sync_is_caught() {
    let mut sites = BTreeSet::new();
    for seed in 0..3 {
        sites.append(&mut run(seed, None).unwrap().sim.disk().sync_sites);
    }
    sites.retain(|(file, _)| !file.contains("/model/"));
    assert!(sites.len() >= 12, "the runs reach too few syncs: {sites:?}");

    let mut missed = Vec::new();
    for site in sites {
        // A run that fails with every sync in place would prove nothing.
        let fails_only_without = |seed| run(seed, Some(site)).err().filter(|_| run(seed, None).is_ok());
        match seeds(0..400).find_map(fails_only_without).or_else(|| tempt_stale_records(Some(site)).err()) {
            Some(why) => println!("without {site:?}: {why:.150}"),
            None => missed.push(site),
        }
    }
    assert!(missed.is_empty(), "no run needs these syncs: {missed:?}");
}

#[test]
fn a_clock_that_steps_back_does_not_break_the_order_of_entries() {
    let fs = World::new(0, None).unwrap().fs;
    let at = |seconds: u64| Call::new(seconds, false, Caller::default(), Time::from_millis(seconds * 1000));
    let (_, handle) = fs.create(&at(1), Ino::ROOT, b"f", 0o644, READ_WRITE).unwrap();
    for seconds in [10, 30, 20, 40] {
        fs.write(&at(seconds), Write { handle, offset: 0, appends: true, drop_privileges: false }, b"x")
            .unwrap();
    }
    let find = |seconds| match fs.stream(&at(50), handle, &Request::Find(at(seconds).now)) {
        Ok(Response::Found(entry)) => entry,
        other => panic!("{other:?}"),
    };
    assert_eq!([15, 25, 35].map(find), [1, 1, 3].map(EntryId));
}
