//! A day, a time of day, or both, in the layouts that people, `date` and logs use.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::{Timestamp, ZonedDateTime};

use super::zone::Zone;
use super::{BadTime, Caveat};

/// Each is followed by a time of day, or by nothing. A weekday in front is dropped beforehand.
const DAYS: &[&str] = &[
    "%Y-%m-%d", "%Y/%m/%d", "%d/%b/%Y", "%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%b %d",
    "%B %d", "%d %b", "%d %B",
];
const CLOCKS: &[&str] = &["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p", "%I %p"];

pub fn parse(text: &str, now: &ZonedDateTime) -> Result<(Timestamp, Option<Caveat>), BadTime> {
    let mut words: Vec<_> = text.split_whitespace().map(|word| word.trim_end_matches(',')).collect();
    if words.len() > 2 && ["%a", "%A"].iter().any(|form| BrokenDownTime::parse(form, words[0]).is_ok()) {
        words.remove(0);
    }
    // `date` prints the year last, after the time of day and the zone.
    if let [_, _, clock, .., year] = words[..]
        && clock.contains(':')
        && is_year(year)
    {
        words[2..].rotate_right(1);
    }
    let text = words.join(" ");
    if let Some(local) = date_and_time(&text, now.datetime()) {
        return Zone::Local.resolve(local, now);
    }
    if has_year_after_two_numbers(&text) {
        return Err(BadTime::DayOrMonthFirst);
    }
    let is_like_a_span =
        text.split_once('-').is_some_and(|(from, to)| clock(from).is_some_and(|from| Some(from) < clock(to)));
    let (text, zone) = Zone::split_off(&text).ok_or(BadTime::Malformed)?;
    let local = date_and_time(text, zone.wall_clock(now)).ok_or(BadTime::Malformed)?;
    let (time, caveat) = zone.resolve(local, now)?;
    Ok((time, caveat.or(is_like_a_span.then_some(Caveat::LikeASpan))))
}

fn is_year(word: &str) -> bool {
    word.len() == 4 && word.bytes().all(|byte| byte.is_ascii_digit())
}

fn has_year_after_two_numbers(text: &str) -> bool {
    ["%d/%d/%Y", "%d.%d.%Y", "%d-%d-%Y"].iter().any(|form| BrokenDownTime::parse_prefix(form, text).is_ok())
        && !text.get(..4).is_some_and(is_year)
}

fn date_and_time(text: &str, now: DateTime) -> Option<DateTime> {
    let today = now.date();
    if let Some(clock) = clock(text) {
        return Some(today.to_datetime(clock));
    }
    let (first_word, rest) = text.split_once(' ').unwrap_or((text, ""));
    match first_word.to_lowercase().as_str() {
        "today" => at_clock(today, rest),
        "yesterday" => at_clock(today.yesterday().ok()?, rest),
        "tomorrow" => at_clock(today.tomorrow().ok()?, rest),
        _ => DAYS.iter().find_map(|form| {
            let (fields, length) = BrokenDownTime::parse_prefix(form, text).ok()?;
            let rest = &text[length..];
            let rest = if rest.is_empty() { rest } else { rest.strip_prefix([' ', 'T', 't', ':'])? };
            at_clock(date(&fields, text, today)?, rest)
        }),
    }
}

fn date(fields: &BrokenDownTime, text: &str, today: Date) -> Option<Date> {
    let in_year = |year| Date::new(year, fields.month()?, fields.day()?).ok();
    match fields.year() {
        // jiff would take the 26 of `26/12/25` for a year, the 8 of `Dec 26 8:46`, and `0846`.
        Some(year) if year < 1000 => in_year(year).filter(|_| text.starts_with(&format!("{year:04}-"))),
        Some(year) => in_year(year).filter(|_| text.contains(&year.to_string())),
        // Syslog has no year. The last such day is meant, unless one is about to come.
        None => {
            let latest = today.checked_add(jiff::Span::new().months(1)).ok()?;
            (latest.year() - 8..=latest.year()).rev().filter_map(in_year).find(|date| *date <= latest)
        }
    }
}

/// An empty text is midnight.
fn at_clock(date: Date, text: &str) -> Option<DateTime> {
    Some(date.to_datetime(if text.is_empty() { Time::midnight() } else { clock(text)? }))
}

fn clock(text: &str) -> Option<Time> {
    // Java and Python put a comma before the milliseconds.
    let text = text.replace(',', ".");
    CLOCKS.iter().find_map(|form| Time::strptime(form, &text).ok())
}
