//! Requests to write and to sync.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use fuser::{ReplyEmpty, ReplyWrite};

use super::convert::answer_empty;
use super::{Adapter, FullHook, Handled};
use crate::fs::{self, Call, Error, Fs};
use crate::ids::Ino;
use crate::space::Refusal;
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
            return self.write_control(call, data, reply);
        }
        test_hooks::panic_if_asked(data);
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
        self.fs.bookie.committer.after_sync(|synced| {
            answer_empty(reply, synced.clone().map_err(|_| Error::Io));
        });
        Handled::Deferred
    }
}

impl PendingWrite {
    /// Answers it, once it is durable if it has to be.
    fn finish(self, fs: &Arc<Fs>, outcome: fs::Result<()>, on_full: &FullHook) -> Handled {
        if outcome.is_ok() && self.wants_sync {
            let later = fs.clone();
            fs.bookie
                .committer
                .after_sync(move |synced| self.answer(&later, synced.clone().map_err(|_| Error::Io)));
            return Handled::Deferred;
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
