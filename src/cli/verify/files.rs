//! Reads the files that the history says should be there, and finds the others.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;

use super::audit::Audit;
use crate::cli::bulk::pool;
use crate::cli::history::Place;
use crate::history::{Content, Register, Tracked};
use crate::ids::LedgerId;
use crate::long_path::open_parent;
use crate::text;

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
pub fn check_all(place: &Place, audit: &mut Audit) -> Result<BTreeMap<LedgerId, Checked>> {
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
        let mut results = check_in_parallel(&place.root, &audit.register, &due);
        if results.iter().any(|(_, result)| !result.matches()) {
            look_elsewhere(place, audit, &mut results);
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
    root: &Path,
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
            results.push((*id, check(root, register, tracked, advance)));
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

fn check(root: &Path, register: &Register, tracked: &Tracked, advance: impl Fn(u64)) -> Checked {
    let content = read(root, &tracked.path, tracked, advance);
    let first =
        Checked { content, found_at: None, bad_name: None, keeps_moving: false, version: tracked.version };
    if !first.matches() || register.unrecorded_for(tracked).is_some() {
        return first;
    }
    // A copy of the tree may have a file of its own for each name.
    for name in tracked.other_names.iter().filter(|name| !is_same_file(root, name, &tracked.path)) {
        let content = read(root, name, tracked, |_| {});
        if !matches!(content, Some(Content::Matches { .. })) {
            return Checked { content, bad_name: Some(name.clone()), ..first };
        }
    }
    first
}

pub fn is_same_file(root: &Path, one: &[u8], other: &[u8]) -> bool {
    let inode_at = |path| root.join(OsStr::from_bytes(path)).symlink_metadata().ok().map(|file| file.ino());
    one == other || inode_at(one) == inode_at(other)
}

fn open(path: &Path) -> io::Result<File> {
    let flags = OFlag::O_RDONLY | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
    if path.as_os_str().len() < libc::PATH_MAX as usize {
        return Ok(nix::fcntl::open(path, flags, Mode::empty())?.into());
    }
    let (dir, name) = open_parent(path)?;
    Ok(openat(dir, name, flags, Mode::empty())?.into())
}

/// `None` if no regular file is at `path`.
fn read(root: &Path, path: &[u8], tracked: &Tracked, advance: impl Fn(u64)) -> Option<Content> {
    // A path that was cut short starts with a slash, and a forged one could lead anywhere.
    if path.split(|byte| *byte == b'/').any(|name| matches!(name, b"" | b"..")) {
        return None;
    }
    let opened = open(&root.join(OsStr::from_bytes(path)));
    match opened.and_then(|file| Ok((file.metadata()?, file))) {
        Ok((metadata, file)) => metadata.is_file().then(|| tracked.compare(file, metadata.len(), advance)),
        Err(error) if is_absence(&error) => None,
        Err(error) => Some(Content::Unreadable(error)),
    }
}

fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        || matches!(error.raw_os_error(), Some(libc::ELOOP | libc::ENXIO))
}

/// Asks `.bookie/ledgers` where the ledgers are that have failed. That is only a hint: the digests decide.
fn look_elsewhere(place: &Place, audit: &Audit, results: &mut [(LedgerId, Checked)]) {
    let table = std::fs::read_to_string(place.root.join(".bookie/ledgers")).unwrap_or_default();
    let mut rows = table.lines().map(|row| row.split(' '));
    let Some(column) = rows.next().and_then(|mut names| names.position(|name| name == "path")) else {
        return;
    };
    let row_of = |mut fields: std::str::Split<char>| {
        Some((
            LedgerId(fields.next()?.parse().ok()?),
            text::unescape(fields.nth(column.checked_sub(1)?)?.as_bytes()),
        ))
    };
    let paths: BTreeMap<_, _> = rows.filter_map(row_of).collect();
    for (id, result) in
        results.iter_mut().filter(|(_, result)| !result.matches() && result.bad_name.is_none())
    {
        let tracked = &audit.register.ledgers[id];
        if let Some(path) = paths.get(id).filter(|path| **path != tracked.path)
            && let Some(content) = read(&place.root, path, tracked, |_| {})
        {
            result.content = Some(content);
            result.found_at = Some(path.clone());
        }
    }
}

/// The regular files in the part that was asked about. `on_failure` is told of each directory that cannot be listed.
pub fn walk(place: &Place, mut on_failure: impl FnMut(&[u8], io::Error)) -> BTreeSet<Vec<u8>> {
    let mut files = BTreeSet::new();
    let mut pending = vec![place.below.clone()];
    if place.below.is_empty() {
        pending.push(b".bookie/retired".into());
    }
    while let Some(dir) = pending.pop() {
        let full_path = place.root.join(OsStr::from_bytes(&dir));
        let entries = match full_path.read_dir() {
            Ok(entries) => entries,
            Err(_) if full_path.is_file() => {
                files.insert(dir);
                continue;
            }
            Err(error) if is_absence(&error) => continue,
            Err(error) => {
                on_failure(&dir, error);
                continue;
            }
        };
        for entry in entries.flatten() {
            let name = entry.file_name().into_vec();
            let path = if dir.is_empty() { name } else { [&dir[..], &name].join(&b'/') };
            match entry.file_type() {
                Ok(kind) if kind.is_dir() && path != b".bookie" => pending.push(path),
                Ok(kind) if kind.is_file() => {
                    files.insert(path);
                }
                _ => {}
            }
        }
    }
    files
}
