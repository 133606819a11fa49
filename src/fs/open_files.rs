//! Who has what open, and which resent requests were already carried out. All of it follows from the table.

use rustc_hash::FxHashMap;

use super::table::{Handle, HandleId, Receipt, Table};
use super::{Error, Result};
use crate::catalog::Inode;
use crate::config::Policy;
use crate::ids::Ino;

#[derive(Default)]
pub(super) struct Opened {
    handles: u32,
    readers: u32,
    writers: u32,
    /// The kernel's tokens for the handles that wait for an entry.
    pub followers: Vec<u64>,
    /// The path's policy, and the revision of the names that it was worked out for.
    pub policy: Option<(u64, Policy)>,
}

pub(super) struct OpenFiles {
    pub table: Table,
    pub inodes: FxHashMap<Ino, Opened>,
    /// Removed directories and FIFOs that the kernel still knows. It opens those without telling us.
    pub ghosts: FxHashMap<Ino, Inode>,
    free_slots: Vec<usize>,
    pub receipt_cursor: usize,
    /// By request: what the last worker did, and may not have answered.
    pub inherited: FxHashMap<u64, (Receipt, u64)>,
}

impl OpenFiles {
    pub fn new(table: Table) -> OpenFiles {
        let (inodes, ghosts, inherited) = Default::default();
        let mut open = OpenFiles {
            table: table.clone(),
            inodes,
            ghosts,
            free_slots: Vec::new(),
            receipt_cursor: 0,
            inherited,
        };
        for (slot, handle) in table.handles() {
            match handle {
                Some((_, handle)) => open.count(&handle),
                None => open.free_slots.push(slot),
            }
        }
        open.inherited =
            table.receipts().map(|(receipt, request, _, answer)| (request, (receipt, answer))).collect();
        open
    }

    fn count(&mut self, handle: &Handle) {
        let opened = self.inodes.entry(handle.ino).or_default();
        opened.handles += 1;
        opened.readers += u32::from(handle.reads);
        opened.writers += u32::from(handle.writes);
    }

    pub fn is_open(&self, ino: Ino) -> bool {
        self.inodes.contains_key(&ino)
    }

    pub fn has_readers(&self, ino: Ino) -> bool {
        self.inodes.get(&ino).is_some_and(|opened| opened.readers > 0)
    }

    pub fn has_writers(&self, ino: Ino) -> bool {
        self.inodes.get(&ino).is_some_and(|opened| opened.writers > 0)
    }

    pub fn get(&self, id: HandleId) -> Result<Handle> {
        self.table.handle(id).ok_or(Error::BadHandle)
    }

    pub fn all(&self) -> impl Iterator<Item = (HandleId, Handle)> {
        self.table.handles().filter_map(|(_, handle)| handle)
    }

    /// Makes sure that the next `insert` cannot fail.
    pub fn reserve(&mut self) -> Result<()> {
        if self.free_slots.is_empty() {
            self.free_slots.push(self.table.new_handle_slot().ok_or(Error::TooManyOpen)?);
        }
        Ok(())
    }

    pub fn insert(&mut self, handle: Handle) -> Result<HandleId> {
        self.reserve()?;
        self.count(&handle);
        Ok(self.table.put_handle(self.free_slots.pop().unwrap_or_default(), &handle))
    }

    pub fn update(&self, id: HandleId, handle: &Handle) {
        self.table.put_handle(id.slot(), handle);
    }

    pub fn remove(&mut self, id: HandleId) -> Result<Handle> {
        let handle = self.get(id)?;
        self.table.clear_handle(id.slot());
        self.free_slots.push(id.slot());
        let opened = self.inodes.entry(handle.ino).or_default();
        opened.handles -= 1;
        opened.readers -= u32::from(handle.reads);
        opened.writers -= u32::from(handle.writes);
        if opened.handles == 0 {
            self.inodes.remove(&handle.ino);
        }
        Ok(handle)
    }
}
