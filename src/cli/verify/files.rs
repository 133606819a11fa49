//! Reads the files that the history says should be there, and finds the others.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;

use super::audit::Audit;
use super::tree::{Kind, Tree};
use crate::cli::bulk::pool;
use crate::cli::history::Place;
use crate::history::{Content, Register, Tracked};
use crate::ids::LedgerId;

/// How often a file is looked for again because it has moved meanwhile.
const ROUNDS: u32 = 20;

pub struct Checked {
    /// Absent if no regular file is there.
    pub content: Option<Content>,
    /// Where it is, if the history has it elsewhere.
    pub found_at: Option<Vec<u8>>,
    /// The further name that `content` is about, if one does not lead to what the first does.
    pub bad_name: Option<Vec<u8>>,
    /// The history had more to say of it each time that it was read.
    pub keeps_moving: bool,
    /// That of its names when it was read.
    version: u64,
}

impl Checked {
    fn matches(&self) -> bool {
        matches!(self.content, Some(Content::Matches { .. }))
    }
}

/// Checks each ledger that should exist. On a mount they move meanwhile. A change and its record show at once, so the
/// history explains a file that has failed for that reason as soon as it is read on.
pub fn check_all(place: &Place, tree: &dyn Tree, audit: &mut Audit) -> Result<BTreeMap<LedgerId, Checked>> {
    let mut checked = BTreeMap::<LedgerId, Checked>::new();
    for round in 1..=ROUNDS {
        let is_due = |(id, tracked): &(&LedgerId, &Tracked)| match checked.get(id) {
            Some(earlier) => !earlier.matches() && earlier.version != tracked.version,
            None => round == 1 && is_wanted(place, tracked),
        };
        let living = audit.register.ledgers.iter().filter(|(_, tracked)| tracked.is_checkable());
        let due: Vec<_> = living.filter(is_due).map(|(id, tracked)| (*id, tracked)).collect();
        if due.is_empty() {
            break;
        }
        let mut results = check_in_parallel(tree, &audit.register, &due);
        if results.iter().any(|(_, result)| !result.matches()) {
            look_elsewhere(tree, audit, &mut results);
        }
        let has_failures = results.iter().any(|(_, result)| !result.matches() || result.found_at.is_some());
        checked.extend(results);
        if !has_failures {
            return Ok(checked);
        }
        audit.read_on()?;
    }
    for (id, result) in &mut checked {
        let Some(tracked) = audit.register.ledgers.get(id) else { continue };
        let has_moved_since = result.version != tracked.version;
        result.keeps_moving = has_moved_since && !result.matches();
        if has_moved_since {
            result.found_at = None;
        }
    }
    Ok(checked)
}

/// Whether it is in the part that was asked about, or has been since the first receipt.
pub fn is_wanted(place: &Place, tracked: &Tracked) -> bool {
    let origin = tracked.moved.as_ref().map(|(origin, _)| origin);
    tracked.names().chain(origin).chain(&tracked.strayed_from).any(|path| place.includes(path))
}

fn check_in_parallel(
    tree: &dyn Tree,
    register: &Register,
    due: &[(LedgerId, &Tracked)],
) -> Vec<(LedgerId, Checked)> {
    let total = due.iter().map(|(_, tracked)| tracked.covered()).fold(0, u64::saturating_add);
    let done = AtomicU64::new(0);
    let next = AtomicUsize::new(0);
    let work = || {
        let mut results = Vec::new();
        while let Some((id, tracked)) = due.get(next.fetch_add(1, Ordering::Relaxed)) {
            let advance = |bytes| {
                done.fetch_add(bytes, Ordering::Relaxed);
            };
            results.push((*id, check(tree, register, tracked, advance)));
        }
        results
    };
    std::thread::scope(|scope| {
        let (sender, receiver) = crossbeam_channel::unbounded();
        for _ in 0..pool::enough_jobs() {
            let sender = sender.clone();
            scope.spawn(move || sender.send(work()));
        }
        drop(sender);
        let bar = crate::progress::bar("verifying");
        let mut results = Vec::new();
        loop {
            match receiver.recv_timeout(Duration::from_millis(100)) {
                Ok(more) => results.extend(more),
                Err(error) if error.is_timeout() => bar(done.load(Ordering::Relaxed), total),
                Err(_) => return results,
            }
        }
    })
}

fn check(tree: &dyn Tree, register: &Register, tracked: &Tracked, advance: impl Fn(u64)) -> Checked {
    let content = read(tree, &tracked.path, tracked, advance);
    let first =
        Checked { content, found_at: None, bad_name: None, keeps_moving: false, version: tracked.version };
    if !first.matches() || register.unrecorded_for(tracked).is_some() {
        return first;
    }
    // A copy of the tree may have a file of its own for each name.
    for name in tracked.other_names.iter().filter(|name| !tree.is_same_file(name, &tracked.path)) {
        let content = read(tree, name, tracked, |_| {});
        if !matches!(content, Some(Content::Matches { .. })) {
            return Checked { content, bad_name: Some(name.clone()), ..first };
        }
    }
    first
}

/// `None` if no regular file is at `path`.
fn read(tree: &dyn Tree, path: &[u8], tracked: &Tracked, advance: impl Fn(u64)) -> Option<Content> {
    // A path that was cut short starts with a slash, and a forged one could lead anywhere.
    if path.split(|byte| *byte == b'/').any(|name| matches!(name, b"" | b"..")) {
        return None;
    }
    match tree.open(path) {
        Ok(opened) => opened.map(|(file, size)| tracked.compare(file, size, advance)),
        Err(error) => Some(Content::Unreadable(error)),
    }
}

/// Asks the tree where the ledgers are that have failed. That is only a hint: the digests decide.
fn look_elsewhere(tree: &dyn Tree, audit: &Audit, results: &mut [(LedgerId, Checked)]) {
    let paths = tree.ledger_paths();
    for (id, result) in
        results.iter_mut().filter(|(_, result)| !result.matches() && result.bad_name.is_none())
    {
        let tracked = &audit.register.ledgers[id];
        if let Some(path) = paths.get(id).filter(|path| **path != tracked.path)
            && let Some(content) = read(tree, path, tracked, |_| {})
        {
            result.content = Some(content);
            result.found_at = Some(path.clone());
        }
    }
}

/// The regular files in the part that was asked about. `on_failure` is told of each directory that cannot be listed.
pub fn walk(
    place: &Place,
    tree: &dyn Tree,
    mut on_failure: impl FnMut(&[u8], io::Error),
) -> BTreeSet<Vec<u8>> {
    if tree.is_file(&place.below) {
        return [place.below.clone()].into();
    }
    let mut files = BTreeSet::new();
    let mut pending = vec![place.below.clone()];
    if place.below.is_empty() {
        pending.push(b".bookie/retired".into());
    }
    while let Some(dir) = pending.pop() {
        let entries = tree.list(&dir).unwrap_or_else(|error| {
            on_failure(&dir, error);
            Vec::new()
        });
        for (name, kind) in entries {
            let path = if dir.is_empty() { name } else { [&dir[..], &name].join(&b'/') };
            match kind {
                Kind::Directory if path == b".bookie" => {}
                Kind::Directory => pending.push(path),
                Kind::File => drop(files.insert(path)),
            }
        }
    }
    files
}
