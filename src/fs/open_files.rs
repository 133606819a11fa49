//! Who has what open, and which resent requests were already carried out. A new worker works it out from the table.

use rustc_hash::FxHashMap;

use super::call::Done;
use super::table::{Handle, HandleFlags, HandleId, ReceiptSlot, Table};
use super::{Error, Result};
use crate::catalog::Inode;
use crate::config::Policy;
use crate::ids::Ino;

#[derive(Default)]
struct OpenInode {
    handles: u32,
    readers: u32,
    writers: u32,
    /// The kernel's poll tokens for the handles that wait for an entry.
    waiting_readers: Vec<u64>,
    /// The path's policy, and the revision of the names that it was worked out for.
    policy: Option<(Policy, u64)>,
}

pub(super) struct OpenFiles {
    table: Table,
    inodes: FxHashMap<Ino, OpenInode>,
    free_handle_slots: Vec<usize>,
    /// Where the search for a free receipt slot starts.
    last_receipt_slot: ReceiptSlot,
    /// Removed directories and FIFOs that the kernel still knows. It opens those without telling us.
    pub unlinked_open_inodes: FxHashMap<Ino, Inode>,
    /// By request: what the last worker did, and may not have answered.
    pub inherited: FxHashMap<u64, Done>,
}

impl OpenFiles {
    pub fn new(table: Table) -> OpenFiles {
        let inherited = table
            .receipts()
            .map(|receipt| (receipt.request, Done { slot: receipt.slot, answer: receipt.answer }));
        let mut files = OpenFiles {
            table: table.clone(),
            inodes: FxHashMap::default(),
            free_handle_slots: Vec::new(),
            last_receipt_slot: ReceiptSlot::default(),
            unlinked_open_inodes: FxHashMap::default(),
            inherited: inherited.collect(),
        };
        for slot in table.handle_slots() {
            match table.handle_in(slot) {
                Some((_, handle)) => files.count(&handle),
                None => files.free_handle_slots.push(slot),
            }
        }
        files
    }

    fn count(&mut self, handle: &Handle) {
        let inode = self.inodes.entry(handle.ino).or_default();
        inode.handles += 1;
        inode.readers += u32::from(handle.flags.contains(HandleFlags::READS));
        inode.writers += u32::from(handle.flags.contains(HandleFlags::WRITES));
    }

    pub fn is_open(&self, ino: Ino) -> bool {
        self.inodes.contains_key(&ino)
    }

    pub fn has_readers(&self, ino: Ino) -> bool {
        self.inodes.get(&ino).is_some_and(|inode| inode.readers > 0)
    }

    pub fn has_writers(&self, ino: Ino) -> bool {
        self.inodes.get(&ino).is_some_and(|inode| inode.writers > 0)
    }

    pub fn get(&self, id: HandleId) -> Result<Handle> {
        self.table.handle(id).ok_or(Error::BadHandle)
    }

    pub fn all(&self) -> impl Iterator<Item = (HandleId, Handle)> {
        self.table.handle_slots().filter_map(|slot| self.table.handle_in(slot))
    }

    /// Makes sure that the next `insert` cannot fail.
    pub fn reserve(&mut self) -> Result<()> {
        if self.free_handle_slots.is_empty() {
            self.free_handle_slots.push(self.table.new_handle_slot().ok_or(Error::TooManyOpen)?);
        }
        Ok(())
    }

    pub fn insert(&mut self, handle: Handle) -> HandleId {
        let slot = self.free_handle_slots.pop().expect("a slot has been reserved");
        self.count(&handle);
        self.table.put_handle(slot, &handle)
    }

    pub fn update(&self, id: HandleId, handle: &Handle) {
        self.table.put_handle(id.slot(), handle);
    }

    pub fn remove(&mut self, id: HandleId) -> Result<Handle> {
        let handle = self.get(id)?;
        self.table.clear_handle(id.slot());
        self.free_handle_slots.push(id.slot());
        let inode = self.inodes.get_mut(&handle.ino).expect("each handle has been counted");
        inode.handles -= 1;
        inode.readers -= u32::from(handle.flags.contains(HandleFlags::READS));
        inode.writers -= u32::from(handle.flags.contains(HandleFlags::WRITES));
        if inode.handles == 0 {
            self.inodes.remove(&handle.ino);
        }
        Ok(handle)
    }

    /// It stays free until a receipt is written to it, which must be before the lock is let go.
    pub fn free_receipt_slot(&mut self) -> Result<ReceiptSlot> {
        self.last_receipt_slot =
            self.table.free_receipt_slot(self.last_receipt_slot).ok_or(Error::TooManyOpen)?;
        Ok(self.last_receipt_slot)
    }

    pub fn add_waiting_reader(&mut self, ino: Ino, token: u64) {
        if let Some(inode) = self.inodes.get_mut(&ino)
            && !inode.waiting_readers.contains(&token)
        {
            inode.waiting_readers.push(token);
        }
    }

    pub fn take_waiting_readers(&mut self, ino: Ino) -> Vec<u64> {
        self.inodes.get_mut(&ino).map(|inode| std::mem::take(&mut inode.waiting_readers)).unwrap_or_default()
    }

    /// `revision` is that of the catalog's names.
    pub fn remembered_policy(
        &mut self,
        ino: Ino,
        revision: u64,
        work_out: impl FnOnce() -> Policy,
    ) -> Policy {
        let Some(inode) = self.inodes.get_mut(&ino) else { return work_out() };
        match inode.policy {
            Some((policy, as_of)) if as_of == revision => policy,
            _ => inode.policy.insert((work_out(), revision)).0,
        }
    }

    pub fn forget_policies(&mut self) {
        for inode in self.inodes.values_mut() {
            inode.policy = None;
        }
    }
}
