//! Turns the records of one commit into the rows of waiting lines, as far as there is room.

use super::Draft;
use crate::catalog::Change;
use crate::history::{Importance, Record, pack, pack_loosely};
use crate::ids::Time;
use crate::space::RecordRoom;

pub(super) struct NewLines {
    pub segment: u64,
    /// The position at which the next line starts.
    pub end: u64,
    pub time: Time,
    pub room: RecordRoom,
    pub rows: Vec<Change>,
}

/// The less important records leave some of a full store's room to the others, and all leave some to the counts.
pub(super) fn eighths_of_room_for(importance: Importance) -> u64 {
    match importance {
        Importance::Ordinary => 4,
        Importance::Important => 6,
        Importance::Vital => 7,
    }
}

impl NewLines {
    pub fn line_of(&self, draft: &Draft) -> Vec<u8> {
        let Draft { event, file, author, .. } = draft.clone();
        Record { segment: self.segment, time: self.time, event, file, author: author.unwrap_or_default() }
            .to_line()
    }

    /// Adds the line, if there is room for one of its importance.
    pub fn add_if_it_fits(&mut self, draft: &Draft) -> bool {
        let line = &self.line_of(draft);
        let packed = if self.room.is_ample_for(line.len() as u64) { pack_loosely(line) } else { pack(line) };
        let row = Change::waiting_line(self.end + line.len() as u64, Some(packed));
        let fits = self.room.take(row.footprint(), eighths_of_room_for(draft.importance));
        if fits {
            self.end += line.len() as u64;
            self.rows.push(row);
        }
        fits
    }

    /// For the few lines that the catalog's overhead has room for.
    pub fn add(&mut self, draft: &Draft) {
        let line = self.line_of(draft);
        self.end += line.len() as u64;
        self.rows.push(Change::waiting_line(self.end, Some(pack(&line))));
    }
}
