//! The targets for what a search reads and is given.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::rng_for;
use crate::cli::{Matcher, PatternArgs};
use crate::entry_log::Span;
use crate::filter::Filter;
use crate::filter::terms::terms_of;
use crate::fs::stream::bulk::Frame;
use crate::ids::LedgerId;
use crate::medium::ignoring_checksums;

/// A filter keeps to its room, has all the terms of its text, and passes only intact and for its own block.
pub fn filter(bytes: &[u8]) {
    let block = Span { offset: 1000, bytes: bytes.len() as u32, ..Span::default() };
    ignoring_checksums(|| {
        if let Some(filter) = Filter::decode(&block, bytes) {
            filter.rules_out(&vec![vec![1]]);
        }
    });
    let Some(terms) = terms_of(bytes) else { return };
    let mut rng = rng_for(bytes);
    let room = rng.u64(32..300);
    let covered = rng.u64(..block.offset)..block.end();
    let mut slot = Filter::encode(&block, covered.clone(), 7, &terms, room);
    assert!(slot.len() as u64 <= room);
    let filter = Filter::decode(&block, &slot).unwrap();
    assert_eq!((&filter.covered, filter.lines), (&covered, 7));
    assert!(!filter.rules_out(&vec![terms]));
    assert!(Filter::decode(&Span { ledger: LedgerId(1), ..block }, &slot).is_none());
    let victim = rng.usize(..slot.len());
    slot[victim] ^= rng.u8(1..);
    assert!(Filter::decode(&block, &slot).is_none());
}

/// Each frame takes some of a reply, and no more than there is.
pub fn frames(mut reply: &[u8]) {
    let mut left = reply.len();
    while let Some((_, bytes)) = Frame::take(&mut reply) {
        assert!(reply.len() + bytes.len() < left);
        left = reply.len();
    }
}

/// The first line is a pattern for the others. It selects the same of them together as alone, and none that its
/// sieve would rule out.
pub fn pattern(bytes: &[u8]) {
    let text = [bytes, b"\n"].concat();
    let (pattern, lines) = text.split_at(memchr::memchr(b'\n', &text).unwrap() + 1);
    let pattern = [OsStr::from_bytes(&pattern[..pattern.len() - 1]).into()];
    let mut rng = rng_for(bytes);
    let [ignore_case, fixed_strings, line_regexp, invert_match] =
        [2, 4, 8, 8].map(|odds| rng.u8(..odds) == 0);
    let args = PatternArgs { ignore_case, fixed_strings, word_regexp: rng.bool(), line_regexp, invert_match };
    let Ok(matcher) = Matcher::new(&pattern, &args) else { return };
    let alone =
        lines.split_inclusive(|byte| *byte == b'\n').filter(|line| matcher.selects(&line[..line.len() - 1]));
    let together: Vec<_> = matcher.select(lines).into_iter().map(|line| &lines[line]).collect();
    assert_eq!(together, alone.collect::<Vec<_>>());
    for terms in together.into_iter().filter_map(terms_of) {
        let has_all = |wanted: &Vec<_>| wanted.iter().all(|term| terms.contains(term));
        assert!(matcher.sieve.is_empty() || matcher.sieve.iter().any(has_all));
    }
}
