//! A compressed file never rolls: a newline in it ends no line, and neither half could be read.

use crate::fs::op::Op;
use crate::fs::table::HandleFlags;
use crate::fs::{HandleId, Result};
use crate::ids::Ino;

const SUFFIXES: [&str; 7] = [".gz", ".zst", ".xz", ".bz2", ".lz4", ".zip", ".Z"];
/// Of gzip, zstd, xz, bzip2, LZ4 and zip. A compressor often writes under a temporary name.
const MAGICS: [&[u8]; 6] =
    [b"\x1f\x8b\x08", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh91AY", b"\x04\x22\x4d\x18", b"PK\x03\x04"];

pub fn without_compression(name: &[u8]) -> &[u8] {
    SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix.as_bytes())).unwrap_or(name)
}

pub fn is_compressed(name: &[u8]) -> bool {
    without_compression(name) != name
}

impl Op<'_> {
    /// Marks a handle whose write starts a compressed stream.
    pub(in crate::fs) fn note_if_compressing(&mut self, id: HandleId, data: &[u8]) -> Result<()> {
        if MAGICS.iter().any(|magic| data.starts_with(magic)) {
            let mut handle = self.files.get(id)?;
            handle.flags.insert(HandleFlags::COMPRESSES);
            self.files.update(id, &handle);
        }
        Ok(())
    }

    pub(super) fn is_being_compressed(&self, ino: Ino) -> bool {
        self.files.any_writer_has(ino, HandleFlags::COMPRESSES)
    }
}
