//! Keeps the FUSE connection open, and a worker on it. It never touches the mount, and only locks the store.

use std::fs::File;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGKILL, SIGTERM, SIGUSR2};

use super::bulletin::{Bulletin, BulletinFile};
use super::detach::WaitingParent;
use super::outcome::OutcomeFile;
use super::preflight::Mounted;
use super::protocol::{self, News, Order, Plan};
use super::pulse;
use super::utab::UtabEntry;
use super::watchdog::{Health, TICK, Watchdog};
use crate::config::Sources;
use crate::fs::Table;
use crate::report::Supervision;
use crate::text;
use crate::threads::spawn;

/// The supervisor gives up when this many workers in a row have crashed.
const MAX_CRASHES: u32 = 8;
/// A worker that dies after serving for this long is not part of a crash loop.
const STABLE_AFTER: Duration = Duration::from_secs(10);
/// The pause before the next worker grows by this with each crash in a row.
const BACKOFF_STEP: Duration = Duration::from_millis(50);
/// How long a probe may take, and a worker whose socket has closed may take to be gone.
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a worker may take to close the store, or to open it after `restart`, before it is killed.
/// In a restart, the time that it waits for storage does not count.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(120);
/// What `hang-timeout` is for a worker that the operator has asked to replace.
const HANG_TIMEOUT_IN_RESTART: Duration = Duration::from_secs(3);

/// The mount has ended as its settings say, so a service manager should not start it again.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StoppedWhenFull(String);

enum Event {
    Signal(i32),
    News(News),
    WorkerGone,
}

/// Why the present worker has been told to stop.
enum StopReason {
    /// The mount ends. There is a reason if `when-full=stop` ends it.
    Unmount(Option<String>),
    Restart,
}

/// What follows from the end of a worker.
enum Exit {
    MountEnded(Result<()>),
    /// It made way for a worker of the installed binary.
    Restarting(String),
    Died(Death),
}

struct Death {
    cause: String,
    /// Whether the next worker is likely to die of the same, so that it counts towards [`MAX_CRASHES`].
    is_crash: bool,
}

struct Worker {
    child: Child,
    socket: UnixStream,
    started: Instant,
    is_ready: bool,
    /// The last error that it reported.
    error: Option<String>,
    /// It has reported that it closed the store, or that it could not.
    has_closed: bool,
    /// How much of [`HANDOVER_TIMEOUT`] it has used.
    handover_time: Duration,
    /// Why the supervisor has killed it.
    killed_for: Option<String>,
}

struct Supervisor {
    mounted: Mounted,
    plan: Plan,
    /// Where `restart` looks for a new binary.
    installed_binary: PathBuf,
    /// The binary that last served, and that replaces a worker that dies. It is held open, as an upgrade
    /// replaces the file. Workers rely on that: see [`crate::process::holds_own_executable`].
    fallback_binary: File,
    event_sender: Sender<Event>,
    events: Receiver<Event>,
    watchdog: Watchdog,
    hang_timeout: Option<Duration>,
    bulletin: BulletinFile,
    table: Table,
    /// The request on which a worker last hung.
    last_hang: Option<u64>,
    stopping: Option<StopReason>,
    /// The present worker is of the installed binary, and has yet to show that it serves.
    is_trying_installed: bool,
    parent: Option<WaitingParent>,
    /// What the parent is told along with the news that the mount serves.
    warnings: Vec<String>,
    has_served: bool,
    crashes_in_a_row: u32,
}

/// Returns when the mount has ended. `parent` is absent in the foreground.
pub fn supervise(mounted: Mounted, sources: Sources, parent: Option<WaitingParent>) -> Result<()> {
    let foreground = parent.is_none();
    let settings = sources.settings()?;
    super::logging::init(&mounted.mount.store, &settings, foreground).inspect_err(|_| mounted.undo())?;
    // A daemon must not keep the directory that it was started in from being unmounted.
    std::env::set_current_dir("/")?;
    let warnings: Vec<_> = mounted.warnings.iter().map(ToString::to_string).collect();
    for warning in &warnings {
        log::warn!("{warning}");
    }
    let is_holder = settings.cluster.is_some() && !settings.read_only;
    let utab_entry = if is_holder { UtabEntry::add(&mounted.mount) } else { None };
    let outcome_file = OutcomeFile::create(&mounted.mount)?;
    let table = Table::create()?;
    let (pulses, pulse_sender) = pulse::sockets()?;
    for inherited in [mounted.device.as_fd(), mounted.lock.as_fd(), table.as_fd(), pulse_sender.as_fd()] {
        fcntl(inherited, FcntlArg::F_SETFD(FdFlag::empty()))?;
    }
    let plan = Plan {
        version: protocol::VERSION,
        mount: mounted.mount.clone(),
        sources,
        foreground,
        device: mounted.device.as_raw_fd(),
        table: table.as_raw_fd(),
        pulse: Some(pulse_sender.as_raw_fd()),
        handshake: None,
        failure: None,
        supervision: Supervision { supervisor_pid: Some(std::process::id()), ..Supervision::default() },
        predecessor: None,
        outage: None,
    };
    let (event_sender, events) = channel();
    let mut supervisor = Supervisor {
        watchdog: Watchdog::new(pulses),
        hang_timeout: settings.hang_timeout,
        bulletin: BulletinFile::create(&mounted.mount)?,
        table: Table::map(&table)?,
        last_hang: None,
        mounted,
        plan,
        installed_binary: std::env::current_exe()?,
        fallback_binary: File::open("/proc/self/exe")?,
        event_sender,
        events,
        stopping: None,
        is_trying_installed: false,
        parent,
        warnings,
        has_served: false,
        crashes_in_a_row: 0,
    };

    let outcome = supervisor.run();
    notify(&[NotifyState::Stopping]);
    if !supervisor.has_served {
        supervisor.mounted.undo();
    } else if let Err(error) = &outcome {
        log::error!("unmounting {}: {error:#}", text::path(&supervisor.plan.mount.mountpoint));
        let _ = supervisor.mounted.mount.unmount(true);
    }
    if let Err(error) = outcome_file.write(&outcome) {
        log::warn!("cannot tell `bookiefs unmount` how the mount ended: {error}");
    }
    crate::logging::flush();
    // Whoever waits for the outcome may mount again at once, so the lock goes first.
    let parent = supervisor.parent.take();
    drop(utab_entry);
    drop(supervisor);
    if let Some(parent) = parent
        && let Err(error) = &outcome
    {
        parent.report_failure(error);
    }
    outcome
}

fn notify(states: &[NotifyState]) {
    // Without systemd this does nothing, and a systemd that cannot be told will time out by itself.
    let _ = sd_notify::notify(states);
}

impl Worker {
    fn spawn(binary: &Path, order: &Order) -> Result<Worker> {
        let (socket, theirs) = UnixStream::pair()?;
        let mut command = Command::new(binary);
        // It gets a process group of its own, so that Ctrl-C reaches only the supervisor.
        command
            .arg0("bookiefs")
            .arg("worker")
            .stdin(OwnedFd::from(theirs))
            .env_remove("NOTIFY_SOCKET")
            .process_group(0);
        let child = command.spawn().with_context(|| format!("cannot run {}", text::path(binary)))?;
        // The command has the worker's end of the socket, which would hide the worker's death.
        drop(command);
        socket.set_write_timeout(Some(REPLY_TIMEOUT))?;
        protocol::send(&socket, order);
        Ok(Worker {
            child,
            socket,
            started: Instant::now(),
            is_ready: false,
            error: None,
            has_closed: false,
            handover_time: Duration::ZERO,
            killed_for: None,
        })
    }

    fn kill(&mut self, why: String) {
        log::error!("killing the worker (pid {}): {why}", self.child.id());
        self.killed_for = Some(why);
        let _ = self.child.kill();
        // This ends its listener even if the process lingers in the kernel.
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    /// A process that is stuck in a dead disk may never go, so the wait is bounded.
    fn reap(&mut self) -> Result<ExitStatus> {
        let deadline = Instant::now() + REPLY_TIMEOUT;
        while Instant::now() < deadline {
            match self.child.try_wait()? {
                Some(status) => return Ok(status),
                None => std::thread::sleep(Duration::from_micros(200)),
            }
        }
        bail!("the worker (pid {}) is stuck in the kernel; check the store's disks", self.child.id())
    }
}

impl Supervisor {
    fn run(&mut self) -> Result<()> {
        let mut signals = signal_hook::iterator::Signals::new([SIGTERM, SIGINT, SIGHUP, SIGUSR2])?;
        let events = self.event_sender.clone();
        spawn("signals", move || {
            for signal in signals.forever() {
                let _ = events.send(Event::Signal(signal));
            }
        });
        loop {
            match self.run_worker()? {
                Exit::MountEnded(outcome) => return outcome,
                Exit::Restarting(cause) => {
                    self.is_trying_installed = true;
                    self.plan.predecessor = Some(cause);
                }
                Exit::Died(death) => self.record_death(death)?,
            }
            if self.plan.handshake.is_some_and(|handshake| handshake.can_resend()) {
                // It fails only once the mount is gone, which the next worker will find too.
                let _ = crate::fuse::session::resend(&self.mounted.device);
            }
        }
    }

    /// Starts a worker, and returns when it is gone.
    fn run_worker(&mut self) -> Result<Exit> {
        let mut worker = match self.start_worker() {
            Ok(worker) => worker,
            Err(error) => return Ok(Exit::Died(Death { cause: format!("{error:#}"), is_crash: true })),
        };
        self.handle_events(&mut worker);
        let status = worker.reap()?;
        self.blame_request();
        Ok(self.classify_exit(worker, status))
    }

    fn start_worker(&mut self) -> Result<Worker> {
        notify(&[NotifyState::Status("replaying the journal")]);
        self.watchdog.reset();
        let mut plan = self.plan.clone();
        let binary = if self.is_trying_installed {
            // If this worker comes to serve its status, the restart has ended.
            plan.supervision.restarts += 1;
            self.installed_binary.clone()
        } else {
            PathBuf::from(format!("/proc/self/fd/{}", self.fallback_binary.as_raw_fd()))
        };
        let worker = Worker::spawn(&binary, &Order::Serve(plan))?;
        let socket = worker.socket.try_clone()?;
        let events = self.event_sender.clone();
        spawn("listener", move || {
            for news in protocol::receive(socket) {
                let _ = events.send(Event::News(news));
            }
            let _ = events.send(Event::WorkerGone);
        });
        Ok(worker)
    }

    /// Returns when the worker is gone.
    fn handle_events(&mut self, worker: &mut Worker) {
        self.post_bulletin(worker);
        let mut last_tick = Instant::now();
        loop {
            match self.events.recv_timeout(TICK.saturating_sub(last_tick.elapsed())) {
                Ok(Event::WorkerGone) => return,
                Ok(Event::Signal(SIGHUP)) => {
                    protocol::send(&worker.socket, &Order::Reload);
                }
                Ok(Event::Signal(SIGUSR2)) => self.restart(worker),
                Ok(Event::Signal(_)) => self.unmount(worker, None),
                Ok(Event::News(news)) => self.handle_news(worker, news),
                Err(_) => {
                    self.watchdog.tick(worker.child.id());
                    self.kill_if_overdue(worker);
                    last_tick = Instant::now();
                }
            }
            self.post_bulletin(worker);
        }
    }

    /// To be called after each tick of the watchdog.
    fn kill_if_overdue(&mut self, worker: &mut Worker) {
        let Watchdog { health, hung_for, .. } = self.watchdog;
        let (hang_timeout, is_handing_over) = match self.stopping {
            Some(StopReason::Restart) => (Some(HANG_TIMEOUT_IN_RESTART), !health.waits_for_storage()),
            Some(StopReason::Unmount(_)) => (self.hang_timeout, true),
            None => (self.hang_timeout, self.is_trying_installed && !health.waits_for_storage()),
        };
        worker.handover_time = if is_handing_over { worker.handover_time + TICK } else { Duration::ZERO };
        if hang_timeout.is_some_and(|timeout| hung_for >= timeout) {
            self.plan.supervision.worker_hangs += 1;
            worker.kill(format!("it has made no progress for {} s, and {health}", hung_for.as_secs()));
        } else if worker.handover_time >= HANDOVER_TIMEOUT {
            worker.kill(format!("it did not respond within {} s", HANDOVER_TIMEOUT.as_secs()));
        }
    }

    /// Has the next worker fail a request on which two in a row have hung. The first time, the request may only have
    /// met a deadlock of other threads, and failing it would lose a line.
    fn blame_request(&mut self) {
        if let Health::StuckOnRequest(request) = self.watchdog.health
            && self.last_hang.replace(request) == Some(request)
        {
            self.table.note_panic(request);
        }
    }

    fn post_bulletin(&self, worker: &Worker) {
        self.bulletin.post(&Bulletin {
            supervisor_pid: std::process::id(),
            worker_pid: worker.child.id(),
            restarts: self.plan.supervision.restarts,
            health: self.watchdog.health,
            since: self.watchdog.hung_for.max(self.watchdog.waiting_for),
            hang_timeout: self.hang_timeout,
            outage: self.plan.outage.as_deref().map(Bulletin::excerpt),
        });
    }

    fn handle_news(&mut self, worker: &mut Worker, news: News) {
        match news {
            News::Handshake(handshake) => {
                self.plan.handshake.get_or_insert(handshake);
            }
            News::Sources(sources) => self.plan.sources = sources,
            News::HangTimeout(timeout) => self.hang_timeout = timeout,
            News::Dirs(dirs) => {
                if let Err(error) = self.mounted.lock.cover(dirs) {
                    log::warn!("other hosts are kept out only while a worker runs: {error}");
                }
            }
            News::Failure(failure) => self.plan.failure = Some(failure),
            News::Unmount(error) => self.unmount(worker, error),
            News::OutOfReach(cause) => self.plan.outage = Some(cause),
            News::Fatal(error) => worker.error = Some(error),
            News::Closed(error) => {
                worker.has_closed = true;
                worker.error = error;
            }
            News::Warning(warning) if self.parent.is_some() => self.warnings.push(warning),
            // The worker has logged it.
            News::Warning(_) => {}
            News::Ready => self.accept(worker),
        }
    }

    /// The worker serves, so from now on its binary is the one to fall back to.
    fn accept(&mut self, worker: &mut Worker) {
        worker.is_ready = true;
        self.has_served = true;
        self.plan.outage = None;
        if self.is_trying_installed {
            self.is_trying_installed = false;
            self.plan.supervision.restarts += 1;
            if let Ok(binary) = File::open(format!("/proc/{}/exe", worker.child.id())) {
                self.fallback_binary = binary;
            }
        }
        notify(&[NotifyState::Ready, NotifyState::Status("serving")]);
        if let Some(parent) = self.parent.take() {
            parent.report_serving(&self.warnings);
        }
    }

    fn unmount(&mut self, worker: &Worker, error: Option<String>) {
        if matches!(self.stopping, Some(StopReason::Unmount(_))) {
            return;
        }
        notify(&[NotifyState::Stopping, NotifyState::Status("closing the store")]);
        if let Err(error) = self.mounted.mount.unmount(true) {
            log::warn!("cannot unmount: {error:#}");
        }
        self.stop_worker(worker, StopReason::Unmount(error));
    }

    /// The old worker goes on serving until the installed binary has shown that it could take over.
    fn restart(&mut self, worker: &Worker) {
        if self.stopping.is_some() || self.is_trying_installed {
            return;
        }
        match self.probe() {
            Ok(()) => {
                self.plan.supervision.restart_error = None;
                self.stop_worker(worker, StopReason::Restart);
            }
            Err(error) => {
                log::error!("not restarting: {error:#}");
                self.plan.supervision.restart_error = Some(format!("{error:#}"));
                self.plan.supervision.restarts += 1;
                protocol::send(&worker.socket, &Order::Update(self.plan.supervision.clone()));
            }
        }
    }

    fn stop_worker(&mut self, worker: &Worker, reason: StopReason) {
        let for_good = matches!(reason, StopReason::Unmount(_));
        protocol::send(&worker.socket, &Order::Stop { for_good });
        self.stopping = Some(reason);
    }

    fn probe(&self) -> Result<()> {
        let mut probe = Worker::spawn(&self.installed_binary, &Order::Probe(self.plan.clone()))?;
        probe.socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
        let answer = protocol::receive(probe.socket.try_clone()?).next();
        let _ = probe.child.kill();
        probe.reap()?;
        let binary = text::path(&self.installed_binary);
        match answer {
            Some(News::Ready) => Ok(()),
            Some(News::Fatal(why)) => bail!("{binary} cannot take over: {why}"),
            _ => bail!("{binary} does not start as a bookiefs worker"),
        }
    }

    fn classify_exit(&mut self, worker: Worker, status: ExitStatus) -> Exit {
        let end_mount = |error: Option<String>| match error {
            Some(error) => Exit::MountEnded(Err(anyhow!(error))),
            None => Exit::MountEnded(Ok(())),
        };
        let killed_for = worker.killed_for.as_ref().map(|why| format!("the worker was killed: {why}"));
        let cause = killed_for.clone().or(worker.error.clone());
        let cause = cause.unwrap_or_else(|| format!("the worker ended with {status}"));
        match self.stopping.take() {
            Some(StopReason::Restart) => Exit::Restarting(killed_for.unwrap_or("it was restarted".into())),
            Some(StopReason::Unmount(Some(why))) => Exit::MountEnded(Err(StoppedWhenFull(why).into())),
            _ if worker.has_closed => end_mount(worker.error),
            Some(StopReason::Unmount(None)) => end_mount(Some(cause)),
            None => {
                // A worker that served until someone killed it is no sign that the next will fail.
                let was_killed = status.signal() == Some(SIGKILL);
                let was_healthy = worker.is_ready && (was_killed || worker.started.elapsed() > STABLE_AFTER);
                let asks_to_try_again = status.code() == Some(protocol::TRY_AGAIN);
                Exit::Died(Death { cause, is_crash: !was_healthy && !asks_to_try_again })
            }
        }
    }

    /// Fails if no further worker is to be started.
    fn record_death(&mut self, Death { cause, is_crash }: Death) -> Result<()> {
        // A mount that has been unmounted in an outage gives up, as it does with a worker that serves.
        let is_given_up = self.plan.outage.is_some() && crate::fuse::session::has_ended(&self.mounted.device);
        if !self.has_served || is_given_up {
            bail!(cause);
        }
        if self.is_trying_installed {
            self.is_trying_installed = false;
            self.plan.supervision.restarts += 1;
            self.plan.supervision.restart_error =
                Some(format!("{} did not start: {cause}", text::path(&self.installed_binary)));
        }
        self.crashes_in_a_row = if is_crash { self.crashes_in_a_row + 1 } else { 0 };
        if self.crashes_in_a_row >= MAX_CRASHES {
            bail!("{MAX_CRASHES} workers in a row have died, the last because: {cause}");
        }
        log::error!("replacing the worker: {cause}");
        self.plan.supervision.worker_deaths += 1;
        self.plan.predecessor = Some(cause);
        std::thread::sleep(BACKOFF_STEP * self.crashes_in_a_row.saturating_sub(1));
        Ok(())
    }
}
