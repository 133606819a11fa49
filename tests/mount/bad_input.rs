//! What `mount` refuses: each with one sentence, and with nothing changed.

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
    s.sh("sed -i 's/^format = 1/format = 3/' other/COOKIE");
    refused(&s, "bookiefs mount other m", "format 3, newer than this bookiefs reads");
    assert_eq!(s.sh("mv store/journal j; bookiefs mount store m -o journal-dir=$D/j; cat m/log"), "kept");
}

#[test]
fn a_bad_setting_is_refused() {
    let s = scratch!();
    refused(&s, "bookiefs mount store m -o capacty=1G", "the nearest is capacity");
    refused(&s, "bookiefs mount store m -o diskUsageThreshold=0.9", "here the setting is full-threshold");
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
