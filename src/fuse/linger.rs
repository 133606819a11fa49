//! Polls briefly for the next request, while that pays.
//!
//! A lone busy writer sends its next request microseconds after the answer. Going to sleep in
//! between costs it more than the request does. An occasional writer must cost no polling at all.
//! Where every core is busy, polling takes one from the writer, so its worth is measured as it goes.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::Mutex;

use crate::trial::Trial;

const POLL_FOR: Duration = Duration::from_micros(50);
/// Requests this close together come from a writer that does little else.
const BUSY: Duration = Duration::from_micros(150);
/// Longer than the burst that one `echo >>` makes.
const STREAK: u32 = 8;

pub struct Linger {
    device: OwnedFd,
    pace: Mutex<Pace>,
}

struct Pace {
    last_answer: Instant,
    /// How many requests in a row have come within `BUSY` of each other.
    streak: u32,
    polling: Trial,
}

impl Linger {
    pub fn new(device: OwnedFd) -> Linger {
        let now = Instant::now();
        Linger { device, pace: Mutex::new(Pace { last_answer: now, streak: 0, polling: Trial::new(now) }) }
    }

    /// To be called on the thread that reads requests, just after it has answered one.
    pub fn for_next_request(&self) {
        let mut pace = self.pace.lock();
        let now = Instant::now();
        pace.streak = if now - pace.last_answer < BUSY { pace.streak.saturating_add(1) } else { 0 };
        pace.last_answer = now;
        if pace.streak < STREAK {
            return;
        }
        pace.polling.count(1, now);
        if !pace.polling.is_on() {
            return;
        }
        while poll(&mut [PollFd::new(self.device.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(0) {
            if now.elapsed() > POLL_FOR {
                pace.streak = 0;
                return;
            }
        }
    }
}
