//! Reading a plain file around its holes.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};

use crate::text::MIB;

/// What is no hole in the first `size` bytes, in order and with its offsets. Each chunk has 1 MiB at most.
pub fn chunks(file: &File, size: u64) -> impl Iterator<Item = io::Result<(u64, Vec<u8>)>> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let chunk = chunk_from(file, next, size).transpose()?;
        next = chunk.as_ref().map_or(size, |(offset, bytes)| offset + bytes.len() as u64);
        Some(chunk)
    })
}

fn chunk_from(file: &File, from: u64, size: u64) -> io::Result<Option<(u64, Vec<u8>)>> {
    let start = match lseek(file, from as i64, Whence::SeekData) {
        Err(Errno::ENXIO) => return Ok(None),
        start => start? as u64,
    };
    if start >= size {
        return Ok(None);
    }
    let end = (lseek(file, start as i64, Whence::SeekHole)? as u64).min(size).min(start + MIB);
    let mut bytes = vec![0; (end - start) as usize];
    file.read_exact_at(&mut bytes, start)?;
    Ok(Some((start, bytes)))
}
