//! Times as people type them.

use jiff::tz::TimeZone;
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
    let (today, lower) = (now.with_time_zone(zone.clone()).date(), text.to_lowercase());
    let (day, clock) = match lower.split_at_checked(lower.find(' ').unwrap_or(lower.len()))? {
        ("today", clock) => (today, clock),
        ("yesterday", clock) => (today.yesterday().ok()?, clock),
        _ if text.contains('-') => (text.get(..10)?.parse().ok()?, lower.get(10..)?.trim_start_matches('t')),
        _ => (today, text),
    };
    let clock = match clock.trim() {
        "" if !text.is_empty() => civil::Time::midnight(),
        // Digits alone, and a zone that was not understood, are not to be guessed at.
        clock if !clock.contains(':') || clock.contains(|c: char| !"0123456789:.,".contains(c)) => {
            return None;
        }
        clock if clock.find(':') == Some(1) => format!("0{clock}").parse().ok()?,
        clock => clock.parse().ok()?,
    };
    Some(day.to_datetime(clock).to_zoned_datetime(zone).ok()?.timestamp())
}

/// A zone at the end: `Z`, an offset after a time of day, or a name such as `UTC` or `Europe/Berlin`.
fn split_zone(text: &str) -> Option<(&str, TimeZone)> {
    if let Some((rest, name)) = text.rsplit_once(' ')
        && let Some(zone) =
            TimeZone::get(name).ok().or(name.eq_ignore_ascii_case("utc").then_some(TimeZone::UTC))
    {
        return Some((rest, zone));
    }
    let clock = text.find(':')?;
    let (rest, offset) = text.split_at(clock + text[clock..].find(['+', '-', 'Z', 'z'])?);
    let midnight: Timestamp = format!("1970-01-01T00:00:00{offset}").parse().ok()?;
    Some((
        rest.trim_end(),
        TimeZone::fixed(jiff::tz::Offset::from_seconds(-midnight.as_second() as i32).ok()?),
    ))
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
