//! The format's features, and going from one release to the next with no unmount.

use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::fixture::*;
use crate::shared_storage::{IN_USE, SEE_FROM_ANOTHER_HOST};

/// The release that brought format 1.
pub const FIRST_RELEASE: &str = "388c425";
const FINGERPRINT: &str = "find store -type f ! -name 'bookiefs.log*' ! -name clock | sort | xargs sha256sum";

fn mount_with_hooks(s: &Scratch) {
    s.sh("BOOKIEFS_TEST_HOOKS=1 bookiefs mount store m");
}

/// Uses a feature that no release has. `need` is `read`, `write` or `ignorable`.
fn use_feature(need: &str) -> String {
    format!("echo 'test-feature \"{need}\"' > m/.bookie/control")
}

fn format_of_store(s: &Scratch) -> String {
    s.sh("sed -n 's/^format = //p' store/COOKIE")
}

#[test]
fn a_store_stays_of_format_1_until_a_feature_is_used() {
    let s = scratch!("root");
    s.sh(&format!("tar xf {}", crate::compatibility::archives("store").next().unwrap()));
    let untouched = s.sh(FINGERPRINT);
    s.sh("bookiefs check store; bookiefs export store out; bookiefs mount store m -o ro; cat m/rotated");
    s.unmount();
    assert_eq!(s.sh(FINGERPRINT), untouched);

    mount_with_hooks(&s);
    s.sh("echo more >> m/rotated; bookiefs gc m; bookiefs restart m");
    assert_eq!(format_of_store(&s), "1");
    s.sh(&use_feature("ignorable"));
    assert_eq!(format_of_store(&s), "2");
    s.kill_worker();
    assert_eq!(s.status()["features"][0]["name"], "test");
    assert!(s.report("status").contains("format          2, with \"test\""));
    s.sh("echo last >> m/rotated; bookiefs unmount m; bookiefs check store");
    s.mount("");
    assert_eq!(s.sh("tail -n 2 m/rotated"), "more\nlast");
}

#[test]
fn a_feature_that_this_bookiefs_lacks_is_named_and_nothing_is_changed() {
    for (need, refusal) in [("write", "cannot be changed"), ("read", "cannot be read")] {
        let s = scratch!();
        mount_with_hooks(&s);
        s.sh(&format!("echo kept >> m/log; {}; bookiefs unmount m", use_feature(need)));
        let before = s.sh(FINGERPRINT);
        let refusal = format!("\"test\", without which it {refusal}");
        s.fails("bookiefs mount store m", &refusal);
        s.fails("bookiefs check --repair store", &refusal);
        if need == "write" {
            s.sh("bookiefs check store; bookiefs mount store m -o ro; grep kept m/log; bookiefs unmount m");
        } else {
            s.fails("bookiefs mount store m -o ro", &refusal);
            s.fails("bookiefs export store out", &refusal);
        }
        assert_eq!(s.sh(FINGERPRINT), before);
    }
}

#[test]
fn an_upgrade_that_finds_the_disk_full_is_refused_and_works_later() {
    let s = scratch!("root");
    s.disk("store", "tmpfs", 64);
    s.sh(&format!("tar xf {}", crate::compatibility::archives("store").next().unwrap()));
    s.sh("BOOKIEFS_TEST_HOOKS=1 bookiefs mount store m -o min-free=0; echo kept >> m/rotated");
    s.take_last_byte("store");
    // These would use features, and do without them.
    s.sh("mv m/dir-zstd m/d; mv m/sparse-lz4 m/hard-lz4; touch -d 2001-01-01 m/d; rm m/sealed");
    s.fails(&use_feature("ignorable"), "No space left");
    assert_eq!(format_of_store(&s), "1");
    s.kill_worker();
    s.sh("rm store/filler");
    s.await_state("writable");
    s.sh(&use_feature("ignorable"));
    assert_eq!([format_of_store(&s), s.sh("tail -n 1 m/rotated")], ["2", "kept"]);
    assert!(s.sh("rm m/rotated; bookiefs history m/rotated").contains("deleted rotated"));
}

/// Builds a release from the repository's history, and returns its binary.
pub fn build_release(commit: &str) -> String {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("release-{commit}"));
    let script = format!(
        "mkdir -p \"$0\"; git -C '{}' archive {commit} | tar -x -C \"$0\"; cd \"$0\"; cargo build --locked --target-dir target",
        env!("CARGO_MANIFEST_DIR")
    );
    assert!(shell(&script).arg(&dir).status().unwrap().success(), "cannot build {commit}");
    format!("{}/target/debug/bookiefs", dir.display())
}

#[test]
#[ignore = "builds the first release; run by tests/run.sh --soak"]
fn the_first_release_and_this_one_keep_each_other_out_of_a_store() {
    if !can_run(&["git"]) {
        return;
    }
    let released = build_release(FIRST_RELEASE);
    let s = scratch!();
    // A store that has files stays of format 1 until a change is recorded.
    s.sh(&format!("{released} mount store m; touch m/log; bookiefs unmount m"));
    for [holder, other] in [[BINARY, &released], [&released, BINARY]] {
        s.sh(&format!("{holder} mount store m"));
        s.fails(&format!("{other} mount store m2"), "is in use");
        s.fails(&format!("{other} check --repair store"), "is in use");
        s.unmount();
    }
    // The old supervisor locks nothing that another host sees, and its new worker does.
    s.sh(&format!("cp {released} installed; ./installed mount store m; cp {BINARY} new; mv new installed"));
    s.sh(&format!("./installed restart m; {SEE_FROM_ANOTHER_HOST}"));
    s.fails("bookiefs mount remote m2", IN_USE);
}

#[test]
#[ignore = "builds the first release; run by tests/run.sh --soak"]
fn a_mount_of_the_first_release_is_upgraded_under_writers() {
    if !can_run(&["git"]) {
        return;
    }
    let released = build_release(FIRST_RELEASE);
    let s = scratch!();
    s.sh(&format!("cp {released} old; cp old installed; BOOKIEFS_TEST_HOOKS=1 ./installed mount store m -o write-cache=2MiB"));
    let install = |binary: &str| format!("cp {binary} new; mv new installed; ./installed restart m");
    let stop = AtomicBool::new(false);
    let written: [u64; 8] = std::thread::scope(|scope| {
        let writers = std::array::from_fn(|writer| {
            let mut file =
                s.appender(&format!("m/log{}", writer % 6), if writer % 4 == 0 { libc::O_DSYNC } else { 0 });
            let stop = &stop;
            scope.spawn(move || {
                let mut lines = 0;
                while !stop.load(Ordering::Relaxed) {
                    file.write_all(line(writer, lines).as_bytes()).unwrap();
                    lines += 1;
                }
                lines
            })
        });
        let guard = Stop(&stop);
        // Until a feature is used, the way back is open.
        for binary in [BINARY, "old"].repeat(10).into_iter().chain([BINARY]) {
            std::thread::sleep(Duration::from_millis(200));
            s.sh(&install(binary));
            s.kill_worker();
        }
        s.fails("setfacl -m u:7:r m/log0", "not supported");
        assert!(s.report("events").contains("would not enforce ACLs"));
        assert_eq!(format_of_store(&s), "1");
        s.sh(&use_feature("ignorable"));
        // The old supervisor replaces the worker with the new binary, and takes no old one any more.
        s.kill_worker();
        s.fails(&install("old"), "format 2");
        s.kill_worker();
        s.fails("stat m/test-panic", "Input/output error");
        drop(guard);
        writers.map(|writer| writer.join().unwrap())
    });
    assert_eq!(count_lines(&(s.sh("cat m/log*") + "\n")), written);
    assert!(written.iter().all(|lines| *lines > 0));
    s.unmount();

    let before = s.sh(FINGERPRINT);
    for command in
        ["mount store m", "mount store m -o ro", "check store", "check --repair store", "export store out"]
    {
        s.fails(&format!("./old {command}"), "format 2");
    }
    assert_eq!(s.sh(FINGERPRINT), before);
    s.sh("bookiefs check store; bookiefs mount store m; setfacl -m u:7:r m/log0");
}
