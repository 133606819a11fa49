//! Entry logs rot, and are healed from a backup while faults and crashes strike.

use std::sync::Arc;

use super::backups::LiveSource;
use super::crashes::Crash;
use super::world::{self, World, new_table};
use super::{Verdict, seeds};
use crate::backup::{self, Source};
use crate::bookie::Meter;
use crate::catalog::CatalogFile;
use crate::donor::Donor;
use crate::entry_log::segment_id;
use crate::ids::LogId;
use crate::medium::Medium;
use crate::medium::sim::{FIRST_DIRS, Sim};

fn damage_logs(world: &mut World) {
    for dir in FIRST_DIRS {
        world.sim.sync_names(segment_id(LogId(0), dir)).unwrap();
    }
    let (_, catalog) = CatalogFile::load(&world.sim).unwrap();
    for (id, log) in catalog.logs() {
        let id = segment_id(*id, log.dir);
        match world.rng.u32(..6) {
            0 => world.sim.delete(id).and_then(|()| world.sim.sync_names(id)).unwrap(),
            1 => world.sim.disk().rot(id, log.len - 1),
            2 | 3 => world.sim.disk().rot(id, world.rng.u64(..log.len)),
            _ => {}
        }
    }
}

/// Returns the bytes that the last attempt has restored, and how many attempts a fault has cut short.
fn rot_and_heal(seed: u64) -> Verdict<(u64, u32)> {
    let source = LiveSource::new(seed)?;
    source.go_on(400);
    let backup = Sim::new(seed);
    source.is_paused.set(true);
    backup::run(&source, source.image().unwrap(), &backup, true, &|_, _| {}).unwrap();
    let donor = Donor::of(Arc::new(backup)).unwrap();
    let mut world = source.world.into_inner();
    world.crash(Crash::Power)?;
    assert!(world.sync());
    damage_logs(&mut world);
    let mut struck = 0;
    loop {
        world.sim.disk().cut_power();
        world.fs = world::open(&world.sim, &world.store, &world.settings, new_table(), false)?;
        if struck < 3 {
            world.arm_fault(300);
        }
        let outcome = world.fs.bookie.healer.heal(&donor, &Meter::default());
        if world.sim.disk().struck {
            struck += 1;
            continue;
        }
        let healing = outcome.map_err(|error| error.to_string())?;
        assert!(healing.is_complete(), "seed {seed}: {healing:?}");
        world.sim.disk().cut_power();
        world.fs = world::open(&world.sim, &world.store, &world.settings, new_table(), false)?;
        world.compare()?;
        return Ok((healing.restored_bytes, struck));
    }
}

#[test]
fn a_healing_restores_every_byte_however_often_it_is_cut_short() {
    let (mut restored, mut struck) = (0, 0);
    for seed in seeds(0..60) {
        let counts = rot_and_heal(seed).unwrap_or_else(|why| panic!("seed {seed}: {why}"));
        restored += u32::from(counts.0 > 0);
        struck += counts.1;
    }
    assert!(restored > 10 && struck > 10, "the runs reach too little: {restored}, {struck}");
}
