//! Rules that are probably mistakes, and `bookiefs rules`.

use crate::fixture::*;

fn rule(pattern: &str) -> String {
    format!("[[rule]]\npath = '{pattern}'\nmin-age = '365d'\n")
}

/// Returns what the command said.
fn mount_with(s: &Scratch, config: &str) -> String {
    std::fs::write(s.path("config.toml"), config).unwrap();
    s.sh("bookiefs mount store m --config config.toml 2>&1")
}

#[test]
fn a_rule_that_names_a_directory_is_warned_of_until_it_is_mended() {
    let s = scratch!();
    let said = mount_with(&s, &rule("audit"));
    assert!(said.ends_with("matches no file yet; if it stands for a directory, write \"audit/\""), "{said}");
    s.sh("bookiefs status m; mkdir m/audit; echo x >> m/audit/a");
    let warning =
        "warning: rule 1 (path = \"audit\") matches a directory, which does not cover the files in it";
    s.fails("bookiefs status m >&2", warning);
    s.unmount();
    assert!(mount_with(&s, &rule("audit")).contains(warning));
    assert!(s.sh("bookiefs rules m/audit/a 2>&1").contains(warning));

    std::fs::write(s.path("config.toml"), rule("audit/")).unwrap();
    s.control("reload");
    s.sh("bookiefs status m");
    s.fails("rm m/audit/a", "not permitted");
    assert!(s.report("events").contains("min-age=365d protects it for another 36"));
}

#[test]
fn a_rule_with_the_mount_points_path_is_warned_of_after_a_reload() {
    let s = scratch!();
    assert_eq!(mount_with(&s, &(rule("audit/") + &rule("*.log") + &rule("nginx/error.log"))), "");
    std::fs::write(s.path("config.toml"), rule(&format!("{}/m/audit/*.log", s.dir.display()))).unwrap();
    s.control("reload");
    let advice = "patterns start at the root of the mount; write \"/audit/*.log\"";
    s.await_logged(advice);
    s.kill_worker();
    for text in [s.report("status"), s.report("events")] {
        assert!(text.contains(advice), "{text}");
    }
}

#[test]
fn a_warning_names_nothing_but_the_rule() {
    let s = scratch!("root");
    mount_with(&s, &rule("audit"));
    s.sh("mkdir -m 700 m/secret m/secret/audit");
    let seen = s.sh(&format!("{NOBODY} cat m/.bookie/status m/.bookie/status.json"));
    assert!(seen.contains("write \"**/audit/\"") && !seen.contains("secret"), "{seen}");
}

#[test]
fn rules_shows_each_setting_with_where_it_comes_from() {
    let s = scratch!("root");
    let later = "[[rule]]\npath = '*.tmp'\nmin-age = 'none'\nroll-size = '1M'\n";
    mount_with(&s, &format!("on-delete = 'retire'\n{}{later}", rule("audit/")));
    let expected = "\
/audit/new/a.log
on-truncate      refuse   the default
on-overwrite     refuse   the default
on-delete        retire   set for the whole mount
retired-max-age  none     the default
max-age          none     the default
min-age          365d     rule 1 (path = \"audit/\")
keep-adopted     false    the default
in-place         false    the default
roll-size        none     the default
roll-age         none     the default
roll-to          retired  the default
roll-keep        none     the default";
    assert_eq!(s.sh("bookiefs rules m/audit/new/a.log 2>&1"), expected);
    s.sh(&format!("mkdir m/audit part; ln -s m/audit link; mount --bind m/audit part; cp {BINARY} ."));
    for command in [
        "cd m/audit; bookiefs rules new/a.log",
        "bookiefs rules link/new/a.log",
        "bookiefs rules part/new/a.log",
        &format!("{NOBODY} ./bookiefs rules m/audit/new/a.log"),
    ] {
        assert_eq!(s.sh(command), expected, "{command}");
    }
    let min_age = |path: &str| s.sh(&format!("bookiefs rules {path} | grep ^min-age | tr -s ' '"));
    assert_eq!(min_age("m/audit/a.tmp"), "min-age none rule 2 (path = \"*.tmp\")");
    assert_eq!(min_age("m/audit"), "min-age 365d rule 1 (path = \"audit/\")");
    assert_eq!(min_age("m"), "min-age none the default");
    let linked = s.sh("echo x >> m/audit/a; ln m/audit/a m/b; bookiefs rules m/b");
    assert!(linked.contains("has 2 names, and the strictest of their rules applies"), "{linked}");
    s.fails("bookiefs rules store/a", "is not on a bookiefs mount");
    s.fails("bookiefs rules m/.bookie/retired/a~1", "the path that it had");
}
