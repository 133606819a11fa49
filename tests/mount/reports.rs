//! `/.bookie/`, and the commands that show it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::fixture::*;

#[test]
fn hostile_names_break_no_report() {
    let s = scratch!("promtool");
    s.sh(r#"bookiefs mount $'st"o\\re\n' m"#);
    let names: [&[u8]; 4] = [b"two\nlines", b"\"quoted\" \\n", b"\x1b[2Jescape", b"\xff\xfe"];
    for name in names {
        let path = s.path("m").join(OsStr::from_bytes(name));
        std::fs::write(&path, "x").unwrap();
        assert_eq!(errno(std::fs::write(&path, "y")), Some(libc::EPERM));
    }
    for report in ["status", "status.json", "disks", "metrics", "config", "ledgers", "events"] {
        assert!(!s.report(report).contains(|c: char| c.is_control() && c != '\n'), "{report}");
    }
    assert_eq!(s.sh("awk '{ print NF }' m/.bookie/{ledgers,disks} | uniq -c | xargs"), "1 8 8 7");
    assert_eq!(s.sh("grep -c ' refused 1 EPERM' m/.bookie/events"), "4");
    s.sh(r#"promtool check metrics < m/.bookie/metrics; awk 'NR > 1 { print "retire", $7 }' m/.bookie/ledgers > m/.bookie/control"#);
    assert_eq!(s.status()["retired_ledgers"], 4);
    assert_eq!(s.sh("awk '$2 == \"retired\" { print NF }' m/.bookie/ledgers | xargs"), "8 8 8 8");
}

#[test]
fn another_user_learns_no_names_and_has_no_control() {
    let s = scratch!("root");
    s.mount("on-delete=retire");
    s.sh("mkdir -m 700 m/dir; echo x | tee m/dir/secret m/dir/secret2; rm m/dir/secret2; (: > m/dir/secret) || :");
    let seen = s
        .sh(&format!("{NOBODY} sh -c 'cat m/.bookie/*; ls -R m/.bookie m/.bookie/retired' 2>/dev/null || :"));
    assert!(seen.contains("writable") && !seen.contains("secret"), "{seen}");
    s.fails(&format!("{NOBODY} sh -c 'echo gc > m/.bookie/control'"), "Permission denied");
}

#[test]
fn repeated_refusals_fold_into_one_event_that_names_the_way_out() {
    let s = scratch!();
    s.mount("");
    s.sh("echo x >> m/log; for n in {1..50}; do truncate -s 0 m/log 2>/dev/null || :; done");
    let event = s.sh("grep refused m/.bookie/events");
    assert!(
        event.contains(" refused 50 EPERM: truncate log by truncate (pid ")
            && event.contains("on-truncate=retire"),
        "{event}"
    );
    assert_eq!(s.metric("refusals_total{errno=\"EPERM\"}"), 50.0);
}

#[test]
fn control_changes_settings_and_config_reads_back() {
    let s = scratch!();
    s.mount_with_config("on-delete = 'retire'\n[[rule]]\npath = '*.log'\nroll-size = '1MiB'\n");
    s.sh("cat m/.bookie/control > m/.bookie/control; printf 'set full-threshold 80%%\\n# fine\\nset hide-bookie true' > m/.bookie/control");
    for (bad, why) in [
        ("dance", "is no command"),
        ("set capacity 1", "the least is"),
        ("set journal-size 8M", "unmount first"),
        ("retire no", "no such file"),
    ] {
        s.fails(&format!("echo {bad} > m/.bookie/control"), "Invalid argument");
        assert!(s.sh("tail -1 m/.bookie/events").contains(why));
    }
    let config = s.report("config");
    assert!(
        config.contains("full-threshold = 0.8\nwarn-threshold = 0.75\n") && s.sh("ls -A m").is_empty(),
        "{config}"
    );
    s.kill_worker();
    assert_eq!(s.report("config"), config);
    s.unmount();
    s.mount_with_config(&config);
    assert_eq!(s.report("config"), config);
}

#[test]
fn tools_that_walk_the_tree_do_no_harm() {
    let s = scratch!("rsync");
    s.mount("on-truncate=retire");
    s.sh("echo old > m/log; echo new > m/log; mkdir empty; tar cf /dev/null m; grep -r nothing m || :; cp -r m copy
          rsync -a --delete empty/ m/ || :; find m -delete || :; rm -rf m/.bookie || :");
    assert_eq!(s.sh("ls m; cat m/.bookie/retired/* m/.bookie/state"), "old\nwritable");
}

#[test]
fn status_exits_by_the_state_and_colours_only_a_terminal() {
    let s = scratch!("script");
    let code = || s.run("bookiefs status m").status.code();
    assert_eq!(code(), Some(3));
    s.mount("capacity=64MiB");
    assert_eq!(code(), Some(0));
    assert!(!s.sh("bookiefs status m").contains('\x1b'));
    assert!(
        s.sh("TERM=xterm NO_COLOR= CLICOLOR=1 script -qc 'env -u NO_COLOR bookiefs status m' /dev/null")
            .contains("\x1b[32m")
    );
    assert_eq!(s.sh("bookiefs status m --json --watch | head -2 | grep -c '\"state\":\"writable\"'"), "2");
    s.sh("head -c 59M /dev/urandom >> m/big; echo checkpoint > m/.bookie/control");
    assert_eq!(code(), Some(1));
    s.fails("cat /dev/urandom >> m/big", "No space left");
    assert_eq!(code(), Some(2));
    assert!(s.sh("bookiefs gc m").starts_with("freed nothing"));
}
