//! The bytes of one slot: a Bloom filter, and which lines it covers. `docs/format.md` has the layout.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::terms::{Sieve, Term};
use crate::entry_log::Span;
use crate::medium::{checksum, checksums_match, encode};

/// The checksum, and the longest [`Head`].
const HEAD_ROOM: usize = 24;
pub(super) const SMALLEST_SLOT: u64 = 32;
/// With so many, one block in 2,000 is read in vain.
const MOST_BITS_PER_TERM: usize = 16;
const MOST_PROBES: usize = 8;

#[derive(Debug, Default, Serialize, Deserialize)]
struct Head {
    /// How far before the block's end the covered lines start, and end.
    starts_before: u32,
    ends_before: u32,
    lines: u32,
    probes: u8,
    bytes: u32,
}

#[derive(Debug)]
pub struct Filter<'a> {
    /// Whole lines, by their offsets in the ledger. It may be empty.
    pub covered: Range<u64>,
    pub lines: u32,
    probes: u8,
    bits: &'a [u8],
}

/// A filter passes its checksum only for the very block that it was made of, whatever becomes of the store.
fn checksum_for(block: &Span, bytes: &[u8]) -> u32 {
    let identity = [block.ledger.0, block.offset, block.bytes.into(), block.last_time].map(u64::to_le_bytes);
    checksum(0, &[identity.as_flattened(), bytes])
}

/// The bytes and the masks that stand for `term`.
fn bits_of(term: Term, probes: u8, bytes: usize) -> impl Iterator<Item = (usize, u8)> {
    (0..u32::from(probes)).map(move |probe| {
        let mixed = (term as u32).wrapping_add(probe.wrapping_mul((term >> 32) as u32));
        let bit = ((u64::from(mixed) * 8 * bytes as u64) >> 32) as usize;
        (bit / 8, 1 << (bit % 8))
    })
}

fn assemble(block: &Span, head: &Head, bits: &[u8]) -> Vec<u8> {
    let mut body = Vec::new();
    encode(head, &mut body);
    body.extend(bits);
    [&checksum_for(block, &body).to_le_bytes()[..], &body].concat()
}

impl Filter<'_> {
    /// It takes no more than `room` bytes. `terms` are those of the `covered` lines, which end in `block`.
    pub fn encode(block: &Span, covered: Range<u64>, lines: u32, terms: &[Term], room: u64) -> Vec<u8> {
        let bytes = (terms.len() * MOST_BITS_PER_TERM / 8).clamp(1, room as usize - HEAD_ROOM);
        let best_probes = (8.0 * bytes as f64 / terms.len() as f64 * std::f64::consts::LN_2).round() as usize;
        let probes = best_probes.clamp(1, MOST_PROBES) as u8;
        let mut bits = vec![0; bytes];
        for (byte, mask) in terms.iter().flat_map(|term| bits_of(*term, probes, bytes)) {
            bits[byte] |= mask;
        }
        let [starts_before, ends_before] = [covered.start, covered.end].map(|at| (block.end() - at) as u32);
        assemble(block, &Head { starts_before, ends_before, lines, probes, bytes: bytes as u32 }, &bits)
    }

    /// One that covers nothing. Unlike a slot of zeros, it shows that nothing is damaged.
    pub fn encode_none(block: &Span) -> Vec<u8> {
        assemble(block, &Head::default(), &[])
    }

    /// `None` if the slot is damaged, or is another block's.
    pub fn decode<'a>(block: &Span, slot: &'a [u8]) -> Option<Filter<'a>> {
        let (sum, body) = slot.split_first_chunk()?;
        let (head, rest) = postcard::take_from_bytes::<Head>(body).ok()?;
        let (bits, unused) = rest.split_at_checked(head.bytes as usize)?;
        let computed = checksum_for(block, &body[..body.len() - unused.len()]);
        let is_sound = checksums_match(u32::from_le_bytes(*sum), computed)
            && head.starts_before >= head.ends_before
            && (head.probes == 0 || !bits.is_empty());
        if !is_sound {
            return None;
        }
        let start = block.end().checked_sub(head.starts_before.into())?;
        let covered = start..block.end() - u64::from(head.ends_before);
        Some(Filter { covered, lines: head.lines, probes: head.probes, bits })
    }

    /// Whether it is certain that none of its lines matches.
    pub fn rules_out(&self, sieve: &Sieve) -> bool {
        let may_have = |term: &Term| {
            bits_of(*term, self.probes, self.bits.len()).all(|(byte, mask)| self.bits[byte] & mask != 0)
        };
        !sieve.is_empty() && !sieve.iter().any(|terms| terms.iter().all(may_have))
    }
}
