//! A line as it waits in the catalog. Packed, the record of a deletion takes less room than the deletion frees.

use lz4_flex::block::{compress_with_dict, decompress_with_dict};

/// No line is longer, with every byte of its paths escaped.
const MAX_LINE: usize = 64 << 10;

/// What most lines have in common. It is on-disk format.
const DICTIONARY: &[u8] = concat!(
    r#"Z","event":"digest","length":0,"sha256":"Z","event":"retire","to":".bookie/retired/"#,
    r#"Z","event":"rename","to":"Z","event":"roll","to":"Z","event":"create","path":"","type":"directory""#,
    r#","cause":"retired-max-age=,"protected":true,"uid":1000,"pid":"#,
    r#"{"segment":1,"time":"20Z","event":"delete","path":".log","ledger":,"size":0,"uid":0,"pid":,"program":"rm"}"#,
    "\n"
)
.as_bytes();

/// The line's length, and then an LZ4 block. No line is empty.
pub fn pack(line: &[u8]) -> Box<[u8]> {
    let mut packed = Vec::new();
    crate::medium::encode(&line.len(), &mut packed);
    packed.extend(compress_with_dict(line, DICTIONARY));
    packed.into()
}

/// A length of 0, and then the line as it is. This is quicker, and does while there is room.
pub fn pack_loosely(line: &[u8]) -> Box<[u8]> {
    [&[0], line].concat().into()
}

pub fn unpack(packed: &[u8]) -> Option<Vec<u8>> {
    match postcard::take_from_bytes::<usize>(packed).ok()? {
        (0, line) => Some(line.to_vec()),
        (len, block) => decompress_with_dict(block, len.min(MAX_LINE), DICTIONARY).ok(),
    }
}
