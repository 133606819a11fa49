//! Retirement: a ledger leaves its name, whole and in one step, for `.bookie/retired/`.

use super::history::Draft;
use super::op::{Op, Subject};
use super::roll::is_where_it_rolled;
use super::{Call, Forbidden, Fs, MAX_NAME, Result};
use crate::catalog::{Body, Change, Inode, Ledger, UNLINKED};
use crate::events::Kind;
use crate::history::{Event, RecordedPath};
use crate::ids::{Ino, LedgerId};
use crate::space::Access;
use crate::text;

/// Rules are matched against the path that a retired ledger had. Only this much of one is kept.
const MAX_PATH: usize = 8192;

/// What follows a ledger that leaves its file.
pub(super) struct Successor {
    /// A new inode, for whichever of the two ledgers the file does not keep.
    pub ino: Ino,
    pub id: LedgerId,
    pub ledger: Ledger,
}

impl Fs {
    /// Retires the file's ledger and gives it a new one. Returns the retired ledger, unless it was empty.
    pub fn retire(&self, call: &Call, ino: Ino) -> Result<Option<LedgerId>> {
        let retired = self.change(call, "retire", Subject::Inode(ino), |op| {
            if let Some(id) = op.already_done() {
                return Ok(Some(LedgerId(id)));
            }
            let (id, ledger) = self.ledger(ino)?;
            if ledger.is_retired() {
                return Err(Forbidden::AlreadyRetired.into());
            }
            if ledger.size == 0 && !ledger.is_sealed() {
                return Ok(None);
            }
            op.start_new_ledger(ino)?;
            op.commit(Access::Alter, id.0)?;
            Ok(Some(id))
        })?;
        self.invalidate(ino);
        Ok(retired)
    }
}

impl Op<'_> {
    /// Stages the retirement of a file's ledger, and an empty one in its place.
    pub(super) fn start_new_ledger(&mut self, ino: Ino) -> Result<()> {
        self.admit_new_ledger(ino, 0)?;
        let successor = self.new_successor(ino)?;
        self.retire_ledger(ino, &successor, |to| Event::Retire { to, successor: Some(successor.id) })
            .map(drop)
    }

    pub(super) fn new_successor(&self, ino: Ino) -> Result<Successor> {
        Ok(Successor {
            ino: self.new_ino(self.fs.inode(ino)?.uid)?,
            id: LedgerId(self.new_id()?),
            ledger: self.fs.ledger(ino)?.1.successor(),
        })
    }

    /// Stages the ledger's move to a new inode in `retired/`. The file keeps its inode, and with it
    /// its names, readers and writers. `event` is given the ledger's new path.
    pub(super) fn retire_ledger(
        &mut self,
        ino: Ino,
        successor: &Successor,
        event: impl FnOnce(RecordedPath) -> Event,
    ) -> Result<&mut Draft> {
        let inode = self.fs.inode(ino)?;
        let (old_id, mut old) = self.fs.ledger(ino)?;
        if inode.links > 1 {
            // A retired ledger remembers only one path.
            self.note_min_age(&mut old, self.work_out_policy(ino).min_age);
        }
        let path = self.path_to_retire_under(ino).unwrap_or_else(|| UNLINKED.to_vec());
        self.changes
            .push(Change::Inode(successor.ino, Some(Inode { links: 1, ctime: self.call.now, ..inode })));
        self.copy_birth(ino, successor.ino);
        self.add_xattrs(successor.ino, self.catalog.xattrs(ino));
        self.set_ledger(successor.id, successor.ledger.clone());
        let to = self.file_as_retired(old_id, Ledger { inode: successor.ino, ..old }, &path)?;
        self.update(ino, |inode| inode.body = Body::File(successor.id))?;
        self.touch(ino)?;
        Ok(self.record(event(to), ino, &path))
    }

    /// Stages the move of a file that loses its last name. Its open handles move along, as after
    /// any rename, so a writer that has not noticed loses nothing.
    pub(super) fn retire_with_inode(&mut self, ino: Ino, path: &[u8]) -> Result<&mut Draft> {
        let (id, ledger) = self.fs.ledger(ino)?;
        // A rolled file is known by the path that it rolled from, which says nothing of who could reach it elsewhere.
        let has_moved = ledger.retired_from().is_some_and(|former| !is_where_it_rolled(path, former));
        let to = self.file_as_retired(id, ledger, path)?;
        self.update(ino, |inode| {
            inode.links = 1;
            if has_moved {
                inode.mode &= !0o077;
            }
        })?;
        Ok(self.record(Event::Retire { to, successor: None }, ino, path))
    }

    /// Returns the path that the ledger gets.
    fn file_as_retired(&mut self, id: LedgerId, ledger: Ledger, path: &[u8]) -> Result<RecordedPath> {
        let name = retired_name(path, id);
        self.set_name(Ino::RETIRED, &name, Some(ledger.inode))?;
        self.end_stay(id, ledger, path);
        Ok(RecordedPath::new(&self.catalog.path_in(Ino::RETIRED, &name)))
    }

    /// Stages a ledger as retired from `path`. One that has rolled keeps the path that it rolled from.
    pub(super) fn end_stay(&mut self, id: LedgerId, mut ledger: Ledger, path: &[u8]) {
        if path.len() > MAX_PATH || ledger.is_retired() {
            self.note_min_age(&mut ledger, self.settings.policy_for(|| path.to_vec()).min_age);
        }
        ledger.extras_mut().retired_from.get_or_insert(path[path.len().saturating_sub(MAX_PATH)..].into());
        self.set_ledger(id, ledger);
    }

    /// Tells the operator, who may have meant to free room, that a truncation has kept `size` bytes.
    pub(super) fn report_truncation(&self, ino: Ino, size: u64) {
        let topic = format!("{} was truncated", self.catalog.describe(ino));
        let text = format!(
            "{topic}, which frees no room: its {} are kept in .bookie/retired/ until deleted there",
            text::size(size)
        );
        self.fs.bookie.context.events.fold(Kind::Retired, topic, text);
    }
}

/// The last part of `path`, shortened if it has to be, then `~` and the ledger's id.
fn retired_name(path: &[u8], id: LedgerId) -> Vec<u8> {
    let suffix = format!("~{id}");
    let base = path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
    let continues_a_character = |byte: &u8| byte & 0xc0 == 0x80;
    let mut keep = base.len().min(MAX_NAME - suffix.len());
    while keep > 0 && base.get(keep).is_some_and(continues_a_character) {
        keep -= 1;
    }
    [&base[..keep], suffix.as_bytes()].concat()
}
