//! A clock that jumps, by libfaketime.

use crate::fixture::*;

/// The daemon's clock is off by what the file `offset` says.
fn mount_with_false_clock(s: &Scratch, options: &str) {
    s.sh(&format!(
        "test -e offset || echo +0 > offset
         LD_PRELOAD=$(faketime -m now printenv LD_PRELOAD) FAKETIME_TIMESTAMP_FILE=$D/offset FAKETIME_NO_CACHE=1 \
         FAKETIME_DONT_FAKE_MONOTONIC=1 bookiefs mount store m -o {options}"
    ));
}

fn set_clock(s: &Scratch, offset: &str) {
    s.sh(&format!("echo {offset} > offset.new; mv offset.new offset"));
}

#[test]
fn one_write_from_the_future_spoils_neither_later_times_nor_retention() {
    let s = scratch!("faketime");
    mount_with_false_clock(&s, "min-age=1s,retired-max-age=1s");
    s.sh("echo before | tee m/log m/other");
    set_clock(&s, "+5y");
    s.sh("echo future | tee -a m/log m/other");
    set_clock(&s, "+0");
    s.sh("echo after >> m/log");
    assert!(s.report("status").contains("warning: the clock has jumped"), "{}", s.report("status"));
    for _ in 0..2 {
        assert_eq!(s.sh("bookiefs read m/log --until now"), "before\nafter");
        assert_eq!(s.sh("bookiefs read m/log --since +1h"), "future");
        assert_eq!(s.sh("bookiefs read m/log --since -1h"), "before\nfuture\nafter");
        s.sh("bookiefs unmount m; bookiefs check store");
        s.mount("min-age=1s,retired-max-age=1s");
    }
    s.sh("bookiefs retire m/log; echo last >> m/log");
    wait_for("retention", || s.status()["retired_ledgers"] == 0);
    assert_eq!(s.sh("bookiefs read m/log --since -1h --until now"), "last");
    wait_for("min-age to pass", || s.run("rm m/other").status.success());
}

#[test]
fn a_small_step_back_keeps_the_times_in_order_and_needs_no_feature() {
    let s = scratch!("faketime");
    mount_with_false_clock(&s, "defaults");
    s.sh("echo one >> m/log");
    set_clock(&s, "-50m");
    s.sh("echo two >> m/log");
    assert_eq!(
        s.sh("bookiefs read m/log --json | cut -d, -f3 | uniq | wc -l; grep -c time-steps store/COOKIE || :"),
        "1\n0"
    );
    s.sh("bookiefs status m");
}

#[test]
fn a_jump_ahead_deletes_nothing_until_the_operator_trusts_the_clock() {
    let s = scratch!("faketime");
    let options = "min-age=30d,max-age=1s";
    mount_with_false_clock(&s, options);
    s.sh("echo kept >> m/log");
    set_clock(&s, "+1y");
    s.fails("rm m/log", "Operation not permitted");
    s.unmount();
    set_clock(&s, "+2y");
    mount_with_false_clock(&s, options);
    s.sh("touch m/canary");
    wait_for("retention to pass by", || !s.path("m/canary").exists());
    assert_eq!(s.sh("cat m/log"), "kept");
    s.control("trust-clock");
    wait_for("retention", || !s.path("m/log").exists());
    s.sh("bookiefs status m");
}
