//! Extended attributes and ACLs, through rolls, retirement and crashes.

use super::emptying::{ROOT, appending};
use super::world::World;
use super::{READ_WRITE, seeds};
use crate::catalog::{ACCESS_ACL, Acl, Xattr};
use crate::fs::{Call, Fs, Precondition};
use crate::ids::Ino;

const CONFIG: &str = "[[rule]]\npath = 'log'\nroll-size = 2000\nroll-to = 'beside'";

/// Those of each part of the log, oldest first.
fn xattrs_of_parts(world: &World) -> Vec<Vec<Xattr>> {
    let catalog = &world.fs.bookie.catalog;
    catalog.ledgers().map(|(_, ledger)| catalog.xattrs(ledger.inode)).collect()
}

#[test]
fn each_part_of_a_log_keeps_the_xattrs_that_it_ended_with() {
    for seed in seeds(0..40) {
        let mut world = World::with_config(seed, CONFIG);
        let create = |fs: &Fs, call: &Call| fs.create(call, Ino::ROOT, b"log", 0o600, READ_WRITE);
        let mut writer = world.call_as(ROOT, create).unwrap().1;
        world.fs.bookie.committer.sync().unwrap();
        // Each state since the last one that is known to be durable.
        let mut states = vec![xattrs_of_parts(&world)];
        for step in 0..200 {
            let live = world.fs.resolve(b"log").unwrap();
            let mut expected = states.last().unwrap().clone();
            let is_in_use = world.fs.ledger(live).unwrap().1.size > 0;
            match world.rng.u32(..20) {
                0..6 => {
                    let name = [&b"user.a"[..], b"user.b", ACCESS_ACL][world.rng.usize(..3)];
                    let value = Acl::for_one_user(world.rng.u32(..)).encode();
                    let set =
                        |fs: &Fs, call: &Call| fs.set_xattr(call, live, name, &value, Precondition::None);
                    world.call_as(ROOT, set).unwrap();
                    let of_live = expected.last_mut().unwrap();
                    of_live.retain(|(other, _)| **other != *name);
                    of_live.push((name.into(), value));
                    of_live.sort();
                }
                6 if is_in_use => world.call_as(ROOT, |fs, call| fs.retire(call, live)).map(drop).unwrap(),
                7 => world.kill_worker(),
                8 => world.fs.bookie.checkpointer.checkpoint().unwrap(),
                9 => {
                    world.mount_again().unwrap();
                    expected = xattrs_of_parts(&world);
                    assert!(states.contains(&expected), "seed {seed}, step {step}: this never existed");
                    states.clear();
                    let live = world.fs.resolve(b"log").unwrap();
                    writer = world.call_as(ROOT, |fs, call| fs.open(call, live, READ_WRITE)).unwrap().handle;
                }
                _ => {
                    let line = [vec![b'x'; 300], vec![b'\n']].concat();
                    world.call_as(ROOT, |fs, call| fs.write(call, appending(writer), &line)).unwrap();
                }
            }
            let found = xattrs_of_parts(&world);
            if found.len() > expected.len() {
                expected.push(expected.last().unwrap().clone());
            }
            assert_eq!(found, expected, "seed {seed}, step {step}");
            states.push(found);
        }
        assert!(states[0].len() > 1, "seed {seed}: nothing has rolled");
    }
}
