//! How fast a backup is, and what it costs a writer.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::peers::{Kind, Peer, binary, drop_caches, run};
use crate::writers::{append_during, log_text};
use crate::{MIB, ROUNDS, median, reads, seconds};

/// Every copy starts from a cold cache. A backup ends durable, and `cp` does not, so that is timed with a sync too.
pub fn against_cp(base: &Path) {
    println!(
        "| Files | First, s | × `cp -r` | × `cp -r` and `sync` | After 1% more, × the first | A writer's p99, × quiet |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    for (files, each) in [(40, 100 * MIB), (10_000, 100 << 10)] {
        let peer = Peer::new(Kind::Bookiefs, base);
        let text = log_text(1, (each / 100).min(MIB) as usize);
        let path = |root: &Path, number: u64| root.join(format!("{number}.log"));
        let long_text = log_text(1, each.min(MIB) as usize);
        for number in 0..files {
            reads::fill(&path(&peer.dir, number), &long_text, each);
        }
        let copy = base.join("copy");
        let back_up = || seconds(|| drop(run(Command::new(binary()).arg("backup").args([&peer.dir, &copy]))));
        let start_afresh = || {
            if copy.exists() {
                fs::remove_dir_all(&copy).unwrap();
            }
            peer.control("checkpoint");
            drop_caches();
        };
        let round = |round: u64| {
            start_afresh();
            let cp = seconds(|| drop(run(Command::new("cp").arg("-r").args([&peer.store, &copy]))));
            let synced = cp + seconds(nix::unistd::sync);
            start_afresh();
            let first = back_up();
            reads::fill(&peer.dir.join(format!("more-{round}.log")), &text, files * each / 100);
            peer.control("checkpoint");
            drop_caches();
            let next = back_up();

            start_afresh();
            let quiet = append_during(&peer.dir, || std::thread::sleep(Duration::from_millis(600)));
            let busy = append_during(&peer.dir, || {
                back_up();
            });
            [first, cp / first, synced / first, next / first, busy.p99 / quiet.p99]
        };
        let rounds: Vec<_> = (0..ROUNDS as u64).map(round).collect();
        let figures =
            [0, 1, 2, 3, 4].map(|at| format!("{:.2}", median(rounds.iter().map(|round| round[at]))));

        let old = base.join("old");
        run(Command::new(binary()).arg("mount").args([&copy, &old]).args(["-o", "ro"]));
        for number in 0..files {
            reads::verify(&path(&old, number), &long_text, each);
        }
        run(Command::new(binary()).arg("unmount").arg(&old));
        fs::remove_dir_all(&copy).unwrap();
        println!("| {files} of {} KiB | {} |", each >> 10, figures.join(" | "));
    }
}
