//! A thread for each core, which expand and search blocks. They start when they are first needed.

use std::sync::LazyLock;

use crossbeam_channel::{Receiver, Sender};

const MOST_THREADS: usize = 16;

type Job = Box<dyn FnOnce() + Send>;

static THREADS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS));

static QUEUE: LazyLock<Sender<Job>> = LazyLock::new(|| {
    let (queue, jobs) = crossbeam_channel::unbounded::<Job>();
    for _ in 0..*THREADS {
        let jobs = jobs.clone();
        crate::threads::spawn("pool", move || jobs.iter().for_each(|job| job()));
    }
    queue
});

/// The result of a job that has been started.
pub struct Pending<T>(Receiver<T>);

/// With so many jobs under way, no thread is idle while the results are taken.
pub fn enough_jobs() -> usize {
    2 * *THREADS
}

pub fn start<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> Pending<T> {
    let (done, result) = crossbeam_channel::bounded(1);
    // Whoever started the job may have lost interest.
    QUEUE.send(Box::new(move || drop(done.send(job())))).expect("the pool has a thread");
    Pending(result)
}

impl<T> Pending<T> {
    pub fn wait(self) -> T {
        self.0.recv().expect("a job does not panic")
    }
}
