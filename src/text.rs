//! Names, sizes, durations and ratios as they appear in messages and reports.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;

/// Renders a name as one word that cannot forge a row or drive a terminal. Spaces, quotes,
/// backslashes, whatever is not printable and bytes that are not UTF-8 become `\xNN`, which
/// `printf %b` turns back.
pub fn escape(name: &[u8]) -> String {
    escape_where(name, |c| c.is_whitespace() || c.escape_debug().len() > 1)
}

/// As [`escape`], for a string of JSON, in which spaces and quotes do no harm.
pub fn escape_for_json(name: &[u8]) -> String {
    escape_where(name, |c| {
        if c.is_ascii() { c.is_ascii_control() || c == '\\' } else { c.escape_debug().len() > 1 }
    })
}

/// Renders a line of text for a terminal. Control characters other than tabs, and bytes that are not UTF-8, become
/// `\xNN`.
pub fn printable(line: &[u8]) -> String {
    escape_where(line, |c| c.is_control() && c != '\t')
}

fn escape_where(bytes: &[u8], must_escape: impl Fn(char) -> bool) -> String {
    fn push_hex(text: &mut String, bytes: &[u8]) {
        for byte in bytes {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if must_escape(c) {
                push_hex(&mut text, c.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                text.push(c);
            }
        }
        push_hex(&mut text, chunk.invalid());
    }
    text
}

/// The inverse of [`escape`]. What is not a whole `\xNN` stands for itself.
pub fn unescape(mut text: &[u8]) -> Vec<u8> {
    let mut name = Vec::new();
    while let Some((first, rest)) = text.split_first() {
        if let [b'\\', b'x', high, low, after @ ..] = text
            && let Ok(byte) = hex::decode([*high, *low])
        {
            name.extend(byte);
            text = after;
        } else {
            name.push(*first);
            text = rest;
        }
    }
    name
}

pub fn path(path: &Path) -> String {
    escape(path.as_os_str().as_bytes())
}

/// Makes one word for bash of a name that [`escape`] has rendered.
pub fn shell_word(escaped: &str) -> String {
    let is_plain = escaped.chars().all(|c| c.is_alphanumeric() || "/._-+".contains(c));
    if is_plain { escaped.into() } else { format!("$'{escaped}'") }
}

pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

/// To the nearest whole number of the largest unit that gives two or more.
pub fn duration(span: Duration) -> String {
    let seconds = span.as_secs();
    let units = [(365 * 86_400, "years"), (86_400, "days"), (3600, "hours"), (60, "minutes"), (1, "seconds")];
    match units.into_iter().find(|(unit, _)| seconds >= 2 * unit) {
        Some((unit, word)) => format!("{} {word}", seconds.saturating_add(unit / 2) / unit),
        None => "1 second".into(),
    }
}

pub fn percent(ratio: f64) -> String {
    format!("{:.1}%", ratio * 100.0)
}

/// Names the first of `count` things, as in `a.gz and 2 more`.
pub fn first_of(first: &str, count: usize) -> String {
    if count > 1 { format!("{first} and {} more", count - 1) } else { first.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_printable_word() {
        assert_eq!(escape("café/日志.log".as_bytes()), "café/日志.log");
        assert_eq!(escape(b"a b\n\x1b[2J\\\"\xff"), r"a\x20b\x0a\x1b[2J\x5c\x22\xff");
        assert_eq!(shell_word(&escape(b"/m/a'; rm $x")), r"$'/m/a\x27;\x20rm\x20$x'");
        assert_eq!(unescape(escape(b"a b\\x41\xff").as_bytes()), b"a b\\x41\xff");
        assert_eq!(escape("\u{202e}\u{9b}".as_bytes()), r"\xe2\x80\xae\xc2\x9b");
    }
}
