//! Ways of starting it: the quickstart, mount(8), systemd, other users, packages.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::fixture::*;

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn the_quickstart_shows_the_whole_session() {
    let s = scratch!();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/mount-scripts/quickstart.sh");
    let shown = s.sh(&format!("TMPDIR=$D BOOKIEFS={BINARY} {script} 2>&1"));
    let mut rest = &shown[..];
    for expected in [
        "\nhello\n",
        "Operation not permitted",
        "No space left",
        "state: full",
        "Read-only file system",
        "writable",
    ] {
        rest =
            rest.split_once(expected).unwrap_or_else(|| panic!("no {expected:?} in its place:\n{shown}")).1;
    }
}

#[test]
fn mount_8_works_with_a_private_fstab() {
    let s = scratch!("root");
    fs::write(
        s.path("fstab"),
        format!(
            "{0}/store {0}/m bookiefs defaults,noatime,nofail,_netdev,x-systemd.before=a,capacity=64M 0 0\n",
            s.dir.display()
        ),
    )
    .unwrap();
    // mount(8) looks for helpers only in /sbin, so the test lays its own over that, privately.
    let script = format!(
        "mkdir m helpers; cp {CHECKOUT}/mount-scripts/mount.bookiefs {BINARY} helpers
         mount -t overlay -o lowerdir=helpers:/sbin overlay /sbin
         mount -f -t bookiefs $D/store m; test ! -e store
         mount -a -T fstab; mount -a -T fstab; grep -c $D/m /proc/self/mountinfo
         grep ^capacity m/.bookie/config; echo kept >> m/log; umount m
         mount -t bookiefs $D/store m -o ro,noexec; cat m/log; umount m
         mount -t bookiefs $D/store m -o nonsense 2>&1 || echo $?"
    );
    fs::write(s.path("script"), script).unwrap();
    let said = s.sh("unshare -m bash -eu script");
    assert!(
        said.starts_with("1\ncapacity = \"64MiB\"\nkept\nbookiefs: there is no setting \"nonsense\"")
            && said.ends_with("\n32"),
        "{said}"
    );
}

#[test]
fn the_shipped_unit_rules_and_examples_are_valid() {
    let s = scratch!("systemd-analyze", "promtool", "logrotate");
    let said = s.sh(&format!(
        "cp -r {CHECKOUT}/mount-scripts/* .; chmod 644 *.*; sed -i s,/usr/bin/bookiefs,{BINARY}, bookiefs@.service
         promtool check rules alerts.yml > /dev/null; logrotate -d -s state logrotate.example 2>&1 | grep -i error || :
         systemd-analyze --man=no verify ./bookiefs@.service 2>&1"
    ));
    assert_eq!(said, "");
    s.sh("sed -E 's/^#([a-z[])/\\1/; /^(ledger-dirs|index-dir|journal-dir|cluster|volume|tls-|zk-)/d' example.toml > all.toml; bookiefs mount store m --config all.toml; mkdir -p m/services/web");
    let unknown = "grep -oE 'bookiefs_[a-z_]+' alerts.yml | grep -v bookies | while read -r name; do grep -q \"^$name[{ ]\" m/.bookie/metrics || echo $name; done";
    assert_eq!(s.sh(unknown), "");
}

#[test]
fn systemd_hears_of_the_replay_of_readiness_and_of_the_stop() {
    let s = scratch!();
    let socket = UnixDatagram::bind(s.path("notify")).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    let hear = || {
        let mut message = [0; 256];
        let len = socket.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..len]).into_owned()
    };
    let daemon = s.spawn("NOTIFY_SOCKET=$D/notify exec bookiefs mount store m --foreground 2> /dev/null");
    assert_eq!([hear(), hear()], ["STATUS=replaying the journal\n", "READY=1\nSTATUS=serving\n"]);
    s.sh("echo x >> m/log");
    assert_eq!(s.finish(daemon, Some(Signal::SIGTERM)), Some(0));
    assert!(hear().starts_with("STOPPING=1\n"));
}

/// Runs the README's session with `binary`, as `user`, who gets a `/dev/fuse` that everyone may open.
fn tour(s: &Scratch, binary: &str, user: &str) {
    s.sh(&format!(
        "cp {CHECKOUT}/mount-scripts/quickstart.sh .; mkdir -p -m 777 home; test -e fuse || mknod -m 666 fuse c 10 229
         unshare -m sh -ec 'mount --bind fuse /dev/fuse; {user} env TMPDIR=$D/home BOOKIEFS={binary} ./quickstart.sh'"
    ));
}

#[test]
fn a_user_who_is_not_root_can_mount() {
    let s = scratch!("root", "fusermount3");
    s.sh(&format!("cp {BINARY} ."));
    tour(&s, "$D/bookiefs", NOBODY);
}

#[test]
#[ignore = "builds three times in release mode; run by tests/run.sh --soak"]
fn each_way_of_installing_runs_the_session() {
    let s = scratch!("root", "git", "dpkg-deb");
    s.sh(&format!("dpkg-deb -x \"$({CHECKOUT}/mount-scripts/build-deb.sh | tail -1)\" deb"));
    s.sh("cd deb; ls sbin/mount.bookiefs sbin/umount.fuse.bookiefs usr/lib/systemd/system/bookiefs@.service usr/share/man/man1/bookiefs.1* usr/share/bash-completion/completions/bookiefs");
    for (root, flags) in [("locked", "--locked"), ("latest", "")] {
        s.sh(&format!("cargo install --git file://{CHECKOUT} bookiefs --root {root} --target-dir {CHECKOUT}/target {flags}"));
    }
    for binary in ["$D/deb/usr/bin/bookiefs", "$D/locked/bin/bookiefs", "$D/latest/bin/bookiefs"] {
        for user in ["", NOBODY] {
            tour(&s, binary, user);
        }
    }
}
