//! What must outlive a worker: the open handles, and receipts for the changes not yet answered.
//!
//! Both are flat rows of words in memory that the supervisor keeps. A worker can die between any
//! two stores, so a row's first word, which says that it is in use, is set last.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Acquire, Ordering::Release};

use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::ids::{Ino, LedgerId, Seq};
use crate::sys::SharedWords;

const SLOT_BITS: u32 = 20;
/// The most handles that a mount can have open, and the most changes that can await an answer.
const SLOTS: usize = 1 << SLOT_BITS;
const HANDLE_WORDS: usize = 6;
const RECEIPT_WORDS: usize = 3;
/// The first words say how many slots of each kind have ever been used.
const HEADER: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HandleId(pub u64);

#[derive(Clone, Copy, Debug, Default)]
pub struct Handle {
    pub ino: Ino,
    /// The inode's ledger when the handle was opened.
    pub ledger: LedgerId,
    /// Where the handle's writer believes its next byte goes.
    pub next: u64,
    /// The request that opened it.
    pub opened_by: u64,
    pub reads: bool,
    pub writes: bool,
    /// It has read entries to the end, and `next` is the entry that it awaits.
    pub follows: bool,
    pub fenced: bool,
    /// The kernel's token for waking a follower.
    pub poll: Option<u64>,
}

/// Proof that a request's change is in the journal. It is torn up once the kernel has the answer.
#[derive(Clone, Copy, Debug)]
pub struct Receipt(usize);

#[derive(Clone)]
pub struct Table(Arc<SharedWords>);

impl Table {
    /// The memory for a new mount. Pages cost nothing until they are used.
    pub fn create() -> io::Result<File> {
        let file = File::from(memfd_create("bookiefs-handles", MFdFlags::MFD_CLOEXEC)?);
        file.set_len(((HEADER + SLOTS * (HANDLE_WORDS + RECEIPT_WORDS)) * size_of::<u64>()) as u64)?;
        Ok(file)
    }

    pub fn map(file: &File) -> io::Result<Table> {
        SharedWords::map(file).map(|words| Table(Arc::new(words)))
    }

    fn handle_row(&self, slot: usize) -> &[AtomicU64] {
        &self.0[HEADER + slot * HANDLE_WORDS..][..HANDLE_WORDS]
    }

    fn receipt_row(&self, slot: usize) -> &[AtomicU64] {
        &self.0[HEADER + SLOTS * HANDLE_WORDS + slot * RECEIPT_WORDS..][..RECEIPT_WORDS]
    }

    fn used(&self, counter: usize) -> usize {
        self.0[counter].load(Acquire) as usize
    }

    fn grow(&self, counter: usize) -> Option<usize> {
        let slot = Some(self.used(counter)).filter(|slot| *slot < SLOTS)?;
        self.0[counter].store(slot as u64 + 1, Release);
        Some(slot)
    }

    fn fill(row: &[AtomicU64], words: &[u64]) {
        row.iter().zip(words).rev().for_each(|(word, value)| word.store(*value, Release));
    }

    /// Each slot that has been used, with its handle if that is open.
    pub fn handles(&self) -> impl Iterator<Item = (usize, Option<(HandleId, Handle)>)> {
        (0..self.used(0)).map(|slot| (slot, self.handle_in(slot)))
    }

    fn handle_in(&self, slot: usize) -> Option<(HandleId, Handle)> {
        let row = self.handle_row(slot);
        let [ino, ledger, next, opened_by, flags, poll] = std::array::from_fn(|word| row[word].load(Acquire));
        let ([reads, writes, fenced, follows], poll) =
            ([1, 2, 4, 8].map(|bit| flags & bit != 0), poll.checked_sub(1));
        let handle = Handle {
            ino: Ino(ino),
            ledger: LedgerId(ledger),
            next,
            opened_by,
            reads,
            writes,
            follows,
            fenced,
            poll,
        };
        // The id names the opening too, so that a resent release cannot close the slot's next user.
        (ino != 0).then_some((HandleId(opened_by << SLOT_BITS | slot as u64), handle))
    }

    pub fn handle(&self, id: HandleId) -> Option<Handle> {
        self.handle_in(id.slot()).filter(|(found, _)| *found == id).map(|(_, handle)| handle)
    }

    pub fn new_handle_slot(&self) -> Option<usize> {
        self.grow(0)
    }

    pub fn put_handle(&self, slot: usize, handle: &Handle) -> HandleId {
        let flags = [handle.follows, handle.fenced, handle.writes, handle.reads]
            .into_iter()
            .fold(0, |flags, bit| flags << 1 | u64::from(bit));
        let poll = handle.poll.map_or(0, |token| token + 1);
        Table::fill(
            self.handle_row(slot),
            &[handle.ino.0, handle.ledger.0, handle.next, handle.opened_by, flags, poll],
        );
        HandleId(handle.opened_by << SLOT_BITS | slot as u64)
    }

    pub fn clear_handle(&self, slot: usize) {
        self.handle_row(slot)[0].store(0, Release);
    }

    /// Notes that `request` is about to become the change `seq`, and what its answer needs.
    /// The search for a free slot starts at `cursor`.
    pub fn write_receipt(&self, cursor: &mut usize, request: u64, seq: Seq, answer: u64) -> Option<Receipt> {
        let used = self.used(1);
        let free =
            (*cursor..used).chain(0..*cursor).find(|slot| self.receipt_row(*slot)[0].load(Acquire) == 0);
        *cursor = free.or_else(|| self.grow(1))?;
        Table::fill(self.receipt_row(*cursor), &[request, seq.0, answer]);
        Some(Receipt(*cursor))
    }

    pub fn tear_up(&self, receipt: Receipt) {
        self.receipt_row(receipt.0)[0].store(0, Release);
    }

    /// `end` is where replay stopped. A receipt for a later change is for one that never happened.
    pub fn void_receipts_from(&self, end: Seq) {
        self.receipts().filter(|(_, _, seq, _)| *seq >= end).for_each(|(receipt, ..)| self.tear_up(receipt));
    }

    /// Each receipt, with its request, its change and its answer.
    pub fn receipts(&self) -> impl Iterator<Item = (Receipt, u64, Seq, u64)> {
        (0..self.used(1)).filter_map(|slot| {
            let [request, seq, answer] =
                std::array::from_fn(|word| self.receipt_row(slot)[word].load(Acquire));
            (request != 0).then_some((Receipt(slot), request, Seq(seq), answer))
        })
    }
}

impl HandleId {
    pub fn slot(self) -> usize {
        self.0 as usize % SLOTS
    }
}
