//! BookKeeper's own client and ours read each other's ledgers.

use super::ledgers;
use crate::fixture::*;

#[test]
fn java_reads_our_ledgers_and_we_read_its_whatever_their_ids() {
    let s = scratch!();
    // Each makes the path of a ledger's node take another shape.
    for (advance, least) in [("skip-ids 10000", 10_000), ("long-ids", 1 << 32)] {
        let written = s
            .sh(&format!("$DEV java $PEER {advance} write theirs write canary >&2; cat theirs.id canary.id"));
        let [theirs, canary] = *written.lines().collect::<Vec<_>>().as_array().unwrap();
        s.sh(&format!("bookiefs volume cat $CLUSTER {theirs} | cmp - theirs"));
        s.mount("compression=none");
        s.sh("rm -f m/log; bookiefs gc m; seq 100000 > m/log");
        s.unmount();
        let ours = *ledgers(&s, "log").last().unwrap();
        assert!(ours >= least && theirs.parse::<u64>().unwrap() >= least, "{ours} {theirs}");

        // Once the canary's entries are gone, every bookie has collected garbage.
        s.sh(&format!("$DEV java $PEER delete {canary} await-collected {canary} read {ours} read-by-java"));
        s.sh(&format!(
            "bookiefs volume cat $CLUSTER {ours} | cmp - read-by-java; grep -qax 77777 read-by-java"
        ));
        s.sh(&format!("$DEV shell readledger -ledgerid {ours} -msg > shown 2>&1; grep -qax 77777 shown"));
        s.sh("bookiefs check store");
    }
}
