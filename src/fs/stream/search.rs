//! Finding an entry by its time. Times rise within a stretch, and may go back from one to the next.

use std::ops::RangeInclusive;

use super::protocol::Response;
use crate::bookie::{ReadError, Target};
use crate::catalog::Stretch;
use crate::fs::{Call, Fs, Result};
use crate::ids::{EntryId, Ino, LedgerId, Time};

impl Fs {
    /// The first entry from `time` or later, or with none the file's next.
    ///
    /// The times in a ledger that the caller may not read make no difference. If such ledgers come just before
    /// the entry, the answer is where they start, so that the reader hears of what it may be missing.
    pub(super) fn find_since(&self, call: &Call, ino: Ino, time: Time) -> Result<EntryId> {
        let catalog = &self.bookie.catalog;
        let (own_id, own) = self.ledger(ino)?;
        let found = self.find_within(call, ino, EntryId(0), time.millis()..=u64::MAX)?;
        let mut start = found.unwrap_or(own.next_entry);
        let holder = found.and_then(|entry| catalog.ledger_reaching_entry(own.file, entry));
        let (mut id, ledger) = holder.unwrap_or((own_id, own));
        if start == ledger.first_entry {
            while let Some((earlier_id, earlier)) = catalog.ledger_before(ledger.file, id)
                && !self.may_read(call, ino, &earlier)
            {
                id = earlier_id;
                start = earlier.first_entry;
            }
        }
        Ok(start)
    }

    pub(super) fn answer_find(
        &self,
        call: &Call,
        ino: Ino,
        from: EntryId,
        since: Time,
        until: Time,
    ) -> Result<Response> {
        let found = self.find_within(call, ino, from, since.millis()..=until.millis())?;
        Ok(found.map_or(Response::End { for_good: false }, Response::Found))
    }

    /// The first entry from `from` on that the caller may read, and whose milliseconds are in `times`.
    fn find_within(
        &self,
        call: &Call,
        ino: Ino,
        from: EntryId,
        times: RangeInclusive<u64>,
    ) -> Result<Option<EntryId>> {
        let catalog = &self.bookie.catalog;
        let (own_id, own) = self.ledger(ino)?;
        let by_time = catalog.ledger_to_search_from(own.file, Time::from_millis(*times.start()));
        let by_entry = catalog.ledger_reaching_entry(own.file, from);
        let (Some(by_time), Some((by_entry, _))) = (by_time, by_entry) else { return Ok(None) };

        let lineage = catalog.lineage(own.file, LedgerId(by_time.max(by_entry).0 - 1));
        for (id, ledger) in lineage.take_while(|(id, _)| *id <= own_id) {
            for stretch in catalog.stretches(id, &ledger) {
                let is_too_late = stretch.first_time.millis() > *times.end();
                if is_too_late && catalog.times_only_rise() {
                    return Ok(None);
                }
                let is_too_early = stretch.last_time.millis() < *times.start() || stretch.entries.end <= from;
                if !is_too_late
                    && !is_too_early
                    && self.may_read(call, ino, &ledger)
                    && let Some(entry) = self.find_in_stretch(id, &stretch, from, &times)?
                {
                    return Ok(Some(entry));
                }
            }
        }
        Ok(None)
    }

    fn find_in_stretch(
        &self,
        ledger: LedgerId,
        stretch: &Stretch,
        from: EntryId,
        times: &RangeInclusive<u64>,
    ) -> Result<Option<EntryId>> {
        let start = stretch.entries.start.max(from);
        let end = stretch.entries.end;
        let block =
            match self.bookie.reader.find_block(ledger, Target::Time { time: *times.start(), start, end }) {
                Ok(Some(block)) => block,
                Ok(None) => return Ok(None),
                // The reader is then told of the deletion.
                Err(ReadError::Deleted) => return Ok(Some(start)),
                Err(error) => return Err(error.into()),
            };
        let first =
            block.entries().find(|entry| (start..end).contains(&entry.id) && entry.time >= *times.start());
        Ok(first.filter(|entry| times.contains(&entry.time)).map(|entry| entry.id))
    }
}
