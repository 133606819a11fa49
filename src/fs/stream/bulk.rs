//! A ledger's blocks, still compressed, for commands that read much. An ioctl moves only 16 KiB at a time.
//!
//! Every directory has a hidden *block file* for each ledger, under a name that is too long for any other file.
//! Whoever may read the ledger as a part, from that directory, can open it. A read at an offset gives frames with
//! the blocks from that offset of the ledger on. Its inode number says which ledger it is, so it needs no handle,
//! and outlives a worker.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::access::READ;
use crate::bookie::{ReadError, ReadPolicy};
use crate::catalog::{Body, Inode};
use crate::entry_log::{Block, Codec, Span, format};
use crate::fs::{Attr, Call, Error, Forbidden, Fs, Invalid, MAX_NAME, OpenMode, Result};
use crate::ids::{Ino, LedgerId, LogId, Time};
use crate::medium::encode;

/// A read into a buffer of `SLACK + n` bytes asks for `n` bytes of the ledger. The slack is for the rest of the
/// first and the last block, which come whole. No block of several entries is larger.
pub const SLACK: usize = 256 << 10;
/// A request has 256 pages at most, and a buffer need not start at a page. The kernel would split a larger read.
pub const LARGEST_READ: usize = (1 << 20) - 4096;

const PREFIX: &[u8] = b".bookie-blocks-";
const INO_BIT: u64 = 1 << 62;
/// What [`Frame::Block`] has for a block that is in no entry log.
pub const NO_LOG: LogId = LogId(0);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Frame {
    /// `len` bytes follow: the block as an entry log has it.
    Block { log: LogId, span: Span, len: u32 },
    /// `len` bytes follow, from the offset that was asked for, of one entry that is too large for the buffer.
    Slice { span: Span, len: u32 },
    /// No entry has the bytes before this offset.
    Gap { until: u64 },
    /// The bytes before this offset cannot be had.
    Damage { until: u64 },
}

impl Frame {
    /// Takes a frame and its bytes off the start of `reply`.
    pub fn take<'a>(reply: &mut &'a [u8]) -> Option<(Frame, &'a [u8])> {
        let (frame, rest) = postcard::take_from_bytes(reply).ok()?;
        let len = match frame {
            Frame::Block { len, .. } | Frame::Slice { len, .. } => len as usize,
            Frame::Gap { .. } | Frame::Damage { .. } => 0,
        };
        let (bytes, rest) = rest.split_at_checked(len)?;
        *reply = rest;
        Some((frame, bytes))
    }
}

/// What a reader of a block file makes of its frames.
pub enum Fetched<'a> {
    /// Its checksum has yet to be verified.
    Encoded {
        log: LogId,
        span: Span,
        bytes: &'a [u8],
    },
    /// An entry that came in slices.
    Whole(Block),
    Gap(Range<u64>),
    Damage(Range<u64>),
}

pub fn name_for(ledger: LedgerId) -> String {
    format!("{}{:0MAX_NAME$}", PREFIX.escape_ascii(), ledger.0)
}

pub fn ledger_named(name: &[u8]) -> Option<LedgerId> {
    let digits = name.strip_prefix(PREFIX).filter(|digits| digits.len() == MAX_NAME)?;
    str::from_utf8(digits).ok()?.parse().ok().map(LedgerId)
}

/// The ledger whose block file `ino` is, if it is one.
pub fn ledger_of(ino: Ino) -> Option<LedgerId> {
    (ino.0 & INO_BIT != 0).then_some(LedgerId(ino.0 & !INO_BIT))
}

pub fn attr(ledger: LedgerId) -> Attr {
    let inode = Inode::new(Body::File(ledger), 0o444, 0, 0, Time(0));
    // The kernel must not remember the name, or the next caller's rights would go unchecked.
    Attr { changes_elsewhere: true, ..Attr::bare(Ino(ledger.0 | INO_BIT), inode) }
}

/// The parts of an answer to a read.
pub struct Frames {
    pub parts: Vec<Vec<u8>>,
    room: usize,
}

impl Frames {
    /// More than any [`Frame`] takes. It also keeps a reply short, so that the kernel asks for no more.
    const HEAD_ROOM: usize = 128;

    /// Returns whether it fits.
    fn add(&mut self, frame: Frame, bytes: Vec<u8>) -> bool {
        let Some(room) = self.room.checked_sub(Frames::HEAD_ROOM + bytes.len()) else { return false };
        self.room = room;
        encode(&frame, self.parts.push_mut(Vec::new()));
        self.parts.push(bytes);
        true
    }

    fn add_block(&mut self, log: LogId, span: Span, bytes: Vec<u8>) -> bool {
        self.add(Frame::Block { log, span, len: bytes.len() as u32 }, bytes)
    }
}

impl Fs {
    pub fn find_block_file(&self, call: &Call, dir: Ino, ledger: LedgerId) -> Result<Attr> {
        // A backup needs the history's ledgers too, and those of files that are deleted but still open.
        if call.caller.is_operator() && self.bookie.catalog.ledger(ledger).is_some() {
            return Ok(attr(ledger));
        }
        self.readable_part(call, dir, ledger).map(|_| attr(ledger))
    }

    /// It may have been found long ago, as by `O_PATH`.
    pub fn open_block_file(&self, call: &Call, ledger: LedgerId, mode: OpenMode) -> Result<()> {
        if mode.write || mode.truncate {
            return Err(Forbidden::ReservedName.into());
        }
        let row = self.bookie.catalog.ledger(ledger).ok_or(Error::Stale)?;
        if call.caller.is_operator() || self.has_right(call, row.inode, READ) {
            Ok(())
        } else {
            Err(Invalid::PrivatePart.into())
        }
    }

    /// It waits for storage. There is no frame only at the ledger's end.
    pub fn read_block_file(&self, ledger: LedgerId, offset: u64, buffer: usize) -> Result<Frames> {
        let size = self.bookie.catalog.ledger(ledger).ok_or(Error::Stale)?.size;
        let end = offset.saturating_add(buffer.saturating_sub(SLACK).max(1) as u64).min(size);
        let mut frames = Frames { parts: Vec::new(), room: buffer };
        if offset >= end {
            return Ok(frames);
        }
        for block in self.bookie.reader.encoded_blocks(ledger, offset..end) {
            if !frames.add_block(block.log, block.span, block.bytes) {
                break;
            }
        }
        if frames.parts.is_empty() {
            self.add_one_frame(ledger, offset, size, &mut frames)?;
        }
        Ok(frames)
    }

    /// For all but the usual case: a gap, damage, a block in the write cache, or a large one.
    fn add_one_frame(&self, ledger: LedgerId, offset: u64, size: u64, frames: &mut Frames) -> Result<()> {
        let found = match self.bookie.catalog.gap_at(ledger, offset) {
            Some(gap) if gap.lost => Err(ReadError::Damaged { until: gap.end }),
            Some(gap) => {
                frames.add(Frame::Gap { until: gap.end }, Vec::new());
                return Ok(());
            }
            None => self.bookie.reader.block_from(ledger, offset, size, ReadPolicy::MayWait),
        };
        let block = match found {
            Err(ReadError::Damaged { until }) => {
                frames.add(Frame::Damage { until: until.max(offset + 1) }, Vec::new());
                return Ok(());
            }
            found => found?.ok_or(Error::Io)?,
        };
        let mut encoded = Vec::new();
        format::encode_block(NO_LOG, &block, Codec::Raw, &mut encoded);
        if !frames.add_block(NO_LOG, block.span, encoded) && block.span.entries == 1 {
            let rest = &block.data[(offset - block.span.offset) as usize..];
            let slice = &rest[..rest.len().min(frames.room.saturating_sub(Frames::HEAD_ROOM))];
            frames.add(Frame::Slice { span: block.span, len: slice.len() as u32 }, slice.to_vec());
        }
        if frames.parts.is_empty() { Err(Error::Io) } else { Ok(()) }
    }
}
