//! Times as people type them.

use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, ZonedDateTime, civil};

use crate::ids::Time;

pub fn parse(text: &str) -> Result<Time, String> {
    let forms = "write 10:15, \"2026-12-25 10:15\", 2026-12-25T10:15:00Z, \"15m ago\", yesterday or now";
    let time = parse_at(text.trim(), &ZonedDateTime::now()).ok_or(forms)?;
    Ok(Time(time.as_nanosecond().clamp(i64::MIN.into(), i64::MAX.into()) as i64))
}

fn parse_at(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let lower = text.to_lowercase();
    if let Some(span) = lower.strip_suffix("ago") {
        return now.timestamp().checked_sub(humantime::parse_duration(span.trim()).ok()?).ok();
    }
    if let Some(seconds) = text.strip_prefix('@') {
        return Timestamp::from_second(seconds.parse().ok()?).ok();
    }
    if lower == "now" {
        return Some(now.timestamp());
    }
    let (text, zone) = split_zone(text).unwrap_or((text, now.time_zone().clone()));
    if text.is_empty() {
        return None;
    }
    let today = now.with_time_zone(zone.clone()).date();
    let text = text.to_lowercase();
    let (day, clock) = split_day(&text, today)?;
    let local = day.to_datetime(parse_clock(clock.trim())?);
    Some(local.to_zoned_datetime(zone).ok()?.timestamp())
}

/// The day that `text` starts with, or else today, and the rest of the text.
fn split_day(text: &str, today: civil::Date) -> Option<(civil::Date, &str)> {
    let (first_word, rest) = text.split_once(' ').unwrap_or((text, ""));
    match first_word {
        "today" => Some((today, rest)),
        "yesterday" => Some((today.yesterday().ok()?, rest)),
        _ if text.contains('-') => {
            let (date, rest) = text.split_at_checked("2026-12-25".len())?;
            Some((date.parse().ok()?, rest.trim_start_matches('t')))
        }
        _ => Some((today, text)),
    }
}

/// A time of day. An empty text is midnight.
fn parse_clock(clock: &str) -> Option<civil::Time> {
    if clock.is_empty() {
        return Some(civil::Time::midnight());
    }
    // Digits alone, and a zone that was not understood, are not to be guessed at.
    let (hour, rest) = clock.split_once(':')?;
    if clock.contains(|c: char| !"0123456789:.,".contains(c)) || hour.is_empty() {
        return None;
    }
    format!("{hour:0>2}:{rest}").parse().ok()
}

/// A zone at the end: `Z`, an offset after a time of day, or a name such as `UTC` or `Europe/Berlin`.
fn split_zone(text: &str) -> Option<(&str, TimeZone)> {
    if let Some((rest, name)) = text.rsplit_once(' ') {
        if let Ok(zone) = TimeZone::get(name) {
            return Some((rest, zone));
        }
        // The host may have no database of zones.
        if name.eq_ignore_ascii_case("utc") {
            return Some((rest, TimeZone::UTC));
        }
    }
    // The search starts in the time of day, since a date has hyphens too.
    let first_colon = text.find(':')?;
    let offset_start = first_colon + text[first_colon..].find(['+', '-', 'Z', 'z'])?;
    let (rest, offset) = text.split_at(offset_start);
    // jiff parses an offset only as part of a timestamp.
    let epoch_there: Timestamp = format!("1970-01-01T00:00:00{offset}").parse().ok()?;
    let offset = Offset::from_seconds(-epoch_there.as_second() as i32).ok()?;
    Some((rest.trim_end(), TimeZone::fixed(offset)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_local_unless_a_zone_is_given() {
        let now = "2026-12-25T11:00:00Z"
            .parse::<Timestamp>()
            .unwrap()
            .to_zoned_datetime(TimeZone::fixed(jiff::tz::offset(2)));
        for (typed, expected) in [
            ("10:15", "2026-12-25T08:15:00Z"),
            ("9:05:30", "2026-12-25T07:05:30Z"),
            ("10:15 UTC", "2026-12-25T10:15:00Z"),
            ("2026-12-24", "2026-12-23T22:00:00Z"),
            ("2026-12-24 10:15", "2026-12-24T08:15:00Z"),
            ("2026-12-24T10:15:00.25Z", "2026-12-24T10:15:00.25Z"),
            ("2026-12-24 10:15 -05:00", "2026-12-24T15:15:00Z"),
            ("15m ago", "2026-12-25T10:45:00Z"),
            ("2 hours ago", "2026-12-25T09:00:00Z"),
            ("Yesterday", "2026-12-23T22:00:00Z"),
            ("yesterday 23:30", "2026-12-24T21:30:00Z"),
            ("@86400", "1970-01-02T00:00:00Z"),
        ] {
            assert_eq!(parse_at(typed, &now), Some(expected.parse().unwrap()), "{typed}");
        }
        for typed in ["", "10", "25:00", "01/02/2026", "10:15 Mars", "10:15 pm", "soon"] {
            assert_eq!(parse_at(typed, &now), None, "{typed}");
        }
    }
}
