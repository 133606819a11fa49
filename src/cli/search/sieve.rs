//! Finds the terms that a line must have to match a pattern.
//!
//! A pattern is first made into *shapes*: texts in lower case, with a mark wherever it is not known what a line has.
//! Whatever it matches has one of its shapes, so a term of a shape that touches no such mark is in the line.

use regex_syntax::hir::{Class, Hir, HirKind, Look};

use crate::filter::terms::{self, FOLDING_TO_ASCII, MOST_TERMS, Sieve, is_word_byte};

/// Stands for any text. It is a letter, so that it joins the words on either side, and no shape has it otherwise.
const UNKNOWN: u8 = b'X';
/// Stands for a place that no word goes across.
const BREAK: u8 = b' ';
/// A part of a pattern counts as unknown once its shapes are so large together.
const MOST_BYTES: usize = 256 << 10;

type Shape = Vec<u8>;

pub fn of(pattern: &Hir) -> Sieve {
    let terms_of = |shape: Shape| {
        let mut known = Vec::new();
        terms::for_each_term(&[&[UNKNOWN], &shape[..], &[UNKNOWN]].concat(), |term| {
            if !term.contains(&UNKNOWN) {
                known.push(terms::hash(term));
            }
        });
        known
    };
    let sieve: Sieve = shapes(pattern).into_iter().map(terms_of).collect();
    let is_of_use = !sieve.iter().any(Vec::is_empty) && sieve.iter().flatten().count() <= MOST_TERMS;
    if is_of_use { sieve } else { Sieve::new() }
}

fn unknown() -> Vec<Shape> {
    vec![vec![UNKNOWN]]
}

fn shapes(pattern: &Hir) -> Vec<Shape> {
    match pattern.kind() {
        HirKind::Empty | HirKind::Look(Look::WordAsciiNegate | Look::WordUnicodeNegate) => vec![Shape::new()],
        HirKind::Look(_) => vec![vec![BREAK]],
        HirKind::Literal(literal) => vec![literal.0.to_ascii_lowercase()],
        HirKind::Class(class) => vec![vec![shape_of_class(class)]],
        HirKind::Capture(capture) => shapes(&capture.sub),
        HirKind::Repetition(repetition) if repetition.min == 0 => unknown(),
        HirKind::Repetition(repetition) => {
            // It starts with what is repeated, and ends with it.
            let once = shapes(&repetition.sub);
            join(&join(&once, &unknown()), &once)
        }
        HirKind::Concat(parts) => {
            parts.iter().fold(vec![Shape::new()], |start, part| join(&start, &shapes(part)))
        }
        HirKind::Alternation(choices) => choices.iter().flat_map(shapes).collect(),
    }
}

/// Each of `starts` followed by each of `ends`.
fn join(starts: &[Shape], ends: &[Shape]) -> Vec<Shape> {
    let size = |shapes: &[Shape]| shapes.iter().map(|shape| shape.len() + 1).sum::<usize>();
    if size(starts) * ends.len() + size(ends) * starts.len() > MOST_BYTES {
        return unknown();
    }
    starts.iter().flat_map(|start| ends.iter().map(move |end| [&start[..], end].concat())).collect()
}

fn shape_of_class(class: &Class) -> u8 {
    let ranges: Vec<_> = match class {
        Class::Unicode(class) => class.iter().map(|range| range.start()..=range.end()).collect(),
        Class::Bytes(class) => class.iter().map(|range| range.start().into()..=range.end().into()).collect(),
    };
    let mut word_bytes = (0..128).filter(|byte| is_word_byte(*byte));
    let Some(first) = word_bytes.find(|byte| ranges.iter().any(|range| range.contains(&char::from(*byte))))
    else {
        return BREAK;
    };
    let letter = first.to_ascii_lowercase();
    // A block that has one of those characters has no filter.
    let is_that_letter = |character: char| {
        character.to_ascii_lowercase() == char::from(letter)
            || FOLDING_TO_ASCII.contains(&(character, letter))
    };
    if ranges.into_iter().flatten().all(is_that_letter) { letter } else { UNKNOWN }
}
