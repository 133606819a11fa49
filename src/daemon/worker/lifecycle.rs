//! What a serving worker does on an order or a signal: reload, unmount, exit.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use signal_hook::consts::{SIGHUP, SIGUSR2};
use signal_hook::iterator::Signals;

use super::Uplink;
use crate::bookie::Bookie;
use crate::config::WhenFull;
use crate::daemon::mounts::Mount;
use crate::daemon::protocol::{News, Order};
use crate::events::Kind;
use crate::fs::Call;
use crate::fuse::drain::drain;
use crate::fuse::session::Handshake;
use crate::ids::Time;
use crate::report::Reports;
use crate::tasks::Task;
use crate::text;
use crate::threads::spawn;

pub struct Worker {
    pub handshake: OnceLock<Handshake>,
    reports: Arc<Reports>,
    uplink: Uplink,
    mount: Mount,
    /// Whoever takes this ends the process.
    exiting: Mutex<()>,
}

impl Worker {
    pub fn new(reports: Arc<Reports>, uplink: Uplink, mount: Mount) -> Worker {
        Worker { handshake: OnceLock::new(), reports, uplink, mount, exiting: Mutex::new(()) }
    }

    fn bookie(&self) -> &Bookie {
        &self.reports.fs.bookie
    }

    pub fn obey(&self, orders: impl Iterator<Item = Order>) {
        for order in orders {
            match order {
                Order::Reload => self.reload(),
                Order::Update(supervision) => *self.reports.supervision.lock() = supervision,
                Order::Stop { for_good } => self.exit(for_good),
                Order::Serve(_) | Order::Probe(_) => {}
            }
        }
        self.reports.supervision.lock().supervisor_pid = None;
        let text = "the supervisor has died; this worker carries on alone";
        self.bookie().context.events.record(Kind::Notice, text.into());
    }

    pub fn handle_signals(&self, mut signals: Signals) {
        for signal in signals.forever() {
            match signal {
                SIGHUP => self.reload(),
                // A restart is the supervisor's business.
                SIGUSR2 => {}
                _ => self.unmount(None),
            }
        }
    }

    fn reload(&self) {
        if let Err(error) = self.reports.reload(&Call::of_this_process(Time::now())) {
            let text = format!("reload, so the settings stay as they were: {error}");
            self.bookie().context.events.record(Kind::Refused, text);
        }
    }

    /// To be called after an append was refused for lack of space.
    pub fn stop_if_told_to(self: &Arc<Worker>) {
        if self.bookie().context.settings().when_full != WhenFull::Stop {
            return;
        }
        if let Some(reason) = self.bookie().monitor.state().reason() {
            let worker = self.clone();
            let why = format!("stopped by when-full=stop: {reason}");
            spawn("stop", move || worker.unmount(Some(why)));
        }
    }

    /// Has the supervisor end the mount, or ends it if there is none.
    fn unmount(&self, error: Option<String>) {
        if !self.uplink.send(News::Unmount(error)) {
            let _ = self.mount.unmount(true);
            self.exit(true);
        }
    }

    pub fn exit(&self, for_good: bool) -> ! {
        let _only_one = self.exiting.lock();
        let fs = &self.reports.fs;
        if !for_good {
            // This waits for a rebuild to end, and writers are still there, so it comes while they are served.
            let closing = Task::Closing.begin();
            self.bookie().index.close();
            drop(closing);
            if self.handshake.get().is_some_and(|handshake| !handshake.can_resend()) {
                drain();
            }
        }
        let _closing = Task::Closing.begin();
        // Closing must not wait for this, so it gets one try.
        let _ = fs.save_refused_writes(true, Time::now());
        let synced = if for_good { fs.close_in_place_files() } else { Ok(()) };
        let error = self.bookie().close(for_good).and(synced).err();
        let error = error.map(|error| format!("the store was not closed cleanly: {error}"));
        match &error {
            Some(error) => log::error!("{error}"),
            None => log::info!("closed {}", text::path(&self.mount.store)),
        }
        let code = i32::from(error.is_some());
        self.uplink.send(News::Closed(error));
        crate::logging::flush();
        std::process::exit(code)
    }
}
