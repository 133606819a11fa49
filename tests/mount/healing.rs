//! Restoring damaged blocks from a backup, on a mount and off it.

use crate::backups::damage;
use crate::fixture::*;

const OPTIONS: &str = "compression=none,read-cache=1MiB,entry-log-size=1MiB,compaction-rate=none";
const CHECKPOINT: &str = "echo checkpoint > m/.bookie/control";

/// Each ends with the store mounted, and returns the exit code of the healing.
const WAYS: [fn(&Scratch) -> Option<i32>; 2] = [
    |s| s.run("bookiefs heal m --from copy").status.code(),
    |s| {
        s.unmount();
        let said = s.sh("bookiefs check store --repair --from copy || [ $? = 1 ]");
        s.mount(OPTIONS);
        Some(i32::from(said.contains("lost bytes give EIO")))
    },
];

#[test]
fn every_kind_of_damage_to_entry_logs_is_undone_with_each_entrys_time() {
    for heal in WAYS {
        let s = scratch!();
        s.mount(OPTIONS);
        s.sh("for n in {1..20}; do seq $n 7 400000 >> m/a; seq $n 9 100000 >> m/b; done
              truncate -s +1M m/b; echo end >> m/b; mkdir m/{1..500}; bookiefs attest m > receipt; bookiefs backup m copy");
        let view = "for file in a b; do bookiefs read m/$file --json | sha256sum; done";
        let expected = s.sh(view);
        for harm in [
            "for log in $logs; do printf XXXX | dd of=$log bs=1 seek=2000 conv=notrunc status=none; done",
            "truncate -s -100k $(ls -S $logs | head -n 2)",
            "rm $logs",
            "rm $logs; rm -r store/index",
            "printf XXXX | dd of=$(ls -S $logs | head -n 1) bs=1 seek=2000 conv=notrunc status=none
             bookiefs check store --repair || [ $? = 1 ]",
        ] {
            s.sh(&format!("bookiefs unmount m; logs=$(ls store/ledgers/*.log); {harm}"));
            s.mount(OPTIONS);
            s.fails("cat m/a m/b > /dev/null", "Input/output error");
            assert_eq!(heal(&s), Some(0), "{harm}");
            assert_eq!(s.sh(view), expected, "{harm}");
            assert!(!s.report("status").contains("damaged"));
            s.sh("bookiefs scrub m; bookiefs verify m --receipt receipt; bookiefs unmount m; bookiefs check store");
            s.mount(OPTIONS);
        }
        let stored: u64 = s.sh("du -cb store/ledgers/*.log | tail -n 1 | cut -f 1").parse().unwrap();
        let live = s.status()["bytes"]["live"].as_u64().unwrap();
        assert!(live < stored && live > stored * 9 / 10, "{live} of {stored}");
    }
}

#[test]
fn what_the_backup_has_of_a_block_comes_back_and_a_later_backup_gives_the_rest() {
    for heal in WAYS {
        let s = scratch!();
        s.mount(OPTIONS);
        s.sh(&format!("echo older-line >> m/log; bookiefs backup m copy; echo newer >> m/log; bookiefs backup m later; {CHECKPOINT}"));
        damage(&s, "older-line");
        assert_eq!(heal(&s), Some(1));
        assert_eq!(
            s.sh("head -c 11 m/log; ! cat m/log > /dev/null; ls store/ledgers/set-aside | wc -l"),
            "older-line\n1"
        );
        s.sh("rm -r copy; mv later copy");
        assert_eq!(heal(&s), Some(0));
        assert_eq!(s.sh("cat m/log"), "older-line\nnewer");
    }
}

#[test]
fn bytes_that_the_store_never_had_are_not_taken_from_a_backup() {
    for heal in WAYS {
        let s = scratch!();
        s.mount(OPTIONS);
        s.sh("touch m/whole m/part; bookiefs unmount m; cp -a store older");
        s.mount(OPTIONS);
        s.sh("echo other-past >> m/whole; echo other >> m/part; bookiefs backup m copy; bookiefs unmount m; rm -r store; mv older store");
        s.mount(OPTIONS);
        s.sh(&format!(
            "echo whole-line >> m/whole; echo first >> m/part; echo partial-line >> m/part; {CHECKPOINT}"
        ));
        damage(&s, "whole-line");
        damage(&s, "partial-line");
        assert_eq!(heal(&s), Some(1));
        assert_eq!(s.sh("cat m/whole m/part || :"), "");

        s.sh("bookiefs mount store2 m2; bookiefs backup m2 theirs; bookiefs mount copy old -o ro");
        s.fails("bookiefs heal m --from theirs", "is no backup of this store");
        s.fails("bookiefs heal m --from copy", "unmount it first");
        s.fails("bookiefs heal m --from old", "name the backup's own directory");
    }
}

#[test]
fn a_full_store_is_healed_and_a_killed_worker_does_not_stop_that() {
    let s = scratch!("root");
    s.disk("store", "tmpfs", 64);
    s.mount("compression=none,compaction-rate=64MiB,check-interval=10ms");
    s.sh("echo saved-line >> m/log; ! cat /dev/urandom >> m/big 2> /dev/null; bookiefs backup m copy");
    s.await_state("full");
    damage(&s, "saved-line");
    let healing = s.spawn("bookiefs heal m --from copy > /dev/null");
    wait_for("the healing", || s.run("grep -q :$(stat -c %i copy)' ' /proc/locks").status.success());
    s.kill_worker();
    assert_eq!(s.finish(healing, None), Some(0));
    assert_eq!(s.sh("cat m/log; bookiefs scrub m > /dev/null"), "saved-line");
}

#[test]
fn a_repair_that_has_lost_the_catalog_says_what_more_the_backup_has() {
    let s = scratch!();
    s.mount(OPTIONS);
    s.sh("head -c 3M /dev/urandom > m/log; bookiefs backup m copy; bookiefs unmount m; rm store/ledgers/*.{catalog,log} store/journal/*.journal");
    let said = s.sh("bookiefs check store --from copy || [ $? = 4 ]");
    assert!(said.contains("the backup, which has 3.0 MiB that this store will lack"), "{said}");
}
