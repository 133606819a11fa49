//! How acknowledgements move a cursor.

use std::ops::Range;

use super::Cursor;
use crate::ids::EntryId;

/// The most stretches of unacknowledged entries that a cursor can leave behind it.
pub const MAX_HOLES: usize = 1024;

impl Cursor {
    pub fn at(next: EntryId) -> Cursor {
        Cursor { next, acked: Vec::new() }
    }

    pub fn ack(&mut self, mut entries: Range<EntryId>) {
        if entries.is_empty() {
            return;
        }
        let first = self.acked.partition_point(|acked| acked.end < entries.start);
        let last = self.acked.partition_point(|acked| acked.start <= entries.end);
        for touching in self.acked.drain(first..last) {
            entries = entries.start.min(touching.start)..entries.end.max(touching.end);
        }
        if entries.start <= self.next {
            self.next = self.next.max(entries.end);
        } else {
            self.acked.insert(first, entries);
        }
    }

    pub fn is_acked(&self, entry: EntryId) -> bool {
        let range = self.acked.get(self.acked.partition_point(|acked| acked.end <= entry));
        entry < self.next || range.is_some_and(|range| range.contains(&entry))
    }

    /// How many of `entries` are not acknowledged.
    pub fn backlog(&self, entries: Range<EntryId>) -> u64 {
        let overlap = |other: &Range<EntryId>| {
            other.end.min(entries.end).0.saturating_sub(other.start.max(entries.start).0)
        };
        overlap(&(self.next..entries.end)) - self.acked.iter().map(overlap).sum::<u64>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_remembers_exactly_what_was_acknowledged() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..200 {
            let mut cursor = Cursor::default();
            let mut acked = [false; 64];
            for _ in 0..30 {
                let start = rng.usize(..60);
                let end = start + rng.usize(..4);
                cursor.ack(EntryId(start as u64)..EntryId(end as u64));
                acked[start..end].fill(true);
                let unread = |id: u64| cursor.backlog(EntryId(id)..EntryId(id + 1)) == 1;
                assert!((0..64).all(|id| unread(id) != acked[id as usize]), "{cursor:?}");
                assert_eq!(acked.iter().position(|acked| !acked), Some(cursor.next.0 as usize));
            }
        }
    }
}
