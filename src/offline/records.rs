//! Reads the catalog and the journal: as a mount would, or failing that, whatever in them is intact.

use super::Survey;
use super::blocks::Source;
use crate::catalog::{Change, Ledger, Store};
use crate::entry_log::{Block, Span};
use crate::error::Result;
use crate::ids::Ino;
use crate::journal::format::{Kind as RecordKind, Record};
use crate::journal::{self, JournalSegment};
use crate::medium::Kind;

impl Survey {
    fn apply(&mut self, change: Change) {
        if let Change::Ledger(id, None) = change {
            self.deleted.insert(id);
        }
        self.catalog.apply(change);
    }

    pub(super) fn read_catalog(&mut self) -> Result<()> {
        let medium = self.medium.clone();
        match Store::load(&*medium) {
            Ok((_, catalog)) => self.catalog = catalog,
            Err(error) if !error.is_damage() => return Err(error),
            Err(error) => {
                self.found(&error);
                self.catalog_is_suspect = true;
                for id in medium.list_of(Kind::Catalog)? {
                    self.damaged.insert(id);
                    Store::salvage(&*medium, id, |change| self.apply(change))?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn read_journal(&mut self) -> Result<()> {
        let (medium, mark) = (self.medium.clone(), self.catalog.mark());
        let read = |visit: &mut dyn FnMut(&Record)| -> Result<()> {
            let mut reader = journal::Reader::new(&*medium, mark)?;
            while let Some(journal::Found { record, .. }) = reader.next()? {
                visit(&record);
            }
            Ok(())
        };
        let Err(error) = read(&mut |_| {}) else { return read(&mut |record| self.replay(record)) };
        if !error.is_damage() {
            return Err(error);
        }
        let segments = medium.list_of(Kind::Journal)?;
        // A mark that the journal has left behind is how the loss of the last edit looks.
        if segments.first().is_some_and(|first| first.number > mark.segment) && !self.catalog_is_suspect {
            self.catalog_is_suspect = true;
            self.damaged.extend(medium.list_of(Kind::Catalog)?);
        }
        if mark.segment > 0 {
            self.found(&error);
        }
        let (mut expected, mut run) = ((mark.segment > 0).then_some(mark.seq.0), mark.run);
        for id in segments.into_iter().filter(|id| id.number >= mark.segment) {
            self.damaged.insert(id);
            let records = JournalSegment::salvage(&*medium, id.number)?;
            for record in records.iter().filter_map(|bytes| Record::parse(bytes)) {
                // The remains of a torn tail belong to an earlier run, or repeat a number.
                if record.head.run < run || expected.is_some_and(|expected| record.head.seq.0 < expected) {
                    continue;
                }
                if let Some(expected) = expected.filter(|expected| *expected < record.head.seq.0) {
                    let (count, place) = (record.head.seq.0 - expected, medium.location(id));
                    self.findings.push(format!(
                        "{count} records of the journal, from number {expected}, are missing in or before {place}; any that were \
                         a file's last entries or changes to names cannot be listed"
                    ));
                }
                let is_change = matches!(record.head.kind, RecordKind::Change { .. });
                (expected, run) = (Some(record.head.seq.0 + u64::from(is_change)), record.head.run);
                self.replay(&record);
            }
        }
        Ok(())
    }

    fn replay(&mut self, record: &Record) {
        Change::decode_all(record.changes).into_iter().flatten().for_each(|change| self.apply(change));
        let RecordKind::Change { entry: Some(head), .. } = record.head.kind else { return };
        if self.catalog.ledger(head.ledger).is_none() && !self.deleted.contains(&head.ledger) {
            self.catalog.apply(Change::Ledger(head.ledger, Some(Ledger::new(Ino(head.ledger.0)))));
        }
        let Some(time) = self.catalog.append(&head, record.data.len() as u64) else { return };
        let span = Span::of_entry(&head, record.data, time);
        let blocks = self.blocks.entry(head.ledger).or_default();
        if !blocks.last().is_some_and(|last| last.span().can_take(&span)) {
            blocks.push(Source::Memory(Block::starting_at(&span)));
        }
        if let Some(Source::Memory(block)) = blocks.last_mut() {
            block.push(record.data, time);
        }
    }
}
