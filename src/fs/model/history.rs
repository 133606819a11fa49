//! The history tells the truth in every state of a run, and no receipt ever raises a false alarm.

use std::collections::{BTreeMap, BTreeSet};

use super::emptying::{ROOT, appending};
use super::world::{Milestone, World};
use super::{READ_WRITE, Verdict};
use crate::bookie::{Piece, ReadPolicy};
use crate::fs::history::Attestation;
use crate::fs::{Caller, Error, Fs, GapBudget, NewNode, Result, SetAttr};
use crate::history::{
    Author, Chain, Content, Event, NumberedRecord, ReceiptStatus, Record, Register, Unrecorded,
};
use crate::ids::{Ino, LedgerId};
use crate::medium::Medium;
use crate::text::KIB;

const USER: Caller = Caller { uid: 1000, gid: 1000, pid: 0 };

/// Each name in the tree and in `retired/`, with its ledger.
type Tree = BTreeMap<Vec<u8>, Option<LedgerId>>;

impl World {
    /// Does a little of the work of the threads that tend the history and make receipts. Any of it may fail.
    pub fn work_on_history(&mut self) {
        let now = self.now();
        let _ = self.fs.tend_history(now);
        for id in self.fs.take_ended_ledgers() {
            if let Ok(hashed) = self.fs.hash_ledger(id, &mut GapBudget::default(), |_| {}) {
                let _ = self.fs.record_final_digest(&hashed, now);
            }
        }
        let mut attestation =
            self.attestation.take().unwrap_or_else(|| Attestation::begin(&self.fs, Author::default(), now));
        for _ in 0..self.rng.u32(1..20) {
            match attestation.step(&self.fs, || now, |_| {}) {
                Ok(None) | Err(Error::Wait) => {}
                Ok(Some(receipt)) if self.sync() => return self.receipts.push(receipt),
                Ok(Some(_)) | Err(_) => return,
            }
        }
        self.attestation = Some(attestation);
    }

    fn history_bytes(&self) -> Verdict<Vec<u8>> {
        let extent = self.fs.bookie.catalog.history_extent();
        let bytes = self.fs.read_history(extent.start, usize::MAX).map_err(|error| error.to_string())?;
        if bytes.len() as u64 != extent.end - extent.start {
            return Err(format!("the history gives {} bytes, and not {extent:?}", bytes.len()));
        }
        Ok(bytes)
    }

    fn records(&self) -> Vec<Record> {
        let bytes = self.history_bytes().unwrap();
        bytes.split_inclusive(|byte| *byte == b'\n').map(|line| Record::parse(line).unwrap()).collect()
    }

    /// Does what `bookiefs verify` does, and compares the names with what the records add up to.
    pub fn check_history(&mut self) -> Verdict {
        let mut chain = Chain::new(self.receipts.clone());
        let mut register = Register::default();
        let mut names = Some(Tree::new());
        for line in self.history_bytes()?.split_inclusive(|byte| *byte == b'\n') {
            let record = chain.add(line).ok_or_else(|| format!("no record: {}", line.escape_ascii()))?;
            match record.event {
                Event::Folding { .. } => self.reach(Milestone::RecordFolded),
                Event::Trim { .. } => self.reach(Milestone::HistoryTrimmed),
                _ => {}
            }
            names = names.and_then(|names| replay(names, &record, chain.lines()));
            register.apply(NumberedRecord { line: chain.lines(), record });
        }
        if let Some(found) = chain.first_break() {
            return Err(found.to_string());
        }
        for (receipt, status) in chain.receipts() {
            match status {
                ReceiptStatus::Matches => self.reach(Milestone::ReceiptVerified),
                ReceiptStatus::Trimmed => {}
                _ => return Err(format!("{receipt} is {status:?}")),
            }
        }
        let tree = tree_of(&self.fs);
        if let Some(names) = names.filter(|names| *names != tree) {
            return Err(format!("the records add up to {names:?}, and the tree is {tree:?}"));
        }
        check_ledgers(&self.fs, &register)
    }
}

fn tree_of(fs: &Fs) -> Tree {
    let catalog = &fs.bookie.catalog;
    let mut tree = Tree::new();
    for ino in catalog.inodes() {
        for (dir, name) in catalog.names_of(ino) {
            tree.insert(catalog.path_in(dir, &name), catalog.ledger_of(ino).map(|(id, _)| id));
        }
    }
    tree
}

/// `None` once the history is known to lack something.
fn replay(mut names: Tree, record: &Record, line: u64) -> Option<Tree> {
    let is_cut = record.file.as_ref().is_some_and(|file| file.path.is_cut());
    if is_cut || matches!(record.event, Event::Folding { .. }) || line == 1 && record.segment > 1 {
        return None;
    }
    let Some(file) = &record.file else { return Some(names) };
    let path = file.path.bytes();
    match &record.event {
        Event::Create => drop(names.insert(path, file.ledger)),
        Event::Link { to } => drop(names.insert(to.bytes(), file.ledger)),
        Event::Unlink { .. } | Event::Delete => drop(names.remove(&path)),
        Event::Rename { to } => {
            let is_moved =
                |other: &Vec<u8>, _: &mut _| matches!(other.strip_prefix(&path[..]), Some([] | [b'/', ..]));
            let moved: Vec<_> = names.extract_if(.., is_moved).collect();
            names.extend(moved.into_iter().map(|(old, id)| ([&to.bytes(), &old[path.len()..]].concat(), id)));
        }
        Event::Retire { to, successor } | Event::Roll { to, successor } => {
            for ledger in names.values_mut().filter(|ledger| **ledger == file.ledger) {
                *ledger = *successor;
            }
            if successor.is_none() {
                names.remove(&path);
            }
            names.insert(to.bytes(), file.ledger);
        }
        _ => {}
    }
    Some(names)
}

fn check_ledgers(fs: &Fs, register: &Register) -> Verdict {
    let catalog = &fs.bookie.catalog;
    for (id, tracked) in register.ledgers.iter().filter(|(_, tracked)| tracked.is_checkable()) {
        let unrecorded = register.unrecorded_for(tracked);
        let Some(ledger) = catalog.ledger(*id).filter(|ledger| !catalog.is_orphan(ledger.inode)) else {
            if unrecorded == Some(Unrecorded::Deletions) {
                continue;
            }
            return Err(format!("ledger {id} is missing with no record"));
        };
        let is_in_its_place = tracked.names().all(|name| catalog.at_path(name) == Some(ledger.inode));
        if tracked.strayed_from.is_some() || !is_in_its_place && unrecorded.is_none() {
            return Err(format!("ledger {id} has moved with no record: {tracked:?}"));
        }
        let mut pieces = Vec::new();
        fs.read(ledger.inode, 0, ledger.size, ReadPolicy::MayWait, &mut pieces)
            .map_err(|error| format!("{error:?}"))?;
        let bytes = pieces.iter().map(Piece::bytes).collect::<Vec<_>>().concat();
        match tracked.compare(&bytes[..], ledger.size, |_| {}) {
            Content::Matches { .. } => {}
            other => return Err(format!("ledger {id}: {other:?}")),
        }
    }
    Ok(())
}

fn make(world: &mut World, caller: Caller, name: &str) -> Result<Ino> {
    world.call_as(caller, |fs, call| Ok(fs.make(call, Ino::ROOT, name.as_bytes(), NewNode::File, 0o644)?.ino))
}

fn remove(world: &mut World, caller: Caller, name: &str) {
    world.call_as(caller, |fs, call| fs.remove(call, Ino::ROOT, name.as_bytes(), false)).unwrap();
}

fn attest(world: &mut World) {
    let before = world.receipts.len();
    while world.receipts.len() == before {
        world.work_on_history();
        world.fs.bookie.catch_up_without_threads();
    }
}

fn limit_history(world: &mut World, size: Option<u64>) {
    world.settings.history_max_size = size;
    world.mount_again().unwrap();
}

#[test]
fn every_deletion_on_a_disk_with_no_byte_left_has_its_record() {
    let mut world = World::with_config(1, "");
    limit_history(&mut world, None);
    let names: Vec<_> =
        (0..2000).map(|number| format!("{}-{number}.log", "service".repeat(number % 20))).collect();
    for name in &names {
        make(&mut world, ROOT, name).unwrap();
    }
    attest(&mut world);
    world.fs.bookie.checkpointer.checkpoint().unwrap();
    let least_used = world.sim.readings()[..2].iter().map(|reading| reading.used).min().unwrap();
    world.sim.disk().size = least_used;
    world.mount_again().unwrap();
    for name in &names {
        remove(&mut world, USER, name);
    }
    assert!(world.sync());
    world.mount_again().unwrap();
    let is_deletion = |record: &&Record| record.event == Event::Delete && record.author.uid == Some(USER.uid);
    assert_eq!(world.records().iter().filter(is_deletion).count(), names.len());
    world.check_history().unwrap();
}

#[test]
fn no_noise_of_a_user_pushes_out_a_record() {
    let mut world = World::with_config(1, "[[rule]]\npath = 'p*'\nmin-age = '1y'");
    limit_history(&mut world, Some(64 * KIB));
    let (attr, handle) =
        world.call_as(USER, |fs, call| fs.create(call, Ino::ROOT, b"pay", 0o644, READ_WRITE)).unwrap();
    world.call_as(USER, |fs, call| fs.write(call, appending(handle), b"kept")).unwrap();
    let own = make(&mut world, USER, "own").unwrap();
    attest(&mut world);
    for round in 0..3000 {
        for name in ["noise", "protected noise"] {
            make(&mut world, USER, name).unwrap();
            remove(&mut world, USER, name);
        }
        let set = SetAttr { mode: Some(round % 2), ..SetAttr::default() };
        world.call_as(USER, |fs, call| fs.set_attr(call, own, set)).unwrap();
    }
    world.call_as(USER, |fs, call| fs.rename(call, (Ino::ROOT, b"pay"), (Ino::ROOT, b"x"), true)).unwrap();
    remove(&mut world, USER, "own");
    make(&mut world, ROOT, "another's").unwrap();
    attest(&mut world);

    let records = world.records();
    assert_eq!(records[0].segment, 1);
    let about = |id: Ino| -> BTreeSet<_> {
        let is_about =
            |record: &&Record| record.file.as_ref().is_some_and(|file| file.ledger == Some(LedgerId(id.0)));
        records.iter().filter(is_about).map(|record| record.event.name()).collect()
    };
    assert_eq!(Vec::from_iter(about(attr.ino)), ["create", "digest", "rename"]);
    assert_eq!(Vec::from_iter(about(own)), ["chmod", "create", "delete", "digest"]);
    let creations = |record: &Record| match &record.event {
        Event::Create => 1,
        Event::Folded { counts, .. } => counts.get("create").copied().unwrap_or(0),
        _ => 0,
    };
    assert_eq!(records.iter().map(creations).sum::<u64>(), 6003);
    assert!(records.iter().any(|record| record.event == Event::Create && record.author.uid == Some(0)));
    world.check_history().unwrap();
}

#[test]
fn a_file_that_outlives_the_history_stays_covered_by_each_receipt() {
    let mut world = World::with_config(1, "");
    limit_history(&mut world, Some(16 * KIB));
    let old = LedgerId(make(&mut world, ROOT, "old").unwrap().0);
    for _ in 0..500 {
        attest(&mut world);
        let is_about_old =
            |record: &Record| record.file.as_ref().is_some_and(|file| file.ledger == Some(old));
        let since = world.records().into_iter().rev().take_while(|record| !is_about_old(record));
        assert!(since.map(|record| record.to_line().len() as u64).sum::<u64>() < 11 * KIB);
    }
    assert!(world.records()[0].segment > 20);
    assert!(world.history_bytes().unwrap().len() as u64 <= 17 * KIB);
}
