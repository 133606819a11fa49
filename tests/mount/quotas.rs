//! Quotas and rings.

use std::fs::{self, File};
use std::io::{Read, Write};

use crate::fixture::*;

const KIB: u64 = 1024;
const EXCEEDED: &str = "Disk quota exceeded";

fn mount_with_quota(s: &Scratch, path: &str, quota: &str, more: &str) {
    s.mount_with_config(&format!(
        "on-truncate = 'retire'\n[[rule]]\npath = '{path}'\nquota = '{quota}'\n{more}"
    ));
}

fn mount_ring(s: &Scratch, path: &str, quota: &str, more: &str) {
    mount_with_quota(s, path, quota, &format!("over-quota = 'drop-oldest'\n{more}"));
}

fn used(s: &Scratch, group: &str) -> u64 {
    s.sh(&format!("awk '$NF == \"{group}\" {{ print $1 }}' m/.bookie/usage")).parse().unwrap()
}

/// A command that appends so many KiB in one write.
fn append(kibibytes: u64, path: &str) -> String {
    format!("dd if=/dev/zero of={path} bs={kibibytes}K count=1 oflag=append conv=notrunc status=none")
}

#[test]
fn a_quota_is_exact_refuses_a_write_whole_and_explains_the_hole() {
    let s = scratch!("jq");
    mount_with_quota(&s, "pods/*/", "100KiB", "[[rule]]\npath = '/pods/'\nquota = '150KiB'");
    s.sh(&format!("mkdir -p m/pods/{{a,b}}; {}", append(99, "m/pods/a/log")));
    s.fails(&append(2, "m/pods/a/log"), EXCEEDED);
    assert_eq!(s.df("m/pods/a"), (100 * KIB - 4096, 4096), "df counts in blocks, and one is left");
    s.sh(&append(1, "m/pods/a/log"));
    s.fails("echo >> m/pods/a/log", EXCEEDED);
    s.fails("touch m/pods/a/other", EXCEEDED);
    assert_eq!((used(&s, "pods/a/"), s.df("m/pods/a")), (100 * KIB, (100 * KIB, 0)));
    assert!(
        s.report("events").contains("pods/a/ holds 100.0 KiB of its quota=100.0 KiB"),
        "{}",
        s.report("events")
    );

    s.sh(&format!("{}; {}", append(40, "m/pods/b/log"), append(500, "m/free")));
    s.fails(&append(10, "m/pods/b/log"), EXCEEDED);
    assert_eq!(s.metric("group_refusals_total{rule=\"pods/*/\"}"), 3.0);
    assert_eq!(s.metric("group_refusals_total{rule=\"/pods/\"}"), 1.0);
    s.unmount();
    s.mount("config=config.toml");
    s.fails("echo >> m/pods/a/log", EXCEEDED);
    assert_eq!(
        s.sh("bookiefs info m/pods/a/log --json | jq -c '[.refused_writes, .refused_bytes]'"),
        "[3,2050]"
    );
    s.sh("rm m/pods/a/log; echo again >> m/pods/a/log");
}

#[test]
fn no_change_of_names_evades_a_quota() {
    let s = scratch!();
    mount_with_quota(&s, "pods/*/", "100KiB", "");
    s.sh(&format!(
        "mkdir -p m/pods/a m/out/dir; {}; {}",
        append(60, "m/pods/a/log"),
        append(60, "m/out/dir/big")
    ));
    for command in ["mv m/out/dir/big m/pods/a/", "ln m/out/dir/big m/pods/a/", "mv m/out/dir m/pods/a/"] {
        s.fails(command, EXCEEDED);
    }
    s.sh(": > m/pods/a/log");
    s.fails(&append(60, "m/pods/a/log"), EXCEEDED);
    s.sh("rm m/.bookie/retired/*");

    for evasion in ["rm m/pods/a/log", "mv m/pods/a/log m/out/log", "ln m/pods/a/log m/out/link"] {
        let mut writer = s.appender("m/pods/a/log", 0);
        writer.write_all(&[b'x'; 60 << 10]).unwrap();
        s.sh(evasion);
        s.kill_worker();
        assert_eq!(errno(writer.write_all(&[b'x'; 60 << 10])), Some(libc::EDQUOT), "{evasion}");
        drop(writer);
        s.sh("rm -f m/pods/a/log");
        wait_for("the room to come back", || used(&s, "pods/a/") == 0);
    }
}

#[test]
fn names_and_tiny_entries_count_and_gaps_do_not() {
    let s = scratch!();
    mount_with_quota(&s, "*/", "16KiB", "");
    s.sh("mkdir m/{names,entries,gaps}; echo 1 > m/gaps/sparse; echo 2 | dd of=m/gaps/sparse bs=1M seek=9 conv=notrunc");
    s.fails("touch m/names/{1..33}", EXCEEDED);
    assert_eq!(s.sh("ls m/names | wc -l"), "32");
    let mut file = s.appender("m/entries/log", 0);
    assert_eq!((0..).take_while(|_| file.write_all(b"x").is_ok()).count(), 2048);
}

#[test]
fn a_quota_applies_at_once_and_a_files_group_has_its_parts() {
    let s = scratch!();
    s.mount_with_config("[[rule]]\npath = '*.log'\nroll-to = 'beside'\nroll-size = '10KiB'\n");
    s.sh("for n in {1..5}; do seq 10000 12000 >> m/a.log; done; echo >> m/b.log");
    s.sh("echo 'quota = \"20KiB\"' >> config.toml");
    s.control("reload");
    assert_eq!(used(&s, "a.log") / KIB, 59);
    s.fails("echo >> m/a.log", EXCEEDED);
    s.sh("echo >> m/b.log; echo 'over-quota = \"drop-oldest\"' >> config.toml");
    s.control("reload");
    assert_eq!(used(&s, "a.log") / KIB, 59, "nothing is dropped before the next write");
    s.sh("echo >> m/a.log");
    assert!(used(&s, "a.log") <= 20 * KIB);
}

#[test]
fn a_ring_keeps_its_newest_lines_through_worker_kills_and_drops_only_parts() {
    let s = scratch!();
    mount_ring(&s, "ring/", "256KiB", "");
    s.sh("cd m; mkdir ring; echo login > ring/wtmp; seq 999 > ring/app.log; mv ring/app.log{,.1}; seq 999 | gzip > ring/app.log.2.gz");
    let mut reader = File::open(s.path("m/ring/app.log.1")).unwrap();
    let mut log = s.appender("m/ring/app.log", 0);
    let mut written = String::new();
    for number in 0..s.rounds(20_000).max(8000) {
        written += &line(0, number);
        log.write_all(line(0, number).as_bytes()).unwrap();
        if number % 5000 == 3000 {
            s.kill_worker();
        }
    }
    let kept = s.sh("cat m/ring/app.log.*-* m/ring/app.log") + "\n";
    assert!(
        written.ends_with(&kept) && (192 * KIB..=256 * KIB).contains(&(kept.len() as u64)),
        "{}",
        kept.len()
    );
    assert_eq!(s.sh("cd m/ring; cat wtmp; ls | grep -v -- -"), "login\napp.log\nwtmp");
    let mut held = String::new();
    reader.read_to_string(&mut held).unwrap();
    assert_eq!(held.trim(), s.sh("seq 999"));
    assert!(s.report("events").contains("ring/ is at quota=256.0 KiB, and drops its oldest"));
    assert!(s.df("m/ring").1 > 0);
}

#[test]
fn a_ring_that_is_set_on_large_logs_takes_their_next_lines() {
    let s = scratch!();
    s.mount_with_config("");
    s.sh("mkdir m/d; seq 200000 | tee m/d/access.log > m/d/error.log");
    let _idle = s.appender("m/d/error.log", 0);
    fs::write(s.path("config.toml"), "[[rule]]\npath = 'd/'\nquota = '1MiB'\nover-quota = 'drop-oldest'")
        .unwrap();
    s.control("reload");
    s.sh("echo next >> m/d/access.log; touch m/d/new.log; for n in {1..30}; do seq 9000 >> m/d/access.log; done");
    assert!((768 * KIB..=1024 * KIB).contains(&used(&s, "d/")));
    s.sh("cd m/d; mv $(ls access.log.* | head -n 1) kept; for n in {1..30}; do seq 9000 >> access.log; done; ls kept");
}

#[test]
fn a_ring_cuts_what_has_no_lines() {
    let s = scratch!();
    mount_ring(&s, "*/", "100KiB", "");
    for (dir, byte) in [("text", b'x'), ("binary", 0)] {
        fs::create_dir(s.path("m").join(dir)).unwrap();
        let mut log = s.appender(&format!("m/{dir}/log"), 0);
        for number in 1..300 {
            log.write_all(&[byte; 1024]).unwrap();
            assert!(s.df(&format!("m/{dir}")).0 >= number.min(75) * KIB, "{dir}: after {number} KiB");
        }
    }
}

#[test]
fn a_ring_that_cannot_drop_refuses_and_says_why() {
    let s = scratch!();
    mount_ring(&s, "*/", "64KiB", "[[rule]]\npath = 'audit/**'\nmin-age = '1h'");
    s.sh("mkdir m/audit m/zipped");
    s.fails("for n in {1..99}; do seq 1000 >> m/audit/log; done", EXCEEDED);
    assert!(s.report("events").contains("min-age protects its oldest parts"), "{}", s.report("events"));
    assert_eq!(s.sh("bookiefs read m/audit/log --json | head -n 1 | grep -c '\"entry\":0' || :"), "1");
    fs::write(s.path("noise"), noise(1, 100 << 10)).unwrap();
    s.fails("gzip < noise | dd of=m/zipped/a.gz bs=1K", EXCEEDED);
    assert_eq!(s.sh("ls m/zipped"), "a.gz");
    assert!(s.report("events").contains("too little can be dropped"));
}

#[test]
fn bad_quotas_are_refused_by_name() {
    let s = scratch!();
    s.fails("bookiefs mount store m -o quota=1GiB", "quota works only in a [[rule]]");
    for (setting, expected) in [("quota = 10", "quota"), ("quota = '1G'\nover-quota = 'drop'", "drop-oldest")]
    {
        fs::write(s.path("bad.toml"), format!("[[rule]]\npath = 'a/'\n{setting}")).unwrap();
        s.fails("bookiefs mount store m --config bad.toml", expected);
    }
}
