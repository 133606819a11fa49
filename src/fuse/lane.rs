//! A few threads that take jobs in order. Each job has a caller blocked in the kernel, which bounds the queue.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use crate::bookie::spawn;

type Job = Box<dyn FnOnce() + Send>;

pub struct Lane(Arc<(Mutex<VecDeque<Job>>, Condvar)>);

impl Lane {
    pub fn new(name: &str, threads: usize) -> Lane {
        let lane = Lane(Arc::default());
        for _ in 0..threads {
            let shared = lane.0.clone();
            spawn(name, move || {
                let (jobs, wake) = &*shared;
                loop {
                    let mut queue = jobs.lock();
                    wake.wait_while(&mut queue, |queue| queue.is_empty());
                    let job = queue.pop_front();
                    drop(queue);
                    job.into_iter().for_each(|job| job());
                }
            });
        }
        lane
    }

    pub fn run(&self, job: impl FnOnce() + Send + 'static) {
        self.0.0.lock().push_back(Box::new(job));
        self.0.1.notify_one();
    }
}
