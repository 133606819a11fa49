//! Threads for the requests that have to wait. Each kind of wait has a lane, so none holds up another kind.

use crossbeam_channel::Sender;

use super::Handled;
use crate::threads::{current_request, spawn, while_serving};

pub struct Lanes {
    /// For changes that wait for a checkpoint. With one thread, they keep their order.
    pub parked: Lane,
    /// For what needs no storage, and yet is not for the thread that reads requests: notifying the
    /// kernel, and copying much.
    pub quick: Lane,
    /// For reads from storage, and the stream requests.
    pub reads: Lane,
    /// For sealing, which reads a whole ledger.
    pub seals: Lane,
    /// For reports, so that a slow disk cannot keep `status` from saying so.
    pub reports: Lane,
    /// For the operator's commands. The kernel lets one write to `control` through at a time.
    pub control: Lane,
}

impl Lanes {
    pub fn start() -> Lanes {
        Lanes {
            parked: Lane::start("parked", 1),
            quick: Lane::start("quick", 2),
            reads: Lane::start("reader", 4),
            seals: Lane::start("sealer", 4),
            reports: Lane::start("reporter", 1),
            control: Lane::start("control", 1),
        }
    }
}

type Job = Box<dyn FnOnce() + Send>;

/// Each job has a caller that is blocked in the kernel, which bounds the queue.
#[derive(Clone)]
pub struct Lane(Sender<Job>);

impl Lane {
    fn start(name: &str, threads: usize) -> Lane {
        let (sender, receiver) = crossbeam_channel::unbounded::<Job>();
        for _ in 0..threads {
            let jobs = receiver.clone();
            spawn(name, move || {
                for job in jobs {
                    job();
                }
            });
        }
        Lane(sender)
    }

    /// Has `job` finish the request that this thread is serving.
    pub(super) fn run(&self, job: impl FnOnce() + Send + 'static) -> Handled {
        let request = current_request();
        let job = Box::new(move || while_serving(request, job));
        self.0.send(job).expect("a lane's threads last as long as it does");
        Handled::Deferred
    }
}
