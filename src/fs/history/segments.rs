//! The history's segments: beginning the first, appending the waiting lines, starting the next, trimming the oldest.

use std::time::Duration;

use super::{Draft, NewLines};
use crate::bookie::Append;
use crate::catalog::{Change, Head};
use crate::config::{Settings, show_size, show_time};
use crate::digest::RunningDigest;
use crate::events::Kind;
use crate::format::HISTORY;
use crate::fs::op::Op;
use crate::fs::{Call, Error, Fs, Result};
use crate::history::{Author, Event, Prefix};
use crate::ids::{LedgerId, OPERATORS, Time};
use crate::space::Access;
use crate::text;

/// A segment ends at this fraction of `history-max-size` or of `history-max-age`.
const SEGMENTS: u32 = 16;
/// Counts become a record after this long at the latest.
const LONGEST_COUNT: Duration = Duration::from_secs(3600);

/// `history-max-size`, as the file counts it, and `history-max-age`.
#[derive(Clone, Copy)]
pub struct Limits {
    pub size: u64,
    pub age: Duration,
}

impl Fs {
    pub(super) fn history_limits(&self, settings: &Settings) -> Limits {
        Limits { size: self.bookie.context.sizes.history_limit(settings), age: settings.history_max_age }
    }

    /// Does what time calls for, and what a full store has had to put off.
    pub fn tend_history(&self, now: Time) -> Result<()> {
        let call = Call::internal(now);
        self.bookie.committer.allows(Access::Control)?;
        // The lock is let go between batches. A full store can leave thousands.
        while self.with_op(&call, |op| op.append_batch_if_full()).unwrap_or(false) {}
        self.with_op(&call, |op| {
            op.begin_unless_of_format_1()?;
            op.trim_history()?;
            op.end_counts(LONGEST_COUNT)?;
            op.start_segment_if_due().map(drop)
        })
    }
}

impl Op<'_> {
    /// Whether the history has begun, or begins now. It cannot while a full disk has no room to list its feature.
    pub(super) fn begin_history(&self) -> Result<bool> {
        let bookie = &self.fs.bookie;
        if !bookie.upgrader.offer(&HISTORY)? {
            return Ok(false);
        }
        if self.catalog.waiting_part().is_some() {
            return Ok(true);
        }
        let random = [(); 4].map(|()| bookie.context.medium.salt().to_le_bytes());
        let random = random.as_flattened().try_into().expect("four words have 16 bytes");
        let head = Head::new(uuid::Builder::from_random_bytes(random).into_uuid(), self.call.real_time());
        match self.commit_first_line(Access::Control, &head, None) {
            Err(Error::Refused(_)) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    fn commit_first_line(&self, access: Access, head: &Head, previous: Option<Prefix>) -> Result<()> {
        let mut lines = NewLines { segment: head.segment, ..self.next_lines(&[]) };
        lines.add(&Draft::of_store(Event::Segment { store: head.store, previous }, Author::default()));
        lines.rows.push(head.row());
        Ok(self.fs.bookie.committer.commit(access, OPERATORS, lines.rows, None)?)
    }

    /// The bytes of lines that are appended as one entry. They take a fraction of the room that is kept for them.
    fn batch(&self) -> u64 {
        self.fs.bookie.context.sizes.allowance() / 4
    }

    /// Makes room for more waiting lines, if the store takes appends. Of a backlog, it leaves what it can to housekeeping.
    pub(super) fn make_room_for_lines(&self) -> Result<()> {
        while self.append_batch_if_full()?
            && self.fs.bookie.committer.room_for_records(&[]).headroom < self.batch()
        {}
        Ok(())
    }

    fn append_batch_if_full(&self) -> Result<bool> {
        let Some((_, waiting)) = self.catalog.waiting_part() else { return Ok(false) };
        if waiting.end - waiting.start
            < self.batch().min(self.fs.history_limits(&self.settings).size / u64::from(SEGMENTS))
        {
            return Ok(false);
        }
        let has_appended = self.append_batch()?;
        if self.start_segment_if_due()? {
            self.trim_history()?;
        }
        Ok(has_appended)
    }

    /// Moves the oldest waiting lines to the present segment's ledger. Returns whether there were any.
    pub(super) fn append_batch(&self) -> Result<bool> {
        let committer = &self.fs.bookie.committer;
        committer.allows(Access::Append)?;
        let Some(mut head) = self.catalog.history_head() else { return Ok(false) };
        let mut data = Vec::new();
        let mut changes = Vec::new();
        for (end, line) in self.catalog.waiting_lines() {
            data.extend(line);
            changes.push(Change::waiting_line(end, None));
            if data.len() as u64 >= self.batch() {
                break;
            }
        }
        if data.is_empty() {
            return Ok(false);
        }
        if self.catalog.ledger(head.ledger()).is_none() {
            committer.commit(Access::Alter, OPERATORS, vec![Change::empty_segment(head.segment)], None)?;
        }
        let append = Append::new(head.ledger(), head.digest.length(), &data, self.call.real_time());
        head.digest.update(&data);
        changes.push(head.row());
        committer.append(Append { changes, ..append }, None)?;
        Ok(true)
    }

    /// Returns whether it has. No line can wait across that, since each names its segment.
    pub(super) fn start_segment_if_due(&self) -> Result<bool> {
        let Some(head) = self.catalog.history_head() else { return Ok(false) };
        let limits = self.fs.history_limits(&self.settings);
        let now = self.call.real_time();
        let is_due = head.digest.length() >= limits.size / u64::from(SEGMENTS)
            || self.fs.clock.age(head.segment_began, now) >= limits.age / SEGMENTS
            || head.segment < head.intact_from;
        let has_backlog = self.catalog.history_extent().end - head.stored_end() > 2 * self.batch();
        if !is_due || has_backlog {
            return Ok(false);
        }
        self.fs.bookie.committer.allows(Access::Append)?;
        while self.append_batch()? {}
        // A `folding` line must not be trimmed while its count goes on.
        self.end_counts(Duration::ZERO)?;
        while self.append_batch()? {}

        let Some(ended) = self.catalog.history_head() else { return Ok(false) };
        let next = Head {
            segment: ended.segment + 1,
            segment_began: now,
            segment_start: ended.stored_end(),
            digest: RunningDigest::default(),
            ..ended
        };
        self.commit_first_line(Access::Alter, &next, Some(Prefix::from(&ended.digest)))?;
        Ok(true)
    }

    /// Turns the counts that began at least `ago` into records.
    pub(super) fn end_counts(&self, ago: Duration) -> Result<()> {
        for uid in self.catalog.folded_users() {
            if let Some(folded) = self.catalog.folded(uid)
                && self.call.now.distance_to(folded.first) >= ago
            {
                // In a full store the room is better kept for records. The count can go on.
                self.fs.bookie.committer.allows(Access::Append)?;
                let draft = Draft::of_store(folded.into(), Author { uid, ..Author::default() });
                self.commit_recorded(Access::Alter, vec![Change::folded(uid, None)], &draft)?;
            }
        }
        Ok(())
    }

    /// Deletes the oldest segments while a limit calls for it. The present one stays.
    fn trim_history(&self) -> Result<()> {
        let Some(head) = self.catalog.history_head() else { return Ok(()) };
        let limits = self.fs.history_limits(&self.settings);
        for (number, ledger) in self.catalog.segments() {
            let extent = self.catalog.history_extent();
            let age = self.fs.clock.age(ledger.last_time, self.call.real_time());
            let cause = if number >= head.segment {
                break;
            } else if age >= limits.age {
                format!("history-max-age={}", show_time(limits.age))
            } else if extent.end - extent.start > limits.size {
                format!("history-max-size={}", show_size(limits.size))
            } else {
                break;
            };
            let draft = Draft::of_store(Event::Trim { dropped: number }, Author::of_cause(&cause));
            self.commit_recorded(
                Access::Free,
                vec![Change::Ledger(LedgerId::of_segment(number), None)],
                &draft,
            )?;
            if age < limits.age {
                let topic = format!("the history is at {cause}");
                let text = format!(
                    "{topic}, and has dropped records of {} ago; raise that to keep them",
                    text::duration(age)
                );
                self.fs.bookie.context.events.fold(Kind::Notice, topic, text);
            }
        }
        Ok(())
    }
}
