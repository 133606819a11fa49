//! A search finds each line once, whatever logrotate makes of its log, and however late a follower is.

use nix::sys::signal::{Signal, kill};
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

#[test]
fn a_log_that_is_compressed_while_a_follower_is_in_the_middle_of_it_loses_no_line() {
    let s = scratch!();
    s.mount("");
    s.sh("seq 2000000 | tee all > m/log; mkfifo pipe");
    s.sh("bookiefs grep -h . m --follow > pipe & exec < pipe; read -r first; gzip -1 m/log
          head -n 1999999 | cmp - <(tail -n +2 all); kill $!");
}
