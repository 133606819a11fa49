//! Receipts, and what `verify` says of a store that nobody has tampered with.

use serde_json::Value;

use crate::fixture::*;

const MANUAL: &str = include_str!("../../docs/proof.md");

/// The exit code for the file `receipt`, and each verdict but the notes, with its mark and its path.
pub fn verify(s: &Scratch, place: &str) -> (i32, Vec<String>) {
    let output = s.run(&format!("bookiefs verify {place} --receipt receipt --json"));
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let findings =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>().map(Result::unwrap);
    let show = |finding: Value| {
        let mark = if finding["after_receipt"] == true { "*" } else { "" };
        format!("{}{mark} {}", finding["verdict"].as_str().unwrap(), finding["path"].as_str().unwrap())
    };
    (
        output.status.code().unwrap(),
        findings.filter(|finding| finding["verdict"] != "note").map(show).collect(),
    )
}

/// The indented block of the manual that starts with `first`.
fn block_of_manual(first: &str) -> String {
    let lines = MANUAL.lines().skip_while(|line| !line.trim_start().starts_with(first));
    lines.map_while(|line| line.strip_prefix("    ")).collect::<Vec<_>>().join("\n")
}

#[test]
fn each_file_gets_its_verdict_and_what_came_after_the_receipt_is_marked() {
    let s = scratch!();
    s.mount_with_config("[[rule]]\npath = 'audit/'\nmin-age = '1y'\n[[rule]]\npath = 'rolls'\nroll-size = 4\nroll-to = 'beside'");
    s.sh("cd m; mkdir audit dir; for f in same grows moves goes rolls linked dir/in audit/pay; do echo 1 > $f; done
          touch empty; truncate -s 10M sparse; echo end >> sparse; ln linked other; bookiefs attest . > ../receipt
          echo 2 | tee -a grows rolls fresh; mv moves moved; exec 3< goes; rm goes linked; mv dir renamed
          mv audit/pay .x; echo forged > audit/pay; bookiefs seal audit/pay");
    let expected = [
        "intact empty",
        "intact same",
        "intact sparse",
        "grown grows",
        "new* audit/pay",
        "new fresh",
        "new rolls",
        "moved* audit/pay",
        "moved* dir/in",
        "moved* linked",
        "moved* moves",
        "moved* rolls",
        "deleted* goes",
        "swapped* audit/pay",
    ];
    let (code, found) = verify(&s, "m");
    // The report goes by either name of the linked file.
    let found: Vec<_> = found.iter().map(|line| line.replace("intact other", "moved* linked")).collect();
    assert_eq!((code, sorted(found)), (0, sorted(expected.map(str::to_owned).into())));
    assert!(s.sh("bookiefs verify m/goes --receipt receipt").contains(" with rm (pid "));
    s.fails("bookiefs verify m/typo --receipt receipt", "check the path");

    // A receipt that is made after the swap still points it out.
    s.sh("bookiefs attest m > receipt");
    assert_eq!(verify(&s, "m/audit"), (0, vec!["intact audit/pay".into(), "swapped audit/pay".into()]));
    let on_the_mount = verify(&s, "m");
    s.sh("bookiefs unmount m; bookiefs check store; bookiefs export store out");
    assert_eq!(verify(&s, "out"), on_the_mount);
}

#[test]
fn a_swap_under_min_age_shows_however_it_is_hidden() {
    let s = scratch!("root", "setpriv");
    s.mount_with_config("history-max-size = '256KiB'\n[[rule]]\npath = 'audit/'\nmin-age = '1y'");
    s.sh(&format!("cp {BINARY} .; mkdir -m 777 m/audit m/app"));
    let as_owner = |script: &str| s.sh(&format!("cd m; {NOBODY} bash -ec '{script}'"));
    as_owner(
        "mkdir audit/sub; echo paid > audit/sub/early; mv audit/sub app/sub; mkdir audit/sub; echo forged > audit/sub/early",
    );
    as_owner("echo paid > audit/pay");
    s.sh("bookiefs attest m > receipt; touch m/victim; rm m/victim");
    // Neither long paths nor seals take more than the allowance.
    as_owner(
        "cd app; for n in {1..15}; do mkdir $(printf %0250d 0); cd 0*; done
              for n in {1..150}; do echo x > f; $D/bookiefs seal f > /dev/null 2>&1; rm f; done",
    );
    as_owner("for n in {1..30}; do mv app/sub app/d; mv app/d app/sub; done; for n in {1..9}; do mv audit/pay app/x; mv app/x audit/pay; done
              mv audit/pay app/.x; echo forged > audit/pay");
    assert!(s.sh("bookiefs history m/victim").contains("deleted victim"));
    for _ in 0..2 {
        let (code, found) = verify(&s, "m");
        let swapped: Vec<_> = found.iter().filter(|line| line.starts_with("swapped")).collect();
        assert_eq!(
            (code, format!("{swapped:?}")),
            (0, r#"["swapped audit/pay", "swapped audit/sub/early"]"#.into())
        );
        s.sh("bookiefs verify m --receipt receipt | grep 'audit/pay.*only counted.*uid 65534'");
        s.sh("echo more >> m/app/.x; bookiefs attest m > receipt");
    }
}

#[test]
fn a_copy_of_a_mount_and_a_very_deep_file_raise_no_alarm() {
    let s = scratch!();
    s.mount("on-truncate=retire");
    s.sh("cd m; echo a > a; mkdir deep; (cd deep; for n in {1..20}; do mkdir $(printf %0250d 0); cd 0*; done; echo x > f)
          bookiefs attest . > ../receipt; echo b > a");
    let (code, found) = verify(&s, "m");
    assert_eq!(
        (code, &found[0][..12], &found[1..]),
        (0, "intact deep/", &["new a".to_owned(), "moved* a".to_owned()][..])
    );
    s.sh("mkdir copy; cp -a m/a m/.bookie copy");
    s.fails("bookiefs verify copy/a --receipt receipt >&2", "lacks .bookie/retired/");
    s.sh("cp -a m/.bookie/retired copy/.bookie; bookiefs verify copy/a --receipt receipt");
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

#[test]
fn a_busy_mount_raises_no_false_alarm() {
    let s = scratch!();
    s.mount_with_config(
        "on-truncate = 'retire'\n[[rule]]\npath = 'ring/'\nquota = '256KiB'\nover-quota = 'drop-oldest'
         [[rule]]\npath = 'rolls'\nroll-size = '1KiB'\nroll-keep = 5",
    );
    s.sh("mkdir m/ring m/one; echo x > m/one/f");
    let workers = [
        "seq 2000 >> ring/log",
        "seq 200 >> rolls",
        "seq 100 >> log; mv log.1 log.2 2> /dev/null || :; mv log log.1; rm -f .bookie/retired/log*",
        "seq 100 > emptied; mv one two; mv two one; sleep 0.02",
    ]
    .map(|work| s.spawn(&format!("cd m; until [ -e ../stop ]; do {work}; done")));
    for round in 0..s.rounds(20) {
        s.sh("bookiefs attest m >> receipt");
        if round % 8 == 1 {
            s.kill_worker();
        }
        s.sh("bookiefs verify m --receipt receipt --quiet | grep -v '^deleted\\|^moved'");
    }
    s.sh("touch stop");
    assert_eq!(workers.map(|worker| s.finish(worker, None)), [Some(0); 4]);
}

#[test]
fn regular_receipts_go_to_the_log_and_are_read_from_there_as_people_save_them() {
    let s = scratch!("jq");
    s.mount("attest-interval=1s");
    s.sh("echo x > m/f");
    wait_for("two receipts", || {
        s.sh("grep -c 'receipt {' store/bookiefs.log || :").parse::<u32>().unwrap() >= 2
    });
    assert!(s.metric("last_receipt_timestamp_seconds") > 0.0 && s.report("status").contains("last receipt"));
    s.sh("bookiefs attest m > one");
    for saved in [
        "cat store/bookiefs.log",
        "jq . one",
        "jq -S . one | sed 's/$/\\r/'",
        "iconv -t UTF-16 one",
        "tr -d '\\n' < one",
    ] {
        assert!(
            s.sh(&format!("{saved} | bookiefs verify m --receipt -")).contains("intact    f:"),
            "{saved}"
        );
    }
    s.fails("head -c 100 one | bookiefs verify m --receipt -", "has no whole receipt");
    s.sh("sed -E 's/\"store\":\"......../\"store\":\"00000000/; s/\"sha256\":\"......../\"sha256\":\"00000000/' one > receipt");
    assert_eq!(verify(&s, "m"), (2, vec!["unknown .bookie/history".into()]));
}

#[test]
fn a_trimmed_history_and_a_huge_gap_cannot_be_told_and_raise_no_alarm() {
    let s = scratch!();
    s.mount("history-max-size=64KiB");
    s.sh("echo x > m/old; bookiefs attest m > first");
    let add_16_kib = || s.control(&"set read-cache 2MiB\nset read-cache 3MiB\n".repeat(50));
    add_16_kib();
    s.sh("bookiefs attest m > second");
    for _ in 0..3 {
        add_16_kib();
    }
    s.fails("bookiefs verify m --receipt first >&2", "it has been trimmed beyond the receipt");
    s.fails(
        "bookiefs verify m --receipt second >&2",
        "the digests of 1 files that a receipt covers have been trimmed",
    );
    s.sh("cat first second > receipt");
    assert_eq!(verify(&s, "m").0, 2);
    let since = s.sh("sleep 0.01; date -Ins | tr , .; sleep 0.01; bookiefs attest m >> receipt");
    assert_eq!(verify(&s, "m").0, 2);
    assert!(s.sh(&format!("bookiefs verify m --receipt receipt --since {since}")).contains("intact    old"));

    s.sh("echo start > m/huge; truncate -s 1P m/huge; bookiefs attest m > receipt");
    assert_eq!(verify(&s, "m"), (2, vec!["intact old".into(), "unknown huge".into()]));
    s.fails("bookiefs verify m --receipt receipt >&2", "its first 6 of 1125899906842624 bytes are intact");
}

#[test]
fn the_manuals_lines_check_a_file_with_stock_tools_and_sign_a_receipt() {
    let s = scratch!("jq", "ssh-keygen");
    s.mount("history-max-size=256KiB");
    s.sh(
        "mkdir m/audit; echo paid > m/audit/pay.log; touch 'm/café'; bookiefs attest m; echo more >> m/other",
    );
    s.control(&"set read-cache 2MiB\nset read-cache 3MiB\n".repeat(120));
    s.sh("bookiefs attest m > receipt; echo later >> m/audit/pay.log; touch m/later");
    std::fs::write(s.path("check.sh"), block_of_manual("set -e")).unwrap();
    let check = |place: &str| format!("sh check.sh {place} receipt audit/pay.log");
    assert_eq!(s.sh(&check("m")), "vouched: OK\nvouched: OK\nvouched: OK\n-: OK");
    s.sh("bookiefs unmount m; bookiefs export store out");
    s.sh(&check("out"));
    s.sh("cp -a out out2; sed -i s/paid/owed/ out/audit/pay.log; sed -i s/mkdir/mkdar/ out2/.bookie/history");
    for place in ["out", "out2"] {
        s.fails(&check(place), "did NOT match");
    }
    let signing = block_of_manual("ssh-keygen -Y sign");
    assert!(
        s.sh(&format!("ssh-keygen -q -t ed25519 -N '' -f auditor-key\n{signing}"))
            .contains("Good \"bookiefs\" signature")
    );
}
