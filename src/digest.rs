//! A SHA-256 that can be stored halfway, and carried on later.
//!
//! sha2 can save its own state, but may change how in any version, and this is on-disk format.

use serde::{Deserialize, Serialize};
use sha2::block_api::compress256;

const BLOCK: usize = 64;
/// From FIPS 180-4, section 5.3.3.
const INITIAL_WORDS: [u32; 8] =
    [0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19];

/// The order of the fields is on-disk format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunningDigest {
    length: u64,
    words: [u32; 8],
    /// The bytes after the last whole block.
    tail: Vec<u8>,
}

impl Default for RunningDigest {
    fn default() -> RunningDigest {
        RunningDigest { length: 0, words: INITIAL_WORDS, tail: Vec::new() }
    }
}

impl RunningDigest {
    /// How many bytes it has taken.
    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.length = self.length.wrapping_add(bytes.len() as u64);
        let lacking = self.tail.len().next_multiple_of(BLOCK) - self.tail.len();
        let (filling, rest) = bytes.split_at(lacking.min(bytes.len()));
        self.tail.extend_from_slice(filling);
        if filling.len() < lacking {
            return;
        }
        compress256(&mut self.words, self.tail.as_chunks().0);
        let (blocks, tail) = rest.as_chunks();
        compress256(&mut self.words, blocks);
        self.tail.clear();
        self.tail.extend_from_slice(tail);
    }

    /// The SHA-256 of the bytes so far.
    pub fn sha256(&self) -> [u8; 32] {
        let bits = self.length.wrapping_mul(8).to_be_bytes();
        let mut padded = self.clone();
        padded.update(&[0x80]);
        let used = padded.tail.len() + bits.len();
        padded.update(&[0; BLOCK][..used.next_multiple_of(BLOCK) - used]);
        padded.update(&bits);
        padded.words.map(u32::to_be_bytes).as_flattened().try_into().expect("eight words have 32 bytes")
    }
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::*;

    #[test]
    fn a_digest_that_is_stored_between_pieces_is_the_sha256_of_every_prefix() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut bytes = Vec::new();
        let mut digest = RunningDigest::default();
        for _ in 0..1000 {
            assert_eq!(digest.sha256(), *Sha256::digest(&bytes));
            let piece: Vec<u8> = (0..rng.usize(..150)).map(|_| rng.u8(..)).collect();
            digest = postcard::from_bytes(&postcard::to_stdvec(&digest).unwrap()).unwrap();
            digest.update(&piece);
            bytes.extend(piece);
        }
    }
}
