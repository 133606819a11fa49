//! A journal segment on a volume. An append goes to a file in STORE, where it outlives the daemon,
//! and a sync sends on what the cluster lacks. The file is never synced: a power cut may take what
//! was not confirmed. It has the segment's offsets, and its length is the segment's.

use std::fs::File;
use std::io::IoSlice;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, OFlag, fallocate};
use parking_lot::Mutex;

use super::chain::Chain;
use crate::config::MAX_ENTRY;
use crate::error::{Action, During, Error, Location, Result};
use crate::medium::local_segment::write_all_at;
use crate::medium::{JOURNAL_HEADER_SIZE, Local, Medium, Segment};

pub struct SpooledSegment {
    chain: Arc<Chain>,
    file: File,
    /// An error of the file names the file, and not the segment.
    path: Location,
    /// An append must never wait for a sync, so neither takes a lock for `end` or `sent`.
    end: AtomicU64,
    /// The bytes before this have been handed to the chain.
    sent: AtomicU64,
    sending: Mutex<()>,
}

/// Clears a spool that another holder has overtaken. It may have the only copy of lines that were never confirmed.
pub fn set_all_aside(local: &Local) -> Result<()> {
    for id in local.list()? {
        let file = local.open(id)?;
        let len = file.size()?;
        let has_records = len > JOURNAL_HEADER_SIZE as u64;
        if has_records {
            // This gives back the space that was reserved beyond the end.
            file.cut(len)?;
            log::warn!(
                "the volume has had another holder; any lines that this store had not sent before are in {}",
                local.set_aside(id)?
            );
        }
        local.delete(id)?;
    }
    Ok(())
}

impl SpooledSegment {
    fn new(local: &Local, chain: Arc<Chain>, flags: OFlag) -> Result<SpooledSegment> {
        let file = local.file(chain.id, Action::Open, flags)?;
        let path = local.location(chain.id);
        let sent = chain.confirmed_len();
        let end = file.metadata().during(Action::Stat, &path)?.len().max(sent);
        Ok(SpooledSegment { chain, file, path, end: end.into(), sent: sent.into(), sending: Mutex::new(()) })
    }

    pub fn open(local: &Local, chain: Arc<Chain>) -> Result<Arc<dyn Segment>> {
        let spooled = SpooledSegment::new(local, chain, OFlag::O_CREAT)?;
        // What only the cluster has is a hole here, and is never read.
        spooled.set_len(spooled.end.load(Ordering::Acquire))?;
        Ok(Arc::new(spooled))
    }

    /// Leaves STORE as it is.
    pub fn inspect(local: &Local, chain: Arc<Chain>) -> Result<Arc<dyn Segment>> {
        match SpooledSegment::new(local, chain.clone(), OFlag::empty()) {
            Err(error) if error.is_not_found() => Ok(chain),
            spooled => Ok(Arc::new(spooled?)),
        }
    }

    fn set_len(&self, len: u64) -> Result<()> {
        if self.file.metadata().during(Action::Stat, &self.path)?.len() != len {
            self.file.set_len(len).during(Action::Truncate, &self.path)?;
        }
        self.end.store(len, Ordering::Release);
        // On a full disk the mount still reads, and an append that finds no room is refused.
        self.reserve(self.chain.size()?).or_else(Error::unless_no_space)
    }

    fn reserve(&self, size: u64) -> Result<()> {
        let end = self.end.load(Ordering::Acquire);
        let len = size.saturating_sub(end) as i64;
        match fallocate(&self.file, FallocateFlags::FALLOC_FL_KEEP_SIZE, end as i64, len) {
            Err(Errno::EOPNOTSUPP | Errno::EINTR) => Ok(()),
            Err(Errno::EINVAL) if len == 0 => Ok(()),
            outcome => outcome.during(Action::Allocate, &self.path),
        }
    }
}

impl Segment for SpooledSegment {
    fn location(&self) -> &Location {
        self.chain.location()
    }

    fn size(&self) -> Result<u64> {
        Ok(self.chain.size()?.max(self.end.load(Ordering::Acquire)))
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let confirmed = self.chain.read_at(offset, buffer)?;
        let available = self.end.load(Ordering::Acquire).saturating_sub(offset);
        let len = available.clamp(confirmed as u64, buffer.len() as u64);
        let rest = &mut buffer[confirmed..len as usize];
        self.file.read_exact_at(rest, offset + confirmed as u64).during(Action::Read, &self.path)?;
        Ok(len as usize)
    }

    fn append_at(&self, offset: u64, parts: &[IoSlice]) -> Result<()> {
        if offset < self.end.load(Ordering::Acquire) {
            self.strike_out(offset)?;
        }
        write_all_at(&self.file, offset, parts).during(Action::Write, &self.path)?;
        let len: u64 = parts.iter().map(|part| part.len() as u64).sum();
        self.end.store(offset + len, Ordering::Release);
        Ok(())
    }

    /// Only a recovery strikes out what has been sent, so only that waits for the cluster.
    fn strike_out(&self, offset: u64) -> Result<()> {
        if offset < self.sent.load(Ordering::Acquire) {
            let _sending = self.sending.lock();
            self.chain.cut(offset)?;
            self.sent.store(offset, Ordering::Release);
        }
        self.set_len(offset.min(self.end.load(Ordering::Acquire)))
    }

    fn fails_by_sector(&self) -> bool {
        false
    }

    fn allocate(&self, size: u64) -> Result<()> {
        self.reserve(size)
    }

    fn prepare(&self, size: u64) -> Result<()> {
        self.strike_out(0)?;
        self.reserve(size)?;
        self.chain.prepare(size)
    }

    /// This is only ever asked of a segment that is about to be written from its start.
    fn cut(&self, size: u64) -> Result<()> {
        self.prepare(size)
    }

    fn sync(&self) -> Result<()> {
        let _sending = self.sending.lock();
        let end = self.end.load(Ordering::Acquire);
        for offset in (self.sent.load(Ordering::Acquire)..end).step_by(MAX_ENTRY as usize) {
            let mut bytes = vec![0; (end - offset).min(MAX_ENTRY) as usize];
            self.file.read_exact_at(&mut bytes, offset).during(Action::Read, &self.path)?;
            self.chain.append_at(offset, &[IoSlice::new(&bytes)])?;
            self.sent.store(offset + bytes.len() as u64, Ordering::Release);
        }
        self.chain.confirm()
    }
}
