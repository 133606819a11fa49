//! Times as people type them, or paste them from `date` and from logs.
//!
//! jiff and humantime read the forms. GNU date's grammar would not do: it guesses at `10` and at
//! `01/02/2026`, and has `yesterday` begin 24 hours ago.

mod calendar;
#[cfg(test)]
mod tests;
mod zone;

use std::sync::LazyLock;

use anyhow::ensure;
use jiff::{SignedDuration, Timestamp, ZonedDateTime};

use crate::config::{BadDuration, parse_duration};
use crate::ids::Time;

/// All the times on one command line are relative to the same instant.
static NOW: LazyLock<ZonedDateTime> = LazyLock::new(ZonedDateTime::now);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadTime {
    #[error("write 10:15, \"2026-12-25 10:15\", 2026-12-25T10:15:00Z, \"15m ago\", yesterday or now")]
    Malformed,
    #[error("it {}", BadDuration::MinutesOrMonths)]
    MinutesOrMonths,
    #[error("a number alone could be anything; write 10:00, \"10m ago\", or @ before seconds since 1970")]
    BareNumber,
    #[error("some write the day first and some the month, so neither is read; write the date as 2026-12-25")]
    DayOrMonthFirst,
    #[error(
        "{0:?} is not the local zone's name at that time; write an offset such as +01:00, or Europe/Berlin"
    )]
    UnknownZone(String),
}

/// Why a time that could be read may not be the one that was meant.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Caveat {
    #[error("is in an hour that the clocks skipped, so it is taken as {}", show(.0))]
    Skipped(ZonedDateTime),
    #[error("came twice, as the clocks went back, and is taken as {}; for the second, write \"{}\"", show(.first), show(.second))]
    Repeated { first: ZonedDateTime, second: ZonedDateTime },
    #[error(
        "is taken as UTC, since TZ={0:?} is no time zone known here; set it to a name such as Europe/Berlin"
    )]
    UnknownLocalZone(String),
    #[error("is taken as a time and its offset from UTC; for a span, use --since and --until")]
    LikeASpan,
}

fn show(time: &ZonedDateTime) -> String {
    time.strftime("%F %T%.f %:z").to_string()
}

fn in_local_zone(time: Time) -> ZonedDateTime {
    let timestamp = Timestamp::from_nanosecond(time.0.into()).expect("jiff's range is wider than a Time's");
    timestamp.to_zoned_datetime(NOW.time_zone().clone())
}

fn show_local(time: Time) -> String {
    show(&in_local_zone(time))
}

/// In the local zone, as `--since` reads it back.
pub fn show_to_the_second(time: Time) -> String {
    in_local_zone(time).strftime("%F %T").to_string()
}

/// The seconds since 1970 by the local clock, as if that were in UTC.
pub fn local_seconds(time: Time) -> i64 {
    let local = in_local_zone(time);
    local.timestamp().as_second() + i64::from(local.offset().seconds())
}

/// Reads an argument for clap, and prints the warning if there is one.
pub fn argument(text: &str) -> Result<Time, BadTime> {
    let (time, caveat) = parse(text)?;
    if let Some(caveat) = caveat {
        super::warn(format!("{text:?} {caveat}"));
    }
    Ok(time)
}

/// For `--since` and `--until`. A follower may wait for a start that is yet to come.
pub fn check_window(since: Option<Time>, until: Option<Time>, follows: bool) -> anyhow::Result<()> {
    if let (Some(since), Some(until)) = (since, until) {
        check_span(since, until)?;
    }
    if let Some(since) = since.filter(|_| !follows) {
        warn_if_future("--since", since);
    }
    Ok(())
}

/// Refuses a span that ends before it starts.
fn check_span(since: Time, until: Time) -> anyhow::Result<()> {
    ensure!(
        since <= until,
        "--since ({}) is after --until ({}); across midnight, name the day too, as in 'yesterday 23:00'",
        show_local(since),
        show_local(until)
    );
    Ok(())
}

/// Warns of a start that no entry can have reached, such as `23:00` typed after midnight.
pub fn warn_if_future(flag: &str, time: Time) {
    if time > Time::now() {
        super::warn(format!("{flag} ({}) is in the future; a time with no day is today's", show_local(time)));
    }
}

pub fn parse(text: &str) -> Result<(Time, Option<Caveat>), BadTime> {
    let (time, caveat) = parse_at(text, &NOW)?;
    Ok((Time(time.as_nanosecond().clamp(i64::MIN.into(), i64::MAX.into()) as i64), caveat))
}

fn parse_at(text: &str, now: &ZonedDateTime) -> Result<(Timestamp, Option<Caveat>), BadTime> {
    let text = text.trim();
    // Many logs have their times in brackets.
    let text = text.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(text);
    if text.eq_ignore_ascii_case("now") {
        return Ok((now.timestamp(), None));
    }
    let is_number = |text: &str| text.parse::<f64>().is_ok();
    if let Some(seconds) = text.strip_prefix('@')
        && is_number(seconds)
    {
        return Ok((since_1970(seconds).ok_or(BadTime::Malformed)?, None));
    }
    if is_number(text) {
        return Err(BadTime::BareNumber);
    }
    match relative(text, now.timestamp()) {
        Err(BadTime::Malformed) => calendar::parse(text, now),
        outcome => Ok((outcome?, None)),
    }
}

fn since_1970(seconds: &str) -> Option<Timestamp> {
    // A float would lose digits, and jiff reads a fraction exactly only in a length of time.
    let length: SignedDuration = format!("{seconds}s").parse().ok()?;
    Timestamp::from_duration(length).ok()
}

/// A length of time leads into the past, unless it has a `+`.
fn relative(text: &str, now: Timestamp) -> Result<Timestamp, BadTime> {
    let length = |text| {
        parse_duration(str::trim(text)).map_err(|error| match error {
            BadDuration::MinutesOrMonths => BadTime::MinutesOrMonths,
            BadDuration::Malformed => BadTime::Malformed,
        })
    };
    let time = if let Some(ahead) = text.strip_prefix('+') {
        now.checked_add(length(ahead)?)
    } else if let Some(back) = text.strip_prefix('-') {
        now.checked_sub(length(back)?)
    } else if text.to_ascii_lowercase().ends_with("ago") {
        now.checked_sub(length(&text[..text.len() - "ago".len()])?)
    } else {
        now.checked_sub(length(text)?)
    };
    time.map_err(|_| BadTime::Malformed)
}
