//! Lengths of time, as people write them and back again. Settings and the command line share them.

use std::time::Duration;

const DAY: u64 = 24 * 3600;
/// These are the averages that humantime reads `1y` and `1month` as.
const YEAR: u64 = 31_557_600;
const MONTH: u64 = 2_630_016;

/// Each completes a sentence whose subject is the text.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum BadDuration {
    #[error("is ambiguous, since M can mean minutes or months: write min or months")]
    MinutesOrMonths,
    #[error("is not a time such as 500ms, 30s or 7d")]
    Malformed,
}

/// Case does not matter.
pub fn parse_duration(text: &str) -> Result<Duration, BadDuration> {
    let span = humantime::parse_duration(&text.to_lowercase()).map_err(|_| BadDuration::Malformed)?;
    if may_mean_months(text) {
        return Err(BadDuration::MinutesOrMonths);
    }
    Ok(span)
}

/// Whether `text` has an `m` that would be read as minutes, and may stand for months. Its
/// neighbours decide, as in `1y6m` and `1H30M`. Where they do not, its case does.
fn may_mean_months(text: &str) -> bool {
    let units: Vec<_> = text.split(|c: char| !c.is_alphabetic()).filter(|unit| !unit.is_empty()).collect();
    let initial = |unit: &&str| unit.to_lowercase().chars().next();
    units.iter().enumerate().any(|(index, unit)| {
        let before = units[..index].last().and_then(initial);
        let after = units.get(index + 1).and_then(initial);
        match (before, after) {
            _ if !unit.eq_ignore_ascii_case("m") => false,
            (Some('w' | 'd' | 'h'), _) | (_, Some('s')) => false,
            (Some('y'), _) | (_, Some('w' | 'd')) => true,
            _ => *unit == "M",
        }
    })
}

/// It reads back exactly. Years and months are averages, so they appear only where nothing is left over.
pub fn show_time(span: Duration) -> String {
    let days = span.as_secs() / DAY;
    let rest = span - Duration::from_secs(days * DAY);
    let shown_rest = humantime::format_duration(rest).to_string().replace(' ', "");
    let is_whole = |unit: u64| span.subsec_nanos() == 0 && span.as_secs().is_multiple_of(unit);
    if days == 0 {
        shown_rest
    } else if rest.is_zero() {
        format!("{days}d")
    } else if is_whole(YEAR) {
        format!("{}y", span.as_secs() / YEAR)
    } else if is_whole(MONTH) {
        let months = span.as_secs() / MONTH;
        format!("{months}month{}", if months == 1 { "" } else { "s" })
    } else {
        format!("{days}d{shown_rest}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_m_that_may_mean_months_is_refused() {
        for text in ["5M", "1M15d", "1M 15d", "1m15d", "1y6m", "1Y6M", "2M1w", "1.5M", "1M12h"] {
            assert_eq!(parse_duration(text), Err(BadDuration::MinutesOrMonths), "{text}");
        }
        for (text, seconds) in [("5m", 300), ("5MIN", 300), ("1H30M", 5400), ("2M30S", 150), ("1d5m", 86700)]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
    }

    #[test]
    fn a_duration_is_shown_as_people_write_it() {
        for text in ["0s", "500ms", "1h30m", "1d12h", "365d", "364d23h59m59s", "1y", "1month", "18months"] {
            assert_eq!(show_time(parse_duration(text).unwrap()), text);
        }
    }

    #[test]
    fn what_is_shown_reads_back_here_and_in_the_first_release() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let unit = [1, 60, 3600, DAY, MONTH, YEAR][rng.usize(..6)];
            let nanos = if rng.u8(..4) == 0 { rng.u32(..1_000_000_000) } else { 0 };
            let span = Duration::new(rng.u64(..=100 * YEAR / unit) * unit, nanos);
            let shown = show_time(span);
            assert_eq!(parse_duration(&shown), Ok(span), "{shown}");
            assert_eq!(humantime::parse_duration(&shown), Ok(span), "{shown}");
        }
    }
}
