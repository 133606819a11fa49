//! Alters a store that is not mounted, as root could with `docs/format.md` in hand. Every checksum is mended.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use serde::Serialize;

use crate::fixture::Scratch;

const SECTOR: usize = 4096;
const ROOT: u64 = 1;
// The variants of a catalog's `Change`.
const INODE: u8 = 0;
const LINK: u8 = 1;
const LEDGER: u8 = 2;

/// Each with its number.
fn segments(s: &Scratch, extension: &str) -> Vec<(u64, PathBuf)> {
    let paths = fs::read_dir(s.path("store/ledgers")).unwrap().map(|entry| entry.unwrap().path());
    let of_kind = paths.filter(|path| path.extension().is_some_and(|found| found == extension));
    of_kind.map(|path| (path.file_stem().unwrap().to_str().unwrap().parse().unwrap(), path)).collect()
}

fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap())
}

/// Replaces the first `old` in the entry logs, which must not be compressed, by as many `new` bytes.
pub fn replace_in_a_block(s: &Scratch, old: &str, new: &str) {
    for (number, path) in segments(s, "log") {
        let mut bytes = fs::read(&path).unwrap();
        let Some(at) = memchr::memmem::find(&bytes, old.as_bytes()) else { continue };
        bytes[at..at + old.len()].copy_from_slice(new.as_bytes());
        let block = memchr::memmem::rfind(&bytes[..at], b"\xb0BLK").unwrap();
        let end = block + u32_at(&bytes, block + 8) as usize;
        let checksum = crc32c::crc32c_append(crc32c::crc32c(&number.to_le_bytes()), &bytes[block + 8..end]);
        bytes[block + 4..block + 8].copy_from_slice(&checksum.to_le_bytes());
        return fs::write(path, bytes).unwrap();
    }
    panic!("no entry log has {old:?}");
}

/// Adds an edit with `changes` to the catalog.
fn edit_catalog(s: &Scratch, changes: impl Serialize) {
    let (number, path) = segments(s, "catalog").pop().unwrap();
    let bytes = fs::read(&path).unwrap();
    let salt = u32_at(&bytes, 8);
    let mut end = 0;
    while bytes[end..].starts_with(b"\xb0CAT") && u32_at(&bytes, end + 8) == salt {
        end += (20 + u32_at(&bytes, end + 12) as usize).next_multiple_of(SECTOR);
    }
    let changes = postcard::to_stdvec(&changes).unwrap();
    let body = [[salt, changes.len() as u32, 2].map(u32::to_le_bytes).as_flattened(), &changes].concat();
    let checksum = crc32c::crc32c_append(number as u32, &body).to_le_bytes();
    let file = fs::File::options().write(true).open(path).unwrap();
    file.write_all_at(&[&b"\xb0CAT"[..], &checksum, &body].concat(), end as u64).unwrap();
}

/// For a file in the root whose ledger has its inode's number, as have the others here.
pub fn drop_file(s: &Scratch, name: &str, ino: u64) {
    edit_catalog(s, ((LINK, ROOT, name, None::<()>), (INODE, ino, None::<()>), (LEDGER, ino, None::<()>)));
}

pub fn set_names(s: &Scratch, names: [(&str, Option<u64>); 2]) {
    edit_catalog(s, names.map(|(name, ino)| (LINK, ROOT, name, ino)));
}

/// Leaves the file its first entry, of `size` bytes.
pub fn cut_tail(s: &Scratch, ino: u64, size: u64) {
    let (first_entry, next_entry, time) = (0u64, 1u64, 0i64);
    edit_catalog(s, (LEDGER, ino, Some((ino, ino, size, first_entry, next_entry, time, time, None::<()>))));
}
