//! Supervision: workers that die, upgrades, and unmounting.

use std::fs;
use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};

use crate::fixture::*;

/// Kills the worker ten times for each time that it restarts it.
pub fn kill_and_restart(s: &Scratch) {
    let mut rng = fastrand::Rng::with_seed(1);
    let restarts = s.rounds(20);
    for round in 0..11 * restarts {
        std::thread::sleep(Duration::from_micros(rng.u64(..8000)));
        if round % 11 == 10 { drop(s.sh("bookiefs restart m")) } else { s.kill_worker() }
    }
    assert_eq!([&s.status()["worker_deaths"], &s.status()["restarts"]], [10 * restarts, restarts]);
}

#[test]
fn calls_in_flight_complete_exactly_once_when_the_worker_dies() {
    let s = scratch!();
    s.mount("write-cache=2MiB,on-truncate=retire");
    let stop = AtomicBool::new(false);
    let mount = s.path("m");
    let going = |_: &u64| !stop.load(Ordering::Relaxed);
    let mut orphan = fs::File::create_new(s.path("m/orphan")).unwrap();
    let locked = s.appender("m/locked", 0);
    fs::remove_file(s.path("m/orphan")).unwrap();
    locked.lock().unwrap();
    let (written, cycles) = std::thread::scope(|scope| {
        let writers: [_; 16] = std::array::from_fn(|writer| {
            let mut file =
                s.appender(&format!("m/log{}", writer % 12), if writer % 4 == 0 { libc::O_DSYNC } else { 0 });
            scope.spawn(move || {
                (0..)
                    .take_while(going)
                    .map(|number| file.write_all(line(writer, number).as_bytes()).unwrap())
                    .count() as u64
            })
        });
        let shuffler = scope.spawn(|| {
            let cycle = |_| {
                fs::File::create_new(mount.join("a")).unwrap().write_all(b"x").unwrap();
                fs::rename(mount.join("a"), mount.join("b")).unwrap();
                fs::write(mount.join("b"), "y").unwrap();
                fs::remove_file(mount.join("b")).unwrap();
                fs::create_dir(mount.join("d")).and_then(|()| fs::remove_dir(mount.join("d"))).unwrap();
            };
            (0..).take_while(going).map(cycle).count()
        });
        let guard = Stop(&stop);
        kill_and_restart(&s);
        drop(guard);
        (writers.map(|writer| writer.join().unwrap()), shuffler.join().unwrap())
    });
    assert_eq!(count_lines(&(s.sh("cat m/log*") + "\n")), written);
    orphan.write_all(b"still here").unwrap();
    s.fails("flock -n --verbose m/locked true", "failed to get lock");
    drop(orphan);
    // One ledger was retired in each cycle, and no handle has leaked to keep a deleted one.
    wait_for("the count of ledgers", || s.status()["ledgers"] == 13 + cycles);
}

#[test]
fn without_resend_only_the_calls_in_flight_fail() {
    let s = scratch!();
    s.sh("BOOKIEFS_NO_RESEND=1 bookiefs mount store m");
    let mut log = s.appender("m/log", 0);
    let worker = s.pid("worker");
    let stop = AtomicBool::new(false);
    let (returned, failed) = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let outcomes =
                (0..).take_while(|_| !stop.load(Ordering::Relaxed)).map(|_| errno(log.write(b"x")));
            outcomes.fold((0, Vec::new()), |(returned, failed), errno| {
                (returned + u64::from(errno.is_none()), [failed, Vec::from_iter(errno)].concat())
            })
        });
        let guard = Stop(&stop);
        for _ in 0..20 {
            s.kill_worker();
        }
        drop(guard);
        writer.join().unwrap()
    });
    assert!(
        s.pid("worker") != worker
            && failed.len() <= 20
            && failed.iter().all(|errno| *errno == libc::ECONNABORTED),
        "{failed:?}"
    );
    assert!((returned..=returned + failed.len() as u64).contains(&log.metadata().unwrap().len()));
    log.write_all(b"x").unwrap();
}

#[test]
fn without_resend_a_planned_restart_fails_no_call() {
    let s = scratch!();
    s.sh("BOOKIEFS_NO_RESEND=1 bookiefs mount store m");
    let stop = AtomicBool::new(false);
    let written = std::thread::scope(|scope| {
        let writers: [_; 8] = std::array::from_fn(|writer| {
            let mut file =
                s.appender(&format!("m/log{writer}"), if writer % 2 == 0 { libc::O_DSYNC } else { 0 });
            let numbers = (0..).take_while(|_| !stop.load(Ordering::Relaxed));
            let write = move |number| file.write_all(line(writer, number).as_bytes()).unwrap();
            scope.spawn(move || numbers.map(write).count() as u64)
        });
        let guard = Stop(&stop);
        for _ in 0..s.rounds(20) {
            s.sh("bookiefs restart m; ls -l m");
        }
        drop(guard);
        writers.map(|writer| writer.join().unwrap())
    });
    assert_eq!(count_lines(&(s.sh("cat m/log*") + "\n")), written);
}

#[test]
fn a_worker_that_keeps_dying_ends_in_a_clean_unmount() {
    let s = scratch!();
    let daemon = s.spawn("exec bookiefs mount store m --foreground 2> stderr");
    wait_for("the mount", || s.path("m/.bookie/state").exists());
    let mut log = s.appender("m/log", 0);
    let worker = s.pid("worker");
    let journal = s.status()["disks"][2]["path"].as_str().unwrap().to_owned();
    s.sh(&format!("mv {journal} away"));
    kill(worker, Signal::SIGKILL).unwrap();
    assert!(log.write(b"x").is_err());
    assert_eq!((s.finish(daemon, None), s.is_mounted()), (Some(1), false));
    assert!(s.sh("tail -1 stderr").contains("workers in a row have died, the last because: "));
    s.sh(&format!("tail -1 stderr | grep -q {journal}"));
}

#[test]
fn a_dead_supervisor_leaves_nothing_stuck() {
    let s = scratch!();
    s.mount("");
    let mut log = s.appender("m/log", 0);
    kill(s.pid("supervisor"), Signal::SIGKILL).unwrap();
    wait_for("the warning", || s.report("status").contains("the supervisor has died"));
    log.write_all(b"kept\n").unwrap();
    s.fails("bookiefs restart m", "supervisor has died");
    kill(s.pid("worker"), Signal::SIGTERM).unwrap();
    wait_for("the unmount", || !s.is_mounted());
    s.mount("");
    assert_eq!(s.sh("cat m/log"), "kept");
}

#[test]
fn restart_takes_the_installed_binary_and_survives_a_bad_one() {
    let s = scratch!();
    s.sh(&format!("cp {BINARY} installed; ./installed mount store m"));
    let mut log = s.appender("m/log", 0);
    let first = s.pid("worker");
    let install = |script: &str| {
        s.sh(&format!("printf '#!/bin/sh\\n%s\\n' '{script}' > new; chmod +x new; mv new installed"))
    };
    install("exit 1");
    s.fails("bookiefs restart m", "does not start as a bookiefs worker");
    assert_eq!(s.pid("worker"), first);
    s.kill_worker();
    install(&format!("test -e $D/probed && exit 1; touch $D/probed; exec {BINARY} worker"));
    s.fails("bookiefs restart m", "did not start");
    log.write_all(b"one\n").unwrap();
    s.sh(&format!("cp {BINARY} new; mv new installed; bookiefs restart m"));
    assert_eq!(fs::read_link(format!("/proc/{}/exe", s.pid("worker"))).unwrap(), s.path("installed"));
    log.write_all(b"two\n").unwrap();
    assert_eq!(s.sh("cat m/log"), "one\ntwo");
}

#[test]
fn unmount_names_who_holds_a_busy_mount_and_can_be_lazy() {
    let s = scratch!();
    s.mount("");
    let holder = s.spawn("exec sleep 600 >> m/log");
    wait_for("the holder", || s.sh(&format!("cat /proc/{holder}/comm")) == "sleep");
    s.fails("bookiefs unmount m", &format!("held by sleep (pid {holder})"));
    s.sh("bookiefs unmount --lazy m");
    assert!(!s.is_mounted());
    s.finish(holder, Some(Signal::SIGKILL));
    s.sh(
        "for n in {1..10}; do bookiefs mount store m; head -c 5M /dev/zero >> m/log; fusermount3 -u m; done",
    );
    s.fails("bookiefs unmount m", "is not a bookiefs mount point");
}

#[test]
fn a_request_that_makes_the_worker_panic_fails_alone() {
    let s = scratch!();
    s.sh("BOOKIEFS_TEST_HOOKS=1 bookiefs mount store m");
    let mut log = s.appender("m/log", 0);
    // These are more deaths in a row than the supervisor would otherwise put up with.
    for _ in 0..4 {
        assert_eq!(errno(fs::metadata(s.path("m/test-panic"))), Some(libc::EIO));
        assert_eq!(errno(log.write(b"test-panic")), Some(libc::EIO));
        assert_eq!(errno(fs::write(s.path("m/.bookie/control"), "test-panic")), Some(libc::EIO));
        log.write_all(b"x").unwrap();
    }
    assert_eq!(s.status()["worker_deaths"], 12);
    assert_eq!(s.sh("cat m/log"), "xxxx");
    assert!(s.report("events").contains("made the last worker panic"));
}

/// A new worker has not yet used most of its buffer for requests. `src/allocator.rs` says why that matters.
#[test]
fn a_large_write_completes_if_a_new_worker_is_killed_while_it_takes_the_request() {
    let s = scratch!();
    let kills = s.rounds(120);
    s.mount("journal-size=4MiB");
    let mut log = fs::File::options().create(true).append(true).open(s.path("m/log")).unwrap();
    let entry = vec![b'x'; 1 << 20];
    for round in 0..kills {
        let worker = s.pid("worker");
        std::thread::scope(|scope| {
            scope.spawn(|| log.write_all(&entry).unwrap());
            std::thread::sleep(Duration::from_micros(600 * round / kills));
            kill(worker, Signal::SIGKILL).unwrap();
        });
        wait_for("a new worker", || s.pid("worker") != worker);
    }
    assert_eq!(log.metadata().unwrap().len(), kills * entry.len() as u64);
}

#[test]
fn a_report_is_never_pieced_together_from_two_workers() {
    let s = scratch!();
    s.mount("");
    let open_report = || fs::File::open(s.path("m/.bookie/status")).unwrap();
    let (mut begun, mut unread) = (open_report(), open_report());
    begun.read_exact(&mut [0; 10]).unwrap();
    s.kill_worker();
    assert_eq!(begun.read(&mut [0; 10]).unwrap_err().kind(), std::io::ErrorKind::StaleNetworkFileHandle);
    unread.read_exact(&mut [0; 10]).unwrap();
}
