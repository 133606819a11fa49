//! What the history costs a change of names, and how fast receipts are made and checked.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use crate::peers::{Kind, Peer, binary, run};
use crate::writers::{self, log_text};
use crate::{MIB, ROUNDS, median, reads, seconds};

const FILES: usize = 20_000;

/// It uses no command that needs a history, so `BOOKIEFS_BENCH_BINARY` can name a build that has none.
pub fn names(base: &Path) {
    let mut rates = [const { [Vec::new(), Vec::new()] }; 3];
    for _ in 0..ROUNDS + 2 {
        for (column, kind) in [Kind::Bookiefs, Kind::Bindfs].into_iter().enumerate() {
            let peer = Peer::new(kind, base);
            let path = |name: &str, number| peer.dir.join(format!("service/{name}-{number}.log"));
            fs::create_dir(peer.dir.join("service")).unwrap();
            let changes: [&dyn Fn(usize); 3] = [
                &|number| drop(fs::File::create_new(path("new", number)).unwrap()),
                &|number| fs::rename(path("new", number), path("old", number)).unwrap(),
                &|number| fs::remove_file(path("old", number)).unwrap(),
            ];
            for (row, change) in changes.into_iter().enumerate() {
                rates[row][column].push(FILES as f64 / seconds(|| (0..FILES).for_each(change)));
            }
            if let Ok(history) = fs::read_to_string(peer.dir.join(".bookie/history")) {
                assert_eq!(history.matches("service/").count(), 4 * FILES, "some records were folded");
            }
        }
    }
    println!("| Change | A second | × bindfs |\n|---|--:|--:|");
    for (name, [ours, bindfs]) in ["create", "rename", "delete"].into_iter().zip(rates) {
        let ours = median(ours);
        println!("| {name} | {ours:.0} | {:.2} |", ours / median(bindfs));
    }
}

pub fn attest_and_verify(base: &Path) {
    println!(
        "| Files | First `attest`, ms | After 1% more, ms | After nothing, ms | `verify` × `sha256sum`: mount | export |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    for (files, each) in [(1, 1024 * MIB), (100, 10 * MIB), (FILES, 4096)] {
        let peer = Peer::new(Kind::Bookiefs, base);
        let text = log_text(1, (2 * MIB).min(each) as usize);
        for number in 0..files {
            reads::fill(&peer.dir.join(format!("{number}.log")), &text, each);
        }
        peer.control("checkpoint");
        let attest = || 1e3 * seconds(|| fs::write(base.join("receipt"), peer.bookiefs("attest")).unwrap());
        let first = attest();
        let grown = files.div_ceil(100);
        let after_more = median((0..ROUNDS).map(|_| {
            for number in 0..grown {
                let more = text.iter().copied().cycle().take((files as u64 * each / 100) as usize / grown);
                let mut file = writers::open(&peer.dir.join(format!("{number}.log")), 0);
                file.write_all(&more.collect::<Vec<_>>()).unwrap();
            }
            peer.control("checkpoint");
            attest()
        }));
        let after_nothing = median((0..ROUNDS).map(|_| attest()));

        let on_mount = against_sha256sum(base, &peer.dir, files);
        peer.bookiefs("unmount");
        let export = base.join("export");
        run(Command::new(binary()).arg("export").arg(&peer.store).arg(&export));
        let on_export = against_sha256sum(base, &export, files);
        fs::remove_dir_all(export).unwrap();
        peer.mount("");
        println!(
            "| {files} of {} KiB | {first:.0} | {after_more:.0} | {after_nothing:.0} | {on_mount:.2} | {on_export:.2} |",
            each / 1024
        );
    }
}

/// How many times as fast `verify` is.
fn against_sha256sum(base: &Path, place: &Path, files: usize) -> f64 {
    let names = || (0..files).map(|number| format!("{number}.log"));
    median((0..ROUNDS).map(|_| {
        let theirs = seconds(|| drop(run(Command::new("sha256sum").args(names()).current_dir(place))));
        let ours = seconds(|| {
            let said = run(Command::new(binary())
                .arg("verify")
                .arg(place)
                .arg("--receipt")
                .arg(base.join("receipt")));
            assert!(said.contains(&format!("\n{files} intact: nothing")), "{said}");
        });
        theirs / ours
    }))
}
