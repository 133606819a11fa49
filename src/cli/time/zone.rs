//! The zone that a time is in, and the instant that a reading of its clocks stands for.

use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{Timestamp, ZonedDateTime};

use super::{BadTime, Caveat};

pub enum Zone<'a> {
    Local,
    Given(TimeZone),
    /// One such as `CEST` or `IST`. Several zones share each, so the local zone's meaning comes first.
    Abbreviation(&'a str),
}

impl Zone<'_> {
    /// The text before the zone that it ends in: a name, an abbreviation, `Z` or an offset.
    pub fn split_off(text: &str) -> Option<(&str, Zone<'_>)> {
        if let Some((rest, name)) = text.rsplit_once(' ') {
            if name.len() > 1 && name.chars().all(|c| c.is_ascii_alphabetic()) {
                // Go prints an offset and then the abbreviation.
                return split_offset(rest).or(Some((rest, Zone::Abbreviation(name))));
            }
            if let Ok(zone) = TimeZone::get(name) {
                return Some((rest, Zone::Given(zone)));
            }
        }
        split_offset(text)
    }

    /// What the zone's clocks show now.
    pub fn wall_clock(&self, now: &ZonedDateTime) -> DateTime {
        let zone = match self {
            Zone::Local => None,
            Zone::Given(zone) => Some(zone.clone()),
            Zone::Abbreviation(name) => local_meaning(name, now.datetime(), now).or_else(|| by_name(name)),
        };
        zone.map_or(now.datetime(), |zone| zone.to_datetime(now.timestamp()))
    }

    pub fn resolve(
        self,
        local: DateTime,
        now: &ZonedDateTime,
    ) -> Result<(Timestamp, Option<Caveat>), BadTime> {
        let zone = match self {
            Zone::Local => now.time_zone().clone(),
            Zone::Given(zone) => zone,
            Zone::Abbreviation(name) => local_meaning(name, local, now)
                .or_else(|| by_name(name))
                .ok_or_else(|| BadTime::UnknownZone(name.into()))?,
        };
        let readings = zone.to_ambiguous_zoned_datetime(local);
        let taken = readings.clone().compatible().map_err(|_| BadTime::Malformed)?;
        let caveat = match readings.offset() {
            AmbiguousOffset::Gap { .. } => Some(Caveat::Skipped(taken.clone())),
            AmbiguousOffset::Fold { .. } => {
                readings.later().ok().map(|second| Caveat::Repeated { first: taken.clone(), second })
            }
            // A host that has no zone at all is in UTC, and that is no mistake.
            _ if zone.is_unknown() => std::env::var("TZ").ok().map(Caveat::UnknownLocalZone),
            _ => None,
        };
        Ok((taken.timestamp(), caveat))
    }
}

/// The offset that the local zone calls `abbreviation` when its clocks show `local`, which they may do twice.
fn local_meaning(abbreviation: &str, local: DateTime, now: &ZonedDateTime) -> Option<TimeZone> {
    let zone = now.time_zone();
    let readings = || zone.to_ambiguous_timestamp(local);
    let instants = [readings().earlier().ok()?, readings().later().ok()?];
    let mut periods = instants.into_iter().map(|instant| zone.to_offset_info(instant));
    let period = periods.find(|period| period.abbreviation().eq_ignore_ascii_case(abbreviation))?;
    Some(TimeZone::fixed(period.offset()))
}

fn by_name(name: &str) -> Option<TimeZone> {
    // The host may have no database of zones.
    if ["utc", "gmt"].contains(&name.to_lowercase().as_str()) {
        return Some(TimeZone::UTC);
    }
    TimeZone::get(name).ok()
}

fn split_offset(text: &str) -> Option<(&str, Zone<'_>)> {
    // The search starts in the time of day, since a date has hyphens too.
    let first_colon = text.find(':')?;
    let offset_start = first_colon + text[first_colon..].find(['+', '-', 'Z', 'z'])?;
    let (rest, offset) = text.split_at(offset_start);
    // jiff parses every form of an offset only as part of a timestamp.
    let epoch_there: Timestamp = format!("1970-01-01T00:00:00{offset}").parse().ok()?;
    let offset = Offset::from_seconds(-epoch_there.as_second() as i32).ok()?;
    Some((rest.trim_end(), Zone::Given(TimeZone::fixed(offset))))
}
