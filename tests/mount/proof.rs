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
    // Either name of the linked file may be the one that was followed.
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
    s.sh("cat one >> receipt");
    assert_eq!(verify(&s, "m"), (0, vec!["intact f".into()]));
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
        "the digests of 1 files of that time have been trimmed",
    );
    s.sh("cat first second > receipt");
    assert_eq!(verify(&s, "m").0, 2);
    s.sh("bookiefs attest m >> receipt");
    assert_eq!(verify(&s, "m"), (0, vec!["intact old".into()]));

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
