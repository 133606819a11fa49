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
use crate::medium::local::write_all_at;
use crate::medium::{Local, Medium, Segment};

/// A journal segment that is no longer than this has no records.
const HEADER: u64 = 64;

pub struct Spooled {
    chain: Arc<Chain>,
    file: File,
    /// The file's, which is where an error of it lies.
    path: Location,
    /// Appends are made under the store's lock, so they must not wait for a sync. Neither takes a lock for these.
    end: AtomicU64,
    sent: AtomicU64,
    sending: Mutex<()>,
}

/// Clears a spool that another holder has overtaken. It may have the only copy of lines that were never confirmed.
pub fn set_all_aside(local: &Local) -> Result<()> {
    for id in local.list()? {
        let file = local.open(id)?;
        let len = file.size()?;
        if len > HEADER {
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

impl Spooled {
    fn new(local: &Local, chain: Arc<Chain>, flags: OFlag) -> Result<Spooled> {
        let (file, path, sent) =
            (local.file(chain.id, Action::Open, flags)?, local.location(chain.id), chain.len());
        let end = file.metadata().during(Action::Stat, &path)?.len().max(sent);
        Ok(Spooled { chain, file, path, end: end.into(), sent: sent.into(), sending: Mutex::new(()) })
    }

    pub fn open(local: &Local, chain: Arc<Chain>) -> Result<Arc<dyn Segment>> {
        let spooled = Spooled::new(local, chain, OFlag::O_CREAT)?;
        // What only the cluster has is a hole here, and is never read.
        spooled.set_len(spooled.end.load(Ordering::Acquire))?;
        Ok(Arc::new(spooled))
    }

    /// Leaves STORE as it is.
    pub fn inspect(local: &Local, chain: Arc<Chain>) -> Result<Arc<dyn Segment>> {
        match Spooled::new(local, chain.clone(), OFlag::empty()) {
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

impl Segment for Spooled {
    fn location(&self) -> &Location {
        self.chain.location()
    }

    fn size(&self) -> Result<u64> {
        Ok(self.chain.size()?.max(self.end.load(Ordering::Acquire)))
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let confirmed = self.chain.read_at(offset, buffer)?;
        let len = self
            .end
            .load(Ordering::Acquire)
            .saturating_sub(offset)
            .clamp(confirmed as u64, buffer.len() as u64);
        let rest = &mut buffer[confirmed..len as usize];
        self.file.read_exact_at(rest, offset + confirmed as u64).during(Action::Read, &self.path)?;
        Ok(len as usize)
    }

    fn append_at(&self, offset: u64, parts: &[IoSlice]) -> Result<()> {
        if offset < self.end.load(Ordering::Acquire) {
            self.strike_out(offset)?;
        }
        write_all_at(&self.file, offset, parts).during(Action::Write, &self.path)?;
        self.end.store(offset + parts.iter().map(|part| part.len() as u64).sum::<u64>(), Ordering::Release);
        Ok(())
    }

    /// Only a recovery strikes out what has been sent, so only that waits for the cluster.
    fn strike_out(&self, offset: u64) -> Result<()> {
        if offset < self.sent.load(Ordering::Acquire) {
            let _alone = self.sending.lock();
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
        self.reserve(size).and_then(|()| self.chain.prepare(size))
    }

    /// Only ever asked of a segment that is about to be written from its start.
    fn cut(&self, size: u64) -> Result<()> {
        self.prepare(size)
    }

    fn sync(&self) -> Result<()> {
        let (_alone, end) = (self.sending.lock(), self.end.load(Ordering::Acquire));
        for offset in (self.sent.load(Ordering::Acquire)..end).step_by(MAX_ENTRY as usize) {
            let mut bytes = vec![0; (end - offset).min(MAX_ENTRY) as usize];
            self.file.read_exact_at(&mut bytes, offset).during(Action::Read, &self.path)?;
            self.chain.append_at(offset, &[IoSlice::new(&bytes)])?;
            self.sent.store(offset + bytes.len() as u64, Ordering::Release);
        }
        self.chain.confirm()
    }
}
