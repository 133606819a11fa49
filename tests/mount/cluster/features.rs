//! Volumes that a newer bookiefs has upgraded.

use crate::fixture::*;

/// Has the volume's record list the feature "future", and have a field that this bookiefs does not know.
fn upgrade(s: &Scratch, need: &str) {
    s.sh(&format!("$DEV java $PEER upgrade {need} >&2"));
}

/// All that STORE and the volume's nodes hold, apart from the log file.
fn fingerprint(s: &Scratch) -> String {
    s.sh("rm -rf nodes; $DEV java $PEER dump nodes >&2; find nodes store -type f ! -name bookiefs.log | sort | xargs md5sum")
}

#[test]
fn an_unknown_feature_is_refused_by_name_as_far_as_it_is_needed_and_nothing_changes() {
    let s = scratch!();
    s.sh("bookiefs mount store m; echo one >> m/log; bookiefs unmount m");
    let writers = [
        "bookiefs mount store m",
        "bookiefs mount new m -o $ON,takeover",
        "bookiefs check store --repair",
        "bookiefs volume destroy $CLUSTER $VOLUME --force",
    ];
    let readers = ["bookiefs mount store m -o ro", "bookiefs check store", "bookiefs export store out"];

    upgrade(&s, "read");
    let before = fingerprint(&s);
    for command in writers.iter().chain(&readers) {
        s.fails(command, "\"future\", without which it cannot be read");
    }
    assert_eq!(fingerprint(&s), before);

    upgrade(&s, "write");
    let before = fingerprint(&s);
    for command in writers {
        s.fails(command, "\"future\", without which it cannot be changed");
    }
    assert_eq!(s.sh("bookiefs mount store m -o ro; cat m/log; bookiefs unmount m"), "one");
    assert_eq!(fingerprint(&s), before);
    assert!(
        s.sh("bookiefs export store out; grep -x one out/log; bookiefs check store").contains("\"future\"")
    );

    upgrade(&s, "ignorable");
    assert_eq!(s.sh("bookiefs mount store m; echo two >> m/log; cat m/log; bookiefs unmount m"), "one\ntwo");
    let record = s.sh("$DEV java $PEER dump last >&2; cat last/data; test ! -e new/COOKIE");
    assert!(record.starts_with(r#"{"format":2,"features":[{"name":"future""#), "{record}");
    assert!(record.contains(r#""added":1"#), "{record}");
}

#[test]
fn a_follower_stops_by_name_at_a_feature_that_it_needs_to_read() {
    let s = scratch!();
    s.mount("");
    s.sh("echo before >> m/log; sync m/log; bookiefs mount follower f -o $ON,ro");
    wait_for("the follower", || s.run("cat f/log").stdout == b"before\n");
    upgrade(&s, "read");
    s.sh("echo after >> m/log; sync m/log");
    wait_for("the follower to say why", || s.sh("cat f/.bookie/events").contains("\"future\""));
    assert_eq!(s.sh("cat f/log"), "before");
    s.fails("bookiefs restart f", "\"future\"");
    // The volume can be destroyed again.
    upgrade(&s, "ignorable");
}
