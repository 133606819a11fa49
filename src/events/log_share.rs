//! How much of the log one kind of event may take, so that no user can flush the log's files.

use std::time::Duration;

use crate::ids::Time;

/// In bytes. The shares of all kinds together are less than one of the log's two files.
const BURST: u32 = 16 << 10;
/// The time in which a byte comes back: 4 KiB an hour.
const PER_BYTE: Duration = Duration::from_millis(879);
/// What a line costs besides its text: its head, and perhaps a line that says that the next is left out.
const OVERHEAD: u32 = 150;
const LONGEST: usize = 1000;

#[derive(Default)]
pub(super) struct LogShare {
    /// When all that has been taken will have come back.
    repaid_at: Time,
    left_out: u64,
}

impl LogShare {
    /// What to log for `text`, if anything.
    pub fn admit(&mut self, text: &str, now: Time) -> Option<String> {
        let whole_burst = PER_BYTE * BURST;
        // After the clock has gone back, no more than that is owed.
        let owed = self.repaid_at.since(now).min(2 * whole_burst);
        self.repaid_at = now.plus(owed);
        if owed >= whole_burst {
            self.left_out += 1;
            return (self.left_out == 1).then(|| "there are too many to log; see .bookie/events".into());
        }
        let mut line = text[..text.floor_char_boundary(LONGEST)].to_owned();
        if self.left_out > 0 {
            line += &format!(" (and {} before it that were not logged)", std::mem::take(&mut self.left_out));
        }
        self.repaid_at = self.repaid_at.plus(PER_BYTE * (line.len() as u32 + OVERHEAD));
        Some(line)
    }
}
