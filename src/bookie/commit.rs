//! Group commit: everyone who waits for durability is answered by one sync of the journal.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::{Bookie, Txn};
use crate::error::{Error, Result};
use crate::ids::{EntryId, LedgerId};

type Waiter = Box<dyn FnOnce(&Result<()>) + Send>;

/// The fewest waiters that are worth waiting for again.
const CROWD: usize = 8;
const LONGEST_GATHERING: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct Queue {
    waiters: Vec<Waiter>,
    /// Those whom the sync that is under way will answer.
    served: Vec<Waiter>,
    /// If the last sync served a crowd: how many waiters to expect for the next, and for how long.
    crowd: Option<(usize, Duration)>,
    /// How many waiters it takes for the syncer to be woken.
    awaited: usize,
    /// A sync is wanted soon, though nobody waits for it.
    hastened: bool,
    /// The syncer found nothing to do, and waits with no deadline.
    pub syncer_asleep: bool,
    /// The journal writer's first change is durable, so others may follow it.
    pub run_begun: bool,
    /// A sync of the journal has failed, so no later one would mean anything.
    pub failure: Option<Error>,
    /// By ledger, the first entry that no sync has begun to cover.
    unsynced: FxHashMap<LedgerId, EntryId>,
    /// By ledger, the first entry in the sync that is under way.
    syncing: FxHashMap<LedgerId, EntryId>,
}

impl Queue {
    pub fn note_entry(&mut self, ledger: LedgerId, entry: EntryId) {
        self.unsynced.entry(ledger).or_insert(entry);
    }

    /// For when no sync can be expected to end soon. What they waited for is still sent, once it can be.
    pub fn take_all_waiters(&mut self) -> Vec<Waiter> {
        self.hastened |= !self.waiters.is_empty();
        self.served.drain(..).chain(self.waiters.drain(..)).collect()
    }

    fn is_gathered(&self) -> bool {
        self.waiters.len() >= self.awaited
    }

    pub fn is_wanted(&self) -> bool {
        self.hastened || !self.waiters.is_empty()
    }
}

impl Txn<'_> {
    /// The first entry of `ledger` that a power cut could still take back.
    pub fn first_unconfirmed(&self, ledger: LedgerId) -> EntryId {
        let queue = &self.core.commit;
        let pending = queue.syncing.get(&ledger).or_else(|| queue.unsynced.get(&ledger)).copied();
        pending.or_else(|| Some(self.catalog().ledger(ledger)?.next_entry)).unwrap_or_default()
    }

    pub fn hasten_sync(&mut self) {
        self.core.commit.hastened = true;
        self.bookie.sync_wanted.notify_one();
    }
}

impl Bookie {
    /// Calls `done`, perhaps on another thread, once all that is committed by now is durable.
    pub fn after_sync(&self, done: impl FnOnce(&Result<()>) + Send + 'static) {
        let mut core = self.core.lock();
        let at_once = match (&core.journal, &core.space.flags.failure) {
            (Some(journal), _) if !journal.is_durable() => match core.space.outage() {
                Some(outage) => Err(Error::unreachable(outage)),
                None => {
                    core.commit.waiters.push(Box::new(done));
                    let is_gathered = core.commit.is_gathered();
                    drop(core);
                    _ = is_gathered && self.sync_wanted.notify_one();
                    return;
                }
            },
            // What an earlier worker failed to sync, this one cannot vouch for.
            (None, Some(failure)) => Err(Error::unusable(std::io::Error::other(failure.clone()))),
            _ => Ok(()),
        };
        drop(core);
        done(&at_once);
    }

    /// Writers that have just been answered are mostly back at once. A sync that left without the
    /// last of them would make those wait for two, so the next one waits for them, briefly.
    pub(super) fn gather(&self) {
        let mut core = self.core.lock();
        if let Some((expected, patience)) = core.commit.crowd.take() {
            core.commit.awaited = expected;
            self.sync_wanted.wait_while_for(&mut core, |core| !core.commit.is_gathered(), patience);
            core.commit.awaited = 0;
        }
    }

    /// Makes all that is committed durable, and answers those who waited for that.
    #[cfg_attr(test, track_caller)]
    pub fn sync(&self) -> Result<()> {
        #[cfg(test)]
        if self.medium.skips_sync() {
            return Ok(());
        }
        let one_at_a_time = self.syncing.lock();
        let mut core = self.core.lock();
        core.commit.served = std::mem::take(&mut core.commit.waiters);
        core.commit.hastened = false;
        let failure = core.commit.failure.clone();
        let journal = core.journal.as_mut().filter(|journal| !journal.is_durable());
        let mut outcome = Ok(());
        if let (Some(_), Some(failure)) = (&journal, failure) {
            outcome = Err(failure);
        } else if let Some(batch) = journal.and_then(|journal| journal.begin_sync()) {
            let (id_limit, started) = (core.catalog.id_limit, Instant::now());
            let queue = &mut core.commit;
            std::mem::swap(&mut queue.syncing, &mut queue.unsynced);
            drop(core);
            outcome = batch.segments.iter().try_for_each(|segment| segment.sync());
            core = self.core.lock();
            match (&outcome, &mut core.journal) {
                (Ok(()), Some(journal)) => {
                    self.stats.syncs.changes.observe(journal.end_sync(&batch) as f64);
                    self.stats.syncs.seconds.observe(started.elapsed().as_secs_f64());
                    let (served, waiting) = (core.commit.served.len(), core.commit.waiters.len());
                    let patience = (started.elapsed() / 2).min(LONGEST_GATHERING);
                    core.commit.crowd = (served >= CROWD).then_some((served + waiting, patience));
                    core.commit.syncing.clear();
                    core.commit.syncing.shrink_to(1024);
                    if std::mem::replace(&mut core.ids.durable_limit, id_limit) != id_limit {
                        self.announce_progress(&mut core);
                    }
                }
                (Err(error), _) => {
                    core.commit.failure = Some(error.clone());
                    self.fail(&mut core, error);
                }
                _ => {}
            }
        }
        let waiters = std::mem::take(&mut core.commit.served);
        drop((core, one_at_a_time));
        waiters.into_iter().for_each(|done| done(&outcome));
        outcome
    }
}
