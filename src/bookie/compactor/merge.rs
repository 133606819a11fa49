//! Joins small neighbouring blocks of a ledger, which compress better together.

use crate::entry_log::{BLOCK_SIZE, Span};

/// Whether `next` follows `block`, and is small enough that adding it to that pays.
pub fn is_worth_merging(block: &Span, next: &Span) -> bool {
    u64::from(next.bytes) < BLOCK_SIZE / 4 && block.can_take(next)
}

/// How many of `spans`, from the first on, become one block.
pub fn run_length(mut spans: impl Iterator<Item = Span>) -> usize {
    let Some(mut merged) = spans.next() else { return 0 };
    let mut length = 1;
    for next in spans {
        if !is_worth_merging(&merged, &next) {
            break;
        }
        merged.bytes += next.bytes;
        merged.entries += next.entries;
        length += 1;
    }
    length
}
