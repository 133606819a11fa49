//! Decides what to say of each file.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::audit::Audit;
use super::files::{self, Checked};
use super::report::{Conclusion, Report, Verdict};
use super::tree::Tree;
use crate::cli::history::{Place, Words};
use crate::cli::time::show_to_the_second;
use crate::history::{Content, Event, NumberedRecord, Stop, Tracked, Unrecorded};
use crate::ids::LedgerId;
use crate::text::{self, escape};

const RETIRED: &str = ".bookie/retired";

/// What a conclusion is drawn from, besides the file.
struct Evidence<'a> {
    tree: &'a dyn Tree,
    audit: &'a Audit,
    words: Words,
}

pub fn report_on_files(
    place: &Place,
    tree: &dyn Tree,
    audit: &Audit,
    checked: &BTreeMap<LedgerId, Checked>,
    report: &mut Report,
) -> Result<()> {
    let evidence = Evidence { tree, audit, words: Words::new(place.is_mount) };
    let present = files::walk(place, tree, |dir, error| {
        report.add(
            dir,
            None,
            Conclusion::new(Verdict::Note, format!("it cannot be searched for new files: {error}")),
        );
    });
    let mut accounted_for = BTreeSet::new();
    for (id, tracked) in audit.register.ledgers.iter().filter(|(_, tracked)| files::is_wanted(place, tracked))
    {
        let origin = tracked.moved.as_ref().map_or(&tracked.path, |(origin, _)| origin);
        if let Some(deletion) = &tracked.deleted {
            report.add(origin, Some(*id), evidence.on_deleted(tracked, deletion));
        } else if let Some(checked) = checked.get(id) {
            let whole_path = checked.found_at.as_ref().filter(|_| origin.starts_with(b"/"));
            let path = checked.bad_name.as_ref().or(whole_path).unwrap_or(origin);
            report.add(path, Some(*id), evidence.on_existing(tracked, checked));
            accounted_for.insert(checked.found_at.as_ref().unwrap_or(&tracked.path));
            accounted_for.extend(&tracked.other_names);
            if checked.found_at.is_some() && present.contains(&tracked.path) {
                let detail = "another file is here, and the earlier one has left with no record of its own";
                report.add(&tracked.path, Some(*id), Conclusion::new(Verdict::Swapped, detail));
            }
        }
    }
    for (path, (id, departure)) in &audit.register.vacated {
        let Some(tracked) = audit.register.ledgers.get(id) else { continue };
        if present.contains(path) && (tracked.deleted.is_some() || !tree.is_same_file(path, &tracked.path)) {
            report.add(path, Some(*id), evidence.on_swapped(path, departure));
        }
    }
    for path in present.iter().filter(|path| !accounted_for.contains(path)) {
        let detail = "no digest covers it, as for a file that is newer than the receipt, or an in-place file";
        report.add(path, None, Conclusion::new(Verdict::New, detail));
    }
    ensure!(
        place.below.is_empty() || !report.is_empty(),
        "no file is at or below {}, and the history has no digest of one there; check the path",
        escape(&place.below)
    );
    Ok(())
}

impl Evidence<'_> {
    /// A conclusion that rests on the history's line `line`.
    fn by_line(&self, line: u64, verdict: Verdict, detail: impl Into<String>) -> Conclusion {
        Conclusion { is_after_receipt: self.audit.is_after_receipt(line), ..Conclusion::new(verdict, detail) }
    }

    fn on_deleted(&self, tracked: &Tracked, deletion: &NumberedRecord) -> Conclusion {
        let mut detail = self.words.by_and_when(&deletion.record);
        if tracked.moved.is_some() {
            detail = format!("as {}, {detail}", escape(&tracked.path));
        }
        self.by_line(deletion.line, Verdict::Deleted, detail)
    }

    fn on_existing(&self, tracked: &Tracked, checked: &Checked) -> Conclusion {
        let mut conclusion = match &checked.content {
            _ if checked.keeps_moving => {
                Conclusion::new(Verdict::Unknown, "it moved each time that it was read; try again")
            }
            Some(Content::Matches { size }) => return self.on_matching(tracked, checked, *size),
            Some(content) => self.on_loss(tracked, content).unwrap_or_else(|| self.on_mismatch(content)),
            None => self.on_absent(tracked),
        };
        let elsewhere = checked.found_at.as_ref().or(tracked.moved.as_ref().map(|_| &tracked.path));
        if let Some(path) = elsewhere.filter(|_| checked.bad_name.is_none()) {
            conclusion.detail += &format!("; it was looked for at {}", escape(path));
        }
        conclusion
    }

    fn on_absent(&self, tracked: &Tracked) -> Conclusion {
        let has = |path: &str| self.tree.inode_at(path.as_bytes()).is_some();
        if tracked.path.starts_with(RETIRED.as_bytes()) && has(".bookie/status") && !has(RETIRED) {
            let detail = "this copy of a mount lacks .bookie/retired/, which is not listed; copy that by name, or export the store";
            return Conclusion::new(Verdict::Unknown, detail);
        }
        if self.audit.register.unrecorded_for(tracked) == Some(Unrecorded::Deletions) {
            let detail = "it is gone, and the record of that may have been lost in a repair, or only counted in a full store";
            return Conclusion::new(Verdict::Unknown, detail);
        }
        Conclusion::new(Verdict::Missing, "it is gone, and no record says why")
    }

    /// For a file of `size` bytes that matches all its digests.
    fn on_matching(&self, tracked: &Tracked, checked: &Checked, size: u64) -> Conclusion {
        if let Some(from) = &tracked.strayed_from {
            let detail =
                format!("it has left {}, and no record says why; its bytes are intact", escape(from));
            return Conclusion::new(Verdict::Altered, detail);
        }
        if let Some(path) = &checked.found_at
            && self.audit.register.unrecorded_for(tracked).is_none()
        {
            let detail = format!("it is at {}, and no record says why; its bytes are intact", escape(path));
            return Conclusion::new(Verdict::Missing, detail);
        }
        let Some(vouched) = tracked.digests.iter().rfind(|digest| !self.audit.is_after_receipt(digest.line))
        else {
            let detail = "its first digest is later than the receipt, and it matches that";
            return self.by_line(tracked.digests[0].line, Verdict::New, detail);
        };
        let proved = vouched.prefix.length;
        if let Some(stop) = vouched.stopped_at {
            let why = match stop {
                Stop::Gap => "a gap follows that is too large to hash; copy what matters to a new file",
                Stop::Damage => "what follows could not be read for the digest",
            };
            let detail = format!("its first {proved} of {} bytes are intact, but {why}", vouched.size);
            return Conclusion::new(Verdict::Unknown, detail);
        }
        let mut content = if size > proved {
            format!(
                "its first {} are intact, and {} have come since",
                text::size(proved),
                text::size(size - proved)
            )
        } else {
            format!("all {} are intact", text::size(size))
        };
        if tracked.predates_history {
            let since = show_to_the_second(tracked.digests[0].time);
            content += &format!(
                "; it is older than the history, so this shows only that it has not changed since {since}"
            );
        }
        match self.on_moved(tracked, checked) {
            Some(moved) => Conclusion { detail: format!("{}; {content}", moved.detail), ..moved },
            None => Conclusion::new(if size > proved { Verdict::Grown } else { Verdict::Intact }, content),
        }
    }

    fn on_moved(&self, tracked: &Tracked, checked: &Checked) -> Option<Conclusion> {
        if let Some(path) = checked.found_at.as_ref().filter(|_| !tracked.has_cut_path()) {
            return Some(Conclusion::new(
                Verdict::Moved,
                format!("to {} {}", escape(path), self.with_no_record()),
            ));
        }
        let (_, last_move) = tracked.moved.as_ref().filter(|(origin, _)| *origin != tracked.path)?;
        let path = escape(checked.found_at.as_ref().unwrap_or(&tracked.path));
        Some(self.by_line(
            last_move.line,
            Verdict::Moved,
            format!("to {path} {}", self.how_it_left(last_move)),
        ))
    }

    /// A move that has no record of its own shows in the next digest.
    fn how_it_left(&self, departure: &NumberedRecord) -> String {
        match departure.record.event {
            Event::Digest { .. } => self.with_no_record(),
            _ => self.words.by_and_when(&departure.record),
        }
    }

    fn with_no_record(&self) -> String {
        let users: Vec<_> = self.audit.register.noisy_users.iter().map(|uid| self.words.user(*uid)).collect();
        let whose = if users.is_empty() {
            String::new()
        } else {
            format!(", as were some of {}", users.join(" and "))
        };
        format!("by a change that was only counted{whose}")
    }

    /// `None` unless the first digest that has failed reaches into what a repair found lost.
    fn on_loss(&self, tracked: &Tracked, content: &Content) -> Option<Conclusion> {
        let loss = tracked.lost.as_ref()?;
        let Event::Lost { start, .. } = loss.record.event else { return None };
        let is_explained = match content {
            Content::Differs { digest, .. } => digest.prefix.length > start,
            other => matches!(other, Content::Unreadable(_)),
        };
        let detail =
            format!("a repair found bytes lost from {start} on, {}", self.words.by_and_when(&loss.record));
        is_explained.then(|| self.by_line(loss.line, Verdict::Unknown, detail))
    }

    fn on_mismatch(&self, content: &Content) -> Conclusion {
        match content {
            Content::Differs { good, digest } => {
                let (end, time) = (digest.prefix.length.saturating_sub(1), show_to_the_second(digest.time));
                self.by_line(
                    digest.line,
                    Verdict::Altered,
                    format!("bytes {good} to {end} do not match its digest of {time}"),
                )
            }
            Content::Short { size, digest } => {
                let (length, time) = (digest.prefix.length, show_to_the_second(digest.time));
                self.by_line(
                    digest.line,
                    Verdict::Altered,
                    format!("it has {size} bytes, and had {length} at {time}"),
                )
            }
            Content::GrownAfterSeal { size, sealed_at } => Conclusion::new(
                Verdict::Altered,
                format!("it has {size} bytes, and was sealed at {sealed_at}"),
            ),
            Content::Unreadable(error) => {
                Conclusion::new(Verdict::Unknown, format!("it cannot be read: {error}"))
            }
            Content::Matches { .. } => unreachable!("the caller has seen to that"),
        }
    }

    fn on_swapped(&self, path: &[u8], departure: &NumberedRecord) -> Conclusion {
        let how = match departure.record.event {
            Event::Delete | Event::Unlink { .. } => "deleted",
            Event::Retire { .. } => "retired",
            _ => "moved away",
        };
        let mut detail =
            format!("another file is here: the earlier one was {how} {}", self.how_it_left(departure));
        let arrival = self.audit.register.refilled.get(path);
        if let Some(arrival) = arrival {
            detail += &format!(", and this one came {}", self.words.by_and_when(&arrival.record));
        }
        self.by_line(arrival.map_or(departure.line, |arrival| arrival.line), Verdict::Swapped, detail)
    }
}
