//! Reads a survey's files by their paths, as an export would show them.

use std::collections::BTreeMap;
use std::io::{self, Read};

use super::Survey;
use crate::catalog::Inode;
use crate::entry_log::Block;
use crate::ids::{Ino, LedgerId};

const RETIRED: &[u8] = b".bookie/retired";

/// A ledger's bytes. Those that are lost give an error.
pub struct LedgerReader<'a> {
    survey: &'a Survey,
    ledger: LedgerId,
    offset: u64,
    pub size: u64,
    block: Block,
}

impl Survey {
    /// `path` starts at the root, and follows no symbolic link.
    pub fn find(&self, path: &[u8]) -> Option<(Ino, &Inode)> {
        let (top, below) = match path.strip_prefix(RETIRED) {
            Some(below @ ([] | [b'/', ..])) => (Ino::RETIRED, below),
            _ => (Ino::ROOT, path),
        };
        let mut names = below.split(|byte| *byte == b'/').filter(|name| !name.is_empty());
        let ino = names.try_fold(top, |dir, name| self.catalog.names().lookup(dir, name))?;
        Some((ino, self.catalog.inode(ino)?))
    }

    pub fn read_ledger(&self, ledger: LedgerId) -> LedgerReader<'_> {
        let size = self.catalog.ledger(ledger).map_or(0, |ledger| ledger.size);
        LedgerReader { survey: self, ledger, offset: 0, size, block: Block::default() }
    }

    /// Where each ledger is, as reports show paths.
    pub fn ledger_paths(&self) -> BTreeMap<LedgerId, String> {
        self.catalog
            .ledgers_after(LedgerId(0))
            .map(|(id, ledger)| (id, self.catalog.describe(ledger.inode)))
            .collect()
    }

    /// `None` if the store has none.
    pub fn history(&self) -> io::Result<Option<Vec<u8>>> {
        let Some(head) = self.catalog.history_head() else { return Ok(None) };
        let mut lines = Vec::new();
        self.export_history(head, &mut lines)?;
        Ok(Some(lines))
    }
}

impl Read for LedgerReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.offset >= self.size {
            return Ok(0);
        }
        let lost = || io::Error::from_raw_os_error(libc::EIO);
        let len = match self.survey.catalog.gap_at(self.ledger, self.offset) {
            Some(gap) if gap.lost => return Err(lost()),
            Some(gap) => io::repeat(0).take(gap.end - self.offset).read(buffer)?,
            None => {
                if !self.block.span.holds(self.offset) {
                    let block = self.survey.block_at(self.ledger, self.offset).map_err(io::Error::other)?;
                    self.block = block.ok_or_else(lost)?;
                }
                (&self.block.data[(self.offset - self.block.span.offset) as usize..]).read(buffer)?
            }
        };
        self.offset += len as u64;
        Ok(len)
    }
}
