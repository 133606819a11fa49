//! What a panic does to the worker.

use super::Uplink;
use crate::daemon::protocol::{self, News};
use crate::fs::Table;
use crate::{index, threads};

/// A thread that unwound would leave memory half changed. Ending the process leaves everything to
/// the next worker, which starts from the journal.
pub fn exit_on_panic(uplink: Uplink, table: Table) {
    std::panic::set_hook(Box::new(move |panic| {
        log::error!("{panic}");
        // sled panics on threads of its own too. Either way, the index is rebuilt.
        let is_in_sled = panic.location().is_some_and(|location| location.file().contains("/sled-"));
        if index::catches_panic() || is_in_sled {
            return;
        }
        let request = threads::current_request();
        if let Some(request) = request {
            table.note_panic(request);
        }
        uplink.send(News::Fatal(format!("the worker {panic}")));
        crate::logging::flush();
        if request.is_some() {
            // The next worker fails that request without trying it, so this death is no sign that it will die too.
            std::process::exit(protocol::TRY_AGAIN);
        }
        std::process::abort();
    }));
}
