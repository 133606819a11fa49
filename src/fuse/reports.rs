//! Requests about the files of `/.bookie/`.

use std::sync::Arc;

use fuser::{Errno, FileHandle, ReplyData, ReplyEmpty, ReplyOpen, ReplyWrite};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::files::{DIRECT, Read};
use super::{Adapter, Handled};
use crate::fs::{self, BOOKIE_DIR, Call, Error, Forbidden, HandleId, Listed, OpenMode};
use crate::ids::Ino;
use crate::report::{self, File};

/// By handle, what each open report showed when it was opened.
#[derive(Default)]
pub struct OpenReports(Mutex<FxHashMap<HandleId, Arc<String>>>);

impl OpenReports {
    fn insert(&self, handle: HandleId, text: String) -> Arc<String> {
        let text = Arc::new(text);
        self.0.lock().insert(handle, text.clone());
        text
    }

    fn get(&self, handle: HandleId) -> Option<Arc<String>> {
        self.0.lock().get(&handle).cloned()
    }

    fn remove(&self, handle: HandleId) -> Option<Arc<String>> {
        self.0.lock().remove(&handle)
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
        let files = self.reports.files().map(|file| (file.name(), file.ino()));
        for (position, (name, ino)) in (1..).zip(dots.into_iter().chain(files)) {
            if position > after && !add(Listed { position, name: name.as_bytes(), attr: self.attr(ino)? }) {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn open_report(&self, call: &Call, file: File, mode: OpenMode, reply: ReplyOpen) -> Handled {
        if (mode.write || mode.truncate) && file != File::Control {
            reply.error(self.refuse_change_to_reports(call).into());
            return Handled::Answered;
        }
        let reports = self.reports.clone();
        let open_reports = self.open_reports.clone();
        let handle = HandleId(call.request);
        self.lanes.reports.run(move || {
            open_reports.insert(handle, reports.render(file));
            reply.opened(FileHandle(handle.0), DIRECT);
        })
    }

    pub(super) fn read_report(&self, file: File, read: Read, reply: ReplyData) -> Handled {
        let reports = self.reports.clone();
        let open_reports = self.open_reports.clone();
        self.lanes.reports.run(move || {
            let text = match open_reports.get(read.handle) {
                Some(text) => text,
                None if read.offset == 0 => open_reports.insert(read.handle, reports.render(file)),
                // What an earlier worker rendered is gone, and the rest of a new text would not fit its start.
                None => return reply.error(Errno::ESTALE),
            };
            let rest = text.as_bytes().get(read.offset as usize..).unwrap_or_default();
            reply.data(&rest[..rest.len().min(read.size as usize)]);
        })
    }

    /// A long report is slow to free, so that is not done on the thread that reads requests.
    pub(super) fn release_report(&self, handle: HandleId, reply: ReplyEmpty) -> Handled {
        let text = self.open_reports.remove(handle);
        reply.ok();
        self.lanes.reports.run(move || drop(text))
    }

    pub(super) fn write_control(&self, call: Call, data: &[u8], reply: ReplyWrite) -> Handled {
        let reports = self.reports.clone();
        let commands = data.to_vec();
        self.lanes.control.run(move || {
            reports.control(&call, &commands, |outcome| match outcome {
                Ok(()) => reply.written(commands.len() as u32),
                Err(error) => reply.error(error.into()),
            });
        })
    }
}
