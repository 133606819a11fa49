//! Tells from its name that a file is what a rotation has left of another.

use crate::fs::roll::without_compression;

/// A number within a name, as in `node-1.log`, more often tells logs apart than parts. A date has this many digits.
const DIGITS_OF_A_DATE: usize = 8;

/// The name that a file had, if `name` is what logrotate or its kind would make of that.
pub fn origin(name: &[u8]) -> Option<Vec<u8>> {
    let name = without_compression(name);
    if let Some((origin, _)) = split_off_stamp(name) {
        return Some(origin.to_vec());
    }
    if let Some(origin) = name.strip_suffix(b".old") {
        return Some(origin.to_vec());
    }
    let (stem, extension) = name.split_at(name.iter().rposition(|byte| *byte == b'.')?);
    let (stem, stamp) = split_off_stamp(stem)?;
    (stamp.iter().filter(|byte| byte.is_ascii_digit()).count() >= DIGITS_OF_A_DATE)
        .then(|| [stem, extension].concat())
}

/// A stamp is a separator and a digit, and then digits and separators to the end.
fn split_off_stamp(name: &[u8]) -> Option<(&[u8], &[u8])> {
    let is_of_stamp = |byte: &u8| byte.is_ascii_digit() || b".-_:T".contains(byte);
    let earliest = name.iter().rposition(|byte| !is_of_stamp(byte)).map_or(1, |last| last + 1);
    let start =
        (earliest..name.len()).find(|at| matches!(name[*at..], [b'.' | b'-' | b'_', b'0'..=b'9', ..]))?;
    Some(name.split_at(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_of_the_usual_rotators_lead_back_to_the_log() {
        for (name, expected) in [
            ("syslog.1", "syslog"),
            ("access.log.14.gz", "access.log"),
            ("messages-20261226.zst", "messages"),
            ("0.log.20261226-101500.gz", "0.log"),
            ("app.log.2026-12-26_10", "app.log"),
            ("app-2026-12-26T10-15-00.000.log", "app.log"),
            ("Xorg.0.log.old", "Xorg.0.log"),
            ("php7.4-fpm.log.2", "php7.4-fpm.log"),
        ] {
            assert_eq!(origin(name.as_bytes()), Some(expected.into()), "{name}");
        }
        for name in
            ["wtmp", "0.log", "Xorg.0.log", "node-1.log", "app.log.gz", "0.log.20261226-101500.tmp", ".1", ""]
        {
            assert_eq!(origin(name.as_bytes()), None, "{name}");
        }
    }
}
