//! Scans the `.gz` and `.zst` files that a rotator has made.

use std::io::{self, Cursor, ErrorKind, Read};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};

use super::scan::{Excerpt, scan};
use super::source::Packing;
use super::{Console, Query, Source};
use crate::cli::bulk::{BlockFile, Content, one_entry};
use crate::entry_log::{BLOCK_SIZE, Span};
use crate::text::{self, MIB};

/// A job ends once it has unpacked so much, or has kept so much of it.
const MOST_TEXT: u64 = 64 * MIB;
const MOST_KEPT: usize = MIB as usize;

pub struct Unpacker {
    text: Box<dyn Read + Send>,
    /// Where its next block of text starts, and the time that all of it gets.
    next: Span,
    /// It is still being written, so it may end anywhere.
    may_be_cut: bool,
}

/// What a job has found, and how to go on: with `None` at the end of the file.
pub struct Unpacked {
    pub excerpts: Vec<Excerpt>,
    pub rest: Result<Option<Unpacker>>,
}

pub fn text_of(source: &Source) -> Result<Box<dyn Read + Send>> {
    let stored = LedgerBytes { file: source.open()?, rest: 0..source.extent.size, piece: Cursor::default() };
    Ok(match source.packing {
        Packing::Plain => Box::new(stored),
        Packing::Gzip => Box::new(flate2::read::MultiGzDecoder::new(stored)),
        Packing::Zstd => Box::new(zstd::Decoder::new(stored)?),
    })
}

impl Unpacker {
    /// It starts at this `offset` of the text.
    pub fn open(source: &Source, offset: u64) -> Result<Unpacker> {
        let mut text = text_of(source)?;
        io::copy(&mut text.by_ref().take(offset), &mut io::sink()).context("cannot unpack it")?;
        let next = Span { offset, last_time: *source.times().end(), ..Span::default() };
        Ok(Unpacker { text, next, may_be_cut: source.extent.has_writers })
    }

    pub fn scan_some(mut self, query: &Query) -> Unpacked {
        let mut excerpts = Vec::new();
        let mut kept = 0;
        let end = self.next.offset + MOST_TEXT;
        while self.next.offset < end && kept < MOST_KEPT {
            let mut data = Vec::with_capacity(BLOCK_SIZE as usize);
            let outcome = self.text.by_ref().take(BLOCK_SIZE).read_to_end(&mut data);
            let block = one_entry(&self.next, data);
            self.next.offset = block.span.end();
            kept += excerpts.push_mut(scan(&block, &(0..u64::MAX), query)).weight();
            let rest = match outcome {
                Ok(0) => Ok(None),
                Ok(_) => continue,
                Err(error) if error.kind() == ErrorKind::UnexpectedEof && self.may_be_cut => Ok(None),
                Err(error) => {
                    Err(anyhow!("cannot unpack it past byte {} of its text: {error}", self.next.offset))
                }
            };
            return Unpacked { excerpts, rest };
        }
        Unpacked { excerpts, rest: Ok(Some(self)) }
    }
}

/// A ledger as the file that it is.
struct LedgerBytes {
    file: BlockFile,
    rest: Range<u64>,
    piece: Cursor<Vec<u8>>,
}

impl LedgerBytes {
    fn next_piece(&mut self) -> Result<Vec<u8>> {
        let offset = self.rest.start;
        let mut found = None;
        self.file.read(offset..offset + 1, |content| found = Some(content))?;
        let mut bytes = match found {
            Some(Content::Data(mut block)) => block.data.split_off((offset - block.span.offset) as usize),
            Some(Content::Gap(zeros)) => vec![0; (zeros.end - offset).min(BLOCK_SIZE) as usize],
            Some(Content::Damage(_)) | None => return Err(anyhow!("it is damaged at byte {offset}")),
        };
        bytes.truncate((self.rest.end - offset) as usize);
        self.rest.start += bytes.len() as u64;
        Ok(bytes)
    }
}

impl Read for LedgerBytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.piece.position() == self.piece.get_ref().len() as u64 && !self.rest.is_empty() {
            self.piece = Cursor::new(self.next_piece().map_err(io::Error::other)?);
        }
        self.piece.read(buffer)
    }
}

/// A compressed file that ends after `--until` may have begun before it, and nothing tells.
pub fn warn_of_files_left_out(sources: &[Arc<Source>], query: &Query, console: &mut Console) {
    let is_late =
        |source: &&Arc<Source>| source.packing != Packing::Plain && source.times().end() > query.times.end();
    let late: Vec<_> = sources.iter().filter(is_late).collect();
    if let Some(first) = late.iter().min_by_key(|source| *source.times().end()) {
        console.warn(format!(
            "--until leaves out {}: a compressed file's lines all have the time of its last; \
             search those without --until, and rotate with nocompress",
            text::first_of(&first.name, late.len())
        ));
    }
}
