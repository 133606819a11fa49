//! Extended attributes, ACLs, device nodes and `fallocate`.

use crate::fixture::*;

/// Runs the rest of a command as a member of the group 4.
const IN_GROUP: &str = "setpriv --reuid 2001 --regid 2001 --groups 4";
const DUMP: &str = "getfattr -R -P -h -d -m - -e hex";

#[test]
fn xattrs_and_acls_behave_as_on_ext4() {
    let s = scratch!("root", "setfattr", "setfacl", "python3", "mkfs.ext4");
    s.disk("ext4", "ext4", 16);
    s.mount("");
    let session = format!(
        "mkdir t; cd t; echo x >> f; ln -s f link; mkfifo fifo; mknod char c 1 3; mknod block b 259 70000
         setfattr -n user.a -v 1 f; setfattr -n user.empty f; setfattr -n user.a -v 2 f
         setfattr -n user.gone -v 1 f; setfattr -x user.gone f; setfattr -x user.gone f || :
         setfattr -h -n trusted.t -v 1 link fifo f; setfattr -n user.a -v 1 fifo || :
         {NOBODY} getfattr -m - f; {NOBODY} setfattr -n user.b -v 1 f || :
         for flag in CREATE REPLACE; do for name in a new$flag; do
             python3 -c \"import os; os.setxattr('f', 'user.$name', b'$flag', os.XATTR_$flag)\" 2>&1 | tail -n 1 || :
         done; done
         setfacl -m u:7:rwx,g:8:r f; chmod g-w f; setfacl -m u:7:r char; setfacl -b char
         mkdir -m 2750 d; setfacl -d -m g:4:rx,o::- d; umask 077; echo x >> d/new; mkdir d/sub; ln -s new d/link
         mkfifo d/fifo; echo x >> masked; mkdir plain; setfacl -d -m u::rw,g::r,o::r plain; echo x >> plain/new
         mkdir d/bare; setfacl -k d/bare; echo x >> d/bare/new; cp -a d copy
         find . -mindepth 1 | sort | while read -r name; do stat -c '%n %A %t:%T' $name; {DUMP} $name | sort; done"
    );
    let on = |dir: &str| s.sh(&format!("cd {dir}; {{ {session}; }} 2>&1"));
    assert_eq!(on("m"), on("ext4"));
    s.fails("cat m/t/char", "Permission denied");

    let dump = |dir: &str| s.sh(&format!("cd {dir}; {DUMP} t | sort; stat -c '%n %A %t:%T' t/*"));
    s.kill_worker();
    assert_eq!(dump("m"), dump("ext4"));
    s.sh("bookiefs unmount m; bookiefs check store; bookiefs export store out");
    s.sh("rm -r store/index; bookiefs check --repair store || :; bookiefs mount store m");
    assert_eq!([dump("out"), dump("m")], [dump("ext4"), dump("ext4")]);
}

#[test]
fn an_acl_decides_who_reads_a_copy_its_stream_and_its_history() {
    let s = scratch!("root", "setfacl");
    s.mount_with_config("on-truncate = 'retire'\n[[rule]]\npath = 's'\nroll-size = 100\nroll-to = 'beside'");
    s.sh(&format!(
        "cp {BINARY} .; echo one >> s; chmod 600 s; chgrp 4 s; setfacl -m u:65534:rw s; setfattr -n user.a -v 1 s
         cp -a s m/s; : > m/s; printf '%0100d\\n' 2 >> m/s; echo three >> m/s"
    ));
    let history = format!("one\n{:0100}\nthree", 2);
    assert_eq!(s.sh(&format!("{NOBODY} ./bookiefs read --by-name m/s")), history);
    let expected = s.sh(&format!("{DUMP} s | tail -n +2"));
    for part in s.sh("ls m/s* m/.bookie/retired/*").lines() {
        assert_eq!(s.sh(&format!("{DUMP} {part} | tail -n +2")), expected, "{part}");
        s.fails(&format!("{IN_GROUP} cat {part}"), "Permission denied");
    }
    // The group may now read the live file, and still none of the earlier parts.
    s.sh("setfacl -m g::r m/s");
    assert_eq!(s.sh(&format!("{IN_GROUP} ./bookiefs read --by-name m/s 2> /dev/null || :")), "three");
}

#[test]
fn xattrs_have_a_limit_and_count_towards_quotas() {
    let s = scratch!("setfattr");
    s.mount_with_config("[[rule]]\npath = 'small/'\nquota = '40KiB'");
    s.sh("mkdir m/small; touch m/f m/small/a m/small/b");
    let set = |name: &str, file: &str| format!("setfattr -n user.{name} -v $(printf %012000d 1) m/{file}");
    s.sh(&set("a", "f"));
    s.fails(&set("b", "f"), "Argument list too long");
    assert!(s.report("events").contains("can have 16.0 KiB together"));
    s.sh(&set("a", "small/a"));
    s.fails(&set("a", "small/b"), "Disk quota exceeded");
    s.sh(&format!("setfattr -x user.a m/small/a; {}", set("a", "small/b")));
}

#[test]
fn an_xattr_that_the_target_refuses_costs_an_export_nothing_else() {
    let s = scratch!("root", "setfattr", "mkfs.ext4");
    s.disk("out", "ext4", 16);
    s.mount("");
    s.sh("echo x >> m/f; setfattr -n user.big -v $(printf %08000d 1) m/f; setfattr -n user.small -v 1 m/f");
    s.fails("touch -d @86400 m/f; bookiefs unmount m; bookiefs export store out", "refuses its user.big");
    assert_eq!(s.sh("stat -c '%a %Y' out/f; getfattr --only-values -n user.small out/f"), "644 86400\n1");
}

#[test]
fn appends_cause_no_request_for_an_xattr() {
    let s = scratch!("root", "strace");
    s.mount("");
    s.sh("echo first >> m/log");
    let tracer =
        s.spawn(&format!("exec strace -f -s 64 -e read -o trace -p {} 2> attached", s.pid("worker")));
    wait_for("strace", || s.sh("cat attached 2> /dev/null || :").contains("attached"));
    s.sh("getfattr -n user.marker m/log || :; for n in {1..100}; do echo $n; done >> m/log");
    s.finish(tracer, Some(nix::sys::signal::Signal::SIGINT));
    assert_eq!(s.sh("grep -c user.marker trace"), "1");
    let asked: u32 = s.sh("grep -c security.capab trace || :").parse().unwrap();
    assert!(asked <= 1, "{asked} requests for 100 appends");
}

#[test]
fn fallocate_with_keep_size_says_whether_a_ledger_has_room() {
    let s = scratch!();
    s.mount("capacity=64MiB");
    assert_eq!(s.sh("echo x >> m/f; fallocate -n -l 8M m/f; echo y >> m/f; cat m/f"), "x\ny");
    s.fails("fallocate -n -l 1G m/f", "No space left");
    assert_eq!(s.report("state"), "writable\n");
}
