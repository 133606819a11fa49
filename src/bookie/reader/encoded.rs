//! Reads blocks as they are stored, for a reader that expands them itself.

use std::ops::Range;

use super::Reader;
use crate::entry_log::Span;
use crate::ids::{LedgerId, LogId};

/// A block that has passed its checksum.
pub struct EncodedBlock {
    pub log: LogId,
    pub span: Span,
    pub bytes: Vec<u8>,
}

impl Reader {
    /// The blocks of entry logs that hold `bytes`, with nothing missing between them. They end early at any
    /// trouble, and [`Reader::block_from`] then finds the block elsewhere, or reports it.
    pub fn encoded_blocks(&self, ledger: LedgerId, bytes: Range<u64>) -> Vec<EncodedBlock> {
        let addresses = self.index.blocks(ledger, bytes.start, bytes.end);
        let mut blocks = Vec::new();
        let mut next = bytes.start;
        for address in addresses {
            let span = address.row.span;
            let is_next = span.holds(next) && (blocks.is_empty() || span.offset == next);
            if !is_next {
                break;
            }
            let read = self.open_logs.reader(address.log).and_then(|log| log.encoded_block(&address.row));
            let Ok(bytes) = read else { break };
            blocks.push(EncodedBlock { log: address.log, span, bytes });
            next = span.end();
        }
        blocks
    }
}
