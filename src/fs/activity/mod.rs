//! Who is writing, and how much. It is kept in memory only, and for the files that were written lately.

mod fair_share;
mod meter;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use rustc_hash::FxBuildHasher;

use self::fair_share::Newcomer;
use self::meter::{Counts, Demand, Rates};
use super::Fs;
use super::op::Op;
use crate::ids::{Ino, Time};
use crate::process;

/// The files and directories that were least recently written to are forgotten beyond this.
const KEPT: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();
const THREADS_KEPT: NonZeroUsize = NonZeroUsize::new(256).unwrap();
/// Reading `/proc` costs several appends. A file's writer, and a thread's program, are looked up again after this long.
const LOOK_UP_AFTER: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    Accepted,
    Refused,
}

#[derive(Clone, Debug)]
pub struct Writer {
    pub program: String,
    pub pid: u32,
    pub uid: u32,
}

/// What a report shows of a file.
#[derive(Clone, Debug)]
pub struct FileActivity {
    /// The file that took the last write.
    pub ino: Ino,
    pub per_second: Counts,
    /// Since this worker first saw it written.
    pub total: Counts,
    /// About ten seconds' worth of what it was asked to take.
    pub demand: u64,
    pub writer: Arc<Writer>,
}

#[derive(Default)]
struct Meter {
    ino: Ino,
    rates: Rates,
    total: Counts,
    /// For a file, what it was asked to take. For a directory, what its new files were at first.
    demand: Demand,
    newcomer: Option<Newcomer>,
    /// With when it was looked up.
    writer: Option<(Arc<Writer>, Time)>,
}

pub(super) struct Activity {
    /// A file's is under the inode that began its lineage, so that it lasts through rolls.
    meters: LruCache<Ino, Meter, FxBuildHasher>,
    /// What all files together were asked to take while they were not heavy.
    light_demand: Demand,
    /// By thread, each with when it was looked up.
    writers: LruCache<u32, (Arc<Writer>, Time), FxBuildHasher>,
}

impl Default for Activity {
    fn default() -> Activity {
        Activity {
            meters: LruCache::with_hasher(KEPT, FxBuildHasher),
            light_demand: Demand::default(),
            writers: LruCache::with_hasher(THREADS_KEPT, FxBuildHasher),
        }
    }
}

impl Fs {
    /// The files that were written to most recently, up to `count` of them.
    pub fn activity(&self, count: usize, now: Time) -> Vec<FileActivity> {
        let activity = self.activity.lock();
        let describe = |(_, meter): (&Ino, &Meter)| {
            let (writer, _) = meter.writer.clone()?;
            let Meter { ino, total, rates, demand, .. } = *meter;
            Some(FileActivity {
                ino,
                per_second: rates.per_second(now),
                total,
                demand: demand.at(now),
                writer,
            })
        };
        activity.meters.iter().filter_map(describe).take(count).collect()
    }
}

impl Op<'_> {
    pub(super) fn meter_write(&mut self, ino: Ino, lineage: Ino, data: &[u8], outcome: Outcome) {
        let now = self.call.now;
        let caller = self.call.caller;
        let activity = &mut *self.fs.activity.lock();
        let meter = activity.meters.get_or_insert_mut(lineage, Meter::default);
        meter.ino = ino;
        let lines = memchr::memchr_iter(b'\n', data).count() as u64;
        for counts in [meter.rates.at(now), &mut meter.total] {
            if outcome == Outcome::Accepted {
                counts.bytes += data.len() as u64;
                counts.lines += lines;
            } else {
                counts.refusals += 1;
            }
        }

        let is_fresh = |known: &(Arc<Writer>, Time)| known.1.distance_to(now) < LOOK_UP_AFTER;
        if !meter.writer.as_ref().is_some_and(is_fresh) {
            let known = activity.writers.get(&caller.pid).filter(|known| is_fresh(known)).cloned();
            let known = known.unwrap_or_else(|| {
                let pid = process::process_of(caller.pid);
                (Arc::new(Writer { program: process::program_name(pid), pid, uid: caller.uid }), now)
            });
            activity.writers.put(caller.pid, known.clone());
            meter.writer = Some(known);
        }
        activity.add_demand(lineage, data.len(), now);
    }
}
