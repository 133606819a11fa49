use jiff::tz::TimeZone;

use super::*;

const BERLIN: &str = "CET-1CEST,M3.5.0,M10.5.0/3";

/// Reads `typed` on 2026-12-25 at 11:00 UTC.
fn read_in(zone: &str, typed: &str) -> Result<(String, Option<String>), BadTime> {
    let now = "2026-12-25T11:00:00Z".parse::<Timestamp>().unwrap();
    let (time, caveat) = parse_at(typed, &now.to_zoned_datetime(TimeZone::posix(zone).unwrap()))?;
    Ok((time.to_string(), caveat.map(|caveat| caveat.to_string())))
}

#[track_caller]
fn assert_read(zone: &str, cases: &[(&str, &str)]) {
    let is_misread =
        |(typed, expected): &&(&str, &str)| read_in(zone, typed) != Ok((expected.to_string(), None));
    let misread: Vec<_> =
        cases.iter().filter(is_misread).map(|(typed, _)| (typed, read_in(zone, typed))).collect();
    assert!(misread.is_empty(), "{misread:#?}");
}

#[test]
fn times_are_local_unless_a_zone_is_given() {
    let cases = [
        ("10:15", "2026-12-25T08:15:00Z"),
        ("9:05:30", "2026-12-25T07:05:30Z"),
        ("10:15 pm", "2026-12-25T20:15:00Z"),
        ("12am", "2026-12-24T22:00:00Z"),
        ("10:15 UTC", "2026-12-25T10:15:00Z"),
        ("10:15z", "2026-12-25T10:15:00Z"),
        ("00:15 +14:00", "2026-12-25T10:15:00Z"),
        ("2026-12-24", "2026-12-23T22:00:00Z"),
        ("2026-12-24 UTC", "2026-12-24T00:00:00Z"),
        ("2026-12-24 10:15", "2026-12-24T08:15:00Z"),
        ("2026-12-24T10:15:00.25Z", "2026-12-24T10:15:00.25Z"),
        ("2026-12-24 10:15 -05:00", "2026-12-24T15:15:00Z"),
        ("2016-12-31T23:59:60Z", "2016-12-31T23:59:59Z"),
        ("0001-01-01T00:00:00Z", "0001-01-01T00:00:00Z"),
        ("Yesterday", "2026-12-23T22:00:00Z"),
        ("yesterday 23:30", "2026-12-24T21:30:00Z"),
        ("tomorrow", "2026-12-25T22:00:00Z"),
    ];
    assert_read("EET-2", &cases);
}

#[test]
fn a_length_of_time_leads_back_from_now() {
    let cases = [
        ("15m ago", "2026-12-25T10:45:00Z"),
        ("2 Hours AGO", "2026-12-25T09:00:00Z"),
        ("-1h", "2026-12-25T10:00:00Z"),
        ("1h", "2026-12-25T10:00:00Z"),
        ("+1h30m", "2026-12-25T12:30:00Z"),
        ("@86400", "1970-01-02T00:00:00Z"),
        ("@1798193700.5", "2026-12-25T10:15:00.5Z"),
        ("@-1.5", "1969-12-31T23:59:58.5Z"),
    ];
    assert_read(BERLIN, &cases);
}

#[test]
fn times_can_be_pasted_from_date_and_from_logs() {
    let pasted = [
        "Thu Dec 24 08:46:21 CET 2026",
        "Thu Dec 24 08:46:21 AM CET 2026",
        "Thu 24 Dec 08:46:21 CET 2026",
        "Thu 24 Dec 2026 08:46:21 AM CET",
        "Thu Dec 24 11:46:21 +04 2026",
        "Thu, 24 Dec 2026 07:46:21 +0000",
        "Thu, 24 Dec 2026 07:46:21 GMT",
        "Thu 2026-12-24 08:46:21 CET",
        "[Thu Dec 24 08:46:21.000000 2026]",
        "Dec 24 08:46:21",
        "Dec 24 8:46:21",
        "December 24, 2026 8:46:21\u{202f}AM",
        "24/Dec/2026:07:46:21 +0000",
        "[24/Dec/2026:02:46:21 -0500]",
        "24-Dec-2026 08:46:21.000",
        "2026/12/24 08:46:21",
        "2026-12-24 08:46:21,000",
        "2026-12-24 16:46:21 +0900 JST",
    ];
    assert_read(BERLIN, &pasted.map(|typed| (typed, "2026-12-24T07:46:21Z")));
}

#[test]
fn a_day_with_no_year_is_the_last_such_day_up_to_a_month_ahead() {
    let cases = [
        ("Dec  6 08:00:00", "2026-12-06T08:00:00Z"),
        ("Dec 31 23:00:00", "2026-12-31T23:00:00Z"),
        ("Jan 31", "2026-01-31T00:00:00Z"),
        ("Feb 29", "2024-02-29T00:00:00Z"),
    ];
    assert_read("UTC0", &cases);
}

#[test]
fn an_abbreviation_means_what_it_does_in_the_local_zone() {
    assert_read("IST-5:30", &[("10:15 IST", "2026-12-25T04:45:00Z")]);
    assert_read("CST-8", &[("10:15 CST", "2026-12-25T02:15:00Z")]);
    let cases = [
        ("2026-07-01 12:00 CEST", "2026-07-01T10:00:00Z"),
        ("2026-10-25 02:30 CEST", "2026-10-25T00:30:00Z"),
        ("2026-10-25 02:30 CET", "2026-10-25T01:30:00Z"),
    ];
    assert_read(BERLIN, &cases);
}

#[test]
fn a_time_that_may_not_be_what_was_meant_is_warned_of() {
    for (typed, expected, warning) in [
        ("10:00-10:05", "2026-12-25T20:05:00Z", "use --since and --until"),
        ("2026-03-29 02:30", "2026-03-29T01:30:00Z", "skipped, so it is taken as 2026-03-29 03:30:00 +02:00"),
        ("2026-10-25 02:30", "2026-10-25T00:30:00Z", "for the second, write \"2026-10-25 02:30:00 +01:00\""),
    ] {
        let (time, caveat) = read_in(BERLIN, typed).unwrap();
        assert_eq!(time, expected);
        assert!(caveat.as_ref().is_some_and(|caveat| caveat.ends_with(warning)), "{caveat:?}");
    }
}

#[test]
fn what_could_mean_two_things_is_refused_with_its_cause() {
    for (typed, error) in [
        ("1M ago", BadTime::MinutesOrMonths),
        ("-1M15d", BadTime::MinutesOrMonths),
        ("10", BadTime::BareNumber),
        ("1798193700", BadTime::BareNumber),
        ("01/02/2026", BadTime::DayOrMonthFirst),
        ("1.2.2026 10:15", BadTime::DayOrMonthFirst),
        ("26/12/25", BadTime::DayOrMonthFirst),
        ("10:15 Mars", BadTime::UnknownZone("Mars".into())),
        ("10:15 IST", BadTime::UnknownZone("IST".into())),
    ] {
        assert_eq!(read_in(BERLIN, typed), Err(error), "{typed}");
    }
    for typed in [
        "",
        "UTC",
        "25:00",
        "13:00 pm",
        "2026-02-30",
        "Dec 2026",
        "Dec 24 26",
        "Dec 24 0846",
        "soon",
        "-1h ago",
        "@1h30",
        "@1e3",
        "@",
    ] {
        assert!(read_in(BERLIN, typed).is_err(), "{typed}");
    }
}
