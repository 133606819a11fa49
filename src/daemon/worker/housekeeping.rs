//! The filesystem's own threads: retention, watching the clock, telling inotify of rolls, and following another host's writes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::daemon::mounts::Mount;
use crate::daemon::notifier;
use crate::events::Kind;
use crate::fs::Fs;
use crate::ids::Time;
use crate::pacer::Pacer;
use crate::sys;
use crate::threads::spawn;

/// By then the kernel has long resent whatever the last worker left unanswered.
const RESENDS_DONE: Duration = Duration::from_secs(60);
/// Counting the parts of all logs takes about one part in so many of the time.
const COUNTING_PACE: u32 = 50;
const FOLLOW_PAUSE: Duration = Duration::from_millis(200);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub fn start(fs: &Arc<Fs>, mount: Mount) {
    let for_notices = fs.clone();
    spawn("notices", move || notifier::give_notices(&for_notices, &mount));
    if let Some(follower) = fs.bookie.follower.clone() {
        let fs = fs.clone();
        spawn("follow", move || {
            loop {
                std::thread::sleep(FOLLOW_PAUSE);
                follower.catch_up_without_waiting();
                fs.wake_all_readers();
            }
        });
    }
    for (name, work) in
        [("clock", watch_clock as fn(&Fs)), ("housekeeping", keep_house), ("digests", super::digests::run)]
    {
        let fs = fs.clone();
        spawn(name, move || work(&fs));
    }
}

fn watch_clock(fs: &Fs) {
    fs.look_for_future_times(Time::now());
    let mut reported = Vec::new();
    loop {
        fs.clock.look();
        let troubles = fs.clock.troubles(Time::now());
        for trouble in troubles.iter().filter(|trouble| !reported.contains(*trouble)) {
            fs.bookie.context.events.record(Kind::Notice, trouble.to_string());
        }
        reported = troubles;
        std::thread::sleep(LONGEST_PAUSE);
    }
}

/// Errors are left for the next round: they mean that nothing can be deleted just now.
fn keep_house(fs: &Fs) {
    let started = Instant::now();
    let mut last_expiry = Instant::now();
    let mut next_count = Instant::now();
    let mut counting = Pacer::new(COUNTING_PACE);
    let mut last_work = 0;
    let mut was_busy = false;
    loop {
        let period = fs.expiry_period();
        std::thread::sleep(period.unwrap_or(LONGEST_PAUSE).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        let _ = fs.until_done(|| fs.delete_orphans(Time::now()));
        fs.reclaim_in_place_files();
        if period.is_some_and(|period| last_expiry.elapsed() >= period) {
            let _ = fs.until_done(|| fs.expire(Time::now()));
            last_expiry = Instant::now();
        }
        let _ = fs.until_done(|| fs.save_refused_writes(false, Time::now()));
        let _ = fs.until_done(|| fs.tend_history(Time::now()));
        let began = Instant::now();
        if began >= next_count {
            let _ = fs.until_done(|| fs.delete_surplus(Time::now()));
            next_count = began + counting.pause_after(began.elapsed());
        }
        let _ = fs.until_done(|| fs.clean(Time::now()));
        if started.elapsed() > RESENDS_DONE {
            fs.forget_inherited_receipts();
        }

        let stats = &fs.bookie.context.stats;
        let work = stats.checkpoints.get() + stats.collections.get();
        let is_busy = work != last_work;
        if was_busy && !is_busy {
            sys::release_free_memory();
        }
        last_work = work;
        was_busy = is_busy;
    }
}
