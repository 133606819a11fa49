//! Matches over time, as bars.

use std::collections::BTreeMap;
use std::io::{self, Write};

use jiff::Timestamp;

use crate::cli::time::local_seconds;
use crate::ids::Time;

const MOST_ROWS: i64 = 24;
const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
/// The seconds that a row can stand for. Each is a multiple of the one before, so that rows can be joined. With the
/// last, all times fit.
#[rustfmt::skip]
const STEPS: [i64; 17] = [
    1, 5, 10, 30, MINUTE, 5 * MINUTE, 10 * MINUTE, 30 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR,
    DAY, 7 * DAY, 28 * DAY, 364 * DAY, 20 * 364 * DAY,
];
const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

#[derive(Default)]
pub struct Histogram {
    /// By where the row starts, on the local clock.
    counts: BTreeMap<i64, u64>,
    /// An index of [`STEPS`].
    level: usize,
}

impl Histogram {
    pub fn add(&mut self, time: Time) {
        self.count(local_seconds(time), 1);
        while self.ends().is_some_and(|(first, last)| (last - first) / STEPS[self.level] >= MOST_ROWS) {
            self.level += 1;
            for (start, count) in std::mem::take(&mut self.counts) {
                self.count(start, count);
            }
        }
    }

    fn count(&mut self, seconds: i64, count: u64) {
        *self.counts.entry(seconds - seconds.rem_euclid(STEPS[self.level])).or_default() += count;
    }

    /// Where the first and the last row start.
    fn ends(&self) -> Option<(i64, i64)> {
        Some((*self.counts.first_key_value()?.0, *self.counts.last_key_value()?.0))
    }

    /// A row starts with a time that `--since` takes.
    pub fn draw(&self, out: &mut impl Write, columns: usize) -> io::Result<()> {
        let (Some((first, last)), Some(most)) = (self.ends(), self.counts.values().max()) else {
            return Ok(());
        };
        let step = STEPS[self.level];
        let form = match step {
            ..MINUTE => "%F %T",
            MINUTE..DAY => "%F %R",
            DAY.. => "%F",
        };
        let digits = most.to_string().len();
        for start in (first..=last).step_by(step as usize) {
            let count = self.counts.get(&start).copied().unwrap_or(0);
            let time = Timestamp::from_second(start).map_err(io::Error::other)?;
            let label = format!("{}  {count:digits$} ", time.strftime(form));
            let width = columns.saturating_sub(label.len() + 1).max(1) as u64;
            let eighths = (8 * width * count).div_ceil(*most) as usize;
            writeln!(
                out,
                "{}",
                format!("{label}{}{}", "█".repeat(eighths / 8), EIGHTHS[eighths % 8]).trim_end()
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_joined_until_all_times_fit_and_no_match_is_lost() {
        let mut histogram = Histogram::default();
        for bits in 0..63 {
            histogram.add(Time((1 << bits) - 1 + (1 << bits)));
            let mut drawn = Vec::new();
            histogram.draw(&mut drawn, 60).unwrap();
            let drawn = String::from_utf8(drawn).unwrap();
            let count_of = |row: &str| row.split(' ').find_map(|word| word.parse::<u64>().ok()).unwrap();
            assert_eq!(drawn.lines().map(count_of).sum::<u64>(), bits + 1, "{drawn}");
            assert!(
                drawn.lines().count() <= 24 && drawn.lines().all(|row| row.chars().count() < 60),
                "{drawn}"
            );
        }
    }
}
