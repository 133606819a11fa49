//! `status`: one screen for a person.

use std::time::Duration;

use console::Style;

use super::Snapshot;
use super::snapshot::Disk;
use crate::ids::Time;
use crate::medium::{BookieState, ClusterReport};
use crate::space::{Condition, Mode, Share};
use crate::text::{self, percent, size};

const BAR: usize = 20;
const WIDTH: usize = 100;

pub fn render(snapshot: &Snapshot, colour: bool) -> String {
    let style = Style::new().bold().force_styling(colour);
    let mut lines = state_lines(snapshot, &style);
    lines.push(String::new());
    for disk in &snapshot.disks {
        lines.push(disk_line(disk, &style));
        if let Some(share) = disk.other_limit {
            lines.push(format!("{:<7} {}", "", gauge(share, &style)).trim_end().into());
        }
    }
    if let Some(cluster) = &snapshot.cluster {
        let ClusterReport { role, epoch, ensemble, write_quorum, ack_quorum, .. } = cluster;
        let states = BookieState::ALL.map(|state| format!("{} {state}", cluster.count(state)));
        lines.push(format!(
            "volume  {role}, epoch {epoch}; ensemble {ensemble}, write-quorum {write_quorum}, ack-quorum {ack_quorum}"
        ));
        lines.push(format!("bookies {}", states.join(", ")));
    }
    let [warn, low, full] =
        [snapshot.warn_threshold, snapshot.low_water_mark, snapshot.full_threshold].map(percent);
    lines.push(format!("warn-threshold {warn}, low-water-mark {low}, full-threshold {full}"));
    lines.push(String::new());
    lines.extend(usage_lines(snapshot));
    lines.extend(snapshot.last_backup.map(|seconds| format!("last backup     {}", ago(seconds))));
    if !snapshot.features.is_empty() {
        lines.push(format!("format          {}, with {}", snapshot.features.version(), snapshot.features));
    }
    lines.join("\n") + "\n"
}

fn state_lines(snapshot: &Snapshot, style: &Style) -> Vec<String> {
    let state_style =
        if snapshot.state == Mode::Writable { style.clone().green() } else { style.clone().red() };
    let mut lines = vec![format!("state: {}", state_style.apply_to(snapshot.state.word()))];
    if let Some(reason) = &snapshot.reason {
        let errno = if snapshot.state == Mode::Full { "ENOSPC" } else { "EROFS" };
        lines.extend(wrap(&format!("Appends are refused with {errno}: {reason}.")));
    }
    for warning in &snapshot.warnings {
        lines.push(format!("{} {warning}", style.clone().yellow().apply_to("warning:")));
    }
    lines.extend(snapshot.notes.iter().map(|note| format!("note: {note}")));
    lines
}

fn disk_line(disk: &Disk, style: &Style) -> String {
    let style = match disk.state {
        Condition::Ok => style.clone().green(),
        Condition::Warn => style.clone().yellow(),
        Condition::Full | Condition::Failed => style.clone().red(),
    };
    format!(
        "{:<7} {} {} {}",
        disk.role.word(),
        gauge(Share { used: disk.used_bytes, total: disk.total_bytes, limit: disk.limit }, &style),
        style.apply_to(format!("{:<6}", disk.state.word())),
        text::escape(disk.path.as_bytes()),
    )
}

fn gauge(share: Share, style: &Style) -> String {
    let filled = ((share.usage() * BAR as f64).round() as usize).min(BAR);
    format!(
        "[{}{}] {:>6} of {:>9} {:<8}",
        style.apply_to("#".repeat(filled)),
        ".".repeat(BAR - filled),
        percent(share.usage()),
        size(share.total),
        share.limit.word(),
    )
}

fn usage_lines(snapshot: &Snapshot) -> [String; 10] {
    let Snapshot { bytes, ledgers, retired_ledgers, .. } = snapshot;
    let outlook = snapshot
        .seconds_to_full
        .map(|seconds| format!(", full in about {}", text::duration(Duration::from_secs(seconds))));
    [
        format!("ledgers         {ledgers} ({retired_ledgers} retired), holding {}", size(bytes.content)),
        format!("live            {} on disk, and {} cached", size(bytes.live), size(bytes.cached)),
        format!("retired         {} in .bookie/retired/ and rolled files", size(bytes.retired)),
        format!("reclaimable     {}", size(bytes.reclaimable)),
        format!("in-place files  {}", size(bytes.in_place)),
        format!("history         {}", history_line(snapshot)),
        format!(
            "overhead        {} for the journal, catalog, index, filters and reserve",
            size(bytes.overhead)
        ),
        format!("other programs  {}", size(bytes.other_programs)),
        format!("available       {}", size(bytes.available)),
        format!("fill rate       {}/s{}", size(snapshot.fill_rate as u64), outlook.unwrap_or_default()),
    ]
}

fn history_line(snapshot: &Snapshot) -> String {
    let Some(history) = &snapshot.history else { return "none yet".into() };
    let receipt = match history.last_receipt {
        Some(seconds) => format!("last receipt {}", ago(seconds)),
        None => "no receipt yet".into(),
    };
    let [bytes, limit, stored] = [history.bytes, history.max_bytes, snapshot.bytes.history].map(size);
    format!("{bytes} of {limit}, {stored} on disk; {receipt}")
}

/// `seconds` count from 1970.
fn ago(seconds: u64) -> String {
    format!("{} ago", text::duration(Time::now().since(Time::from_millis(seconds * 1000))))
}

fn wrap(text: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for clause in text.split_inclusive("; ") {
        match lines.last_mut().filter(|line| line.len() + clause.len() <= WIDTH) {
            Some(line) => *line += clause,
            None => lines.push(clause.into()),
        }
    }
    lines.into_iter().map(|line| line.trim_end().into()).collect()
}
