//! The commands' end of a ledger's block file.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, anyhow, ensure};
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;

use super::LARGEST_PIECE;
use crate::cli::log::{Log, TOO_MANY_OPEN};
use crate::cli::stream::unexpected;
use crate::entry_log::format::decode_block;
use crate::entry_log::{Block, Span};
use crate::fs::stream::bulk::{Fetched, Frame, LARGEST_READ, SLACK, name_for};
use crate::ids::LedgerId;

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; LARGEST_READ]);
}

pub struct BlockFile(File);

/// What a ledger has at some of its offsets.
pub enum Content<T> {
    Data(T),
    /// No entry has these bytes.
    Gap(Range<u64>),
    Damage(Range<u64>),
}

impl<T> Content<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Content<U> {
        match self {
            Content::Data(data) => Content::Data(change(data)),
            Content::Gap(bytes) => Content::Gap(bytes),
            Content::Damage(bytes) => Content::Damage(bytes),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("it was deleted while it was being read")]
pub struct Deleted;

fn explain(error: io::Error) -> anyhow::Error {
    match error.raw_os_error() {
        Some(libc::ESTALE) => Deleted.into(),
        Some(libc::EMFILE) => anyhow!(TOO_MANY_OPEN),
        _ => anyhow!(error).context("cannot read it"),
    }
}

impl BlockFile {
    pub fn open(log: &Log, ledger: LedgerId) -> Result<BlockFile> {
        let flags = OFlag::O_RDONLY | OFlag::O_CLOEXEC;
        let file = openat(&log.dir, name_for(ledger).as_str(), flags, Mode::empty());
        Ok(BlockFile(file.map_err(|errno| explain(errno.into()))?.into()))
    }

    /// Visits what holds `bytes`, in order. Blocks are whole, so the first and the last can reach beyond them.
    pub fn read(&self, bytes: Range<u64>, mut visit: impl FnMut(Content<Block>)) -> Result<()> {
        self.fetch(bytes, |fetched| {
            visit(match fetched {
                Fetched::Encoded { log, bytes, .. } => {
                    Content::Data(decode_block(log, bytes).context("one of its blocks cannot be expanded")?)
                }
                Fetched::Whole(block) => Content::Data(block),
                Fetched::Gap(bytes) => Content::Gap(bytes),
                Fetched::Damage(bytes) => Content::Damage(bytes),
            });
            Ok(())
        })
    }

    /// As [`BlockFile::read`], but it expands no block.
    pub fn fetch(&self, bytes: Range<u64>, mut visit: impl FnMut(Fetched) -> Result<()>) -> Result<()> {
        let mut offset = bytes.start;
        // The first slices of an entry that is too large for one read.
        let mut slices = Vec::new();
        BUFFER.with_borrow_mut(|buffer| {
            while offset < bytes.end || !slices.is_empty() {
                let wanted = bytes.end.saturating_sub(offset).clamp(1, LARGEST_PIECE.into());
                let len = self.read_at(&mut buffer[..wanted as usize + SLACK], offset)?;
                ensure!(len > 0, "it has become shorter");
                let mut reply = &buffer[..len];
                while !reply.is_empty() {
                    let (frame, data) = Frame::take(&mut reply).ok_or_else(unexpected)?;
                    if let Some(fetched) = assemble(frame, data, &mut offset, &mut slices) {
                        slices.clear();
                        visit(fetched)?;
                    }
                }
            }
            Ok(())
        })
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        // A read that a change of workers cuts short works the second time.
        self.0.read_at(buffer, offset).or_else(|_| self.0.read_at(buffer, offset)).map_err(explain)
    }

    /// The block that has the byte before `offset`. `None` in a gap, and in damage.
    pub fn block_before(&self, offset: u64) -> Result<Option<Block>> {
        let mut found = None;
        self.read(offset - 1..offset, |content| {
            if let Content::Data(block) = content {
                found = Some(block);
            }
        })?;
        Ok(found)
    }
}

/// Moves `offset` to where the next read starts. `None` while a large entry lacks slices.
fn assemble<'a>(frame: Frame, data: &'a [u8], offset: &mut u64, slices: &mut Vec<u8>) -> Option<Fetched<'a>> {
    let start = *offset;
    let (end, content) = match frame {
        Frame::Gap { until } => (until, Some(Fetched::Gap(start..until))),
        Frame::Damage { until } => (until, Some(Fetched::Damage(start..until))),
        Frame::Block { log, span, .. } => (span.end(), Some(Fetched::Encoded { log, span, bytes: data })),
        // The read began within a large entry, and blocks are visited whole: go back to its start.
        Frame::Slice { span, .. } if start > span.offset + slices.len() as u64 => (span.offset, None),
        Frame::Slice { span, .. } => {
            slices.extend_from_slice(data);
            let end = span.offset + slices.len() as u64;
            (end, (end == span.end()).then(|| Fetched::Whole(one_entry(&span, std::mem::take(slices)))))
        }
    };
    *offset = end;
    content
}

/// A block that starts where `span` does, and has `data` as an entry of its time.
pub fn one_entry(span: &Span, data: Vec<u8>) -> Block {
    let mut block = Block::starting_at(span);
    block.list(data.len() as u32, span.last_time);
    Block { data, ..block }
}
