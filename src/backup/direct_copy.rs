//! Copies blocks straight from a local store's entry logs, in the order in which they lie, with no help from its worker.
//!
//! Nothing keeps those logs from being compacted and recycled meanwhile. A block's checksum covers its log's number, so
//! one that passes is right. Whatever does not, or is not found, is left for the copier to ask the worker for.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use crossbeam_channel::Receiver;

use super::Source;
use crate::catalog::Catalog;
use crate::entry_log::{LogReader, Row};
use crate::error::Result;
use crate::ids::LedgerId;
use crate::offline::NewLogs;

/// Enough to keep both disks busy. The simulation's faults must strike in one order.
const THREADS: usize = if cfg!(test) { 1 } else { 4 };

/// The blocks that have been copied, by their ledgers and offsets.
pub type CopiedBlocks = BTreeMap<(LedgerId, u64), Row>;

/// Copies the blocks of `image` that start at `held_end` of their ledgers or later. `on_progress` gets the bytes of
/// ledgers so far.
pub fn copy(
    source: &dyn Source,
    image: &Catalog,
    held_end: impl Fn(LedgerId) -> u64,
    new_logs: &mut NewLogs,
    on_progress: impl Fn(u64),
) -> Result<CopiedBlocks> {
    let done = AtomicU64::new(0);
    std::thread::scope(|scope| {
        let (sender, receiver) = crossbeam_channel::bounded(0);
        let mut threads = Vec::new();
        for receiver in vec![receiver; THREADS] {
            let (fork, done) = (new_logs.fork(), &done);
            threads.push(scope.spawn(move || copy_logs(&receiver, fork, done)));
        }
        for (id, log) in image.logs().iter().rev() {
            let Some(reader) = source.open_log(*id, log.dir) else { continue };
            let mut rows = reader.rows(0, log.len).unwrap_or_default();
            rows.retain(|row| image.ledger(row.span.ledger).is_some());
            if rows.is_empty() {
                // It has only garbage, which says nothing of what the backup has.
                continue;
            }
            rows.retain(|row| row.span.offset >= held_end(row.span.ledger));
            // The newest logs come first, so after one that the backup has all of, little is left to find.
            if rows.is_empty() {
                break;
            }
            if sender.send((reader, rows)).is_err() {
                // Every thread has failed, and joining them gives the reason.
                break;
            }
            on_progress(done.load(Ordering::Relaxed));
        }
        drop(sender);

        let mut copied = CopiedBlocks::new();
        for thread in threads {
            let (fork, rows) = thread.join().expect("it does not panic")?;
            new_logs.join(fork)?;
            copied.extend(rows.into_iter().map(|row| ((row.span.ledger, row.span.offset), row)));
        }
        Ok(copied)
    })
}

/// Returns the source's rows of the blocks that it has copied.
fn copy_logs<'a>(
    logs: &Receiver<(LogReader, Vec<Row>)>,
    mut new_logs: NewLogs<'a>,
    done: &AtomicU64,
) -> Result<(NewLogs<'a>, Vec<Row>)> {
    crate::sys::yield_to_others();
    let mut copied = Vec::new();
    for (reader, rows) in logs {
        for row in rows {
            let Ok(encoded) = reader.encoded_block(&row) else { continue };
            new_logs.add_encoded(row.span, &encoded, reader.log)?;
            done.fetch_add(row.span.bytes.into(), Ordering::Relaxed);
            copied.push(row);
        }
    }
    Ok((new_logs, copied))
}
