//! The process that opens the store and serves the mount. It may die at any instant.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::mman::{MlockAllFlags, mlockall, munlockall};
use parking_lot::Mutex;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR2};

use super::mounts::Mount;
use super::protocol::{self, News, Order, Plan};
use crate::bookie::{self, Bookie, Options, spawn};
use crate::config::{Settings, WhenFull};
use crate::error::Error;
use crate::events::Kind;
use crate::fs::{Fs, Table};
use crate::ids::Time;
use crate::medium::{self, Intent, Layout};
use crate::report::Reports;
use crate::{index, sys, text};

/// By then the kernel has long resent whatever the last worker left unanswered.
const RESENDS_DONE: Duration = Duration::from_secs(60);
const FOLLOW_PAUSE: Duration = Duration::from_millis(200);

/// The way to the supervisor, for any thread.
#[derive(Clone)]
struct Uplink(Arc<Mutex<UnixStream>>);

impl Uplink {
    fn send(&self, news: News) -> bool {
        protocol::send(&self.0.lock(), &news)
    }
}

struct Worker {
    reports: Arc<Reports>,
    uplink: Uplink,
    mount: Mount,
    /// Whoever takes this ends the process.
    exiting: Mutex<()>,
}

pub fn run() -> Result<()> {
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let uplink = Uplink(Arc::new(Mutex::new(socket.try_clone()?)));
    let mut orders = protocol::receive(socket);
    let outcome = match orders.next() {
        Some(Order::Serve(plan)) => serve(plan, &uplink, orders),
        Some(Order::Probe(plan)) => check(&plan)
            .and_then(|(settings, _)| Ok(medium::probe(&settings)?))
            .map(|()| _ = uplink.send(News::Ready)),
        _ => bail!("`worker` is started by `bookiefs mount`, not by hand"),
    };
    if let Err(error) = outcome {
        uplink.send(News::Fatal(format!("{error:#}")));
        let may_pass = matches!(error.downcast_ref(), Some(Error::Unreachable(_)));
        crate::logging::flush();
        std::process::exit(if may_pass { protocol::TRY_AGAIN } else { 1 });
    }
    Ok(())
}

fn check(plan: &Plan) -> Result<(Settings, Layout)> {
    ensure!(
        plan.version == protocol::VERSION,
        "it is too different from the running version; unmount, then mount again"
    );
    let settings = plan.sources.settings()?;
    let layout = Layout::inspect(&plan.mount.store, &settings)?;
    ensure!(
        plan.handshake.is_none() || !layout.is_new() || settings.read_only && !layout.is_blank(),
        "the store {} has vanished",
        text::path(&plan.mount.store)
    );
    Ok((settings, layout))
}

fn open(plan: &Plan, uplink: &Uplink, table: Table, failure: Option<String>) -> Result<Bookie> {
    let (settings, mut layout) = check(plan)?;
    let warm = plan.handshake.is_some();
    let intent = match () {
        _ if settings.read_only || failure.is_some() => Intent::Follow,
        _ if warm => Intent::Resume,
        _ => Intent::Mount,
    };
    let medium = medium::open(&mut layout, &settings, intent)?;
    if intent.writes() && layout.is_new() {
        let cleanup = |_: &Error| medium.list().into_iter().flatten().for_each(|id| _ = medium.delete(id));
        bookie::format(&*medium, &settings, Time::now())
            .inspect_err(cleanup)
            .context("cannot create the store")?;
        layout.finish()?;
    }
    let uplink = uplink.clone();
    let options = Options {
        settings,
        index_dir: layout.index_dir(),
        warm,
        failure,
        on_failure: Some(Box::new(move |failure| _ = uplink.send(News::Failure(failure.into())))),
        on_replayed: Some(Box::new(move |end| table.void_receipts_from(end))),
    };
    // A mount that is refused must not leave its volume held.
    Ok(Bookie::open(medium.clone(), options).inspect_err(|_| _ = (!warm).then(|| medium.close()))?)
}

fn serve(plan: Plan, uplink: &Uplink, orders: impl Iterator<Item = Order> + Send + 'static) -> Result<()> {
    let _ = nix::sys::prctl::set_name(c"bookiefs");
    sys::tune_allocator();
    // Pages the program in, so that the first read of a kind does not wait for its own code.
    let _ = mlockall(MlockAllFlags::MCL_CURRENT).and_then(|()| munlockall());
    super::logging::init(&plan.mount.store, &plan.sources.settings()?, plan.foreground)?;
    die_on_panic(uplink.clone());
    let mut signals = signal_hook::iterator::Signals::new([SIGTERM, SIGINT, SIGHUP, SIGUSR2])?;
    let (device, table) =
        (File::from(sys::adopt(plan.device)?), Table::map(&sys::adopt(plan.table)?.into())?);

    let bookie = open(&plan, uplink, table.clone(), plan.failure.clone()).or_else(|error| {
        match error.downcast_ref() {
            // Programs have files open, and reading them is better than nothing.
            Some(error @ (Error::Io { .. } | Error::Superseded(_)))
                if plan.handshake.is_some() && plan.failure.is_none() =>
            {
                uplink.send(News::Failure(crate::space::failure_text(error)));
                open(&plan, uplink, table.clone(), Some(crate::space::failure_text(error)))
            }
            Some(Error::Io { cause, .. }) if cause.raw_os_error() == Some(libc::EROFS) => {
                bail!("{error}; mount it with -o ro")
            }
            _ => Err(error),
        }
    })?;
    let bookie = Arc::new(bookie);
    if let Some(why) = &plan.predecessor {
        bookie.events.record(Kind::Notice, format!("a new worker has taken over from the last: {why}"));
    }
    bookie.start();
    let fs = Arc::new(Fs::new(bookie, table));
    let _ = fs.reap_orphans(Time::now());
    let [to_sources, to_init] = [uplink.clone(), uplink.clone()];
    let on_sources = move |sources: &_| _ = to_sources.send(News::Sources(Clone::clone(sources)));
    let reports = Arc::new(Reports::new(fs.clone(), plan.supervision, plan.sources, on_sources));
    let worker = Arc::new(Worker {
        reports: reports.clone(),
        uplink: uplink.clone(),
        mount: plan.mount,
        exiting: Mutex::new(()),
    });

    let [on_full, on_order, on_signal] = [worker.clone(), worker.clone(), worker.clone()];
    let on_init = move |handshake| _ = to_init.send(News::Handshake(handshake));
    let session = crate::fuse::session::attach(
        reports,
        device,
        plan.handshake,
        on_init,
        Arc::new(move || on_full.stop_if_told_to()),
    )
    .context("cannot serve the FUSE connection")?;
    spawn("orders", move || on_order.obey(orders));
    spawn("signals", move || {
        for signal in signals.forever() {
            match signal {
                SIGHUP => on_signal.reload(),
                SIGUSR2 => {}
                _ => on_signal.unmount(None),
            }
        }
    });
    if fs.bookie.medium.has_other_writer() {
        let fs = fs.clone();
        spawn("follow", move || follow(&fs));
    }
    spawn("housekeeping", move || keep_house(&fs));
    log::info!("serving {} on {}", text::path(&worker.mount.store), text::path(&worker.mount.mountpoint));
    uplink.send(News::Ready);
    session.run().context("the FUSE connection failed")?;
    worker.exit(true)
}

/// A thread that unwound would answer its request with EIO and leave memory half changed. Dying
/// leaves both to the next worker, which starts from the journal.
fn die_on_panic(uplink: Uplink) {
    std::panic::set_hook(Box::new(move |panic| {
        log::error!("{panic}");
        let is_sleds = panic.location().is_some_and(|location| location.file().contains("/sled-"));
        if !index::catches_panic() && !is_sleds {
            uplink.send(News::Fatal(format!("the worker {panic}")));
            crate::logging::flush();
            std::process::abort();
        }
    }));
}

fn follow(fs: &Fs) {
    loop {
        std::thread::sleep(FOLLOW_PAUSE);
        fs.bookie.follow();
        fs.wake_all();
    }
}

/// Errors are left for the next round: they mean that nothing can be deleted just now.
fn keep_house(fs: &Fs) {
    let (started, mut expired, mut activity) = (Instant::now(), Instant::now(), [0; 2]);
    loop {
        let period = fs.expiry_period();
        std::thread::sleep(
            period.unwrap_or(Duration::MAX).clamp(Duration::from_millis(100), Duration::from_secs(1)),
        );
        let _ = fs.patiently(|| fs.reap_orphans(Time::now()));
        if period.is_some_and(|period| expired.elapsed() >= period) {
            let _ = fs.patiently(|| fs.expire(Time::now()));
            expired = Instant::now();
        }
        let _ = fs.patiently(|| fs.clean(Time::now()));
        if started.elapsed() > RESENDS_DONE {
            fs.forget_inherited();
        }
        // Once, when work has just stopped.
        let work = fs.bookie.stats.checkpoints.get() + fs.bookie.stats.collections.get();
        if activity[0] != activity[1] && activity[1] == work {
            sys::release_free_memory();
        }
        activity = [activity[1], work];
    }
}

impl Worker {
    fn bookie(&self) -> &Bookie {
        &self.reports.fs.bookie
    }

    fn obey(&self, orders: impl Iterator<Item = Order>) {
        for order in orders {
            match order {
                Order::Reload => self.reload(),
                Order::Update(supervision) => *self.reports.supervision.lock() = supervision,
                Order::Stop { for_good } => self.exit(for_good),
                Order::Serve(_) | Order::Probe(_) => {}
            }
        }
        self.reports.supervision.lock().supervisor_pid = None;
        self.bookie()
            .events
            .record(Kind::Notice, "the supervisor has died; this worker carries on alone".into());
    }

    fn reload(&self) {
        if let Err(error) = self.reports.reload() {
            self.bookie()
                .events
                .record(Kind::Refused, format!("reload, so the settings stay as they were: {error}"));
        }
    }

    fn stop_if_told_to(self: &Arc<Worker>) {
        let txn = self.bookie().begin();
        if let (WhenFull::Stop, Some(reason)) = (txn.settings().when_full, txn.space().state().reason()) {
            let (worker, why) = (self.clone(), format!("stopped by when-full=stop: {reason}"));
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

    fn exit(&self, for_good: bool) -> ! {
        let _only_one = self.exiting.lock();
        let error = self
            .bookie()
            .close(for_good)
            .err()
            .map(|error| format!("the store was not closed cleanly: {error}"));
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
