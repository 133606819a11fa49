//! Runs a test's threads one at a time under shuttle, which picks the next at every lock.
//!
//! A lock that is made within [`explore`] has a gate, which is a lock of shuttle's. A thread passes
//! the gate first, so it never has to wait for the real lock behind it.

use std::cell::Cell;

use shuttle::scheduler::{PctScheduler, RandomScheduler};

thread_local! {
    static IS_SCHEDULED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `test` under so many schedules of each of two kinds. The seeds are fixed, so a failure repeats.
pub fn explore(schedules: usize, test: fn()) {
    let mut config = shuttle::Config::new();
    config.stack_size = 1 << 20;
    config.failure_persistence = shuttle::FailurePersistence::None;
    IS_SCHEDULED.set(true);
    // Random switches find the shallow races. Priorities find those that need one thread to stand still for long.
    shuttle::Runner::new(RandomScheduler::new_from_seed(1, schedules), config.clone()).run(test);
    shuttle::Runner::new(PctScheduler::new_from_seed(1, 3, schedules), config).run(test);
    IS_SCHEDULED.set(false);
}

pub(super) struct Gate(shuttle::sync::Mutex<()>);

/// Empty only while its thread waits on a condition variable.
pub(super) struct Pass<'a>(Option<shuttle::sync::MutexGuard<'a, ()>>);

impl Gate {
    pub fn if_scheduled() -> Option<Gate> {
        IS_SCHEDULED.get().then(|| Gate(shuttle::sync::Mutex::new(())))
    }

    pub fn enter(&self) -> Pass<'_> {
        Pass(Some(self.0.lock().unwrap()))
    }
}

pub(super) struct Condvar(Option<shuttle::sync::Condvar>);

impl Default for Condvar {
    fn default() -> Condvar {
        Condvar(IS_SCHEDULED.get().then(shuttle::sync::Condvar::new))
    }
}

impl Condvar {
    pub fn wait(&self, pass: &mut Pass) {
        let condvar = self.0.as_ref().expect("it was made together with its lock");
        pass.0 = pass.0.take().map(|guard| condvar.wait(guard).unwrap());
    }

    pub fn notify_all(&self) {
        if let Some(condvar) = &self.0 {
            condvar.notify_all();
        }
    }
}
