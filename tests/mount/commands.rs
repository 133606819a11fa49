//! The commands that an operator reaches for first.

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::fixture::*;

#[test]
fn status_takes_any_path_on_a_mount() {
    let s = scratch!("root");
    s.mount("");
    s.sh("mkdir m/dir part; echo line >> m/dir/log; ln -s m/dir/log link; mount --bind m/dir part");
    let heading = format!("mount: {}\nstate: writable", s.path("m").display());
    for script in ["bookiefs status m/dir/log", "bookiefs status link", "cd part; bookiefs status ."] {
        assert!(s.sh(script).starts_with(&heading), "{script}");
    }
    assert!(s.sh("bookiefs status m/").starts_with("state: writable"));
    s.fails("bookiefs status m/typo", "does not exist");
    s.fails("bookiefs status store", "is not on a bookiefs mount");
}

#[test]
fn status_with_no_path_shows_every_mount_and_exits_by_the_worst() {
    let s = scratch!("root");
    // The namespace keeps the other tests' mounts out of sight.
    let script = r#"grep -w fuse.bookiefs /proc/self/mounts | cut -d' ' -f2 | while read -r other; do
            umount -lc "$(printf %b "$other")" || :
        done
        bookiefs status 2> none || echo $?
        bookiefs mount store m; bookiefs mount store2 m2; mkdir again; mount --bind m again
        bookiefs status > fine
        echo 'read-only on' > m2/.bookie/control
        bookiefs status --json > json || echo $?
        umount again; bookiefs unmount m; bookiefs unmount m2"#;
    std::fs::write(s.path("script"), script).unwrap();
    assert_eq!(s.sh("unshare -m bash -eu script"), "3\n2");
    assert!(s.sh("cat none").contains("no bookiefs is mounted"));
    let [m, m2] = ["m", "m2"].map(|name| s.path(name).display().to_string());
    assert_eq!(s.sh("grep ^mount: fine"), format!("mount: {m}\nmount: {m2}"));
    let json: Value = serde_json::from_str(&s.sh("cat json")).unwrap();
    assert_eq!([&json[m]["state"], &json[m2]["state"]], ["writable", "read-only"]);
}

#[test]
fn set_changes_a_setting_or_says_why_not() {
    let s = scratch!();
    s.mount("");
    s.sh("bookiefs set m capacity '1 GiB'; bookiefs set m full-threshold=0.5");
    assert_eq!(
        s.sh("grep -E '^(capacity|full-thr)' m/.bookie/config"),
        "capacity = \"1GiB\"\nfull-threshold = 0.5"
    );
    for (arguments, reason) in [
        ("capacty 2GiB", "capacity"),
        ("capacity -5", "capacity=\"-5\""),
        ("capacity", "needs a value"),
        ("journal-size 8MiB", "cannot change while mounted"),
        ("warn-threshold 0.9", "is above full-threshold"),
        ("capacity $'2GiB\\nread-only on'", "on one line"),
    ] {
        s.fails(&format!("bookiefs set m {arguments}"), reason);
    }
    assert_eq!(s.report("state"), "writable\n");
}

#[test]
fn events_are_followed_through_a_change_of_worker_and_shown_once() {
    let s = scratch!();
    s.mount("");
    s.sh("bookiefs set m read-cache 2MiB");
    assert_eq!(s.sh("bookiefs events m"), s.report("events").trim_end());
    let follower = s.spawn("exec bookiefs events m --follow > seen");
    wait_for("the old events", || s.sh("cat seen || :").contains("read-cache"));
    s.sh("bookiefs restart m; bookiefs set m write-cache 2MiB");
    wait_for("the new event", || s.sh("cat seen").contains("write-cache"));
    s.finish(follower, Some(Signal::SIGTERM));
    assert_eq!(s.sh("cat seen"), s.report("events").trim_end());
}

#[test]
fn a_mount_says_so_if_it_lacks_the_rules_or_the_capacity_of_the_last() {
    let s = scratch!();
    let warnings_of = |config: &str| {
        std::fs::write(s.path("config.toml"), config).unwrap();
        s.sh("bookiefs mount store m --config config.toml 2>&1; touch m/app.log; bookiefs unmount m")
    };
    let rule = |size| format!("[[rule]]\npath = '*.log'\nroll-size = '{size}'\n");
    assert_eq!(warnings_of(&format!("capacity = '1GiB'\n{}", rule("1MiB"))), "");
    assert_eq!(warnings_of(&format!("capacity = '2GiB'\n{}", rule("2MiB"))), "");
    assert_eq!(s.sh("bookiefs mount store m -o ro 2>&1; bookiefs unmount m"), "");
    let warning = warnings_of("");
    assert!(warning.contains("capacity=2GiB and the rule \"path=*.log roll-size=2MiB\";"), "{warning}");
    assert_eq!(warnings_of(""), "");
}
