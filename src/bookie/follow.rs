//! Following a volume that another host writes: the journal record by record, and the catalog anew
//! after each of its edits, which is when the write cache is let go.

use std::time::{Duration, Instant};

use super::{Bookie, Core, Keeper};
use crate::catalog::Store;
use crate::error::Result;
use crate::events::Kind;
use crate::journal::{Found, Position, Reader};
use crate::medium::Medium;

/// A follower that has not caught up for this long says so.
const BEHIND: Duration = Duration::from_secs(5);

/// Hands over the records from `at` on, and keeps `at` just after the last that was taken.
pub(super) fn read_on(
    medium: &dyn Medium,
    at: &mut Position,
    mut take: impl FnMut(Found) -> Result<()>,
) -> Result<()> {
    let mut reader = Reader::new(medium, *at)?;
    while let Some(found) = reader.next()? {
        take(found)?;
        *at = reader.position();
    }
    Ok(())
}

impl Bookie {
    /// Takes in what the holder has confirmed since the last call. The holder deletes what it is
    /// done with, so an error often means no more than that the next call has to start from a newer catalog.
    pub fn follow(&self) {
        let (keeper, asked) = (&mut *self.keeper.lock(), Instant::now());
        let outcome = keeper.store.is_newest(&*self.medium).and_then(|is_newest| match is_newest {
            true => read_on(&*self.medium, &mut keeper.followed, |found| self.core.lock().replay(found)),
            false => self.reload(keeper),
        });
        match outcome {
            Ok(()) => *self.caught_up.lock() = asked,
            Err(_) if self.behind().is_none() => {}
            Err(error) => {
                self.events.fold(Kind::Notice, "behind".into(), format!("cannot follow the volume: {error}"))
            }
        }
    }

    /// For how long a follower has not caught up, if that is too long.
    pub fn behind(&self) -> Option<Duration> {
        Some(self.caught_up.lock().elapsed()).filter(|lag| *lag > BEHIND && self.medium.has_other_writer())
    }

    fn reload(&self, keeper: &mut Keeper) -> Result<()> {
        let (store, catalog) = Store::load(&*self.medium)?;
        let (mut at, mut fresh) = (catalog.mark, Core::new(catalog, self.settings()));
        let outcome = read_on(&*self.medium, &mut at, |found| fresh.replay(found));
        // What has been shown is never taken back.
        if (at.segment, at.offset) >= (keeper.followed.segment, keeper.followed.offset) {
            (keeper.store, keeper.followed) = (store, at);
            self.measure_and(|core| {
                fresh.catalog.names_revision = core.catalog.names_revision + 1;
                fresh.catalog.logs_revision = core.catalog.logs_revision + 1;
                std::mem::swap(&mut core.catalog, &mut fresh.catalog);
                std::mem::swap(&mut core.cache, &mut fresh.cache);
            });
            self.index_wanted.raise();
        }
        outcome
    }
}
