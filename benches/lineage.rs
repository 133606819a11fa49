//! What a long lineage costs: the time should grow no faster than the number of ledgers.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use crate::peers::{Kind, Peer, binary, run};
use crate::{ROUNDS, median, seconds, writers};

const CURSORS: usize = 64;

fn milliseconds(work: impl Fn()) -> f64 {
    median((0..ROUNDS).map(|_| 1e3 * seconds(&work)))
}

pub fn many_retired_ledgers(base: &Path) {
    let config = base.join("config.toml");
    fs::write(&config, "[[rule]]\npath = 'log'\nroll-size = 1").unwrap();
    println!(
        "| Retired ledgers | `read`, ms | `read --by-name`, ms | `metrics` with {CURSORS} cursors, ms |"
    );
    println!("|--:|--:|--:|--:|");
    for ledgers in [5000, 50_000] {
        let peer = Peer::with_options(Kind::Bookiefs, base, &format!("config={}", config.display()));
        let path = peer.dir.join("log");
        let read = |options: &[&str]| run(Command::new(binary()).arg("read").arg(&path).args(options));
        let mut file = writers::open(&path, 0);
        for cursor in 0..CURSORS {
            read(&["--cursor", &cursor.to_string()]);
        }
        for _ in 0..ledgers {
            file.write_all(b"line\n").unwrap();
        }
        drop(file);
        peer.control("checkpoint");

        let by_inode = milliseconds(|| assert_eq!(read(&[]).lines().count(), ledgers));
        let by_name = milliseconds(|| assert_eq!(read(&["--by-name"]).lines().count(), ledgers));
        let metrics = milliseconds(|| drop(fs::read(peer.dir.join(".bookie/metrics")).unwrap()));
        println!("| {ledgers} | {by_inode:.0} | {by_name:.0} | {metrics:.1} |");
    }
}
