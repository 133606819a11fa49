//! Reads the history, and judges it against the receipts.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;

use super::report::{Conclusion, Report, Verdict};
use crate::cli::history::{HistoryFile, Place};
use crate::cli::time::show_to_the_second;
use crate::history::{Chain, Event, NumberedRecord, Receipt, ReceiptStatus, Register, Uncovered};

/// A follower learns of the latest entries a moment after their holder, and must not be taken for an older copy.
const FOLLOWERS_DELAY: Duration = Duration::from_secs(2);

const LEAVE_OUT: &str = "--since leaves out the earlier receipts";

pub struct Audit {
    lines: HistoryFile,
    chain: Chain,
    pub register: Register,
    /// Of the files that a matching receipt is about, the most whose digests have been trimmed.
    trimmed_files: u64,
    /// By the last matching receipt.
    uncovered: Uncovered,
}

impl Audit {
    pub fn read(place: &Place, lines: HistoryFile, receipts: Vec<Receipt>) -> Result<Audit> {
        let mut audit = Audit {
            lines,
            chain: Chain::new(receipts),
            register: Register::default(),
            trimmed_files: 0,
            uncovered: Uncovered::default(),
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
                if let Event::Attest { files, uncovered } = record.event {
                    self.trimmed_files =
                        self.trimmed_files.max(files.saturating_sub(self.register.checkable()));
                    self.uncovered = uncovered;
                }
            }
            self.register.apply(NumberedRecord { line, record });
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

    /// A receipt that cannot be checked is never made up for by a later one: the tampering may have come between them.
    pub fn report_on_history(&self, report: &mut Report) {
        let mut add = |verdict, detail| {
            report.add(crate::history::PATH.as_bytes(), None, Conclusion::new(verdict, detail))
        };
        let mut by_status = BTreeMap::<_, Vec<_>>::new();
        for (receipt, status) in self.chain.receipts() {
            by_status.entry(status).or_default().push(receipt);
        }
        for (status, receipts) in by_status {
            let (verdict, shown) = match status {
                ReceiptStatus::Matches => (Verdict::Note, receipts[receipts.len() - 1]),
                ReceiptStatus::Rewritten | ReceiptStatus::RolledBack => (Verdict::Altered, receipts[0]),
                _ => (Verdict::Unknown, receipts[receipts.len() - 1]),
            };
            let others = if receipts.len() > 1 {
                format!(" ({} such receipts)", receipts.len())
            } else {
                String::new()
            };
            add(verdict, self.explain(&shown, status) + &others);
        }
        if let Some(found) = self.chain.first_break() {
            add(Verdict::Altered, found.to_string());
        }
        if let Some((found, time)) = self.chain.excused_break() {
            let time = show_to_the_second(time);
            add(
                Verdict::Unknown,
                format!("{found}, and it says that a repair at {time} found records lost; {LEAVE_OUT}"),
            );
        } else if let Some(time) = self.chain.repaired().map(show_to_the_second) {
            add(
                Verdict::Note,
                format!(
                    "a repair at {time} found records lost, so later receipts prove nothing of earlier times"
                ),
            );
        }
        if self.trimmed_files > 0 {
            let files = self.trimmed_files;
            add(
                Verdict::Unknown,
                format!("the digests of {files} files that a receipt covers have been trimmed; {LEAVE_OUT}"),
            );
        }
        let Uncovered { left_out, withheld } = self.uncovered;
        if left_out > 0 {
            let detail = format!(
                "the store was full, so the last receipt does not cover what {left_out} files had gained"
            );
            add(Verdict::Unknown, detail + "; attest again");
        }
        if withheld > 0 {
            add(
                Verdict::Note,
                format!("{withheld} new files got no digest, as their owners were past their allowance"),
            );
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
                "it has been trimmed beyond {receipt_of}, by history-max-age or history-max-size; {LEAVE_OUT}"
            ),
            ReceiptStatus::LostInRepair(time) => format!(
                "it does not match {receipt_of}, and says that a repair at {} found records lost; {LEAVE_OUT}",
                show_to_the_second(time)
            ),
            ReceiptStatus::OfAnotherStore => format!(
                "{receipt_of} is for the store {}, and this is {}; the store has been replaced, or else give only this store's receipts",
                receipt.store,
                self.chain.store().unwrap_or_default()
            ),
        }
    }
}
