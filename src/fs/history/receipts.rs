//! Where those who ask for a receipt meet the thread that makes them.
//!
//! An attestation can take long, so a command asks again and again, and can be interrupted. It says when it first
//! asked, by the monotonic clock, and takes any receipt whose attestation began after that. So it outlives a worker.

use std::time::Duration;

use super::Attestation;
use crate::bookie::Signal;
use crate::clock;
use crate::events::Kind;
use crate::fs::op::Subject;
use crate::fs::stream::protocol::Response;
use crate::fs::{Call, Error, Fs, Result};
use crate::history::{Author, Receipt, Uncovered};
use crate::ids::{Ino, Time};
use crate::locks::{Mutex, Rank};
use crate::space::Access;

pub struct Receipts {
    state: Mutex<State>,
    pub wanted: Signal,
}

#[derive(Default)]
struct State {
    /// Who is waiting for an attestation to begin.
    asker: Option<Author>,
    /// When the latest began.
    began: Duration,
    done_bytes: u64,
    total_bytes: u64,
    /// When the last one to end had begun, and what it came to.
    last: Option<(Duration, Result<(Receipt, Uncovered)>)>,
}

impl Default for Receipts {
    fn default() -> Receipts {
        Receipts { state: Mutex::new(Rank::Leaf, State::default()), wanted: Signal::default() }
    }
}

impl Receipts {
    pub fn take_asker(&self) -> Option<Author> {
        self.state.lock().asker.take()
    }
}

impl Fs {
    /// `asked` is from the last answer, if there has been one.
    pub(in crate::fs) fn ask_for_receipt(&self, call: &Call, asked: Option<Duration>) -> Result<Response> {
        let author = self.change(call, "attest", Subject::Inode(Ino::ROOT), |op| {
            call.caller.check_operator()?;
            op.allows(Access::Alter)?;
            Ok(op.author())
        })?;
        let asked = asked.unwrap_or_else(clock::monotonic);
        let mut state = self.receipts.state.lock();
        if let Some((began, outcome)) = &state.last
            && *began >= asked
        {
            return outcome
                .clone()
                .map(|(receipt, uncovered)| Response::Receipt { line: receipt.to_string(), uncovered });
        }
        if state.began < asked {
            state.asker = Some(author);
            self.receipts.wanted.raise();
        }
        Ok(Response::Attesting { asked, done_bytes: state.done_bytes, total_bytes: state.total_bytes })
    }

    /// Makes a receipt, and sends it to the log. Only one thread may call it.
    pub fn attest(&self, author: Author) {
        let began = clock::monotonic();
        let mut state = self.receipts.state.lock();
        // This one will do for whoever has asked since the thread looked.
        *state = State { began, last: state.last.take(), ..State::default() };
        drop(state);

        let outcome = self.run_attestation(author);
        match &outcome {
            Ok((receipt, _)) => log::info!("receipt {receipt}"),
            Err(error) => {
                let text = format!("no receipt could be made: {error}");
                self.bookie.context.events.fold(Kind::Notice, "no receipt".into(), text);
            }
        }
        self.receipts.state.lock().last = Some((began, outcome));
    }

    fn run_attestation(&self, author: Author) -> Result<(Receipt, Uncovered)> {
        let mut attestation = Attestation::begin(self, author, Time::now());
        self.receipts.state.lock().total_bytes = attestation.total_bytes;
        let advance = |bytes| self.receipts.state.lock().done_bytes += bytes;
        loop {
            if let Some(receipt) = self.until_done(|| attestation.step(self, Time::now, advance))? {
                // A receipt for lines that a power cut could take back would raise a false alarm.
                self.bookie.committer.wait_for_sync().map_err(|_| Error::Io)?;
                return Ok((receipt, attestation.uncovered));
            }
        }
    }
}
