//! Whether the other ledger directories could take all that one holds.

use super::{Space, sum_by_device};
use crate::medium::DirId;
use crate::text::size;

#[derive(Debug, thiserror::Error)]
pub enum CannotRemove {
    #[error("it is the only ledger directory; add another first, with `bookiefs disk add`")]
    IsTheOnlyOne,
    #[error(
        "it holds {}, and the other ledger directories have room for {} below full-threshold; delete files and run \
         `bookiefs gc`, or add another with `bookiefs disk add`",
        size(*.needed),
        size(*.room)
    )]
    NoRoom { needed: u64, room: u64 },
}

impl Space {
    /// `live` is what the live blocks in `id` take, and `step` the most of that which moves at a time.
    /// `cached` is what the write cache is charged, which has to fit as well.
    pub fn check_removal(&self, id: DirId, live: u64, step: u64, cached: u64) -> Result<(), CannotRemove> {
        let leaving = self.dir(id);
        let mut after = self.clone();
        after.flags.leaving = Some(id);
        if after.ledger_dirs().next().is_none() {
            return Err(CannotRemove::IsTheOnlyOne);
        }
        let needed = live + leaving.catalog + cached;
        // Each step goes to one directory, and frees its own room only afterwards.
        let takers: Vec<_> = after.ledger_dirs().filter(|dir| after.has_room(dir.reading.id, step)).collect();
        let freed_on = |device| if device == leaving.reading.device { leaving.logs } else { 0 };
        let room = sum_by_device(
            takers.iter().copied(),
            |dir| dir.room_after_freeing(freed_on(dir.reading.device), &self.settings),
            |dir| dir.device_room(&self.settings) + freed_on(dir.reading.device),
        );
        // In all of them but one, the last of the room may be too small for a step.
        let room = room.saturating_sub(takers.len().saturating_sub(1) as u64 * step);
        if takers.is_empty() || needed > room { Err(CannotRemove::NoRoom { needed, room }) } else { Ok(()) }
    }
}
