//! In-place files, through crashes. Their content is on a real disk, where no power cut reaches it,
//! so this is about what the catalog and the backing files must agree on.

use std::collections::BTreeMap;

use super::emptying::ROOT;
use super::seeds;
use super::world::World;
use crate::fs::{Call, Error, Fs, InPlaceWrite, Limit, NewNode, Result, SetAttr};
use crate::ids::Ino;
use crate::medium::InPlaceDir;
use crate::text::KIB;

const QUOTA: u64 = 96 * KIB;

/// By inode, what each file that there has ever been holds.
type Contents = BTreeMap<Ino, Vec<u8>>;

fn change_a_file(world: &mut World, contents: &mut Contents) -> Result<()> {
    let name = [world.rng.u8(b'a'..b'e')];
    let Some(ino) = world.fs.bookie.catalog.lookup(Ino::ROOT, &name) else {
        let made = world.call_as(ROOT, |fs, call| fs.make(call, Ino::ROOT, &name, NewNode::File, 0o644))?;
        contents.insert(made.ino, Vec::new());
        return Ok(());
    };
    let content = contents.get_mut(&ino).unwrap();
    let offset = world.rng.usize(..50_000);
    match world.rng.u32(..10) {
        0 => world.call_as(ROOT, |fs, call| fs.remove(call, Ino::ROOT, &name, false))?,
        1 => world.call_as(ROOT, |fs, call| fs.rename(call, (Ino::ROOT, &name), (Ino::ROOT, b"a"), true))?,
        2 => {
            let set = SetAttr { size: Some(offset as u64), ..SetAttr::default() };
            world.call_as(ROOT, |fs, call| fs.set_attr_in_place(call, ino, set))?;
            content.resize(offset, 0);
        }
        _ => {
            let data = vec![world.rng.u8(1..); world.rng.usize(1..20_000)];
            let write = InPlaceWrite { offset: offset as u64, is_writeback: false, drop_privileges: false };
            world.call_as(ROOT, |fs: &Fs, call: &Call| fs.write_in_place(call, ino, write, &data))?;
            content.resize(content.len().max(offset + data.len()), 0);
            content[offset..offset + data.len()].copy_from_slice(&data);
        }
    }
    Ok(())
}

#[test]
fn no_name_outlives_its_content_and_no_content_its_name() {
    let config = format!("[[rule]]\npath = '/'\nin-place = true\nquota = {QUOTA}");
    let mut refusals = 0;
    for seed in seeds(0..12) {
        let mut world = World::with_config(seed, &config);
        let mut contents = Contents::new();
        for step in 0..300 {
            let mut is_tidy = true;
            match world.rng.u32(..30) {
                0 => world.kill_worker(),
                1 => world.mount_again().unwrap(),
                2 => drop(world.fs.reclaim_in_place_files()),
                _ => {
                    is_tidy = false;
                    match change_a_file(&mut world, &mut contents) {
                        Err(Error::Limit(Limit::Quota { .. })) => refusals += 1,
                        outcome => outcome.unwrap(),
                    }
                }
            }
            let mut backing = InPlaceDir::of(world.store.path()).unwrap().list().unwrap();
            for child in world.fs.bookie.catalog.children(Ino::ROOT, 0) {
                let content = world.fs.read_in_place(child.ino, 0, 1 << 20).unwrap();
                assert!(content == contents[&child.ino], "seed {seed}, step {step}: {} differs", child.ino);
                backing.remove(&child.ino);
            }
            assert!(!is_tidy || backing.is_empty(), "seed {seed}, step {step}: {backing:?} have no name");
        }
    }
    assert!(refusals > 0, "no run has met the quota");
}
