//! Requests about the files of `/.bookie/`.

use std::sync::Arc;

use fuser::{FileHandle, ReplyData, ReplyEmpty, ReplyOpen, ReplyWrite};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::files::{DIRECT, Read};
use super::lane::Lane;
use super::{Adapter, Handled};
use crate::events::Kind;
use crate::fs::{self, BOOKIE_DIR, Call, Error, Forbidden, HandleId, Limit, Listed, OpenMode};
use crate::ids::{Ino, OPERATORS};
use crate::report::{self, File, Reports};
use crate::text::MIB;

/// What a user other than the operators can have open.
const REPORTS_PER_USER: usize = 1024;
const BYTES_PER_USER: u64 = 8 * MIB;

/// What each open report showed when it was opened.
#[derive(Default)]
pub struct OpenReports(Mutex<Texts>);

#[derive(Default)]
struct Texts {
    /// Each with its user.
    by_handle: FxHashMap<HandleId, (Arc<Vec<u8>>, u32)>,
    usage_by_user: FxHashMap<u32, Usage>,
}

#[derive(Clone, Copy, Default)]
struct Usage {
    reports: usize,
    bytes: u64,
}

impl OpenReports {
    /// Makes the text for `handle`, unless its user has too much open.
    fn open(&self, reports: &Reports, call: &Call, file: File, handle: HandleId) -> fs::Result<Arc<Vec<u8>>> {
        let user = call.caller.account();
        let usage = self.0.lock().usage_by_user.get(&user).copied().unwrap_or_default();
        if user != OPERATORS && (usage.reports >= REPORTS_PER_USER || usage.bytes >= BYTES_PER_USER) {
            let error = Limit::Reports { count: REPORTS_PER_USER, bytes: BYTES_PER_USER }.into();
            reports.fs.explain(call, &format!("open .bookie/{}", file.name()), &error);
            return Err(error);
        }
        let text = Arc::new(reports.render(file, call.caller.is_operator()).map_err(|error| {
            let text = format!("EIO: .bookie/{} cannot be made: {error}", file.name());
            reports.fs.bookie.context.events.fold(Kind::Notice, file.name().into(), text);
            Error::Io
        })?);
        self.replace(handle, user, text.clone());
        Ok(text)
    }

    /// Has `handle` show `text` from now on.
    fn replace(&self, handle: HandleId, user: u32, text: Arc<Vec<u8>>) {
        self.close(handle);
        let mut texts = self.0.lock();
        let usage = texts.usage_by_user.entry(user).or_default();
        usage.reports += 1;
        usage.bytes += text.len() as u64;
        texts.by_handle.insert(handle, (text, user));
    }

    fn get(&self, handle: HandleId) -> Option<Arc<Vec<u8>>> {
        self.0.lock().by_handle.get(&handle).map(|(text, _)| text.clone())
    }

    /// Returns the text and its user.
    fn close(&self, handle: HandleId) -> Option<(Arc<Vec<u8>>, u32)> {
        let mut texts = self.0.lock();
        let (text, user) = texts.by_handle.remove(&handle)?;
        let usage = texts.usage_by_user.entry(user).or_default();
        usage.reports -= 1;
        usage.bytes -= text.len() as u64;
        Some((text, user))
    }
}

pub(super) fn is_report(dir: Ino, name: &[u8]) -> bool {
    report::owns(dir) || (dir, name) == (Ino::ROOT, BOOKIE_DIR)
}

impl Adapter {
    pub(super) fn refuse_change_to_reports(&self, call: &Call) -> Error {
        let error = Forbidden::ChangeReport.into();
        self.fs.explain(call, "change .bookie", &error);
        error
    }

    pub(super) fn list_reports(&self, after: u64, mut add: impl FnMut(Listed) -> bool) -> fs::Result<()> {
        let dots = [(".", report::DIR), ("..", Ino::ROOT)];
        for (position, (name, ino)) in (1..).zip(dots.into_iter().chain(self.reports.files())) {
            if position > after
                && !add(Listed { position, name: name.as_bytes(), attr: self.attr(&Call::default(), ino)? })
            {
                break;
            }
        }
        Ok(())
    }

    /// An image waits for storage, which `status` must not.
    fn lane_of(&self, file: File) -> &Lane {
        if file == File::Image { &self.lanes.seals } else { &self.lanes.reports }
    }

    pub(super) fn open_report(&self, call: Call, file: File, mode: OpenMode, reply: ReplyOpen) -> Handled {
        if (mode.write || mode.truncate) && file != File::Control {
            reply.error(self.refuse_change_to_reports(&call).into());
            return Handled::Answered;
        }
        let reports = self.reports.clone();
        let open_reports = self.open_reports.clone();
        let handle = HandleId(call.request);
        self.lane_of(file).run(call.caller.account(), move || {
            match open_reports.open(&reports, &call, file, handle) {
                Ok(_) => reply.opened(FileHandle(handle.0), DIRECT),
                Err(error) => reply.error(error.into()),
            }
        })
    }

    pub(super) fn read_report(&self, call: Call, file: File, read: Read, reply: ReplyData) -> Handled {
        let reports = self.reports.clone();
        let open_reports = self.open_reports.clone();
        self.lane_of(file).run(call.caller.account(), move || {
            let text = match open_reports.get(read.handle) {
                Some(text) => Ok(text),
                None if read.offset == 0 => open_reports.open(&reports, &call, file, read.handle),
                // What an earlier worker rendered is gone, and the rest of a new text would not fit its start.
                None => Err(Error::Stale),
            };
            let text = match text {
                Ok(text) => text,
                Err(error) => return reply.error(error.into()),
            };
            let rest = text.get(read.offset as usize..).unwrap_or_default();
            reply.data(&rest[..rest.len().min(read.size as usize)]);
        })
    }

    pub(super) fn open_history(&self, call: Call, mode: OpenMode, reply: ReplyOpen) -> Handled {
        if mode.write || mode.truncate {
            reply.error(self.refuse_change_to_reports(&call).into());
            return Handled::Answered;
        }
        let fs = self.fs.clone();
        self.lanes.reads.run(call.caller.account(), move || match fs.open_history(&call) {
            Ok(()) => reply.opened(FileHandle(call.request), DIRECT),
            Err(error) => reply.error(error.into()),
        })
    }

    /// The file starts at the position `start` of the history.
    pub(super) fn read_history(&self, call: &Call, start: u64, read: Read, reply: ReplyData) -> Handled {
        let fs = self.fs.clone();
        self.lanes.reads.run(call.caller.account(), move || {
            match fs.read_history(start.saturating_add(read.offset), read.size as usize) {
                Ok(bytes) => reply.data(&bytes),
                Err(error) => reply.error(error.into()),
            }
        })
    }

    /// A long report is slow to free, so that is not done on the thread that reads requests.
    pub(super) fn release_report(&self, handle: HandleId, reply: ReplyEmpty) -> Handled {
        let closed = self.open_reports.close(handle);
        reply.ok();
        match closed {
            Some((text, user)) => self.lanes.reports.run(user, move || drop(text)),
            None => Handled::Answered,
        }
    }

    /// After a command has failed, a read of the same handle gives the reason.
    pub(super) fn write_control(
        &self,
        call: Call,
        handle: HandleId,
        data: &[u8],
        reply: ReplyWrite,
    ) -> Handled {
        let reports = self.reports.clone();
        let open_reports = self.open_reports.clone();
        let commands = data.to_vec();
        let user = call.caller.account();
        self.lanes.control.run(user, move || {
            reports.control(&call, &commands, |outcome| match outcome {
                Ok(()) => reply.written(commands.len() as u32),
                Err(error) => {
                    open_reports.replace(
                        handle,
                        user,
                        Arc::new(format!("{}{error}\n", report::FAILED_COMMAND).into()),
                    );
                    reply.error(error.into());
                }
            });
        })
    }
}
