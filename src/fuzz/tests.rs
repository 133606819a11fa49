//! Keeps the targets working between runs of the real fuzzer.

use super::{TARGETS, run};
use crate::catalog::{Acl, Change};
use crate::entry_log::format::{BLOCK_PREFIX, block_len};
use crate::medium::sim::Sim;
use crate::medium::{Kind, Medium};

const COOKIE: &str = r#"format = 2
store = "67e55044-10b1-426f-9247-bb680e5fe0c8"
id = "67e55044-10b1-426f-9247-bb680e5fe0c8"

[[feature]]
name = "later"
number = 900
need = "ignorable"

[[dir]]
role = "index"
id = "77e55044-10b1-426f-9247-bb680e5fe0c8"
path = "index"
"#;

const HISTORY: &str = r#"{"segment":1,"time":"2026-12-29T09:00:00.000Z","event":"segment","store":"67e55044-10b1-426f-9247-bb680e5fe0c8"}
{"segment":1,"time":"2026-12-29T09:00:00.000Z","event":"digest","length":9,"sha256":"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855","path":"d/a","ledger":9,"size":9}
{"segment":1,"time":"2026-12-29T09:00:00.000Z","event":"rename","to":"e","path":"d","type":"directory","uid":0}
{"segment":1,"time":"2026-12-29T09:00:00.000Z","event":"folding","up_to":"important","uid":9}
{"segment":1,"time":"2026-12-29T09:00:00.000Z","event":"retire","to":"r","path":"e/a","ledger":9,"protected":true}
{"segment":1,"time":"2026-12-29T09:00:00.000Z","event":"delete","path":"r","ledger":9,"cause":"max-age=1s"}
{"segment":9,"time":"2026-12-29T09:00:00.000Z","event":"repair","findings":1,"lost_records":true}
"#;
const RECEIPT: &str = r#"a log: {"store":"67e55044-10b1-426f-9247-bb680e5fe0c8","time":"2026-12-29T09:00:00.000Z","segment":1,"length":9,"sha256":"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"}"#;

fn first_segment(disk: &Sim, kind: Kind) -> Vec<u8> {
    let file = disk.open(disk.list_of(kind).unwrap()[0]).unwrap();
    file.read(0, file.size().unwrap()).unwrap()
}

/// Valid input for a target. Mutations of it get further into a decoder than random bytes do.
fn samples(target: &str, disk: &Sim) -> Vec<Vec<u8>> {
    let texts = |texts: &[&str]| texts.iter().map(|text| text.as_bytes().to_vec()).collect();
    match target {
        "journal" => vec![first_segment(disk, Kind::Journal)],
        "entry_log" => {
            let log = first_segment(disk, Kind::EntryLog);
            let first_block = log[BLOCK_PREFIX..block_len(&log).unwrap()].to_vec();
            vec![log, first_block]
        }
        "catalog" => {
            let mut changes = Vec::new();
            let id = disk.list_of(Kind::Catalog).unwrap()[0];
            crate::catalog::CatalogFile::salvage(disk, id, |change| changes.push(change)).unwrap();
            let mut encoded = Vec::new();
            Change::encode_all(&changes, &mut encoded);
            vec![first_segment(disk, Kind::Catalog), encoded]
        }
        "extension" => texts(&["a name and a value"]),
        "features" => texts(&[r#"[{"name":"later","number":900,"need":"write"}]"#]),
        "index" => vec![vec![1; 60]],
        "filter" => texts(&["GET /orders 10.0.0.1 1234567 request_id"]),
        "frames" => texts(&["\x02\x09\x01\x01\x02\x03\x04\x01\x05\x03abc\x03\x20"]),
        "pattern" => texts(&[
            "(error|10\\.0\\.0\\.1) +kelvin\nan error  \u{212a}elvin\n10.0.0.1 kelvin.\nERROR kelvins",
            "^a*bcdef\\b.?[gG]hijk$\nbcdef ghijk\naabcdef-Ghijk\n\nbcdef\nghijk",
        ]),
        "history" => texts(&[HISTORY]),
        "receipt" => texts(&[RECEIPT]),
        "cookie" => texts(&[COOKIE]),
        "bookkeeper" => texts(&[
            "BookieMetadataFormatVersion\t3\n\x17\x08\x01\x10\x01\x18\0\x20\0\x28\x01\x32\x05\x0a\x01b\x10\0\x38\x03\x48\x01\x60\x01",
        ]),
        "ioctl" => (0..9).map(|variant| vec![variant, 1, b'c', 0, 1, 2, 1, 5, 7, 9]).collect(),
        "acl" => vec![Acl::for_one_user(7).encode().into()],
        "control" => texts(&["gc\nset capacity 1G\n# note\nretire a\\x20b\nread-only on"]),
        "settings" => texts(&[
            &include_str!("../../mount-scripts/example.toml")
                .replace("\n#", "\n")
                .replace("\n ", "\n#")
                .replace("\ncluster", "\n#")
                .replace("\nvolume", "\n#"),
            "capacity=1.5GB,full-threshold=90%,max-age=36h,ledger-dirs=/a:/b",
            "noexec,context=\"a,b\",min-age='1y 2months',metrics-label=\"a b\"",
            "cluster=zk://a;[::1]:5/ledgers,volume=NaN,ack-quorum=2",
        ]),
        "time" => texts(&[
            "2026-12-24 10:15:00.25 -05:00",
            "yesterday 9:05 UTC",
            "15m ago",
            "-1H30M",
            "@1798193700.5",
            "Thu Dec 24 08:46:21 AM CET 2026",
            "[24/Dec/2026:07:46:21 +0000]",
        ]),
        "name" => texts(&["café \\x41\\\n\u{202e}.log"]),
        "mountinfo" => texts(&["22 1 0:45 / /my\\040logs rw - fuse.bookiefs /store rw"]),
        other => panic!("the target {other} has no samples"),
    }
}

fn mutate(sample: &[u8], rng: &mut fastrand::Rng) -> Vec<u8> {
    let len = if rng.bool() { sample.len() } else { rng.usize(1..sample.len()) };
    let mut bytes = sample[..len].to_vec();
    for _ in 0..rng.usize(..3) {
        let at = rng.usize(..len);
        bytes[at] = [0, 0xff, b'9', rng.u8(..)][rng.usize(..4)];
    }
    bytes
}

#[test]
fn every_decoder_keeps_its_properties_on_mutations_of_real_input() {
    let rounds = if std::env::var_os("BOOKIEFS_SOAK").is_some() { 10_000 } else { 300 };
    let disk = crate::fs::model::used_disk();
    let mut rng = fastrand::Rng::with_seed(1);
    for (name, _) in TARGETS {
        run(name, &[]);
        for sample in samples(name, &disk) {
            for _ in 0..rounds {
                run(name, &mutate(&sample, &mut rng));
            }
        }
    }
}

#[test]
fn libfuzzer_has_a_binary_for_every_target() {
    let manifest: toml::Table = include_str!("../../tests/fuzz/Cargo.toml").parse().unwrap();
    let binaries = manifest["bin"].as_array().unwrap();
    for (name, _) in TARGETS {
        assert!(binaries.iter().any(|binary| binary["name"].as_str() == Some(name)), "{name}");
    }
}
