//! Random operations on a simulated disk, checked against a simple model, through crashes and faults.
//!
//! `BOOKIEFS_SEEDS=FROM..TO` picks the runs. One seed replays one run exactly.

mod operations;
mod oracle;
mod world;

use std::collections::BTreeSet;
use std::ops::Range;

use self::world::World;
use super::stream::protocol::Request;
use super::{Call, OpenMode, Write};
use crate::ids::{Ino, Time};
use crate::medium::sim::{Sim, SyncSite};

const STEPS: u32 = 1500;

fn seeds(default: Range<u64>) -> Range<u64> {
    let parse = |text: String| {
        text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?))
    };
    std::env::var("BOOKIEFS_SEEDS")
        .map_or(default, |text| parse(text).expect("BOOKIEFS_SEEDS looks like 0..100"))
}

/// Returns the world at its end, or the promise that was broken.
fn run(seed: u64, skipped_sync: Option<SyncSite>) -> Result<World, String> {
    let mut world = World::new(seed, skipped_sync)?;
    (0..STEPS).try_for_each(|step| world.step().map_err(|why| format!("seed {seed}, step {step}: {why}")))?;
    Ok(world)
}

fn tempt_stale_records(skipped_sync: Option<SyncSite>) -> Result<(), String> {
    // One of these lengths makes a record end on a sector.
    (0..40).try_for_each(|seed| {
        (440..500)
            .try_for_each(|len| World::new(seed * 1000 + len as u64, skipped_sync)?.tempt_a_stale_record(len))
    })
}

#[test]
fn the_remains_of_a_torn_tail_never_pass_for_new_records() {
    tempt_stale_records(None).unwrap();
}

/// A disk as a run leaves it.
pub fn used_disk() -> Sim {
    let sim = run(0, None).unwrap().sim;
    sim.disk().restart();
    sim
}

#[test]
fn no_crash_or_fault_breaks_a_promise() {
    let crashes: u64 = seeds(0..if std::env::var_os("BOOKIEFS_SOAK").is_some() { 2500 } else { 100 })
        .map(|seed| run(seed, None).unwrap_or_else(|why| panic!("{why}")).crashes)
        .sum();
    println!("{crashes} crashes, and no promise broken");
    assert!(crashes > 0);
}

#[test]
fn one_seed_replays_one_run() {
    let [first, second] = [(); 2].map(|()| run(1, None).unwrap().fingerprint());
    assert_eq!(first, second);
}

#[test]
fn taking_out_any_sync_is_caught() {
    let sites: BTreeSet<SyncSite> = (0..3)
        .flat_map(|seed| run(seed, None).unwrap().sim.disk().sync_sites.clone())
        .filter(|(file, _)| !file.contains("/model/"))
        .collect();
    assert!(sites.len() >= 12, "the runs reach too few syncs: {sites:?}");
    // A run that fails with every sync in place would prove nothing.
    let caught = |site: &SyncSite| {
        seeds(0..400)
            .find_map(|seed| run(seed, Some(*site)).err().filter(|_| run(seed, None).is_ok()))
            .or_else(|| tempt_stale_records(Some(*site)).err())
    };
    let missed: Vec<_> = sites
        .iter()
        .filter(|site| caught(site).inspect(|why| println!("without {site:?}: {why:.150}")).is_none())
        .collect();
    assert!(missed.is_empty(), "no run needs these syncs: {missed:?}");
}

#[test]
fn a_clock_that_steps_back_does_not_break_the_order_of_entries() {
    let world = World::new(0, None).unwrap();
    let at = |seconds: u64| Call::new(seconds, false, (0, 0, 0), Time::from_millis(seconds * 1000));
    let mode = OpenMode { read: true, write: true, truncate: false };
    let (attr, handle) = world.fs.create(&at(1), Ino::ROOT, b"f", 0o644, mode).unwrap();
    for seconds in [10, 30, 20, 40] {
        world
            .fs
            .write(&at(seconds), attr.ino, Write { handle, offset: None, drop_privileges: false }, b"x")
            .unwrap();
    }
    let find =
        |seconds| format!("{:?}", world.fs.stream(&at(50), handle, &Request::Find(at(seconds).now)).unwrap());
    assert_eq!([15, 25, 35].map(find), [1, 1, 3].map(|entry| format!("Found(EntryId({entry}))")));
}
