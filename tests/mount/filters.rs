//! Filters spare a search most of its reading, cost no match, and never take a writer's room.

use std::fs;

use crate::fixture::*;

/// Writes 12 MiB of lines to `m/log`, each with an id that only it has, and the same to `plain`.
fn write_ids(s: &Scratch) {
    let mut rng = fastrand::Rng::with_seed(1);
    let line =
        |number| format!("line {number} of the log was for request {:032x}, and went well\n", rng.u128(..));
    fs::write(s.path("plain"), (0..140_000).map(line).collect::<String>()).unwrap();
    s.sh("dd if=plain of=m/log bs=4000 status=none");
}

/// Searches for the id in one line, and returns how many bytes of blocks that read.
fn bytes_read_to_find(s: &Scratch, number: u32) -> u64 {
    s.sh(&format!(
        "line=$(sed -n {number}p plain); id=$(grep -oE '[0-9a-f]{{32}}' <<< $line)
         rm -f trace.*; strace -ff -o trace -e pread64 -s0 bookiefs grep -hw $id m > found; test \"$(< found)\" = \"$line\"
         cat trace.* | awk '/^pread/ {{ sum += $NF }} END {{ print sum }}'"
    ))
    .parse()
    .unwrap()
}

fn filter_bytes(s: &Scratch) -> u64 {
    s.status()["bytes"]["filters"].as_u64().unwrap()
}

#[test]
fn they_are_made_for_old_blocks_without_touching_those_and_again_once_damaged() {
    let s = scratch!("strace");
    s.mount("");
    write_ids(&s);
    s.sh(
        "bookiefs gc m; bookiefs unmount m; rm -r store/index/filters; sha256sum store/ledgers/*.log > sums",
    );
    s.mount("");
    let unfiltered = bytes_read_to_find(&s, 70_000);
    s.sh("bookiefs gc m; sha256sum -c sums");
    assert!(bytes_read_to_find(&s, 70_000) < unfiltered / 10);
    assert!(
        filter_bytes(&s) > 0 && filter_bytes(&s) < unfiltered / 10,
        "{} of {unfiltered}",
        filter_bytes(&s)
    );

    s.sh("bookiefs unmount m; cat store/index/filters/* > intact
          for file in store/index/filters/*; do dd if=/dev/zero of=$file bs=100k count=1 conv=notrunc status=none; done");
    assert!(s.sh("bookiefs check store").contains("filters of entry log"));
    s.mount("");
    assert!(bytes_read_to_find(&s, 1) > unfiltered / 10);
    wait_for("new filters", || s.report("events").contains("have been made again"));
    s.sh("cat store/index/filters/* | cmp - intact; rm m/log; bookiefs gc m");
    assert_eq!(filter_bytes(&s), 0);
}

#[test]
fn they_give_their_room_back_before_a_writer_is_refused() {
    let s = scratch!("root", "strace");
    s.disk("store", "tmpfs", 100);
    s.mount("");
    write_ids(&s);
    s.control("gc");
    assert!(filter_bytes(&s) > 0);
    s.fill_to("store", 0.92);
    wait_for("the filters to go", || filter_bytes(&s) == 0);
    s.sh("echo more >> m/log; bookiefs gc m; test -z \"$(ls store/index/filters)\"");
    s.take_last_byte("store");
    bytes_read_to_find(&s, 9);
    s.sh("rm store/filler");
    s.await_state("writable");
    s.control("gc");
    assert!(filter_bytes(&s) > 0);
}

#[test]
fn a_damaged_block_is_reported_and_passed_over() {
    let s = scratch!();
    s.mount("");
    write_ids(&s);
    s.sh("bookiefs unmount m; printf 'bit rot' | dd of=$(ls -S store/ledgers/*.log | head -1) bs=1 seek=500000 conv=notrunc");
    s.mount("");
    let output = s.run("bookiefs grep -h '^line .* well$' m > found");
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(2)
            && said.lines().count() == 1
            && said.contains("m/log: the bytes from"),
        "{said}"
    );
    let lost: u64 = s
        .sh("diff plain found > changes || :; if grep '^>' changes; then false; fi; grep -c '^<' changes")
        .parse()
        .unwrap();
    assert!((1..2000).contains(&lost), "{lost} lines are more than a block's");
    s.fails("bookiefs read m > /dev/null", "damaged");
}
