//! A user fills the store with what is not data: names, symbolic links, and the holes of cursors.

use crate::fixture::*;
use crate::upgrades::{FIRST_RELEASE, build_release};

/// A Python expression makes the `n`th thing. This makes them until one is refused, and prints how many there are.
fn until_refused(make: &str) -> String {
    format!(
        "{NOBODY} /usr/bin/python3 -c '
import errno, os
for n in range(300_000):
    try: {make}
    except OSError as error:
        assert error.errno in (errno.ENOSPC, errno.EROFS), error
        break
print(n)'"
    )
}

const EMPTY_FILE: &str = r#"os.mknod("m/pub/%0200d" % n)"#;
const SYMLINK: &str = r#"os.symlink(os.urandom(2000).hex(), "m/pub/%d" % n)"#;
/// A user who may only read leaves 1,000 holes in each of 63 cursors, as far as that is allowed.
const LEAVE_HOLES: &str = "for n in {1..63}; do bookiefs ack m/log --cursor c$n $(seq 1 2 2000) || :; done";

fn make_cursors(s: &Scratch) {
    s.sh(&format!(
        "cp {BINARY} .; for n in {{1..2001}}; do echo $n; done >> m/log; head -c 10M /dev/urandom > m/big
         for n in {{1..63}}; do {NOBODY} ./bookiefs read m/log --cursor c$n --no-ack > /dev/null; done
         echo checkpoint > m/.bookie/control"
    ));
}

fn leave_holes(s: &Scratch, rounds: u32) {
    s.sh(&format!(
        "for _ in {{1..{rounds}}}; do PATH=$D:$PATH {NOBODY} bash -c '{LEAVE_HOLES}' 2> /dev/null; done"
    ));
}

fn bytes_in_ledger_dir(s: &Scratch) -> u64 {
    s.sh("du -sB1 store/ledgers | cut -f1").parse().unwrap()
}

fn empty_and_write(s: &Scratch) {
    s.sh("find m -mindepth 1 -name .bookie -prune -o -print0 | tac -s '' | xargs -0 rm -d");
    s.await_state("writable");
    s.sh("echo again >> m/new; sync m/new; bookiefs unmount m; bookiefs check store");
}

#[test]
fn empty_files_stop_at_the_threshold_and_deleting_them_gives_the_room_back() {
    let s = scratch!("root", "mkfs.ext4", "/usr/bin/python3", "setpriv");
    s.disk("store", "ext4", 64);
    s.mount("");
    s.sh("mkdir -m 777 m/pub; echo kept >> m/log");
    s.fill_to("store", 0.8);
    let before = bytes_in_ledger_dir(&s);
    let made: u64 = s.sh(&until_refused(EMPTY_FILE)).parse().unwrap();
    assert!((5000..100_000).contains(&made) && s.usage("store") <= 0.95, "{made}: {}", s.usage("store"));
    assert!(s.report("status").contains("even if the files are empty"), "{}", s.report("status"));
    s.sh("mv m/log m/log.1; touch m/log; bookiefs unmount m; bookiefs mount store m");
    empty_and_write(&s);
    assert!(bytes_in_ledger_dir(&s) < before + MIB / 2);
}

#[test]
fn a_full_store_gives_each_user_a_small_allowance_and_root_its_own() {
    let s = scratch!("root", "/usr/bin/python3", "setpriv");
    s.mount("capacity=64MiB");
    s.sh("mkdir -m 777 m/pub; seq 100 | while read n; do echo $n; done >> m/log; bookiefs read m/log --cursor c --no-ack");
    let before = bytes_in_ledger_dir(&s);
    s.fails("cat /dev/urandom >> m/big", "No space left");
    let made: u64 = s.sh(&until_refused(SYMLINK)).parse().unwrap();
    assert!((1..20).contains(&made), "{made}");
    s.sh("for n in {0..99}; do bookiefs ack m/log --cursor c $n; done; mv m/log m/log.1; touch m/log");
    empty_and_write(&s);
    s.sh("bookiefs mount store m -o capacity=64MiB; bookiefs gc m");
    assert!(bytes_in_ledger_dir(&s) < before + MIB / 2);
}

#[test]
fn symbolic_links_count_against_capacity() {
    let s = scratch!("root", "/usr/bin/python3", "setpriv");
    s.mount("capacity=64MiB");
    s.sh("mkdir -m 777 m/pub");
    let before = bytes_in_ledger_dir(&s);
    s.sh(&until_refused(SYMLINK));
    assert_eq!(s.report("state"), "full\n");
    assert!(bytes_in_ledger_dir(&s) < before + 61 * MIB);
    empty_and_write(&s);
    assert!(bytes_in_ledger_dir(&s) < before + MIB / 2);
}

#[test]
fn cursors_with_holes_cannot_take_the_room_that_deleting_needs() {
    let s = scratch!("root", "setpriv");
    s.disk("store", "tmpfs", 64);
    s.mount("");
    make_cursors(&s);
    s.exhaust("store");
    leave_holes(&s, 1);
    s.sh("bookiefs cursor m/log c1 --remove --user 65534");
    empty_and_write(&s);
}

#[test]
#[ignore = "builds the first release; run by tests/run.sh --soak"]
fn a_store_that_the_first_release_has_wedged_can_be_emptied() {
    if !can_run(&["git"]) {
        return;
    }
    let released = build_release(FIRST_RELEASE);
    let with_files = |s: &Scratch| drop(s.sh(&until_refused(r#"os.mknod("m/pub/%d" % n)"#)));
    let with_symlinks = |s: &Scratch| drop(s.sh(&until_refused(SYMLINK)));
    let with_holes = |s: &Scratch| {
        make_cursors(s);
        s.take_last_byte("store");
        leave_holes(s, 30);
    };
    for wedge in [&with_files as &dyn Fn(&Scratch), &with_symlinks, &with_holes] {
        let s = scratch!("root", "mkfs.ext4", "/usr/bin/python3", "setpriv");
        s.disk("store", "ext4", 64);
        s.sh(&format!("{released} mount store m; mkdir -m 777 m/pub"));
        wedge(&s);
        s.take_last_byte("store");
        let old = s.run(
            "find m -mindepth 1 -name .bookie -prune -o ! -type d -print0 | xargs -0 rm 2>&1 | head -n 1",
        );
        println!("the first release: {}", String::from_utf8_lossy(&old.stdout));
        s.kill_daemon();
        s.mount("");
        empty_and_write(&s);
    }
}

#[test]
fn unlinking_under_on_delete_retire_keeps_to_the_threshold_and_says_how_to_go_on() {
    let s = scratch!("root", "/usr/bin/python3", "setpriv");
    s.disk("store", "tmpfs", 64);
    s.mount("on-delete=retire");
    s.sh("mkdir -m 777 m/pub");
    s.fill_to("store", 0.92);
    s.sh(&until_refused(
        r#"os.write(file := os.open("m/pub/%0200d" % n, os.O_CREAT | os.O_WRONLY), b"x"); os.close(file)"#,
    ));
    s.fails("rm -r m/pub", "No space left");
    assert!(
        s.usage("store") <= 0.95
            && s.report("events").contains("first delete some files in .bookie/retired/")
    );
    s.sh("sync m; until rm -r m/pub 2> /dev/null; do find m/.bookie/retired/ -type f -delete; done");
    s.sh("find m/.bookie/retired/ -type f -delete");
    s.await_state("writable");
}
