//! The history: what it records, who may read it, and what it outlasts.

use std::fs::{self, File};

use serde_json::{Value, json};

use crate::fixture::*;

fn records(s: &Scratch) -> Vec<Value> {
    s.report("history").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The records about files, each as its event and these of its fields.
fn outline(s: &Scratch, fields: &[&str]) -> Vec<String> {
    let is_change = |record: &Value| record["path"].is_string() && record["event"] != "digest";
    let show = |record: Value| {
        let values = ["event"].iter().chain(fields).filter_map(|field| record[field].as_str());
        values.collect::<Vec<_>>().join(" ")
    };
    records(s).into_iter().filter(is_change).map(show).collect()
}

#[test]
fn a_swap_under_min_age_leaves_a_trace_that_names_its_author() {
    let s = scratch!("root", "setpriv");
    s.mount_with_config("[[rule]]\npath = 'audit/'\nmin-age = '365d'");
    s.sh(&format!(
        "cp {BINARY} .; mkdir -m 777 m/audit m/app; {NOBODY} sh -c 'echo paid >> m/audit/pay.log'"
    ));
    s.sh(&format!(
        "cd m; {NOBODY} sh -c 'mv audit/pay.log app/.x; printf forged >> audit/pay.log; ../bookiefs seal audit/pay.log'"
    ));
    let told = s.sh("bookiefs history m/audit/pay.log | cut -c 22- | sed -E 's/(ledger|pid) [0-9]+/\\1 N/g'");
    assert_eq!(
        told,
        "created audit/pay.log (ledger N), by nobody (uid 65534) with sh (pid N)\n\
         renamed audit/pay.log (ledger N, 5 B) to app/.x, by nobody (uid 65534) with mv (pid N)\n\
         created audit/pay.log (ledger N), by nobody (uid 65534) with sh (pid N)\n\
         sealed audit/pay.log (ledger N, 6 B), by nobody (uid 65534) with bookiefs (pid N)"
    );
    let digest = s.sh("bookiefs history m/audit --json | grep -oP '\"sha256\":\"\\K\\w+'");
    assert_eq!(format!("{digest}  -"), s.sh("printf forged | sha256sum"));
    assert_eq!(s.sh("bookiefs history m/audit/pay.log --since +1m"), "");

    s.fails(&format!("{NOBODY} ./bookiefs history m/audit/pay.log"), "only root and the mounting user");
    s.fails(&format!("{NOBODY} ./bookiefs attest m"), "only root and the mounting user");
    let before = s.report("history");
    for attempt in [
        "echo x >> $f",
        ": > $f",
        "truncate -s 0 $f",
        "rm -f $f",
        "mv $f m/x",
        "mv m/app/.x $f",
        "ln $f m/x",
        "chmod 777 $f",
    ] {
        s.fails(&format!("f=m/.bookie/history; {attempt}"), "Operation not permitted");
    }
    assert_eq!(s.report("history"), before);
    s.sh(
        "cp m/.bookie/history copy; cmp copy m/.bookie/history; tail -n 1 m/.bookie/history | grep -q digest",
    );
}

#[test]
fn each_kind_of_change_has_its_record() {
    let s = scratch!("root", "setfacl");
    s.mount_with_config(
        "on-truncate = 'retire'
         [[rule]]\npath = 'r'\nroll-size = 2\nroll-keep = 1
         [[rule]]\npath = 'old'\nmax-age = '10ms'
         [[rule]]\npath = 'kept'\nmin-age = '1y'",
    );
    s.sh("cd m; mkdir d; echo 1 > d/a; ln d/a b; rm d/a; mv d e; chmod 600 b; chown 7:8 b; setfacl -m u:9:r b; : > b
          ln -s b $'odd \"\\n\\xff'; echo 1 > c; echo 1 > n; mv n c; rmdir e; echo 1 >> r; echo 2 >> r
          echo 1 > kept; bookiefs unprotect kept --reason why; rm kept; echo 1 > old");
    wait_for("retention", || s.report("history").contains("max-age=10ms\"}\n") && !s.path("m/old").exists());
    let retired = |text: String| text.split('~').next().unwrap().to_owned();
    assert_eq!(
        outline(&s, &["path", "old", "new", "reason", "cause", "remains", "to"])
            .into_iter()
            .map(retired)
            .collect::<Vec<_>>(),
        [
            "create d",
            "create d/a",
            "link d/a b",
            "unlink d/a b",
            "rename d e",
            "chmod b 0644 0600",
            "chown b 0:0 7:8",
            "acl b none u::rw-,u:9:r--,g::---,m::r--,o::---",
            "chmod b 0600 0640",
            "retire b .bookie/retired/b",
            "create odd \"\\x0a\\xff",
            "create c",
            "create n",
            "retire c .bookie/retired/c",
            "rename n c",
            "delete e",
            "create r",
            "roll r roll-size=2B .bookie/retired/r",
            "roll r roll-size=2B .bookie/retired/r",
            "delete .bookie/retired/r",
            "create kept",
            "unprotect kept why",
            "delete kept",
            "create old",
            "delete old max-age=10ms",
        ]
    );
    let hashed = || {
        s.sh("bookiefs history m/.bookie/retired --json | grep -c '\"digest\"' || :").parse::<u32>().unwrap()
    };
    wait_for("the digests of the three ledgers that have ended", || hashed() >= 3);
    assert!(
        s.sh("mkdir -p m/p/q; touch m/p/q/f; mv m/p m/z; bookiefs history m/z/q/f").contains("created p/q/f")
    );
    assert!(s.sh("bookiefs history m/r").contains(", because of roll-keep=1"));
}

#[test]
fn mounts_takeovers_and_settings_are_recorded_and_events_outlast_a_worker() {
    let s = scratch!();
    s.mount_with_config("[[rule]]\npath = 'audit/'\nmin-age = '365d'");
    s.sh("echo x > m/f");
    s.control("set max-age 30d\nread-only on\nread-only off");
    s.fails("echo x > m/f", "not permitted");
    let events = s.report("events");
    assert!(events.contains("the settings have changed: max-age from \"none\" to \"30d\""), "{events}");
    s.kill_worker();
    s.sh("bookiefs restart m");
    assert!(s.report("events").starts_with(&events), "{}", s.report("events"));
    s.unmount();
    s.mount("");

    let is_wanted = |record: &Value| match record["event"].as_str().unwrap() {
        "setting" => ["max-age", "read-only", "rule 1"].contains(&record["name"].as_str().unwrap()),
        event => ["mount", "takeover"].contains(&event),
    };
    let show = |record: Value| {
        ["event", "name", "old", "new"].map(|field| record[field].as_str().unwrap_or("")).join("|")
    };
    assert_eq!(
        records(&s).into_iter().filter(is_wanted).map(show).collect::<Vec<_>>(),
        [
            "mount|||",
            "setting|rule 1|none|path=audit/ min-age=365d",
            "setting|max-age|none|30d",
            "setting|read-only|off|on",
            "setting|read-only|on|off",
            "takeover|||",
            "takeover|||",
            "mount|||",
            "setting|max-age|30d|none",
            "setting|rule 1|path=audit/ min-age=365d|none",
        ]
    );
}

#[test]
fn each_change_has_one_record_however_often_the_worker_is_killed() {
    let s = scratch!();
    s.mount("");
    let changer = s.spawn("n=0; until [ -e stop ]; do : > m/a$n; mv m/a$n m/b$n; rm m/b$n; n=$((n + 1)); done; echo $n > rounds");
    for _ in 0..s.rounds(20) {
        std::thread::sleep(std::time::Duration::from_millis(30));
        s.kill_worker();
    }
    s.sh("touch stop");
    assert_eq!(s.finish(changer, None), Some(0));
    let round = |n| [format!("create a{n}"), format!("rename a{n}"), format!("delete b{n}")];
    let expected: Vec<_> = (0..s.sh("cat rounds").parse::<u32>().unwrap()).flat_map(round).collect();
    assert_eq!(outline(&s, &["path"]), expected);
}

#[test]
fn a_flood_is_counted_and_pushes_out_neither_records_nor_events_nor_the_log() {
    let s = scratch!("root", "setpriv");
    s.mount("history-max-size=1MiB");
    s.sh("chmod 777 m; echo x > m/first; rm m/first; echo x > m/sealed; chmod 666 m/sealed");
    s.control("trust-clock");
    s.sh(&format!(
        "cd m; {NOBODY} bash -c 'for n in {{1..4500}}; do echo x > $n; echo y 2> /dev/null > $n; done; rm [0-9]*' 2> /dev/null"
    ));
    assert!(s.sh("bookiefs history m/first").contains("deleted first"));
    let of_event = |name: &str| -> u64 {
        let count =
            |record: &Value| record["counts"][name].as_u64().unwrap_or((record["event"] == name).into());
        records(&s).iter().filter(|record| record["uid"] == 65534).map(count).sum()
    };
    assert_eq!([of_event("create"), of_event("delete")], [4500, 4500]);
    assert!(s.report("history").len() < 100 << 10);
    assert!(s.report("events").contains("the clock is trusted"));
    s.await_logged("the clock is trusted");
    s.await_logged("too many to log");
}

#[test]
fn old_segments_go_by_size_and_by_age_and_a_reader_reads_on() {
    let s = scratch!();
    s.mount("history-max-size=64KiB");
    let mut opened_early = File::open(s.path("m/.bookie/history")).unwrap();
    let mut read = Vec::new();
    for round in 0..500 {
        s.control(&format!("set read-cache {}MiB", 1 + round % 2));
        std::io::Read::read_to_end(&mut opened_early, &mut read).unwrap();
    }
    assert_eq!(String::from_utf8(read).unwrap().matches("\"name\":\"read-cache\"").count(), 500);
    let size = fs::metadata(s.path("m/.bookie/history")).unwrap().len();
    assert!((48 << 10..70 << 10).contains(&size), "{size}");
    assert!(records(&s).iter().any(|record| record["cause"] == "history-max-size=64KiB"));
    assert!(s.report("events").contains("the history is at history-max-size=64KiB"));

    s.control("set history-max-age 1s");
    wait_for("the old segments to go", || !s.report("history").contains("read-cache"));
    assert_eq!(records(&s)[0]["event"], json!("segment"));
}
