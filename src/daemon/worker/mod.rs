//! The process that opens the store and serves the mount. It may die at any instant.

mod digests;
mod housekeeping;
mod lifecycle;
mod panics;
mod store;
mod uplink;

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use nix::sys::mman::{MlockAllFlags, mlockall, munlockall};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR2};
use signal_hook::iterator::Signals;

use self::lifecycle::Worker;
use self::uplink::Uplink;
use super::protocol::{self, News, Order, Plan};
use super::pulse;
use crate::clock::Clock;
use crate::config::{Settings, Sources};
use crate::events::Kind;
use crate::fs::{Call, Fs, Table};
use crate::fuse::stand_in::StandIn;
use crate::history::{Event, bounded};
use crate::ids::Time;
use crate::medium::InPlaceDir;
use crate::report::Reports;
use crate::tasks::Task;
use crate::threads::spawn;
use crate::{fuse, medium, sys, text};

pub fn run() -> Result<()> {
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let uplink = Uplink::new(socket.try_clone()?);
    let mut orders = protocol::receive(socket);
    let outcome = match orders.next() {
        Some(Order::Serve(plan)) => serve(plan, &uplink, orders),
        Some(Order::Probe(plan)) => probe(&plan, &uplink),
        _ => bail!("`worker` is started by `bookiefs mount`, not by hand"),
    };
    if let Err(error) = outcome {
        let cause = format!("{error:#}");
        uplink.send(News::Fatal(cause.clone()));
        let may_pass = store::is_out_of_reach(&error);
        if may_pass {
            uplink.send(News::OutOfReach(cause));
        }
        crate::logging::flush();
        std::process::exit(if may_pass { protocol::TRY_AGAIN } else { 1 });
    }
    Ok(())
}

fn probe(plan: &Plan, uplink: &Uplink) -> Result<()> {
    let (settings, layout) = store::inspect(plan)?;
    medium::probe(&layout, &settings)?;
    uplink.send(News::Ready);
    Ok(())
}

fn serve(plan: Plan, uplink: &Uplink, orders: impl Iterator<Item = Order> + Send + 'static) -> Result<()> {
    let opening = Task::Opening.begin();
    if let Some(socket) = plan.pulse {
        let socket = UnixDatagram::from(sys::adopt(socket)?);
        spawn(pulse::THREAD, move || pulse::beat(&socket));
    }
    prepare_process();
    super::logging::init(&plan.mount.store, &plan.sources.settings()?, plan.foreground)?;
    let signals = Signals::new([SIGTERM, SIGINT, SIGHUP, SIGUSR2])?;
    let device = File::from(sys::adopt(plan.device)?);
    let shared_memory = File::from(sys::adopt(plan.table)?);
    let table = Table::map(&shared_memory)?;
    panics::exit_on_panic(uplink.clone(), table.clone());

    let stand_in = if plan.outage.is_some() { stand_in_for_store(&device, &table) } else { None };
    let bookie = Arc::new(store::open(&plan, uplink, &table)?);
    drop(stand_in);
    bookie.context.events.keep_in(shared_memory, Table::BYTES);
    if let Some(why) = &plan.predecessor {
        bookie
            .context
            .events
            .record(Kind::Notice, format!("a new worker has taken over from the last: {why}"));
    }
    bookie.start();
    let clock = Clock::watch(plan.mount.store.join("clock"), !bookie.context.settings().read_only);
    let fs = Arc::new(Fs::new(bookie, table, clock, InPlaceDir::of(&plan.mount.store)?));
    fs.unprotected_log.get_or_init(|| plan.mount.store.join("unprotected.log"));
    fs.last_backup.keep_in(plan.mount.store.join("last-backup"));
    fs.prepare(Time::now())?;
    if !plan.takes_over()
        && let Some(warning) = fs.bookie.context.settings().lacks_of(&fs.bookie.catalog.recorded_settings())
    {
        fs.bookie.context.events.record(Kind::Notice, warning.clone());
        uplink.send(News::Warning(warning));
    }
    fs.record_start(&Call::of_this_process(Time::now()), start_event(&plan, &fs.bookie.context.settings()));
    // If this cannot be done now, housekeeping sees to it.
    let _ = fs.delete_orphans(Time::now());

    let on_sources = {
        let uplink = uplink.clone();
        move |sources: &Sources, settings: &Settings| {
            uplink.send(News::Sources(sources.clone()));
            uplink.send(News::HangTimeout(settings.hang_timeout));
        }
    };
    let host_paths = [plan.mount.mountpoint.clone(), plan.mount.store.clone()];
    let reports = Arc::new(Reports::new(fs.clone(), plan.supervision, plan.sources, host_paths, on_sources));
    for doubt in reports.record_doubts() {
        uplink.send(News::Warning(doubt.to_string()));
    }
    let worker = Arc::new(Worker::new(reports.clone(), uplink.clone(), plan.mount.clone()));
    let on_init = {
        let uplink = uplink.clone();
        let worker = worker.clone();
        move |handshake| {
            worker.handshake.get_or_init(|| handshake);
            uplink.send(News::Handshake(handshake));
        }
    };
    let on_full = {
        let worker = worker.clone();
        Arc::new(move || worker.stop_if_told_to())
    };
    let session = fuse::session::attach(reports, device, plan.handshake, on_init, on_full)
        .context("cannot serve the FUSE connection")?;

    let listener = worker.clone();
    spawn("orders", move || listener.obey(orders));
    let listener = worker.clone();
    spawn("signals", move || listener.handle_signals(signals));
    housekeeping::start(&fs, plan.mount.clone());
    log::info!("serving {} on {}", text::path(&plan.mount.store), text::path(&plan.mount.mountpoint));
    uplink.send(News::Ready);
    drop(opening);
    session.run().context("the FUSE connection failed")?;
    worker.exit(true)
}

fn stand_in_for_store(device: &File, table: &Table) -> Option<StandIn> {
    let started = StandIn::start(device, table.clone());
    started
        .inspect_err(|error| log::warn!("calls wait for the cluster, as they cannot be failed: {error}"))
        .ok()
}

/// What the history says of this worker's start.
fn start_event(plan: &Plan, settings: &Settings) -> Event {
    let host = text::escape(nix::unistd::gethostname().unwrap_or_default().as_encoded_bytes());
    match &plan.predecessor {
        Some(why) => Event::Takeover { host, why: format!("from the last worker: {}", bounded(why)) },
        None if settings.takeover => {
            Event::Takeover { host, why: "from whichever host held the volume".into() }
        }
        None => Event::Mount { host, mountpoint: text::path(&plan.mount.mountpoint) },
    }
}

/// Names and tunes the process. The worker serves without any of this, so errors are ignored.
fn prepare_process() {
    let _ = nix::sys::prctl::set_name(c"bookiefs");
    sys::tune_allocator();
    // This pages the program in, so that the first request of a kind does not wait for its own code.
    let _ = mlockall(MlockAllFlags::MCL_CURRENT).and_then(|()| munlockall());
}
