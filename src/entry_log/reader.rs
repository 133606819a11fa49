//! Reads an entry log's tables and blocks, and verifies each.

use std::sync::Arc;

use super::Block;
use super::format::{self, BLOCK_MAGIC, MAX_BLOCK, Row, Trailer};
use crate::error::{Damage, Error, Result};
use crate::ids::LogId;
use crate::medium::{Advice, Segment};

#[derive(Clone)]
pub struct LogReader {
    pub log: LogId,
    pub file: Arc<dyn Segment>,
}

impl LogReader {
    /// The blocks between two committed lengths, in the order in which they lie.
    pub fn rows(&self, from: u64, to: u64) -> Result<Vec<Row>> {
        let mut batches = Vec::new();
        let mut end = to;
        while end > from {
            let damaged = || Error::damaged(self.file.location(), Damage::Table(end));
            let trailer_at = end.checked_sub(Trailer::SIZE).ok_or_else(damaged)?;
            let trailer = Trailer::decode(&self.file.read(trailer_at, Trailer::SIZE)?);
            let trailer =
                trailer.filter(|trailer| u64::from(trailer.table_start) < trailer_at).ok_or_else(damaged)?;
            let table = self.file.read(trailer.table_start.into(), end - u64::from(trailer.table_start))?;
            batches.push(format::decode_table(self.log, &table).ok_or_else(damaged)?);
            end = trailer.batch_start.into();
        }
        Ok(batches.into_iter().rev().flatten().collect())
    }

    /// As [`LogReader::rows`]. If a table is damaged, it salvages them, and gives that error too.
    pub fn rows_or_salvage(&self, from: u64, to: u64) -> Result<(Vec<Row>, Option<Error>)> {
        match self.rows(from, to) {
            Err(error) if error.is_damage() => Ok((self.salvage_rows(from, to)?, Some(error))),
            rows => Ok((rows?, None)),
        }
    }

    /// Finds every intact block between two offsets without the tables' help.
    pub fn salvage_rows(&self, from: u64, to: u64) -> Result<Vec<Row>> {
        const STRIDE: usize = 4 << 20;
        let mut rows = Vec::new();
        let mut start = from;
        while start < to {
            // Windows overlap, so that a block that starts within the stride is whole.
            let mut window = vec![0; ((STRIDE + MAX_BLOCK) as u64).min(to - start) as usize];
            let read = self.file.read_around_errors(start, &mut window)?;
            window.truncate(read);
            let mut at = 0;
            while let Some(skipped) = window[at..].windows(4).position(|word| word == BLOCK_MAGIC) {
                at += skipped;
                if at >= STRIDE {
                    break;
                }
                match self.intact_block_at(&window[at..], start + at as u64) {
                    Some(row) => {
                        at += row.len as usize;
                        rows.push(row);
                    }
                    None => at += 1,
                }
            }
            start += at.max(STRIDE) as u64;
        }
        Ok(rows)
    }

    /// `bytes` are those of the log from `at` on.
    fn intact_block_at(&self, bytes: &[u8], at: u64) -> Option<Row> {
        let len = format::block_len(bytes)?;
        let span = format::verify_block(self.log, bytes.get(..len)?)?;
        Some(Row { span, at, len: len as u32 })
    }

    pub fn block(&self, row: &Row) -> Result<Block> {
        let block = format::decode_block(self.log, &self.file.read(row.at, row.len.into())?);
        block.filter(|block| block.span == row.span).ok_or_else(|| self.damaged(row))
    }

    /// The block as it is stored, verified.
    pub fn encoded_block(&self, row: &Row) -> Result<Vec<u8>> {
        let bytes = self.file.read(row.at, row.len.into())?;
        if format::verify_block(self.log, &bytes) == Some(row.span) {
            Ok(bytes)
        } else {
            Err(self.damaged(row))
        }
    }

    /// Starts read-ahead from the start of `first` to the end of `last`.
    pub fn will_read(&self, first: &Row, last: &Row) {
        self.file.advise(Advice::WillRead, first.at, last.end() - first.at);
    }

    fn damaged(&self, row: &Row) -> Error {
        Error::damaged(self.file.location(), Damage::Block(row.at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entry_log::{Codec, Span, Writer};
    use crate::medium::sim::{Fault, Sim};
    use crate::medium::{Kind, Medium};

    #[test]
    fn salvage_outlasts_a_read_error() {
        let sim = Sim::new(0);
        let log = LogId(1);
        let file = sim.create(Kind::EntryLog.id(1)).unwrap();
        let mut writer = Writer::new(log, file.clone(), 0);
        let mut block = Block::starting_at(&Span::default());
        let mut encoded = Vec::new();
        block.push(&[7; 9000], 0);
        format::encode_block(log, &block, Codec::Raw, &mut encoded);
        writer.add(block.span, &encoded, log).unwrap();
        let len = writer.finish(512).unwrap();
        let reader = LogReader { log, file };
        sim.disk().next_fault = Some((0, Fault::Io));
        assert_eq!(reader.salvage_rows(0, len).unwrap(), reader.rows(0, len).unwrap());
    }
}
