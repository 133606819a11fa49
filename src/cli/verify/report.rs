//! The findings, as they are printed, and the exit code that follows from them.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write, stdout};

use serde::Serialize;

use super::CANNOT_TELL;
use crate::ids::LedgerId;
use crate::text;

const TAMPERED: u8 = 1;

/// In the order in which they are printed, so that the worst are the last on the screen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Intact,
    Grown,
    New,
    Moved,
    Deleted,
    Swapped,
    Note,
    Unknown,
    Missing,
    Altered,
}

impl Verdict {
    fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

pub struct Conclusion {
    pub verdict: Verdict,
    pub detail: String,
    /// It rests on a record that no receipt vouches for.
    pub is_after_receipt: bool,
}

impl Conclusion {
    pub fn new(verdict: Verdict, detail: impl Into<String>) -> Conclusion {
        Conclusion { verdict, detail: detail.into(), is_after_receipt: false }
    }
}

/// The fields are in the order by which findings are sorted.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Finding {
    verdict: Verdict,
    path: Vec<u8>,
    ledger: Option<LedgerId>,
    detail: String,
    is_after_receipt: bool,
}

#[derive(Serialize)]
struct JsonLine<'a> {
    verdict: String,
    path: String,
    ledger: Option<LedgerId>,
    detail: &'a str,
    after_receipt: bool,
}

#[derive(Default)]
pub struct Report(Vec<Finding>);

impl Report {
    pub fn add(&mut self, path: &[u8], ledger: Option<LedgerId>, conclusion: Conclusion) {
        let Conclusion { verdict, detail, is_after_receipt } = conclusion;
        self.0.push(Finding { verdict, path: path.into(), ledger, detail, is_after_receipt });
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn exit_code(&self) -> u8 {
        match self.0.iter().map(|finding| finding.verdict).max() {
            Some(Verdict::Missing | Verdict::Altered) => TAMPERED,
            Some(Verdict::Unknown) => CANNOT_TELL,
            _ => 0,
        }
    }

    pub fn print(&mut self, as_json: bool, is_quiet: bool) -> io::Result<()> {
        self.0.sort();
        let mut out = BufWriter::new(stdout().lock());
        let mut has_marked = false;
        for finding in self.0.iter().filter(|finding| !is_quiet || finding.verdict > Verdict::New) {
            let Finding { verdict, path, ledger, detail, is_after_receipt } = finding;
            if as_json {
                let (verdict, path) = (verdict.word(), text::escape_for_json(path));
                let line =
                    JsonLine { verdict, path, ledger: *ledger, detail, after_receipt: *is_after_receipt };
                crate::cli::json::write_line(&mut out, &line)?;
            } else {
                let mark = if *is_after_receipt { '*' } else { ' ' };
                writeln!(out, "{:<7} {mark} {}: {detail}", verdict.word(), text::escape(path))?;
                has_marked |= is_after_receipt;
            }
        }
        if has_marked {
            writeln!(
                out,
                "* rests on records later than the receipt, which anyone with root could have added"
            )?;
        }
        if !as_json {
            writeln!(out, "{}", self.summary())?;
        }
        out.flush()
    }

    fn summary(&self) -> String {
        let mut counts = BTreeMap::<Verdict, u64>::new();
        for finding in self.0.iter().filter(|finding| finding.verdict != Verdict::Note) {
            *counts.entry(finding.verdict).or_default() += 1;
        }
        let counts: Vec<_> =
            counts.iter().map(|(verdict, count)| format!("{count} {}", verdict.word())).collect();
        let conclusion = match self.exit_code() {
            0 => "nothing is altered or missing with no record",
            TAMPERED => "something is altered or missing with no record",
            _ => "it cannot be told whether all is as it was",
        };
        format!("{}: {conclusion}", if counts.is_empty() { "no files".into() } else { counts.join(", ") })
    }
}
