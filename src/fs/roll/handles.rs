//! Handles go on in the new file after a roll beside: a writer's at once, and that of `bookiefs read` when it next asks.
//!
//! Where a handle belongs follows from the catalog alone. So a worker that dies between a roll's record and
//! the change to the table leaves nothing that the next cannot finish.

use std::time::Duration;

use crate::fs::notices::{Happening, Notice};
use crate::fs::op::Op;
use crate::fs::table::{Handle, HandleFlags};
use crate::fs::{Call, Fs, HandleId, Result};
use crate::ids::{Ino, Time};

/// The last worker may not have had the kernel told of a file that is younger than this.
const JUST_CREATED: Duration = Duration::from_secs(2);

impl Fs {
    pub(in crate::fs) fn finish_rolls(&self, now: Time) {
        self.with_op(&Call::internal(now), |op| {
            let writers = op.files.all().filter(|(_, handle)| handle.flags.contains(HandleFlags::WRITES));
            let writers: Vec<HandleId> = writers.map(|(id, _)| id).collect();
            let handles = writers.into_iter().filter_map(|id| op.follow_rolls(id).ok());
            let mut heirs: Vec<Ino> = handles.filter(|it| it.origin.is_some()).map(|it| it.ino).collect();
            heirs.sort();
            heirs.dedup();
            for ino in heirs {
                let is_new = op.attr(ino).is_ok_and(|attr| now.since(self.birth(&attr)) < JUST_CREATED);
                if is_new && let Some((dir, name)) = op.catalog.names_of(ino).pop() {
                    self.notices.add(Notice { dir, name, ino, what: Happening::Created });
                }
                self.notices.add_append(ino);
            }
        })
    }
}

impl Op<'_> {
    /// Moves a handle to the newest file of its lineage, if its own has rolled since it was opened.
    pub(in crate::fs) fn follow_rolls(&mut self, id: HandleId) -> Result<Handle> {
        let handle = self.files.get(id)?;
        let (own_id, own) = self.fs.ledger(handle.ino)?;
        if !own.is_retired() || handle.flags.contains(HandleFlags::OPENED_RETIRED) {
            return Ok(handle);
        }
        match self.catalog.last_of_lineage(own.file) {
            Some((last_id, last)) if last_id != own_id => Ok(self.files.move_handle(id, &handle, last.inode)),
            _ => Ok(handle),
        }
    }
}
