//! How a ledger's entries hold their data. A label in its metadata says which way it uses.
//!
//! The length in an entry's head always counts the data, and not what is stored. So offsets mean the same either way,
//! and BookKeeper only ever copies that number.

use bytes::{Buf, BufMut, Bytes};

use super::connection::MAX_FRAME;

pub(super) const LABEL: (&str, &str) = ("packing", "bookiefs-zstd");
/// A group commit of short lines is smaller, and would lose more time than it gains.
const MIN_COMPRESSED_LEN: usize = 16 << 10;
const LEVEL: i32 = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Packing {
    Plain,
    /// The data's length in four big-endian bytes, and then the data, or a shorter zstd frame of it.
    Zstd,
}

impl Packing {
    /// Appends to `body` what stands for `data`.
    pub(super) fn pack(self, data: &[u8], body: &mut Vec<u8>) {
        if self == Packing::Zstd {
            body.put_u32(data.len() as u32);
            if data.len() >= MIN_COMPRESSED_LEN
                && let Ok(frame) = zstd::bulk::compress(data, LEVEL)
                && frame.len() < data.len()
            {
                return body.put_slice(&frame);
            }
        }
        body.put_slice(data);
    }

    pub(super) fn unpack(self, mut stored: Bytes) -> Option<Bytes> {
        if self == Packing::Plain {
            return Some(stored);
        }
        let len = stored.try_get_u32().ok()? as usize;
        if len == stored.len() {
            return Some(stored);
        }
        let data = zstd::bulk::decompress(&stored, len.min(MAX_FRAME)).ok()?;
        (data.len() == len).then(|| data.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_data_comes_back_and_much_text_shrinks() {
        let mut noise = vec![0; 100_000];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        let text = b"GET /index.html 200\n".repeat(5000);
        for (data, at_most) in [(&b""[..], 4), (b"line", 8), (&noise, 100_004), (&text, 1000)] {
            let mut stored = Vec::new();
            Packing::Zstd.pack(data, &mut stored);
            assert!(stored.len() <= at_most);
            assert_eq!(Packing::Zstd.unpack(stored.clone().into()).unwrap(), data);
            stored.pop();
            assert_eq!(Packing::Zstd.unpack(stored.into()), None);
        }
    }
}
