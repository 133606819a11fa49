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

/// The line's length, and then an LZ4 block.
pub fn pack(line: &[u8]) -> Box<[u8]> {
    let mut packed = Vec::new();
    crate::medium::encode(&line.len(), &mut packed);
    packed.extend(compress_with_dict(line, DICTIONARY));
    packed.into()
}

pub fn unpack(packed: &[u8]) -> Option<Vec<u8>> {
    let (len, block) = postcard::take_from_bytes::<usize>(packed).ok()?;
    decompress_with_dict(block, len.min(MAX_LINE), DICTIONARY).ok()
}
