//! What quotas cost a writer that is under one, and a quiet writer beside a flooder that has met one.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::peers::{Kind, Peer};
use crate::writers::{self, Mode, log_text};
use crate::{median, percentile, seconds};

/// The differences are smaller than the noise of one round.
const ROUNDS: usize = 9;

pub fn cost(base: &Path) {
    plain_appends(base);
    beside_a_flooder(base);
}

/// A mount with so many directories in `pods/`, each with a file. `limit` is their rule's settings, if they have one.
fn mount(base: &Path, groups: usize, limit: Option<&str>) -> Peer {
    let config = tempfile::NamedTempFile::new_in(base).unwrap().into_temp_path();
    fs::write(&config, limit.map_or(String::new(), |limit| format!("[[rule]]\npath = 'pods/*/'\n{limit}")))
        .unwrap();
    let peer = Peer::with_options(Kind::Bookiefs, base, &format!("config={}", config.display()));
    for group in 0..groups {
        let dir = peer.dir.join(format!("pods/{group}"));
        fs::create_dir_all(&dir).unwrap();
        fs::write(dir.join("log"), "line\n").unwrap();
    }
    peer.control("checkpoint");
    peer
}

fn plain_appends(base: &Path) {
    for groups in [10, 10_000] {
        let peers = [None, Some("quota = '10GiB'")].map(|limit| mount(base, groups, limit));
        let rate = |peer: &Peer| writers::append(&peer.dir.join("pods/0"), 1, Mode::Plain).rate;
        let ratio = median((0..ROUNDS).map(|_| rate(&peers[1]) / rate(&peers[0])));
        println!("plain appends under one of {groups} quotas: {ratio:.2} times the rate with none");
    }
}

fn beside_a_flooder(base: &Path) {
    let limits = [None, Some("quota = '16MiB'"), Some("quota = '16MiB'\nover-quota = 'drop-oldest'")];
    let peers = limits.map(|limit| mount(base, 2, limit));
    for write_size in [128, 65_536] {
        let rounds: Vec<_> =
            (0..ROUNDS).map(|_| peers.each_ref().map(|peer| quiet_p99(peer, write_size))).collect();
        let [refuse, drop] = [1, 2].map(|peer| median(rounds.iter().map(|round| round[peer] / round[0])));
        println!(
            "a quiet writer's p99 beside a flood of {write_size}-byte writes: {:.0} µs with no limit, \
             {refuse:.2} times that with refuse, {drop:.2} times with drop-oldest",
            median(rounds.iter().map(|round| round[0]))
        );
    }
}

/// In microseconds, for a line each millisecond. The flooder is at its limit from the start, if it has one.
fn quiet_p99(peer: &Peer, write_size: usize) -> f64 {
    let lines = |len: usize| [log_text(1, len - 1), b"\n".into()].concat();
    let flood_dir = peer.dir.join("pods/0");
    let mut flood = writers::open(&flood_dir.join("log"), 0);
    let start = lines(65_536);
    for _ in 0..300 {
        let _ = flood.write_all(&start);
    }
    let mut quiet = writers::open(&peer.dir.join("pods/1/log"), 0);
    let stop = AtomicBool::new(false);
    let latencies: Vec<f64> = std::thread::scope(|scope| {
        scope.spawn(|| {
            let text = lines(write_size);
            while !stop.load(Ordering::Relaxed) {
                if let Err(error) = flood.write_all(&text) {
                    assert_eq!(error.raw_os_error(), Some(libc::EDQUOT));
                }
            }
        });
        let line = lines(128);
        let append = |_| {
            std::thread::sleep(Duration::from_millis(1));
            1e6 * seconds(|| quiet.write_all(&line).unwrap())
        };
        let latencies = (0..1000).map(append).collect();
        stop.store(true, Ordering::Relaxed);
        latencies
    });
    drop(flood);
    for entry in fs::read_dir(&flood_dir).unwrap() {
        fs::remove_file(entry.unwrap().path()).unwrap();
    }
    peer.control("gc");
    percentile(latencies, 99)
}
