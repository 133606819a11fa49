//! Writers that open a file, ask for its size and write there, while the kernel's idea of that size is behind.

use super::READ_WRITE;
use super::emptying::{ROOT, appending};
use super::world::World;
use crate::fs::{Call, Fs, Write};
use crate::ids::{Ino, Time};

/// Whether a write at the size that the kernel believes in is taken, so many milliseconds after all have closed.
fn is_appended_after(pause: u64) -> bool {
    let mut world = World::with_config(0, "");
    let now = world.now();
    let create = |fs: &Fs, call: &Call| fs.create(call, Ino::ROOT, b"f", 0o644, READ_WRITE);
    let first = world.call_at(ROOT, now, create).unwrap().1;
    let ino = world.fs.bookie.catalog.lookup(Ino::ROOT, b"f").unwrap();
    let second = world.call_at(ROOT, now, |fs, call| fs.open(call, ino, READ_WRITE)).unwrap().handle;
    let at = |handle, offset| Write { offset, appends: false, ..appending(handle) };
    // The file then has 20 bytes, and the kernel believes that it has 10.
    for handle in [first, second] {
        world.call_at(ROOT, now, |fs, call| fs.write(call, at(handle, 0), b"ten bytes\n")).unwrap();
        world.fs.release(&Call::default(), handle).unwrap();
    }
    let later = Time::from_millis(now.millis() + pause);
    let third = world.call_at(ROOT, later, |fs, call| fs.open(call, ino, READ_WRITE)).unwrap().handle;
    world.call_at(ROOT, later, |fs, call| fs.write(call, at(third, 10), b"more\n")).is_ok()
}

#[test]
fn a_stale_size_counts_for_a_moment_after_the_last_writer_has_closed() {
    assert!(is_appended_after(1));
    assert!(!is_appended_after(1000));
}
