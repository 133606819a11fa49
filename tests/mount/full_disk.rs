//! Thresholds, full disks and garbage collection, on small real filesystems.

use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, Instant};

use crate::fixture::*;

/// XFS does not come smaller.
const DISKS: [(&str, u64); 3] = [("tmpfs", 64), ("ext4 -b 4096", 80), ("xfs", 320)];

fn on_each_disk(test: impl Fn(&Scratch)) {
    for (kind, mebibytes) in DISKS {
        let s = scratch!("root", "mkfs.ext4", "mkfs.xfs");
        println!("on {kind}");
        s.disk("store", kind, mebibytes);
        test(&s);
    }
}

/// Appends noise to the files in turns until one is refused with ENOSPC. Returns what the first took.
fn fill(files: &mut [File], len: usize) -> Vec<u8> {
    let mut first = Vec::new();
    let count = files.len();
    for turn in 0.. {
        let entry = noise(turn as u64, len);
        match files[turn % count].write(&entry) {
            Ok(written) => assert_eq!(written, len),
            refused => {
                assert_eq!(errno(refused), Some(libc::ENOSPC));
                break;
            }
        }
        first.extend(if turn % count == 0 { &entry[..] } else { &[] });
    }
    first
}

#[test]
fn writing_flat_out_stops_just_short_of_the_threshold() {
    on_each_disk(|s| {
        s.mount("check-interval=60s,full-threshold=0.9");
        let taken = fill(&mut [s.appender("m/log", 0)], 100_000);
        let (used, available) = s.df("store");
        let total = used + available;
        let limit = (used + available) / 10 * 9;
        assert!(used <= limit && limit - used < MIB + total / 200, "{used} used, and the limit is {limit}");
        assert_eq!((s.df("m").1, s.report("state").as_str()), (0, "full\n"));
        assert!(fs::read(s.path("m/log")).unwrap() == taken);
        s.sh("touch m/new; mkdir m/dir; mv m/new m/dir; chmod 600 m/log; : >> m/log");
        let status = s.report("status");
        assert!(
            ["ENOSPC", "store/ledgers", "full-threshold=90.0%", "free "]
                .iter()
                .all(|part| status.contains(part)),
            "{status}"
        );
        s.unmount();
        assert!(s.df("store").0 <= limit);
    });
}

#[test]
fn compressible_data_is_not_refused_early() {
    let s = scratch!();
    s.mount("capacity=64MiB");
    s.sh("head -c 600M < <(yes 'GET /index.html 200') >> m/log");
    assert_eq!(s.report("state"), "writable\n");
}

#[test]
fn deleting_one_of_two_interleaved_ledgers_lets_writes_resume() {
    on_each_disk(|s| {
        s.mount("check-interval=60s");
        let mut files = vec![s.appender("m/kept", 0), s.appender("m/doomed", 0)];
        let kept = fill(&mut files, 20_000);
        files.pop();
        s.sh("rm m/doomed");
        let deleted = Instant::now();
        wait_for("writes to resume", || files[0].write(b"again").is_ok());
        println!("resumed after {:?}", deleted.elapsed());
        assert!(fs::read(s.path("m/kept")).unwrap() == [&kept[..], b"again"].concat());
    });
}

#[test]
fn a_store_on_a_disk_with_no_byte_left_mounts_reads_and_deletes() {
    on_each_disk(|s| {
        s.mount("checkpoint-interval=1h");
        s.sh("head -c 12M /dev/urandom > m/old");
        s.control("checkpoint");
        let fresh = noise(1, 1_900_000);
        s.appender("m/fresh", 0).write_all(&fresh).unwrap();
        assert!(s.status()["bytes"]["cached"].as_u64() > Some(MIB));
        s.kill_daemon();
        s.take_last_byte("store");
        let mut sizes = Vec::new();
        for _ in 0..10 {
            s.mount("");
            assert_eq!(s.report("state"), "read-only\n");
            assert!(fs::read(s.path("m/fresh")).unwrap() == fresh);
            s.sh("cat m/old > /dev/null; echo checkpoint > m/.bookie/control || :");
            s.kill_daemon();
            sizes.push(
                s.sh("du -sk --apparent-size --exclude filler --exclude 'bookiefs.log*' store | cut -f1")
                    .parse::<u64>()
                    .unwrap(),
            );
        }
        assert!(sizes[9] <= sizes[0], "{sizes:?}");
        s.mount("");
        s.fails("touch m/new", "Read-only file system");
        s.sh("rm m/old; bookiefs gc m");
        wait_for("the space to come back", || s.df("store").1 > 6 * MIB);
        s.sh("rm store/filler");
        s.await_state("writable");
        s.sh("echo x >> m/new");
        assert!(fs::read(s.path("m/fresh")).unwrap() == fresh);
    });
}

#[test]
fn compaction_works_out_of_the_reserve_when_no_byte_is_left() {
    on_each_disk(|s| {
        s.mount("");
        let kept = fill(&mut [s.appender("m/kept", 0), s.appender("m/doomed", 0)], 50_000);
        s.exhaust("store");
        s.sh("rm m/doomed");
        s.await_state("writable");
        assert!(fs::read(s.path("m/kept")).unwrap() == kept);
    });
}

#[test]
fn swings_above_the_low_water_mark_make_one_transition() {
    let s = scratch!("root");
    s.disk("store", "tmpfs", 256);
    s.mount("check-interval=10ms");
    let settle = |usage: f64| {
        s.fill_to("store", usage);
        wait_for("the reading", || (s.status()["disks"][0]["usage"].as_f64().unwrap() - usage).abs() < 0.003);
        s.report("state")
    };
    for _ in 0..50 {
        assert_eq!([settle(0.96), settle(0.94)], ["full\n"; 2]);
    }
    assert_eq!(s.metric("state_changes_total"), 1.0);
    assert_eq!([0.80, 0.96, 0.934, 0.80].map(settle), ["writable\n", "full\n", "full\n", "writable\n"]);
    assert_eq!(s.sh("awk 'NR > 1 { print $2 }' m/.bookie/disks"), "ok\nok\nok");
}

#[test]
fn a_ledger_goes_on_in_the_directory_that_has_room() {
    let s = scratch!("root", "mkfs.ext4");
    s.disk("small", "tmpfs", 64);
    s.disk("large", "ext4", 400);
    s.mount("ledger-dirs=$D/small");
    s.sh("head -c 200M /dev/urandom > data; head -c 10M data >> m/log");
    s.unmount();
    s.mount("ledger-dirs=$D/small:$D/large");
    s.sh("tail -c +$((10 * 1024 * 1024 + 1)) data >> m/log; echo checkpoint > m/.bookie/control");
    assert!((0.93..=0.95).contains(&s.usage("small")), "{}", s.usage("small"));
    assert_eq!(
        s.sh("awk '$1 == \"ledger\" { print $2 }' m/.bookie/disks; cat m/.bookie/state"),
        "full\nok\nwritable"
    );
    s.control("set full-on any");
    s.fails("head -c 1M data >> m/other", "No space left");
    s.unmount();
    s.mount("");
    s.sh("cmp data m/log");
}

#[test]
fn neither_a_full_index_device_nor_a_full_journal_device_refuses_appends() {
    let s = scratch!("root");
    s.disk("index", "tmpfs", 64);
    s.disk("journal", "tmpfs", 64);
    s.mount("index-dir=$D/index/i,journal-dir=$D/journal/j,check-interval=10ms");
    s.take_last_byte("journal");
    let append =
        "head -c 20M /dev/urandom | tee -a data >> m/log; for n in {1..2000}; do echo $n >> m/$n; done
                  echo checkpoint > m/.bookie/control; cmp data m/log";
    s.sh(append);
    s.fill_to("index", 0.97);
    wait_for("a warning", || s.report("status").contains("index/i is full"));
    let size_of_sled = || s.sh("du -sb index/i/sled");
    let before = size_of_sled();
    s.sh(append);
    assert_eq!(size_of_sled(), before);
    s.take_last_byte("index");
    s.sh(append);
    s.unmount();
    s.mount("check-interval=10ms");
    s.sh(append);
    s.sh("mv index/i index/away");
    wait_for("a warning", || s.report("status").contains("index/i has failed"));
    s.sh(append);
    assert_eq!(s.status()["worker_deaths"], 0);
}

#[test]
fn a_directory_that_vanishes_freezes_the_store_until_it_is_back() {
    let s = scratch!();
    s.mount("check-interval=10ms");
    for dir in ["ledgers", "journal"] {
        s.sh(&format!("echo {dir} >> m/log; mv store/{dir} away"));
        s.await_state("read-only");
        assert!(s.report("status").contains(&format!("store/{dir} has failed")));
        for change in ["echo x >> m/log", "rm m/log", "echo gc > m/.bookie/control"] {
            s.fails(change, "Read-only file system");
        }
        s.sh(&format!("grep -q {dir} m/log; grep -q ' failed .*/{dir}$' m/.bookie/disks; test ! -e store/{dir}; mv away store/{dir}"));
        s.await_state("writable");
    }
}

#[test]
fn usage_matches_df_where_blocks_are_reserved() {
    let s = scratch!("root", "mkfs.ext4");
    s.disk("store", "ext4 -m 20", 128);
    s.mount("");
    fill(&mut [s.appender("m/log", 0)], 65536);
    let ours = s.status()["disks"][0]["usage"].as_f64().unwrap();
    assert_eq!(s.sh("df --output=pcent store | tail -1").trim(), format!("{}%", (ours * 100.0).ceil()));
    assert!(s.df("store").1 > 2 * MIB && s.report("events").contains("has met full-threshold"));
}

#[test]
fn running_out_of_inodes_is_being_full() {
    let s = scratch!("root");
    s.sh("mkdir store; mount -t tmpfs -o size=64M,nr_inodes=60 tmpfs store");
    s.mount("check-interval=10ms");
    s.sh("echo kept >> m/log; for n in {1..60}; do touch store/other$n 2>/dev/null || :; done");
    s.await_state("read-only");
    assert!(s.report("status").contains("run out of inodes"));
    s.unmount();
    s.mount("check-interval=10ms");
    assert_eq!(s.sh("cat m/log; rm store/other*"), "kept");
    s.await_state("writable");
}

#[test]
fn when_full_can_turn_read_only_or_stop() {
    let s = scratch!();
    s.mount("capacity=64MiB,when-full=read-only");
    s.fails("cat /dev/urandom >> m/big", "No space left");
    s.fails("touch m/new", "Read-only file system");
    s.sh("rm m/big");
    s.await_state("writable");
    s.unmount();
    let daemon =
        s.spawn("exec bookiefs mount store m --foreground -o capacity=64MiB,when-full=stop 2> stderr");
    wait_for("the mount", || s.path("m/.bookie/state").exists());
    s.fails("cat /dev/urandom >> m/big", "No space left");
    assert_eq!((s.finish(daemon, None), s.is_mounted()), (Some(1), false));
    s.sh("grep -q 'bookiefs: stopped by when-full=stop' stderr");
}

#[test]
fn only_the_operators_switch_is_remembered_and_ro_writes_nothing() {
    let s = scratch!();
    s.mount("");
    s.sh("echo kept >> m/log; echo read-only on > m/.bookie/control");
    s.kill_daemon();
    s.mount("");
    s.fails("rm m/log", "Read-only file system");
    s.sh("echo read-only off > m/.bookie/control; echo more >> m/log");
    s.kill_daemon();
    let fingerprint = "find store -type f -exec md5sum {} + | sort";
    let before = s.sh(fingerprint);
    s.mount("ro");
    assert_eq!(s.sh("cat m/log m/.bookie/state"), "kept\nmore\nread-only");
    s.fails("echo x >> m/log", "Read-only file system");
    s.unmount();
    assert_eq!(s.sh(fingerprint), before);
}

#[test]
fn a_compaction_that_keeps_failing_costs_nothing() {
    let s = scratch!("root");
    s.disk("store", "tmpfs", 64);
    s.mount("reserve=0");
    s.sh("for n in {1..40}; do head -c 200k /dev/urandom | tee -a kept m/kept >> m/doomed; echo checkpoint > m/.bookie/control; done");
    // Enough for each attempt to start, and for none to finish.
    s.take_last_byte("store");
    s.sh("truncate -s -40k store/filler; rm m/doomed");
    let before = s.sh("ls store/ledgers | wc -l").parse::<u64>().unwrap();
    for _ in 0..20 {
        s.fails("bookiefs gc m", "No space left");
    }
    wait_for("the usage to be as it was", || {
        s.df("store").1 >= 32 << 10 && s.sh("ls store/ledgers | wc -l").parse::<u64>().unwrap() <= before
    });
    s.sh("rm store/filler");
    s.await_state("writable");
    s.sh("bookiefs gc m; cmp kept m/kept");
}

#[test]
fn an_unreadable_entry_log_is_kept_and_the_others_are_collected() {
    let s = scratch!();
    s.mount("entry-log-size=1MiB");
    s.sh("head -c 8M /dev/urandom >> m/doomed");
    s.unmount();
    s.sh("truncate -s 1000 store/ledgers/0000000003.log");
    s.mount("entry-log-size=1MiB");
    assert!(s.sh("rm m/doomed; bookiefs gc m").contains("kept 1 unreadable"));
    assert_eq!(s.sh("cd store/ledgers; ls *.log"), "0000000003.log");
    assert!(s.report("events").contains("0000000003.log is damaged"));
}

#[test]
fn gc_leaves_little_garbage_whatever_was_deleted_and_readers_never_notice() {
    for (entry, survives) in
        [(3_000, (|n| n % 10 == 0) as fn(usize) -> bool), (70_000, |n| n < 10), (20_000, |n| n * n % 97 < 9)]
    {
        let s = scratch!();
        s.mount("entry-log-size=2MiB,read-cache=1MiB,compaction-rate=none");
        let mut files: Vec<File> = (0..100).map(|n| s.appender(&format!("m/{n}"), 0)).collect();
        let content = |n: usize| noise(n as u64, 420_000);
        let contents: Vec<_> = (0..100).map(content).collect();
        for start in (0..420_000).step_by(entry) {
            for (file, content) in files.iter_mut().zip(&contents) {
                file.write_all(&content[start..][..entry]).unwrap();
            }
        }
        drop(files);
        s.control("checkpoint");
        let read_all = |dir: &std::path::Path| {
            (0..100)
                .filter(|n| survives(*n))
                .all(|n| fs::read(dir.join(n.to_string())).unwrap() == contents[n])
        };
        let mount = s.path("m");
        let done = std::sync::atomic::AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(std::sync::atomic::Ordering::Relaxed) {
                    assert!(read_all(&mount));
                    std::thread::sleep(Duration::from_millis(1));
                }
            });
            let _stop = Stop(&done);
            for n in (0..100).filter(|n| !survives(*n)) {
                fs::remove_file(mount.join(n.to_string())).unwrap();
            }
            s.sh("bookiefs gc m");
        });
        let on_disk: f64 = s.sh("cat store/ledgers/*.log | wc -c").parse().unwrap();
        let ratio = on_disk / s.status()["bytes"]["live"].as_f64().unwrap();
        println!("{ratio:.3} times the live blocks");
        assert!(ratio <= 1.25 && read_all(&mount) && s.metric("damage_reports_total") == 0.0);
    }
}

#[test]
fn a_failed_sync_is_never_retried() {
    let s = scratch!("root", "mkfs.xfs");
    s.disk("store", "xfs", 320);
    s.mount("");
    let mut log = s.appender("m/log", 0);
    log.write_all(b"kept\n").unwrap();
    s.sh("xfs_io -x -c shutdown store");
    assert!(log.sync_all().is_err());
    assert_eq!(errno(log.write(b"more\n")), Some(libc::EROFS));
    assert!(log.sync_all().is_err());
    assert_eq!(s.sh("cat m/log m/.bookie/state"), "kept\nread-only");
}

#[test]
fn small_deletions_on_a_full_disk_leave_the_catalog_room_to_record_a_large_one() {
    let s = scratch!("root");
    s.disk("store", "tmpfs", 64);
    s.mount("");
    s.sh("head -c 20M /dev/urandom > m/big; touch m/{1..600}; echo checkpoint > m/.bookie/control");
    s.take_last_byte("store");
    s.sh("for n in {1..150}; do rm m/$n; echo checkpoint > m/.bookie/control || :; done; rm m/big");
    s.await_state("writable");
}

#[test]
fn the_catalog_leaves_a_directory_that_another_program_has_filled() {
    let s = scratch!("root");
    for disk in ["first", "second"] {
        s.disk(disk, "tmpfs", 64);
    }
    s.mount("ledger-dirs=$D/first/l:$D/second/l,check-interval=10ms");
    s.take_last_byte("first");
    s.sh("for n in {1..4000}; do echo $n > m/$n; ((n % 100)) || echo checkpoint > m/.bookie/control; done");
    s.kill_daemon();
    s.mount("");
    assert_eq!(
        s.sh("cat m/4000 m/.bookie/state; ls m | wc -l; ls second/l/*.catalog | wc -l"),
        "4000\nwritable\n4000\n1"
    );
}

#[test]
fn what_a_crash_left_beyond_a_logs_committed_length_is_cut() {
    let s = scratch!();
    s.mount("");
    let size = s.sh("echo kept >> m/log; bookiefs unmount m; stat -c %s store/ledgers/*.log; head -c 1M /dev/urandom | tee -a store/ledgers/*.log > /dev/null");
    s.mount("");
    assert_eq!(
        s.sh("bookiefs gc m > /dev/null; cat m/log; stat -c %s store/ledgers/*.log"),
        format!("kept\n{size}")
    );
}

#[test]
fn clean_threshold_deletes_the_oldest_retired_ledgers_and_no_more() {
    let s = scratch!();
    s.mount("capacity=64MiB,on-delete=retire,clean-threshold=50%");
    s.sh("head -c 10M /dev/urandom > m/live; for n in 1 2 3 4; do head -c 8M /dev/urandom > m/$n; rm m/$n; done; echo checkpoint > m/.bookie/control");
    wait_for("cleaning", || s.status()["disks"][0]["usage"].as_f64() < Some(0.5));
    assert_eq!(s.sh("ls m m/.bookie/retired | grep -oE '^(live|[0-9])' | xargs; grep -c 'above clean-threshold' m/.bookie/events"), "live 3 4\n2");
}

#[test]
fn a_reader_is_told_when_clean_threshold_overrides_its_cursor() {
    let s = scratch!();
    s.mount("capacity=64MiB,retired-max-age=10ms");
    s.sh("touch m/log; bookiefs read m/log --cursor c; dd if=/dev/urandom of=m/log bs=512k count=80; bookiefs retire m/log; echo kept >> m/log
          echo x >> m/canary; bookiefs retire m/canary");
    wait_for("retention to pass by", || s.status()["retired_ledgers"] == 1);
    s.control("checkpoint\nset clean-threshold 0.5");
    wait_for("cleaning", || s.report("events").contains("a cursor had not read it all"));
    assert_eq!(
        s.sh("bookiefs read m/log --cursor c 2>&1"),
        "bookiefs: gap in m/log: entries 0 to 79 were deleted\nkept"
    );
}
