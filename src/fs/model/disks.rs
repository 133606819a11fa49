//! Ledger directories that come and go, while the world goes on and faults strike.

use super::world::World;
use super::{Verdict, seeds};
use crate::bookie::Meter;
use crate::medium::sim::Sim;
use crate::medium::{DirId, Medium};

/// Returns how many removals moved something, and how many were cut short by a fault.
fn add_and_remove(seed: u64) -> Verdict<(u32, u32)> {
    let mut world = World::new(seed, None)?;
    let (mut moved, mut struck) = (0, 0);
    for _ in 0..30 {
        for _ in 0..world.rng.u32(..40) {
            world.step()?;
        }
        let id = DirId(world.rng.u16(..3));
        let path = Sim::path_of(id);
        let is_member = |sim: &Sim| sim.readings().iter().any(|dir| dir.path == path);
        let was_member = is_member(&world.sim);
        if world.rng.bool() {
            world.arm_fault(if was_member { 80 } else { 1 });
        }
        let disks = &world.fs.bookie.disks;
        let outcome =
            if was_member { disks.remove(&path, &Meter::default()) } else { disks.add(&path).map(|()| 0) };
        if outcome.is_ok() && is_member(&world.sim) == was_member {
            return Err(format!("{id:?} is as it was"));
        }
        moved += u32::from(outcome.as_ref().is_ok_and(|bytes| *bytes > 0));
        struck += u32::from(outcome.is_err() && world.sim.disk().struck);
        world.restart_if_needed()?;
        world.compare()?;
    }
    Ok((moved, struck))
}

#[test]
fn adding_and_removing_directories_loses_nothing_whatever_strikes() {
    let (mut moved, mut struck) = (0, 0);
    for seed in seeds(0..40) {
        let counts = add_and_remove(seed).unwrap_or_else(|why| panic!("seed {seed}: {why}"));
        moved += counts.0;
        struck += counts.1;
    }
    assert!(moved > 50 && struck > 50, "the runs reach too little: {moved}, {struck}");
}
