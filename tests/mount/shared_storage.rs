//! Directories that share their free space, and stores that several hosts can reach.

use nix::sys::signal::{Signal, kill};

use crate::fixture::*;

pub const IN_USE: &str = "is in use by another bookiefs, on this host or another";
/// Makes `remote` what another NFS client has of `store`. The locks of its directories are its own,
/// and those of its files are shared.
pub const SEE_FROM_ANOTHER_HOST: &str = "rm -rf remote; cp -al store remote";

/// The size and the available bytes that `df` shows of a new store on these ledger directories.
fn promised(s: &Scratch, dirs: &str) -> (u64, u64) {
    s.mount(&format!("ledger-dirs={dirs},full-on=all"));
    let (used, available) = s.df("m");
    s.sh("bookiefs unmount m; rm -r store");
    (used + available, available)
}

#[track_caller]
fn assert_count_once(s: &Scratch, dirs: &str, disk: &str) {
    let (used, free) = s.df(disk);
    let (size, available) = promised(s, dirs);
    assert!(size <= used + free + MIB, "{size} of {}", used + free);
    assert!(free / 2 < available && available < free, "{available} of {free}");
}

#[test]
fn btrfs_subvolumes_count_once_and_two_filesystems_twice() {
    let s = scratch!("root", "mkfs.btrfs", "btrfs");
    for name in ["one", "two"] {
        s.disk(name, "btrfs", 400);
    }
    let (_, free) = s.df("one");
    let (_, available) = promised(&s, "$D/one/l:$D/two/l");
    assert!(available > free, "{available} of twice {free}");

    s.sh("rm -r one/l; btrfs subvolume create one/a; btrfs subvolume create one/b
          mkdir b; mount -o subvol=b $(findmnt -no source one) b; sync -f one");
    assert_count_once(&s, "$D/one/l:$D/one/a/l:$D/b/l", "one");
}

#[test]
fn an_overlay_and_the_disk_under_it_count_once() {
    let s = scratch!("root");
    s.disk("disk", "ext4", 128);
    s.sh("mkdir lower merged disk/upper disk/work
          mount -t overlay -o lowerdir=lower,upperdir=disk/upper,workdir=disk/work overlay merged");
    assert_count_once(&s, "$D/disk/l:$D/merged/l", "disk");
}

#[test]
fn a_mount_keeps_other_hosts_out_while_either_of_its_processes_lives() {
    let s = scratch!();
    s.mount("");
    s.sh(&format!("echo kept >> m/log; sync m/log; {SEE_FROM_ANOTHER_HOST}"));
    for command in ["mount remote m2 -o ro", "check remote", "check --repair remote", "export remote out"] {
        s.fails(&format!("bookiefs {command}"), IN_USE);
    }
    let assert_refused = || {
        s.fails("bookiefs mount remote m2 -o ledger-dirs=$D/more", IN_USE);
        s.sh("test ! -e more; test ! -e m2; cmp store/COOKIE remote/COOKIE");
    };

    // A supervisor that is stopped starts no new worker.
    let [supervisor, worker] = ["supervisor", "worker"].map(|which| s.pid(which));
    kill(supervisor, Signal::SIGSTOP).unwrap();
    kill(worker, Signal::SIGKILL).unwrap();
    assert_refused();
    kill(supervisor, Signal::SIGCONT).unwrap();
    wait_for("a new worker", || s.pid("worker") != worker);

    kill(supervisor, Signal::SIGKILL).unwrap();
    assert_refused();
    s.sh(&format!("bookiefs unmount m; {SEE_FROM_ANOTHER_HOST}; bookiefs mount remote m2"));
    assert_eq!(s.sh("cat m2/log"), "kept");
}

#[test]
fn a_reader_on_a_read_only_medium_keeps_out_the_writers_of_other_hosts() {
    let s = scratch!("root");
    s.mount("");
    s.sh(&format!("echo kept >> m/log; bookiefs unmount m; {SEE_FROM_ANOTHER_HOST}"));
    s.sh("mount -o bind,ro store store; bookiefs check store; bookiefs mount store m -o ro");
    s.fails("bookiefs mount remote m2", IN_USE);
    s.fails("bookiefs check --repair remote", IN_USE);
    assert_eq!(s.sh("bookiefs mount remote m2 -o ro; cat m/log m2/log"), "kept\nkept");
}
