//! Requests about a file as a stream of entries: the ioctl, and `poll`.

use fuser::{Errno, PollEvents, ReplyIoctl, ReplyPoll};

use super::{Adapter, Handled};
use crate::fs::stream::protocol::{COMMAND, Request, Response};
use crate::fs::{Call, HandleId};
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
        if command != COMMAND || report::owns(ino) {
            reply.error(Errno::ENOTTY);
            return Handled::Answered;
        }
        let Ok(request) = postcard::from_bytes(input) else {
            reply.error(Errno::EINVAL);
            return Handled::Answered;
        };
        let lane = if matches!(request, Request::Seal) { &self.lanes.seals } else { &self.lanes.reads };
        let fs = self.fs.clone();
        lane.run(call.caller.account(), move || {
            let outcome = fs.until_done(|| fs.stream(&call, handle, &request));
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
