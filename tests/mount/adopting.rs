//! `bookiefs adopt`, with nothing added to the boot. `tests/boot/` has the rest.

use nix::sys::signal::Signal;

use crate::fixture::*;

const ADOPT: &str = "bookiefs adopt m --store store --no-boot";
const UNDO: &str = "bookiefs adopt m --store store --undo";

/// A directory with some of everything.
fn populate(s: &Scratch) {
    s.sh("mkdir -p m/nginx/empty m/journal/id m/sudo-io 'm/odd name'; cd m; chmod 775 .; chgrp 4 .
          seq 300000 > syslog; seq 5 | gzip > syslog.2.gz; ln syslog nginx/linked; ln -s ../syslog nginx/soft
          head -c 200000 /dev/urandom > random; printf 'no newline' > $'odd name/\\xff\\n'; : > empty
          echo start > sparse; truncate -s 1G sparse; echo middle >> sparse; truncate -s 2G sparse
          truncate -s 500M lastlog; echo login >> lastlog; echo 000001 > sudo-io/seq
          printf LPKSHHRH%0100d 1 > journal/id/system.journal; sqlite3 'odd name/app.data' 'create table t (x)'
          mkfifo fifo; mknod null c 1 3; chown -h 7:8 nginx nginx/soft syslog; chmod 2750 journal; chmod 600 random
          setfacl -m u:65534:rw random; setfacl -m g:4:rx -m d:g:4:rx journal; setfattr -n user.a -v b syslog .
          touch -d 2001-02-03 syslog.2.gz nginx; touch -h -d 2002-02-03 nginx/soft");
}

/// All that can be seen of the files, but for the root's time.
fn describe(s: &Scratch) -> String {
    s.sh(r"cd m; names() { find . -name .bookie -prune -o $@ -print0 | sort -z; }
           names ! -name . | xargs -0 stat -c '%N %A %u:%g %h %t:%T %.9Y'; stat -c '%A %u:%g' .
           names -true | xargs -0 getfattr -h -d -m - -e hex | grep -av '^$' | sort
           names -type f ! -name sparse ! -name lastlog | xargs -0 cksum
           stat -c %s sparse lastlog; head -n 1 sparse; tail -c +1073741825 sparse | head -n 1 || :; tail -c 6 lastlog
           test $(du -c sparse lastlog | awk 'END { print $1 }') -lt 100")
}

fn what_is_beneath(s: &Scratch) -> String {
    s.unmount();
    s.sh("ls -A m")
}

#[test]
fn a_directory_is_the_same_when_adopted_and_when_given_back() {
    let s = scratch!("root", "setfacl", "setfattr", "sqlite3", "mkfs.ext4");
    s.disk("m", "ext4", 32);
    populate(&s);
    s.sh("rmdir m/lost+found");
    let before = describe(&s);
    let plan = s.sh(&format!("{ADOPT} --dry-run; test ! -e store"));
    assert!(plan.contains("on-truncate = \"retire\"") && plan.contains("sudo-io"), "{plan}");

    s.sh(ADOPT);
    assert!(s.is_mounted());
    assert_eq!(describe(&s), before);
    s.sh("bookiefs status m; bookiefs read m/syslog.2.gz --until 2001-02-04 | cmp - m/syslog.2.gz");
    s.sh("for f in m/{lastlog,sudo-io/seq,journal/id/system.journal,odd*/app.data}; do bookiefs info \"$f\" | grep in-place; done");
    assert_eq!(what_is_beneath(&s), "");
    s.sh(&format!("bookiefs check store; {ADOPT}; {ADOPT}"));
    assert_eq!(describe(&s), before);

    s.sh("echo since >> m/nginx/new; echo again > m/nginx/new; sqlite3 m/odd*/app.data 'pragma journal_mode = wal; insert into t values (1)'");
    let before = describe(&s);
    s.sh("bookiefs adopt m --undo --dry-run; test -e m/.bookie/state; bookiefs adopt m --undo; test ! -e store");
    assert_eq!(describe(&s), before);
    assert_eq!(s.sh("cat m/.bookie/retired/*"), "since");
    s.sh(ADOPT);
    assert_eq!(s.sh("cat m/.bookie.old/retired/*"), "since");
}

#[test]
fn no_setting_of_the_written_config_deletes_what_was_adopted() {
    let s = scratch!();
    s.sh(&format!(
        "mkdir m; echo ancient > m/old; echo ancient > m/emptied; touch -d 2001-01-01 m/*; {ADOPT}"
    ));
    s.sh(": > m/emptied; echo recent > m/new; : > m/new");
    s.control("set retired-max-age 10ms\nset max-age 10ms\nset clean-threshold 0.0001");
    wait_for("retention", || s.sh("ls m/.bookie/retired | wc -l") == "1");
    assert_eq!(s.sh("cat m/old m/.bookie/retired/*"), "ancient\nancient");
    s.control("set keep-adopted false");
    wait_for("retention", || s.sh("ls m m/.bookie/retired | grep -c -e old -e emptied || :") == "0");
}

#[test]
fn a_kill_at_any_step_loses_nothing_whatever_is_written_before_the_next_run() {
    for step in ["copying", "covered", "verified", "adopted"] {
        let s = scratch!("root", "setfacl", "setfattr", "sqlite3");
        populate(&s);
        assert!(!s.run(&format!("BOOKIEFS_TEST_HOOKS={step} {ADOPT}")).status.success(), "{step}");
        s.sh("umount m || :");
        if step == "adopted" {
            s.sh(&format!("echo late >> m/syslog; {ADOPT}"));
            assert_eq!(
                s.sh("tail -qn 1 m/syslog m/unmounted-*/syslog; ls m/unmounted-*"),
                "300000\nlate\nnginx\nsyslog"
            );
        } else {
            s.fails("bookiefs mount store elsewhere", "only a first copy");
            s.sh("cd m; echo late >> syslog; mv syslog syslog.1; echo new > syslog; rm -r nginx/empty empty; mkdir empty
                  cp -a nginx/linked copy; mv copy nginx/linked; setfacl -b random; ln random second
                  touch -r random stamp; echo x | dd of=random conv=notrunc; touch -r stamp random");
            let before = describe(&s);
            s.sh(ADOPT);
            assert_eq!(describe(&s), before, "{step}");
        }
        assert_eq!(what_is_beneath(&s), "", "{step}");
    }
}

#[test]
fn a_kill_at_any_step_of_an_undo_loses_nothing() {
    for step in ["exported", "given-back", "emptied"] {
        let s = scratch!("root", "setfacl", "setfattr", "sqlite3");
        populate(&s);
        let before = describe(&s);
        s.sh(ADOPT);
        assert!(!s.run(&format!("BOOKIEFS_TEST_HOOKS={step} {UNDO}")).status.success(), "{step}");
        match step {
            "exported" => drop(s.sh(&format!("mv m/.bookiefs-undo/syslog m; {ADOPT}"))),
            "given-back" => drop(s.sh("rm m/syslog.2.gz")),
            _ => drop(s.fails(ADOPT, "being given back")),
        }
        s.sh(&format!("{UNDO}; test ! -e store"));
        assert_eq!(describe(&s), before, "{step}");
    }
}

#[test]
fn what_is_written_while_nothing_is_mounted_is_kept_beside_the_stores() {
    let s = scratch!();
    let write = |line: &str| format!("mkdir -p m/d; echo {line} > m/d/log; touch -d 2020-01-01 m/d/log");
    s.sh(&format!("{}; {ADOPT}; bookiefs unmount m; {}; {ADOPT}", write("one"), write("two")));
    assert_eq!(s.sh("cat m/d/log m/unmounted-*/d/log"), "one\ntwo");
    s.sh(&format!("bookiefs unmount m; {}; mkdir store/mine; {UNDO}", write("six")));
    assert_eq!(s.sh("cat m/d/log.before-undo m/d/log; ls store"), "one\nsix\nmine");
}

#[test]
fn two_undos_at_once_lose_nothing() {
    let s = scratch!();
    let sums = s.sh("mkdir m; for n in {1..300}; do seq $n 20000 > m/$n; done; cksum m/*");
    s.sh(&format!("{ADOPT}; bookiefs unmount m"));
    s.run(&format!("for n in {{1..40}}; do {UNDO} & sleep 0.01; done; wait; {UNDO}"));
    assert_eq!(s.sh("test ! -e store; cksum m/*"), sums);
}

#[test]
fn short_appends_that_race_with_the_move_are_all_kept() {
    let s = scratch!();
    s.sh("mkdir m; seq 1000000 > m/large");
    let writer =
        s.spawn("n=0; until test -e stop; do echo $((++n)) >> m/log; sleep 0.002; done; echo $n > count");
    wait_for("the writer", || s.path("m/log").exists());
    // It is refused if it happens to see the writer with the file open.
    wait_for("the adoption", || s.run(ADOPT).status.success());
    s.sh("touch stop");
    assert_eq!(s.finish(writer, None), Some(0));
    s.sh("seq $(< count) | cmp - m/log");
}

#[test]
fn too_little_room_stops_an_adoption_or_an_undo_with_all_in_place() {
    let s = scratch!("root");
    s.disk("disk", "tmpfs", 64);
    s.sh("mkdir m; head -c 60M /dev/urandom > m/large; cksum m/large > sum");
    s.fails("bookiefs adopt m --store disk/store --no-boot", "stays as it was");
    assert_eq!(s.sh("cksum m/large | cmp - sum; ls disk"), "");

    s.sh("mkdir disk/logs; bookiefs adopt disk/logs --store store --no-boot; head -c 80M /dev/zero >> disk/logs/zeros");
    s.fails("bookiefs adopt disk/logs --undo", "80.0 MiB uncompressed");
    s.sh("rm disk/logs/zeros; bookiefs adopt disk/logs --undo");

    // Here the room is out of sight until the unmount.
    s.sh("bookiefs adopt disk --store store --no-boot; head -c 80M /dev/zero >> disk/zeros");
    s.fails("bookiefs adopt disk --undo", "uncompressed");
    s.sh("test -e disk/.bookie/state; test -s disk/zeros");
}

#[test]
fn what_cannot_be_adopted_is_refused_with_its_cause() {
    let s = scratch!("root", "chattr");
    s.sh("mkdir -p m/sub bound; echo x > m/sub/log");
    let refuses = |command: &str, cause: &str| {
        s.fails(command, cause);
        assert_eq!(s.sh("cat m/sub/log; test ! -e store"), "x");
    };
    let holder = s.spawn("exec sleep 600 >> m/sub/log");
    wait_for("the holder", || s.sh(&format!("cat /proc/{holder}/comm")) == "sleep");
    refuses(ADOPT, &format!("in use by sleep (pid {holder})"));
    refuses(&format!("unshare --pid --fork --mount-proc {ADOPT}"), "out of sight here, which writes to");
    s.finish(holder, Some(Signal::SIGKILL));
    refuses(
        &format!("unshare -m sh -c 'mount --bind m/sub bound; {ADOPT}; exit $?'"),
        "through a bind mount",
    );
    refuses(&format!("unshare -m sh -c 'mount -t tmpfs tmpfs m/sub; {ADOPT}'"), "another mount in it");
    refuses(&format!("chattr +a m/sub/log; trap 'chattr -a m/sub/log' EXIT; {ADOPT}"), "append-only");
    refuses("bookiefs adopt m --store m/store --no-boot", "one inside the other");
    refuses("bookiefs adopt missing --store store --no-boot", "is not a directory");
    refuses(&format!("{ADOPT} -o capasity=1G"), "capacity");
    refuses(UNDO, "has not adopted");
    let enforcing = "mount -t tmpfs tmpfs /sys/fs; mkdir /sys/fs/selinux; echo 1 > /sys/fs/selinux/enforce";
    refuses(&format!("unshare -m sh -ec '{enforcing}; {ADOPT}'"), "-o context=");
    s.sh(&format!("unshare -m sh -ec '{enforcing}; {ADOPT} -o context=a:b:c --dry-run'"));
}
