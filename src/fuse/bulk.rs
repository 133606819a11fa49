//! Requests about block files.

use std::io::IoSlice;

use fuser::{FileHandle, ReplyData, ReplyOpen};

use super::files::{DIRECT, Read};
use super::{Adapter, Handled};
use crate::fs::{Call, OpenMode};
use crate::ids::LedgerId;

impl Adapter {
    pub(super) fn open_block_file(
        &self,
        call: &Call,
        ledger: LedgerId,
        mode: OpenMode,
        reply: ReplyOpen,
    ) -> Handled {
        match self.fs.open_block_file(call, ledger, mode) {
            Ok(()) => reply.opened(FileHandle(0), DIRECT),
            Err(error) => reply.error(error.into()),
        }
        Handled::Answered
    }

    pub(super) fn read_block_file(
        &self,
        call: &Call,
        ledger: LedgerId,
        read: Read,
        reply: ReplyData,
    ) -> Handled {
        let fs = self.fs.clone();
        self.lanes.reads.run(call.caller.account(), move || {
            match fs.read_block_file(ledger, read.offset, read.size as usize) {
                Ok(frames) => reply
                    .data_vectored(&frames.parts.iter().map(|part| IoSlice::new(part)).collect::<Vec<_>>()),
                Err(error) => reply.error(error.into()),
            }
        })
    }
}
