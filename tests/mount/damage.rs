//! Bit rot: never wrong bytes, a panic or a hang, and tools that get out all that is left.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::fixture::*;

type Files = BTreeMap<String, Vec<u8>>;

const OPTIONS: &str = "journal-size=4MiB,entry-log-size=1MiB,reserve=0";

/// Makes `pristine`: a store with blocks in several logs and, unless `closed`, synced entries in its journal.
fn populate(s: &Scratch, closed: bool) -> Files {
    s.mount(OPTIONS);
    s.sh("mkdir m/dir");
    let mut files = Files::new();
    for round in 0..12 {
        for (number, name) in ["a", "b", "dir/c"].into_iter().enumerate() {
            let data = if number == 0 {
                noise(round, 150_000)
            } else {
                (0..300).map(|it| line(number, round * 300 + it)).collect::<String>().into()
            };
            for entry in data.chunks(20_000) {
                s.appender(&format!("m/{name}"), libc::O_DSYNC).write_all(entry).unwrap();
            }
            files.entry(name.into()).or_default().extend(data);
        }
        if round < 10 {
            s.control("checkpoint");
        }
    }
    s.sh("bookiefs seal m/b");
    if closed {
        s.unmount()
    } else {
        s.kill_daemon()
    }
    s.sh("cp -a store pristine");
    files
}

/// Reads all that can be read, and checks it. Returns the offsets that gave EIO.
#[track_caller]
fn unreadable(path: &Path, expected: &[u8]) -> Vec<u64> {
    let file = File::open(path).unwrap();
    let mut buffer = [0; 8192];
    let mut failed = Vec::new();
    for offset in (0..file.metadata().unwrap().len()).step_by(buffer.len()) {
        match file.read_at(&mut buffer, offset) {
            Ok(len) => assert!(
                len > 0 && buffer[..len] == expected[offset as usize..][..len],
                "wrong bytes in {path:?} at {offset}"
            ),
            refused => {
                assert_eq!(errno(refused), Some(libc::EIO));
                failed.push(offset);
            }
        }
    }
    failed
}

fn spoil(path: &Path, rng: &mut fastrand::Rng) -> (String, bool) {
    let mut bytes = fs::read(path).unwrap();
    // Aimed at what is in use, and not at the zeros that were allocated ahead.
    let used: Vec<usize> = (0..bytes.len()).filter(|at| bytes[*at] != 0).collect();
    let at = rng.choice(&used).copied().unwrap_or(0);
    let how = rng.u32(..8);
    match how {
        0 => fs::remove_file(path).unwrap(),
        1 => bytes.truncate(at),
        2 => {
            if let Some(sector) = bytes.chunks_mut(512).nth(at / 512) {
                sector.fill(0);
            }
        }
        3 => bytes.fill(0),
        _ => {
            if let Some(byte) = bytes.get_mut(at) {
                *byte ^= 1 << rng.u32(..8);
            }
        }
    }
    if how != 0 {
        fs::write(path, bytes).unwrap();
    }
    (
        format!(
            "{} {path:?} at {at}",
            ["deleted", "truncated", "zeroed a sector of", "zeroed", "flipped"][how.min(4) as usize]
        ),
        how == 2,
    )
}

#[test]
fn damage_anywhere_gives_right_bytes_eio_or_a_refusal_and_can_be_repaired() {
    for closed in [true, false] {
        let s = scratch!();
        let (files, mut rng, mut outcomes) =
            (populate(&s, closed), fastrand::Rng::with_seed(closed.into()), BTreeMap::<_, u32>::new());
        for kind in
            ["*.log", "*.journal", "*.catalog", "*/COOKIE", "*/index/*"].repeat(rounds(10, 200) as usize)
        {
            let victims = s.sh(&format!("rm -rf store; cp -a pristine store; find store -type f -path '{kind}' ! -name bookiefs.log | sort"));
            let victim = rng.choice(victims.lines().collect::<Vec<_>>()).unwrap();
            let (what, sector_zeroed) = spoil(&s.path(victim), &mut rng);
            println!("{what}");
            let checked = s.run("bookiefs check store").status.code();
            let mounted = s.run(&format!("bookiefs mount store m -o {OPTIONS}"));
            let mut outcome = "refused";
            if mounted.status.success() {
                outcome = "whole";
                for (name, expected) in &files {
                    // A last record that is wiped out together with its witness looks like a torn tail.
                    let size = fs::metadata(s.path("m").join(name)).unwrap().len();
                    assert!(
                        size == expected.len() as u64 || sector_zeroed && kind == "*.journal",
                        "{name} is short"
                    );
                    if !unreadable(&s.path("m").join(name), expected).is_empty() {
                        assert!(
                            s.report("events").contains(&format!(" {name}: bytes ")) && checked == Some(4)
                        );
                        outcome = "EIO";
                    }
                }
                assert_eq!(s.status()["worker_deaths"], 0);
                s.unmount();
            } else {
                let said = String::from_utf8_lossy(&mounted.stderr);
                assert!(
                    said.contains("/store") && said.contains("check --repair") && checked != Some(0),
                    "{said}"
                );
            }
            assert!(
                outcome == "whole" || kind != "*/index/*" || victim.ends_with("COOKIE"),
                "the index must heal by itself"
            );
            *outcomes.entry((kind, outcome)).or_default() += 1;
            if checked == Some(8) {
                s.sh(&format!("grep -q '^format = [2-9]' {victim}; rm {victim}"));
            }
            s.sh("bookiefs check store --repair || test $? = 1; bookiefs check store");
            s.mount(OPTIONS);
            for path in s.sh("find m -path m/.bookie -prune -o -type f -print").lines() {
                let inode =
                    ["33", "34", "35"].iter().position(|ino| path.ends_with(&format!("lost+found/{ino}")));
                let expected = inode.map_or_else(
                    || files.iter().find(|(name, _)| path.ends_with(&name[name.len() - 1..])).unwrap().1,
                    |it| files.values().nth(it).unwrap(),
                );
                let whole = unreadable(&s.path(path), expected).is_empty()
                    && fs::metadata(s.path(path)).unwrap().len() == expected.len() as u64;
                assert!(
                    whole || kind == "*.log" || kind == "*.journal" && !closed,
                    "{path} lost bytes that were intact"
                );
            }
            assert_eq!(s.sh("echo x >> m/new; wc -l < m/.bookie/ledgers"), "5");
            s.unmount();
        }
        println!("closed {closed}: {outcomes:?}");
    }
}

#[test]
fn scrub_check_and_export_name_the_same_lost_range() {
    let s = scratch!("root");
    let files = populate(&s, true);
    s.mount(&format!("{OPTIONS},scrub-interval=50ms"));
    wait_for("a scrub", || s.report("events").contains("found no damage"));
    s.sh("cat m/a > /dev/null; printf rot | dd of=store/ledgers/0000000001.log bs=1 seek=50000 conv=notrunc");
    wait_for("a scrub", || s.report("events").contains(" a: bytes 0 to 119999 give EIO: "));
    assert_eq!(s.run("bookiefs status m").status.code(), Some(1));
    assert_eq!(s.run("bookiefs check store").status.code(), Some(8));
    s.unmount();

    let fingerprint = "find store -printf '%p %T@ %s\\n' | sort; cat $(find store -type f | sort) | md5sum";
    let before = s.sh(fingerprint);
    let check = s.run("bookiefs check store");
    let said = String::from_utf8_lossy(&check.stdout);
    assert!(
        check.status.code() == Some(4)
            && said.contains("a: bytes 0 to 119999 are lost")
            && said.contains("b matches the SHA-256"),
        "{said}"
    );
    s.fails("mkdir ro; mount --bind -o ro store ro; bookiefs export ro out", "a: bytes 0 to 119999 are lost");
    assert_eq!(s.sh(fingerprint), before);
    assert!(fs::read(s.path("out/a")).unwrap() == [&[0; 120_000], &files["a"][120_000..]].concat());

    assert_eq!(s.run("bookiefs check store --repair").status.code(), Some(1));
    s.mount("");
    s.fails("test -s store/ledgers/set-aside/0000000001.log; cat m/a > /dev/null", "Input/output error");
    assert_eq!(
        s.sh("bookiefs read m/a 2>&1 > rest"),
        "bookiefs: gap in m/a: entries 0 to 5 were lost to damage"
    );
    assert!(fs::read(s.path("rest")).unwrap() == files["a"][120_000..]);
}

#[test]
fn export_gives_the_tree_as_it_was_from_a_crashed_store_on_a_full_disk() {
    let s = scratch!("root");
    s.disk("store", "tmpfs", 64);
    s.mount("on-truncate=retire");
    s.sh("mkdir -m 750 m/dir; seq 99999 > m/dir/f; echo checkpoint > m/.bookie/control; echo new > m/dir/f; ln m/dir/f m/twin; ln -s dir/f m/link
          truncate -s 5M m/sparse; echo end >> m/sparse; mkfifo m/pipe; chown 7:8 m/sparse");
    let look = |dir: &str| {
        s.sh(&format!("cd {dir}; find dir twin link sparse pipe -printf '%p %y %m %U %n %T@\\n'; md5sum twin sparse .bookie/retired/*"))
    };
    let before = look("m");
    s.kill_daemon();
    s.take_last_byte("store");
    s.sh("bookiefs export store out");
    assert_eq!(look("out"), before);
    s.fails("bookiefs export store out", "not an empty directory");
    s.fails("bookiefs export out elsewhere", "holds no bookiefs store");
    assert_eq!(s.run("bookiefs check").status.code(), Some(16));
}

#[test]
fn a_disk_that_was_away_during_a_repair_is_not_erased_when_it_returns() {
    let s = scratch!();
    s.mount("ledger-dirs=$D/a:$D/b,entry-log-size=1MiB");
    s.sh("head -c 5M /dev/urandom | tee data > m/log; bookiefs unmount m");
    s.sh("mv $(ls b/*.log | head -1) a/; bookiefs check store --repair || test $? = 1; bookiefs mount store m; cmp data m/log; bookiefs unmount m");
    s.sh("ls b/*.log > before; mv b away; mkdir b; bookiefs check store --repair || test $? = 1; rm -r b; mv away b");
    s.fails("bookiefs mount store m", "is not this store's ledger directory");
    s.sh("ls b/*.log | cmp - before");
}

#[test]
fn a_lost_catalog_is_exported_under_lost_and_found() {
    let s = scratch!();
    let files = populate(&s, true);
    s.fails(
        "rm store/ledgers/*.catalog; mkdir -p out/lost+found; bookiefs export store out",
        "lost+found/33",
    );
    assert!(fs::read(s.path("out/lost+found/33")).unwrap() == files["a"]);
}

#[test]
fn a_cursor_delivers_the_entry_that_takes_a_lost_ones_id() {
    let s = scratch!();
    s.mount("");
    s.sh("echo kept >> m/log; echo doomed >> m/log; bookiefs read m/log --cursor c; sync m/log");
    s.kill_daemon();
    s.sh("sed -i s/doomed/rotten/ store/journal/*1.journal; bookiefs check store --repair || test $? = 1");
    s.mount("");
    assert_eq!(s.sh("echo new >> m/log; bookiefs read m/log --cursor c"), "new");
}
