//! Requests about extended attributes.

use fuser::{Errno, ReplyEmpty, ReplyXattr};

use super::convert::answer_empty;
use super::{Adapter, Handled};
use crate::fs::{self, Call, Fs, Precondition};
use crate::ids::Ino;
use crate::report;

impl Adapter {
    pub(super) fn on_get_xattr(&self, ino: Ino, name: &[u8], room: u32, reply: ReplyXattr) -> Handled {
        answer_within(room, reply, self.fs.xattr(ino, name))
    }

    pub(super) fn on_list_xattrs(&self, call: &Call, ino: Ino, room: u32, reply: ReplyXattr) -> Handled {
        let names = self.fs.xattr_names(call, ino);
        answer_within(
            room,
            reply,
            Ok(names.iter().flat_map(|name| name.iter().copied().chain([0])).collect()),
        )
    }

    pub(super) fn on_set_xattr(
        &self,
        call: Call,
        ino: Ino,
        name: &[u8],
        value: &[u8],
        flags: i32,
        reply: ReplyEmpty,
    ) -> Handled {
        let precondition = match flags {
            libc::XATTR_CREATE => Precondition::Absent,
            libc::XATTR_REPLACE => Precondition::Present,
            _ => Precondition::None,
        };
        let name = name.to_vec();
        let value = value.to_vec();
        self.change_xattr(call, ino, reply, move |fs, call| {
            fs.set_xattr(call, ino, &name, &value, precondition)
        })
    }

    pub(super) fn on_remove_xattr(&self, call: Call, ino: Ino, name: &[u8], reply: ReplyEmpty) -> Handled {
        let name = name.to_vec();
        self.change_xattr(call, ino, reply, move |fs, call| fs.remove_xattr(call, ino, &name))
    }

    fn change_xattr(
        &self,
        call: Call,
        ino: Ino,
        reply: ReplyEmpty,
        step: impl Fn(&Fs, &Call) -> fs::Result<()> + Send + 'static,
    ) -> Handled {
        if report::owns(ino) || ino == Ino::RETIRED {
            return answer_empty(reply, Err(self.refuse_change_to_reports(&call)));
        }
        self.change(call, step, |outcome| answer_empty(reply, outcome))
    }
}

/// A caller with no `room` asks only for the size.
fn answer_within(room: u32, reply: ReplyXattr, outcome: fs::Result<Box<[u8]>>) -> Handled {
    match outcome {
        Ok(bytes) if room == 0 => reply.size(bytes.len() as u32),
        Ok(bytes) if bytes.len() > room as usize => reply.error(Errno::ERANGE),
        Ok(bytes) => reply.data(&bytes),
        Err(error) => reply.error(error.into()),
    }
    Handled::Answered
}
