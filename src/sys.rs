//! The few calls that need `unsafe`, each behind a safe signature.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicU64;

use nix::errno::Errno;
use nix::unistd::ForkResult;

/// Memory that other processes can map too, seen as words that are each written whole.
pub struct SharedWords(memmap2::MmapRaw);

impl SharedWords {
    pub fn map(file: &File) -> io::Result<SharedWords> {
        memmap2::MmapRaw::map_raw(file).map(SharedWords)
    }
}

impl std::ops::Deref for SharedWords {
    type Target = [AtomicU64];

    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, lives as long as `self`, and is only ever reached
        // through atomics, for which every bit pattern is valid.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / size_of::<u64>()) }
    }
}

/// Asks the kernel to start writing a range out. It promises nothing, so errors do not matter.
pub fn start_writeback(file: &File, offset: u64, len: u64) {
    // SAFETY: the call takes no pointers.
    unsafe {
        libc::sync_file_range(file.as_raw_fd(), offset as i64, len as i64, libc::SYNC_FILE_RANGE_WRITE)
    };
}

/// The first extent that has blocks in `range`, written or only allocated. It may reach beyond the range.
pub fn first_extent(file: &File, range: Range<u64>) -> nix::Result<Option<Range<u64>>> {
    /// `struct fiemap`, followed by one `struct fiemap_extent`.
    #[derive(Default)]
    #[repr(C)]
    struct Fiemap {
        start: u64,
        len: u64,
        flags: u32,
        extents_found: u32,
        room_for_extents: u32,
        reserved: u32,
        extent_start: u64,
        extent_on_device: u64,
        extent_len: u64,
        rest_of_extent: [u64; 4],
    }
    nix::ioctl_readwrite_bad!(fiemap, nix::request_code_readwrite!(b'f', 11, 32), Fiemap);
    let mut map =
        Fiemap { start: range.start, len: range.end - range.start, room_for_extents: 1, ..Fiemap::default() };
    // SAFETY: FS_IOC_FIEMAP writes the header, and no more extents than that has room for.
    unsafe { fiemap(file.as_raw_fd(), &mut map) }?;
    Ok((map.extents_found > 0).then(|| map.extent_start..map.extent_start + map.extent_len))
}

/// Whether any process has the file open for writing, seen or not. False also if the kernel will not say.
pub fn has_writers(file: File) -> bool {
    const F_SETSIG: libc::c_int = 10;
    // SAFETY: the calls take no pointers.
    let leased = unsafe {
        // An open that meets the lease, before it ends with `file`, must send a signal that does nothing.
        libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG);
        Errno::result(libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK))
    };
    leased == Err(Errno::EAGAIN)
}

/// Takes charge of a descriptor that came from another process, by `exec` or by a message.
/// Call it once for each.
pub fn adopt(fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointers. It also shows that the descriptor is open.
    Errno::result(unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) })?;
    // SAFETY: nothing in this process opened it, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Closes all but stdin, stdout and stderr. Call it before the process opens anything.
pub fn close_inherited_descriptors() {
    // SAFETY: the call takes no pointers, and nothing in this process owns those descriptors.
    unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, 0) };
}

/// Makes `target` refer to what `source` does, behind the back of whoever owns it.
pub fn redirect(target: BorrowedFd, source: BorrowedFd) -> io::Result<()> {
    // SAFETY: `target` stays open throughout, so its owner's descriptor remains valid.
    Errno::result(unsafe { libc::dup3(source.as_raw_fd(), target.as_raw_fd(), libc::O_CLOEXEC) })?;
    Ok(())
}

/// Attaches a newly opened `/dev/fuse` to the connection of `source`.
pub fn clone_fuse_device(new: &File, source: BorrowedFd) -> io::Result<()> {
    nix::ioctl_read!(clone, 229, 0, u32);
    // SAFETY: FUSE_DEV_IOC_CLONE reads one u32 through the pointer.
    unsafe { clone(new.as_raw_fd(), &mut (source.as_raw_fd() as u32)) }?;
    Ok(())
}

/// An ioctl that reads and writes a buffer of the size that its number encodes.
pub fn exchange<const SIZE: usize, const COMMAND: u32>(
    file: &File,
    buffer: &mut [u8; SIZE],
) -> nix::Result<()> {
    const { assert!(COMMAND as usize >> 16 & 0x3fff == SIZE) };
    // SAFETY: the kernel touches no more of the buffer than the number says.
    Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), COMMAND as _, buffer.as_mut_ptr()) }).map(drop)
}

/// The bytes that were written to a pipe and are not read yet. 0 for anything but a pipe.
pub fn unread_in_pipe(fd: BorrowedFd) -> usize {
    let mut unread: libc::c_int = 0;
    if nix::sys::stat::fstat(fd).is_ok_and(|stat| stat.st_mode & libc::S_IFMT == libc::S_IFIFO) {
        // SAFETY: FIONREAD writes one int through the pointer.
        unsafe { libc::ioctl(fd.as_raw_fd(), libc::FIONREAD, &mut unread) };
    }
    unread as usize
}

/// Forks a process that has one thread.
pub fn fork() -> io::Result<ForkResult> {
    if std::fs::read_dir("/proc/self/task")?.count() != 1 {
        return Err(io::Error::other("the process has several threads"));
    }
    // SAFETY: with one thread, the child inherits no lock that another thread holds.
    Ok(unsafe { nix::unistd::fork() }?)
}

/// Keeps block-sized buffers on the heap. By default glibc maps and unmaps each, and the page
/// faults cost more than the copy.
pub fn tune_allocator() {
    #[cfg(target_env = "gnu")]
    for (option, value) in
        [(libc::M_MMAP_THRESHOLD, 4 << 20), (libc::M_TRIM_THRESHOLD, 64 << 20), (libc::M_ARENA_MAX, 2)]
    {
        // SAFETY: the call takes no pointers.
        unsafe { libc::mallopt(option, value) };
    }
}

/// Lowers the priority of the calling thread alone.
pub fn yield_to_others() {
    // SAFETY: the call takes no pointers.
    unsafe { libc::nice(10) };
}

/// Returns the heap's free pages to the kernel.
pub fn release_free_memory() {
    // SAFETY: the call takes no pointers.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}
