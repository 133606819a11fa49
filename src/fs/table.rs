//! What must outlive a worker: the open handles, receipts for the changes not yet answered, and a few notes.
//!
//! All are words in memory that the supervisor keeps. A worker can die between any two stores, so a
//! row's first word, which says that it is in use, is set last. After `bookiefs restart` a newer
//! worker finds the table as an older one left it, so the layout only ever gains meanings for words that were 0.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::bookie::Receipt;
use crate::catalog::{Body, Inode};
use crate::ids::{Ino, LedgerId, Seq, Time};
use crate::sys::SharedWords;

const SLOT_BITS: u32 = 20;
/// The most handles that a mount can have open, and the most changes that can await an answer.
pub(super) const SLOTS: usize = 1 << SLOT_BITS;
const HANDLE_WORDS: usize = 6;
const RECEIPT_WORDS: usize = 3;

// The header's words. The handles follow them, and then the receipts.
const HANDLE_SLOTS_USED: usize = 0;
const RECEIPT_SLOTS_USED: usize = 1;
/// One more than the position of the directory in which the store has failed.
const FAILED_DIR: usize = 2;
const PANIC_COUNT: usize = 3;
/// The requests that were being served at the latest panics.
const PANICKED_REQUESTS: Range<usize> = 4..8;
const HEADER_WORDS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HandleId(pub u64);

impl HandleId {
    /// The id names the opening too, so that a resent release cannot close the slot's next user.
    fn new(slot: usize, handle: &Handle) -> HandleId {
        HandleId(handle.opened_by << SLOT_BITS | slot as u64)
    }

    pub fn slot(self) -> usize {
        self.0 as usize % SLOTS
    }
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug)]
    pub struct HandleFlags: u64 {
        const READS = 1;
        const WRITES = 2;
        const FENCED = 4;
        /// It has read entries to the end, and `next` is the entry that it awaits.
        const AWAITS_ENTRY = 8;
        /// The row is no handle, but an [`Unlinked`].
        const UNLINKED = 16;
        /// A roll has moved it to another inode, and the word for `poll` has the one that it was opened on.
        const MOVED = 32;
        /// It was opened on a retired ledger, and stays there.
        const OPENED_RETIRED = 64;
        /// It has written the start of a compressed stream.
        const COMPRESSES = 128;
        /// A bit for each of its ledger's moves, which is set if that came while it was open for writing.
        const RENAMES = 0xff00;
        /// Its file is no ledger.
        const IN_PLACE = 0x1_0000;
    }
}

impl HandleFlags {
    /// The bit of `RENAMES` for the move at this position.
    pub fn rename(position: usize) -> HandleFlags {
        HandleFlags::from_bits_retain(0x100 << position) & HandleFlags::RENAMES
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Handle {
    pub ino: Ino,
    /// The inode's ledger when the handle was opened.
    pub ledger: LedgerId,
    /// Where the handle's writer believes its next byte goes.
    pub next: u64,
    /// The request that opened it.
    pub opened_by: u64,
    /// Whom it counts against. It is 0 for a handle that the first release opened.
    pub user: u32,
    pub flags: HandleFlags,
    /// The kernel's token for waking a reader that polls.
    pub poll: Option<u64>,
    /// For a writer that a roll has moved to `ino`, the inode that the kernel knows it by.
    pub origin: Option<Ino>,
}

/// A removed inode that the kernel may still have open. It opens all but regular files without telling us.
pub struct Unlinked {
    pub ino: Ino,
    pub inode: Inode,
    /// Whom its slot counts against.
    pub user: u32,
}

/// The kinds of inode that a row can hold, by their numbers in it.
const UNLINKED_KINDS: [Body; 3] = [Body::Directory, Body::Fifo, Body::Socket];

#[derive(Clone, Copy, Debug, Default)]
pub struct ReceiptSlot(usize);

/// Proof that a request's change is in the journal. It is voided once the kernel has the answer.
pub struct StoredReceipt {
    pub slot: ReceiptSlot,
    pub request: u64,
    seq: Seq,
    pub answer: u64,
}

/// A receipt that lacks only its record's number.
pub struct NewReceipt<'a> {
    pub table: &'a Table,
    pub slot: ReceiptSlot,
    pub request: u64,
    pub answer: u64,
}

impl Receipt for NewReceipt<'_> {
    fn write(&self, seq: Seq) {
        store_row(self.table.receipt_row(self.slot), [self.request, seq.0, self.answer]);
    }

    fn void(&self) {
        self.table.void_receipt(self.slot);
    }
}

#[derive(Clone)]
pub struct Table(Arc<SharedWords>);

impl Table {
    /// What the table takes of its file. The worker keeps its events beyond that.
    pub const BYTES: u64 =
        ((HEADER_WORDS + SLOTS * (HANDLE_WORDS + RECEIPT_WORDS)) * size_of::<u64>()) as u64;

    /// The memory for a new mount. Pages cost nothing until they are used.
    pub fn create() -> io::Result<File> {
        let file = File::from(memfd_create("bookiefs-handles", MFdFlags::MFD_CLOEXEC)?);
        file.set_len(Table::BYTES)?;
        Ok(file)
    }

    pub fn map(file: &File) -> io::Result<Table> {
        SharedWords::map(file).map(|words| Table(Arc::new(words)))
    }

    /// Each slot that has ever held a handle.
    pub(super) fn handle_slots(&self) -> Range<usize> {
        0..self.slots_used(HANDLE_SLOTS_USED)
    }

    pub(super) fn new_handle_slot(&self) -> Option<usize> {
        self.use_new_slot(HANDLE_SLOTS_USED)
    }

    pub(super) fn handle_in(&self, slot: usize) -> Option<(HandleId, Handle)> {
        let [ino, ledger, next, opened_by, flags, last] = load_row(self.handle_row(slot))?;
        let (user, flags) = split(flags);
        let flags = HandleFlags::from_bits_retain(flags.into());
        if flags.contains(HandleFlags::UNLINKED) {
            return None;
        }
        let is_moved = flags.contains(HandleFlags::MOVED);
        let handle = Handle {
            ino: Ino(ino),
            ledger: LedgerId(ledger),
            next,
            opened_by,
            user,
            flags,
            poll: if is_moved { None } else { last.checked_sub(1) },
            origin: is_moved.then_some(Ino(last)),
        };
        Some((HandleId::new(slot, &handle), handle))
    }

    pub(super) fn handle(&self, id: HandleId) -> Option<Handle> {
        let (found, handle) = self.handle_in(id.slot())?;
        (found == id).then_some(handle)
    }

    pub(super) fn put_handle(&self, slot: usize, handle: &Handle) -> HandleId {
        let Handle { ino, ledger, next, opened_by, user, mut flags, poll, origin } = *handle;
        flags.set(HandleFlags::MOVED, origin.is_some());
        let last = match origin {
            Some(origin) => origin.0,
            None => poll.map_or(0, |token| token + 1),
        };
        store_row(
            self.handle_row(slot),
            [ino.0, ledger.0, next, opened_by, join(user, flags.bits() as u32), last],
        );
        HandleId::new(slot, handle)
    }

    pub(super) fn unlinked_in(&self, slot: usize) -> Option<Unlinked> {
        let [ino, kind_and_mode, owner, mtime, flags, _] = load_row(self.handle_row(slot))?;
        let (user, flags) = split(flags);
        if u64::from(flags) != HandleFlags::UNLINKED.bits() {
            return None;
        }
        let (kind, mode) = split(kind_and_mode);
        let (uid, gid) = split(owner);
        let inode =
            Inode::new(UNLINKED_KINDS.get(kind as usize)?.clone(), mode as u16, uid, gid, Time(mtime as i64));
        Some(Unlinked { ino: Ino(ino), inode: Inode { links: 0, ..inode }, user })
    }

    /// Returns false for a symbolic link or a device node, whose target or number does not fit.
    pub(super) fn put_unlinked(&self, slot: usize, Unlinked { ino, inode, user }: &Unlinked) -> bool {
        let Some(kind) = UNLINKED_KINDS.iter().position(|kind| *kind == inode.body) else { return false };
        let kind_and_mode = join(kind as u32, inode.mode.into());
        let flags = join(*user, HandleFlags::UNLINKED.bits() as u32);
        let row = [ino.0, kind_and_mode, join(inode.uid, inode.gid), inode.mtime.0 as u64, flags, 0];
        store_row(self.handle_row(slot), row);
        true
    }

    /// For a worker that has no store open. Whatever follows from the release is found when it has.
    pub fn release_handle(&self, id: HandleId) {
        if self.handle(id).is_some() {
            self.clear_handle(id.slot());
        }
    }

    pub(super) fn clear_handle(&self, slot: usize) {
        self.handle_row(slot)[0].store(0, Release);
    }

    pub(super) fn free_receipt_slot(&self, search_from: ReceiptSlot) -> Option<ReceiptSlot> {
        let mut used =
            (search_from.0..self.slots_used(RECEIPT_SLOTS_USED)).chain(0..search_from.0).map(ReceiptSlot);
        let free = used.find(|slot| self.receipt_row(*slot)[0].load(Acquire) == 0);
        free.or_else(|| self.use_new_slot(RECEIPT_SLOTS_USED).map(ReceiptSlot))
    }

    pub(super) fn receipts(&self) -> impl Iterator<Item = StoredReceipt> {
        (0..self.slots_used(RECEIPT_SLOTS_USED)).map(ReceiptSlot).filter_map(|slot| {
            let [request, seq, answer] = load_row(self.receipt_row(slot))?;
            Some(StoredReceipt { slot, request, seq: Seq(seq), answer })
        })
    }

    pub(super) fn void_receipt(&self, slot: ReceiptSlot) {
        self.receipt_row(slot)[0].store(0, Release);
    }

    /// `end` is where replay stopped. A receipt for a later change is for one that never happened.
    pub fn void_receipts_from(&self, end: Seq) {
        for receipt in self.receipts().filter(|receipt| receipt.seq >= end) {
            self.void_receipt(receipt.slot);
        }
    }

    pub fn failed_dir(&self) -> Option<usize> {
        (self.0[FAILED_DIR].load(Acquire) as usize).checked_sub(1)
    }

    pub fn set_failed_dir(&self, position: Option<usize>) {
        self.0[FAILED_DIR].store(position.map_or(0, |position| position as u64 + 1), Release);
    }

    /// Notes that `request` has made this worker panic. The oldest such note gives way.
    pub fn note_panic(&self, request: u64) {
        let count = self.0[PANIC_COUNT].fetch_add(1, AcqRel) as usize;
        self.0[PANICKED_REQUESTS][count % PANICKED_REQUESTS.len()].store(request, Release);
    }

    pub fn has_panicked_on(&self, request: u64) -> bool {
        self.0[PANICKED_REQUESTS].iter().any(|word| word.load(Acquire) == request)
    }

    fn handle_row(&self, slot: usize) -> &[AtomicU64] {
        &self.0[HEADER_WORDS + slot * HANDLE_WORDS..][..HANDLE_WORDS]
    }

    fn receipt_row(&self, slot: ReceiptSlot) -> &[AtomicU64] {
        &self.0[HEADER_WORDS + SLOTS * HANDLE_WORDS + slot.0 * RECEIPT_WORDS..][..RECEIPT_WORDS]
    }

    fn slots_used(&self, counter: usize) -> usize {
        self.0[counter].load(Acquire) as usize
    }

    fn use_new_slot(&self, counter: usize) -> Option<usize> {
        let slot = self.slots_used(counter);
        if slot == SLOTS {
            return None;
        }
        self.0[counter].store(slot as u64 + 1, Release);
        Some(slot)
    }
}

fn join(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn split(word: u64) -> (u32, u32) {
    ((word >> 32) as u32, word as u32)
}

/// `None` if the row is not in use.
fn load_row<const WORDS: usize>(row: &[AtomicU64]) -> Option<[u64; WORDS]> {
    let words: [u64; WORDS] = std::array::from_fn(|word| row[word].load(Acquire));
    (words[0] != 0).then_some(words)
}

fn store_row<const WORDS: usize>(row: &[AtomicU64], words: [u64; WORDS]) {
    for (word, value) in row.iter().zip(words).rev() {
        word.store(value, Release);
    }
}
