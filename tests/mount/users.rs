//! What one user can take from the others, and see of theirs.

use crate::fixture::*;

#[test]
fn a_user_can_have_only_so_many_reports_open() {
    let s = scratch!("root", "/usr/bin/python3", "setpriv");
    s.mount("");
    let opened = s.sh(&format!(
        "ulimit -n 2000; {NOBODY} /usr/bin/python3 -c '
import errno, os
held = []
try:
    while True: held.append(os.open(\"m/.bookie/state\", os.O_RDONLY))
except OSError as error: print(len(held), errno.errorcode[error.errno])'"
    ));
    assert_eq!(opened, "1024 ENFILE");
    assert!(s.report("events").contains("a user can have 1024 reports open"));
    wait_for("the closes", || s.run(&format!("{NOBODY} cat m/.bookie/state")).status.success());
}

#[test]
fn a_user_can_own_only_so_many_files() {
    let s = scratch!("root", "setpriv");
    s.mount("max-files-per-user=10");
    s.fails(&format!("chmod 777 m; {NOBODY} touch m/{{1..11}}"), "m/11': Disk quota exceeded");
    s.sh(&format!("touch m/root{{1..11}}; rm m/1; {NOBODY} touch m/11"));
    assert!(s.report("events").contains("raise max-files-per-user"));
}

#[test]
fn a_seal_of_a_sparse_file_holds_up_no_other_users() {
    let s = scratch!("root", "setpriv");
    s.mount("");
    s.sh(&format!("cp {BINARY} .; chmod 777 m; {NOBODY} truncate -s 16G m/sparse{{1..6}}; echo x >> m/log"));
    s.spawn(&format!("for n in {{1..6}}; do {NOBODY} ./bookiefs seal m/sparse$n >> digests & done; wait"));
    wait_for("a seal to begin", || s.report("ledgers").contains("sealed"));
    s.sh("bookiefs seal m/log");
    assert_eq!(s.sh("cat digests"), "");
}

#[test]
fn info_and_the_search_by_time_show_nothing_of_a_ledger_that_the_user_may_not_read() {
    let s = scratch!("root", "setpriv");
    s.mount("");
    s.sh(&format!(
        "cp {BINARY} .; umask 077; echo secret >> m/log; sleep 0.01; date +@%s.%N > between; sleep 0.01"
    ));
    s.sh("echo secret >> m/log; bookiefs retire m/log; chmod 644 m/log; echo public >> m/log");
    assert!(s.sh("bookiefs info m/log").contains("earlier ledger"));
    assert!(!s.sh(&format!("{NOBODY} ./bookiefs info m/log")).contains("earlier ledger"));
    assert_eq!(
        s.sh(&format!("{NOBODY} ./bookiefs read m/log --since $(cat between) 2>&1")),
        "bookiefs: gap in m/log: entries 0 to 1 are in a retired ledger that you may not read\npublic"
    );
}
