//! The table of operations in `docs/semantics.md`, with the shell's own tools, and how refusals are logged.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::net::UnixDatagram;

use nix::sys::signal::Signal;

use crate::fixture::*;

#[test]
fn the_shell_writes_as_it_would_anywhere() {
    let s = scratch!("python3");
    s.mount("");
    for (script, expected) in [
        ("echo a > f; echo b >> f", "a\nb"),
        (": > f; : > f; truncate -s 0 f; echo a >> f; truncate -s 2 f", "a"),
        ("{ echo out; echo err >&2; echo out; } > f 2>&1", "out\nerr\nout"),
        ("{ echo out; echo error >&2; echo out; echo error >&2; } > f 2> f", "out\nerror\nout\nerror"),
        ("exec 3> f; (echo a >&3); (echo b >&3) & wait; echo c >&3", "a\nb\nc"),
        ("echo a | tee f; echo b | tee -a f", "a\nb"),
        ("echo a | dd of=f; echo b | dd of=f oflag=append,dsync conv=notrunc,fsync", "a\nb"),
        ("seq 3 > g; gzip g; zcat g.gz | tac | grep -v 2 > f; test ! -e g", "3\n1"),
        ("exec 3>> f; flock 3; flock -n f true && exit 1; echo locked >&3", "locked"),
        ("echo a > g; ln g f; echo b >> g; test $(stat -c %h f) = 2; rm g", "a\nb"),
        ("ln -s g f; echo a >> f; test $(readlink f) = g", "a"),
        ("mkfifo p; echo a > p & cat p > f; wait", "a"),
        ("python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind(\"s\")'; stat -c %F s > f", "socket"),
        ("echo a > f; echo b > g; mv -n g f || :; sync . f", "a"),
        ("umask 027; mkdir d; touch d/g; stat -c %a d d/g > f", "750\n640"),
        (
            "mkfifo p; mkdir d; exec 3<> p 4< d; rm -r p d; stat -Lc '%F %h' /dev/fd/{3,4} > f",
            "fifo 0\ndirectory 0",
        ),
        ("echo a > f; chmod a-w f; chmod u+w f; echo b >> f", "a\nb"),
        ("exec 3>> g; mkdir d; mv g d/h; echo a >&3; mv d/h f; rmdir d; echo b >&3", "a\nb"),
        ("touch $(printf 'n%.0s' {1..255}); touch $(printf 'n%.0s' {1..256}) && exit 1; echo a > f", "a"),
        (
            "echo a > g; python3 -c 'import mmap; g = open(\"g\"); print(mmap.mmap(g.fileno(), 0, mmap.MAP_PRIVATE, 1)[:1])' > f",
            "b'a'",
        ),
    ] {
        assert_eq!(
            s.sh(&format!("cd $(mktemp -d -p m); ({script}) > /dev/null; cat f")),
            expected,
            "{script}"
        );
    }
}

#[test]
fn copying_tools_make_equal_trees() {
    let s = scratch!("rsync");
    s.mount("");
    s.sh("mkdir -p src/sub; seq 99999 > src/text; head -c 3M /dev/urandom > src/sub/noise; ln -s text src/link; ln src/text src/twin
          echo head > src/sparse; truncate -s 5M src/sparse; echo middle >> src/sparse; truncate -s 9M src/sparse
          chmod 751 src/sub; touch -h -d @1000000000 src/* src/sub/*");
    let look = |dir: &str| {
        s.sh(&format!("cd {dir}; find . -mindepth 1 -printf '%p %y %m %n %T@\\n' | sort; cat text sparse sub/noise | md5sum"))
    };
    for copy in [
        "cp -a src m/x",
        "rsync -aHS src/ m/x",
        "mkdir m/x; tar cS -C src . | tar x -C m/x",
        "cp -a src moved; mv moved m/x",
    ] {
        s.sh(copy);
        assert_eq!(look("m/x"), look("src"), "{copy}");
        assert!(s.sh("du -k m/x/sparse | cut -f1").parse::<u64>().unwrap() < 100, "{copy}");
        s.sh("cp -a m/x back; diff -r src back; rm -r m/x back");
    }
    s.sh("rsync src/text m/text; seq 5 >> src/text; rsync --append src/text m/text; cmp src/text m/text");
}

#[test]
fn what_would_change_a_stored_byte_fails_and_changes_none() {
    let s = scratch!("rsync", "python3");
    s.mount("on-truncate=retire");
    s.sh("seq 5000 | tee original > m/f; seq 2 5002 > other");
    for (script, error) in [
        ("dd if=other of=m/f conv=notrunc", "Operation not permitted"),
        ("rsync --inplace other m/f", "Operation not permitted"),
        ("shred m/f", "Operation not permitted"),
        ("truncate -s 1 m/f", "Operation not permitted"),
        ("fallocate --punch-hole -l 4096 m/f", "supported"),
        (
            "python3 -c 'import os; f = os.open(\"m/g\", os.O_RDWR | os.O_CREAT); os.ftruncate(f, 8); os.write(f, b\"x\")'",
            "not permitted",
        ),
        ("python3 -c 'import mmap; f = open(\"m/f\", \"r+b\"); mmap.mmap(f.fileno(), 0)'", "No such device"),
    ] {
        s.fails(script, error);
        s.sh("cmp original m/f");
    }
    let events = s.report("events");
    assert!(events.contains("write to f by shred") && events.contains("in-place"), "{events}");
    s.sh("sed -i s/1/one/ m/f; grep -q one m/f; cmp original m/.bookie/retired/f~*
          python3 -c 'import mmap, sys; f = open(sys.argv[1]); assert mmap.mmap(f.fileno(), 0, prot=1)[:2] == b\"1\\n\"' m/.bookie/retired/f~*");
    for change in
        ["echo x >> $r", "truncate -s 0 $r", "mv $r m/back", "ln $r m/back", "touch m/.bookie/retired/new"]
    {
        s.fails(&format!("r=$(ls m/.bookie/retired/f~*); {change}"), "Operation not permitted");
    }
}

#[test]
fn on_overwrite_appends_for_writers_that_start_at_zero() {
    let s = scratch!();
    s.mount("on-overwrite=append");
    assert_eq!(
        s.sh("echo first >> m/f; { echo second; echo third; } 1<> m/f; cat m/f"),
        "first\nsecond\nthird"
    );
}

#[test]
fn owners_setgid_and_sticky_directories_are_as_on_ext4() {
    let s = scratch!("root");
    s.mount("");
    s.sh("mkdir -m 1777 m/tmp; mkdir -m 2777 m/team; chgrp 50 m/team; echo x | tee m/tmp/roots m/suid; chmod 4777 m/suid");
    s.sh(&format!("{NOBODY} sh -c 'mkdir m/team/dir; touch m/team/file m/tmp/mine; echo y >> m/suid'"));
    s.fails(&format!("{NOBODY} rm -f m/tmp/roots"), "Operation not permitted");
    s.fails(&format!("{NOBODY} sh -c 'echo y >> m/tmp/roots'"), "Permission denied");
    let seen = s.sh("stat --cached=never -c '%u %g %a' m/team/dir m/team/file m/tmp/mine m/suid");
    assert_eq!(seen, "65534 50 2755\n65534 50 644\n65534 65534 644\n0 0 777");
    assert_eq!(
        s.sh("findmnt -no OPTIONS m | tr , '\\n' | grep -cxE 'nodev|nosuid|default_permissions|allow_other'"),
        "4"
    );
}

#[test]
fn a_gap_of_a_tebibyte_takes_no_space() {
    let s = scratch!();
    s.mount("capacity=64MiB");
    s.sh("echo head > m/f; truncate -s 1T m/f; echo tail >> m/f");
    s.unmount();
    s.mount("capacity=64MiB");
    let seen =
        s.sh("head -c 5 m/f; tail -c 7 m/f | tr '\\0' 0; stat -c '%s %b' m/f; cp m/f copy; tail -c 5 copy");
    assert_eq!(seen, format!("head\n00tail\n{} 1\ntail", (1u64 << 40) + 5));
    s.fails("echo x | dd of=m/f bs=1 seek=100 conv=notrunc", "Operation not permitted");
    s.fails("bookiefs seal m/f", "too many zeros");
    assert!(s.status()["bytes"]["live"].as_u64() < Some(200));
}

#[test]
fn a_listing_shows_each_lasting_name_once_while_the_directory_changes() {
    let s = scratch!();
    s.mount("");
    s.sh("mkdir m/d; cd m/d; touch keep{1..4000} go{1..4000}");
    let mut seen = BTreeSet::new();
    for (turn, entry) in fs::read_dir(s.path("m/d")).unwrap().enumerate() {
        assert!(seen.insert(entry.unwrap().file_name()));
        if turn < 4000 {
            fs::rename(s.path(&format!("m/d/go{}", turn + 1)), s.path(&format!("m/d/new{turn}"))).unwrap();
        }
        if turn == 2000 {
            s.kill_worker();
        }
    }
    assert_eq!(seen.iter().filter(|name| name.to_string_lossy().starts_with("keep")).count(), 4000);
}

#[test]
fn tail_and_inotify_follow_a_file_through_a_rotation_and_a_retirement() {
    let s = scratch!("inotifywait");
    s.mount("on-truncate=retire");
    s.sh(": > m/log");
    s.spawn("exec tail -s 0.02 -n +1 -F m/log > tailed 2> /dev/null");
    s.spawn("exec inotifywait -m --format %e m > noticed 2> watching");
    wait_for("inotifywait", || s.sh("cat watching || :").contains("established"));
    for (script, last) in [
        ("seq 1 100 >> m/log", "100"),
        ("mv m/log m/old; seq 101 200 >> m/log", "200"),
        ("seq 201 210 > m/log", "210"),
    ] {
        s.sh(script);
        wait_for("tail", || s.sh("tail -n 1 tailed") == last);
    }
    s.sh("seq 210 | cmp - tailed; for event in MODIFY MOVED_TO CREATE CLOSE_WRITE; do grep -q $event noticed; done");
}

#[test]
fn a_log_that_nobody_reads_holds_up_no_caller() {
    const LINES: usize = 5000;
    let s = scratch!();
    s.sh("mkfifo stderr");
    // The daemon has the pipe open for reading too, so it fills and does not break.
    let daemon = s.spawn("exec bookiefs mount store m --foreground 2<> stderr");
    wait_for("the mount", || s.path("m/.bookie/state").exists());
    // Unlike refusals, these are all logged.
    let flood = || s.control(&"trust-clock\n".repeat(LINES));
    flood();

    let reader = s.spawn("exec cat stderr > log");
    let accounted_for = || {
        let log = fs::read_to_string(s.path("log")).unwrap_or_default();
        let dropped = |line: &str| line.split_once("log lines dropped: ")?.1.split_once(';')?.0.parse().ok();
        let dropped: usize = log.lines().filter_map::<usize, _>(dropped).sum();
        dropped > 0 && dropped + log.matches("the clock is trusted").count() == LINES
    };
    wait_for("each line to be in the log or counted as dropped", accounted_for);

    s.finish(reader, Some(Signal::SIGKILL));
    flood();
    s.sh("for n in {1..200}; do echo $n >> m/$n; (: > m/$n) 2> /dev/null && exit 1; done; :");
    s.sh("bookiefs restart m");
    s.kill_worker();
    assert_eq!(s.sh("cat m/200"), "200");
    s.unmount();
    assert_eq!(s.finish(daemon, None), Some(0));
}

#[test]
fn syslog_gets_each_line_with_its_priority_and_process() {
    let s = scratch!("root", "unshare");
    let syslog = UnixDatagram::bind(s.path("syslog")).unwrap();
    syslog.set_nonblocking(true).unwrap();
    // The mount gets a /dev of its own, in which `log` is this test's socket.
    let status = s.sh(r#"mkdir dev; touch dev/{fuse,null,urandom}; ln -s $D/syslog dev/log
        unshare --mount bash -euc '
            for device in fuse null urandom; do mount --bind /dev/$device dev/$device; done
            mount --rbind dev /dev
            bookiefs mount store m -o log-file=syslog
            cat m/.bookie/status.json
            bookiefs unmount m'"#);
    let worker = serde_json::from_str::<serde_json::Value>(&status).unwrap()["worker_pid"].clone();
    let mut lines = Vec::new();
    let mut buffer = [0; 4096];
    while let Ok(len) = syslog.recv(&mut buffer) {
        lines.push(String::from_utf8_lossy(&buffer[..len]).into_owned());
    }
    for word in ["serving", "closed"] {
        // 30 is the facility `daemon` with the severity `info`.
        let expected = format!(" bookiefs[{worker}]: {word} ");
        assert!(lines.iter().any(|line| line.starts_with("<30>") && line.contains(&expected)), "{lines:?}");
    }
}
