//! The bytes of an entry log. `docs/format.md` has the layout.

use std::cell::RefCell;

use serde::{Deserialize, Serialize};

use super::{BLOCK_SIZE, Block, Span};
use crate::config::{Compression, MAX_ENTRY};
use crate::ids::LogId;
use crate::medium::{checksum, checksums_match, encode, u32_at};

pub const BLOCK_MAGIC: &[u8; 4] = b"\xb0BLK";
const TABLE_MAGIC: &[u8; 4] = b"\xb0TBL";
/// The magic, the checksum and the length that start a block.
pub const BLOCK_PREFIX: usize = 12;
pub const MAX_BLOCK: usize = (MAX_ENTRY + 2 * BLOCK_SIZE) as usize;
const ZSTD_LEVEL: i32 = 1;

/// A block, as the table at the end of its batch lists it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub span: Span,
    /// Where the block starts in the log.
    pub at: u64,
    pub len: u32,
}

impl Row {
    /// Where the block ends in its log.
    pub fn end(&self) -> u64 {
        self.at + u64::from(self.len)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Codec {
    Raw,
    Zstd,
    Lz4,
}

impl From<Compression> for Codec {
    fn from(compression: Compression) -> Codec {
        match compression {
            Compression::None => Codec::Raw,
            Compression::Zstd => Codec::Zstd,
            Compression::Lz4 => Codec::Lz4,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Head<'a> {
    span: Span,
    directory_len: u32,
    directory_codec: Codec,
    directory: &'a [u8],
    data_codec: Codec,
}

thread_local! {
    static COMPRESSOR: RefCell<zstd::bulk::Compressor<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
}

impl Codec {
    /// `None` if the bytes are best stored as they are.
    fn compress(self, raw: &[u8]) -> Option<Vec<u8>> {
        let packed = match self {
            Codec::Raw => None,
            Codec::Lz4 => Some(lz4_flex::block::compress(raw)),
            Codec::Zstd => COMPRESSOR.with_borrow_mut(|zstd| {
                zstd.set_compression_level(ZSTD_LEVEL).and_then(|()| zstd.compress(raw)).ok()
            }),
        };
        // A saving of a few percent is not worth a decompression on each read.
        packed.filter(|packed| packed.len() < raw.len() - raw.len() / 32)
    }

    fn decompress(self, packed: &[u8], len: u32) -> Option<Vec<u8>> {
        let len = len as usize;
        if len > MAX_BLOCK {
            return None;
        }
        let raw = match self {
            Codec::Raw => packed.to_vec(),
            Codec::Lz4 => lz4_flex::block::decompress(packed, len).ok()?,
            Codec::Zstd => DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(packed, len)).ok()?,
        };
        (raw.len() == len).then_some(raw)
    }
}

fn salt(log: LogId) -> u32 {
    checksum(0, &[&log.0.to_le_bytes()])
}

/// Appends `block` to `out`.
pub fn encode_block(log: LogId, block: &Block, codec: Codec, out: &mut Vec<u8>) {
    let directory = codec.compress(&block.directory);
    let data = codec.compress(&block.data);
    let head = Head {
        span: block.span,
        directory_len: block.directory.len() as u32,
        directory_codec: if directory.is_some() { codec } else { Codec::Raw },
        directory: directory.as_ref().unwrap_or(&block.directory),
        data_codec: if data.is_some() { codec } else { Codec::Raw },
    };
    let start = out.len();
    out.extend_from_slice(BLOCK_MAGIC);
    out.resize(start + BLOCK_PREFIX, 0);
    encode(&head, out);
    out.extend_from_slice(data.as_ref().unwrap_or(&block.data));
    let bytes = &mut out[start..];
    let len = bytes.len() as u32;
    bytes[8..BLOCK_PREFIX].copy_from_slice(&len.to_le_bytes());
    stamp_block(log, bytes);
}

/// Makes an encoded block valid in `log`, and in no other.
pub fn stamp_block(log: LogId, bytes: &mut [u8]) {
    let crc = checksum(salt(log), &[&bytes[8..]]);
    bytes[4..8].copy_from_slice(&crc.to_le_bytes());
}

/// The length of the block that starts with `prefix`, if a block can start so.
pub fn block_len(prefix: &[u8]) -> Option<usize> {
    if !prefix.starts_with(BLOCK_MAGIC) {
        return None;
    }
    let len = u32_at(prefix, 8)? as usize;
    (BLOCK_PREFIX..=MAX_BLOCK).contains(&len).then_some(len)
}

/// The head and the stored data of a block that is intact.
fn split_block(log: LogId, bytes: &[u8]) -> Option<(Head<'_>, &[u8])> {
    if block_len(bytes)? != bytes.len()
        || !checksums_match(u32_at(bytes, 4)?, checksum(salt(log), &[&bytes[8..]]))
    {
        return None;
    }
    postcard::take_from_bytes(&bytes[BLOCK_PREFIX..]).ok()
}

/// Checks a block without decompressing it.
pub fn verify_block(log: LogId, bytes: &[u8]) -> Option<Span> {
    split_block(log, bytes).map(|(head, _)| head.span)
}

pub fn decode_block(log: LogId, bytes: &[u8]) -> Option<Block> {
    let (head, data) = split_block(log, bytes)?;
    Some(Block {
        span: head.span,
        data: head.data_codec.decompress(data, head.span.bytes)?,
        directory: head.directory_codec.decompress(head.directory, head.directory_len)?,
    })
}

/// The end of a batch. It leads to the batch's table, and to the batch before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trailer {
    pub batch_start: u32,
    pub table_start: u32,
}

impl Trailer {
    pub const SIZE: u64 = 16;

    /// Appends the table, padding and the trailer, so that a batch that reaches `table_start` ends on a sector.
    pub fn encode(self, log: LogId, rows: &[Row], sector: u64, out: &mut Vec<u8>) {
        let start = out.len();
        encode(&rows, out);
        let unpadded = u64::from(self.table_start) + (out.len() - start) as u64 + Self::SIZE;
        let padding = unpadded.next_multiple_of(sector) - unpadded;
        out.resize(out.len() + padding as usize, 0);
        out.extend(TABLE_MAGIC);
        out.extend(self.batch_start.to_le_bytes());
        out.extend(self.table_start.to_le_bytes());
        out.extend(checksum(salt(log), &[&out[start..]]).to_le_bytes());
    }

    /// The result is unverified until [`decode_table`] has passed: one checksum covers both.
    pub fn decode(bytes: &[u8]) -> Option<Trailer> {
        let trailer = Trailer { batch_start: u32_at(bytes, 4)?, table_start: u32_at(bytes, 8)? };
        (bytes.starts_with(TABLE_MAGIC) && trailer.batch_start <= trailer.table_start).then_some(trailer)
    }
}

/// `bytes` runs from the start of the table to the end of the trailer.
pub fn decode_table(log: LogId, bytes: &[u8]) -> Option<Vec<Row>> {
    let (body, crc) = bytes.split_last_chunk()?;
    if !checksums_match(u32::from_le_bytes(*crc), checksum(salt(log), &[body])) {
        return None;
    }
    postcard::from_bytes(body).ok()
}
