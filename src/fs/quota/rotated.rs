//! Tells from its name that a file is what a rotation has left of another.
//!
//! A wrong yes lets a ring delete someone's file. So a number counts only after a dot at the end, as `node-1.log`
//! and `db_2` more often tell logs apart than parts, and a date counts only if there is such a day.

use jiff::civil::Date;

use crate::fs::roll::without_compression;

const DIGITS_OF_A_COUNT: usize = 3;
/// Of the seconds since 1970, as logrotate's `dateformat -%s` has them.
const DIGITS_OF_AN_EPOCH: usize = 10;

/// The name that a file had, if `name` is what logrotate or its kind would make of that.
pub fn origin(name: &[u8]) -> Option<Vec<u8>> {
    let name = without_compression(name);
    if let Some(origin) = without_date(name) {
        return Some(origin.to_vec());
    }
    let (stem, extension) = name.split_at(name.iter().rposition(|byte| *byte == b'.').filter(|at| *at > 0)?);
    if extension == b".old" || is_number(&extension[1..]) && extension[1..].len() <= DIGITS_OF_A_COUNT {
        return Some(stem.to_vec());
    }
    let is_being_made = extension == b".tmp";
    without_date(stem).filter(|_| !is_being_made).map(|stem| [stem, extension].concat())
}

/// What comes before a separator and a date. The date may go on with a time and a counter.
fn without_date(name: &[u8]) -> Option<&[u8]> {
    let is_of_stamp = |byte: &u8| byte.is_ascii_digit() || b".-_:T".contains(byte);
    let earliest = name.iter().rposition(|byte| !is_of_stamp(byte)).map_or(1, |last| last + 1);
    let start =
        (earliest..name.len()).find(|at| b".-_".contains(&name[*at]) && starts_with_date(&name[at + 1..]))?;
    Some(&name[..start])
}

fn starts_with_date(text: &[u8]) -> bool {
    let is_day =
        |(form, len): (&str, usize)| text.get(..len).is_some_and(|day| Date::strptime(form, day).is_ok());
    let is_epoch = text.len() == DIGITS_OF_AN_EPOCH && text.starts_with(b"1") && is_number(text);
    is_epoch
        || matches!(text, [b'1', b'9', ..] | [b'2', b'0', ..])
            && [("%Y%m%d", 8), ("%Y-%m-%d", 10)].into_iter().any(is_day)
}

fn is_number(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(u8::is_ascii_digit)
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
            ("messages-1798280100", "messages"),
            ("0.log.20261226-101500.gz", "0.log"),
            ("10.0.0.5.20261226-101500-000", "10.0.0.5"),
            ("app.log.2026-12-26_10", "app.log"),
            ("app-2026-12-26T10-15-00.000.log", "app.log"),
            ("no-clock.19700101-000009-000", "no-clock"),
            ("Xorg.0.log.old", "Xorg.0.log"),
            ("php7.4-fpm.log.2", "php7.4-fpm.log"),
        ] {
            assert_eq!(origin(name.as_bytes()), Some(expected.into()), "{name}");
        }
        let others = [
            "wtmp",
            "0.log",
            "Xorg.0.log",
            "node-1.log",
            "db-2",
            "node_1",
            "app.log.gz",
            "app-20481234.log",
            "trace.4711",
            "0.log.20261226-101500.tmp",
            ".1",
            "",
        ];
        for name in others {
            assert_eq!(origin(name.as_bytes()), None, "{name}");
        }
    }
}
