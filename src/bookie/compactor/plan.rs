//! Decides which entry logs to compact, and which of them together.

use std::cmp::Reverse;

use super::merge::is_worth_merging;
use crate::catalog::Log;
use crate::entry_log::{ROW_BYTES, Row};
use crate::ids::{LedgerId, LogId};
use crate::medium::DirId;

/// The most logs with nothing live that one edit drops.
const DEAD_LOGS_PER_STEP: usize = 256;

/// What a log's tables say, by ledger.
pub struct Summary {
    /// The log's length when they were read.
    pub len: u64,
    pub shares: Vec<LedgerShare>,
}

/// What one ledger takes of one log.
#[derive(Clone, Copy)]
pub struct LedgerShare {
    pub ledger: LedgerId,
    bytes: u32,
    /// How many of those are in blocks that are small enough to gain by merging.
    mergeable_bytes: u32,
}

impl Summary {
    pub fn new(len: u64, mut rows: Vec<Row>) -> Summary {
        rows.sort_by_key(|row| (row.span.ledger, row.span.offset));
        let shares = rows.chunk_by(|a, b| a.span.ledger == b.span.ledger).map(LedgerShare::of).collect();
        Summary { len, shares }
    }
}

impl LedgerShare {
    /// `rows` are one ledger's, in order.
    fn of(rows: &[Row]) -> LedgerShare {
        let bytes = |row: &Row| row.len + ROW_BYTES;
        let mergeable = rows.windows(2).filter(|pair| is_worth_merging(&pair[0].span, &pair[1].span));
        LedgerShare {
            ledger: rows[0].span.ledger,
            bytes: rows.iter().map(bytes).sum(),
            mergeable_bytes: mergeable.map(|pair| bytes(&pair[1])).sum(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    pub log: LogId,
    pub dir: DirId,
    pub len: u64,
    pub live: u64,
    /// What the live blocks are expected to take after merging.
    expected: u64,
}

impl Candidate {
    /// `live` are the shares of the ledgers that still exist.
    pub fn new(id: LogId, log: Log, live: &[LedgerShare]) -> Candidate {
        let bytes: u64 = live.iter().map(|share| u64::from(share.bytes)).sum();
        let mergeable: u64 = live.iter().map(|share| u64::from(share.mergeable_bytes)).sum();
        Candidate {
            log: id,
            dir: log.dir,
            len: log.len,
            live: bytes,
            expected: (bytes - mergeable / 2).min(log.len),
        }
    }

    fn gain(&self) -> u64 {
        self.len - self.expected
    }
}

/// Groups the logs that are under `threshold` live into steps, the most rewarding first. The live
/// blocks of a step fit in one new log, so a step needs no more room than one spare gives.
pub fn plan(candidates: Vec<Candidate>, threshold: f64, log_size: u64, sector: u64) -> Vec<Vec<Candidate>> {
    let pays = |log: &Candidate| (log.expected as f64) < log.len as f64 * threshold && log.gain() > sector;
    let has_room_for = |step: &[Candidate], log: &Candidate| {
        step[0].dir == log.dir && live_bytes(step) + log.live <= log_size
    };
    let (dead, alive): (Vec<_>, Vec<_>) = candidates.into_iter().partition(|log| log.live == 0);
    let (paying, others): (Vec<_>, Vec<_>) = alive.into_iter().partition(pays);

    // The logs come in order of age, so a step holds neighbouring blocks, which can merge.
    let mut steps: Vec<Vec<Candidate>> = Vec::new();
    for log in paying {
        match steps.iter_mut().rfind(|step| step[0].dir == log.dir) {
            Some(step) if has_room_for(step, &log) => step.push(log),
            _ => steps.push(vec![log]),
        }
    }
    // Tiny logs ride along where there is room, or each collection would leave one more behind.
    for log in others {
        if log.len < log_size / 16
            && let Some(step) = steps.iter_mut().find(|step| has_room_for(step, &log))
        {
            step.push(log);
        }
    }
    steps.sort_by_key(|step| Reverse(step.iter().map(Candidate::gain).sum::<u64>()));
    dead.chunks(DEAD_LOGS_PER_STEP).map(<[_]>::to_vec).chain(steps).collect()
}

/// Groups all of the logs into steps, in their order.
pub fn plan_all(candidates: Vec<Candidate>, log_size: u64) -> Vec<Vec<Candidate>> {
    let mut steps: Vec<Vec<Candidate>> = Vec::new();
    for log in candidates {
        match steps.last_mut() {
            Some(step) if step.len() < DEAD_LOGS_PER_STEP && live_bytes(step) + log.live <= log_size => {
                step.push(log);
            }
            _ => steps.push(vec![log]),
        }
    }
    steps
}

pub fn live_bytes(logs: &[Candidate]) -> u64 {
    logs.iter().map(|log| log.live).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dead_logs_go_first_and_a_step_never_outgrows_one_log() {
        let logs = [(1000, 900), (1000, 600), (1000, 0), (1000, 300), (1000, 200), (50, 50)];
        let candidate =
            |(log, (len, live))| Candidate { log: LogId(log), dir: DirId(0), len, live, expected: live };
        let steps = |threshold| {
            let steps = plan((0..).zip(logs).map(candidate).collect(), threshold, 1000, 10);
            steps.iter().map(|step| step.iter().map(|log| log.log.0).collect()).collect::<Vec<Vec<_>>>()
        };
        assert_eq!(steps(0.1), [vec![2]]);
        assert_eq!(steps(0.8), [vec![2], vec![1, 3, 5], vec![4]]);
    }
}
