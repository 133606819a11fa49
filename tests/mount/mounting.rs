//! What `mount` and `unmount` take from the system around them, and what they tell the operator.

use nix::sys::signal::Signal;

use crate::fixture::*;

#[test]
fn generic_options_reach_the_kernel_and_the_later_one_wins() {
    let s = scratch!("root");
    s.mount("noexec,exec,nosymfollow,iversion,nomand");
    assert_eq!(s.sh("cp /bin/echo m/; ln -s echo m/link; m/echo ran"), "ran");
    s.fails("cat m/link", "Too many levels of symbolic links");
    s.unmount();
    assert!(s.sh("bookiefs mount store m -o exec,dirsync -o noexec 2>&1").contains("dirsync has no effect"));
    s.fails("m/echo", "Permission denied");
}

#[test]
fn fstab_can_have_the_type_that_the_kernel_shows_and_quoted_values() {
    let s = scratch!("root", "mount.fuse3");
    let options = r#"nofail,capacity="1G",metrics-label="a,b",nosymfollow"#;
    let line = format!("{0}/store {0}/m fuse.bookiefs {options} 0 0\n", s.dir.display());
    std::fs::write(s.path("fstab"), line).unwrap();
    // mount(8) gives its helpers no PATH, so the test lays the program over a usual place, privately.
    let said = s.sh(&format!(
        "mkdir m bin; cp {BINARY} bin; unshare -m sh -ec 'mount --bind bin /usr/local/bin
         mount -a -T fstab; mount -a -T fstab; grep -c $D/m /proc/self/mountinfo
         grep -e ^capacity -e ^metrics m/.bookie/config; echo kept >> m/log; umount m
         mount -t fuse.bookiefs $D/store m; cat m/log; umount m'"
    ));
    assert_eq!(said, "1\ncapacity = \"1GiB\"\nmetrics-label = \"a,b\"\nkept");
    s.fails("bookiefs monut store -o ro", "unrecognized subcommand");
}

#[test]
fn mounting_over_files_is_warned_of() {
    let s = scratch!();
    assert_eq!(s.sh("mkdir -p m/lost+found; bookiefs mount store m 2>&1; bookiefs unmount m 2>&1"), "");
    let said = s.sh("touch m/old.log; bookiefs mount store m 2>&1");
    let warning = "/m is not empty, and the mount hides what is in it";
    assert!(said.contains(warning), "{said}");
    s.await_logged(warning);
}

#[test]
fn unmount_names_a_bind_mount_that_keeps_the_store_open() {
    let s = scratch!("root");
    s.mount("");
    s.sh("mkdir b m/dir; mount --bind m/dir b");
    s.fails("timeout 20 bookiefs unmount m", &format!("it is also mounted on {}/b;", s.dir.display()));
    s.sh("echo x >> b/log; bookiefs unmount b; bookiefs check store");
}

#[test]
fn unmount_names_another_namespace_and_waits_for_it() {
    let s = scratch!("root");
    s.mount("");
    // It lets go of the other tests' mounts, which would have to wait for it too.
    let holder = s.spawn(
        "exec unshare -m sh -c 'findmnt -rno TARGET -t fuse.bookiefs | grep -vx $D/m | xargs -r umount -lc; exec sleep 600'",
    );
    wait_for("the namespace", || s.sh(&format!("cat /proc/{holder}/comm")) == "sleep");
    let unmount = s.spawn("exec bookiefs unmount m 2> said");
    wait_for("the message", || s.sh("cat said || :").contains("has it in another mount namespace"));
    s.finish(holder, Some(Signal::SIGKILL));
    assert_eq!(s.finish(unmount, None), Some(0));
}

#[test]
fn unmount_fails_if_the_store_could_not_be_closed() {
    let s = scratch!("root", "mkfs.ext4", "chattr");
    s.disk("disk", "ext4", 64);
    s.mount("ledger-dirs=$D/disk/ledgers");
    // The last checkpoint can then write to none of its files.
    s.sh("echo kept >> m/log; sync m/log; chattr -R +i disk/ledgers");
    s.fails("bookiefs unmount m", "is unmounted, but the store was not closed cleanly: cannot ");
    assert_eq!(s.sh("chattr -R -i disk/ledgers; bookiefs mount store m; cat m/log"), "kept");
}
