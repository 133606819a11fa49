//! Appends that race with a rename, or with each other, and that ext4 would take.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::fixture::*;

#[test]
fn no_append_is_refused_or_lost_while_files_are_renamed_over_its_name() {
    let s = scratch!();
    s.mount("");
    let [path, fresh] = ["m/f", "m/fresh"].map(|name| s.path(name));
    let stop = AtomicBool::new(false);
    let written = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut lines = 0;
            while !stop.load(Ordering::Relaxed) {
                let mut file = File::options().append(true).create(true).open(&path).unwrap();
                file.write_all(line(0, lines).as_bytes()).unwrap();
                lines += 1;
            }
            lines
        });
        let guard = Stop(&stop);
        for _ in 0..2000 {
            File::create(&fresh).unwrap();
            fs::rename(&fresh, &path).unwrap();
        }
        drop(guard);
        writer.join().unwrap()
    });
    assert_eq!(count_lines(&(s.sh("bookiefs read --by-name m/f") + "\n")), [written]);
}

#[test]
fn writers_that_each_write_at_the_size_that_they_saw_all_append() {
    for config in [
        "",
        "[[rule]]\npath = 'f'\nroll-size = '2KiB'",
        "[[rule]]\npath = 'f'\nroll-size = '2KiB'\nroll-to = 'beside'",
    ] {
        write_at_the_sizes_seen(config);
    }
}

fn write_at_the_sizes_seen(config: &str) {
    let s = scratch!();
    s.mount_with_config(config);
    let path = s.path("m/f");
    fs::write(&path, line(3, 0)).unwrap();
    std::thread::scope(|scope| {
        for writer in 0..3 {
            let path = &path;
            scope.spawn(move || {
                for number in 0..4000 {
                    let file = File::options().write(true).open(path).unwrap();
                    let size = file.metadata().unwrap().len();
                    file.write_all_at(line(writer, number).as_bytes(), size).unwrap();
                }
            });
        }
    });
    assert_eq!(count_lines(&(s.sh("bookiefs read m/f") + "\n")), [4000, 4000, 4000, 1]);
    s.fails("echo 12345 > m/g; echo x | dd of=m/g bs=1 seek=3 conv=notrunc", "Operation not permitted");
}

#[test]
fn a_writer_can_reopen_its_descriptor_after_its_file_was_replaced() {
    let s = scratch!();
    s.mount("");
    s.sh("exec 3>> m/f; echo one >&3; touch m/new; mv m/new m/f; echo two >> /dev/fd/3");
    assert_eq!(s.sh("cat m/.bookie/retired/*"), "one\ntwo");
    s.fails(
        "exec 3>> m/f; touch m/new; mv m/new m/f; for f in m/.bookie/retired/*; do echo x >> $f; done",
        "not permitted",
    );
}
