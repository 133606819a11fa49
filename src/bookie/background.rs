//! The engine's threads. Each decides when its part takes a step.
//!
//! They handle no errors: by the time a step returns one, it has become the store's state or an event.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::compactor::Schedule;
use super::{Bookie, Round, block_index};
use crate::config::Compression;
use crate::error::{Error, Result};
use crate::format::COMPRESSED_JOURNAL;
use crate::space::{Dir, sum_by_device};
use crate::threads::{current_request, spawn, while_serving};

/// How soon to look again while writes are refused, whatever the settings say.
const WHILE_REFUSING: Duration = Duration::from_millis(250);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

impl Bookie {
    pub fn start(self: &Arc<Bookie>) {
        self.context.medium.wait_out_outages(true);
        if self.context.medium.can_compress_journal()
            && self.context.settings().compression != Compression::None
        {
            // Nothing waits for this. The medium begins to compress once the feature is listed.
            let _ = self.upgrader.offer(&COMPRESSED_JOURNAL);
        }
        let run = |name, work: fn(&Bookie)| {
            let bookie = self.clone();
            spawn(name, move || work(&bookie));
        };
        run("sync", run_syncer);
        run("checkpoint", run_checkpointer);
        run("monitor", run_monitor);
        run("gc", run_compactor);
        run("index", run_indexer);
        run("filters", run_filters);
        run("scrub", run_scrubber);
        run("scrub", run_requested_scrubs);
        run("heal", run_healings);
        run("disks", run_removals);
        run("upgrade", run_upgrader);
        // Expanding blocks is what limits a cold read, and one core is not enough for it.
        run("read-ahead", run_read_ahead);
        run("read-ahead", run_read_ahead);
    }

    /// In a process that has not started the threads: does once what a change may be waiting for.
    /// If any of it fails, the change will be told why.
    pub fn catch_up_without_threads(&self) {
        let _ = self.checkpointer.checkpoint();
        self.upgrader.list_wanted();
    }

    /// Does `work` on a thread of its own, and waits for it. In an outage this returns an error, and
    /// the thread goes on waiting for the medium.
    pub fn run_until_outage(self: &Arc<Bookie>, work: fn(&Bookie) -> Result<()>) -> Result<()> {
        let check_reach = || self.monitor.outage().map_or(Ok(()), |outage| Err(Error::unreachable(outage)));
        check_reach()?;
        let bookie = self.clone();
        let (sender, receiver) = crossbeam_channel::bounded(1);
        let request = current_request();
        spawn("request", move || {
            let outcome = while_serving(request, || work(&bookie));
            // It fails if the caller has stopped waiting.
            let _ = sender.send(outcome);
        });
        loop {
            match receiver.recv_timeout(WHILE_REFUSING) {
                Ok(outcome) => return outcome,
                Err(_) => check_reach()?,
            }
        }
    }
}

fn run_syncer(bookie: &Bookie) {
    loop {
        bookie.committer.wait_until_sync_is_due();
        let _ = bookie.committer.sync_journal();
    }
}

fn run_checkpointer(bookie: &Bookie) {
    let wakeup = &bookie.context.wakeups.checkpointer;
    loop {
        if bookie.monitor.stall().is_some() {
            // Each refused write asks for a checkpoint. Trying that often would only wear the disk.
            std::thread::sleep(WHILE_REFUSING);
            wakeup.wait(WHILE_REFUSING);
        } else {
            wakeup.wait(bookie.context.settings().checkpoint_interval);
        }
        let _ = bookie.checkpointer.checkpoint();
    }
}

fn run_monitor(bookie: &Bookie) {
    loop {
        let space = bookie.monitor.space();
        let used = |dir: &Dir| dir.share(&space.settings).used;
        let used_on_device = |dir: &Dir| dir.reading.used.max(used(dir));
        bookie.context.stats.fill.sample(sum_by_device(space.ledger_dirs(), used, used_on_device));

        let mut interval = space.settings.check_interval;
        if space.state().shortage().is_some() {
            interval = interval.min(WHILE_REFUSING);
        }
        if let Some(longest) = bookie.context.medium.outage_check_interval() {
            interval = interval.min(longest);
        }
        bookie.context.wakeups.monitor.wait(interval);
        bookie.monitor.measure();
        bookie.committer.fail_waiters_in_outage();
    }
}

fn run_compactor(bookie: &Bookie) {
    let mut schedule = Schedule::new(&bookie.compactor);
    loop {
        let is_urgent = bookie.compactor.urgency().is_some();
        match schedule.collect_if_due() {
            None => {}
            // A burst of deletions is best collected in few passes.
            Some(Ok(())) => std::thread::sleep(if is_urgent { WHILE_REFUSING / 5 } else { WHILE_REFUSING }),
            Some(Err(_)) => {
                std::thread::sleep(Duration::from_secs(1));
                continue;
            }
        }
        bookie.context.wakeups.compactor.wait(schedule.until_next_round());
    }
}

fn run_indexer(bookie: &Bookie) {
    loop {
        bookie.index.maintain();
        // The index takes room too, which the budget must see.
        bookie.monitor.measure();
        bookie.context.wakeups.indexer.wait(block_index::UPKEEP_INTERVAL);
    }
}

fn run_filters(bookie: &Bookie) {
    crate::sys::yield_to_others();
    bookie.filters.measure();
    loop {
        bookie.context.wakeups.filters.wait(MINUTE);
        bookie.filters.maintain(Round::Routine);
        // If they cannot be deleted, each measurement would wake this thread again.
        std::thread::sleep(WHILE_REFUSING);
    }
}

fn run_scrubber(bookie: &Bookie) {
    let mut last = Instant::now();
    // The first scrub comes early, or a host that restarts every week would never be scrubbed.
    let mut longest_interval = HOUR;
    loop {
        let interval =
            bookie.context.settings().scrub_interval.map(|interval| interval.min(longest_interval));
        let left = interval.map_or(HOUR, |interval| interval.saturating_sub(last.elapsed()));
        if left.is_zero() {
            let _ = bookie.scrubber.scrub();
            last = Instant::now();
            longest_interval = Duration::MAX;
        } else {
            bookie.context.wakeups.scrubber.wait(left);
        }
    }
}

fn run_requested_scrubs(bookie: &Bookie) {
    bookie.scrubber.jobs.serve(|(), meter| bookie.scrubber.scrub_on_request(meter));
}

fn run_healings(bookie: &Bookie) {
    let healer = &bookie.healer;
    healer.jobs.serve(|backup, meter| healer.heal_from_dir(backup, meter).map_err(|error| error.to_string()));
}

fn run_removals(bookie: &Bookie) {
    bookie
        .disks
        .removals
        .serve(|dir, meter| bookie.disks.remove(dir, meter).map_err(|error| error.to_string()));
}

fn run_upgrader(bookie: &Bookie) {
    loop {
        bookie.context.wakeups.upgrader.wait(HOUR);
        bookie.upgrader.list_wanted();
    }
}

fn run_read_ahead(bookie: &Bookie) {
    crate::sys::yield_to_others();
    bookie.reader.serve_read_aheads();
}
