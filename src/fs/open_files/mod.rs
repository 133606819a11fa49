//! Who has what open, and which resent requests were already carried out. A new worker works it out from the table.

mod slots;

use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use lru::LruCache;
use rustc_hash::{FxHashMap, FxHashSet};

use self::slots::Slots;
use super::call::Done;
use super::table::{Handle, HandleFlags, HandleId, ReceiptSlot, Table, Unlinked};
use super::write_rule::StaleSizes;
use super::{Caller, Error, Limit, Result, Write};
use crate::catalog::Inode;
use crate::config::Policy;
use crate::ids::{Ino, Time};

/// The kernel retries at once. What it retries may be no open, and then nothing tells us that it is done.
const RETRY_TIME: Duration = Duration::from_secs(2);
/// After a write that went elsewhere than it thinks, the kernel can show a stale size even once all writers have closed.
/// That takes two callers at one instant, so it matters only for the few files that are being fought over.
const FIGHT_TIME: Duration = Duration::from_millis(200);
const MOST_FIGHTS: NonZeroUsize = NonZeroUsize::new(64).unwrap();

#[derive(Default)]
struct OpenInode {
    handles: u32,
    readers: u32,
    /// The `write_handles`, and the retries that hold it.
    writers: u32,
    write_handles: FxHashSet<HandleId>,
    /// The kernel's poll tokens for the handles that wait for an entry.
    waiting_readers: FxHashSet<u64>,
    /// The path's policy, and the revision of the names that it was worked out for.
    policy: Option<(Policy, u64)>,
    stale_sizes: Option<StaleSizes>,
}

/// A handle that writes at offsets, and has not written yet.
struct NewWriter {
    /// What the kernel may give it for the file's end.
    stale_sizes: Option<RangeInclusive<u64>>,
    /// Who has opened it, and with which program, if it can read too.
    updater: Option<(String, Caller)>,
}

/// A thread that has been given ESTALE, and whose system call the kernel is about to try again.
#[derive(Clone, Copy)]
pub struct Retry {
    pub stale: Ino,
    /// What it has looked up since. That counts as open for writing.
    pub held: Option<Ino>,
    /// Without a lookup, it has come through a descriptor, as with `/dev/stderr`.
    pub has_looked_up: bool,
    began: Instant,
}

pub(super) struct OpenFiles {
    table: Table,
    slots: Slots,
    inodes: FxHashMap<Ino, OpenInode>,
    new_writers: FxHashMap<HandleId, NewWriter>,
    /// The files whose last write went elsewhere than the kernel thinks, and when that was.
    fights: LruCache<Ino, (StaleSizes, Time)>,
    /// The writers that rolls have moved, by their origins.
    moved: FxHashMap<Ino, FxHashSet<HandleId>>,
    /// By thread.
    retries: FxHashMap<u32, Retry>,
    /// Each with its slot in the table, if it got one.
    unlinked: FxHashMap<Ino, (Unlinked, Option<usize>)>,
    /// Where the search for a free receipt slot starts.
    last_receipt_slot: ReceiptSlot,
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
            slots: Slots::default(),
            inodes: FxHashMap::default(),
            new_writers: FxHashMap::default(),
            fights: LruCache::new(MOST_FIGHTS),
            moved: FxHashMap::default(),
            retries: FxHashMap::default(),
            unlinked: FxHashMap::default(),
            last_receipt_slot: ReceiptSlot::default(),
            inherited: inherited.collect(),
        };
        for slot in table.handle_slots() {
            if let Some((id, handle)) = table.handle_in(slot) {
                files.slots.count_taken(handle.user);
                files.attach(id, &handle);
            } else if let Some(unlinked) = table.unlinked_in(slot) {
                files.slots.count_taken(unlinked.user);
                files.unlinked.insert(unlinked.ino, (unlinked, Some(slot)));
            } else {
                files.slots.count_free(slot);
            }
        }
        files
    }

    fn attach(&mut self, id: HandleId, handle: &Handle) {
        let inode = self.count(handle.ino, handle.flags);
        if handle.flags.contains(HandleFlags::WRITES) {
            inode.write_handles.insert(id);
        }
        if let Some(origin) = handle.origin {
            self.moved.entry(origin).or_default().insert(id);
        }
    }

    fn detach(&mut self, id: HandleId, handle: &Handle) {
        self.new_writers.remove(&id);
        if let Some(inode) = self.inodes.get_mut(&handle.ino) {
            inode.write_handles.remove(&id);
            if let Some(token) = handle.poll {
                inode.waiting_readers.remove(&token);
            }
        }
        if let Some(origin) = handle.origin
            && let Some(moved) = self.moved.get_mut(&origin)
        {
            moved.remove(&id);
            if moved.is_empty() {
                self.moved.remove(&origin);
            }
        }
        self.uncount(handle.ino, handle.flags);
    }

    fn count(&mut self, ino: Ino, flags: HandleFlags) -> &mut OpenInode {
        let inode = self.inodes.entry(ino).or_default();
        inode.handles += 1;
        inode.readers += u32::from(flags.contains(HandleFlags::READS));
        inode.writers += u32::from(flags.contains(HandleFlags::WRITES));
        inode
    }

    fn uncount(&mut self, ino: Ino, flags: HandleFlags) {
        let inode = self.inodes.get_mut(&ino).expect("each handle has been counted");
        inode.handles -= 1;
        inode.readers -= u32::from(flags.contains(HandleFlags::READS));
        inode.writers -= u32::from(flags.contains(HandleFlags::WRITES));
        if inode.writers == 0 {
            inode.stale_sizes = None;
        }
        if inode.handles == 0 {
            self.inodes.remove(&ino);
        }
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
    pub fn reserve(&mut self, user: u32) -> Result<()> {
        self.slots.reserve(&self.table, user)
    }

    pub fn insert(&mut self, handle: Handle) -> HandleId {
        let id = self.table.put_handle(self.slots.take(handle.user), &handle);
        self.attach(id, &handle);
        id
    }

    pub fn update(&self, id: HandleId, handle: &Handle) {
        self.table.put_handle(id.slot(), handle);
    }

    pub fn remove(&mut self, id: HandleId) -> Result<Handle> {
        let handle = self.get(id)?;
        self.table.clear_handle(id.slot());
        self.slots.give_back(id.slot(), handle.user);
        self.detach(id, &handle);
        Ok(handle)
    }

    pub fn write_handles(&self, ino: Ino) -> Vec<HandleId> {
        self.inodes.get(&ino).map(|inode| inode.write_handles.iter().copied().collect()).unwrap_or_default()
    }

    pub fn any_writer_has(&self, ino: Ino, flag: HandleFlags) -> bool {
        let mut handles = self.inodes.get(&ino).into_iter().flat_map(|inode| &inode.write_handles);
        handles.any(|id| self.table.handle(*id).is_some_and(|handle| handle.flags.contains(flag)))
    }

    /// Has a handle go on in the file `to`.
    pub fn move_handle(&mut self, id: HandleId, old: &Handle, to: Ino) -> Handle {
        let mut new = Handle { ino: to, poll: None, ..*old };
        if old.flags.contains(HandleFlags::WRITES) {
            new.origin = old.origin.or(Some(old.ino));
        }
        self.detach(id, old);
        self.update(id, &new);
        self.attach(id, &new);
        new
    }

    pub fn set_origin(&mut self, id: HandleId, origin: Ino) -> Result<()> {
        self.update(id, &Handle { origin: Some(origin), ..self.get(id)? });
        self.moved.entry(origin).or_default().insert(id);
        Ok(())
    }

    /// The file in which the writers that opened `origin` go on, if rolls have moved any.
    pub fn heir_of(&self, origin: Ino) -> Option<Ino> {
        let id = self.moved.get(&origin)?.iter().next()?;
        self.table.handle(*id).map(|handle| handle.ino)
    }

    pub fn note_new_writer(&mut self, id: HandleId, ino: Ino, updater: Option<(String, Caller)>, now: Time) {
        let inode = self.inodes.get_mut(&ino).expect("its handle is open");
        if let Some((sizes, _)) = self.fights.peek(&ino).filter(|(_, at)| now.since(*at) < FIGHT_TIME) {
            inode.stale_sizes.get_or_insert_with(|| sizes.clone());
        }
        let stale_sizes = inode.stale_sizes.as_ref().map(|sizes| sizes.range.clone());
        self.new_writers.insert(id, NewWriter { stale_sizes, updater });
    }

    /// `start` is where the `len` bytes of `write` have gone.
    pub fn note_write(&mut self, write: Write, ino: Ino, start: u64, len: u64, was_emptied: bool, now: Time) {
        self.new_writers.remove(&write.handle);
        let before = &mut self.inodes.get_mut(&ino).expect("its handle is open").stale_sizes;
        let sizes = StaleSizes::after_write(before.as_ref(), write.offset, start, len, was_emptied);
        if write.offset == start {
            self.fights.pop(&ino);
        } else {
            self.fights.put(ino, (sizes.clone(), now));
        }
        *before = Some(sizes);
    }

    /// Whether the kernel may have given `offset` as the file's end to a handle that has not written yet.
    pub fn may_have_been_shown(&self, id: HandleId, offset: u64) -> bool {
        let sizes = self.new_writers.get(&id).and_then(|writer| writer.stale_sizes.as_ref());
        sizes.is_some_and(|sizes| sizes.contains(&offset))
    }

    /// It has tried to write, so it was not after a mapping.
    pub fn note_refused_overwrite(&mut self, id: HandleId) {
        if let Some(writer) = self.new_writers.get_mut(&id) {
            writer.updater = None;
        }
    }

    pub fn has_yet_to_write(&self, id: HandleId) -> bool {
        self.new_writers.contains_key(&id)
    }

    /// Who has opened a handle for reading and writing at offsets, if nothing has been written through it.
    pub fn idle_updater(&self, id: HandleId) -> Option<(String, Caller)> {
        self.new_writers.get(&id)?.updater.clone()
    }

    pub fn retry(&self, thread: u32) -> Option<Retry> {
        self.retries.get(&thread).copied()
    }

    pub fn expect_retry(&mut self, thread: u32, stale: Ino) {
        self.end_retry(thread);
        self.retries.insert(thread, Retry { stale, held: None, has_looked_up: false, began: Instant::now() });
    }

    /// If `thread` is in a retry, notes that it has found a file, and keeps that from going away if it is live.
    pub fn note_lookup(&mut self, thread: u32, ino: Ino, is_live: bool) {
        let Some(retry) = self.retries.get_mut(&thread) else { return };
        retry.has_looked_up = true;
        if !is_live {
            return;
        }
        if let Some(earlier) = retry.held.replace(ino) {
            self.uncount(earlier, HandleFlags::WRITES);
        }
        self.count(ino, HandleFlags::WRITES);
    }

    pub fn end_retry(&mut self, thread: u32) {
        if let Some(Retry { held: Some(ino), .. }) = self.retries.remove(&thread) {
            self.uncount(ino, HandleFlags::WRITES);
        }
    }

    pub fn end_old_retries(&mut self) {
        let old = self.retries.iter().filter(|(_, retry)| retry.began.elapsed() > RETRY_TIME);
        for thread in old.map(|(thread, _)| *thread).collect::<Vec<_>>() {
            self.end_retry(thread);
        }
    }

    pub fn unlinked(&self, ino: Ino) -> Option<Inode> {
        self.unlinked.get(&ino).map(|(unlinked, _)| unlinked.inode.clone())
    }

    /// Keeps a removed inode that is no regular file until the kernel forgets it. Beyond its user's limit on
    /// handles it gets no slot, and so does not outlive this worker.
    pub fn keep_unlinked(&mut self, ino: Ino, inode: Inode, user: u32) {
        self.forget_unlinked(ino);
        let unlinked = Unlinked { ino, inode, user };
        let mut slot = self.reserve(user).is_ok().then(|| self.slots.take(user));
        if let Some(unused) = slot.take_if(|slot| !self.table.put_unlinked(*slot, &unlinked)) {
            self.slots.give_back(unused, user);
        }
        self.unlinked.insert(ino, (unlinked, slot));
    }

    pub fn forget_unlinked(&mut self, ino: Ino) {
        if let Some((unlinked, Some(slot))) = self.unlinked.remove(&ino) {
            self.table.clear_handle(slot);
            self.slots.give_back(slot, unlinked.user);
        }
    }

    /// It stays free until a receipt is written to it, which must be before the lock is let go.
    pub fn free_receipt_slot(&mut self) -> Result<ReceiptSlot> {
        self.last_receipt_slot =
            self.table.free_receipt_slot(self.last_receipt_slot).ok_or(Limit::Handles)?;
        Ok(self.last_receipt_slot)
    }

    pub fn add_waiting_reader(&mut self, ino: Ino, token: u64) {
        if let Some(inode) = self.inodes.get_mut(&ino) {
            inode.waiting_readers.insert(token);
        }
    }

    pub fn take_waiting_readers(&mut self, ino: Ino) -> FxHashSet<u64> {
        self.inodes.get_mut(&ino).map(|inode| std::mem::take(&mut inode.waiting_readers)).unwrap_or_default()
    }

    /// `revision` is that of the catalog's names.
    pub fn remembered_policy(&self, ino: Ino, revision: u64) -> Option<Policy> {
        let (policy, as_of) = self.inodes.get(&ino)?.policy?;
        (as_of == revision).then_some(policy)
    }

    pub fn remember_policy(&mut self, ino: Ino, revision: u64, policy: Policy) {
        if let Some(inode) = self.inodes.get_mut(&ino) {
            inode.policy = Some((policy, revision));
        }
    }

    pub fn forget_policies(&mut self) {
        for inode in self.inodes.values_mut() {
            inode.policy = None;
        }
    }
}
