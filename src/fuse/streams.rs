//! Requests about a file as a stream of entries: the ioctl, and `poll`.

use fuser::{Errno, PollEvents, ReplyIoctl, ReplyPoll};

use super::lane::Lane;
use super::{Adapter, Handled};
use crate::fs::stream::protocol::{COMMAND, PATH_COMMAND, Request, Response};
use crate::fs::{self, Call, Fs, HandleId};
use crate::ids::Ino;
use crate::{medium, report};

impl Adapter {
    pub(super) fn on_ioctl(
        &self,
        call: Call,
        ino: Ino,
        handle: HandleId,
        command: u32,
        input: &[u8],
        reply: ReplyIoctl,
    ) -> Handled {
        if command != COMMAND || report::owns(ino) || fs::stream::bulk::ledger_of(ino).is_some() {
            return refuse(reply, Errno::ENOTTY);
        }
        let Ok(request) = postcard::from_bytes(input) else { return refuse(reply, Errno::EINVAL) };
        let lane = if matches!(request, Request::Seal) { &self.lanes.seals } else { &self.lanes.reads };
        self.answer_from(lane, call, reply, move |fs, call| fs.stream(call, handle, &request))
    }

    pub(super) fn on_directory_ioctl(
        &self,
        call: Call,
        dir: Ino,
        command: u32,
        input: &[u8],
        reply: ReplyIoctl,
    ) -> Handled {
        if command != PATH_COMMAND || report::owns(dir) {
            return refuse(reply, Errno::ENOTTY);
        }
        let Ok(request) = postcard::from_bytes(input) else { return refuse(reply, Errno::EINVAL) };
        self.answer_from(&self.lanes.reads, call, reply, move |fs, call| {
            fs.stream_by_name(call, dir, &request)
        })
    }

    fn answer_from(
        &self,
        lane: &Lane,
        call: Call,
        reply: ReplyIoctl,
        step: impl Fn(&Fs, &Call) -> fs::Result<Response> + Send + 'static,
    ) -> Handled {
        let fs = self.fs.clone();
        lane.run(call.caller.account(), move || {
            let outcome = fs.until_done(|| step(&fs, &call));
            let response = outcome.unwrap_or_else(|error| Response::Failed(error.to_string()));
            let mut output = Vec::new();
            medium::encode(&response, &mut output);
            reply.ioctl(0, &output);
            fs.answered(&call);
        })
    }

    pub(super) fn on_poll(
        &self,
        call: Call,
        ino: Ino,
        handle: HandleId,
        token: Option<u64>,
        reply: ReplyPoll,
    ) -> Handled {
        // Like any regular file, it can always be read and written.
        let mut events =
            PollEvents::POLLIN | PollEvents::POLLOUT | PollEvents::POLLRDNORM | PollEvents::POLLWRNORM;
        if !report::owns(ino) && self.fs.poll(&call, handle, token).unwrap_or(false) {
            events |= PollEvents::POLLPRI;
        }
        reply.poll(events);
        Handled::Answered
    }
}

fn refuse(reply: ReplyIoctl, errno: Errno) -> Handled {
    reply.error(errno);
    Handled::Answered
}
