//! `status`: one screen for a person.

use std::time::Duration;

use console::Style;

use super::Snapshot;
use crate::config::show_time;
use crate::medium::ClusterReport;
use crate::text::{self, percent, size};

const BAR: usize = 20;
const WIDTH: usize = 100;

pub fn render(snapshot: &Snapshot, colour: bool) -> String {
    let paint = |word: &str, text: &str| {
        let style = match word {
            "writable" | "ok" => Style::new().green(),
            "warn" => Style::new().yellow(),
            _ => Style::new().red(),
        };
        style.bold().force_styling(colour).apply_to(text.to_owned()).to_string()
    };
    let mut lines = vec![format!("state: {}", paint(&snapshot.state, &snapshot.state))];
    if let Some(reason) = &snapshot.reason {
        let errno = if snapshot.state == "full" { "ENOSPC" } else { "EROFS" };
        lines.extend(wrap(&format!("Appends are refused with {errno}: {reason}.")));
    }
    lines.extend(snapshot.warnings.iter().map(|warning| format!("{} {warning}", paint("warn", "warning:"))));
    lines.push(String::new());
    for disk in &snapshot.disks {
        let filled = ((disk.usage * BAR as f64).round() as usize).min(BAR);
        lines.push(format!(
            "{:<7} [{}{}] {:>6} of {:>9} {:<8} {} {}",
            disk.role.word(),
            paint(&disk.state, &"#".repeat(filled)),
            ".".repeat(BAR - filled),
            percent(disk.usage),
            size(disk.total_bytes),
            disk.limit,
            paint(&disk.state, &format!("{:<6}", disk.state)),
            text::escape(disk.path.as_bytes()),
        ));
    }
    if let Some(cluster) = &snapshot.cluster {
        let ClusterReport { role, epoch, ensemble, write_quorum, ack_quorum, .. } = cluster;
        let states = cluster.census().map(|(state, count)| format!("{count} {state}"));
        lines.push(format!(
            "volume  {role}, epoch {epoch}; ensemble {ensemble}, write-quorum {write_quorum}, ack-quorum {ack_quorum}"
        ));
        lines.push(format!("bookies {}", states.join(", ")));
    }
    let [warn, low, full] =
        [snapshot.warn_threshold, snapshot.low_water_mark, snapshot.full_threshold].map(percent);
    let bytes = &snapshot.bytes;
    let outlook = snapshot
        .seconds_to_full
        .map_or(String::new(), |seconds| format!(", full in about {}", roughly(seconds)));
    lines.extend([
        format!("warn-threshold {warn}, low-water-mark {low}, full-threshold {full}"),
        String::new(),
        format!(
            "ledgers         {} ({} retired), holding {}",
            snapshot.ledgers,
            snapshot.retired_ledgers,
            size(bytes.content)
        ),
        format!("live            {} on disk, and {} cached", size(bytes.live), size(bytes.cached)),
        format!("retired         {} in .bookie/retired/", size(bytes.retired)),
        format!("reclaimable     {}", size(bytes.reclaimable)),
        format!("overhead        {} for the journal, catalog, index and reserve", size(bytes.overhead)),
        format!("other programs  {}", size(bytes.other_programs)),
        format!("available       {}", size(bytes.available)),
        format!("fill rate       {}/s{outlook}", size(snapshot.fill_rate as u64)),
    ]);
    lines.join("\n") + "\n"
}

fn roughly(seconds: u64) -> String {
    let unit = [86400, 3600, 60].into_iter().find(|unit| seconds >= 2 * unit).unwrap_or(1);
    show_time(Duration::from_secs(seconds / unit * unit))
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
