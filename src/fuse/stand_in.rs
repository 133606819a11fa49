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
const OPCODE_AT: usize = 4;
const UNIQUE_AT: usize = 8;

/// The requests that do not simply get EIO.
mod opcode {
    pub const FORGET: u32 = 2;
    pub const SETATTR: u32 = 4;
    pub const SYMLINK: u32 = 6;
    pub const MKNOD: u32 = 8;
    pub const MKDIR: u32 = 9;
    pub const UNLINK: u32 = 10;
    pub const RMDIR: u32 = 11;
    pub const RENAME: u32 = 12;
    pub const LINK: u32 = 13;
    pub const WRITE: u32 = 16;
    pub const RELEASE: u32 = 18;
    pub const SETXATTR: u32 = 21;
    pub const REMOVEXATTR: u32 = 24;
    pub const FLUSH: u32 = 25;
    pub const CREATE: u32 = 35;
    pub const INTERRUPT: u32 = 36;
    pub const BATCH_FORGET: u32 = 42;
    pub const FALLOCATE: u32 = 43;
    pub const RENAME2: u32 = 45;
}

/// It serves until it is dropped.
pub struct StandIn {
    should_stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl StandIn {
    pub fn start(device: &File, table: Table) -> io::Result<StandIn> {
        // A clone has flags of its own. A read must not block, as a request can be withdrawn after the poll.
        let clone = open_device()?;
        sys::clone_fuse_device(&clone, device.as_fd())?;
        fcntl(&clone, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let should_stop = Arc::new(AtomicBool::new(false));
        let watched = should_stop.clone();
        let thread = std::thread::Builder::new()
            .name("stand-in".into())
            .spawn(move || serve(&clone, &table, &watched))?;
        Ok(StandIn { should_stop, thread: Some(thread) })
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.should_stop.store(true, Ordering::Relaxed);
        if let Some(thread) = self.thread.take() {
            thread.join().expect("a panic ends the process");
        }
    }
}

fn serve(mut device: &File, table: &Table, should_stop: &AtomicBool) {
    // The kernel refuses a buffer that the largest write would not fit in.
    let mut request = vec![0; MAX_ENTRY as usize + 4096];
    while !should_stop.load(Ordering::Relaxed) {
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
    use opcode::*;

    let word_at = |at: usize| u64::from_ne_bytes(*request[at..].first_chunk().expect("the buffer is larger"));
    let unique = word_at(UNIQUE_AT);
    let errno = match u32::from_ne_bytes(*request[OPCODE_AT..].first_chunk().expect("the buffer is larger")) {
        FORGET | BATCH_FORGET | INTERRUPT => return,
        RELEASE => {
            table.release_handle(HandleId(word_at(IN_HEADER)));
            0
        }
        FLUSH => 0,
        // The last worker may have carried out a request that is resent, and EROFS would say that it has not.
        _ if unique & RESENT != 0 => libc::EIO,
        SETATTR | SYMLINK | MKNOD | MKDIR | UNLINK | RMDIR | RENAME | LINK | WRITE | SETXATTR
        | REMOVEXATTR | CREATE | FALLOCATE | RENAME2 => libc::EROFS,
        _ => libc::EIO,
    };
    let reply = [&OUT_HEADER.to_ne_bytes()[..], &(-errno).to_ne_bytes(), &unique.to_ne_bytes()].concat();
    // It fails if the caller has gone.
    let _ = device.write(&reply);
}
