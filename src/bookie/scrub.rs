//! Reads everything back from the disk now and then, so that damage is found before it is needed.

use std::time::Instant;

use super::{Bookie, Patience, ReadError};
use crate::error::{Error, Result};
use crate::events::Kind;
use crate::ids::LedgerId;
use crate::text;

impl Bookie {
    /// Each damaged range becomes an event, as it would for a reader. It fails only if a cluster is out of reach.
    pub fn scrub(&self) -> Result<()> {
        let (damage_before, mut pace, mut bytes) = (self.stats.damage.get(), Instant::now(), 0);
        if let Err(error) = self.keeper.lock().store.verify() {
            self.report_unreadable("catalog".into(), error.to_string(), &error);
        }
        let logs = self.core.lock().catalog.logs.clone();
        for (log, row) in logs {
            self.read_tables(log, 0, row.len).map(drop).or_else(Error::only_if_out_of_reach)?;
        }
        let mut ledger = LedgerId(0);
        let next = |after| {
            self.core.lock().catalog.ledgers_after(after).next().map(|(id, ledger)| (id, ledger.size))
        };
        while let Some((id, size)) = next(ledger) {
            let mut offset = 0;
            while offset < size {
                offset = match self.block_from(id, offset, size, Patience::FromDisk) {
                    Ok(Some(block)) => {
                        bytes += u64::from(block.span.bytes);
                        self.throttle(&mut pace, block.span.bytes.into());
                        block.span.end()
                    }
                    Err(ReadError::Damaged(end)) => end.max(offset + 1),
                    Ok(None) | Err(_) => size,
                };
            }
            ledger = id;
        }
        let verdict =
            if self.stats.damage.get() == damage_before { "found no damage" } else { "found damage" };
        self.events.record(Kind::Notice, format!("a scrub read {} and {verdict}", text::size(bytes)));
        Ok(())
    }
}
