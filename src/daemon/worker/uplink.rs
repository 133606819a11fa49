//! The way to the supervisor, for any thread.

use std::os::unix::net::UnixStream;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::daemon::protocol::{self, News};

#[derive(Clone)]
pub struct Uplink(Arc<Mutex<UnixStream>>);

impl Uplink {
    pub fn new(socket: UnixStream) -> Uplink {
        Uplink(Arc::new(Mutex::new(socket)))
    }

    /// Returns whether the supervisor is still there.
    pub fn send(&self, news: News) -> bool {
        protocol::send(&self.0.lock(), &news)
    }
}
