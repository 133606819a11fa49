//! What the history says of one ledger, and whether a file agrees with that.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use super::{Prefix, Record, Stop};
use crate::digest::RunningDigest;
use crate::ids::Time;
use crate::text::MIB;

#[derive(Debug)]
pub struct NumberedRecord {
    /// From 1.
    pub line: u64,
    pub record: Record,
}

#[derive(Clone, Copy, Debug)]
pub struct Digest {
    pub line: u64,
    pub time: Time,
    pub prefix: Prefix,
    /// The ledger's size at the time, and why the digest covers less.
    pub size: u64,
    pub stopped_at: Option<Stop>,
}

/// A ledger that has a digest, or is protected.
#[derive(Clone, Debug, Default)]
pub struct Tracked {
    pub path: Vec<u8>,
    pub other_names: BTreeSet<Vec<u8>>,
    /// Oldest first. None is ever dropped, since a later one could be of bytes that had been altered by then.
    pub digests: Vec<Digest>,
    pub predates_history: bool,
    pub is_protected: bool,
    /// The size at which it was sealed.
    pub sealed_at: Option<u64>,
    /// If it has moved since the first receipt: where it was then, and the record that has it where it is now.
    pub moved: Option<(Vec<u8>, Arc<NumberedRecord>)>,
    /// A digest has found this name of its gone, and no record says why.
    pub strayed_from: Option<Vec<u8>>,
    /// Ledgers that were deleted before the first receipt are forgotten.
    pub deleted: Option<Arc<NumberedRecord>>,
    /// The repair's record of the first bytes that were lost.
    pub lost: Option<Arc<NumberedRecord>>,
    /// The last line that has made sure of where it is.
    pub located_at_line: u64,
    /// Rises whenever its names change.
    pub version: u64,
}

/// What reading a file has shown.
#[derive(Debug)]
pub enum Content {
    /// Every digest matches.
    Matches {
        size: u64,
    },
    /// The first `good` bytes match, and those up to the end of this digest do not.
    Differs {
        good: u64,
        digest: Digest,
    },
    Short {
        size: u64,
        digest: Digest,
    },
    GrownAfterSeal {
        size: u64,
        sealed_at: u64,
    },
    Unreadable(io::Error),
}

impl Tracked {
    pub fn names(&self) -> impl Iterator<Item = &Vec<u8>> {
        std::iter::once(&self.path).chain(&self.other_names)
    }

    /// Whether a file should exist that matches its digests.
    pub fn is_checkable(&self) -> bool {
        self.deleted.is_none() && !self.digests.is_empty()
    }

    /// Whether the history has only the end of its path.
    pub fn has_cut_path(&self) -> bool {
        self.path.starts_with(b"/")
    }

    /// How many of its bytes have a digest.
    pub fn covered(&self) -> u64 {
        self.digests.iter().map(|digest| digest.prefix.length).max().unwrap_or(0)
    }

    /// Reads a file of `size` bytes once, and compares it with each digest. `advance` is told of the bytes read.
    pub fn compare(&self, file: impl Read, size: u64, advance: impl Fn(u64)) -> Content {
        let mut digests = self.digests.clone();
        digests.sort_by_key(|digest| digest.prefix.length);
        let covered = self.covered();
        let mut file = BufReader::with_capacity(covered.min(MIB) as usize, file.take(covered));
        let mut found = RunningDigest::default();
        for digest in digests {
            let good = found.length();
            while found.length() < digest.prefix.length {
                let bytes = match file.fill_buf() {
                    Ok([]) => return Content::Short { size: found.length(), digest },
                    Ok(bytes) => bytes,
                    Err(error) => return Content::Unreadable(error),
                };
                let len = (digest.prefix.length - found.length()).min(bytes.len() as u64);
                found.update(&bytes[..len as usize]);
                file.consume(len as usize);
                advance(len);
            }
            if found.sha256() != digest.prefix.sha256 {
                return Content::Differs { good, digest };
            }
        }
        match self.sealed_at {
            Some(sealed_at) if size > sealed_at => Content::GrownAfterSeal { size, sealed_at },
            _ => Content::Matches { size: size.max(covered) },
        }
    }
}
