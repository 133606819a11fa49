//! The targets for what is read back from a store.

use std::io::IoSlice;
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;

use super::rng_for;
use crate::catalog::format::{FrameKind, Frames};
use crate::catalog::{Catalog, CatalogFile, Change};
use crate::entry_log::format::{
    BLOCK_MAGIC, BLOCK_PREFIX, MAX_BLOCK, decode_block, encode_block, stamp_block,
};
use crate::entry_log::{self, Block, Codec, Span};
use crate::format::{Feature, Features, Need, Tag, WITH_FEATURES};
use crate::ids::{EntryId, Ino, LedgerId, LogId, Seq};
use crate::index::{self, BlockAddress};
use crate::journal::format::{Head, Kind as RecordKind, SegmentHeader};
use crate::journal::{self, JournalSegment};
use crate::medium::sim::Sim;
use crate::medium::{Cookie, Kind, Medium, Segment, checksum, encode, ignoring_checksums};

/// Each need with its number in rows and its word in lists. Both are on-disk format.
const NEEDS: [(Need, u8, &str); 3] =
    [(Need::Read, 0, "read"), (Need::Write, 1, "write"), (Need::Ignorable, 2, "ignorable")];

/// A disk with one segment, whose number is 1.
struct Disk {
    sim: Sim,
    file: Arc<dyn Segment>,
}

impl Disk {
    fn holding(kind: Kind, bytes: &[u8]) -> Disk {
        let sim = Sim::new(0);
        let file = sim.create(kind.id(1)).unwrap();
        file.append_at(0, &[IoSlice::new(bytes)]).unwrap();
        Disk { sim, file }
    }

    fn bytes(&self) -> Vec<u8> {
        self.file.read(0, self.file.size().unwrap()).unwrap()
    }
}

/// A copy of `bytes` with one byte within `range` changed.
fn corrupt(bytes: &[u8], range: Range<usize>, rng: &mut Rng) -> Vec<u8> {
    let mut copy = bytes.to_vec();
    copy[rng.usize(range)] ^= rng.u8(1..);
    copy
}

/// Cuts `bytes` into one to eight pieces, some of which may be empty.
fn pieces<'a>(mut bytes: &'a [u8], rng: &mut Rng) -> Vec<&'a [u8]> {
    let mut pieces = Vec::new();
    for _ in 0..rng.usize(..8) {
        let (piece, rest) = bytes.split_at(rng.usize(..=bytes.len()));
        pieces.push(piece);
        bytes = rest;
    }
    pieces.push(bytes);
    pieces
}

/// The content of a journal record.
#[derive(Debug, PartialEq)]
struct Payload {
    changes: Vec<u8>,
    data: Vec<u8>,
}

#[derive(Debug, PartialEq)]
struct Replay {
    payloads: Vec<Payload>,
    is_damaged: bool,
}

fn replay(disk: &Disk) -> crate::error::Result<Replay> {
    let start = JournalSegment::open(&disk.sim, 1)?.start(Seq(1));
    let mut reader = journal::JournalReader::new(&disk.sim, start)?;
    let mut payloads = Vec::new();
    loop {
        match reader.next() {
            Ok(Some(journal::Found { record, .. })) => {
                payloads.push(Payload { changes: record.changes.to_vec(), data: record.data.to_vec() });
            }
            Ok(None) => return Ok(Replay { payloads, is_damaged: false }),
            Err(_) => return Ok(Replay { payloads, is_damaged: true }),
        }
    }
}

/// Replay gives back what was written, up to the first damaged record. It takes that for a torn tail
/// only if no later record says that it was synced. Salvage finds every other record.
pub fn journal(bytes: &[u8]) {
    let raw = Disk::holding(Kind::Journal, bytes);
    ignoring_checksums(|| {
        let _ = JournalSegment::salvage(&raw.sim, 1);
        let _ = replay(&raw);
    });

    let mut rng = rng_for(bytes);
    let salt = rng.u32(..);
    let mut payloads = Vec::new();
    let mut records = Vec::new();
    for (seq, piece) in (1..).zip(pieces(bytes, &mut rng)) {
        let (changes, data) = piece.split_at(rng.usize(..=piece.len()));
        let kind = RecordKind::Change { changes: changes.len() as u32, entry: None };
        let mut record = Vec::new();
        Head { run: 1, seq: Seq(seq), unsynced: 0, kind }.encode(salt, changes, data, &mut record);
        record.extend(data);
        records.push(record);
        payloads.push(Payload { changes: changes.to_vec(), data: data.to_vec() });
    }
    let capacity = (SegmentHeader::SIZE + records.concat().len()) as u64;
    let header = SegmentHeader { number: 1, salt, capacity, sector: 1 };
    let header_bytes = header.encode();
    assert_eq!(SegmentHeader::decode(&header_bytes), Some(header));
    assert_eq!(SegmentHeader::decode(&corrupt(&header_bytes, 0..SegmentHeader::SIZE, &mut rng)), None);

    let disk_with =
        |records: &[Vec<u8>]| Disk::holding(Kind::Journal, &[header.encode(), records.concat()].concat());
    let whole = replay(&disk_with(&records)).unwrap();
    assert!(!whole.is_damaged);
    assert_eq!(whole.payloads, payloads);

    let victim = rng.usize(..records.len());
    records[victim] = corrupt(&records[victim], 0..records[victim].len(), &mut rng);
    let damaged = disk_with(&records);
    payloads.truncate(victim);
    assert_eq!(replay(&damaged).unwrap(), Replay { payloads, is_damaged: victim + 1 < records.len() });
    records.remove(victim);
    assert_eq!(JournalSegment::salvage(&damaged.sim, 1).unwrap(), records);
}

pub fn entry_log(bytes: &[u8]) {
    let reader = entry_log::LogReader { log: LogId(1), file: Disk::holding(Kind::EntryLog, bytes).file };
    let len = bytes.len() as u64;
    ignoring_checksums(|| {
        for rows in [reader.rows(0, len), reader.salvage_rows(0, len)].into_iter().flatten() {
            for row in rows {
                let _ = reader.block(&row);
            }
        }
    });
    check_block_sizes(bytes);
    check_log_round_trip(bytes);
}

/// Takes `body` for all of a block after its prefix. If that decodes, it has the size that it claims.
fn check_block_sizes(body: &[u8]) {
    let len = (BLOCK_PREFIX + body.len()) as u32;
    let mut encoded = [BLOCK_MAGIC, &[0; 4][..], &len.to_le_bytes(), body].concat();
    stamp_block(LogId(1), &mut encoded);
    let Some(block) = decode_block(LogId(1), &encoded) else { return };
    assert_eq!(block.data.len(), block.span.bytes as usize);
    assert!(block.data.len() <= MAX_BLOCK && block.directory.len() <= MAX_BLOCK);
    let entries: Vec<&[u8]> = block.entries().map(|entry| entry.data).collect();
    assert!(block.data.starts_with(&entries.concat()));
}

/// A block whose entries are pieces of `content`, and which lists them as they were put in.
fn block_of(content: &[u8], rng: &mut Rng) -> Block {
    let first_entry = EntryId(rng.u64(..1 << 60));
    let span =
        Span { ledger: LedgerId(rng.u64(..)), offset: rng.u64(..1 << 60), first_entry, ..Span::default() };
    let mut block = Block::starting_at(&span);
    let mut time = 0;
    let mut pushed = Vec::new();
    for (index, data) in (0..).zip(pieces(content, rng)) {
        time += rng.u64(..1 << 40);
        block.push(data, time);
        pushed.push((first_entry.plus(index), time, data));
    }
    let listed: Vec<_> = block.entries().map(|entry| (entry.id, entry.time, entry.data)).collect();
    assert_eq!(listed, pushed);
    block
}

fn check_wrong_size_is_refused(block: &Block, codec: Codec) {
    let mut wrong = block.clone();
    wrong.span.bytes += 1;
    let mut encoded = Vec::new();
    encode_block(LogId(1), &wrong, codec, &mut encoded);
    assert_eq!(decode_block(LogId(1), &encoded), None);
}

/// Blocks come back as they were written, by the tables and without them. Damage to one costs only that one.
fn check_log_round_trip(bytes: &[u8]) {
    let mut rng = rng_for(bytes);
    let log = LogId(rng.u64(2..));
    let disk = Disk::holding(Kind::EntryLog, &[]);
    let mut blocks = Vec::new();
    let mut len = 0;
    for batch in pieces(bytes, &mut rng) {
        let mut writer = entry_log::Writer::new(log, disk.file.clone(), len);
        for content in pieces(batch, &mut rng) {
            let block = block_of(content, &mut rng);
            let codec = [Codec::Raw, Codec::Zstd, Codec::Lz4][rng.usize(..3)];
            let mut encoded = Vec::new();
            encode_block(log, &block, codec, &mut encoded);
            assert_eq!(decode_block(LogId(1), &encoded), None, "a block passed in another log");
            check_wrong_size_is_refused(&block, codec);
            writer.add(block.span, &encoded, log).unwrap();
            blocks.push(block);
        }
        len = writer.finish(1).unwrap();
    }
    let reader = entry_log::LogReader { log, file: disk.file.clone() };
    let mut rows = reader.rows(0, len).unwrap();
    assert_eq!(rows.iter().map(|row| reader.block(row).unwrap()).collect::<Vec<_>>(), blocks);

    let mut damaged_in = |range: Range<u64>| {
        let bytes = corrupt(&disk.bytes(), range.start as usize..range.end as usize, &mut rng);
        entry_log::LogReader { log, file: Disk::holding(Kind::EntryLog, &bytes).file }
    };
    let last = rows[rows.len() - 1];
    let without_table = damaged_in(last.end()..len);
    assert!(without_table.rows(0, len).is_err());
    assert_eq!(without_table.salvage_rows(0, len).unwrap(), rows);

    let victim = rows.remove(rows.len() / 2);
    let without_block = damaged_in(victim.at..victim.end());
    assert!(without_block.block(&victim).is_err());
    assert_eq!(without_block.salvage_rows(0, len).unwrap(), rows);
}

pub fn catalog(bytes: &[u8]) {
    let raw = Disk::holding(Kind::Catalog, bytes);
    ignoring_checksums(|| {
        let _ = CatalogFile::load(&raw.sim);
        let _ = CatalogFile::salvage(&raw.sim, Kind::Catalog.id(1), drop);
        let _ = crate::fs::Image::decode(bytes);
    });
    check_changes(bytes);
    check_frame_round_trip(bytes);
}

/// A list of changes decodes whole or not at all, and the catalog takes any that does.
fn check_changes(bytes: &[u8]) {
    let Some(changes) = Change::decode_all(bytes) else { return };
    let mut encoded = Vec::new();
    Change::encode_all(&changes, &mut encoded);
    assert_eq!(Change::decode_all(&encoded).as_ref(), Some(&changes));
    if let Some((_, cut_short)) = encoded.split_last() {
        assert_eq!(Change::decode_all(cut_short), None);
    }
    let mut catalog = Catalog::default();
    for change in changes {
        catalog.apply(change);
    }
    for ino in 0..8 {
        catalog.describe(Ino(ino));
    }
}

/// A frame reads back only while it is intact, and only in the segment that it was written to.
fn check_frame_round_trip(changes: &[u8]) {
    let mut rng = rng_for(changes);
    let kind = if rng.bool() { FrameKind::Snapshot } else { FrameKind::Edit };
    let disk = Disk::holding(Kind::Catalog, &[]);
    let frames = Frames { file: &*disk.file, number: 1, salt: rng.u32(..), sector: 1 };
    let end = frames.write(0, kind, changes).unwrap();
    let frame = frames.read(0).unwrap().unwrap();
    assert_eq!((frame.kind, &frame.changes[..], frame.end), (kind, changes, end));

    let damaged = Disk::holding(Kind::Catalog, &corrupt(&disk.bytes(), 0..end as usize, &mut rng));
    assert!(Frames { file: &*damaged.file, ..frames }.read(0).unwrap().is_none());
    assert!(Frames { number: 2, ..frames }.read(0).unwrap().is_none());
    assert!(Frames { salt: !frames.salt, ..frames }.read(0).unwrap().is_none());
}

/// An extension row of any feature, put together here field by field, decodes and encodes unchanged.
pub fn extension(bytes: &[u8]) {
    const EXTENSION: u8 = 11;
    const OWNED_BY_STORE: u8 = 0;
    let mut rng = rng_for(bytes);
    let (name, value) = bytes.split_at(rng.usize(..=bytes.len()));
    let value = rng.bool().then_some(value);
    let number = rng.u16(..);
    let (need, need_number, _) = NEEDS[rng.usize(..NEEDS.len())];
    let mut row = Vec::new();
    encode(&(EXTENSION, OWNED_BY_STORE, number, need_number, name, value), &mut row);

    let changes = Change::decode_all(&row).unwrap();
    let [Change::Extension(key, found)] = &changes[..] else { panic!("it decodes as {changes:?}") };
    assert_eq!((key.tag, &key.name[..], found.as_deref()), (Tag { number, need }, name, value));
    let mut again = Vec::new();
    Change::encode_all(&changes, &mut again);
    assert_eq!(again, row);
}

/// A list of features decodes to its tags, and one that is unknown forbids just what it says.
pub fn features(bytes: &[u8]) {
    if let Ok(features) = serde_json::from_slice::<Features>(bytes) {
        let again = serde_json::to_vec(&features).unwrap();
        assert_eq!(serde_json::from_slice::<Features>(&again).unwrap(), features);
    }

    let mut rng = rng_for(bytes);
    let mut listed = Vec::new();
    let mut expected = Vec::new();
    for name in pieces(bytes, &mut rng).into_iter().skip(1).map(String::from_utf8_lossy) {
        let number = rng.u16(..);
        let (need, _, word) = NEEDS[rng.usize(..NEEDS.len())];
        listed.push(serde_json::json!({ "name": name, "number": number, "need": word, "added-later": 1 }));
        expected.push(Feature { name: name.into_owned().into(), tag: Tag { number, need } });
    }
    let features: Features = serde_json::from_value(listed.into()).unwrap();
    assert_eq!(features.iter().cloned().collect::<Vec<_>>(), expected);
    let lacks = |need| expected.iter().any(|feature| feature.tag.need == need && !feature.is_known());
    assert_eq!(features.check_support(false).is_err(), lacks(Need::Read));
    assert_eq!(features.check_support(true).is_err(), lacks(Need::Read) || lacks(Need::Write));
}

/// A value passes only with its own checksum and under its own key.
pub fn index(bytes: &[u8]) {
    let Some((key, body)) = bytes.split_at_checked(16) else { return };
    let decode = index::decode::<BlockAddress>;
    ignoring_checksums(|| {
        let _ = decode(key, body);
    });

    let value = [body, &checksum(0, &[key, body]).to_le_bytes()].concat();
    let offset = u64::from_be_bytes(key[8..].try_into().unwrap());
    assert_eq!(decode(key, &value), postcard::from_bytes(body).ok().map(|address| (offset, address)));
    let mut rng = rng_for(bytes);
    assert_eq!(decode(&corrupt(key, 0..key.len(), &mut rng), &value), None);
    assert_eq!(decode(key, &corrupt(&value, 0..value.len(), &mut rng)), None);
}

/// A cookie that was read can be written back, and is refused if it is damaged or of a newer format.
pub fn cookie(bytes: &[u8]) {
    let decode = |bytes: &[u8]| Cookie::decode("COOKIE".as_ref(), bytes);
    let with_checksum =
        |body: &str| format!("{body}# crc32c {:08x}\n", crc32c::crc32c(body.as_bytes())).into_bytes();
    let _ = decode(bytes);
    let Ok(cookie) = decode(&with_checksum(&String::from_utf8_lossy(bytes))) else { return };

    // The input may have spelled its version in a way that no bookiefs writes, so it is set here.
    let written = toml::to_string(&cookie).unwrap();
    let (_version, fields) = written.split_once('\n').unwrap();
    let of_format = |format: u32| format!("format = {format}\n{fields}");
    let intact = with_checksum(&of_format(WITH_FEATURES));
    assert_eq!(toml::to_string(&decode(&intact).unwrap()).unwrap(), of_format(WITH_FEATURES));
    assert!(decode(&corrupt(&intact, 0..intact.len(), &mut rng_for(bytes))).is_err());
    assert!(decode(&with_checksum(&of_format(WITH_FEATURES + 1))).is_err());
}
