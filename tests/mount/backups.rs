//! Backups and scrubs of a mounted store.

use std::time::Duration;

use nix::sys::signal::Signal;

use crate::fixture::*;

const TREE: &str = "find . -path ./.bookie -prune -o -printf '%p %y %s %m %T@ %l\\n' | sort; find . -type f ! -path './.bookie/*' | sort | xargs -r sha256sum";

/// Runs `script` with the backup in `copy` mounted on `old`.
fn in_backup(s: &Scratch, script: &str) -> String {
    s.sh("bookiefs check copy; bookiefs mount copy old -o ro");
    let output = s.sh(script);
    s.sh("bookiefs unmount old");
    output
}

/// Damages the one block of the store that has `text`.
pub fn damage(s: &Scratch, text: &str) {
    s.sh(&format!(
        "log=$(grep -l {text} store/ledgers/*.log); at=$(grep -abo {text} $log | cut -d: -f1)
         printf X | dd of=$log bs=1 seek=$at conv=notrunc status=none"
    ));
}

#[test]
fn a_backup_has_everything_and_restores_the_store() {
    let s = scratch!();
    s.mount_with_config("on-truncate = 'retire'\n[[rule]]\npath = '*.db'\nin-place = true\n");
    s.sh(
        "mkdir m/dir; seq 100000 >> m/dir/log; echo checkpoint > m/.bookie/control; echo cached >> m/dir/log
          echo old >> m/rotated; echo new > m/rotated; ln m/rotated m/link; ln -s dir m/symlink
          echo a >> m/gaps; truncate -s 1M m/gaps; echo b >> m/gaps; truncate -s 2M m/gaps
          dd if=/dev/urandom of=m/large bs=1M count=2 iflag=fullblock status=none; echo rows > m/a.db
          bookiefs read m/rotated --cursor shipper; bookiefs attest m > receipt",
    );
    assert_eq!(s.status()["last_backup"], serde_json::Value::Null);
    s.sh("bookiefs backup m copy");
    s.kill_worker();
    assert!(s.metric("last_backup_timestamp_seconds") > 0.0 && s.report("status").contains("last backup"));

    let view = |root| {
        format!(
            "cd {root}; {TREE}; cat .bookie/retired/* .bookie/cursors; bookiefs read dir/log --json | cut -c -200"
        )
    };
    let expected = s.sh(&view("m"));
    assert_eq!(in_backup(&s, &view("old")), expected);
    in_backup(&s, "bookiefs verify old --receipt receipt; bookiefs grep -w 99999 old; bookiefs scrub old");
    assert_eq!(s.sh("bookiefs verify copy --receipt receipt"), s.sh("bookiefs verify m --receipt receipt"));
    s.sh("bookiefs export copy out; bookiefs verify out --receipt receipt; cmp out/a.db m/a.db");

    s.sh("bookiefs mount copy old --config config.toml");
    assert_eq!(s.sh(&view("old")), expected);
    s.sh("echo more >> old/dir/log; bookiefs verify old --receipt receipt; bookiefs unmount old; bookiefs check copy");
    s.fails("bookiefs backup m copy", "is a store of its own now");
}

#[test]
fn the_next_backup_adds_files_changes_none_and_frees_what_was_deleted() {
    let s = scratch!();
    s.mount("");
    s.sh("head -c 8M /dev/urandom >> m/big; seq 1000 >> m/log; bookiefs backup m copy");
    let listing = "find copy -type f ! -name '*.catalog' -printf '%p %s %T@\\n' | sort";
    s.sh(&format!(
        "{listing} > before; seq 1000 >> m/log; bookiefs gc m; bookiefs backup m copy; {listing} > after"
    ));
    assert_eq!(s.sh("comm -23 before after"), "");
    let added: u64 = s.sh("comm -13 before after | cut -d' ' -f2").parse().unwrap();
    assert!(added <= 8192, "{added}");

    s.sh("rm m/big; bookiefs backup m copy");
    assert!(s.sh("du -sk copy/ledgers | cut -f1").parse::<u64>().unwrap() < 100);
    in_backup(&s, "cmp old/log m/log; ! test -e old/big");
}

#[test]
fn a_backup_beside_writers_and_rolls_is_of_one_instant() {
    let s = scratch!();
    s.mount_with_config(
        "write-cache = '1MiB'\n[[rule]]\npath = 'ring'\nroll-size = '64KiB'\nroll-keep = 2\n",
    );
    let writer =
        s.spawn("for ((n = 1; ; n++)); do echo $n >> m/first; echo $n >> m/second; seq 2000 >> m/ring; done");
    wait_for("the writer", || s.path("m/ring").exists());
    for round in 0..5 {
        let backup = s.spawn("bookiefs backup m copy > /dev/null");
        if round == 3 {
            s.kill_worker();
        }
        assert_eq!(s.finish(backup, None), Some(0));
        let lead = in_backup(&s, "echo $(($(tail -n 1 old/first) - $(tail -n 1 old/second)))");
        assert!(lead == "0" || lead == "1", "{lead}");
    }
    s.finish(writer, Some(Signal::SIGKILL));
}

#[test]
fn a_full_target_or_a_kill_leaves_the_last_backup_whole() {
    let s = scratch!("root");
    s.mount("");
    s.disk("small", "tmpfs", 8);
    s.sh("ln -s small/copy copy; echo first >> m/log");
    assert!(!s.run("BOOKIEFS_TEST_HOOKS=backup-committed bookiefs backup m copy").status.success());
    s.fails("bookiefs mount copy old -o ro", "holds no bookiefs store");
    s.sh("bookiefs backup m copy; head -c 16M /dev/urandom >> m/big; echo second >> m/log");
    s.fails("bookiefs backup m copy", "No space left");
    assert_eq!(in_backup(&s, "ls old; cat old/log"), "log\nfirst");
    s.sh("rm m/big; bookiefs backup m copy");
    assert_eq!(in_backup(&s, "cat old/log"), "first\nsecond");
}

#[test]
fn damage_is_found_by_a_scrub_and_never_replaces_what_the_backup_has() {
    let s = scratch!();
    s.mount("compression=none");
    s.sh("echo saved-line >> m/log; echo checkpoint > m/.bookie/control; bookiefs backup m copy
          echo unsaved-entry >> m/new; echo checkpoint > m/.bookie/control; echo fine >> m/log");
    assert!(s.sh("bookiefs scrub m").ends_with("found no damage"));
    damage(&s, "saved-line");
    damage(&s, "unsaved-entry");
    assert_eq!(s.run("bookiefs scrub m").status.code(), Some(1));
    s.fails("bookiefs backup m copy", "new: bytes 0 to 13 cannot be read");
    assert_eq!(in_backup(&s, "cat old/log; ! cat old/new"), "saved-line\nfine");

    s.sh("bookiefs unmount m; bookiefs check --repair store || [ $? = 1 ]");
    s.mount("compression=none");
    s.sh("! cat m/log; bookiefs backup m copy");
    assert_eq!(in_backup(&s, "cat old/log"), "saved-line\nfine");
}

#[test]
fn a_backup_refuses_a_directory_that_holds_anything_else() {
    let s = scratch!();
    s.mount("");
    s.sh("bookiefs mount store2 m2; bookiefs backup m2 theirs; bookiefs unmount m2; mkdir mine; echo kept > mine/file
          touch plain");
    for (dir, reason) in [
        ("mine", "already holds something else"),
        ("theirs", "the backup of another store"),
        ("store2", "a store that is no backup"),
        ("away/copy", "mount its disk"),
        ("plain", "is no directory"),
        ("m/copy", "in the mount or its store"),
        ("store/copy", "in the mount or its store"),
    ] {
        s.fails(&format!("bookiefs backup m {dir}"), reason);
    }
    assert_eq!(s.sh("ls mine"), "file");
}

#[test]
fn a_store_that_was_set_back_never_overwrites_its_newer_backup() {
    let s = scratch!();
    s.mount("");
    s.sh("echo one >> m/log; bookiefs backup m restored; bookiefs unmount m; cp -a store older");
    s.mount("");
    s.sh("echo precious >> m/new; bookiefs backup m copy; bookiefs mount restored m2");
    s.fails("bookiefs backup m2 copy", "the backup of another store");
    s.sh("bookiefs unmount m2; bookiefs mount older m2");
    // Its history is shorter than the backup's, then longer, and then in a ledger.
    for change in [":", "mkdir m2/a{1..10}", "mkdir m2/b{1..500}"] {
        s.fails(
            &format!("{change}; bookiefs backup m2 copy"),
            "history does not go on from what the backup has",
        );
    }
    s.sh("mkdir m/b{1..500}; bookiefs backup m copy; bookiefs unmount m; bookiefs unmount m2; rm -r older; cp -a store older");
    s.mount("");
    s.sh("echo two >> m/log; bookiefs backup m copy; bookiefs mount older m2; echo TWO >> m2/log");
    s.fails("bookiefs backup m2 copy", "does not go on from what the backup has");
    assert_eq!(in_backup(&s, "cat old/log old/new"), "one\ntwo\nprecious");
}

#[test]
fn an_in_place_file_is_copied_again_even_if_its_size_and_mtime_are_the_same() {
    let s = scratch!();
    s.mount_with_config("[[rule]]\npath = '*.db'\nin-place = true\n");
    s.sh("echo old > one; echo new > two; touch -r one two
          cp -p one m/a.db; bookiefs backup m copy; cp -p two m/a.db; bookiefs backup m copy");
    assert!(
        s.sh("rm store/in-place/*; bookiefs backup m copy 2>&1").contains("a.db: this host has no content")
    );
    assert_eq!(in_backup(&s, "cat old/a.db"), "new");
}

#[test]
fn a_damaged_backup_is_whole_again_after_a_repair_and_the_next_run() {
    let s = scratch!();
    s.mount("compression=none");
    s.sh("echo saved-line >> m/log; echo other >> m/other; mkdir m/{1..500}; echo checkpoint > m/.bookie/control
          bookiefs attest m > receipt; bookiefs backup m copy");
    assert!(s.sh("bookiefs check copy --repair").starts_with("2 ledgers"));
    for harm in [
        "sed -i s/saved-line/SAVED-line/ copy/ledgers/*.log",
        "rm copy/ledgers/*.log",
        "rm copy/ledgers/*.catalog",
    ] {
        s.sh(harm);
        assert_ne!(s.run("bookiefs verify copy --receipt receipt").status.code(), Some(0), "{harm}");
        s.sh("bookiefs check copy --repair || [ $? = 1 ]; bookiefs check copy; bookiefs backup m copy");
        s.sh("bookiefs verify copy --receipt receipt");
        assert_eq!(in_backup(&s, "cat old/log old/other"), "saved-line\nother");
    }
}

#[test]
#[ignore = "installs rclone and an S3 server; run by tests/run.sh --soak"]
fn rclone_carries_a_backup_to_s3_and_back_and_sends_only_what_is_new() {
    let mut s = scratch!("micromamba");
    let tools = concat!(env!("CARGO_TARGET_TMPDIR"), "/s3");
    s.sh(&format!(
        "test -x {tools}/bin/weed || micromamba create -y -q -p {tools} -c conda-forge rclone seaweedfs"
    ));
    let listeners = [(); 8].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let [master, master_rpc, volume, volume_rpc, filer, filer_rpc, s3, s3_rpc] =
        listeners.map(|listener| listener.local_addr().unwrap().port());
    s.variables.extend([
        ("RCLONE_CONFIG_S3_TYPE", "s3".into()),
        ("RCLONE_CONFIG_S3_PROVIDER", "SeaweedFS".into()),
        ("RCLONE_CONFIG_S3_ENDPOINT", format!("http://127.0.0.1:{s3}")),
        ("RCLONE_CONFIG_S3_ACCESS_KEY_ID", "key".into()),
        ("RCLONE_CONFIG_S3_SECRET_ACCESS_KEY", "secret".into()),
        ("AWS_ACCESS_KEY_ID", "key".into()),
        ("AWS_SECRET_ACCESS_KEY", "secret".into()),
    ]);
    s.spawn(&format!(
        "mkdir weed; exec {tools}/bin/weed server -dir=weed -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false \
         -master.volumeSizeLimitMB=256 -master.port={master} -master.port.grpc={master_rpc} -volume.port={volume} \
         -volume.port.grpc={volume_rpc} -filer.port={filer} -filer.port.grpc={filer_rpc} -s3 -s3.port={s3} \
         -s3.port.grpc={s3_rpc} -s3.port.iceberg=0 > weed.log 2>&1"
    ));
    let rclone = format!("env -u AWS_CA_BUNDLE {tools}/bin/rclone --config /dev/null");
    wait_up_to(Duration::from_secs(90), "the S3 server", || {
        s.run(&format!("{rclone} mkdir s3:logs")).status.success()
    });
    let back_up_and_send = || -> u64 {
        let sent = s.sh(&format!(
            "bookiefs attest m >> receipts; bookiefs backup m copy > /dev/null
             {rclone} sync copy s3:logs --use-json-log --stats-log-level NOTICE 2>&1 | tail -n 1 | jq .stats.bytes"
        ));
        sent.parse().unwrap()
    };

    s.mount_with_config("[[rule]]\npath = '*.db'\nin-place = true\n");
    s.sh("head -c 200M /dev/urandom >> m/big; seq 1000 >> m/log; echo rows > m/a.db; sleep 2");
    let first = back_up_and_send();
    s.sh("head -c 2M /dev/urandom >> m/big; bookiefs gc m");
    let second = back_up_and_send();
    assert!(first > 200 * MIB && (2 * MIB..3 * MIB).contains(&second), "{first}, {second}");

    s.sh(&format!(
        "rm -r copy; mkdir -m 700 copy; {rclone} sync s3:logs copy; bookiefs verify copy --receipt receipts"
    ));
    in_backup(&s, "diff -r --exclude .bookie old m");
    s.sh("echo more >> m/log; bookiefs backup m copy; bookiefs mount copy restored; cmp restored/log m/log; echo new >> restored/log");
}
