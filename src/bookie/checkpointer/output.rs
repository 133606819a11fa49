//! Spreads one checkpoint's blocks over as many entry logs as it takes.

use std::sync::Arc;

use crate::bookie::context::Context;
use crate::bookie::log_manager::LogManager;
use crate::bookie::shared_catalog::SharedCatalog;
use crate::catalog::{Change, Log};
use crate::entry_log::{self, Block, Codec, Writer, format};
use crate::error::Result;
use crate::ids::LogId;
use crate::medium::{DirId, Segment, SegmentId};
use crate::space::{Dir, Space, Spender};

pub struct Output<'a> {
    context: &'a Context,
    catalog: &'a SharedCatalog,
    logs: &'a mut LogManager,
    /// A copy, on which the bytes written so far are counted.
    space: Space,
    current: Option<Batch>,
    /// The catalog's rows for the logs that are finished.
    finished: Vec<Change>,
    created: Vec<SegmentId>,
    /// The log that was open before, and the size that it had.
    extended: Option<(Arc<dyn Segment>, u64)>,
    buffer: Vec<u8>,
    passed_over: Option<u64>,
}

/// The blocks that are being added to one log.
struct Batch {
    id: SegmentId,
    writer: Writer,
}

impl<'a> Output<'a> {
    pub fn new(
        context: &'a Context,
        catalog: &'a SharedCatalog,
        logs: &'a mut LogManager,
        space: Space,
    ) -> Output<'a> {
        Output {
            context,
            catalog,
            logs,
            space,
            current: None,
            finished: Vec::new(),
            created: Vec::new(),
            extended: None,
            buffer: Vec::new(),
            passed_over: None,
        }
    }

    /// Returns the bytes that the block takes.
    pub fn add(&mut self, block: &Block) -> Result<u64> {
        // The block's length decides its log. If that is another, the writer corrects the checksum.
        let likely_log = self.logs.open_log.unwrap_or_default();
        self.buffer.clear();
        format::encode_block(
            likely_log,
            block,
            Codec::from(self.space.settings.compression),
            &mut self.buffer,
        );
        let len = self.buffer.len() as u64;

        let mut batch = self.batch_with_room_for(len)?;
        batch.writer.add(block.span, &self.buffer, likely_log)?;
        self.space.consume(batch.id.dir, len + u64::from(entry_log::ROW_BYTES));
        self.current = Some(batch);
        Ok(len)
    }

    /// Makes the blocks durable, and then commits the edit, to which it adds the logs' rows.
    pub fn commit(&mut self, journaled: &[u8], mut rows: Vec<Change>) -> Result<()> {
        if let Some(batch) = self.current.take() {
            self.finish(batch)?;
        }
        rows.append(&mut self.finished);
        self.logs.commit_edit(journaled, rows)
    }

    /// Gives back the space of an attempt that ran out of it.
    pub fn take_back(self) -> Result<()> {
        // The open log may be what could not grow, so the next attempt starts a new one.
        self.logs.open_log = None;
        if let Some((file, size)) = self.extended {
            file.cut(size)?;
        }
        self.created.into_iter().try_for_each(|id| self.logs.discard(id))
    }

    /// The size of a block that went elsewhere because a directory had no room for it.
    pub fn passed_over(&self) -> Option<u64> {
        self.passed_over
    }

    fn batch_with_room_for(&mut self, len: u64) -> Result<Batch> {
        if let Some(batch) = self.current.take() {
            if self.fits(batch.id.dir, batch.writer.len(), len) {
                return Ok(batch);
            }
            self.finish(batch)?;
        } else if let Some(batch) = self.extend_open_log(len) {
            return Ok(batch);
        }
        self.start_log(len)
    }

    /// Whether a log of `log_len` bytes in `dir` should take `len` more.
    fn fits(&self, dir: DirId, log_len: u64, len: u64) -> bool {
        let sizes = &self.context.sizes;
        let is_within = |size: u64| log_len + len <= size + entry_log::BLOCK_SIZE / 2;
        if self.space.has_room(self.space.choose(dir, len), len) {
            self.space.has_room(dir, len) && is_within(sizes.entry_log)
        } else {
            // The log may be made of the one spare that a checkpoint can have.
            is_within(sizes.spare_log_room())
        }
    }

    /// Carries on in the log that the last checkpoint left open, unless it is unfit in any way.
    fn extend_open_log(&mut self, len: u64) -> Option<Batch> {
        let log = self.logs.open_log?;
        let Log { dir, len: committed } = *self.catalog.read().logs().get(&log)?;
        let id = entry_log::segment_id(log, dir);
        let file = self.context.medium.open(id).ok()?;
        let size = file.size().ok()?;
        if size < committed || self.space.flags.leaving == Some(dir) || !self.fits(dir, committed, len) {
            return None;
        }
        self.extended = Some((file.clone(), size));
        Some(Batch { id, writer: Writer::new(log, file, committed) })
    }

    fn start_log(&mut self, len: u64) -> Result<Batch> {
        let dir = self.space.choose(self.logs.last_dir, len);
        let lacks_room = |dir: &Dir| dir.takes_appends() && dir.room(&self.space.settings) < len;
        if self.space.has_room(dir, len) && self.space.ledger_dirs().any(lacks_room) {
            self.passed_over = Some(len);
        }
        let id = self.logs.new_name(dir);
        self.logs.last_dir = dir;
        self.logs.open_log = Some(LogId(id.number));
        self.created.push(id);
        let file = self.logs.create(id, &self.space, Spender::Checkpoint)?;
        Ok(Batch { id, writer: Writer::new(LogId(id.number), file, 0) })
    }

    fn finish(&mut self, Batch { id, writer }: Batch) -> Result<()> {
        let medium = &self.context.medium;
        let len = writer.finish(medium.sector())?;
        if self.created.contains(&id) {
            medium.sync_names(id)?;
        }
        self.finished.push(Change::Log(LogId(id.number), Some(Log { dir: id.dir, len })));
        Ok(())
    }
}
