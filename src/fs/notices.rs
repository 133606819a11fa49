//! What rolls have done behind the kernel's back, and inotify's watchers have yet to hear of.
//!
//! Only a system call makes the kernel tell them. So a process of the worker's, the *notifier*, makes the calls
//! that would have had the same effect. It is shown the tree as it was before each, and its calls change nothing.
//! A roll is therefore right whether the notifier is prompt, late or gone.

use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use super::Fs;
use crate::bookie::Signal;
use crate::catalog::Name;
use crate::ids::Ino;
use crate::locks::{Mutex, Rank};

/// Beyond this, the oldest are dropped. A watcher that hears of a later roll looks at the name anyway.
const MAX_WAITING: usize = 4096;

#[derive(Clone, Debug)]
pub struct Notice {
    pub dir: Ino,
    pub name: Name,
    /// What the name led to.
    pub ino: Ino,
    pub what: Happening,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Happening {
    RenamedTo(Name),
    Created,
    Appended,
}

pub struct Notices {
    queue: Mutex<Queue>,
    came: Signal,
    notifier_pid: AtomicU32,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Notice>,
    /// The files that moved writers have appended to. The kernel tells the watchers of their origins instead.
    appended: BTreeSet<Ino>,
    being_given: Option<Notice>,
}

impl Default for Notices {
    fn default() -> Notices {
        Notices {
            queue: Mutex::new(Rank::Leaf, Queue::default()),
            came: Signal::default(),
            notifier_pid: 0.into(),
        }
    }
}

impl Notices {
    pub(super) fn add(&self, notice: Notice) {
        let waiting = &mut self.queue.lock().waiting;
        if waiting.len() == MAX_WAITING {
            waiting.pop_front();
        }
        waiting.push_back(notice);
        self.came.raise();
    }

    pub(super) fn add_append(&self, ino: Ino) {
        if self.queue.lock().appended.insert(ino) {
            self.came.raise();
        }
    }

    /// Has the calls of the process `pid` taken for those that give `notice`, for as long as `give` takes.
    pub fn while_giving<T>(&self, pid: u32, notice: Notice, give: impl FnOnce() -> T) -> T {
        self.queue.lock().being_given = Some(notice);
        self.notifier_pid.store(pid, Ordering::Release);
        let outcome = give();
        self.notifier_pid.store(0, Ordering::Release);
        outcome
    }

    /// The notice that the process `pid` is giving, if it is the notifier.
    pub fn given_by(&self, pid: u32) -> Option<Notice> {
        if pid == 0 || pid != self.notifier_pid.load(Ordering::Acquire) {
            return None;
        }
        self.queue.lock().being_given.clone()
    }
}

impl Fs {
    /// Waits for notices, and takes them all. There may be none.
    pub fn take_notices(&self) -> VecDeque<Notice> {
        self.notices.came.wait(Duration::from_secs(3600));
        let mut queue = self.notices.queue.lock();
        let mut notices = std::mem::take(&mut queue.waiting);
        let appended = std::mem::take(&mut queue.appended);
        drop(queue);
        for ino in appended {
            if let Some((dir, name)) = self.bookie.catalog.names_of(ino).pop() {
                notices.push_back(Notice { dir, name, ino, what: Happening::Appended });
            }
        }
        notices
    }
}
