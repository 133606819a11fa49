//! In-place files, and the programs that need them.

use std::fs;

use crate::fixture::*;

const IN_DB: &str = "[[rule]]\npath = 'db/'\nin-place = true\n";

fn mount_with_db(s: &Scratch, more_config: &str) {
    s.mount_with_config(&format!("{more_config}\n{IN_DB}"));
    s.sh("mkdir -p m/db");
}

#[test]
fn an_in_place_file_behaves_as_a_plain_one_through_changes_of_worker() {
    let s = scratch!("python3");
    mount_with_db(&s, "");
    let script = "
import mmap, os, random, subprocess
random.seed(1)
fds = [os.open(name, os.O_RDWR | os.O_CREAT, 0o644) for name in ['plain', 'm/db/f']]
def through_mapping(fd):
    if os.fstat(fd).st_size >= at + len(data):
        with mmap.mmap(fd, 0) as mapping:
            mapping[at:at + len(data)] = data
changes = [lambda fd: os.pwrite(fd, data, at), lambda fd: os.ftruncate(fd, at), through_mapping,
           lambda fd: os.posix_fallocate(fd, at, len(data)), os.fsync]
for step in range(600):
    at, data, change = random.randrange(200000), random.randbytes(random.randrange(1, 20000)), random.choice(changes)
    for fd in fds:
        change(fd)
    if step % 100 == 50:
        subprocess.run(['bookiefs', 'restart', 'm'], check=True)
    assert len({os.pread(fd, 1 << 20, 0) for fd in fds}) == 1, step";
    fs::write(s.path("script"), script).unwrap();
    s.sh("python3 script; for f in plain m/db/f; do fallocate -p -o 4096 -l 8192 $f; done; chmod 666 m/db/f");
    s.kill_daemon();
    mount_with_db(&s, "");
    s.sh("cmp plain m/db/f; touch -d @86400 m/db/f; bookiefs unmount m; bookiefs check store");
    assert_eq!(s.sh("bookiefs export store out; cmp plain out/db/f; stat -c '%a %Y' out/db/f"), "666 86400");
    assert_eq!(s.sh("stat -c %a store/in-place store/in-place/*"), "700\n600");
}

#[test]
fn a_file_stays_of_its_kind_wherever_it_goes() {
    let s = scratch!();
    mount_with_db(&s, "[[rule]]\npath = 'audit/'\nmin-age = '1d'\n[[rule]]\npath = '*'\nroll-size = 10");
    s.sh("mkdir m/audit; echo log >> m/log; mv m/log m/db/log; echo old > m/db/f; mv m/db/f m/f");
    s.fails("echo new > m/db/log", "Operation not permitted");
    assert_eq!(s.sh("echo new > m/f; seq 20 >> m/f; wc -l < m/f; ls m/.bookie/retired"), "21");
    assert!(s.sh("bookiefs info m/f").contains("in-place"));
    for command in ["seal", "read", "retire"] {
        s.fails(&format!("bookiefs {command} m/f"), "in-place");
    }
    for attempt in ["mv m/f m/audit/", "ln m/f m/audit/f", "mkdir m/d; mv m/f m/d; mv m/d m/audit/"] {
        s.fails(attempt, "Operation not permitted");
    }
    s.sh("sed -i \"s,'db/','*',\" config.toml; echo reload > m/.bookie/control");
    s.fails("touch m/audit/f", "Operation not permitted");
    assert!(s.report("events").contains("cannot protect an in-place file"));
}

#[test]
fn in_place_files_stop_at_a_quota_and_at_the_threshold_and_give_their_room_back() {
    let s = scratch!("root");
    s.disk("store", "tmpfs", 64);
    mount_with_db(&s, "[[rule]]\npath = 'db/small/'\nquota = '1MiB'");
    s.fails("mkdir m/db/small; cat /dev/zero > m/db/small/f", "Disk quota exceeded");
    assert!(fs::metadata(s.path("m/db/small/f")).unwrap().len() <= MIB);
    s.fails("fallocate -l 1G m/db/huge", "No space left");
    s.fails("cat /dev/zero > m/db/f", "No space left");
    assert!((0.8..=0.95).contains(&s.usage("store")), "{}", s.usage("store"));
    s.sh("echo overwritten | dd of=m/db/f conv=notrunc,fsync");
    s.take_last_byte("store");
    s.kill_worker();
    s.fails(": > m/db/f", "Read-only file system");
    s.sh("grep -qa overwritten m/db/f; rm m/db/f");
    s.await_state("writable");
    s.sh("head -c 10M /dev/zero > m/db/again; echo x >> m/log");

    let s = scratch!();
    mount_with_db(&s, "capacity = '64MiB'");
    s.fails("cat /dev/zero > m/db/f", "No space left");
    assert!((48 * MIB..64 * MIB).contains(&s.status()["bytes"]["in_place"].as_u64().unwrap()));
}

#[test]
fn what_was_allocated_can_be_written_in_a_full_quota() {
    let s = scratch!("root", "mkfs.ext4");
    s.disk("store", "ext4", 64);
    mount_with_db(&s, "[[rule]]\npath = 'db/'\nquota = '1MiB'");
    s.sh("cd m/db; echo x > short; truncate -s 512K f; fallocate -l 256K f; fallocate -n -o 512K -l 64K f");
    s.fails("dd if=/dev/zero of=m/db/filler bs=4k", "Disk quota exceeded");
    let write = |block: u32| format!("dd if=/dev/urandom of=m/db/f bs=64K count=1 seek={block} conv=notrunc");
    s.sh(&format!("echo y >> m/db/short; {}; {}", write(3), write(8)));
    s.fails(&write(4), "Disk quota exceeded");
}

#[test]
fn check_reports_a_backing_file_that_is_missing() {
    let s = scratch!();
    mount_with_db(&s, "");
    s.sh("echo x > m/db/f; echo y > m/db/deleted; rm m/db/deleted; bookiefs unmount m; bookiefs check store");
    s.fails("rm store/in-place/*; bookiefs check store >&2", "db/f: its content");
    s.fails("bookiefs mount store m; bookiefs status m >&2", "damaged data has been found");
    s.sh("bookiefs unmount m; bookiefs check --repair store || :; bookiefs check store");
    mount_with_db(&s, "");
    assert_eq!(s.sh("cat m/db/f; echo z >> m/db/f; cat m/db/f"), "z");
}

#[test]
fn sqlite_in_wal_mode_keeps_every_commit_while_workers_die() {
    let s = scratch!("sqlite3");
    mount_with_db(&s, "");
    s.sh("sqlite3 m/db/a 'pragma journal_mode = wal; create table t (writer, n, filler)'");
    let writers = [1, 2].map(|writer| {
        s.spawn(&format!(
            "seq -f 'insert into t values ({writer}, %g, randomblob(3000));' 700 | sqlite3 -bail -cmd '.timeout 60000' m/db/a"
        ))
    });
    for _ in 0..10 {
        s.kill_worker();
    }
    assert_eq!(writers.map(|writer| s.finish(writer, None)), [Some(0); 2]);
    s.unmount();
    mount_with_db(&s, "");
    let query = "pragma journal_mode; pragma integrity_check; select count(*) from t";
    assert_eq!(s.sh(&format!("sqlite3 m/db/a '{query}'")), "wal\nok\n1400");
}

/// Runs `script` where the mount is /var/log, and /etc and /run can be changed. No other process sees any of that.
fn as_var_log(s: &Scratch, script: &str) -> String {
    fs::write(s.path("script"), script).unwrap();
    s.sh("mkdir -p upper work; unshare -m bash -euc '
              mount --bind m /var/log; mount -t tmpfs tmpfs /run
              mount -t overlay -o lowerdir=/etc,upperdir=upper,workdir=work overlay /etc; . ./script'")
}

#[test]
fn lastlog_faillog_and_sudo_work() {
    let s = scratch!("root", "lastlog", "faillog", "sudo");
    s.mount_with_config(
        "[[rule]]\npath = '{lastlog,faillog,sudo-io/seq,sudo-io/**/log.json}'\nin-place = true",
    );
    let said = as_var_log(
        &s,
        "touch /var/log/{last,fail}log; lastlog -S -u nobody; lastlog -S -u root; lastlog -S -u bin; lastlog -C -u bin
         lastlog | grep -v Never | cut -d ' ' -f 1
         faillog -u nobody -m 3; faillog -u root -m 4; faillog -u nobody -m 5; faillog -u nobody | awk 'END { print $3 }'
         printf 'Defaults log_output, !fqdn, !pam_session\\nroot ALL=(ALL) ALL\\n' > /etc/sudoers
         for n in 1 2 3; do sudo echo session $n | cat > /dev/null; done
         zcat -f /var/log/sudo-io/00/00/0?/stdout",
    );
    assert_eq!(said, "Username\nroot\nnobody\n5\nsession 1\nsession 2\nsession 3");
    assert!(!s.report("events").contains("refused"), "{}", s.report("events"));
}

#[test]
fn a_program_that_rewrites_a_ledger_is_advised_what_cannot_corrupt() {
    let s = scratch!("sqlite3");
    s.mount("");
    let advice = |name: &str, attempt: &str| {
        s.run(attempt);
        s.sh(&format!("grep ' {name} ' m/.bookie/events"))
    };
    for (name, attempt) in [
        ("seq", "echo 000001 >> m/seq; echo 000002 1<> m/seq"),
        (
            "records",
            "head -c 584 /dev/zero >> m/records; dd if=/dev/zero of=m/records bs=292 count=1 conv=notrunc",
        ),
        ("db-journal", "sqlite3 m/db 'create table a (x); create table b (x)'"),
    ] {
        let advice = advice(name, attempt);
        assert!(advice.contains("in-place = true") && !advice.contains("on-overwrite"), "{advice}");
        assert_eq!(advice.lines().count(), 1, "{advice}");
    }
    let starts_over = "seq 100 >> m/log; echo started | dd of=m/log conv=notrunc";
    assert!(advice("log", starts_over).contains("on-overwrite=append"));
}
