//! A worker's sign of life to its supervisor: twice a second, whether its work is getting done.
//!
//! It is a datagram on a socket that never blocks. So a supervisor that does not read holds up nothing.

use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::tasks::{self, Tally, Task};

/// The name of the thread that sends it.
pub const THREAD: &str = "pulse";
/// Half of the watchdog's tick, so that every tick has a pulse.
const INTERVAL: Duration = Duration::from_millis(500);

/// The first of these that is stalled is the one that is reported. Closing holds up the calls on purpose.
const WATCHED: [Task; 9] = [
    Task::Closing,
    Task::Opening,
    Task::Request,
    Task::Sync,
    Task::Parked,
    Task::Quick,
    Task::Read,
    Task::InPlace,
    Task::Report,
];

/// Fields are only ever added, with defaults, as in [`super::protocol`].
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Pulse {
    /// A kind of task that was under way at the last pulse, and of which none has ended since.
    pub stalled: Option<Task>,
    /// Some thread was waiting for the cluster at the last pulse, and one is now.
    pub waits_for_cluster: bool,
    /// The last request that was read from the kernel.
    pub request: u64,
}

/// The supervisor's end, and the one for its workers.
pub fn sockets() -> std::io::Result<(UnixDatagram, UnixDatagram)> {
    let (receiver, sender) = UnixDatagram::pair()?;
    receiver.set_nonblocking(true)?;
    sender.set_nonblocking(true)?;
    Ok((receiver, sender))
}

/// The worker's thread. It takes no lock, so it goes on through any deadlock.
pub fn beat(socket: &UnixDatagram) {
    let mut before = [Tally::default(); WATCHED.len()];
    let mut waited_for_cluster = false;
    loop {
        let now = WATCHED.map(Task::tally);
        let is_stalled = |at: &usize| before[*at].under_way > 0 && before[*at].ended == now[*at].ended;
        let waits_for_cluster = Task::Cluster.tally().under_way > 0;
        let pulse = Pulse {
            stalled: (0..WATCHED.len()).find(is_stalled).map(|at| WATCHED[at]),
            waits_for_cluster: waited_for_cluster && waits_for_cluster,
            request: tasks::last_request(),
        };
        // It fails if the supervisor is dead or stopped, and then nobody is watching.
        let _ = socket.send(&serde_json::to_vec(&pulse).expect("plain data always encodes"));
        before = now;
        waited_for_cluster = waits_for_cluster;
        std::thread::sleep(INTERVAL);
    }
}

/// The pulses that have come since the last call.
pub fn receive(socket: &UnixDatagram) -> Vec<Pulse> {
    let mut pulses = Vec::new();
    let mut buffer = [0; 4096];
    while let Ok(len) = socket.recv(&mut buffer) {
        pulses.extend(serde_json::from_slice::<Pulse>(&buffer[..len]));
    }
    pulses
}
