//! Reads everything back from the disk now and then, so that damage is found before it is needed.

use std::time::Instant;

use super::{Bookie, Patience, ReadError};
use crate::events::Kind;
use crate::ids::LedgerId;
use crate::text;

impl Bookie {
    /// Each damaged range becomes an event, as it would for a reader.
    pub fn scrub(&self) {
        let (damage_before, mut pace, mut bytes) = (self.stats.damage.get(), Instant::now(), 0);
        if let Err(error) = self.keeper.lock().store.verify() {
            self.report_damage("catalog".into(), error.to_string());
        }
        let logs = self.core.lock().catalog.logs.clone();
        for (log, row) in logs {
            // This reports a table that cannot be read.
            self.rows_for_index(log, 0, row.len);
        }
        let mut ledger = LedgerId(0);
        let next = |after| {
            self.core.lock().catalog.ledgers_after(after).next().map(|(id, ledger)| (id, ledger.size))
        };
        while let Some((id, size)) = next(ledger) {
            let mut offset = 0;
            while offset < size {
                let gap = self.core.lock().catalog.gap_at(id, offset);
                if let Some(gap) = gap {
                    offset = gap.end;
                    continue;
                }
                offset = match self.block_at(id, offset, Patience::FromDisk) {
                    Ok(block) => {
                        bytes += u64::from(block.span.bytes);
                        self.throttle(&mut pace, block.span.bytes.into(), false);
                        block.span.end()
                    }
                    Err(ReadError::Damaged(end)) => end.max(offset + 1),
                    Err(_) => size,
                };
            }
            ledger = id;
        }
        let verdict =
            if self.stats.damage.get() == damage_before { "found no damage" } else { "found damage" };
        self.events.record(Kind::Notice, format!("a scrub read {} and {verdict}", text::size(bytes)));
    }
}
