//! A log is its path: `read --by-name`, its cursors, and `ls`.

use std::fs;
use std::io::Write;

use nix::sys::signal::Signal;

use crate::fixture::*;

/// Lines 1 to 8, each in a part that has left the path in another way. The last is live.
const EVERY_ROTATION: &str = "mkdir m/d; f=m/d/app.log
    exec 3>> $f; echo 1 >&3; mv $f $f.1; touch $f; echo 2 >&3; exec 3>&-
    echo 3 >> $f; : > $f
    sleep 0.01; echo 4 >> $f; echo 5 > m/d/new; mv m/d/new $f
    mv $f.1 $f.2; ln $f $f.1; rm $f
    echo 6 >> $f; mv m/d m/e; mkdir m/d
    echo 7 >> $f; bookiefs retire $f > /dev/null; sleep 0.01; echo 8 >> $f";

fn rotate_with_compression(s: &Scratch) {
    fs::write(
        s.path("rotate.conf"),
        format!("{}/m/app.log {{\nrotate 9\ncreate\ncompress\n}}\n", s.dir.display()),
    )
    .unwrap();
    s.sh("chmod 644 rotate.conf; logrotate -f -s state rotate.conf");
}

#[test]
fn all_that_was_written_at_a_path_is_read_in_order() {
    let s = scratch!();
    s.mount("on-truncate=retire");
    s.sh(EVERY_ROTATION);
    for _ in 0..2 {
        s.sh("bookiefs read --by-name m/d/app.log 2>&1 | cmp - <(seq 8)");
        s.unmount();
        s.mount("");
    }
    let time = |line: u32| {
        s.sh(&format!("bookiefs read --by-name m/d/app.log --json | sed -n {line}p | cut -d'\"' -f8"))
    };
    assert_eq!(
        s.sh(&format!("bookiefs read --by-name m/d/app.log --since {} --until {}", time(4), time(7))),
        "4\n5\n6\n7"
    );
    assert_eq!(
        s.sh("bookiefs read m/d/app.log 2>&1"),
        "bookiefs: warning: m/d/app.log: this leaves out the entries of 5 other files that had this name; \
         to get them too, use --by-name\n7\n8"
    );
    assert_eq!(s.sh(&format!("bookiefs read m/d/app.log --since {} 2>&1", time(8))), "8");
    s.fails("bookiefs read --by-name m/d/none", "no file has this name");
    s.fails("bookiefs read --by-name m/d --cursor c", "not for a directory");
    s.fails("bookiefs read --by-name store/COOKIE", "not on a bookiefs mount");
}

#[test]
fn a_follower_by_name_gets_each_line_once_through_renames_rolls_and_a_new_worker() {
    let s = scratch!();
    s.mount_with_config("[[rule]]\npath = 'app.log'\nroll-to = 'beside'\nroll-size = '20KiB'");
    let followers = ["", "--cursor c"]
        .map(|flag| s.spawn(&format!("exec bookiefs read -F m/app.log {flag} > 'out{flag}' 2> /dev/null")));
    let mut log = s.appender("m/app.log", 0);
    for number in 0..6000 {
        log.write_all(line(0, number).as_bytes()).unwrap();
        match number % 1000 {
            400 => drop(s.sh(&format!("mv m/app.log m/old.{number}; touch m/app.log"))),
            450 => log = s.appender("m/app.log", 0),
            700 if number < 2000 => s.kill_worker(),
            _ => {}
        }
    }
    for (follower, output) in followers.into_iter().zip(["out", "out--cursor c"]) {
        let text = || fs::read_to_string(s.path(output)).unwrap();
        wait_for("the last line", || text().ends_with(&line(0, 5999)));
        s.finish(follower, Some(Signal::SIGTERM));
        assert_eq!(count_lines(&text()), [6000]);
    }
}

#[test]
fn a_follower_by_inode_goes_on_through_rolls_and_says_when_it_has_lost_the_name() {
    let s = scratch!();
    s.mount_with_config("[[rule]]\npath = 'app.log'\nroll-to = 'beside'\nroll-size = 10");
    s.sh("echo 0 >> m/app.log");
    s.spawn("exec bookiefs read -f m/app.log > out 2> said");
    wait_for("the first line", || s.sh("cat out || :") == "0");
    s.sh("for n in {1..30}; do echo $n; done >> m/app.log");
    wait_for("the lines", || s.sh("cat out") == s.sh("seq 0 30"));
    assert_eq!(s.sh("cat said; mv m/app.log m/old; echo lost >> m/app.log"), "");
    wait_for("the warning", || s.sh("cat said").contains("to follow the name, use -F"));
}

#[test]
fn what_a_cursor_by_name_has_not_read_survives_compress_until_it_is_read() {
    let s = scratch!("logrotate");
    s.mount("");
    let read = "bookiefs read m/app.log --by-name --cursor ship 2>&1";
    assert_eq!(s.sh("echo 1 >> m/app.log; bookiefs read m/app.log --cursor ship; bookiefs read m/app.log --cursor inode"), "1\n1");
    assert_eq!(s.sh(read), "", "it goes on where the cursor of that name had come by inode");
    for line in 2..=4 {
        s.sh(&format!("echo {line} >> m/app.log"));
        rotate_with_compression(&s);
    }
    s.sh("echo 5 >> m/app.log; bookiefs unmount m");
    s.mount("");
    assert!(s.report("cursors").contains("ship 0 by-name 0 4 app.log"), "{}", s.report("cursors"));
    assert!(s.sh("bookiefs read m/app.log --cursor inode 2>&1").contains("use --by-name"));
    assert_eq!(s.sh(read), "2\n3\n4\n5");
    wait_for("the parts to go", || s.status()["retired_ledgers"] == 0);
    assert!(
        s.sh("bookiefs read m/app.log --by-name 2>&1").contains("compressed into app.log.1.gz and 2 more")
    );

    s.sh("echo 6 >> m/app.log; echo 7 >> m/app.log");
    rotate_with_compression(&s);
    s.sh("rm m/.bookie/retired/*; echo 8 >> m/app.log");
    assert_eq!(
        s.sh(read),
        "bookiefs: gap in m/app.log: 2 entries were deleted before the cursor had read them\n8"
    );
    assert_eq!(s.sh(read), "");
    assert_eq!(s.sh("bookiefs cursor m/app.log ship --remove; grep -c ship m/.bookie/cursors || :"), "0");
}

#[test]
fn a_cursor_by_name_is_acknowledged_and_moved_part_by_part() {
    let s = scratch!("jq");
    s.mount("on-truncate=retire");
    s.sh(EVERY_ROTATION);
    let read = "bookiefs read m/d/app.log --by-name --cursor c --no-ack";
    s.sh(&format!("{read} --json > batch"));
    s.fails("bookiefs ack m/d/app.log --cursor c 0", "write LEDGER:ENTRY");
    s.sh(r#"bookiefs ack m/d/app.log --cursor c $(head -n 5 batch | jq -r '"\(.ledger):\(.entry)"')"#);
    assert_eq!(
        s.sh(&format!("{read}; bookiefs cursor m/d/app.log | tail -n +2 | cut -d' ' -f1,3-")),
        "6\n7\n8\nc by-name 0 3"
    );
    s.sh("bookiefs cursor m/d/app.log c --to-time now; echo 9 >> m/d/app.log");
    assert_eq!(s.sh(read), "9");
    s.sh(&format!("bookiefs cursor m/d/app.log c --to-time -1h; {read} | cmp - <(seq 9)"));
    assert_eq!(s.sh("bookiefs read m/d/app.log --by-name --cursor late --since now"), "");
}

#[test]
fn each_part_needs_its_own_permissions_and_a_strangers_cursor_keeps_nothing() {
    let s = scratch!("root", "setpriv");
    s.mount("on-delete=delete");
    s.sh(&format!(
        "cp {BINARY} .; cd m; mkdir -m 700 shut; mkdir -m 711 d; f=d/app.log
         echo open >> $f; mv $f $f.1; echo secret >> $f; chmod 600 $f; mv $f $f.2; echo secret >> $f; mv $f shut/
         echo retired >> $f; bookiefs retire $f; echo live >> $f
         echo secret >> shut/x; bookiefs retire shut/x; mv shut was-shut; mkdir shut"
    ));
    let as_nobody = |arguments: &str| s.sh(&format!("{NOBODY} ./bookiefs {arguments} 2>&1 || :"));
    let read = as_nobody("read --by-name m/d/app.log");
    assert_eq!(
        read.replace(
            "bookiefs: gap in m/d/app.log: one part is in a file or a directory that you may not read",
            "-"
        ),
        "open\n-\n-\nretired\nlive"
    );
    assert!(as_nobody("read --by-name m/was-shut/x").contains("you may not search its directory"));
    for arguments in ["read --by-name m/shut/x", "ls m --json"] {
        assert!(
            !as_nobody(arguments).contains("secret") && !as_nobody(arguments).contains("x~"),
            "{arguments}"
        );
    }

    s.sh("echo 1 >> m/other");
    assert_eq!(as_nobody("read --by-name m/other --cursor c"), "1");
    s.sh("echo 2 >> m/other; rm m/other; echo 3 >> m/other; ! ls m/.bookie/retired/other*");
    assert!(
        as_nobody("read --by-name m/other --cursor c")
            .ends_with("1 entries were deleted before the cursor had read them\n3")
    );
    s.sh("bookiefs cursor m/other c --remove --user 65534");
}

#[test]
fn ls_info_and_export_tie_each_part_to_its_log() {
    let s = scratch!("jq");
    s.mount_with_config("on-truncate = 'retire'\nretired-max-age = '30d'\n[[rule]]\npath = 'r'\nroll-size = 1\nroll-to = 'beside'\nroll-keep = 5");
    s.sh(EVERY_ROTATION);
    s.sh("echo x >> m/r; echo y > m/tmp; mv m/tmp m/plain; echo z >> m/gone; : > m/gone; rm m/gone");
    let logs = s.sh(r#"cd m; bookiefs ls --json | jq -r '.path + ": " + ([.parts[].path] | join(" "))' | sed "s|$PWD/||g; s/[~.][0-9-]\{2,\}/~/g""#);
    assert_eq!(
        logs,
        "d/app.log: e/app.log.2 .bookie/retired/app.log~ .bookie/retired/app.log~ e/app.log.1 e/app.log \
         .bookie/retired/app.log~ d/app.log\ngone: .bookie/retired/gone~\nplain: plain\nr: r~ r"
    );
    let table = s.sh("cd m; bookiefs ls r");
    assert!(
        table.contains(" rolled ") && table.contains("retired-max-age for 30 days, roll-keep=5"),
        "{table}"
    );
    assert_eq!(s.sh("bookiefs info m/.bookie/retired/gone~* --json | jq -r .former_path"), "gone");
    assert!(s.sh("bookiefs info m/d/app.log").ends_with("formerly d/app.log"));
    s.fails("bookiefs ls m/none", "no file has this name");
    s.unmount();
    assert_eq!(s.sh("bookiefs export store out; cd out; awk '$3 == \"gone\" { print $2 }' .bookie/former-paths | xargs cat; cat r.*"), "z\nx");
}

#[test]
fn cursors_of_one_name_on_two_paths_of_a_lineage_each_get_their_lines() {
    let s = scratch!();
    s.mount_with_config("[[rule]]\npath = '*.log'\nroll-to = 'beside'\nroll-size = 4");
    let read = |path: &str| s.sh(&format!("bookiefs read --by-name m/{path} --cursor ship 2> said"));
    s.sh("mkdir m/old; echo 1 >> m/old/a.log");
    assert_eq!(read("old/a.log"), "1");
    s.sh("for n in {2..7}; do echo $n >> m/old/a.log; done; mv m/old m/new");
    assert_eq!(read("new/a.log"), "7");
    assert!(s.sh("cat said").contains("had under an earlier name"));
    assert_eq!(read("old/a.log"), s.sh("seq 2 7"));
    assert_eq!(s.sh("echo 8 >> m/new/a.log; bookiefs read m/new/a.log --cursor ship"), "8");
    assert_eq!(s.sh("grep -c ship m/.bookie/cursors"), "2");
}

#[test]
fn a_follower_with_no_cursor_reads_a_deleted_file_to_its_end_and_goes_where_a_link_leads() {
    let s = scratch!();
    s.mount("");
    s.sh("echo 1 >> m/monday; ln -s monday m/today");
    let follower = s.spawn("exec bookiefs read -F m/today > out 2> /dev/null");
    let await_lines =
        |last: u32| wait_for("the lines", || s.sh("cat out || :") == s.sh(&format!("seq {last}")));
    await_lines(1);
    s.sh("echo 2 >> m/monday; mv m/monday m/old; gzip m/old; echo 3 >> m/monday");
    await_lines(3);
    let mut late = s.appender("m/monday", 0);
    s.sh("rm m/monday; sleep 0.2");
    late.write_all(b"4\n").unwrap();
    drop(late);
    s.sh("echo 5 >> m/tuesday; ln -sfn tuesday m/today");
    await_lines(5);
    s.finish(follower, Some(Signal::SIGTERM));
}

#[test]
fn a_part_that_has_gone_out_of_reach_stays_there_and_stops_no_cursor_that_has_read_it() {
    let s = scratch!("root", "setpriv");
    s.mount_with_config("[[rule]]\npath = 'r'\nroll-to = 'beside'\nroll-size = 1");
    s.sh(&format!(
        "cp {BINARY} .; mkdir -m 700 m/shut; echo 1 >> m/a; touch m/r; bookiefs read --by-name m/r --cursor c"
    ));
    let read = |arguments: &str| s.sh(&format!("{NOBODY} ./bookiefs read --by-name {arguments} 2>&1"));
    assert_eq!(read("m/a --cursor c"), "1");
    s.sh("mv m/a m/shut/; echo 2 >> m/a");
    assert_eq!(read("m/a --cursor c"), "2");
    s.sh("exec 3>> m/a; rm m/a; echo late >&3; exec 3>&-; echo 3 >> m/a");
    wait_for("the deleted file to go", || s.status()["retired_ledgers"] == 0);
    assert!(read("m/a --cursor c").ends_with("1 entries were deleted before the cursor had read them\n3"));

    s.sh("echo secret >> m/r; mv m/r.* m/shut/; rm m/shut/r.*");
    assert!(read("m/r").ends_with("that you may not read"));
}
