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
        self.has_acked(entry..entry.plus(1))
    }

    /// Whether all of `entries` are acknowledged.
    pub fn has_acked(&self, entries: Range<EntryId>) -> bool {
        let range = self.acked.get(self.acked.partition_point(|acked| acked.end <= entries.start));
        let covers = |range: &Range<EntryId>| range.start <= entries.start && entries.end <= range.end;
        entries.is_empty() || entries.end <= self.next || range.is_some_and(covers)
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
                for (id, stretch) in (0..).zip(acked.windows(3)) {
                    assert_eq!(cursor.is_acked(EntryId(id)), stretch[0], "{cursor:?}");
                    assert_eq!(cursor.has_acked(EntryId(id)..EntryId(id + 3)), stretch == [true; 3]);
                }
                assert_eq!(acked.iter().position(|acked| !acked), Some(cursor.next.0 as usize));
            }
        }
    }
}
