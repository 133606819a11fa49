//! What a filter knows of a text: its *terms*. This is on-disk format.
//!
//! A word is a longest run of ASCII letters, digits and `_`. A term is a word that is long enough to be rare,
//! or four short numbers with dots between them, as in an address. Case is ignored.

use std::ops::Range;

use siphasher::sip::SipHasher13;

const SHORTEST_WORD: usize = 5;
/// Shorter numbers are sizes and durations, and would fill a filter.
const SHORTEST_NUMBER: usize = 6;
const ADDRESS_PARTS: usize = 4;
const LONGEST_ADDRESS_PART: usize = 3;

/// The only characters beyond ASCII that equal one within it, if case is ignored.
pub const FOLDING_TO_ASCII: [(char, u8); 2] = [('\u{17f}', b's'), ('\u{212a}', b'k')];

/// A term's hash.
pub type Term = u64;

/// A line can match only if it has all the terms of one of these. With none, any line can.
pub type Sieve = Vec<Vec<Term>>;

/// A larger sieve would not fit in a request, and is not used.
pub const MOST_TERMS: usize = 1024;

pub fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// `term` is in lower case.
pub fn hash(term: &[u8]) -> Term {
    SipHasher13::new().hash(term)
}

pub fn for_each_term(text: &[u8], mut visit: impl FnMut(&[u8])) {
    // Where the latest short numbers start, and how many of them have come in a row with a dot between.
    let mut starts = [0; ADDRESS_PARTS];
    let mut in_a_row = 0;
    let mut last_end = 0;
    for place in words(text) {
        let word = &text[place.clone()];
        let is_number = word.iter().all(u8::is_ascii_digit);
        if word.len() >= if is_number { SHORTEST_NUMBER } else { SHORTEST_WORD } {
            visit(word);
        }
        if !is_number || word.len() > LONGEST_ADDRESS_PART {
            in_a_row = 0;
            continue;
        }
        in_a_row = if text[last_end..place.start] == *b"." { in_a_row + 1 } else { 1 };
        last_end = place.end;
        starts.rotate_left(1);
        starts[ADDRESS_PARTS - 1] = place.start;
        if in_a_row >= ADDRESS_PARTS {
            visit(&text[starts[0]..place.end]);
        }
    }
}

fn words(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + text[end..].iter().position(|byte| is_word_byte(*byte))?;
        end = start + text[start..].iter().take_while(|byte| is_word_byte(**byte)).count();
        Some(start..end)
    })
}

/// The distinct terms of a text. `None` if it has a character that a search could take for an ASCII letter.
pub fn terms_of(text: &[u8]) -> Option<Vec<Term>> {
    let has =
        |(character, _): &(char, u8)| memchr::memmem::find(text, character.to_string().as_bytes()).is_some();
    if FOLDING_TO_ASCII.iter().any(has) {
        return None;
    }
    let mut terms = rustc_hash::FxHashSet::default();
    let text = text.to_ascii_lowercase();
    for_each_term(&text, |term| {
        terms.insert(hash(term));
    });
    Some(terms.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_terms_and_their_hashes_are_those_that_stores_have() {
        let mut terms = Vec::new();
        let text = b"GET /a_b_c 12345 123456 1.2.3.4.5 1.2.3 4 1.2..3.4 caf\xc3\xa9s x1.2.3.4 error";
        for_each_term(text, |term| terms.push(String::from_utf8_lossy(term).into_owned()));
        assert_eq!(terms, ["a_b_c", "123456", "1.2.3.4", "2.3.4.5", "error"]);
        assert_eq!(terms_of(b"ERROR Error"), Some(vec![2_880_487_344_141_564]));
    }
}
