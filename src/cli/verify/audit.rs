//! Reads the history, and judges it against the receipts.

use std::time::Duration;

use anyhow::Result;

use super::report::{Report, Verdict};
use crate::cli::history::{Lines, Place};
use crate::cli::time::show_to_the_second;
use crate::history::{Chain, Event, Noted, Receipt, ReceiptStatus, Register};

/// A follower learns of the latest entries a moment after their holder, and must not be taken for an older copy.
const FOLLOWERS_DELAY: Duration = Duration::from_secs(2);

pub struct Audit {
    lines: Lines,
    chain: Chain,
    pub register: Register,
    /// Of the files that the last matching receipt is about, those whose digests have been trimmed, and those
    /// that a full store left out.
    trimmed_files: u64,
    left_out_files: u64,
}

impl Audit {
    pub fn read(place: &Place, receipts: Vec<Receipt>) -> Result<Audit> {
        let mut audit = Audit {
            lines: place.open_history()?,
            chain: Chain::new(receipts),
            register: Register::default(),
            trimmed_files: 0,
            left_out_files: 0,
        };
        audit.read_on()?;
        let is_short =
            |audit: &Audit| audit.chain.receipts().any(|(_, status)| status == ReceiptStatus::RolledBack);
        if place.is_mount && is_short(&audit) {
            std::thread::sleep(FOLLOWERS_DELAY);
            audit.read_on()?;
        }
        Ok(audit)
    }

    /// Takes in the lines that have been added since the last call.
    pub fn read_on(&mut self) -> Result<()> {
        while let Some(line) = self.lines.next()? {
            let Some(record) = self.chain.add(line) else { continue };
            let line = self.chain.lines();
            if line == self.chain.vouched_lines() {
                self.register.pass_receipt();
                if let Event::Attest { files, left_out } = record.event {
                    self.trimmed_files = files.saturating_sub(self.register.living());
                    self.left_out_files = left_out;
                }
            }
            self.register.apply(Noted { line, record });
        }
        Ok(())
    }

    pub fn has_matched_a_receipt(&self) -> bool {
        self.chain.vouched_lines() > 0
    }

    /// Whether no receipt vouches for this line of the history.
    pub fn is_after_receipt(&self, line: u64) -> bool {
        line > self.chain.vouched_lines()
    }

    pub fn judge_history(&self, report: &mut Report) {
        let mut add = |verdict, detail: String| {
            report.add(verdict, crate::history::PATH.as_bytes(), None, detail, false)
        };
        let with = |wanted: fn(&ReceiptStatus) -> bool| -> Vec<_> {
            self.chain.receipts().filter(|(_, status)| wanted(status)).collect()
        };
        let matching = with(|status| *status == ReceiptStatus::Matches);
        let failing = with(|status| matches!(status, ReceiptStatus::Rewritten | ReceiptStatus::RolledBack));
        let unusable = with(|status| {
            matches!(
                status,
                ReceiptStatus::OfAnotherStore | ReceiptStatus::Trimmed | ReceiptStatus::LostInRepair(_)
            )
        });
        let is_foreign = unusable.iter().all(|(_, status)| *status == ReceiptStatus::OfAnotherStore);
        let broken =
            self.chain.first_break().filter(|_| !(is_foreign && matching.is_empty() && failing.is_empty()));

        if let Some(found) = broken {
            add(Verdict::Altered, found.to_string());
        }
        if let Some((receipt, status)) = failing.first() {
            add(Verdict::Altered, self.explain(receipt, *status) + &and_more(failing.len()));
        }
        if let Some((receipt, status)) = unusable.last() {
            // A receipt that matches proves all that an older one would have.
            let is_superseded = matching.last().is_some_and(|(last, _)| last.time > receipt.time);
            let is_harmless = is_superseded || is_foreign && !(matching.is_empty() && failing.is_empty());
            let verdict = if is_harmless { Verdict::Note } else { Verdict::Unknown };
            add(verdict, self.explain(receipt, *status) + &and_more(unusable.len()));
        }
        if let Some((receipt, status)) = matching.last().filter(|_| broken.is_none()) {
            add(Verdict::Note, self.explain(receipt, *status) + &and_more(matching.len()));
        }
        if self.trimmed_files > 0 {
            let detail = format!(
                "the digests of {} files of that time have been trimmed from the history since; use a later receipt",
                self.trimmed_files
            );
            add(Verdict::Unknown, detail);
        }
        if self.left_out_files > 0 {
            let detail = format!(
                "the store was full, so the receipt does not cover what {} files had gained; use a later receipt",
                self.left_out_files
            );
            add(Verdict::Unknown, detail);
        }
    }

    fn explain(&self, receipt: &Receipt, status: ReceiptStatus) -> String {
        let receipt_of = format!("the receipt of {}", show_to_the_second(receipt.time));
        match status {
            ReceiptStatus::Matches => format!("it matches {receipt_of}"),
            ReceiptStatus::Rewritten => {
                format!("it does not match {receipt_of}, so it has been written again")
            }
            ReceiptStatus::RolledBack => {
                format!("it ends before {receipt_of}, so it has been cut, or the store is an older copy")
            }
            ReceiptStatus::Trimmed => format!(
                "it has been trimmed beyond {receipt_of}, by history-max-age or history-max-size; use a later receipt"
            ),
            ReceiptStatus::LostInRepair(time) => format!(
                "it does not match {receipt_of}, and says that a repair at {} found records lost; use a later receipt",
                show_to_the_second(time)
            ),
            ReceiptStatus::OfAnotherStore => format!(
                "{receipt_of} is for the store {}, and this is {}; the receipt is the wrong one, or the store has been replaced",
                receipt.store,
                self.chain.store().unwrap_or_default()
            ),
        }
    }
}

fn and_more(receipts: usize) -> String {
    if receipts > 1 { format!(" ({receipts} receipts in all)") } else { String::new() }
}
