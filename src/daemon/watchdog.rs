//! Tells a worker that hangs from one that is busy, or that waits for a disk or a cluster.
//!
//! The worker's [pulse](super::pulse) says whether its work is getting done. If it is not, the kernel says what its
//! threads are waiting for. Time is counted in the supervisor's own ticks, and not read from a clock. So a host that
//! was suspended, or a virtual machine that was paused, has lost one tick at most.

use std::fmt;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::pulse::{self, Pulse};
use crate::process::{self, ThreadState};
use crate::tasks::Task;

pub const TICK: Duration = Duration::from_secs(1);

/// How a worker has done in one tick.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Health {
    #[default]
    Working,
    WaitingForDisk,
    WaitingForCluster,
    /// By a signal or a debugger.
    Stopped,
    Silent,
    /// The thread that reads requests does not get past this one.
    StuckOnRequest(u64),
    /// No task of this kind ends, and no thread runs.
    Deadlocked(Task),
}

impl Health {
    pub fn waits_for_storage(self) -> bool {
        matches!(self, Health::WaitingForDisk | Health::WaitingForCluster)
    }

    pub fn is_hung(self) -> bool {
        self != Health::Working && !self.waits_for_storage()
    }

    /// `threads` is asked only if the pulses do not settle it.
    fn judge(pulses: &[Pulse], threads: impl FnOnce() -> Vec<ThreadState>) -> Health {
        if pulses.iter().any(|pulse| pulse.stalled.is_none()) {
            return Health::Working;
        }
        if pulses.iter().any(|pulse| pulse.waits_for_cluster) {
            return Health::WaitingForCluster;
        }
        let threads = threads();
        if threads.contains(&ThreadState::WaitingForDisk) {
            return Health::WaitingForDisk;
        }
        let Some(&Pulse { stalled: Some(task), request, .. }) = pulses.last() else {
            return if threads.contains(&ThreadState::Stopped) { Health::Stopped } else { Health::Silent };
        };
        match task {
            // No request takes long on this thread, so one that keeps it running is in an endless loop.
            Task::Request => Health::StuckOnRequest(request),
            // Opening waits for other processes too, each with a limit of its own.
            Task::Opening => Health::Working,
            _ if threads.contains(&ThreadState::Running) => Health::Working,
            _ => Health::Deadlocked(task),
        }
    }
}

/// It goes on from "the worker".
impl fmt::Display for Health {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Health::Working => "is busy",
            Health::WaitingForDisk => "is waiting for a disk",
            Health::WaitingForCluster => "is waiting for the cluster",
            Health::Stopped => "is stopped by a signal or a debugger",
            Health::Silent => "gives no sign of life",
            Health::StuckOnRequest(_) => "is stuck on a request",
            Health::Deadlocked(Task::Closing) => "is stuck in closing the store",
            Health::Deadlocked(Task::Sync) => "is stuck with calls that wait for a sync",
            Health::Deadlocked(Task::Parked) => "is stuck with calls that wait for a checkpoint",
            Health::Deadlocked(_) => "is stuck with calls that it has taken on",
        })
    }
}

pub struct Watchdog {
    pulses: UnixDatagram,
    pub health: Health,
    /// For how long the worker has been hung without a break.
    pub hung_for: Duration,
    /// The same for waiting for storage.
    pub waiting_for: Duration,
}

impl Watchdog {
    pub fn new(pulses: UnixDatagram) -> Watchdog {
        Watchdog { pulses, health: Health::Working, hung_for: Duration::ZERO, waiting_for: Duration::ZERO }
    }

    /// Forgets the last worker, which must be gone.
    pub fn reset(&mut self) {
        pulse::receive(&self.pulses);
        self.note(Health::Working);
    }

    /// To be called once a [`TICK`].
    pub fn tick(&mut self, worker_pid: u32) {
        let pulses = pulse::receive(&self.pulses);
        self.note(Health::judge(&pulses, || process::thread_states(worker_pid, pulse::THREAD)));
    }

    fn note(&mut self, health: Health) {
        self.health = health;
        self.hung_for = if health.is_hung() { self.hung_for + TICK } else { Duration::ZERO };
        self.waiting_for = if health.waits_for_storage() { self.waiting_for + TICK } else { Duration::ZERO };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::ThreadState::{Asleep, Running, Stopped, WaitingForDisk};

    #[test]
    fn only_a_worker_that_neither_works_nor_waits_for_storage_is_hung() {
        let stalled = |task| Pulse { stalled: Some(task), waits_for_cluster: false, request: 7 };
        let on_cluster = Pulse { waits_for_cluster: true, ..stalled(Task::Request) };
        for (pulses, thread, expected) in [
            (vec![Pulse::default(), stalled(Task::Request)], Asleep, Health::Working),
            (vec![], Stopped, Health::Stopped),
            (vec![], Running, Health::Silent),
            (vec![], WaitingForDisk, Health::WaitingForDisk),
            (vec![on_cluster], Asleep, Health::WaitingForCluster),
            (vec![stalled(Task::Request)], WaitingForDisk, Health::WaitingForDisk),
            (vec![stalled(Task::Request)], Running, Health::StuckOnRequest(7)),
            (vec![stalled(Task::Read)], Running, Health::Working),
            (vec![stalled(Task::Sync)], Asleep, Health::Deadlocked(Task::Sync)),
            (vec![stalled(Task::Opening)], Asleep, Health::Working),
        ] {
            assert_eq!(Health::judge(&pulses, || vec![Asleep, thread]), expected, "{pulses:?} {thread:?}");
        }
    }
}
