//! Retiring, rolling and expiring.

use std::io::Write;
use std::sync::atomic::AtomicBool;

use nix::sys::signal::{Signal, kill};

use crate::fixture::*;

#[test]
fn retiring_keeps_the_inode_and_the_old_ledger_keeps_its_owner_and_mode() {
    let s = scratch!();
    s.mount("on-truncate=retire,on-delete=retire");
    let inode = s.sh("echo old > m/f; chmod 640 m/f; stat -c %i m/f");
    assert_eq!(s.sh("echo new > m/f; chmod 600 m/f; stat -c '%i %s' m/f"), format!("{inode} 4"));
    assert_eq!(s.sh("stat -c %s m/f; echo retire f > m/.bookie/control; stat -c %s m/f"), "4\n0");
    s.sh("exec 3>> m/f; echo last >&3; rm m/f; echo late >&3");
    s.kill_daemon();
    s.mount("");
    assert_eq!(
        s.sh("cd m/.bookie/retired; cat $(ls -v); stat -c %a $(ls -v)"),
        "old\nnew\nlast\nlate\n640\n600\n600"
    );
    assert_eq!(s.sh("rm m/.bookie/retired/*; wc -l < m/.bookie/ledgers"), "1");
}

#[test]
fn readers_never_see_a_nul_through_copytruncate_and_rolls() {
    let s = scratch!();
    s.mount_with_config("on-truncate = 'retire'\n[[rule]]\npath = '*.log'\nroll-size = '64KiB'");
    let mut writer = std::fs::File::create(s.path("m/app.log")).unwrap();
    let stop = AtomicBool::new(false);
    let path = s.path("m/app.log");
    std::thread::scope(|scope| {
        let readers = [(); 2].map(|()| scope.spawn(|| follow(&path, &stop)));
        let guard = Stop(&stop);
        for number in 0..10_000 {
            // In two pieces: a roll must wait for the end of the line.
            let line = line(0, number);
            for piece in [&line[..2], &line[2..]] {
                writer.write_all(piece.as_bytes()).unwrap();
            }
            if number % 1500 == 0 {
                s.sh("cp m/app.log copy; truncate -s 0 m/app.log");
            }
        }
        drop(guard);
        assert!(readers.into_iter().all(|reader| reader.join().unwrap() > 0));
    });
    assert_eq!(count_lines(&(s.whole_history("app.log") + "\n")), [10_000]);
    assert_eq!(s.sh("tail -qc 4 m/.bookie/retired/* | sort -u; find m/.bookie/retired/ -size +65k"), "end");
    assert!(s.status()["retired_ledgers"].as_u64() > Some(15));
}

#[test]
fn age_rolls_and_deletes_only_where_a_rule_says_so() {
    let s = scratch!();
    s.mount_with_config("[[rule]]\npath = 'tmp/'\nmax-age = '300ms'\n[[rule]]\npath = 'rolled'\nroll-age = '100ms'\nretired-max-age = '1s'");
    s.sh("mkdir m/tmp");
    let mut held = s.appender("m/tmp/held", 0);
    held.write_all(b"x\n").unwrap();
    s.sh("echo x | tee m/kept m/tmp/old");
    wait_for("a roll", || s.sh("echo x >> m/rolled; ls m/.bookie/retired").starts_with("rolled~"));
    wait_for("expiry", || s.sh("ls m/.bookie/retired; ls m/tmp") == "held");
    assert_eq!(s.sh("echo fresh >> m/tmp/old; cat m/tmp/old m/kept"), "fresh\nx");
    s.sh("grep ' deleted 1 tmp/old .*past max-age=300ms' m/.bookie/events; grep 'rolled~.*past retired-max-age' m/.bookie/events");
}

#[test]
fn nothing_shortens_min_age() {
    let s = scratch!();
    s.mount_with_config("on-truncate = 'retire'\nmax-age = '10ms'\nretired-max-age = '10ms'\n[[rule]]\npath = 'audit/'\nmin-age = '1h'");
    s.sh("mkdir -p m/audit/dir; for f in a b c d e dir/f; do echo x >> m/audit/$f; done; echo x >> m/canary");
    for attempt in [
        "rm m/audit/a",
        "touch -d 2000-01-01 m/audit/a; rm m/audit/a",
        "mv m/audit/b m/b; rm m/b",
        "ln m/audit/c m/c; rm m/audit/c; rm m/c",
        "mv m/audit/dir m/dir; rm m/dir/f",
        "exec 3>> m/audit/u; rm m/audit/u; echo x >&3; exec 3>&-; until ls m/.bookie/retired/unlinked~*; do :; done; rm m/.bookie/retired/unlinked~*",
        ": > m/audit/d; rm m/.bookie/retired/d~*",
        "echo y >> m/audit/y; mv m/audit/y m/audit/e; rm m/.bookie/retired/e~*",
    ] {
        s.fails(attempt, "Operation not permitted");
    }
    s.sh("echo x >> m/canary; grep -q 'by rm .*min-age=1h protects it' m/.bookie/events");
    wait_for("retention to pass by", || !s.path("m/canary").exists());
    assert_eq!(s.sh("awk '$5 == 2' m/.bookie/ledgers | wc -l"), "8");
}

#[test]
fn reload_and_sighup_take_a_good_config_and_leave_a_bad_one() {
    let s = scratch!();
    s.mount_with_config("");
    let mut log = s.appender("m/log", 0);
    log.write_all(b"one\n").unwrap();
    s.sh("printf '[[rule]]\\npath = \"log\"\\nroll-size = 5' > config.toml; echo reload > m/.bookie/control");
    log.write_all(b"two\n").unwrap();
    assert_eq!(s.sh("cat m/.bookie/retired/*"), "one\ntwo");
    for (config, evidence, report) in
        [("min-age = 'soon'", "is not a time", "events"), ("min-age = '1d'", "min-age = \"1d\"", "config")]
    {
        assert!(s.report("config").contains("roll-size"));
        std::fs::write(s.path("config.toml"), config).unwrap();
        kill(s.pid("supervisor"), Signal::SIGHUP).unwrap();
        wait_for("the reload", || s.report(report).contains(evidence));
    }
}
