//! A repair that is cut short, and a mount that meets a write error.

use crate::fixture::*;

#[test]
fn a_repair_that_is_killed_at_any_step_can_be_run_again_to_the_same_end() {
    let s = scratch!("strace");
    s.mount("journal-size=4MiB,entry-log-size=1MiB,reserve=0");
    s.sh("head -c 600k /dev/urandom > m/rotten; seq 50000 > m/intact; echo checkpoint > m/.bookie/control
          echo only in the journal >> m/intact; sync m/intact");
    s.kill_daemon();
    s.sh("rm store/journal/COOKIE
          printf rot | dd of=store/ledgers/0000000001.log bs=1 seek=200000 conv=notrunc; mv store damaged");
    let repair_and_list = || {
        s.sh("bookiefs check store --repair > /dev/null || test $? = 1; bookiefs check store > /dev/null
              rm -rf out; bookiefs export store out 2>&1 | grep 'are lost' || :; md5sum out/*
              original=damaged/ledgers/0000000001.log; aside=store/ledgers/set-aside/0000000001.log
              cmp -n $(stat -c %s $original) $original $aside; stat -c 'links: %h' $aside")
    };
    s.sh("cp -a damaged store");
    let expected = repair_and_list();
    assert!(expected.contains("rotten: bytes ") && s.sh("tail -n 1 out/intact") == "only in the journal");

    // A name that begins with a question mark may be missing from the machine's architecture.
    for calls in ["fsync", "fdatasync", "unlinkat", "linkat", "?rename,?renameat,renameat2"] {
        let mut kills = 0;
        loop {
            let inject = format!("-e trace={calls} -e inject={calls}:signal=KILL:when={}", kills + 1);
            s.sh("rm -rf store; cp -a damaged store");
            let traced =
                s.run(&format!("set -f; strace -o /dev/null {inject} bookiefs check store --repair || exit"));
            if traced.status.code() != Some(128 + libc::SIGKILL) {
                assert!(String::from_utf8_lossy(&traced.stdout).contains(": repaired"), "{traced:?}");
                break;
            }
            kills += 1;
            assert_eq!(repair_and_list(), expected, "after a kill at call {kills} of {calls}");
        }
        assert!(kills > 0, "a repair never calls {calls}");
    }
}

#[test]
fn a_write_error_while_a_mount_clears_debris_leaves_the_store_readable() {
    let s = scratch!();
    s.mount("");
    s.sh("seq 1000 | tee expected > m/log");
    s.unmount();
    // The mount takes this for a log that was never committed, and cannot delete it.
    s.sh("mkdir store/ledgers/0000000099.log");
    s.mount("");
    assert!(s.sh("cmp expected m/log; cat m/.bookie/status").contains("0000000099.log"));
    s.fails("echo more >> m/log", "Read-only file system");
    s.sh("bookiefs unmount m || :; rmdir store/ledgers/0000000099.log; bookiefs mount store m; echo more >> m/log");
}
