//! Keeps the FUSE connection open, and a worker on it. It never touches the mount or the store.

use std::fs::File;
use std::ops::ControlFlow::{self, Break, Continue};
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

use super::detach::Ready;
use super::preflight::Mounted;
use super::protocol::{self, News, Order, Plan};
use crate::bookie::spawn;
use crate::config::Sources;
use crate::fs::Table;
use crate::report::Supervision;
use crate::text;

/// So many workers in a row may die young before the supervisor gives up.
const MAX_STRIKES: u32 = 8;
const YOUNG: Duration = Duration::from_secs(10);
/// How long a probe may take, and a worker whose socket has closed may take to be gone.
const BRIEF: Duration = Duration::from_secs(10);
/// How long a worker may take to close the store before it is killed.
const CLOSING: Duration = Duration::from_secs(120);

enum Event {
    Signal(i32),
    News(News),
    WorkerGone,
}

/// Why the present worker was told to stop.
enum Stopping {
    ForGood(Option<String>),
    ForRestart,
}

struct Worker {
    child: Child,
    socket: UnixStream,
    started: Instant,
    ready: bool,
    /// Its last words, and whether they were that the store is closed.
    last_words: Option<String>,
    closed: bool,
}

struct Supervisor {
    mounted: Mounted,
    plan: Plan,
    /// Where `restart` looks for a new binary.
    installed: PathBuf,
    /// The binary that last served. Held open, as an upgrade replaces the file.
    proven: File,
    events: (Sender<Event>, Receiver<Event>),
    stopping: Option<(Stopping, Instant)>,
    /// The present worker is of the installed binary, and has yet to show that it serves.
    on_trial: bool,
    ready: Option<Ready>,
    has_served: bool,
    strikes: u32,
}

pub fn supervise(mounted: Mounted, sources: Sources, ready: Option<Ready>) -> Result<()> {
    super::logging::init(&mounted.mount.store, &sources.settings()?, ready.is_none())
        .inspect_err(|_| mounted.undo())?;
    // A daemon must not keep the directory that it was started in from being unmounted.
    std::env::set_current_dir("/")?;
    let table = Table::create()?;
    for inherited in [mounted.device.as_fd(), mounted.lock.as_fd(), table.as_fd()] {
        fcntl(inherited, FcntlArg::F_SETFD(FdFlag::empty()))?;
    }
    let plan = Plan {
        version: protocol::VERSION,
        mount: mounted.mount.clone(),
        sources,
        foreground: ready.is_none(),
        device: mounted.device.as_raw_fd(),
        table: table.as_raw_fd(),
        handshake: None,
        failure: None,
        supervision: Supervision { supervisor_pid: Some(std::process::id()), ..Supervision::default() },
        predecessor: None,
    };
    let (installed, proven) = (std::env::current_exe()?, File::open("/proc/self/exe")?);
    let mut supervisor = Supervisor {
        mounted,
        plan,
        installed,
        proven,
        events: channel(),
        stopping: None,
        on_trial: false,
        ready,
        has_served: false,
        strikes: 0,
    };

    let outcome = supervisor.run();
    notify(&[NotifyState::Stopping]);
    if !supervisor.has_served {
        supervisor.mounted.undo();
    } else if let Err(error) = &outcome {
        log::error!("unmounting {}: {error:#}", text::path(&supervisor.plan.mount.mountpoint));
        let _ = supervisor.mounted.mount.unmount(true);
    }
    crate::logging::flush();
    // Whoever waits for the outcome may mount again at once, so the lock goes first.
    let ready = supervisor.ready.take();
    drop(supervisor);
    ready.into_iter().for_each(|ready| {
        ready.report(Err(outcome.as_ref().err().map_or_else(String::new, |error| format!("{error:#}"))))
    });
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
        // In a group of its own, so that Ctrl-C reaches only the supervisor.
        command
            .arg0("bookiefs")
            .arg("worker")
            .stdin(OwnedFd::from(theirs))
            .env_remove("NOTIFY_SOCKET")
            .process_group(0);
        let child = command.spawn().with_context(|| format!("cannot run {}", text::path(binary)))?;
        drop(command);
        socket.set_write_timeout(Some(BRIEF))?;
        protocol::send(&socket, order);
        Ok(Worker { child, socket, started: Instant::now(), ready: false, last_words: None, closed: false })
    }

    /// A process that is stuck in a dead disk may never go, so the wait is bounded.
    fn reap(&mut self) -> Result<ExitStatus> {
        let deadline = Instant::now() + BRIEF;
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
        let events = self.events.0.clone();
        spawn("signals", move || signals.forever().for_each(|signal| _ = events.send(Event::Signal(signal))));
        loop {
            let death = match self.start_worker() {
                Ok(mut worker) => {
                    self.attend(&mut worker);
                    let status = worker.reap()?;
                    match self.after_exit(worker, status) {
                        Break(outcome) => return outcome,
                        Continue(death) => death,
                    }
                }
                Err(error) => Some((format!("{error:#}"), true)),
            };
            if let Some((why, counts)) = death {
                self.after_death(why, counts)?;
            }
            if self.plan.handshake.is_some_and(|handshake| handshake.can_resend()) {
                // It fails only once the mount is gone, which the next worker will find too.
                let _ = crate::fuse::session::resend(&self.mounted.device);
            }
        }
    }

    fn start_worker(&mut self) -> Result<Worker> {
        notify(&[NotifyState::Status("replaying the journal")]);
        let proven = PathBuf::from(format!("/proc/self/fd/{}", self.proven.as_raw_fd()));
        let mut plan = self.plan.clone();
        plan.supervision.restarts += u64::from(self.on_trial);
        let worker =
            Worker::spawn(if self.on_trial { &self.installed } else { &proven }, &Order::Serve(plan))?;
        let (socket, events) = (worker.socket.try_clone()?, self.events.0.clone());
        spawn("listener", move || {
            let all = protocol::receive(socket).map(Event::News).chain([Event::WorkerGone]);
            all.for_each(|event| _ = events.send(event));
        });
        Ok(worker)
    }

    /// Handles events until the worker is gone.
    fn attend(&mut self, worker: &mut Worker) {
        loop {
            let deadline = match &self.stopping {
                Some((_, since)) => Some(*since + CLOSING),
                None => self.on_trial.then(|| worker.started + CLOSING),
            };
            let event = match deadline {
                None => self.events.1.recv().ok(),
                Some(deadline) => {
                    self.events.1.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()
                }
            };
            match event {
                None => {
                    worker.last_words = Some(format!("it did not respond within {} s", CLOSING.as_secs()));
                    let _ = worker.child.kill();
                    // The listener must not report this worker's end to the next one's watch.
                    let _ = worker.socket.shutdown(std::net::Shutdown::Both);
                    return self
                        .events
                        .1
                        .iter()
                        .take_while(|event| !matches!(event, Event::WorkerGone))
                        .for_each(drop);
                }
                Some(Event::WorkerGone) => return,
                Some(Event::Signal(SIGHUP)) => _ = protocol::send(&worker.socket, &Order::Reload),
                Some(Event::Signal(SIGUSR2)) => self.restart(worker),
                Some(Event::Signal(_)) => self.stop(worker, None),
                Some(Event::News(news)) => self.hear(worker, news),
            }
        }
    }

    fn hear(&mut self, worker: &mut Worker, news: News) {
        match news {
            News::Handshake(handshake) => _ = self.plan.handshake.get_or_insert(handshake),
            News::Sources(sources) => self.plan.sources = sources,
            News::Failure(failure) => self.plan.failure = Some(failure),
            News::Unmount(error) => self.stop(worker, error),
            News::Fatal(why) => worker.last_words = Some(why),
            News::Closed(error) => (worker.closed, worker.last_words) = (true, error),
            News::Ready => {
                (worker.ready, self.has_served) = (true, true);
                if std::mem::take(&mut self.on_trial) {
                    self.plan.supervision.restarts += 1;
                    File::open(format!("/proc/{}/exe", worker.child.id()))
                        .into_iter()
                        .for_each(|exe| self.proven = exe);
                }
                notify(&[NotifyState::Ready, NotifyState::Status("serving")]);
                self.ready.take().into_iter().for_each(|ready| ready.report(Ok(())));
            }
        }
    }

    fn stop(&mut self, worker: &Worker, error: Option<String>) {
        if !matches!(self.stopping, Some((Stopping::ForGood(_), _))) {
            notify(&[NotifyState::Stopping, NotifyState::Status("closing the store")]);
            if let Err(error) = self.mounted.mount.unmount(true) {
                log::warn!("cannot unmount: {error:#}");
            }
            protocol::send(&worker.socket, &Order::Stop { for_good: true });
            self.stopping = Some((Stopping::ForGood(error), Instant::now()));
        }
    }

    /// The old worker goes on serving until the installed binary has shown that it could take over.
    fn restart(&mut self, worker: &Worker) {
        if self.stopping.is_some() || self.on_trial {
            return;
        }
        self.plan.supervision.restart_error = self.probe().err().map(|error| format!("{error:#}"));
        if let Some(error) = &self.plan.supervision.restart_error {
            log::error!("not restarting: {error}");
            self.plan.supervision.restarts += 1;
            protocol::send(&worker.socket, &Order::Update(self.plan.supervision.clone()));
        } else {
            protocol::send(&worker.socket, &Order::Stop { for_good: false });
            self.stopping = Some((Stopping::ForRestart, Instant::now()));
        }
    }

    fn probe(&self) -> Result<()> {
        let mut probe = Worker::spawn(&self.installed, &Order::Probe(self.plan.clone()))?;
        probe.socket.set_read_timeout(Some(BRIEF))?;
        let answer = protocol::receive(probe.socket.try_clone()?).next();
        let _ = probe.child.kill();
        probe.reap()?;
        match answer {
            Some(News::Ready) => Ok(()),
            Some(News::Fatal(why)) => Err(anyhow!("{} cannot take over: {why}", text::path(&self.installed))),
            _ => Err(anyhow!("{} does not start as a bookiefs worker", text::path(&self.installed))),
        }
    }

    /// Whether the mount is over, and if not, why the worker died and whether that counts against it.
    fn after_exit(
        &mut self,
        worker: Worker,
        status: ExitStatus,
    ) -> ControlFlow<Result<()>, Option<(String, bool)>> {
        let finish = |error: Option<String>| Break(error.map_or(Ok(()), |error| Err(anyhow!(error))));
        let why = worker.last_words.clone().unwrap_or_else(|| format!("the worker ended with {status}"));
        match self.stopping.take() {
            Some((Stopping::ForGood(error), _)) => {
                finish(error.or((!worker.closed).then_some(why)).or(worker.last_words))
            }
            Some((Stopping::ForRestart, _)) => {
                (self.on_trial, self.plan.predecessor) = (true, Some("it was restarted".into()));
                Continue(None)
            }
            None if worker.closed => finish(worker.last_words),
            // A worker that served until someone killed it is no sign that the next will fail.
            None => {
                let blameless =
                    worker.ready && (status.signal() == Some(SIGKILL) || worker.started.elapsed() > YOUNG);
                Continue(Some((why, !blameless && status.code() != Some(protocol::TRY_AGAIN))))
            }
        }
    }

    fn after_death(&mut self, why: String, counts: bool) -> Result<()> {
        if !self.has_served {
            bail!(why);
        }
        if std::mem::take(&mut self.on_trial) {
            self.plan.supervision.restarts += 1;
            self.plan.supervision.restart_error =
                Some(format!("{} did not start: {why}", text::path(&self.installed)));
        }
        self.strikes = if counts { self.strikes + 1 } else { 0 };
        if self.strikes >= MAX_STRIKES {
            bail!("{MAX_STRIKES} workers in a row have died, the last because: {why}");
        }
        log::error!("replacing the worker: {why}");
        self.plan.supervision.worker_deaths += 1;
        self.plan.predecessor = Some(why);
        std::thread::sleep(Duration::from_millis(50) * self.strikes.saturating_sub(1));
        Ok(())
    }
}
