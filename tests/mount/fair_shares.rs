//! `fair-share`, and the reports on who is writing.

use std::fs::File;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::fixture::*;

/// Floods the store beside a log of ten lines a second, until that has written for three seconds under rationing.
fn quiet_log_loses_no_line(s: &Scratch, files: usize, writes_per_file: usize) {
    s.mount("capacity=64MiB,fair-share=10%");
    s.sh("mkdir m/logs");
    let mut quiet = s.appender("m/logs/quiet", 0);
    let stop = AtomicBool::new(false);
    let is_rationed = AtomicBool::new(false);
    let dir = s.path("m/logs");
    let mut pool: Vec<_> = (0..files).map(|file| s.appender(&format!("m/logs/flood{file}"), 0)).collect();
    if files > 1 {
        // They are to be judged as old files.
        std::thread::sleep(Duration::from_millis(2100));
    }
    let flood = || {
        for number in (1..).take_while(|_| !stop.load(Ordering::Relaxed)) {
            let file = &mut pool[number % files];
            if number % writes_per_file == 0 {
                match File::create(dir.join(number.to_string())) {
                    Ok(new) => *file = new,
                    Err(error) => assert_eq!(error.raw_os_error(), Some(libc::EDQUOT)),
                }
            }
            if let Some(refusal) = errno(file.write_all(&noise(number as u64, 32 << 10))) {
                assert_eq!(refusal, libc::EDQUOT);
                is_rationed.store(true, Ordering::Relaxed);
            }
        }
    };
    std::thread::scope(|scope| {
        let flooder = scope.spawn(flood);
        let mut lines_left = 30;
        let mut outcome = Ok(());
        while lines_left > 0 && outcome.is_ok() && !flooder.is_finished() {
            outcome = quiet.write_all(b"a quiet line\n");
            lines_left -= u32::from(is_rationed.load(Ordering::Relaxed));
            std::thread::sleep(Duration::from_millis(100));
        }
        stop.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
    assert_eq!((s.report("state").trim(), s.metric("rationing")), ("writable", 1.0));
    assert!(s.report("status").contains("fair-share is rationing"));
}

#[test]
fn a_flood_costs_a_quiet_log_no_line() {
    let s = scratch!();
    quiet_log_loses_no_line(&s, 1, usize::MAX);
    let status = s.report("status").split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(status.contains(&format!("`kill {}`", std::process::id())), "{status}");
    s.sh("rm m/logs/flood0; bookiefs gc m; head -c 5M /dev/urandom >> m/logs/again");
}

#[test]
fn nor_does_a_flood_of_new_files() {
    quiet_log_loses_no_line(&scratch!(), 1, 2);
}

#[test]
fn nor_does_a_flood_that_is_spread_over_many_files() {
    quiet_log_loses_no_line(&scratch!(), 400, usize::MAX);
}

#[test]
fn top_shows_who_writes_to_operators_only() {
    let s = scratch!("root", "setpriv", "jq");
    s.mount_with_config("capacity = '64MiB'\n[[rule]]\npath = 'pods/*/'\nquota = '1MiB'");
    s.sh(&format!("cp {BINARY} .; mkdir -p m/pods/secret; chmod 777 m/pods/secret"));
    let writer = s.spawn(&format!("exec {NOBODY} bash -c 'while :; do printf \"%9999s\\n\"; sleep 0.01; done' >> m/pods/secret/log 2> /dev/null"));
    let top = |rows: &str| {
        s.sh(&format!("bookiefs top m --once --json | jq -r '.{rows}[0] | \"\\(.path) \\(.program) \\(.pid) \\(.uid) \\(.quota_bytes) \\(.refusals > 0)\"'"))
    };
    wait_for("a refusal", || top("files") == format!("pods/secret/log bash {writer} 65534 1048576 true"));
    assert_eq!(top("groups"), format!("pods/secret/ bash {writer} 65534 1048576 true"));
    let table = s.sh("bookiefs top m --once --by group");
    assert!(
        table.contains("nobody") && table.contains(" 100% ") && table.ends_with("pods/secret/"),
        "{table}"
    );

    s.run("cat /dev/urandom >> m/secret");
    assert!(s.report("status").contains("bookiefs fence"), "{}", s.report("status"));
    let public = s.sh(&format!("{NOBODY} cat m/.bookie/{{status,status.json,metrics}}"));
    assert!(!public.contains("secret") && !public.contains(&format!("pid {writer}")), "{public}");
    s.fails(&format!("{NOBODY} ./bookiefs top m --once"), "root");
    s.fails(&format!("{NOBODY} cat m/.bookie/usage"), "Permission denied");
    s.finish(writer, Some(Signal::SIGKILL));
}
