//! What follows the name of a rolled file: the second in UTC, and a counter.
//!
//! The store has one counter. One for each path would have to outlive the path, and so could never be deleted.

use std::fmt;

use crate::clock::LARGE_STEP;
use crate::ids::Time;

const PER_SECOND: u64 = 1000;

/// A thousand times the seconds since 1970, plus the counter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp(pub u64);

impl Stamp {
    /// The lowest that is free at `now`, if `last` was the store's last. A stamp from a clock that was far
    /// ahead is passed over, or all later ones would be from the future too.
    pub fn after(last: Option<Stamp>, now: Time) -> Stamp {
        let first_of_now = now.millis() / 1000 * PER_SECOND;
        let far_ahead = first_of_now + LARGE_STEP.as_secs() * PER_SECOND;
        match last {
            Some(last) if (first_of_now..far_ahead).contains(&last.0) => last.next(),
            _ => Stamp(first_of_now),
        }
    }

    pub fn next(self) -> Stamp {
        Stamp(self.0 + 1)
    }
}

/// Whether a rolled file at `path` is where its roll from `former` has put it.
pub fn is_where_it_rolled(path: &[u8], former: &[u8]) -> bool {
    let is_stamp = |text: &[u8]| {
        text.len() == "20261226-101500-000".len()
            && text.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'-'))
    };
    path.strip_prefix(former).and_then(|rest| rest.strip_prefix(b".")).is_some_and(is_stamp)
}

impl fmt::Display for Stamp {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let second =
            jiff::Timestamp::from_second((self.0 / PER_SECOND) as i64).unwrap_or(jiff::Timestamp::MAX);
        write!(out, "{}-{:03}", second.strftime("%Y%m%d-%H%M%S"), self.0 % PER_SECOND)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stamps_rise_through_a_burst_and_a_small_step_back() {
        let at = |second: u64| Time::from_millis(1000 * (1_798_280_100 + second) + 500);
        let shown = |last, second| Stamp::after(Some(last), at(second)).to_string();
        let first = Stamp::after(None, at(0));
        assert_eq!(first.to_string(), "20261226-101500-000");
        assert_eq!(shown(first, 0), "20261226-101500-001");
        assert_eq!(shown(first, 1), "20261226-101501-000");
        assert_eq!(shown(Stamp(first.0 + 999), 0), "20261226-101501-000");
        assert_eq!(shown(Stamp::after(None, at(60)), 0), "20261226-101600-001");
        assert_eq!(shown(Stamp::after(None, at(86_400)), 0), "20261226-101500-000");
    }
}
