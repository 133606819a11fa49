//! Polls briefly for the next request, while that pays.
//!
//! A lone busy writer sends its next request microseconds after the answer. Going to sleep in
//! between costs it more than the request does. An occasional writer must cost no polling at all.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::Mutex;

const POLL_FOR: Duration = Duration::from_micros(50);
/// Requests this close together come from a writer that does little else.
const BUSY: Duration = Duration::from_micros(150);
/// Longer than the burst that one `echo >>` makes.
const STREAK: u32 = 8;
/// With requests queued up, polling is a wasted call. It is left out this many times.
const SKIP_WHEN_QUEUED: u32 = 15;

pub struct Linger {
    device: OwnedFd,
    pace: Mutex<Pace>,
}

struct Pace {
    last: Instant,
    streak: u32,
    queued: u32,
    skip: u32,
}

impl Linger {
    pub fn new(device: OwnedFd) -> Linger {
        Linger { device, pace: Mutex::new(Pace { last: Instant::now(), streak: 0, queued: 0, skip: 0 }) }
    }

    /// To be called on the thread that reads requests, just after it has answered one.
    pub fn for_next_request(&self) {
        let mut pace = self.pace.lock();
        if pace.skip > 0 {
            pace.skip -= 1;
            return;
        }
        let now = Instant::now();
        pace.streak =
            if now - pace.last < BUSY || pace.queued >= STREAK { pace.streak.saturating_add(1) } else { 0 };
        pace.last = now;
        if pace.streak < STREAK {
            return;
        }
        let is_ready =
            || poll(&mut [PollFd::new(self.device.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) != Ok(0);
        if is_ready() {
            pace.queued = pace.queued.saturating_add(1);
            pace.skip = if pace.queued >= STREAK { SKIP_WHEN_QUEUED } else { 0 };
            return;
        }
        pace.queued = 0;
        while !is_ready() {
            if now.elapsed() > POLL_FOR {
                pace.streak = 0;
                return;
            }
        }
    }
}
