//! One target for each decoder and parser. Whatever the bytes, it must not panic, hang, or
//! allocate by a length that it has not checked. `tests/fuzz` runs them under libFuzzer.

use std::io::IoSlice;
use std::sync::Arc;

use crate::catalog::{Catalog, Change, Store};
use crate::config::{ConfigFile, Sources};
use crate::entry_log::{self, format::decode_block};
use crate::ids::{Ino, LogId};
use crate::journal::{self, JournalSegment};
use crate::medium::sim::Sim;
use crate::medium::{Cookie, Kind, Medium, Segment};

fn holding(kind: Kind, bytes: &[u8]) -> (Sim, Arc<dyn Segment>) {
    let sim = Sim::new(0);
    let file = sim.create(kind.id(1)).expect("the simulator has room");
    file.append_at(0, &[IoSlice::new(bytes)]).expect("the simulator has room");
    (sim, file)
}

/// Runs the target of that name.
pub fn run(target: &str, bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    match target {
        "journal" => {
            let (sim, _) = holding(Kind::Journal, bytes);
            let _ = JournalSegment::salvage(&sim, 1);
            let reader = JournalSegment::open(&sim, 1)
                .and_then(|segment| journal::Reader::new(&sim, segment.start(crate::ids::Seq(1))));
            reader.into_iter().for_each(|mut reader| while let Ok(Some(_)) = reader.next() {});
        }
        "entry_log" => {
            let (reader, len) = (
                entry_log::Reader { log: LogId(1), file: holding(Kind::EntryLog, bytes).1 },
                bytes.len() as u64,
            );
            let rows = [reader.rows(0, len), reader.salvage_rows(0, len)].into_iter().flatten().flatten();
            let blocks = rows.filter_map(|row| reader.block(&row).ok()).chain(decode_block(LogId(1), bytes));
            blocks.for_each(|block| assert!(block.entries().count() as u64 <= block.span.entries.into()));
        }
        "catalog" => {
            let (sim, _) = holding(Kind::Catalog, bytes);
            let _ = (Store::load(&sim), Store::salvage(&sim, Kind::Catalog.id(1), drop));
            let mut catalog = Catalog::default();
            Change::decode_all(bytes).into_iter().flatten().for_each(|change| catalog.apply(change));
            (0..8).for_each(|ino| drop(catalog.describe(Ino(ino))));
        }
        "index" => {
            _ = bytes
                .split_at_checked(16)
                .and_then(|(key, value)| crate::index::decode::<crate::index::BlockAddress>(key, value))
        }
        "cookie" => _ = Cookie::decode("COOKIE".as_ref(), bytes),
        "ioctl" => _ = postcard::from_bytes::<crate::fs::stream::protocol::Request>(bytes),
        #[cfg(feature = "cluster")]
        "bookkeeper" => crate::bookkeeper::decode_all_ways(bytes),
        "control" => _ = crate::report::parse_control(bytes),
        "settings" => {
            let (mut options, mut file) = (Sources::default(), Sources::default());
            // `config=` would read whichever file the fuzzer names.
            let _ = options.add_options(&text.replace("config", ""));
            file.file = ConfigFile::from_bytes("fuzz.toml".into(), bytes).ok();
            for settings in [options.settings(), file.settings()].into_iter().flatten() {
                settings.policy_for(|| bytes.to_vec());
                settings.to_toml();
            }
        }
        other => panic!("there is no fuzz target {other}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Keeps the targets working between runs of the real fuzzer.
    #[test]
    fn mutations_of_real_input_panic_no_decoder() {
        let sim = crate::fs::model::used_disk();
        let stored = |kind| {
            sim.list_of(kind)
                .unwrap()
                .into_iter()
                .map(|id| sim.open(id).and_then(|file| file.read(0, file.size()?)).unwrap())
                .next()
                .unwrap()
        };
        let mut rng = fastrand::Rng::with_seed(1);
        for (target, sample) in [
            ("journal", stored(Kind::Journal)),
            ("entry_log", stored(Kind::EntryLog)),
            ("catalog", stored(Kind::Catalog)),
            ("index", vec![1; 60]),
            ("cookie", b"format = 1\nrole = 'index'\n# crc32c 00000000\n".to_vec()),
            ("ioctl", vec![8, 1, b'c', 0, 1, 2, 1, 5, 7, 9]),
            #[cfg(feature = "cluster")]
            ("bookkeeper", b"BookieMetadataFormatVersion\t3\n\x17\x08\x01\x10\x01\x18\0\x20\0\x28\x01\x32\x05\x0a\x01b\x10\0\x38\x03\x48\x01\x60\x01".to_vec()),
            ("control", b"gc\nset capacity 1G\n# note\nretire a\\x20b\nread-only on".to_vec()),
            (
                "settings",
                include_str!("../mount-scripts/example.toml")
                    .replace("\n#", "\n")
                    .replace("\n ", "\n#")
                    .into(),
            ),
            ("settings", b"capacity=1.5GB,full-threshold=90%,max-age=7d,ledger-dirs=/a:/b".to_vec()),
        ] {
            for _ in 0..300 {
                let mut bytes =
                    sample[..if rng.bool() { sample.len() } else { rng.usize(1..sample.len()) }].to_vec();
                for _ in 0..rng.usize(..3) {
                    let at = rng.usize(..bytes.len());
                    bytes[at] = [0, 0xff, b'9', rng.u8(..)][rng.usize(..4)];
                }
                run(target, &bytes);
            }
        }
    }
}
