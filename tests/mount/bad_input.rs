//! What `mount` and the other commands refuse: each with one sentence, and with nothing changed.

use crate::fixture::*;

#[track_caller]
fn refused(s: &Scratch, command: &str, expected: &str) {
    let look = "find . -xdev ! -path './m' ! -path './store/index*' -printf '%p %s\\n' | sort; grep -c $D /proc/self/mountinfo || :";
    let before = s.sh(look);
    let said = s.fails(command, expected);
    assert_eq!((said.lines().count(), s.sh(look)), (1, before), "{said}");
}

#[test]
fn a_directory_that_is_not_free_is_refused() {
    let s = scratch!();
    s.mount("");
    s.sh("mkdir photos; touch photos/cat.jpg file");
    refused(&s, "bookiefs mount store elsewhere", "is in use: it is mounted on");
    refused(&s, "bookiefs mount other m", "is in use");
    refused(&s, "bookiefs mount new/store new", "is inside the mount point");
    refused(&s, "bookiefs mount new new/m", "is inside the store");
    refused(&s, "bookiefs mount new n -o index-dir=$D/n/index", "is inside the mount point");
    refused(&s, "bookiefs mount new n -o log-file=$D/n/log", "is inside the mount point");
    refused(&s, "bookiefs mount photos n", "already holds something else");
    refused(&s, "bookiefs mount new n -o ledger-dirs=$D/photos", "already holds something else");
    refused(&s, "bookiefs mount new n -o ledger-dirs=$D/a:$D/a/b", "overlaps");
    refused(&s, "bookiefs mount new file", "as a mount point");
    refused(&s, "bookiefs mount new store", "the store comes first");
    refused(&s, "bookiefs mount new n -o ro", "holds no bookiefs store");
}

#[test]
fn an_emptied_foreign_or_newer_directory_is_refused() {
    let s = scratch!();
    s.sh(
        "for store in store other; do bookiefs mount $store m; echo kept >> m/log; bookiefs unmount m; done",
    );
    for (dir, role) in [("ledgers", "ledger"), ("journal", "journal")] {
        s.sh(&format!("mv store/{dir} away; mkdir store/{dir}"));
        refused(
            &s,
            "bookiefs mount store m",
            &format!("store/{dir} should be this store's {role} directory but is empty"),
        );
        s.sh(&format!("rmdir store/{dir}; cp -r other/{dir} store/"));
        refused(&s, "bookiefs mount store m", &format!("store/{dir} is not this store's {role} directory"));
        s.sh(&format!("rm -r store/{dir}; mv away store/{dir}"));
    }
    s.sh("sed -i 's/^format = 2/format = 3/' other/COOKIE");
    refused(&s, "bookiefs mount other m", "format 3, newer than this bookiefs reads");
    assert_eq!(s.sh("mv store/journal j; bookiefs mount store m -o journal-dir=$D/j; cat m/log"), "kept");
}

#[test]
fn a_bad_setting_is_refused() {
    let s = scratch!();
    refused(&s, "bookiefs mount store m -o capacty=1G", "the nearest is capacity");
    refused(&s, "bookiefs mount store m -o diskUsageThreshold=0.9", "here the setting is full-threshold");
    refused(&s, "bookiefs mount store m -o rate-limit=1M", "\"rate-limit\"; docs/settings.md lists them");
    refused(&s, "bookiefs mount store m -o min-age=1M15d", "minutes or months");
    refused(&s, "bookiefs mount store m --config missing.toml", "cannot read missing.toml");
    s.sh("echo 'capacity = 64MiB' > bad.toml");
    refused(&s, "bookiefs mount store m --config bad.toml", "line 1");
}

#[test]
fn no_fuse_or_no_permission_is_refused() {
    let s = scratch!("root");
    s.sh(&format!("cp {BINARY} .; chmod 777 ."));
    let private = |setup: &str, user: &str| {
        format!("unshare -m sh -c 'mount -t tmpfs tmpfs /dev; {setup} {user} ./bookiefs mount store m'")
    };
    refused(&s, &private("", ""), "/dev/fuse does not exist");
    refused(
        &s,
        &private("mknod -m 600 /dev/fuse c 10 229;", NOBODY),
        "cannot open /dev/fuse: Permission denied",
    );
    refused(
        &s,
        &private("mknod -m 666 /dev/fuse c 10 229;", &format!("{NOBODY} env PATH=/nowhere")),
        "install fusermount3",
    );
}

#[test]
fn a_time_that_may_be_misread_is_refused_or_warned_of() {
    let s = scratch!();
    s.mount("");
    s.sh("echo line >> m/log; bookiefs read m/log --cursor c");
    let berlin = "export TZ=CET-1CEST,M3.5.0,M10.5.0/3;";
    let read = |setup: &str, flags: &str| s.sh(&format!("{setup} bookiefs read m/log {flags} 2>&1"));
    for flags in ["--since -1h", "--since 1h --until tomorrow", r#"--since "$(date -d '1 hour ago')""#] {
        assert_eq!(read(berlin, flags), "line", "{flags}");
    }
    assert_eq!(read("bookiefs cursor m/log c --to-time -1h;", "--cursor c"), "line");
    for (setup, flags, warning) in [
        (berlin, "--since '2021-03-28 02:30'", "the clocks skipped"),
        (berlin, "--since '2021-10-31 02:30'", "came twice"),
        ("TZ=Europe/Berln", "--since yesterday", "TZ=\"Europe/Berln\" is no time zone"),
    ] {
        let said = read(setup, flags);
        assert!(said.contains(warning) && said.ends_with("\nline") && said.lines().count() == 2, "{said}");
    }
    assert_eq!(read("TZ=Europe/Berln", "--since 2021-01-01T00:00Z"), "line");
    assert!(read("", "--since +1h").contains("is in the future"));
    s.fails("bookiefs read m/log --since 23:00 --until 01:00", "is after --until");
    s.fails("bookiefs read m/log --since '1M ago'", "minutes or months");
}
