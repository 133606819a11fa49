//! What `verify` says of a store that has been tampered with, damaged or filled.

use crate::fixture::*;
use crate::forgery;
use crate::proof::verify;

const OPTIONS: &str = "compression=none,journal-size=4MiB,history-max-size=64KiB";

/// Leaves a store with the files `a` and `b`, a receipt, and the copies `older` and `pristine`. Returns their inodes.
fn attested_store(s: &Scratch) -> [u64; 2] {
    s.mount(OPTIONS);
    s.sh("echo 'paid 100' >> m/a; echo other >> m/b; bookiefs unmount m; cp -a store older");
    s.mount(OPTIONS);
    s.sh("echo 'paid 200' >> m/a; touch m/doomed; rm m/doomed");
    // These fill some segments of the history.
    s.control(&"set read-cache 2MiB\nset read-cache 3MiB\n".repeat(40));
    s.sh("bookiefs attest m > receipt");
    let inodes = ["a", "b"].map(|name| s.sh(&format!("stat -c %i m/{name}")).parse().unwrap());
    s.sh("bookiefs unmount m; cp -a store pristine");
    inodes
}

/// The store must get the same verdicts on a mount and as an export. It is pristine again afterwards.
#[track_caller]
fn assert_verdicts(s: &Scratch, code: i32, expected: &[&str]) {
    s.sh("rm -rf out; bookiefs export store out 2> /dev/null || :");
    s.mount(OPTIONS);
    for place in ["out", "m"] {
        let (found_code, found) = verify(s, place);
        assert_eq!(
            (found_code, &found[..]),
            (code, &expected.iter().map(ToString::to_string).collect::<Vec<_>>()[..]),
            "{place}"
        );
    }
    s.sh("bookiefs unmount m; rm -r store; cp -a pristine store");
}

#[test]
fn each_kind_of_tampering_with_a_store_is_caught() {
    let s = scratch!();
    let [a, b] = attested_store(&s);
    assert_verdicts(&s, 0, &["intact a", "intact b"]);

    forgery::replace_in_a_block(&s, "paid 100", "paid 900");
    s.sh("bookiefs check store");
    assert_verdicts(&s, 1, &["intact b", "altered a"]);
    forgery::cut_tail(&s, a, 9);
    s.mount(OPTIONS);
    assert_eq!(
        (s.sh("cat m/a"), verify(&s, "m")),
        ("paid 100".into(), (1, vec!["intact b".into(), "altered a".into()]))
    );
    s.sh("bookiefs unmount m; rm -r store; cp -a pristine store");
    forgery::drop_file(&s, "a", a);
    s.sh("bookiefs check store");
    assert_verdicts(&s, 1, &["intact b", "missing a"]);
    forgery::set_names(&s, [("a", Some(b)), ("b", Some(a))]);
    assert_verdicts(&s, 1, &["swapped a", "swapped b", "missing a", "missing b"]);

    s.sh("rm -r store; cp -a older store");
    assert_verdicts(&s, 1, &["altered .bookie/history"]);
    // The older copy is carried on until its history is longer than the receipt's.
    s.sh("rm -r store; cp -a older store");
    s.mount(OPTIONS);
    s.sh("echo 'paid 999' >> m/a");
    s.control(&"set read-cache 2MiB\nset read-cache 3MiB\n".repeat(60));
    s.sh("bookiefs attest m > forged");
    s.fails("bookiefs verify m --receipt receipt --receipt forged >&2", "it has been written again");
    s.sh("bookiefs unmount m; rm -r store; cp -a pristine store");
    // This record is in an earlier segment than the receipt.
    forgery::replace_in_a_block(&s, "\"program\":\"rm\"", "\"program\":\"ls\"");
    s.fails(
        "bookiefs check store >&2",
        "the history has been altered: segment 2 does not start with the digest",
    );
    assert_verdicts(&s, 1, &["intact a", "intact b", "altered .bookie/history"]);
}

#[test]
fn a_later_receipt_launders_nothing() {
    let s = scratch!();
    let [a, _] = attested_store(&s);
    let write_and_attest = |file: &str| {
        s.mount(OPTIONS);
        s.sh(&format!("echo more >> m/{file}; bookiefs attest m > receipt; bookiefs unmount m"));
    };
    forgery::replace_in_a_block(&s, "paid 100", "paid 900");
    write_and_attest("a");
    assert_verdicts(&s, 1, &["intact b", "altered a"]);
    forgery::set_names(&s, [("a", None), ("c", Some(a))]);
    write_and_attest("c");
    assert_verdicts(&s, 1, &["intact b", "altered c"]);
    forgery::drop_file(&s, "a", a);
    write_and_attest("b");
    assert_verdicts(&s, 1, &["intact b", "missing a"]);
}

#[test]
fn a_receipt_that_cannot_be_checked_is_not_made_up_for_by_a_later_one() {
    let s = scratch!();
    attested_store(&s);
    for (replacement, options) in [(":", ""), ("cp -a older store", "history-max-age=1s")] {
        s.sh(&format!("rm -r store; {replacement}"));
        s.mount(options);
        s.sh("echo forged >> m/a");
        let is_trimmed = || {
            let first_segment = s.sh("head -n 1 m/.bookie/history | cut -d, -f1 | cut -d: -f2 || :");
            first_segment.parse().is_ok_and(|segment: u32| segment >= 5)
        };
        wait_for("a trim", || options.is_empty() || is_trimmed());
        s.sh("bookiefs attest m > later");
        assert_eq!(s.run("bookiefs verify m --receipt receipt --receipt later").status.code(), Some(2));
        s.unmount();
    }
}

#[test]
fn tampering_with_an_export_is_caught() {
    let s = scratch!();
    let [a, _] = attested_store(&s);
    s.mount(OPTIONS);
    s.sh("ln m/b m/second; bookiefs attest m > receipt; bookiefs unmount m; bookiefs export store whole");
    let segment = s.sh("grep -oP 'segment\":\\K\\d+' receipt");
    let append = |fields: &str| {
        format!(r#"echo '{{"segment":{segment},"time":"2030-01-01T00:00:00Z",{fields}}}' >> .bookie/history"#)
    };
    let delete = format!(r#""event":"delete","path":"a","ledger":{a}"#);
    let forged = s.sh("echo forged | sha256sum | cut -c -64");
    let digest = format!(r#""event":"digest","length":7,"sha256":"{forged}","path":"a","ledger":{a}"#);
    for (tampering, expected) in [
        ("mv a ../elsewhere; ln -s ../elsewhere a", "missing a"),
        ("rm a; mkfifo a", "missing a"),
        ("truncate -s 9 a", "altered a"),
        ("sed -i /doomed/d .bookie/history", "altered .bookie/history"),
        ("sed -i '/\"segment\":1,/d' .bookie/history", "altered .bookie/history"),
        ("sed -i '$d' .bookie/history", "altered .bookie/history"),
        (": > .bookie/history", "altered .bookie/history"),
        ("rm second; echo forged > second", "altered second"),
        (&format!("echo forged > a; {}; {}", append(&delete), append(&digest)), "altered a"),
        (
            &format!("sed -i '$s/uid/gid/' .bookie/history; {}", append(r#""event":"trim","dropped":99"#)),
            "altered .bookie/history",
        ),
    ] {
        s.sh(&format!("rm -rf out; cp -a whole out; cd out; {tampering}"));
        let (code, found) = verify(&s, "out");
        assert_eq!((code, found.last().unwrap().as_str()), (1, expected), "{tampering}");
    }
    // No receipt vouches for a repair that would explain a break.
    let repair = append(r#""event":"repair","findings":1,"lost_records":true"#);
    s.sh(&format!("rm -rf out; cp -a whole out; cd out; sed -i /doomed/d .bookie/history; {repair}"));
    assert_eq!(verify(&s, "out").0, 2);
}

#[test]
fn damage_is_never_a_pass_and_after_a_repair_the_next_receipt_covers_the_rest() {
    for (victim, before_repair) in [("paid 100", "unknown a"), ("doomed", "cannot read the history")] {
        let s = scratch!();
        attested_store(&s);
        s.sh(&format!("sed -i '0,/{victim}/s//{}/' store/ledgers/*.log", victim.to_uppercase()));
        s.mount(OPTIONS);
        let said = s.sh("bookiefs verify m --receipt receipt 2>&1 | tr -s ' ' || echo $?");
        assert!(said.contains(before_repair) && said.ends_with("\n2"), "{said}");
        s.sh("bookiefs unmount m; bookiefs check --repair store || [ $? = 1 ]; bookiefs check store; rm -r pristine; cp -a store pristine");
        if victim == "doomed" {
            assert_verdicts(&s, 2, &["intact a", "intact b", "unknown .bookie/history"]);
        } else {
            assert_verdicts(&s, 2, &["intact b", "unknown* a"]);
        }
        s.mount(OPTIONS);
        assert!(s.sh("bookiefs history m").contains("repaired the store"));
        s.sh("rm m/a; bookiefs attest m > receipt; bookiefs unmount m");
        assert_verdicts(&s, 0, &["intact b"]);
    }
}

#[test]
fn a_store_that_has_lost_its_catalog_and_journal_keeps_its_history() {
    let s = scratch!();
    attested_store(&s);
    s.sh("for file in store/ledgers/*.catalog store/journal/*.journal; do : > $file; done; bookiefs check --repair store || [ $? = 1 ]; bookiefs check store");
    s.mount(OPTIONS);
    assert!(s.sh("bookiefs history m/doomed").contains("deleted doomed"));
    assert_eq!(verify(&s, "m").0, 2);
    s.sh("bookiefs attest m | tee -a receipt > later; bookiefs verify m --receipt later");
    assert_eq!(verify(&s, "m").0, 2);
}

#[test]
fn deleting_with_no_byte_left_is_recorded_and_a_full_store_gives_an_honest_receipt() {
    let s = scratch!("root");
    s.disk("store", "tmpfs", 64);
    s.mount("min-free=0");
    s.sh("mkdir -p m/a/deep/directory; cd m/a/deep/directory; for n in {1..3000}; do echo $n > $n.log; done");
    s.sh("bookiefs attest m > receipt; echo late > m/late");
    s.take_last_byte("store");
    s.await_state("full");
    let warned = s.sh("bookiefs attest m 2>&1 > partial");
    assert!(warned.contains("does not cover the latest bytes of 1 files"), "{warned}");
    s.fails("bookiefs verify m --receipt partial >&2", "the store was full");
    s.sh("rm -r m/a; sync m");
    s.kill_daemon();
    s.mount("min-free=0");
    let (code, found) = verify(&s, "m");
    assert_eq!((code, found.iter().filter(|line| line.starts_with("deleted*")).count()), (0, 3000));
    assert!(s.sh("bookiefs history m/a/deep/directory/2999.log").contains("with rm (pid"));

    s.sh("rm store/filler");
    s.await_state("writable");
    s.sh("bookiefs attest m > receipt; bookiefs unmount m; bookiefs check store; bookiefs export store out");
    assert_eq!(verify(&s, "out"), (0, vec!["intact late".into()]));
}

#[test]
fn files_from_format_1_are_proved_from_their_first_digest_on() {
    let s = scratch!("root");
    s.sh(&format!("tar xf {}", crate::compatibility::archives("store").next().unwrap()));
    s.mount("");
    s.sh("bookiefs attest m > receipt");
    let said = s.sh("bookiefs verify m --receipt receipt");
    assert!(said.contains("intact    sealed: all 292 B are intact; it is older than the history"), "{said}");
    assert!(s.sh("bookiefs history m").contains("mounted the store"));
}
