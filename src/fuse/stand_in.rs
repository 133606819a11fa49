//! Fails the kernel's requests while a new worker cannot reach its volume, so that no caller waits without bound.
//!
//! It has no store, and so no use for fuser's session. It reads the few fields that it needs from `<linux/fuse.h>`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};

use super::convert::RESENT;
use super::session::open_device;
use crate::config::MAX_ENTRY;
use crate::fs::{HandleId, Table};
use crate::sys;

/// How long the successor may have to wait for the thread to end.
const POLL_MILLISECONDS: u16 = 50;
const IN_HEADER: usize = 40;
const OUT_HEADER: u32 = 16;

mod opcode {
    /// FORGET, INTERRUPT and BATCH_FORGET.
    pub const UNANSWERED: [u32; 3] = [2, 36, 42];
    pub const RELEASE: u32 = 18;
    pub const FLUSH: u32 = 25;
    /// SETATTR, SYMLINK, MKNOD, MKDIR, UNLINK, RMDIR, RENAME, LINK, WRITE, SETXATTR, REMOVEXATTR, CREATE, FALLOCATE
    /// and RENAME2.
    pub const CHANGES: [u32; 14] = [4, 6, 8, 9, 10, 11, 12, 13, 16, 21, 24, 35, 43, 45];
}

/// It serves until it is dropped.
pub struct StandIn {
    is_relieved: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl StandIn {
    pub fn start(device: &File, table: Table) -> io::Result<StandIn> {
        // A clone has flags of its own. A read must not block, as a request can be withdrawn after the poll.
        let clone = open_device()?;
        sys::clone_fuse_device(&clone, device.as_fd())?;
        fcntl(&clone, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let is_relieved = Arc::new(AtomicBool::new(false));
        let watched = is_relieved.clone();
        let thread = std::thread::Builder::new()
            .name("stand-in".into())
            .spawn(move || serve(&clone, &table, &watched))?;
        Ok(StandIn { is_relieved, thread: Some(thread) })
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.is_relieved.store(true, Ordering::Relaxed);
        if let Some(thread) = self.thread.take() {
            thread.join().expect("a panic ends the process");
        }
    }
}

fn serve(mut device: &File, table: &Table, is_relieved: &AtomicBool) {
    // The kernel refuses a buffer that the largest write would not fit in.
    let mut request = vec![0; MAX_ENTRY as usize + 4096];
    while !is_relieved.load(Ordering::Relaxed) {
        match device.read(&mut request) {
            Ok(_) => answer(device, table, &request),
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => return,
            Err(_) => {
                // However this ends, the next read tells more.
                let _ = poll(&mut [PollFd::new(device.as_fd(), PollFlags::POLLIN)], POLL_MILLISECONDS);
            }
        }
    }
}

fn answer(mut device: &File, table: &Table, request: &[u8]) {
    let word_at = |at: usize| u64::from_ne_bytes(request[at..].as_chunks().0[0]);
    let opcode = u32::from_ne_bytes(request.as_chunks().0[1]);
    let unique = word_at(8);
    if opcode::UNANSWERED.contains(&opcode) {
        return;
    }
    let errno = match opcode {
        opcode::RELEASE => {
            table.release_handle(HandleId(word_at(IN_HEADER)));
            0
        }
        opcode::FLUSH => 0,
        // The last worker may have carried out a request that is resent, and EROFS would say that it has not.
        _ if opcode::CHANGES.contains(&opcode) && unique & RESENT == 0 => libc::EROFS,
        _ => libc::EIO,
    };
    let reply = [&OUT_HEADER.to_ne_bytes()[..], &(-errno).to_ne_bytes(), &unique.to_ne_bytes()].concat();
    // It fails if the caller has gone.
    let _ = device.write(&reply);
}
