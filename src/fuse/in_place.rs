//! Requests about the content of in-place files. All of them go to a lane, since all may wait for storage.

use std::ops::Range;

use fuser::{ReplyAttr, ReplyData, ReplyEmpty, ReplyLseek, ReplyOpen, ReplyWrite};
use nix::fcntl::FallocateFlags;
use nix::unistd::Whence;

use super::convert::{answer_attr, answer_empty};
use super::files::{Read, answer_open, answer_seek};
use super::{Adapter, Handled};
use crate::fs::{self, Call, Error, Fs, InPlaceWrite, OpenMode, SetAttr};
use crate::ids::Ino;

impl Adapter {
    fn in_place<T>(
        &self,
        call: Call,
        step: impl Fn(&Fs, &Call) -> fs::Result<T> + Send + 'static,
        answer: impl FnOnce(fs::Result<T>) -> Handled + Send + 'static,
    ) -> Handled {
        let fs = self.fs.clone();
        self.lanes.in_place.run(call.caller.account(), move || {
            answer(fs.until_done(|| step(&fs, &call)));
            fs.answered(&call);
        })
    }

    pub(super) fn open_and_truncate_in_place(
        &self,
        call: Call,
        ino: Ino,
        mode: OpenMode,
        reply: ReplyOpen,
    ) -> Handled {
        let step = move |fs: &Fs, call: &Call| fs.open_and_truncate_in_place(call, ino, mode);
        self.in_place(call, step, |outcome| answer_open(reply, outcome))
    }

    pub(super) fn read_in_place(&self, call: Call, read: Read, reply: ReplyData) -> Handled {
        let step = move |fs: &Fs, _: &Call| fs.read_in_place(read.ino, read.offset, read.size.into());
        self.in_place(call, step, |outcome| {
            match outcome {
                Ok(bytes) => reply.data(&bytes),
                Err(error) => reply.error(error.into()),
            }
            Handled::Answered
        })
    }

    /// Through the page cache, the kernel follows an `O_SYNC` write with an fsync.
    pub(super) fn write_in_place(
        &self,
        call: Call,
        ino: Ino,
        write: InPlaceWrite,
        data: &[u8],
        reply: ReplyWrite,
    ) -> Handled {
        let len = data.len() as u32;
        let data = data.to_vec();
        let step = move |fs: &Fs, call: &Call| fs.write_in_place(call, ino, write, &data);
        self.in_place(call, step, move |outcome| {
            match outcome {
                Ok(()) => reply.written(len),
                Err(error) => reply.error(error.into()),
            }
            Handled::Answered
        })
    }

    pub(super) fn sync_in_place(&self, call: Call, ino: Ino, reply: ReplyEmpty) -> Handled {
        let step = move |fs: &Fs, _: &Call| {
            fs.sync_in_place(ino)?;
            fs.bookie.committer.wait_for_sync().map_err(|_| Error::Io)
        };
        self.in_place(call, step, |outcome| answer_empty(reply, outcome))
    }

    pub(super) fn set_attr_in_place(&self, call: Call, ino: Ino, set: SetAttr, reply: ReplyAttr) -> Handled {
        let step = move |fs: &Fs, call: &Call| fs.set_attr_in_place(call, ino, set);
        self.in_place(call, step, |outcome| answer_attr(reply, outcome))
    }

    pub(super) fn allocate_in_place(
        &self,
        call: Call,
        ino: Ino,
        range: Range<u64>,
        mode: FallocateFlags,
        reply: ReplyEmpty,
    ) -> Handled {
        let step = move |fs: &Fs, call: &Call| fs.allocate_in_place(call, ino, range.clone(), mode);
        self.in_place(call, step, |outcome| answer_empty(reply, outcome))
    }

    pub(super) fn seek_in_place(
        &self,
        call: Call,
        ino: Ino,
        offset: u64,
        whence: Whence,
        reply: ReplyLseek,
    ) -> Handled {
        let step = move |fs: &Fs, _: &Call| fs.seek_in_place(ino, offset, whence);
        self.in_place(call, step, |outcome| answer_seek(reply, outcome))
    }
}
