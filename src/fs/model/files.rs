//! Operations on a file's bytes. Each is made on the store, and worked out on the oracle.

use std::time::Duration;

use super::names::FORBIDDEN;
use super::oracle::{Content, Node, ROLL_SIZE, ROLLING_NAMES};
use super::world::{Milestone, OpenFile, World};
use super::{READ_WRITE, Verdict, view};
use crate::clock::LARGE_STEP;
use crate::config::{OnOverwrite, OnTruncate};
use crate::format::TIME_STEPS;
use crate::fs::{Call, Error, OpenMode, SetAttr, Write};
use crate::ids::Ino;
use crate::space::Access;

impl World {
    fn error_if_not_resizable(&self, ino: Ino, size: u64) -> Option<Error> {
        let Node { content, retired, .. } = &self.oracle.nodes[&ino];
        let may_retire = size == 0 && self.settings.policy.on_truncate == OnTruncate::Retire;
        let is_allowed =
            size == content.size || (size > content.size || may_retire) && !content.sealed && !retired;
        (!is_allowed).then_some(FORBIDDEN)
    }

    fn resize(&mut self, ino: Ino, size: u64) {
        self.oracle.touch(ino, self.now());
        let node = self.oracle.node(ino);
        if size < node.content.size {
            self.start_new_ledger(ino);
        } else if size > node.content.size {
            node.gaps.push(node.content.size..size);
            node.content.add(&vec![0; (size - node.content.size) as usize]);
        }
    }

    fn start_new_ledger(&mut self, ino: Ino) {
        let old = self.oracle.nodes[&ino].clone();
        let content =
            Content { first_entry: old.content.entry_ids().end, aged_from: self.now(), ..Content::default() };
        *self.oracle.node(ino) =
            Node { content, gaps: Vec::new(), was_protected: false, ledger: self.tick, ..old };
        self.oracle.nodes.insert(Ino(u64::MAX - self.tick), Node { retired: true, ..old });
    }

    pub fn open(&mut self, ino: Ino) -> Verdict {
        let mode = OpenMode { truncate: self.rng.u32(..4) == 0, ..READ_WRITE };
        let error = if mode.truncate { self.error_if_not_resizable(ino, 0) } else { None };
        let Some(opened) = self.expect_change(Access::Alter, error, |fs, call| fs.open(call, ino, mode))?
        else {
            return Ok(());
        };
        if mode.truncate && self.oracle.nodes[&ino].content.size > 0 {
            self.resize(ino, 0);
            self.remember();
        }
        let node = &self.oracle.nodes[&ino];
        self.open.push(OpenFile {
            id: opened.handle,
            ino,
            next: node.content.size,
            ledger: node.ledger,
            fenced: false,
            is_moved: false,
        });
        Ok(())
    }

    pub fn truncate(&mut self, ino: Ino) -> Verdict {
        let present = self.oracle.nodes[&ino].content.size;
        let size = self.rng.choice([0, present / 2, present, present + 5000]).unwrap();
        let set = SetAttr { size: Some(size), ..SetAttr::default() };
        let error = self.error_if_not_resizable(ino, size);
        if self.expect_change(Access::Alter, error, |fs, call| fs.set_attr(call, ino, set))?.is_some() {
            self.resize(ino, size);
            self.remember();
        }
        Ok(())
    }

    pub fn close(&mut self, file: OpenFile) -> Verdict {
        self.fs.release(&Call::internal(self.now()), file.id).map_err(|error| error.to_string())?;
        self.open.retain(|other| other.id != file.id);
        if self.oracle.orphans().contains(&file.ino) && !self.is_open(file.ino) {
            self.note_if_orphan_is_gone(file.ino);
            self.delete_orphans()?;
        }
        Ok(())
    }

    fn some_line(&mut self) -> Vec<u8> {
        let longest = if self.rng.u32(..3) == 0 { 12_000 } else { 200 };
        let mut line = vec![b'\n'; self.rng.usize(1..longest)];
        // It is random at the end, or an older entry's bytes could complete one that death cut short.
        // That would be no fault, but the oracle takes such a write for absent.
        let last = line.len() - 1;
        let random = if self.rng.bool() { last } else { last.min(8) };
        self.rng.fill(&mut line[last - random..last]);
        if self.rng.u32(..3) == 0 {
            // As from stdio: text that ends within a line.
            line.pop();
            line.retain(|byte| *byte != 0);
            line.extend((0..8).map(|_| self.rng.alphanumeric() as u8));
        }
        line
    }

    pub fn write_with_the_clock_behind(&mut self, file: OpenFile) -> Verdict {
        // The oracle knows the last entry's time only if that is the latest.
        let content = self.oracle.nodes[&file.ino].content;
        if content.entries == 0 || self.fs.ledger(file.ino).unwrap().1.last_time != content.aged_from {
            return Ok(());
        }
        self.clock_error = 10 * LARGE_STEP;
        let verdict = self.write(file);
        self.clock_error = Duration::ZERO;
        verdict
    }

    pub fn write(&mut self, file: OpenFile) -> Verdict {
        let data = self.some_line();
        let node = self.oracle.nodes[&file.ino].clone();
        let size = node.content.size;
        let anywhere = self.rng.u64(..size + 3000);
        let offset =
            self.rng.choice([None, None, None, Some(file.next), Some(size), Some(anywhere)]).unwrap();
        let at = if file.is_moved { size } else { offset.unwrap_or(size) };
        // No kernel is simulated, so only the store knows which sizes it would have shown.
        let files = self.fs.files.lock();
        let was_emptied = file.ledger != node.ledger && files.has_yet_to_write(file.id);
        let carries_on = at == file.next || was_emptied || files.may_have_been_shown(file.id, at);
        drop(files);
        let was_overtaken = carries_on || file.next < at && !node.gaps.iter().any(|gap| gap.contains(&at));
        let overwrites =
            at < size && !was_overtaken && self.settings.policy.on_overwrite == OnOverwrite::Refuse;
        let error = (overwrites || node.content.sealed || file.fenced).then_some(FORBIDDEN);
        let (ledger_before, _) = self.fs.ledger(file.ino).unwrap();
        let write = Write {
            handle: file.id,
            offset: offset.unwrap_or(size),
            appends: offset.is_none(),
            drop_privileges: false,
        };
        if self.expect_change(Access::Append, error, |fs, call| fs.write(call, write, &data))?.is_none() {
            return Ok(());
        }

        if at > size && !carries_on && file.ledger == node.ledger {
            self.resize(file.ino, at);
        }
        self.open.iter_mut().find(|other| other.id == file.id).unwrap().next = at + data.len() as u64;
        let now = self.now();
        // With no room to list the feature, the entry gets the time of the one before it.
        let steps_back = node.content.aged_from.since(now) >= LARGE_STEP
            && self.fs.bookie.upgrader.features().contains(TIME_STEPS.tag);
        if steps_back {
            self.reach(Milestone::TimeStep);
        }
        self.oracle.node(file.ino).content.time_steps += usize::from(steps_back);

        // A roll may be put off for lack of space, so only the store knows whether there has been one.
        let live = self.fs.files.lock().get(file.id).unwrap().ino;
        if self.fs.ledger(live).unwrap().0 == ledger_before {
            self.add_entry(file.ino, &data);
            self.remember();
            return Ok(());
        }
        let newline = data.iter().rposition(|byte| *byte == b'\n').ok_or("a roll has cut a line")?;
        let (start, end) = data.split_at(newline + 1);
        self.add_entry(file.ino, start);
        if self.oracle.nodes[&file.ino].content.size < ROLL_SIZE {
            return Err("a roll has come early".into());
        }
        // A write that a roll cuts has no state between its two entries.
        if end.is_empty() {
            self.remember();
        }
        if live == file.ino {
            self.start_new_ledger(live)
        } else {
            self.roll_beside(file.ino, live)?
        }
        if !end.is_empty() {
            self.add_entry(live, end);
            self.oracle.node(live).content.aged_from = self.fs.ledger(live).unwrap().1.last_time;
            self.reach(Milestone::WriteCutByRoll);
        }
        self.remember();
        Ok(())
    }

    fn add_entry(&mut self, ino: Ino, data: &[u8]) {
        let now = self.now();
        let content = &mut self.oracle.node(ino).content;
        content.add(data);
        content.entries += 1;
        content.aged_from = now.max(content.aged_from);
        content.is_unprotected = false;
    }

    fn roll_beside(&mut self, old: Ino, new: Ino) -> Verdict {
        let [name] = self.oracle.names_of(old)[..] else {
            return Err("a file with several names has rolled".into());
        };
        if name.0 != Ino::ROOT || !ROLLING_NAMES.contains(&name.1) || !self.used_inodes.insert(new) {
            return Err(format!("{name:?} has rolled beside, to inode {new}"));
        }
        let birth = self.now();
        let Node { mode, file, content, .. } = self.oracle.nodes[&old];
        let content =
            Content { first_entry: content.entry_ids().end, aged_from: birth, ..Content::default() };
        self.oracle.node(old).retired = true;
        self.oracle
            .nodes
            .insert(new, Node { mode, file, content, birth, ledger: self.tick, ..Node::default() });
        self.oracle.names.insert(name, new);
        for open in self.open.iter_mut().filter(|open| open.ino == old) {
            open.ino = new;
            open.is_moved = true;
        }
        self.reach(Milestone::RollBeside);
        Ok(())
    }

    pub fn read(&mut self, ino: Ino) -> Verdict {
        let expected = self.oracle.nodes[&ino].content;
        match view::read_ledger(&self.fs, ino, &mut self.rng) {
            Ok(found) if found.content == expected => Ok(()),
            Err(_) if self.sim.disk().struck => Ok(()),
            found => Err(format!("inode {ino} reads as {found:?}, expected {expected:?}")),
        }
    }
}
