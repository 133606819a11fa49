//! A follower looks at a store now and then, while that goes through all that a run does.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::view::View;
use super::world::{World, new_table};
use super::{Verdict, seeds};
use crate::bookie::{Bookie, Options};
use crate::catalog::{Catalog, Change};
use crate::clock::Clock;
use crate::fs::Fs;
use crate::medium::InPlaceDir;

fn follow(world: &World) -> Verdict<Fs> {
    let mut settings = world.settings.clone();
    settings.read_only = true;
    // This is small enough for entries to be left in the journal.
    settings.write_cache /= 8;
    let options = Options { settings, ..Options::default() };
    let bookie =
        Bookie::open(Arc::new(world.sim.for_follower()), options).map_err(|error| error.to_string())?;
    Ok(Fs::new(
        Arc::new(bookie),
        new_table(),
        Clock::unwatched(),
        InPlaceDir::of(world.store.path()).unwrap(),
    ))
}

fn rows(catalog: &Catalog) -> BTreeSet<String> {
    catalog.assert_invariants();
    catalog.rows().map(|row| format!("{row:?}")).collect()
}

fn compare(world: &mut World, follower: &Fs) -> Verdict {
    if !follower.bookie.follower.as_ref().unwrap().catch_up_fully() {
        return Err("the follower cannot catch up".into());
    }
    let expected = world.fs.bookie.catalog.inspect(rows);
    let mut image = Catalog::default();
    for change in Change::decode_all(&follower.bookie.imager.take().unwrap()).unwrap() {
        image.apply(change);
    }
    for (what, found) in [("catalog", follower.bookie.catalog.inspect(rows)), ("image", rows(&image))] {
        if found != expected {
            let unlike: Vec<_> = found.symmetric_difference(&expected).collect();
            return Err(format!("the follower's {what} differs in {unlike:?}"));
        }
    }
    follower.bookie.monitor.measure();
    let found = View::of_filesystem(follower, &mut world.rng)?;
    let expected = View::of_oracle(&world.oracle);
    if found == expected { Ok(()) } else { Err(found.unlike(&expected)) }
}

fn run(seed: u64) -> Verdict {
    let mut world = World::new(seed, None)?;
    let follower = follow(&world)?;
    // Some followers are always ahead of a checkpoint's mark, and some mostly behind.
    let steps_between_looks = [1, 5, 30][seed as usize % 3];
    for step in 0..500 {
        world.step_without_faults()?;
        if world.rng.u32(..steps_between_looks) == 0 {
            follower.bookie.follower.as_ref().unwrap().catch_up();
        }
        if step % 25 == 0 {
            compare(&mut world, &follower).map_err(|why| format!("step {step}: {why}"))?;
        }
    }
    Ok(())
}

#[test]
fn a_follower_has_the_holders_rows_and_bytes_whenever_it_looks() {
    for seed in seeds(0..30) {
        run(seed).unwrap_or_else(|why| panic!("seed {seed}, {why}"));
    }
}
