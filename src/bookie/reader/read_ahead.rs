//! Loads blocks before a sequential reader gets to them. With direct I/O the kernel does not.

use crossbeam_channel::{Receiver, Sender};

use super::Reader;
use crate::entry_log::Span;
use crate::ids::LedgerId;
use crate::index::BlockAddress;
use crate::text::{KIB, MIB};

const MAX_WINDOW: u64 = 4 * MIB;
const MAX_QUEUED: usize = 32;
/// One large read beats two small ones, even if it takes in this much of other ledgers' blocks.
const MAX_SKIPPED: u64 = 64 * KIB;
/// The kernel takes a hint only as far as the device's read-ahead goes, so none crosses a multiple of this.
const HINT_ALIGNMENT: u64 = 256 * KIB;

/// Ledgers and offsets from which to read ahead.
pub struct ReadAheadQueue {
    sender: Sender<(LedgerId, u64)>,
    receiver: Receiver<(LedgerId, u64)>,
}

impl Default for ReadAheadQueue {
    fn default() -> ReadAheadQueue {
        let (sender, receiver) = crossbeam_channel::bounded(MAX_QUEUED);
        ReadAheadQueue { sender, receiver }
    }
}

impl Reader {
    /// A reader has just entered `block`. If it came from the one before, it will likely go on.
    pub(super) fn consider_read_ahead(&self, block: &Span, size: u64) {
        let ledger = block.ledger;
        if block.offset == 0 || block.end() >= size || !self.cache.holds(ledger, block.offset - 1) {
            return;
        }
        let half_way = (block.end() + self.window() / 2).min(size - 1);
        if !self.cache.holds(ledger, half_way) {
            // If the queue is full, the reader loads its blocks itself.
            let _ = self.read_aheads.sender.try_send((ledger, block.end()));
        }
    }

    /// Reads ahead for whoever asks, for ever.
    pub(in crate::bookie) fn serve_read_aheads(&self) {
        for (ledger, offset) in &self.read_aheads.receiver {
            self.read_ahead(ledger, offset);
        }
    }

    fn window(&self) -> u64 {
        MAX_WINDOW.min(self.cache.limit() / 8)
    }

    /// Loads the blocks of one window, and has the disk start on the next ones.
    fn read_ahead(&self, ledger: LedgerId, offset: u64) {
        let window = self.window();
        let is_missing = |address: &BlockAddress| !self.cache.holds_or_loads(&address.row.span);
        let mut blocks = self.index.blocks(ledger, offset, offset + 4 * window);
        blocks.retain(is_missing);
        for run in blocks.chunk_by(are_one_read) {
            if let Ok(reader) = self.open_logs.reader(run[0].log) {
                reader.will_read(&run[0].row, &run[run.len() - 1].row);
            }
        }
        for address in blocks.iter().take_while(|address| address.row.span.offset < offset + window) {
            // An error is left for the reader to meet and report.
            if is_missing(address) && self.load(address).is_err() {
                break;
            }
        }
    }
}

fn are_one_read(first: &BlockAddress, next: &BlockAddress) -> bool {
    let near = first.row.at..first.row.end() + MAX_SKIPPED;
    first.log == next.log
        && near.contains(&next.row.at)
        && first.row.at / HINT_ALIGNMENT == next.row.at / HINT_ALIGNMENT
}
