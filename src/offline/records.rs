//! Reads the catalog and the journal: as a mount would, or failing that, whatever in them is intact.

use super::Survey;
use super::blocks::Source;
use super::mend::stand_in_ledger;
use crate::catalog::{CatalogFile, Change};
use crate::entry_log::{Block, Span};
use crate::error::{Error, Result};
use crate::ids::Seq;
use crate::journal::format::{Kind as RecordKind, Record};
use crate::journal::{self, JournalSegment, Position};
use crate::medium::{Kind, Medium, SegmentId};

impl Survey {
    fn apply(&mut self, change: Change) {
        if let Change::Ledger(id, None) = change {
            self.deleted.insert(id);
        }
        self.catalog.apply(change);
    }

    pub(super) fn read_catalog(&mut self) -> Result<()> {
        let medium = self.medium.clone();
        match CatalogFile::load(&*medium) {
            Ok((_, catalog)) => self.catalog = catalog,
            Err(error) if !error.is_damage() => return Err(error),
            Err(error) => {
                self.add_finding(&error);
                self.catalog_is_suspect = true;
                for id in medium.list_of(Kind::Catalog)? {
                    self.damaged.insert(id);
                    CatalogFile::salvage(&*medium, id, |change| self.apply(change))?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn read_journal(&mut self) -> Result<()> {
        let medium = self.medium.clone();
        let mark = self.catalog.mark();
        // Whatever opens a store for writing starts with a record.
        self.is_backup &= mark.seq <= Seq(1);
        // The first pass applies nothing, since a salvage has to start from the mark again.
        match visit_records(&*medium, mark, |_| {}) {
            Ok(()) => visit_records(&*medium, mark, |record| self.replay(record)),
            Err(error) if error.is_damage() => self.salvage_journal(mark, &error),
            Err(error) => Err(error),
        }
    }

    /// Replays the intact records from `mark` on. `damage` is what a mount would stop at.
    fn salvage_journal(&mut self, mark: Position, damage: &Error) -> Result<()> {
        let medium = self.medium.clone();
        let segments = medium.list_of(Kind::Journal)?;
        // The journal is recycled only behind a durable mark, so the edit with a later mark has been lost.
        let mark_is_recycled = segments.first().is_some_and(|first| first.number > mark.segment);
        if mark_is_recycled && !self.catalog_is_suspect {
            self.catalog_is_suspect = true;
            self.damaged.extend(medium.list_of(Kind::Catalog)?);
        }
        // Segments are numbered from 1. A catalog that has lost its mark says nothing against the journal.
        let has_mark = mark.segment > 0;
        if has_mark {
            self.add_finding(damage);
        }

        let mut next_seq = has_mark.then_some(mark.seq.0);
        let mut run = mark.run;
        for id in segments.into_iter().filter(|id| id.number >= mark.segment) {
            self.damaged.insert(id);
            let records = JournalSegment::salvage(&*medium, id.number)?;
            for record in records.iter().filter_map(|bytes| Record::parse(bytes)) {
                let seq = record.head.seq.0;
                let expected = next_seq.unwrap_or(seq);
                // The remains of a torn tail belong to an earlier run, or repeat a number.
                if record.head.run < run || seq < expected {
                    continue;
                }
                if seq > expected {
                    self.report_missing_records(expected, seq - expected, id);
                }
                // Only a change uses up a number.
                let is_change = matches!(record.head.kind, RecordKind::Change { .. });
                next_seq = Some(if is_change { seq + 1 } else { seq });
                run = record.head.run;
                self.replay(&record);
            }
        }
        Ok(())
    }

    fn report_missing_records(&mut self, first: u64, count: u64, noticed_in: SegmentId) {
        let location = self.medium.location(noticed_in);
        self.findings.push(format!(
            "{count} records of the journal, from number {first}, are missing in or before {location}; any that \
             were a file's last entries or changes to names cannot be listed"
        ));
    }

    fn replay(&mut self, record: &Record) {
        self.is_backup = false;
        for change in Change::decode_all(record.changes).unwrap_or_default() {
            self.apply(change);
        }
        let RecordKind::Change { entry: Some(head), .. } = record.head.kind else { return };
        if self.catalog.ledger(head.ledger).is_none() {
            self.findings
                .push(format!("the journal has entries for ledger {}, which does not exist", head.ledger));
            self.deleted.remove(&head.ledger);
            self.catalog.apply(Change::Ledger(head.ledger, Some(stand_in_ledger(head.ledger))));
        }
        let time = self.catalog.append(&head, record.data.len() as u64).expect("the ledger exists by now");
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

/// Reads the journal from `mark` to its end, as a mount does.
fn visit_records(medium: &dyn Medium, mark: Position, mut visit: impl FnMut(&Record)) -> Result<()> {
    let mut reader = journal::JournalReader::new(medium, mark)?;
    while let Some(found) = reader.next()? {
        visit(&found.record);
    }
    Ok(())
}
