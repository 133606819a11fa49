//! `writers.json`: who is writing. It is what `bookiefs top` shows, and what `status` names when the store fills.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::fs::{FileActivity, Fs, Usage};
use crate::ids::Time;
use crate::text;

/// So many of the most recently written files are looked at.
const FILES: usize = 4096;
const NAMED_IN_STATUS: usize = 3;
/// So many bytes that were written at any time weigh as much as one of the last ten seconds.
const PAST_TO_PRESENT: u64 = 100;
const HEAVIEST_TO_LEAST_NAMED: u64 = 10;

#[derive(Serialize, Deserialize)]
pub struct Writers {
    pub time: String,
    /// The busiest come first.
    pub files: Vec<Row>,
    /// Each group with a quota that has such a file, and for a file in none, its directory.
    pub groups: Vec<Row>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Row {
    pub path: String,
    pub bytes_per_second: u64,
    pub lines_per_second: u64,
    pub refusals_per_second: u64,
    /// The totals are of what this worker has seen.
    pub written_bytes: u64,
    pub refusals: u64,
    /// For a file, these are of its fullest group.
    pub used_bytes: Option<u64>,
    pub quota_bytes: Option<u64>,
    /// For a group, these are of its busiest file.
    pub program: String,
    pub pid: u32,
    pub uid: u32,
}

impl Row {
    fn add(&mut self, other: &Row) {
        self.bytes_per_second += other.bytes_per_second;
        self.lines_per_second += other.lines_per_second;
        self.refusals_per_second += other.refusals_per_second;
        self.written_bytes += other.written_bytes;
        self.refusals += other.refusals;
    }

    fn in_group(&self, group: Option<&Usage>) -> Row {
        Row { used_bytes: group.map(|it| it.used), quota_bytes: group.map(|it| it.quota), ..self.clone() }
    }

    fn busiest_first(&self) -> Reverse<[u64; 3]> {
        Reverse([self.bytes_per_second, self.refusals_per_second, self.written_bytes])
    }
}

/// A file that has since been deleted has none.
fn row(fs: &Fs, file: &FileActivity) -> Option<Row> {
    let catalog = &fs.bookie.catalog;
    let (_, ledger) = catalog.ledger_of(file.ino)?;
    // Its last write may have rolled it.
    let (_, live) = catalog.last_of_lineage(ledger.file)?;
    Some(Row {
        path: catalog.describe(live.inode),
        bytes_per_second: file.per_second.bytes,
        lines_per_second: file.per_second.lines,
        refusals_per_second: file.per_second.refusals,
        written_bytes: file.total.bytes,
        refusals: file.total.refusals,
        program: file.writer.program.clone(),
        pid: file.writer.pid,
        uid: file.writer.uid,
        ..Row::default()
    })
}

pub fn take(fs: &Fs) -> Writers {
    let now = Time::now();
    let activity = fs.activity(FILES, now);
    let mut rows: Vec<_> =
        activity.iter().filter_map(|file| Some((row(fs, file)?, fs.groups_of(file.ino)))).collect();
    rows.sort_by_key(|(row, _)| row.busiest_first());

    let mut files = Vec::new();
    let mut groups = BTreeMap::<String, Row>::new();
    for (file, own_groups) in rows {
        let mut add_to = |path: String, group| {
            groups
                .entry(path.clone())
                .and_modify(|sum| sum.add(&file))
                .or_insert(Row { path, ..file.in_group(group) });
        };
        for group in &own_groups {
            add_to(text::escape(&group.path), Some(group));
        }
        if own_groups.is_empty() {
            add_to(directory_of(&file.path), None);
        }
        let fullest = own_groups.iter().max_by(|one, other| one.share().total_cmp(&other.share()));
        files.push(file.in_group(fullest));
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(Row::busiest_first);
    Writers { time: now.to_string(), files, groups }
}

/// What one program writes in one directory.
struct Culprit {
    /// The sums, with the path and the writer of its heaviest file.
    row: Row,
    files: usize,
    weight: u64,
}

/// A sentence for each of the programs that ask for most, with the commands that would stop it.
pub fn name_the_heaviest(fs: &Fs, mountpoint: &Path) -> Vec<String> {
    // What was written a while ago counts too: the writer may have given up at its first refusal.
    let weight = |file: &FileActivity| file.demand + file.total.bytes / PAST_TO_PRESENT;
    let mut activity = fs.activity(FILES, Time::now());
    activity.sort_by_key(|file| Reverse(file.total.bytes));
    let mut culprits = BTreeMap::<_, Culprit>::new();
    for (file, row) in activity.iter().filter_map(|file| Some((file, row(fs, file)?))) {
        let key = (directory_of(&row.path), row.program.clone(), row.uid);
        let culprit = culprits.entry(key).and_modify(|culprit| culprit.row.add(&row));
        let culprit = culprit.or_insert(Culprit { row, files: 0, weight: 0 });
        culprit.files += 1;
        culprit.weight += weight(file);
    }
    let mut culprits: Vec<_> = culprits.into_values().collect();
    culprits.sort_by_key(|culprit| Reverse(culprit.weight));
    let least = culprits.first().map_or(0, |heaviest| heaviest.weight / HEAVIEST_TO_LEAST_NAMED);
    let named = culprits.iter().take_while(|culprit| culprit.weight > least).take(NAMED_IN_STATUS);
    named.map(|culprit| culprit.sentence(mountpoint)).collect()
}

impl Culprit {
    fn sentence(&self, mountpoint: &Path) -> String {
        let Row { path, written_bytes, bytes_per_second, program, pid, uid, .. } = &self.row;
        let others =
            if self.files > 1 { format!(" and {} beside it", self.files - 1) } else { String::new() };
        format!(
            "{program} (pid {pid}, uid {uid}) has written {} to {path}{others}, now at {}/s; to stop that, \
             `kill {pid}` or `bookiefs fence {}`, and for next time set a quota",
            text::size(*written_bytes),
            text::size(*bytes_per_second),
            text::shell_word(&format!("{}/{path}", text::path(mountpoint))),
        )
    }
}

fn directory_of(path: &str) -> String {
    path.rsplit_once('/').map_or("/".into(), |(dir, _)| format!("{dir}/"))
}
