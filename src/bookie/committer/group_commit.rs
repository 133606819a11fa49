//! Group commit: one sync of the journal answers everyone who was waiting when it began.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::gather::Pause;
use super::{Committer, State};
use crate::catalog::Ledger;
use crate::error::{Error, Result};
use crate::ids::{EntryId, LedgerId};
use crate::journal::Batch;

impl Committer {
    /// The first entry of a ledger that a power cut could still take back. `ledger` may be an older
    /// copy of its row, and the answer is then no later than that copy's end.
    pub fn first_unconfirmed(&self, id: LedgerId, ledger: &Ledger) -> EntryId {
        match self.state.lock().syncs.first_unconfirmed(id) {
            Some(entry) => entry.min(ledger.next_entry),
            None => ledger.next_entry,
        }
    }

    /// Calls `done`, perhaps on another thread, once all that is committed by now is durable.
    pub fn after_sync(&self, done: impl FnOnce(&Result<()>) + Send + 'static) {
        let mut state = self.state.lock();
        match self.outcome_without_sync(&state) {
            Some(outcome) => {
                drop(state);
                done(&outcome);
            }
            None => {
                state.syncs.add_waiter(Box::new(done));
                let are_enough = state.syncs.waiters() >= state.syncs.waiters_awaited;
                drop(state);
                self.waiter_came.store(true, Ordering::Relaxed);
                if are_enough {
                    self.wake_syncer();
                }
            }
        }
    }

    /// As [`Committer::after_sync`], for a thread that can wait. An outage ends the wait with an error.
    pub fn wait_for_sync(&self) -> Result<()> {
        let (sender, receiver) = crossbeam_channel::bounded(1);
        self.after_sync(move |outcome| sender.send(outcome.clone()).expect("the caller is waiting"));
        receiver.recv().expect("every waiter is answered")
    }

    /// What to tell someone who asks for a sync, if there is no need or no point in waiting for one.
    fn outcome_without_sync(&self, state: &State) -> Option<Result<()>> {
        if let Some(stall) = &state.unjournaled {
            return Some(Err(stall.clone()));
        }
        match &state.journal {
            Some(journal) if journal.is_durable() => Some(self.context.medium.check_not_wiped()),
            Some(_) => self.monitor.outage().map(|outage| Err(Error::unreachable(outage))),
            // What an earlier worker failed to sync, this one cannot vouch for.
            None => Some(self.monitor.failure().map_or(Ok(()), |failure| Err(Error::unusable(failure)))),
        }
    }

    /// Makes all that is committed durable.
    #[cfg_attr(test, track_caller)]
    pub fn sync(&self) -> Result<()> {
        self.sync_journal()?;
        self.state.lock().unjournaled.clone().map_or(Ok(()), Err)
    }

    /// Makes all that is in the journal durable, and answers those who waited for that.
    #[cfg_attr(test, track_caller)]
    pub(in crate::bookie) fn sync_journal(&self) -> Result<()> {
        #[cfg(test)]
        if self.context.medium.skips_sync() {
            return Ok(());
        }
        let turn = self.one_sync_at_a_time.lock();
        let mut state = self.state.lock();
        state.syncs.begin_sync();
        if state.syncs.failure.is_none()
            && let Some(batch) = state.journal.as_mut().and_then(|journal| journal.begin_sync())
        {
            let id_limit = self.catalog.read().id_limit();
            drop(state);
            let synced = self.sync_batch(&batch);
            state = self.state.lock();
            match synced {
                Ok(()) => self.confirm(&mut state, &batch, id_limit),
                Err(error) => {
                    self.monitor.fail_store(&error);
                    state.syncs.failure = Some(error);
                }
            }
        }
        let outcome = state.syncs.failure.clone().map_or(Ok(()), Err);
        let waiters = state.syncs.end_sync();
        let waiting = state.syncs.waiters();
        state.gather.note_sync(waiters.len(), waiting, Instant::now());
        drop(state);
        drop(turn);
        for waiter in waiters {
            waiter(&outcome);
        }
        outcome
    }

    fn sync_batch(&self, batch: &Batch) -> Result<()> {
        let started = Instant::now();
        for segment in &batch.segments {
            segment.sync()?;
        }
        self.context.stats.syncs.seconds.observe(started.elapsed().as_secs_f64());
        Ok(())
    }

    /// `id_limit` is the catalog's as of the batch's end.
    fn confirm(&self, state: &mut State, batch: &Batch, id_limit: u64) {
        let journal = state.journal.as_mut().expect("the batch came from it");
        let changes = journal.end_sync(batch);
        self.context.stats.syncs.changes.observe(changes as f64);
        if state.durable_id_limit != id_limit {
            state.durable_id_limit = id_limit;
            self.context.progress.announce();
        }
    }

    /// Returns once someone waits for a sync, or `sync-interval` calls for one.
    pub(in crate::bookie) fn wait_until_sync_is_due(&self) {
        self.gather_waiters();
        let mut state = self.state.lock();
        while !state.syncs.is_wanted() {
            // This leaves time for the sync itself to end within the interval.
            let delay = (self.context.settings().sync_interval * 3 / 4).max(Duration::from_millis(1));
            let timed_out = self.sync_wanted.wait_for(&mut state, delay);
            let is_dirty = state.journal.as_ref().is_some_and(|journal| journal.is_dirty());
            if is_dirty && state.syncs.failure.is_none() {
                return;
            }
            if timed_out && !state.syncs.is_wanted() {
                state.syncs.syncer_is_idle = true;
                self.sync_wanted.wait(&mut state);
            }
        }
    }

    fn gather_waiters(&self) {
        let mut state = self.state.lock();
        let began = Instant::now();
        match state.gather.take_pause() {
            Pause::Spin { at_most } if !state.syncs.is_wanted() => {
                self.waiter_came.store(false, Ordering::Relaxed);
                drop(state);
                while !self.waiter_came.load(Ordering::Relaxed) && began.elapsed() < at_most {
                    // The writer may have been woken on this core.
                    std::thread::yield_now();
                }
            }
            Pause::Sleep { until_waiters, at_most } if state.syncs.waiters() < until_waiters => {
                state.syncs.waiters_awaited = until_waiters;
                self.sync_wanted.wait_for(&mut state, at_most);
                state.syncs.waiters_awaited = 0;
            }
            _ => {}
        }
    }

    pub(in crate::bookie) fn wake_syncer(&self) {
        self.sync_wanted.notify_all();
    }

    pub(super) fn hasten_sync(&self, state: &mut State) {
        state.syncs.hasten();
        self.wake_syncer();
    }

    /// Fails all who wait for a sync, if the medium is out of reach.
    pub(in crate::bookie) fn fail_waiters_in_outage(&self) {
        let Some(outage) = self.monitor.outage() else { return };
        let waiters = self.state.lock().syncs.take_all_waiters();
        let outcome = Err(Error::unreachable(outage));
        for waiter in waiters {
            waiter(&outcome);
        }
    }
}
