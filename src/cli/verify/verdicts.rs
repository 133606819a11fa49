//! Decides what to say of each file.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use anyhow::{Result, ensure};

use super::audit::Audit;
use super::files::{self, Checked};
use super::report::{Report, Verdict};
use crate::cli::history::{Place, Words};
use crate::cli::time::show_to_the_second;
use crate::history::{Content, Doubt, Event, Noted, Stop, Tracked};
use crate::ids::LedgerId;
use crate::text::{self, escape};

/// A verdict, why, and the latest line of the history that it rests on.
type Judgement = (Verdict, String, u64);

struct Judge<'a> {
    audit: &'a Audit,
    words: Words,
}

pub fn judge_files(
    place: &Place,
    audit: &Audit,
    checked: &BTreeMap<LedgerId, Checked>,
    report: &mut Report,
) -> Result<()> {
    let judge = Judge { audit, words: Words::new(place.is_mount) };
    let present = files::walk(place, |dir, error| {
        report.add(Verdict::Note, dir, None, format!("it cannot be searched for new files: {error}"), false);
    });
    let mut accounted_for = BTreeSet::new();
    for (id, tracked) in audit.register.ledgers.iter().filter(|(_, tracked)| files::is_wanted(place, tracked))
    {
        let (verdict, detail, line) = match (&tracked.deleted, checked.get(id)) {
            (Some(deletion), _) => (Verdict::Deleted, judge.deletion(tracked, deletion), deletion.line),
            (None, Some(checked)) => judge.living(tracked, checked),
            // It got its first digest while the others were being read.
            (None, None) => continue,
        };
        let origin = tracked.moved.as_ref().map_or(&tracked.path, |(origin, _)| origin);
        report.add(verdict, origin, Some(*id), detail, audit.is_after_receipt(line));
        if tracked.deleted.is_none() {
            accounted_for.insert(checked[id].found_at.as_ref().unwrap_or(&tracked.path));
        }
    }
    for (path, (id, departure)) in &audit.register.vacated {
        let Some(tracked) = audit.register.ledgers.get(id) else { continue };
        if present.contains(path) && (tracked.deleted.is_some() || !is_same_file(place, path, &tracked.path))
        {
            let (detail, line) = judge.swap(path, departure);
            report.add(Verdict::Swapped, path, Some(*id), detail, audit.is_after_receipt(line));
        }
    }
    for path in present.iter().filter(|path| !accounted_for.contains(path)) {
        let detail = "no digest covers it: it is newer than the receipt, an in-place file, or a further name of a file";
        report.add(Verdict::New, path, None, detail.into(), false);
    }
    ensure!(
        place.below.is_empty() || !report.is_empty(),
        "no file is at or below {}, and the history has no digest of one there; check the path",
        escape(&place.below)
    );
    Ok(())
}

fn is_same_file(place: &Place, one: &[u8], other: &[u8]) -> bool {
    let inode_at =
        |path| place.root.join(OsStr::from_bytes(path)).symlink_metadata().ok().map(|file| file.ino());
    one == other || inode_at(one) == inode_at(other)
}

impl Judge<'_> {
    fn deletion(&self, tracked: &Tracked, deletion: &Noted) -> String {
        let by_and_when = self.words.by_and_when(&deletion.record);
        match tracked.moved {
            Some(_) => format!("as {}, {by_and_when}", escape(&tracked.path)),
            None => by_and_when,
        }
    }

    fn living(&self, tracked: &Tracked, checked: &Checked) -> Judgement {
        let doubt = self.audit.register.doubt_about(tracked);
        let (verdict, mut detail, line) = match &checked.content {
            _ if checked.keeps_moving => {
                (Verdict::Unknown, "it moved each time that it was read; try again".into(), 0)
            }
            Some(Content::Matches { size }) => return self.matching(tracked, checked, *size),
            Some(content) => match &tracked.lost {
                Some(loss) if explains(loss, content) => self.loss(loss),
                _ => mismatch(content),
            },
            None if doubt == Some(Doubt::Deletions) => {
                let detail = "it is gone, and the record of that may have been lost in a repair, or only counted in a full store";
                (Verdict::Unknown, detail.into(), 0)
            }
            None => (Verdict::Missing, "it is gone, and no record says why".into(), 0),
        };
        if let Some(path) = checked.found_at.as_ref().or(tracked.moved.as_ref().map(|_| &tracked.path)) {
            detail += &format!("; it was looked for at {}", escape(path));
        }
        (verdict, detail, line)
    }

    /// For a file of `size` bytes that matches all its digests.
    fn matching(&self, tracked: &Tracked, checked: &Checked, size: u64) -> Judgement {
        let is_vouched_for = |line| !self.audit.is_after_receipt(line);
        let vouched = tracked.digests.iter().rfind(|digest| is_vouched_for(digest.line));
        let has_moves_in_doubt = self.audit.register.doubt_about(tracked).is_some();
        if let Some(from) = &tracked.strayed_from {
            let detail =
                format!("it has come from {}, and no record says why; its bytes are intact", escape(from));
            return (Verdict::Altered, detail, 0);
        }
        if let Some(path) = checked.found_at.as_ref().filter(|_| !has_moves_in_doubt) {
            return (
                Verdict::Missing,
                format!("it is at {}, and no record says why; its bytes are intact", escape(path)),
                0,
            );
        }
        let Some(vouched) = vouched else {
            let detail = "its first digest is later than the receipt, and it matches that".into();
            return (Verdict::New, detail, tracked.digests[0].line);
        };
        let proved = vouched.prefix.length;
        if let Some(stop) = vouched.stopped_at {
            let why = match stop {
                Stop::Gap => "a gap follows that is too large to hash; copy what matters to a new file",
                Stop::Damage => "what follows could not be read for the digest",
            };
            return (
                Verdict::Unknown,
                format!("its first {proved} of {} bytes are intact, but {why}", vouched.size),
                0,
            );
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
        match (&checked.found_at, &tracked.moved) {
            (Some(path), _) => {
                let detail =
                    format!("to {}, by a change that has no record of its own; {content}", escape(path));
                (Verdict::Moved, detail, u64::MAX)
            }
            (None, Some((origin, last_move))) if *origin != tracked.path => {
                let by_and_when = self.words.by_and_when(&last_move.record);
                (
                    Verdict::Moved,
                    format!("to {} {by_and_when}; {content}", escape(&tracked.path)),
                    last_move.line,
                )
            }
            _ => (if size > proved { Verdict::Grown } else { Verdict::Intact }, content, 0),
        }
    }

    fn loss(&self, loss: &Noted) -> Judgement {
        let Event::Lost { start, .. } = loss.record.event else {
            unreachable!("the register has put it there")
        };
        let detail =
            format!("a repair {} found bytes lost, from {start} on", self.words.by_and_when(&loss.record));
        (Verdict::Unknown, detail, loss.line)
    }

    /// Returns the latest line that it rests on, too.
    fn swap(&self, path: &[u8], departure: &Noted) -> (String, u64) {
        let how = match departure.record.event {
            Event::Delete => "deleted",
            Event::Retire { .. } => "retired",
            _ => "moved away",
        };
        let mut detail = format!(
            "another file is here: the earlier one was {how} {}",
            self.words.by_and_when(&departure.record)
        );
        let mut line = departure.line;
        if let Some(arrival) = self.audit.register.refilled.get(path) {
            detail += &format!(", and this one came {}", self.words.by_and_when(&arrival.record));
            line = arrival.line;
        }
        (detail, line)
    }
}

/// Whether the first digest that has failed reaches into what was lost.
fn explains(loss: &Noted, content: &Content) -> bool {
    let Event::Lost { start, .. } = loss.record.event else { return false };
    match content {
        Content::Differs { digest, .. } => digest.prefix.length > start,
        Content::Unreadable(_) => true,
        _ => false,
    }
}

fn mismatch(content: &Content) -> Judgement {
    match content {
        Content::Differs { good, digest } => {
            let (end, time) = (digest.prefix.length.saturating_sub(1), show_to_the_second(digest.time));
            (
                Verdict::Altered,
                format!("bytes {good} to {end} do not match its digest of {time}"),
                digest.line,
            )
        }
        Content::Short { size, digest } => {
            let (length, time) = (digest.prefix.length, show_to_the_second(digest.time));
            (Verdict::Altered, format!("it has {size} bytes, and had {length} at {time}"), digest.line)
        }
        Content::GrownAfterSeal { size, sealed_at } => {
            (Verdict::Altered, format!("it has {size} bytes, and was sealed at {sealed_at}"), 0)
        }
        Content::Unreadable(error) => (Verdict::Unknown, format!("it cannot be read: {error}"), 0),
        Content::Matches { .. } => unreachable!("the caller has seen to that"),
    }
}
