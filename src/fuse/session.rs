//! Attaching a worker to a FUSE connection: a new one, or one that another worker has served.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use fuser::{INodeNo, InitFlags, Notifier, Session, SessionACL};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socketpair};
use serde::{Deserialize, Serialize};

use super::{Adapter, FullHook, Lanes, Linger};
use crate::fs::Kernel;
use crate::ids::Ino;
use crate::report::Reports;
use crate::sys;

/// Set to anything, this makes a worker act as on a kernel that cannot resend requests.
const NO_RESEND: &str = "BOOKIEFS_NO_RESEND";

/// What the kernel said in its one INIT.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Handshake {
    pub minor: u32,
    pub capabilities: u64,
    /// What the answer to it has asked for. The first release did not.
    #[serde(default)]
    pub enforces_acls: bool,
}

impl Handshake {
    /// Linux 6.9 and later.
    pub fn can_resend(&self) -> bool {
        self.capabilities & InitFlags::FUSE_HAS_RESEND.bits() != 0 && std::env::var_os(NO_RESEND).is_none()
    }

    /// A `fuse_in_header` and a `fuse_init_in` that say the same again.
    fn as_request(&self) -> Vec<u8> {
        const FUSE_INIT: u32 = 26;
        let flags = self.capabilities | InitFlags::FUSE_INIT_EXT.bits();
        let mut words = [0u32; 26];
        // The header: length, opcode, and a request id of two words.
        words[..4].copy_from_slice(&[104, FUSE_INIT, 1, 1]);
        // The body: major and minor version, read-ahead, and the flags' low and high halves.
        words[10..15].copy_from_slice(&[7, self.minor, 128 << 10, flags as u32, (flags >> 32) as u32]);
        words.map(u32::to_ne_bytes).as_flattened().to_vec()
    }
}

/// Has the kernel queue again every request that was read and not answered.
pub fn resend(mut device: &File) -> io::Result<()> {
    const FUSE_NOTIFY_RESEND: u32 = 7;
    // A `fuse_out_header`: its length, the notification's code, and a request id of 0.
    device.write_all([16, FUSE_NOTIFY_RESEND, 0, 0].map(u32::to_ne_bytes).as_flattened())
}

/// Whether the last mount of the connection has gone.
pub fn has_ended(device: &File) -> bool {
    let mut polled = [PollFd::new(device.as_fd(), PollFlags::empty())];
    poll(&mut polled, PollTimeout::ZERO).is_ok_and(|with_errors| with_errors > 0)
}

pub fn open_device() -> io::Result<File> {
    File::options().read(true).write(true).open("/dev/fuse")
}

impl Kernel for Notifier {
    fn invalidate(&self, ino: Ino) {
        // Attributes only: dropping pages would wait for requests that may be waiting for us.
        // It fails if the kernel does not know the inode, which is as good.
        let _ = self.inval_inode(INodeNo(ino.0), -1, 0);
    }

    fn wake(&self, token: u64) {
        // It fails only once the mount is gone.
        let _ = self.poll(fuser::PollHandle(token));
    }
}

/// `earlier` is the handshake if an earlier worker made it. Otherwise `on_init` is told of it
/// before the kernel is answered.
pub fn attach(
    reports: Arc<Reports>,
    device: File,
    earlier: Option<Handshake>,
    on_init: impl Fn(Handshake) + Send + Sync + 'static,
    on_full: FullHook,
) -> io::Result<Session<Adapter>> {
    let fs = reports.fs.clone();
    fs.kernel_ignores_acls.store(earlier.is_some_and(|earlier| !earlier.enforces_acls), Ordering::Relaxed);
    let (told, handshake) = crossbeam_channel::bounded(1);
    let adapter = Adapter {
        fs: fs.clone(),
        reports,
        open_reports: Arc::default(),
        lanes: Lanes::start(),
        linger: Linger::new(device.try_clone()?.into()),
        has_seen_write: false.into(),
        on_full,
        on_init: Box::new(move |handshake| {
            on_init(handshake);
            let _ = told.send(handshake);
        }),
    };
    // fuser insists on an INIT, and the kernel sends only one. A later worker gives fuser a socket
    // that holds a copy, and then puts the device in the socket's place.
    let (first, _peer): (OwnedFd, _) = match earlier {
        None => (device.try_clone()?.into(), None),
        Some(handshake) => {
            let (ours, peer) =
                socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
            nix::unistd::write(&peer, &handshake.as_request())?;
            (ours, Some(peer))
        }
    };
    // The kernel checks permissions, and who may enter at all.
    let session = Session::from_fd(adapter, first, SessionACL::All, fuser::Config::default())?;
    if handshake.try_recv().is_ok_and(|handshake| handshake.can_resend()) {
        sys::redirect(session.as_fd(), device.as_fd())?;
    } else {
        // This kernel cannot resend. A request that was read through a clone of the device fails when the
        // worker dies and the clone closes. One that was read from the device itself would hang for good.
        let clone = open_device()?;
        sys::clone_fuse_device(&clone, device.as_fd())?;
        sys::redirect(session.as_fd(), clone.as_fd())?;
    }
    let _ = fs.kernel.set(Arc::new(session.notifier()));
    fs.wake_all_readers();
    Ok(session)
}
