//! The system's allocator, except that a zeroed buffer of bytes has its first pages mapped before it is handed out.
//!
//! The kernel copies FUSE requests and replies straight to and from the worker's memory. If it meets an
//! unmapped page there while the worker is being killed, it fails the call with EIO, and never sends it to the
//! next worker. fuser allocates its buffer for requests itself, so only the allocator can map that in time.
//!
//! Zeroed memory is the only kind that can be read before it is written. So this covers `vec![0; n]`, which
//! is how fuser makes that buffer, and how replies with holes in them are made.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};

const SMALLEST_PAGE: usize = 4096;
/// The largest FUSE message is a write of `config::MAX_ENTRY` bytes, with its headers.
const MAPPED_BYTES: usize = (1 << 20) + SMALLEST_PAGE;

pub struct Prefaulting;

// SAFETY: All memory comes from `System` and goes back to it, with the caller's own layouts.
unsafe impl GlobalAlloc for Prefaulting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: The caller keeps the same contract.
        unsafe { System.dealloc(memory, layout) }
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: The caller keeps the same contract.
        unsafe { System.realloc(memory, layout, new_size) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The caller keeps the same contract.
        let memory = unsafe { System.alloc_zeroed(layout) };
        // FUSE messages are bytes. Arrays of anything wider stay unmapped, such as 20 MiB of histograms that sled never uses.
        if memory.is_null() || layout.align() > 1 {
            return memory;
        }
        // No allocation is empty. One may start within a page, so the steps can miss its last byte's page.
        let last = layout.size().min(MAPPED_BYTES) - 1;
        for offset in (0..last).step_by(SMALLEST_PAGE).chain([last]) {
            // SAFETY: The offset is within the allocation, which nobody else has yet.
            unsafe { memory.add(offset).write_volatile(0) };
        }
        memory
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    /// So large that the system maps it afresh, and uses no memory that was freed.
    const FRESH_BYTES: usize = 256 << 20;

    fn is_mapped<T>(item: &T) -> bool {
        let page_size = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE).unwrap().unwrap() as u64;
        let page = std::ptr::from_ref(item).addr() as u64 / page_size;
        let mut entry = [0; 8];
        std::fs::File::open("/proc/self/pagemap").unwrap().read_exact_at(&mut entry, page * 8).unwrap();
        let present = 1 << 63;
        u64::from_ne_bytes(entry) & present != 0
    }

    #[test]
    fn a_buffer_is_mapped_as_far_as_the_largest_message_reaches() {
        let buffer = vec![0u8; FRESH_BYTES];
        assert!(buffer[..MAPPED_BYTES].iter().step_by(SMALLEST_PAGE).all(is_mapped));
        assert!(is_mapped(&buffer[MAPPED_BYTES - 1]));
        assert!(!is_mapped(&buffer[FRESH_BYTES / 2]));
    }

    #[test]
    fn an_array_of_words_is_left_unmapped() {
        // With huge pages, the header that malloc writes would map the start of the array too.
        nix::sys::prctl::set_thp_disable(true).unwrap();
        let words = vec![0u64; FRESH_BYTES / 8];
        assert!(!is_mapped(&words[MAPPED_BYTES / 8 / 2]));
    }
}
