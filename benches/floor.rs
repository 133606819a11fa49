//! The floor: a FUSE filesystem that does nothing but keep bytes in memory, with no library under it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{IoSlice, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

const LOOKUP: u32 = 1;
const FORGET: u32 = 2;
const GETATTR: u32 = 3;
const UNLINK: u32 = 10;
const OPEN: u32 = 14;
const READ: u32 = 15;
const WRITE: u32 = 16;
const RELEASE: u32 = 18;
const FSYNC: u32 = 20;
const INIT: u32 = 26;
const CREATE: u32 = 35;
const BATCH_FORGET: u32 = 42;

const HOUR: u64 = 3600;
/// `fuse_open_out` with `FOPEN_DIRECT_IO` and `FOPEN_NOFLUSH`.
const OPENED: [u64; 2] = [0, 1 | 1 << 5];

#[derive(Default)]
struct Floor {
    names: HashMap<Vec<u8>, u64>,
    /// By inode number, less 2.
    files: Vec<Vec<u8>>,
}

fn word(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(*bytes[at..].first_chunk().unwrap())
}

fn name(bytes: &[u8]) -> &[u8] {
    bytes.split(|byte| *byte == 0).next().unwrap()
}

impl Floor {
    /// `fuse_attr`
    fn attr(&self, ino: u64) -> [u64; 11] {
        let (size, kind) = match ino.checked_sub(2) {
            Some(file) => (self.files[file as usize].len(), libc::S_IFREG),
            None => (0, libc::S_IFDIR),
        };
        [ino, size as u64, 0, 0, 0, 0, 0, u64::from(kind | 0o777) << 32, 1, 0, 0]
    }

    /// `fuse_entry_out`
    fn entry(&self, ino: u64) -> impl Iterator<Item = u64> {
        [ino, 0, HOUR, HOUR, 0].into_iter().chain(self.attr(ino))
    }

    /// The answer is `words` and then the bytes that are returned.
    fn answer(&mut self, opcode: u32, ino: u64, body: &[u8], words: &mut Vec<u64>) -> Result<&[u8], i32> {
        match opcode {
            // Protocol 7.35; async reads, big writes, max_pages and killpriv v2; 1 MiB requests.
            INIT => words.extend([
                7 | 35 << 32,
                1 << 20 | (1 | 1 << 5 | 1 << 22 | 1 << 28) << 32,
                1 << 52,
                256 << 32,
                0,
                0,
                0,
                0,
            ]),
            LOOKUP => words.extend(self.entry(*self.names.get(name(body)).ok_or(libc::ENOENT)?)),
            GETATTR => words.extend([HOUR, 0].into_iter().chain(self.attr(ino))),
            CREATE => {
                self.files.push(Vec::new());
                self.names.insert(name(&body[16..]).to_vec(), self.files.len() as u64 + 1);
                words.extend(self.entry(self.files.len() as u64 + 1).chain(OPENED));
            }
            OPEN => words.extend(OPENED),
            WRITE => {
                self.files[ino as usize - 2].extend_from_slice(&body[40..]);
                words.push(body.len() as u64 - 40);
            }
            READ => {
                let rest = self.files[ino as usize - 2].get(word(body, 8) as usize..).unwrap_or_default();
                return Ok(&rest[..rest.len().min(word(body, 16) as u32 as usize)]);
            }
            UNLINK => {
                let ino = self.names.remove(name(body)).ok_or(libc::ENOENT)?;
                self.files[ino as usize - 2] = Vec::new();
            }
            FSYNC | RELEASE => {}
            _ => return Err(libc::ENOSYS),
        }
        Ok(&[])
    }
}

/// Gives up after 50 µs.
fn spin_until_readable(device: &File) {
    let deadline = Instant::now() + Duration::from_micros(50);
    while Instant::now() < deadline {
        if poll(&mut [PollFd::new(device.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) != Ok(0) {
            return;
        }
    }
}

/// Mounts, and serves until it is unmounted.
pub fn serve(mountpoint: &Path, spinning: bool) {
    let device = File::options().read(true).write(true).open("/dev/fuse").unwrap();
    let options = format!("fd={},rootmode=40000,user_id=0,group_id=0", device.as_raw_fd());
    nix::mount::mount(
        Some("floor"),
        mountpoint,
        Some("fuse"),
        nix::mount::MsFlags::MS_NOSUID,
        Some(options.as_str()),
    )
    .unwrap();
    let mut floor = Floor::default();
    let mut request = vec![0; (1 << 20) + 4096];
    let mut words = Vec::new();
    let mut head = Vec::new();
    loop {
        if spinning {
            spin_until_readable(&device);
        }
        let len = match (&device).read(&mut request) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EINTR | libc::ENOENT)) => continue,
            Err(_) => return,
            Ok(len) => len,
        };
        let opcode = (word(&request, 0) >> 32) as u32;
        if opcode == FORGET || opcode == BATCH_FORGET {
            continue;
        }
        words.clear();
        let answer = floor.answer(opcode, word(&request, 16), &request[40..len], &mut words);
        let (errno, data) = match answer {
            Ok(data) => (0, data),
            Err(errno) => (errno, &[][..]),
        };
        let header =
            [(16 + 8 * words.len() + data.len()) as u64 | u64::from(-errno as u32) << 32, word(&request, 8)];
        head.clear();
        for word in header.iter().chain(&words) {
            head.extend_from_slice(&word.to_le_bytes());
        }
        // It fails only for a request that was interrupted.
        let _ = (&device).write_vectored(&[IoSlice::new(&head), IoSlice::new(data)]);
    }
}
