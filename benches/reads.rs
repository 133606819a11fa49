//! How fast reading goes, and whether a large store is any slower.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::peers::{Kind, Peer, drop_caches, run};
use crate::writers::{self, log_text};
use crate::{MIB, ROUNDS, median, seconds};

/// Checks that the file is `pattern` over and over, for `len` bytes.
pub fn verify(path: &Path, pattern: &[u8], len: u64) {
    let mut file = File::open(path).unwrap();
    let mut found = vec![0; pattern.len()];
    assert_eq!(file.metadata().unwrap().len(), len);
    for _ in 0..len / pattern.len() as u64 {
        file.read_exact(&mut found).unwrap();
        assert!(found == pattern, "{path:?} is wrong");
    }
}

pub fn fill(path: &Path, pattern: &[u8], len: u64) {
    let mut file = writers::open(path, 0);
    for _ in 0..len / pattern.len() as u64 {
        file.write_all(pattern).unwrap();
    }
    file.sync_all().unwrap();
}

fn timed(program: &[&str], path: &Path) -> f64 {
    seconds(|| {
        run(Command::new(program[0]).args(&program[1..]).arg(path).stdout(Stdio::null()));
    })
}

/// The median time of `program` on each peer's `file`, with nothing cached.
fn cold(peers: &[Peer; 2], program: &[&str], file: &str) -> [f64; 2] {
    let turn = |peer: &Peer| {
        drop_caches();
        // The program itself, and the daemon's code, are not what is being measured.
        fs::write(peer.dir.join("warm"), "").unwrap();
        fs::remove_file(peer.dir.join("warm")).unwrap();
        timed(program, Path::new("/dev/null"));
        timed(program, &peer.dir.join(file))
    };
    let round = |_| {
        peers[0].remount_cold();
        // The pause lets the index open, as it has on any mount that is in use.
        std::thread::sleep(std::time::Duration::from_secs(1));
        peers.each_ref().map(turn)
    };
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    [0, 1].map(|peer| median(rounds.iter().map(|round| round[peer])))
}

pub fn cat(base: &Path) {
    let text = log_text(1, 4 * MIB as usize);
    let peers = [Kind::Bookiefs, Kind::Native].map(|kind| Peer::new(kind, base));
    for peer in &peers {
        let mut files: Vec<File> =
            (0..=100).map(|file| writers::open(&peer.dir.join(file.to_string()), 0)).collect();
        for (turn, chunk) in text.chunks(64 << 10).cycle().take(32 << 10).enumerate() {
            files[0].write_all(chunk).unwrap();
            files[1 + turn % 100].write_all(&chunk[..16 << 10]).unwrap();
        }
        verify(&peer.dir.join("0"), &text, 2048 * MIB);
    }
    let [ours, native] = cold(&peers, &["cat"], "0").map(|seconds| 2048.0 / seconds);
    println!(
        "cat of 2 GiB among 100 logs, cold: {ours:.0} MiB/s, {:.2} times native's {native:.0}",
        ours / native
    );

    let peers = [Kind::Bookiefs, Kind::FloorSleeping, Kind::FloorSpinning].map(|kind| Peer::new(kind, base));
    for peer in &peers {
        fill(&peer.dir.join("hot"), &text, 16 * MIB);
    }
    peers[0].control("checkpoint");
    let turn = |peer: &Peer| {
        let elapsed = seconds(|| {
            run(Command::new("cat").args(vec![peer.dir.join("hot"); 64]).stdout(Stdio::null()));
        });
        1024.0 / elapsed
    };
    let rounds: Vec<_> = (0..2 * ROUNDS).map(|_| peers.each_ref().map(turn)).collect();
    let [ours, sleeping, spinning] = [0, 1, 2].map(|peer| median(rounds.iter().map(|round| round[peer])));
    println!(
        "cat from the read cache: {ours:.0} MiB/s, {:.2} times the floor",
        ours / sleeping.max(spinning)
    );
}

pub fn large_store(base: &Path) {
    let text = log_text(1, 4 * MIB as usize);
    let peers = [Kind::Bookiefs, Kind::Native].map(|kind| Peer::new(kind, base));
    for (more, total) in [(1, 1), (9, 10)] {
        fill(&peers[0].dir.join("log"), &text, more * 1024 * MIB);
        let peak = peers[0].memory("VmHWM");
        let mount = median((0..ROUNDS).map(|_| peers[0].remount_cold())) * 1e3;
        std::thread::sleep(std::time::Duration::from_secs(1));
        let memory = peers[0].memory("VmRSS");
        let rate = writers::plain_rate(&peers[0].dir) / 1e3;
        println!(
            "{total} GiB: peak {peak:.0} MiB while writing; mounts cold in {mount:.0} ms; then {memory:.0} MiB; {rate:.1}k appends a second"
        );
    }
    verify(&peers[0].dir.join("log"), &text, 10240 * MIB);
    println!("peak after reading it all: {:.0} MiB", peers[0].memory("VmHWM"));
    fill(&peers[1].dir.join("log"), &text, 10240 * MIB);
    let [ours, native] = cold(&peers, &["tail", "-n", "100"], "log").map(|seconds| seconds * 1e3);
    println!("tail -n 100 of 10 GiB, cold: {ours:.1} ms, {:.2} times native's {native:.1}", ours / native);
}

pub fn listing(base: &Path) {
    let peer = Peer::new(Kind::Bookiefs, base);
    let per_name = [25_000, 50_000, 100_000, 200_000].map(|count| {
        let dir = peer.dir.join(count.to_string());
        fs::create_dir(&dir).unwrap();
        for file in 0..count {
            File::create(dir.join(file.to_string())).unwrap();
        }
        median((0..ROUNDS).map(|_| seconds(|| assert_eq!(fs::read_dir(&dir).unwrap().count(), count))))
            / count as f64
    });
    println!(
        "listing 25, 50, 100 and 200 thousand names: {:.2?} µs a name",
        per_name.map(|seconds| seconds * 1e6)
    );
    let file = File::create(peer.dir.join("gap")).unwrap();
    let [small, huge] = [1 << 10, 1 << 40]
        .map(|gap| median((1..100).map(|step| seconds(|| file.set_len(step * gap).unwrap()))));
    println!("a gap of 1 TiB: {:.2} times the time of one of 1 KiB", huge / small);
}
