//! The history of a store that is not mounted: checking its chain, exporting it, and recording a repair in it.

use std::io::{self, Write};
use std::ops::Range;

use uuid::Uuid;

use super::Survey;
use crate::catalog::{Change, Head};
use crate::digest::RunningDigest;
use crate::error::Result;
use crate::format::HISTORY;
use crate::history::{Author, Chain, Event, File, LOST_BYTE, Record, RecordedPath, pack};
use crate::ids::{LedgerId, Time};
use crate::medium::Kind;

impl Survey {
    /// Visits a segment's stored part as a mount shows it, in pieces that end with a line.
    fn visit_segment(&self, number: u64, mut visit: impl FnMut(&[u8])) -> Result<()> {
        let id = LedgerId::of_segment(number);
        let mut visited = 0;
        for source in self.sources(id) {
            let block = source.load(&*self.medium)?;
            visit_lost(visited..block.span.offset, &mut visit);
            visit(&block.data);
            visited = block.span.end();
        }
        visit_lost(visited..self.catalog.ledger(id).map_or(0, |ledger| ledger.size), &mut visit);
        Ok(())
    }

    fn visit_history(&self, mut visit: impl FnMut(&[u8])) -> Result<()> {
        for (number, _) in self.catalog.segments() {
            self.visit_segment(number, &mut visit)?;
        }
        for (_, line) in self.catalog.waiting_lines(0) {
            visit(&line);
        }
        Ok(())
    }

    /// In a store that is damaged anyway, this would only repeat the findings.
    pub(super) fn check_history(&mut self) -> Result<()> {
        let Some(head) = self.catalog.history_head().cloned().filter(|_| self.findings.is_empty()) else {
            return Ok(());
        };
        // A backup's head is its store's, and covers bytes that the backup may lack.
        if self.is_backup && self.lost_ranges().iter().any(|(ledger, _)| ledger.segment().is_some()) {
            return Ok(());
        }
        let mut chain = Chain::default();
        self.visit_history(|bytes| {
            for line in bytes.split_inclusive(|byte| *byte == b'\n') {
                chain.add(line);
            }
        })?;
        if let Some(found) = chain.first_break() {
            self.findings.push(format!("the history has been altered: {found}"));
        } else if self.digest_of_segment(head.segment)? != head.digest {
            self.findings.push(format!(
                "the history has been altered: segment {} does not match its digest",
                head.segment
            ));
        }
        Ok(())
    }

    fn digest_of_segment(&self, number: u64) -> Result<RunningDigest> {
        let mut digest = RunningDigest::default();
        self.visit_segment(number, |bytes| digest.update(bytes))?;
        Ok(digest)
    }

    /// The counts that are under way end it as records.
    pub(super) fn export_history(&self, head: &Head, out: &mut impl Write) -> io::Result<()> {
        let mut written = Ok(());
        let visited = self.visit_history(|bytes| {
            if written.is_ok() {
                written = out.write_all(bytes);
            }
        });
        written.and(visited.map_err(io::Error::other))?;
        for uid in self.catalog.folded_users() {
            let Some(folded) = self.catalog.folded(uid) else { continue };
            let author = Author { uid, ..Author::default() };
            let record =
                Record { segment: head.segment, time: folded.last, event: folded.into(), file: None, author };
            out.write_all(&record.to_line())?;
        }
        out.flush()
    }

    /// Makes the history's rows agree with what is left of it, and adds the records of this repair.
    pub(super) fn record_repair(&mut self) -> Result<()> {
        if !self.features.contains(HISTORY.tag) {
            return Ok(());
        }
        let now = Time::now();
        let old_head = self.catalog.history_head().cloned();
        let mut head = self.mended_head(old_head.clone(), now)?;
        let has_lost_changes =
            self.catalog_is_suspect || self.damaged.iter().any(|id| id.kind == Kind::Journal);
        let has_lost_lines = self.losses.iter().any(|(ledger, _)| ledger.segment().is_some());
        let lost_records = has_lost_changes || has_lost_lines || old_head.as_ref() != Some(&head);
        if lost_records {
            head.intact_from = head.segment + 1;
        }

        let mut lines = self.take_waiting_lines(&head, old_head.is_some());
        let mut add = |event, file| {
            let author = Author::of_this_process();
            lines.push(Record { segment: head.segment, time: now, event, file, author }.to_line());
        };
        add(Event::Repair { findings: self.findings.len() as u64, lost_records }, None);
        for (id, bytes) in &self.losses {
            add(Event::Lost { start: bytes.start, end: bytes.end }, Some(self.describe_for_record(*id)));
        }
        let mut end = head.stored_end();
        for line in lines {
            end += line.len() as u64;
            self.catalog.apply(Change::waiting_line(end, Some(pack(&line))));
        }
        self.catalog.apply(head.row());
        Ok(())
    }

    fn mended_head(&self, old: Option<Head>, now: Time) -> Result<Head> {
        let last_stored = self.catalog.segments().next_back().map(|(number, _)| number);
        let segment = last_stored.max(old.as_ref().map(|old| old.segment)).unwrap_or(1);
        let digest = self.digest_of_segment(segment)?;
        let earlier_bytes = self.catalog.totals().history_bytes.saturating_sub(digest.length());
        let old = match old {
            Some(old) => old,
            None => Head::new(self.store_in_history()?.unwrap_or_else(Uuid::new_v4), now),
        };
        Ok(Head { segment, segment_start: old.segment_start.max(earlier_bytes), digest, ..old })
    }

    /// The id that the first line of any segment has, or a waiting one.
    fn store_in_history(&self) -> Result<Option<Uuid>> {
        let mut store = None;
        self.visit_history(|bytes| {
            let first_line = bytes.split(|byte| *byte == b'\n').next().and_then(Record::parse);
            if let Some(Record { event: Event::Segment { store: found, .. }, .. }) = first_line {
                store = Some(found);
            }
        })?;
        Ok(store)
    }

    /// Removes their rows, and returns the lines that are not stored yet. With no head, positions say nothing of that.
    fn take_waiting_lines(&mut self, head: &Head, has_positions: bool) -> Vec<Vec<u8>> {
        let mut lines = Vec::new();
        for (end, line) in self.catalog.waiting_lines(0).collect::<Vec<_>>() {
            self.catalog.apply(Change::waiting_line(end, None));
            let is_of_this_segment =
                Record::parse(&line).is_some_and(|record| record.segment == head.segment);
            if is_of_this_segment && (!has_positions || end > head.stored_end()) {
                lines.push(line);
            }
        }
        lines
    }

    fn describe_for_record(&self, id: LedgerId) -> File {
        let ledger = self.catalog.ledger(id);
        let path = ledger.and_then(|ledger| self.catalog.names().path(ledger.inode));
        let path = path.unwrap_or_else(|| self.catalog.describe_ledger(id).into());
        let size = ledger.map(|ledger| ledger.size);
        File {
            path: RecordedPath::new(&path),
            kind: None,
            ledger: Some(id),
            size,
            links: None,
            protected: false,
        }
    }
}

fn visit_lost(bytes: Range<u64>, visit: &mut impl FnMut(&[u8])) {
    const PIECE: [u8; 4096] = [LOST_BYTE; _];
    for start in bytes.clone().step_by(PIECE.len()) {
        visit(&PIECE[..(bytes.end - start).min(PIECE.len() as u64) as usize]);
    }
}
