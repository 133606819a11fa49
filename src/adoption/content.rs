//! A regular file's bytes and holes: copying them into the store, and comparing them with what it holds.

use std::fs::File;
use std::ops::Range;

use anyhow::Result;
use nix::unistd::Whence;

use super::originals::Original;
use super::store::Store;
use crate::bookie::{Piece, ReadPolicy};
use crate::fs::{self, Error, HandleId, InPlaceWrite, OpenMode, SetAttr, Write};
use crate::ids::Ino;
use crate::sparse;
use crate::text::{KIB, MIB};

/// An entry ends with the last whole line that fits in this.
const ENTRY_BYTES: usize = 64 * KIB as usize;

/// Is told of each so many bytes that are done. Its error ends the work.
pub(super) type Advance<'a> = &'a mut dyn FnMut(u64) -> Result<()>;

impl Store {
    /// `ino` is new.
    pub fn copy_content(&self, from: &File, original: &Original, ino: Ino, advance: Advance) -> Result<()> {
        if self.fs.is_in_place(ino) {
            for chunk in sparse::chunks(from, original.size) {
                let (offset, bytes) = chunk?;
                let write = InPlaceWrite { offset, is_writeback: false, drop_privileges: false };
                self.change(original.mtime, |fs, call| fs.write_in_place(call, ino, write, &bytes))?;
                advance(bytes.len() as u64)?;
            }
        } else if original.size > 0 {
            self.change(original.mtime, |fs, call| fs.mark_as_adopted(call, ino))?;
            let mode = OpenMode { write: true, ..OpenMode::default() };
            let handle = self.change(original.mtime, |fs, call| fs.open(call, ino, mode))?.handle;
            let appended = self.append_content(from, original, handle, advance);
            self.change(original.mtime, |fs, call| fs.release(call, handle))?;
            appended?;
        }
        // It may end in a hole.
        self.set_attr(original, ino, SetAttr { size: Some(original.size), ..SetAttr::default() })
    }

    fn append_content(
        &self,
        from: &File,
        original: &Original,
        handle: HandleId,
        advance: Advance,
    ) -> Result<()> {
        let append = |offset, entry: &[u8]| {
            let write = Write { handle, offset, appends: false, drop_privileges: false };
            self.change(original.mtime, |fs, call| fs.write(call, write, entry))
        };
        // What has been read and is in no entry yet, and where it starts.
        let mut pending = Vec::new();
        let mut start = 0;
        for chunk in sparse::chunks(from, original.size) {
            let (offset, bytes) = chunk?;
            if offset != start + pending.len() as u64 {
                append(start, &pending)?;
                pending.clear();
                start = offset;
            }
            pending.extend(&bytes);
            let mut rest = &pending[..];
            while let Some(most) = rest.get(..ENTRY_BYTES) {
                let len = memchr::memrchr(b'\n', most).map_or(ENTRY_BYTES, |newline| newline + 1);
                append(start, &rest[..len])?;
                start += len as u64;
                rest = &rest[len..];
            }
            pending = rest.to_vec();
            advance(bytes.len() as u64)?;
        }
        Ok(append(start, &pending)?)
    }

    pub fn set_attr(&self, original: &Original, ino: Ino, set: SetAttr) -> Result<()> {
        self.change(original.mtime, |fs, call| {
            if fs.is_in_place(ino) {
                fs.set_attr_in_place(call, ino, set)
            } else {
                fs.set_attr(call, ino, set)
            }
        })?;
        Ok(())
    }

    /// The caller has seen that both are of this `size`.
    pub fn has_content(&self, from: &File, size: u64, ino: Ino, advance: Advance) -> Result<bool> {
        let mut end = 0;
        for chunk in sparse::chunks(from, size) {
            let (offset, bytes) = chunk?;
            let data = offset..offset + bytes.len() as u64;
            if !self.has_only_zeros(ino, end..offset)
                || self.read(ino, data.clone()).ok().as_ref() != Some(&bytes)
            {
                return Ok(false);
            }
            end = data.end;
            advance(bytes.len() as u64)?;
        }
        Ok(self.has_only_zeros(ino, end..size))
    }

    /// Filesystems differ in what they call a hole, so the copy may have zeros as data where the original has none.
    fn has_only_zeros(&self, ino: Ino, mut range: Range<u64>) -> bool {
        while !range.is_empty() {
            let found = if self.fs.is_in_place(ino) {
                self.fs.seek_in_place(ino, range.start, Whence::SeekData)
            } else {
                self.fs.seek_data(ino, range.start)
            };
            let data = match found {
                Ok(start) => start.min(range.end)..range.end.min(start.saturating_add(MIB)),
                Err(error) => return matches!(error, Error::NoMoreData),
            };
            if !self.read(ino, data.clone()).is_ok_and(|bytes| bytes.iter().all(|byte| *byte == 0)) {
                return false;
            }
            range.start = data.end;
        }
        true
    }

    fn read(&self, ino: Ino, range: Range<u64>) -> fs::Result<Vec<u8>> {
        let len = range.end - range.start;
        if self.fs.is_in_place(ino) {
            return self.fs.read_in_place(ino, range.start, len);
        }
        let mut pieces = Vec::new();
        self.fs.read(ino, range.start, len, ReadPolicy::BypassCaches, &mut pieces)?;
        Ok(pieces.iter().map(Piece::bytes).collect::<Vec<_>>().concat())
    }
}
