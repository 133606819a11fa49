//! grep's patterns, on the `regex` crate.

use std::ffi::OsString;
use std::fmt::Write;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;

use anyhow::{Result, anyhow};
use memchr::{memchr, memrchr};
use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::hir::{self, Class, Hir, HirKind, Look};

use super::{scan, sieve};
use crate::filter::terms::Sieve;
use crate::text::{self, MIB};

/// What the patterns may take once they are compiled.
const LARGEST_PROGRAM: u64 = 64 * MIB;
/// What each thread may take to run them faster.
const LARGEST_CACHE: u64 = 16 * MIB;

#[derive(Default, clap::Args)]
pub struct PatternArgs {
    /// Ignore case
    #[arg(long, short = 'i')]
    pub ignore_case: bool,
    /// Patterns are plain text
    #[arg(long, short = 'F')]
    pub fixed_strings: bool,
    /// Match only whole words. For an id or an address that is much faster
    #[arg(long, short = 'w')]
    pub word_regexp: bool,
    /// Match only whole lines
    #[arg(long, short = 'x')]
    pub line_regexp: bool,
    /// Select the lines that do not match
    #[arg(long, short = 'v')]
    pub invert_match: bool,
}

pub struct Matcher {
    /// It matches no newline, so it can search many lines at once.
    regex: Regex,
    /// With `-w`.
    words: Option<Words>,
    is_inverted: bool,
    pub sieve: Sieve,
}

/// What may follow a word: the line's end, a character that is no letter or digit, or bytes that are not UTF-8.
const AFTER_A_WORD: &str = r"(?x: $ | [^\p{Alphabetic}\p{N}_] | (?-u:
    [\x80-\xC1\xF5-\xFF] | (?: [\xC2-\xDF] | [\xE0-\xEF][\x80-\xBF]? | [\xF0-\xF4][\x80-\xBF]{0,2} ) (?: $ | [^\x80-\xBF] )
))";

/// Finds whole words in any script: `José`, where the boundaries of ASCII let `Jos` match first. It is slow, so it is
/// only for the lines in which those have failed.
struct Words {
    pattern: String,
    regex: OnceLock<Option<Regex>>,
}

impl Words {
    fn find(&self, line: &[u8], mut from: usize) -> Option<Range<usize>> {
        let build = || compile(&format!("({}){AFTER_A_WORD}", self.pattern)).ok();
        let regex = self.regex.get_or_init(build).as_ref()?;
        while from <= line.len() {
            let found = regex.captures_at(line, from)?.get(1)?.range();
            if stands_alone(line, &found) {
                return Some(found);
            }
            from = found.start + 1;
        }
        None
    }
}

fn compile(pattern: &str) -> Result<Regex> {
    RegexBuilder::new(pattern)
        .size_limit(LARGEST_PROGRAM as usize)
        .dfa_size_limit(LARGEST_CACHE as usize)
        .build()
        .map_err(|error| anyhow!("{error} Use a smaller pattern, or fewer."))
}

impl Matcher {
    /// As in grep, each line of a pattern is a pattern.
    pub fn new(patterns: &[OsString], args: &PatternArgs) -> Result<Matcher> {
        let patterns = patterns.iter().flat_map(|pattern| pattern.as_bytes().split(|byte| *byte == b'\n'));
        let mut patterns: Vec<_> = patterns.collect();
        // Of two that match at one place, grep shows the longer match, and this crate that of the first. For plain
        // texts, that is the same once the longest come first.
        patterns.sort_by_key(|pattern| std::cmp::Reverse(pattern.len()));
        let any = Hir::alternation(
            patterns.into_iter().map(|pattern| parse(pattern, args)).collect::<Result<_>>()?,
        );
        let between = |start, any, end| Hir::concat(vec![Hir::look(start), any, Hir::look(end)]);
        let whole = if args.line_regexp {
            between(Look::StartLF, any, Look::EndLF)
        } else if args.word_regexp {
            // The boundaries of Unicode would keep the fast engines from any text that is not ASCII.
            between(Look::WordStartHalfAscii, any, Look::WordEndHalfAscii)
        } else {
            any
        };
        let pattern = whole.to_string();
        Ok(Matcher {
            regex: compile(&pattern)?,
            words: args.word_regexp.then(|| Words { pattern, regex: OnceLock::new() }),
            is_inverted: args.invert_match,
            sieve: if args.invert_match { Sieve::new() } else { sieve::of(&whole) },
        })
    }

    /// `line` has no newline.
    pub fn selects(&self, line: &[u8]) -> bool {
        self.is_match(line) != self.is_inverted
    }

    /// The lines that it selects, of `lines` that each end with a newline.
    pub fn select(&self, lines: &[u8]) -> Vec<Range<usize>> {
        let matching = self.matching(lines);
        if !self.is_inverted {
            return matching;
        }
        let mut matching = matching.into_iter().peekable();
        scan::split(lines).filter(|line| matching.next_if_eq(line).is_none()).collect()
    }

    fn matching(&self, lines: &[u8]) -> Vec<Range<usize>> {
        // After the last newline there is no empty line.
        let text = &lines[..lines.len().saturating_sub(1)];
        let mut matching = Vec::new();
        let mut from = 0;
        while from < lines.len()
            && let Some(at) = self.regex.shortest_match_at(text, from)
        {
            let start = memrchr(b'\n', &text[..at]).map_or(0, |newline| newline + 1);
            let end = memchr(b'\n', &text[at..]).map_or(text.len(), |len| at + len);
            if self.words.is_none() || self.is_match(&text[start..end]) {
                matching.push(start..end + 1);
            }
            from = end + 1;
        }
        matching
    }

    fn is_match(&self, line: &[u8]) -> bool {
        if self.words.is_some() { self.find(line, 0).is_some() } else { self.regex.is_match(line) }
    }

    /// The matches in a line that are not empty.
    pub fn matches<'a>(&'a self, line: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
        let next = |last: &Range<usize>| self.find(line, last.end.max(last.start + 1));
        std::iter::successors(self.find(line, 0), next).filter(|found| !found.is_empty())
    }

    fn find(&self, line: &[u8], from: usize) -> Option<Range<usize>> {
        if from > line.len() {
            return None;
        }
        let found = self.regex.find_at(line, from)?.range();
        match &self.words {
            Some(words) if !stands_alone(line, &found) => words.find(line, found.start),
            _ => Some(found),
        }
    }
}

/// Whether no letter or digit of any script is next to it. An empty match within a character has that next to it.
fn stands_alone(line: &[u8], found: &Range<usize>) -> bool {
    const LONGEST_CHARACTER: usize = 4;
    let start = found.start.saturating_sub(LONGEST_CHARACTER);
    let near = &line[start..line.len().min(found.end + LONGEST_CHARACTER)];
    let mut at = start;
    for chunk in near.utf8_chunks() {
        for (offset, character) in chunk.valid().char_indices() {
            let bytes = at + offset..at + offset + character.len_utf8();
            let is_before = bytes.start < found.start && bytes.end >= found.start;
            let is_after = bytes.start <= found.end && bytes.end > found.end;
            let is_split = is_before && is_after;
            if is_split || (is_before || is_after) && character.is_alphanumeric() {
                return false;
            }
        }
        at += chunk.valid().len() + chunk.invalid().len();
    }
    true
}

fn parse(pattern: &[u8], args: &PatternArgs) -> Result<Hir> {
    let mut source = String::new();
    for chunk in pattern.utf8_chunks() {
        source += &if args.fixed_strings { regex::escape(chunk.valid()) } else { chunk.valid().into() };
        for byte in chunk.invalid() {
            write!(source, r"(?-u:\x{byte:02x})")?;
        }
    }
    let mut parser =
        regex_syntax::ParserBuilder::new().utf8(false).case_insensitive(args.ignore_case).build();
    let parsed = parser.parse(&source).map_err(|error| {
        let cause = match error {
            regex_syntax::Error::Parse(error) => error.kind().to_string(),
            regex_syntax::Error::Translate(error) => error.kind().to_string(),
            other => other.to_string(),
        };
        anyhow!(
            "cannot use the pattern '{}': {cause}; to search for it as it is, use -F",
            text::printable(pattern)
        )
    });
    Ok(within_a_line(parsed?))
}

/// The same pattern, for a text of many lines: it matches no newline, and its anchors are those of a line.
fn within_a_line(pattern: Hir) -> Hir {
    match pattern.into_kind() {
        HirKind::Empty => Hir::empty(),
        HirKind::Literal(literal) if literal.0.contains(&b'\n') => Hir::fail(),
        HirKind::Literal(literal) => Hir::literal(literal.0),
        HirKind::Class(Class::Unicode(mut class)) => {
            class.difference(&hir::ClassUnicode::new([hir::ClassUnicodeRange::new('\n', '\n')]));
            Hir::class(Class::Unicode(class))
        }
        HirKind::Class(Class::Bytes(mut class)) => {
            class.difference(&hir::ClassBytes::new([hir::ClassBytesRange::new(b'\n', b'\n')]));
            Hir::class(Class::Bytes(class))
        }
        HirKind::Look(Look::Start) => Hir::look(Look::StartLF),
        HirKind::Look(Look::End) => Hir::look(Look::EndLF),
        HirKind::Look(look) => Hir::look(look),
        HirKind::Repetition(repetition) => {
            // A group keeps one repetition of another from being read back as a lazy one.
            let sub = hir::Capture { index: 1, name: None, sub: Box::new(within_a_line(*repetition.sub)) };
            Hir::repetition(hir::Repetition { sub: Box::new(Hir::capture(sub)), ..repetition })
        }
        HirKind::Capture(capture) => within_a_line(*capture.sub),
        HirKind::Concat(parts) => Hir::concat(parts.into_iter().map(within_a_line).collect()),
        HirKind::Alternation(choices) => Hir::alternation(choices.into_iter().map(within_a_line).collect()),
    }
}
