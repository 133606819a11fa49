//! Threads for the requests that have to wait. Each kind of wait has a lane, so none holds up another kind.
//!
//! Within a lane users take turns, and one user's jobs start in their order.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};
use rustc_hash::FxHashMap;

use super::Handled;
use crate::ids::OPERATORS;
use crate::tasks::Task;
use crate::threads::{current_request, spawn, while_serving};

pub struct Lanes {
    /// For changes that wait for a checkpoint.
    pub parked: Lane,
    /// For what needs no storage, and yet is not for the thread that reads requests: notifying the
    /// kernel, and copying much.
    pub quick: Lane,
    /// For reads from storage, and the stream requests.
    pub reads: Lane,
    /// For the content of in-place files.
    pub in_place: Lane,
    /// For sealing, which reads a whole ledger, and for images, which read the whole catalog.
    pub seals: Lane,
    /// For reports, so that a slow disk cannot keep `status` from saying so.
    pub reports: Lane,
    /// For the operator's commands. The kernel lets one write to `control` through at a time.
    pub control: Lane,
}

impl Lanes {
    pub fn start() -> Lanes {
        Lanes {
            parked: Lane::start("parked", Task::Parked, Limits { threads: 1, per_user: 1 }),
            quick: Lane::start("quick", Task::Quick, Limits { threads: 3, per_user: 2 }),
            reads: Lane::start("reader", Task::Read, Limits { threads: 6, per_user: 4 }),
            in_place: Lane::start("in-place", Task::InPlace, Limits { threads: 4, per_user: 2 }),
            seals: Lane::start("sealer", Task::Lengthy, Limits { threads: 4, per_user: 1 }),
            reports: Lane::start("reporter", Task::Report, Limits { threads: 1, per_user: 1 }),
            control: Lane::start("control", Task::Lengthy, Limits { threads: 1, per_user: 1 }),
        }
    }
}

type Job = Box<dyn FnOnce() + Send>;

/// The operators may have all threads. If there are several, the others leave them one.
#[derive(Clone, Copy)]
struct Limits {
    threads: usize,
    per_user: usize,
}

/// Each job has a caller that is blocked in the kernel, so a user's limit on processes bounds it.
struct Queue {
    limits: Limits,
    waiting: BTreeMap<u32, VecDeque<Job>>,
    /// By user, but for the operators.
    running: FxHashMap<u32, usize>,
    last_user: u32,
}

impl Queue {
    fn new(limits: Limits) -> Queue {
        Queue { limits, waiting: BTreeMap::new(), running: FxHashMap::default(), last_user: 0 }
    }

    fn may_start(&self, user: u32) -> bool {
        let own = self.running.get(&user).copied().unwrap_or(0);
        let all: usize = self.running.values().sum();
        user == OPERATORS || own < self.limits.per_user && all < (self.limits.threads - 1).max(1)
    }

    fn start_next(&mut self) -> Option<(u32, Job)> {
        let later = self.waiting.range((Bound::Excluded(self.last_user), Bound::Unbounded));
        let mut in_turn = later.chain(self.waiting.range(..=self.last_user)).map(|(user, _)| *user);
        let user = in_turn.find(|user| self.may_start(*user))?;
        let jobs = self.waiting.get_mut(&user)?;
        let job = jobs.pop_front()?;
        if jobs.is_empty() {
            self.waiting.remove(&user);
        }
        if user != OPERATORS {
            *self.running.entry(user).or_default() += 1;
        }
        self.last_user = user;
        Some((user, job))
    }

    fn finish(&mut self, user: u32) {
        if let Some(count) = self.running.remove(&user)
            && count > 1
        {
            self.running.insert(user, count - 1);
        }
    }
}

#[derive(Clone)]
pub struct Lane {
    task: Task,
    queue: Arc<(Mutex<Queue>, Condvar)>,
}

impl Lane {
    fn start(name: &str, task: Task, limits: Limits) -> Lane {
        let lane = Lane { task, queue: Arc::new((Mutex::new(Queue::new(limits)), Condvar::new())) };
        for _ in 0..limits.threads {
            let lane = lane.clone();
            spawn(name, move || lane.serve());
        }
        lane
    }

    fn serve(&self) {
        let (queue, job_came) = &*self.queue;
        let mut queue = queue.lock();
        loop {
            let Some((user, job)) = queue.start_next() else {
                job_came.wait(&mut queue);
                continue;
            };
            // The end of this thread's last job may have let two others start.
            if !queue.waiting.is_empty() {
                job_came.notify_one();
            }
            parking_lot::MutexGuard::unlocked(&mut queue, job);
            queue.finish(user);
        }
    }

    /// Has `job` finish the request that this thread is serving for `user`, who is a [`crate::fs::Caller::account`].
    pub(super) fn run(&self, user: u32, job: impl FnOnce() + Send + 'static) -> Handled {
        let request = current_request();
        let unanswered = self.task.begin();
        let job = move || {
            while_serving(request, job);
            drop(unanswered);
        };
        let (queue, job_came) = &*self.queue;
        queue.lock().waiting.entry(user).or_default().push_back(Box::new(job));
        job_came.notify_one();
        Handled::Deferred
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_take_turns_and_leave_a_thread_to_root() {
        let mut queue = Queue::new(Limits { threads: 4, per_user: 2 });
        let add = |queue: &mut Queue, user| queue.waiting.entry(user).or_default().push_back(Box::new(|| {}));
        let start_all =
            |queue: &mut Queue| std::iter::from_fn(|| Some(queue.start_next()?.0)).collect::<Vec<_>>();
        for user in [7, 7, 7, 7] {
            add(&mut queue, user);
        }
        assert_eq!(start_all(&mut queue), [7, 7]);
        for user in [8, 8, 9, 0] {
            add(&mut queue, user);
        }
        assert_eq!(start_all(&mut queue), [8, 0]);
        queue.finish(8);
        assert_eq!(start_all(&mut queue), [8]);
        queue.finish(7);
        assert_eq!(start_all(&mut queue), [9]);
    }
}
