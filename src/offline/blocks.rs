//! Verifies every block of every entry log, and settles which blocks make up each ledger.

use std::borrow::Cow;
use std::cmp::Reverse;

use sha2::{Digest, Sha256};

use super::{Progress, Survey};
use crate::catalog::{Change, Log};
use crate::entry_log::{Block, Reader, Row, Span};
use crate::error::{Damage, Error, Result};
use crate::ids::{LedgerId, LogId};
use crate::medium::{Kind, Medium, SegmentId};

pub(super) enum Source {
    Log(SegmentId, Row),
    /// From the journal, or the part of a block that no other has.
    Memory(Block),
}

impl Source {
    pub fn span(&self) -> &Span {
        match self {
            Source::Log(_, row) => &row.span,
            Source::Memory(block) => &block.span,
        }
    }

    pub fn load(&self, medium: &dyn Medium) -> Result<Cow<'_, Block>> {
        match self {
            Source::Log(id, row) => {
                Reader { log: LogId(id.number), file: medium.open(*id)? }.block(row).map(Cow::Owned)
            }
            Source::Memory(block) => Ok(Cow::Borrowed(block)),
        }
    }
}

impl Survey {
    pub(super) fn read_logs(&mut self, progress: Progress) -> Result<()> {
        let all = self.medium.list_of(Kind::EntryLog)?;
        let listed = self.catalog.logs().clone();
        for id in listed.keys() {
            self.catalog.apply(Change::Log(*id, None));
        }
        // A power cut can bring back debris whose number has since gone to a log in another directory.
        let has_namesake = |id: &SegmentId| {
            listed
                .get(&LogId(id.number))
                .is_some_and(|row| row.dir != id.dir && all.contains(&SegmentId { dir: row.dir, ..*id }))
        };
        let found: Vec<_> = all.iter().filter(|id| !has_namesake(id)).copied().collect();
        let strays = found.iter().any(|id| !listed.contains_key(&LogId(id.number)));
        let mut trust_lengths = !self.catalog_is_suspect;
        for (log, row) in listed.iter().filter(|(log, _)| !found.iter().any(|id| id.number == log.0)) {
            self.found(&Error::damaged(
                self.medium.location(crate::entry_log::segment_id(*log, row.dir)),
                Damage::Missing,
            ));
            // As in a mount: a log missing and another unknown is how a lost compaction edit looks.
            trust_lengths &= !strays;
        }
        let length = |id: &SegmentId| match listed.get(&LogId(id.number)) {
            _ if !trust_lengths => Some(self.medium.open(*id).and_then(|file| file.size()).unwrap_or(0)),
            row => row.map(|row| row.len),
        };
        let logs: Vec<_> = found.iter().filter_map(|id| Some((*id, length(id)?))).collect();
        let (mut done, total) = (0, logs.iter().map(|(_, len)| len).sum());
        for (id, len) in logs {
            self.catalog.apply(Change::Log(LogId(id.number), Some(Log { dir: id.dir, len })));
            if listed.get(&LogId(id.number)).is_some_and(|row| row.dir != id.dir) {
                self.findings.push(format!(
                    "{} is in another directory than the catalog says",
                    self.medium.location(id)
                ));
            }
            if let Err(error) = self.read_log(id, len, &|at| progress(done + at, total)) {
                // Being denied a file, or short of memory, is no reason to give its blocks up.
                if !error.is_damage() {
                    return Err(error);
                }
                self.found(&error);
                self.damaged.insert(id);
            }
            done += len;
        }
        let highest = found.iter().map(|id| id.number).chain(listed.keys().map(|log| log.0)).max();
        self.catalog.apply(Change::NextLog(self.catalog.next_log().max(LogId(highest.unwrap_or(0) + 1))));
        self.drop_overlaps()
    }

    /// Takes every intact block, and returns the first thing that is wrong.
    fn read_log(&mut self, id: SegmentId, len: u64, progress: &dyn Fn(u64)) -> Result<()> {
        let reader = Reader { log: LogId(id.number), file: self.medium.open(id)? };
        let (rows, mut outcome) = match reader.rows(0, len) {
            Ok(rows) => (rows, Ok(())),
            Err(error) if error.is_damage() => (reader.salvage_rows(0, len)?, Err(error)),
            Err(error) => return Err(error),
        };
        for row in rows {
            let ledger = row.span.ledger;
            let is_live = self.catalog.ledger(ledger).is_some()
                || self.catalog_is_suspect && !self.deleted.contains(&ledger);
            match reader.block(&row) {
                Ok(_) if is_live => self.blocks.entry(ledger).or_default().push(Source::Log(id, row)),
                Err(error) if !error.is_damage() => return Err(error),
                checked => outcome = outcome.and(checked.map(drop)),
            }
            progress(row.at);
        }
        outcome
    }

    /// When the catalog cannot say which of two copies counts, both turn up. They hold the same bytes.
    fn drop_overlaps(&mut self) -> Result<()> {
        self.blocks.retain(|id, _| !self.deleted.contains(id));
        for sources in self.blocks.values_mut() {
            sources.sort_by_key(|source| (source.span().offset, Reverse(source.span().bytes)));
            let mut kept: Vec<Source> = Vec::new();
            for source in sources.drain(..) {
                let Some(last) =
                    kept.last().map(|last| *last.span()).filter(|last| last.end() > source.span().offset)
                else {
                    kept.push(source);
                    continue;
                };
                if let Source::Log(id, _) = source {
                    self.damaged.insert(id);
                }
                if source.span().end() > last.end() {
                    let mut rest = Block::starting_at(&Span {
                        offset: last.end(),
                        first_entry: last.end_entry(),
                        ..last
                    });
                    let block = source.load(&*self.medium)?;
                    block
                        .entries()
                        .filter(|entry| entry.id >= last.end_entry())
                        .for_each(|entry| rest.push(entry.data, entry.time));
                    kept.extend((rest.span.end() == block.span.end()).then_some(Source::Memory(rest)));
                }
            }
            *sources = kept;
        }
        Ok(())
    }

    pub(super) fn sources(&self, ledger: LedgerId) -> &[Source] {
        self.blocks.get(&ledger).map_or(&[], Vec::as_slice)
    }

    pub(super) fn verify_digests(&mut self) -> Result<()> {
        let whole = |id| self.catalog.gaps_from(id, 0).all(|(_, gap)| !gap.lost);
        let sealed = self
            .catalog
            .ledgers_after(LedgerId(0))
            .filter(|(id, ledger)| ledger.digest().is_some() && whole(*id));
        for (id, ledger) in sealed {
            let (mut hasher, mut hashed) = (Sha256::new(), 0);
            let mut add = |offset: u64, data: &[u8]| {
                (hashed..offset)
                    .step_by(4096)
                    .for_each(|at| hasher.update(&[0; 4096][..(offset - at).min(4096) as usize]));
                hasher.update(data);
                hashed = offset + data.len() as u64;
            };
            self.sources(id).iter().try_for_each(|source| {
                source.load(&*self.medium).map(|block| add(block.span.offset, &block.data))
            })?;
            add(ledger.size, &[]);
            let (path, matches) =
                (self.catalog.describe(ledger.inode), ledger.digest() == Some(hasher.finalize().into()));
            match matches {
                true => self.notes.push(format!("{path} matches the SHA-256 of its seal")),
                false => self.findings.push(format!("{path} does not match the SHA-256 of its seal")),
            }
        }
        Ok(())
    }
}
