//! Frees what a backup holds of ledgers that have been deleted since it copied them.

use crate::catalog::{Catalog, Change};
use crate::entry_log::{LogReader, Row, segment_id};
use crate::error::Result;
use crate::medium::Medium;
use crate::offline::NewLogs;

/// The logs' tables are read only once one part in so many of the backup is garbage.
const WORTH_A_LOOK: u64 = 16;

/// Takes out of `catalog` each log of `last` that is under half live, and adds its live blocks to `new_logs`.
/// Whatever is written anew has to be carried off the host anew, so fuller logs stay.
pub fn collect(
    target: &dyn Medium,
    catalog: &mut Catalog,
    last: &Catalog,
    new_logs: &mut NewLogs,
) -> Result<()> {
    let survivors = last.all_ledger_ids().filter(|id| catalog.ledger(*id).is_some());
    let live: u64 = survivors.map(|id| last.stored(id)).sum();
    let all = last.totals().log_bytes;
    if all.saturating_sub(live) < all / WORTH_A_LOOK {
        return Ok(());
    }
    for (id, log) in last.logs() {
        let reader = LogReader { log: *id, file: target.open(segment_id(*id, log.dir))? };
        match live_blocks_if_few(&reader, log.len, catalog) {
            Ok(Some(blocks)) => {
                for (row, encoded) in blocks {
                    new_logs.add_encoded(row.span, &encoded, *id)?;
                }
                catalog.apply(Change::Log(*id, None));
            }
            Ok(None) => {}
            // The log stays, for `check` to report.
            Err(error) if error.is_damage() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

type EncodedBlocks = Vec<(Row, Vec<u8>)>;

/// They are all read before any is written, so that damage leaves no block in two logs.
fn live_blocks_if_few(reader: &LogReader, len: u64, catalog: &Catalog) -> Result<Option<EncodedBlocks>> {
    let (live, dead): (Vec<_>, Vec<_>) =
        reader.rows(0, len)?.into_iter().partition(|row| catalog.ledger(row.span.ledger).is_some());
    let bytes = |rows: &[Row]| rows.iter().map(|row| u64::from(row.len)).sum::<u64>();
    if bytes(&live) >= bytes(&dead) {
        return Ok(None);
    }
    live.into_iter().map(|row| Ok((row, reader.encoded_block(&row)?))).collect::<Result<_>>().map(Some)
}
