//! Requests to write, to allocate and to sync.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use fuser::{ReplyEmpty, ReplyWrite};
use nix::fcntl::FallocateFlags;

use super::convert::answer_empty;
use super::{Adapter, FullHook, Handled};
use crate::fs::{self, Call, Error, Fs, HandleId, Unsupported};
use crate::ids::Ino;
use crate::space::Refusal;
use crate::tasks::Task;
use crate::{report, test_hooks};

/// A write that has yet to be answered.
struct PendingWrite {
    call: Call,
    len: u32,
    wants_sync: bool,
    reply: ReplyWrite,
}

impl Adapter {
    pub(super) fn on_write(
        &self,
        call: Call,
        ino: Ino,
        write: fs::Write,
        data: &[u8],
        wants_sync: bool,
        reply: ReplyWrite,
    ) -> Handled {
        if report::owns(ino) {
            return self.write_control(call, write.handle, data, reply);
        }
        test_hooks::panic_if_asked(data);
        test_hooks::hang_if_asked(data);
        self.has_seen_write.store(true, Ordering::Relaxed);
        let wants_sync = wants_sync || self.fs.bookie.context.settings().sync_interval.is_zero();
        let pending = PendingWrite { call, len: data.len() as u32, wants_sync, reply };
        match self.fs.write(&pending.call, write, data) {
            Err(Error::Wait) => {
                let fs = self.fs.clone();
                let on_full = self.on_full.clone();
                let data = data.to_vec();
                self.lanes.parked.run(pending.call.caller.account(), move || {
                    let outcome = fs.until_done(|| fs.write(&pending.call, write, &data));
                    pending.finish(&fs, outcome, &on_full);
                })
            }
            outcome => pending.finish(&self.fs, outcome, &self.on_full),
        }
    }

    pub(super) fn on_sync(&self, reply: ReplyEmpty) -> Handled {
        after_sync(&self.fs, |synced| {
            answer_empty(reply, synced);
        })
    }

    pub(super) fn on_allocate(
        &self,
        call: Call,
        ino: Ino,
        handle: HandleId,
        range: Range<u64>,
        mode: FallocateFlags,
        reply: ReplyEmpty,
    ) -> Handled {
        if report::owns(ino) {
            return answer_empty(reply, Err(self.refuse_change_to_reports(&call)));
        }
        if self.fs.in_place_file_of(handle).is_some() {
            return self.allocate_in_place(call, ino, range, mode, reply);
        }
        if mode != FallocateFlags::FALLOC_FL_KEEP_SIZE {
            let error = Unsupported::Allocation.into();
            self.fs.explain(&call, &format!("fallocate {}", self.fs.bookie.catalog.describe(ino)), &error);
            return answer_empty(reply, Err(error));
        }
        let step = move |fs: &Fs, call: &Call| fs.check_room_up_to(call, handle, range.end);
        self.change(call, step, |outcome| answer_empty(reply, outcome))
    }
}

/// Has `answer` called once all that is committed by now is durable.
fn after_sync(fs: &Fs, answer: impl FnOnce(fs::Result<()>) + Send + 'static) -> Handled {
    let unanswered = Task::Sync.begin();
    fs.bookie.committer.after_sync(move |synced| {
        answer(synced.clone().map_err(|_| Error::Io));
        drop(unanswered);
    });
    Handled::Deferred
}

impl PendingWrite {
    /// Answers it, once it is durable if it has to be.
    fn finish(self, fs: &Arc<Fs>, outcome: fs::Result<()>, on_full: &FullHook) -> Handled {
        if outcome.is_ok() && self.wants_sync {
            let later = fs.clone();
            return after_sync(fs, move |synced| self.answer(&later, synced));
        }
        let is_full = matches!(outcome, Err(Error::Refused(Refusal::NoSpace(_))));
        self.answer(fs, outcome);
        if is_full {
            on_full();
        }
        Handled::Answered
    }

    fn answer(self, fs: &Fs, outcome: fs::Result<()>) {
        match outcome {
            Ok(()) => self.reply.written(self.len),
            Err(error) => self.reply.error(error.into()),
        }
        fs.answered(&self.call);
    }
}
