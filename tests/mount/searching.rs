//! `bookiefs grep`, and `bookiefs read` of many logs.

use nix::sys::signal::Signal;

use crate::fixture::*;

/// Defines `say FILE TEXT`, which appends a line at a time of its own.
const SAY: &str = "say() { echo \"$2\" >> $1; sleep 0.003; }";
/// Takes the time off the start of each line.
const UNTIMED: &str = r"sed -E 's/^[0-9]{4}-[0-9-]{5} [0-9:]{8}\.[0-9]{3} //'";

fn untimed(s: &Scratch, command: &str) -> String {
    s.sh(&format!("cd m; bookiefs {command} | {UNTIMED}"))
}

fn exit_code(s: &Scratch, command: &str) -> i32 {
    s.run(command).status.code().unwrap()
}

#[test]
fn a_timeline_has_whole_lines_by_the_time_of_the_write_that_ended_them() {
    let s = scratch!("jq");
    s.mount("");
    s.sh(&format!(
        "{SAY}; cd m; mkdir d; say a one; printf thr >> d/b; say a two; date +@%s.%N > ../since; sleep 0.003
         say d/b ee; say a four; date +@%s.%N > ../until; sleep 0.003; say c five; printf six >> a"
    ));
    assert_eq!(untimed(&s, "read a d c"), "a:one\na:two\nd/b:three\na:four\nc:five\na:six");
    assert_eq!(untimed(&s, "read . a --since $(< ../since) --until $(< ../until)"), "./d/b:three\n./a:four");
    assert_eq!(untimed(&s, "read a d c -n 3"), "a:four\nc:five\na:six");
    assert_eq!(untimed(&s, "read a d c -n 2 --until $(< ../until)"), "d/b:three\na:four");
    assert_eq!(untimed(&s, "read a d c -n 0"), "");
    assert_eq!(s.sh("bookiefs read m/a; echo; bookiefs read m/a -n 2"), "one\ntwo\nfour\nsix\nfour\nsix");
    assert_eq!(s.sh("bookiefs read m/d --json | jq -c '[.path, .data]'"), r#"["m/d/b","three\n"]"#);
    let time = s.sh("bookiefs read m/c --json | jq -r .time");
    assert_eq!(s.sh("bookiefs read m/c m/c --json | jq -r .time"), time);
    let local = s.sh(&format!("TZ=XYZ-2 date -d {time} '+%F %T.%3N'"));
    assert_eq!(s.sh("TZ=XYZ-2 bookiefs read m/c m/c"), format!("{local} m/c:five"));
    s.fails("bookiefs read m/a m/none", "m/none: no log has this name");
}

#[test]
fn many_large_logs_merge_in_order_with_no_line_lost() {
    let s = scratch!("jq");
    s.mount("");
    std::thread::scope(|scope| {
        for writer in 0..4 {
            let mut file = s.appender(&format!("m/log{writer}"), 0);
            let text: String = (0..20_000).map(|number| line(writer, number)).collect();
            scope.spawn(move || {
                text.as_bytes()
                    .chunks(999)
                    .try_for_each(|chunk| std::io::Write::write_all(&mut file, chunk))
                    .unwrap()
            });
        }
    });
    for _ in 0..2 {
        assert_eq!(count_lines::<4>(&(s.sh("bookiefs read m | tee all | cut -d: -f4") + "\n")), [20_000; 4]);
        s.sh("cut -c-23 all | sort -c; bookiefs read m -n 5000 | cmp - <(tail -n 5000 all)
              since=$(sed -n 30000p all | cut -c-23); until=$(sed -n 50000p all | cut -c-23)
              bookiefs read m --since \"$since\" --until \"$until\" |
                  cmp - <(awk -v a=\"$since\" -v b=\"$until\" '{ t = $1 \" \" $2 } t >= a && t <= b' all)
              bookiefs read m/log1 | cmp - m/log1; bookiefs read m/log1 --json | jq -j .data | cmp - m/log1
              bookiefs read m/log1 --json | jq -s -e 'map(.entry) == [range(length)]'
              bookiefs read m/log2 --cursor c$RANDOM | cmp - m/log2; bookiefs gc m");
    }
}

#[test]
fn all_history_is_searched_once_and_in_order() {
    let s = scratch!("zstd");
    s.mount_with_config(
        "on-truncate = 'retire'\n[[rule]]\npath = 'rolled'\nroll-size = 1\nroll-to = 'retired'",
    );
    s.sh(&format!(
        "{SAY}; cd m; mkdir d away; say d/app 'x 1'; mv d/app d/app.3; zstd -q --rm d/app.3
         say d/app 'x 2'; mv d/app d/app.2; gzip d/app.2; say d/app 'x 3'; mv d/app d/app.1
         say d/app 'x 4'; mv d/app away/kept; say d/app 'x 5'; : > d/app; say d/app 'x 6'; ln d/app d/link
         say d/other 'x 7'; say rolled 'x 8'; say rolled 'x 9'"
    ));
    let of_app = "d/app.3.zst:x 1\nd/app.2.gz:x 2\nd/app.1:x 3\nd/app:x 4\nd/app:x 5\nd/app:x 6";
    assert_eq!(untimed(&s, "grep x d/app"), of_app);
    assert_eq!(untimed(&s, "grep -h x d d/app | xargs"), "x 1 x 2 x 3 x 4 x 5 x 6 x 7");
    assert_eq!(untimed(&s, "grep -ho '[0-9]' | xargs"), "1 2 3 4 5 6 7 8 9");
    assert_eq!(untimed(&s, "grep -c x d/app"), "6");
    assert_eq!(untimed(&s, "grep -m2 -h x d/app"), "x 1\nx 2");
    assert_eq!(untimed(&s, "grep -c 8 rolled d/other"), "d/other:0\nrolled:1");
    assert_eq!(untimed(&s, "grep -l '[1289]'"), "d/app.3.zst\nd/app.2.gz\nrolled");
    assert_eq!(untimed(&s, "grep -h x --glob '!d' --glob '!*.gz' | xargs"), "x 4 x 8 x 9");
    assert_eq!(untimed(&s, "grep -l '[1-37-9]' --glob app --glob '!*.zst'"), "d/app.2.gz\nd/app.1");
    assert_eq!(untimed(&s, "grep -rh '[5-9]' --include=link --include=other --exclude=oth* | xargs"), "x 6");
    s.fails("bookiefs grep x m/d --until 2020-01-01", "--until leaves out m/d/app.3.zst and 1 more");

    s.sh("seq 100000 | gzip | head -c 100000 > m/cut.gz || :; echo | gzip > m/old.xz");
    let said = s.fails("bookiefs grep -x 7 m > found", "m/cut.gz: cannot unpack it");
    assert!(said.contains("m/old.xz is left out") && s.sh("cat found").ends_with(" m/cut.gz:7"), "{said}");
}

#[test]
fn following_picks_up_new_files_and_outlives_rotation_and_the_worker() {
    let s = scratch!();
    s.mount("");
    s.sh("mkdir m/d; seq 5 >> m/d/a");
    let followers = [
        s.spawn("exec bookiefs read m/d -n 1 --follow > read"),
        s.spawn("exec bookiefs grep -v '^[1-4]$' m/d --follow > found"),
    ];
    let once = s.spawn("exec bookiefs grep -q seven m/d --follow");
    let mut expected = Vec::new();
    let mut expect = |line: &str| {
        expected.push(line.to_owned());
        for file in ["read", "found"] {
            wait_for(line, || {
                s.run(&format!("{UNTIMED} {file}")).stdout == (expected.join("\n") + "\n").as_bytes()
            });
        }
    };
    expect("m/d/a:5");
    s.sh("printf sev >> m/d/a; mkdir m/d/new; echo six >> m/d/new/b");
    expect("m/d/new/b:six");
    s.kill_worker();
    s.sh("mv m/d/a m/d/a.1; echo en >> m/d/a.1");
    expect("m/d/a.1:seven");
    assert_eq!(s.finish(once, None), Some(0));
    s.sh("gzip m/d/a.1; printf eight >> m/d/a; bookiefs seal m/d/a");
    expect("m/d/a:eight");
    for follower in followers {
        s.finish(follower, Some(Signal::SIGTERM));
    }
    s.sh("bookiefs grep six m --follow --until +1s; bookiefs grep six m --follow | head -1");
}

#[test]
fn it_exits_as_grep_does_and_says_what_is_wrong() {
    let s = scratch!();
    s.mount_with_config("[[rule]]\npath = 'db'\nin-place = true");
    s.sh("seq 500000 > m/log; echo 1 > m/db; echo 1 > plain");
    for (args, code) in
        [("1 m", 0), ("x m", 1), ("1 m m/none", 2), ("-q 1 m m/none", 0), ("'(' m", 2), ("", 2)]
    {
        assert_eq!(exit_code(&s, &format!("bookiefs grep {args} > /dev/null")), code, "{args}");
    }
    assert_eq!(s.sh("bookiefs grep -h . m 2>&1 | head -1"), "1");
    assert_eq!(s.sh("bookiefs grep -sl 1 ."), "./m/log");
    s.fails("bookiefs grep x .", "only the mounts in it");
    assert_eq!(s.sh("bookiefs grep -cHx 7 m/log"), "m/log:1");
    s.fails("bookiefs grep -rn x m", "-n is ignored");
    s.fails("bookiefs grep 1 plain --follow", "is not on a bookiefs mount");
    assert_eq!(exit_code(&s, "echo 1 > m/a.xz; bookiefs grep 1 m/a.xz"), 2);
    s.fails("bookiefs grep 'a(' m", "cannot use the pattern 'a(': unclosed group");
    s.fails(r"bookiefs grep 'x\|1' m", "write a|b");
    s.fails("bookiefs grep 1 m/db", "in-place");
    s.fails("bookiefs grep 1 plain", "is not on a bookiefs mount");
    s.fails("bookiefs grep 1 m/.bookie/retired", "the path that it was retired from");
    s.fails(r"bookiefs grep '(\w{100}){100}' m", "smaller pattern");
    let histogram = s.sh("bookiefs grep 7 m --histogram");
    let counted: u64 =
        histogram.lines().map(|row| row.split_whitespace().nth(2).unwrap().parse::<u64>().unwrap()).sum();
    assert!(histogram.contains('█') && counted.to_string() == s.sh("grep -c 7 m/log"), "{histogram}");
}

#[test]
fn no_control_character_reaches_a_terminal() {
    let s = scratch!("script");
    s.mount("");
    s.sh(r"printf 'hit \033[2J \302\233 \377 \177\n' >> m/$'a\e[1mb'; printf 'hit \302\233\n' >> m/c");
    for command in
        ["grep hit m", "grep -o 't.*' m", "grep -l hit m", "grep -c hit m", "grep --json hit m", "read m"]
    {
        let shown =
            s.sh(&format!("script -qec 'bookiefs {} --color=never' /dev/null", command.replace('\'', "\"")));
        assert!(
            shown.contains(r"x1b[1mb") && !shown.contains(|c: char| c.is_control() && !"\r\n".contains(c)),
            "{shown:?}"
        );
    }
    let colored = s.sh("TERM=xterm script -qec 'bookiefs grep hit m' /dev/null");
    assert!(colored.contains("\x1b[1;31mhit\x1b[0m \\x1b[2J \\xc2\\x9b \\xff \\x7f"), "{colored:?}");
    s.sh("cat m/a* m/c | cmp - <(bookiefs grep -h hit m)");
}

#[test]
fn a_caller_finds_exactly_what_they_may_read() {
    let s = scratch!("root", "setpriv", "setfacl");
    s.mount("allow-other,on-truncate=retire");
    s.sh(&format!(
        "{SAY}; cp {BINARY} bookiefs; cd m; mkdir -m 700 closed; mkdir -m 711 unlisted
         say open 'x open'; say closed/hidden 'x closed'; : > closed/hidden; say unlisted/known 'x known'
         mv unlisted/known unlisted/renamed; umask 077; say private 'x private'; say granted 'x granted'
         setfacl -m u:65534:r granted; say opened 'x earlier'; : > opened; chmod 644 opened; say opened 'x later'"
    ));
    let said = s.fails(&format!("{NOBODY} ./bookiefs grep -h x m > found"), "m/private: you may not read it");
    assert_eq!(s.sh("cat found"), "x open\nx granted\nx later");
    assert!(
        said.contains("m/closed: you may not list it") && !said.contains("hidden") && !said.contains("known"),
        "{said}"
    );
    assert_eq!(s.sh(&format!("{NOBODY} ./bookiefs grep -h x m/unlisted/renamed")), "x known");
    assert_eq!(s.sh(&format!("{NOBODY} ./bookiefs grep -sc private m/private || echo $?")), "2");
    for path in ["private", "closed/hidden"] {
        let ledger = s.sh(&format!("bookiefs grep x m/{path} --json | jq .ledger"));
        let blocks = format!("m/.bookie-blocks-{ledger:0>255}");
        s.sh(&format!("dd if={blocks} bs=512k count=1 status=none | grep -aq 'x '"));
        s.fails(&format!("{NOBODY} head -c 1 {blocks}"), "cannot open");
    }
}

#[test]
fn a_gap_ends_a_line_and_a_word_is_one_in_any_script() {
    let s = scratch!();
    s.mount("");
    s.sh(
        "for size in 100 10M 1T; do printf 'one\ntwo' >> m/f; truncate -s +$size m/f; done; echo three >> m/f
          echo 'user José left' > m/g",
    );
    for _ in 0..2 {
        assert_eq!(s.sh("bookiefs grep -hwe two -e three m/f | xargs"), "two two two three");
        assert_eq!(s.sh("bookiefs grep -how 'Jos|José' m/g; bookiefs gc m > /dev/null"), "José");
    }
    s.sh(r"echo 'a 1, a 1 1x' >> m/h; printf '\367b 1 1日\nb 1\351 1日\n' >> m/h");
    assert_eq!(s.sh(r"bookiefs grep -how 'b(?-u:.)+1' m/h"), "b 1\nb 1");
    assert_eq!(s.sh("bookiefs grep -how 'a[ 1]+1' m/h"), "a 1\na 1");
}
