//! A search finds each line once, whatever logrotate makes of its log, and however late a follower is.

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::fixture::*;

/// The mount's options, and logrotate's.
const WAYS: [(&str, &str); 6] = [
    ("", "create compress"),
    ("", "create compress delaycompress"),
    ("on-delete=retire", "create compress"),
    ("on-truncate=retire", "copytruncate"),
    ("on-truncate=retire", "copytruncate compress"),
    ("on-truncate=retire,on-delete=retire", "copytruncate compress delaycompress"),
];

/// Defines `rotate`.
fn mount(s: &Scratch, options: &str, directives: &str) -> &'static str {
    s.mount(options);
    s.sh(&format!("printf '%s\\n' \"$PWD/m/log {{\" 'rotate 9' {directives} '}}' > rotation"));
    "rotate() { sleep 0.003; logrotate -f -s rotation.state rotation; sleep 0.003; }"
}

#[test]
fn a_copy_is_left_out_and_a_log_that_says_the_same_each_day_is_not() {
    for (options, directives) in WAYS {
        let s = scratch!("logrotate");
        let rotate = mount(&s, options, directives);
        s.sh(&format!("{rotate}; for day in 1 2 3; do echo done >> m/log; rotate; done; seq 50000 >> m/log; rotate; rotate"));
        for path in ["m", "m/log"] {
            let found = s.sh(&format!("bookiefs grep -hxE 'done|50000' {path} | xargs"));
            assert_eq!(found, "done done done 50000", "{options} {directives}");
        }
    }
}

#[test]
fn a_follower_goes_on_in_the_file_that_was_made_of_its_log() {
    for (options, directives) in WAYS {
        let s = scratch!("logrotate");
        let rotate = mount(&s, options, directives);
        s.sh("echo 1 >> m/log; touch found");
        let follower = s.spawn("echo $$ > pid; exec bookiefs grep -h . m --follow > found");
        let expect = |last: usize| {
            // A compressed file's last lines can come a round after the first of the next file.
            wait_for(&format!("{last} lines"), || s.sh("cat found").lines().count() >= last);
            assert_eq!(s.sh("sort found"), s.sh(&format!("seq {last}")), "{options} {directives}");
        };
        expect(1);
        s.sh(&format!(
            "{rotate}; for line in 2 3 4; do echo $line >> m/log; rotate; sleep 0.07; done; echo 5 >> m/log"
        ));
        expect(5);
        let pid = Pid::from_raw(s.sh("cat pid").parse().unwrap());
        kill(pid, Signal::SIGSTOP).unwrap();
        s.sh(&format!("{rotate}; for line in 6 7 8; do echo $line >> m/log; rotate; done; echo 9 >> m/log"));
        kill(pid, Signal::SIGCONT).unwrap();
        expect(9);
        s.finish(follower, Some(Signal::SIGTERM));
    }
}

/// Runs `bookiefs grep -h .` with `arguments`, and returns its exit code. After so many `requests` of its listing,
/// it stands still while the script `meanwhile` runs.
fn grep_stopped_in_listing(s: &Scratch, arguments: &str, requests: u32, meanwhile: &str) -> Option<i32> {
    let stop = format!("-P $D/m -e trace=ioctl -e inject=ioctl:signal=STOP:when={requests}");
    let search = s.spawn(&format!("exec strace -o trace {stop} bookiefs grep -h . {arguments} > found"));
    wait_for("the search to stop", || s.sh("cat trace || :").contains("stopped by SIGSTOP"));
    s.sh(meanwhile);
    killpg(search, Signal::SIGCONT).unwrap();
    s.finish(search, None)
}

#[test]
fn rotations_in_the_middle_of_a_listing_neither_repeat_a_line_nor_skip_one() {
    let s = scratch!("logrotate", "strace");
    let rotate = mount(&s, "on-truncate=retire,on-delete=retire", "copytruncate compress delaycompress");
    s.sh("echo 1 >> m/log");
    let meanwhile = format!("{rotate}; for line in 2 3 4; do echo $line >> m/log; rotate; done");
    // It stops when it has listed the directory, and has yet to list the former paths.
    assert_eq!(grep_stopped_in_listing(&s, "m", 1, &meanwhile), Some(0));
    assert_eq!(s.sh("xargs < found"), "1 2 3 4");
}

#[test]
fn a_copy_that_is_longer_than_its_log_was_when_it_was_listed_is_still_left_out() {
    let s = scratch!("strace");
    s.mount("");
    s.sh("echo 1 >> m/log");
    let meanwhile = "echo 2 >> m/log; cp m/log m/log.1";
    // It stops when it has listed all of the first path, and nothing of the second.
    assert_eq!(grep_stopped_in_listing(&s, "m/log m/log.1", 2, meanwhile), Some(0));
    assert_eq!(s.sh("xargs < found"), "1");
}

#[test]
fn a_copy_is_read_if_its_log_is_deleted_once_it_has_been_listed() {
    let s = scratch!("strace");
    s.mount("");
    s.sh("echo 1 >> m/log");
    let meanwhile = "echo 2 >> m/log; cp m/log m/log.1; rm m/log";
    assert_eq!(grep_stopped_in_listing(&s, "m/log m/log.1 2> said", 2, meanwhile), Some(2));
    assert_eq!(s.sh("xargs < found"), "1 2");
    s.sh("grep 'm/log: it was deleted' said");
}

#[test]
fn a_log_that_is_compressed_while_a_follower_is_in_the_middle_of_it_loses_no_line() {
    let s = scratch!();
    s.mount("");
    s.sh("seq 2000000 | tee all > m/log; mkfifo pipe");
    s.sh("bookiefs grep -h . m --follow > pipe & exec < pipe; read -r first; gzip -1 m/log
          head -n 1999999 | cmp - <(tail -n +2 all); kill $!");
}
