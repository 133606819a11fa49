//! Operations on a file's entries. Each is made on the store, and worked out on the oracle.

use super::Verdict;
use super::names::INVALID;
use super::oracle::Content;
use super::world::{OpenFile, World};
use crate::fs::Call;
use crate::fs::stream::protocol::{CursorAction, Request, Response};
use crate::ids::{EntryId, Ino, Time};
use crate::space::Access;

impl World {
    pub fn seal_or_fence(&mut self, ino: Ino) -> Verdict {
        if self.rng.bool() {
            self.fs.fence(&Call::default(), ino).map_err(|error| error.to_string())?;
            for file in self.open.iter_mut().filter(|file| file.ino == ino) {
                file.fenced = true;
            }
            return Ok(());
        }
        let has_worked = self.expect(Access::Alter, None, |fs, call| fs.seal(call, ino))?.is_some();
        // A seal can take hold even though its digest then cannot be stored.
        let has_taken_hold =
            self.fs.bookie.catalog.ledger_of(ino).is_some_and(|(_, ledger)| ledger.is_sealed());
        self.oracle.node(ino).content.sealed = has_worked || has_taken_hold;
        self.remember();
        Ok(())
    }

    /// The entries of a ledger with no gaps are its bytes, and their times go back only where the clock did.
    pub fn read_entries(&mut self, file: OpenFile) -> Verdict {
        if !self.sync() {
            return Ok(());
        }
        let node = &self.oracle.nodes[&file.ino];
        let mut found = Content::default();
        let mut latest = Time(0);
        let mut skip = 0;
        loop {
            let from = EntryId(node.content.first_entry + found.entries);
            let (entries, cut) =
                match self.fs.stream(&Call::default(), file.id, &Request::Read { from, skip }) {
                    Ok(Response::Entries { entries, cut, .. }) => (entries, cut),
                    Ok(Response::End { .. }) => break,
                    _ if self.sim.disk().struck => return Ok(()),
                    other => return Err(format!("entry {from} gives {other:?}")),
                };
            for (position, (time, data)) in entries.iter().enumerate() {
                found.time_steps += usize::from(*time < latest);
                latest = *time;
                found.add(data);
                if cut && position + 1 == entries.len() {
                    skip += data.len() as u32;
                } else {
                    found.entries += 1;
                    skip = 0;
                }
            }
        }
        let counts_agree =
            found.entries == node.content.entries && found.time_steps == node.content.time_steps;
        if !counts_agree || found.crc != node.content.crc && node.gaps.is_empty() {
            return Err(format!("the entries add up to {found:?}, expected {:?}", node.content));
        }
        Ok(())
    }

    pub fn use_cursor(&mut self, file: OpenFile) -> Verdict {
        // After this, the oracle knows which entries are confirmed: all.
        if !self.sync() {
            return Ok(());
        }
        let node = &self.oracle.nodes[&file.ino];
        let key = (node.file, self.rng.u8(b'x'..=b'y'));
        let end = node.content.entry_ids().end;
        let from = self.rng.u64(..=end);
        let to = self.rng.u64(from..=end + 1);
        let old = self.oracle.cursors.get(&key).cloned();
        let before = |entry: u64| (0..entry).collect();
        let (action, new) = match (self.rng.u32(..8), old.clone()) {
            (0, _) => (CursorAction::Remove, None),
            (1, _) => (CursorAction::Move(EntryId(to)), Some(before(to))),
            (2..6, Some(mut acked)) => {
                acked.extend(from..to);
                (CursorAction::Ack(vec![EntryId(from)..EntryId(to)]), Some(acked))
            }
            (_, old) => (CursorAction::Open(EntryId(to)), old.or_else(|| Some(before(to.min(end))))),
        };
        let is_valid = match action {
            CursorAction::Open(_) => true,
            CursorAction::Remove => old.is_some(),
            CursorAction::Move(_) | CursorAction::Ack(_) => old.is_some() && to <= end,
        };
        let access = match (&old, &new) {
            (None, _) => Access::Alter,
            (Some(_), Some(_)) => Access::Acknowledge,
            (Some(_), None) => Access::Free,
        };
        let request = Request::Cursor { name: char::from(key.1).into(), user: None, action };
        let answer = self
            .expect(access, (!is_valid).then_some(INVALID), |fs, call| fs.stream(call, file.id, &request))?;
        if answer.is_some() {
            match new {
                Some(acked) => self.oracle.cursors.insert(key, acked),
                None => self.oracle.cursors.remove(&key),
            };
            self.remember();
        }
        Ok(())
    }
}
