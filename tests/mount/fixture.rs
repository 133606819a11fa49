//! A scratch directory with a store and a mount, which is cleaned up even when a test fails or hangs.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

pub const MIB: u64 = 1 << 20;
pub const BINARY: &str = env!("CARGO_BIN_EXE_bookiefs");
/// Runs the rest of a command as a user with no privileges.
pub const NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

/// Whether the long versions of the tests are wanted.
pub fn soak() -> bool {
    std::env::var_os("BOOKIEFS_SOAK").is_some()
}

/// `quick`, or under `BOOKIEFS_SOAK` `long`.
pub fn rounds(quick: u64, long: u64) -> u64 {
    if soak() { long } else { quick }
}

/// Whether the test can run. `needs` are programs, or `root`. If it cannot, that is said, and in CI it fails.
pub fn can_run(needs: &[&str]) -> bool {
    let has = |need: &&str| match *need {
        "root" => nix::unistd::geteuid().is_root(),
        "/dev/fuse" => File::options().read(true).write(true).open(need).is_ok(),
        program => shell(&format!("command -v {program}")).output().is_ok_and(|found| found.status.success()),
    };
    let missing: Vec<_> = ["/dev/fuse"].iter().chain(needs).filter(|need| !has(need)).collect();
    if !missing.is_empty() {
        assert!(std::env::var_os("CI").is_none(), "this test needs {missing:?}");
        // Past the harness's capture, so that it is seen.
        let _ = writeln!(
            io::stderr(),
            "SKIPPED {}: it needs {missing:?}",
            std::thread::current().name().unwrap_or("a test")
        );
    }
    missing.is_empty()
}

/// A [`Scratch`], or a return from a test that cannot run. The module that the test is in says where its store is.
macro_rules! scratch {
    ($($need:expr),*) => {
        match crate::fixture::can_run(&[$($need),*]).then(super::new_scratch).flatten() {
            Some(scratch) => scratch,
            None => return,
        }
    };
}
pub(crate) use scratch;

pub fn shell(script: &str) -> Command {
    let mut command = Command::new("bash");
    let bin = Path::new(BINARY).parent().unwrap().display();
    command.args(["-euo", "pipefail", "-c", script]).env("LC_ALL", "C").stdin(Stdio::null());
    command.env("PATH", format!("{bin}:{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap()));
    command
}

/// Shell commands run in `dir`, where the store is `store` and the mount point `m`.
pub struct Scratch {
    pub dir: PathBuf,
    children: RefCell<Vec<Child>>,
    /// For a store on a volume: what lets go of that and of the cluster, after the daemons are gone.
    pub volume: Option<Box<dyn std::any::Any>>,
    /// For shell commands.
    pub variables: Vec<(&'static str, String)>,
    _watchdog: mpsc::Sender<()>,
    _temp: tempfile::TempDir,
}

impl Scratch {
    pub fn new() -> Scratch {
        let temp = tempfile::Builder::new().prefix("bookiefs-").tempdir().unwrap();
        let dir = temp.path().canonicalize().unwrap();
        let (watchdog, dropped) = mpsc::channel();
        let watched = dir.clone();
        std::thread::spawn(move || {
            if dropped.recv_timeout(Duration::from_secs(rounds(240, 7200)))
                == Err(mpsc::RecvTimeoutError::Timeout)
            {
                kill_daemons(&watched);
            }
        });
        let (children, volume, variables) = Default::default();
        let scratch = Scratch { dir, children, volume, variables, _watchdog: watchdog, _temp: temp };
        // A disk of its own keeps the host's usage from tripping a threshold.
        if nix::unistd::geteuid().is_root() {
            scratch.sh(&format!("mount -t tmpfs -o size=6G tmpfs {}", scratch.dir.display()));
        }
        fs::set_permissions(&scratch.dir, fs::Permissions::from_mode(0o755)).unwrap();
        scratch
    }

    /// `local`, or a tenth of it on a volume, where each round takes longer. A soak runs them all there too.
    pub fn rounds(&self, local: u64) -> u64 {
        if self.volume.is_some() { rounds(local / 10, local) } else { local }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    /// `$D` in `script` is the directory.
    pub fn command(&self, script: &str) -> Command {
        let mut command = shell(script);
        command.current_dir(&self.dir).env("D", &self.dir).envs(self.variables.iter().cloned());
        command
    }

    pub fn run(&self, script: &str) -> Output {
        let limit = rounds(200, 3600);
        self.command(&format!("exec timeout -k 5 {limit} bash -euo pipefail -c \"$0\""))
            .arg(script)
            .output()
            .unwrap()
    }

    /// Runs a script that must succeed, and returns what it printed, less the last newline.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let output = self.run(script);
        let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        let last_words = &err[err.floor_char_boundary(err.len().saturating_sub(3000))..];
        assert!(output.status.success(), "{script}\n{}\n{out:.3000}\n{last_words}", output.status);
        out.trim_end_matches('\n').to_owned()
    }

    /// Runs a script that must fail and say `expected`. Returns all that it said on stderr.
    #[track_caller]
    pub fn fails(&self, script: &str, expected: &str) -> String {
        let output = self.run(script);
        let said = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(!output.status.success() && said.contains(expected), "{script}\n{}\n{said}", output.status);
        said
    }

    /// Starts a script that is killed, with its children, when the test ends.
    pub fn spawn(&self, script: &str) -> Pid {
        let child = self.command(script).process_group(0).spawn().unwrap();
        let pid = Pid::from_raw(child.id() as i32);
        self.children.borrow_mut().push(child);
        pid
    }

    /// Signals a spawned script if `signal` is given, and waits for its exit code.
    #[track_caller]
    pub fn finish(&self, pid: Pid, signal: Option<Signal>) -> Option<i32> {
        if let Some(signal) = signal {
            let _ = kill(pid, signal);
        }
        let position =
            self.children.borrow().iter().position(|child| child.id() == pid.as_raw() as u32).unwrap();
        wait_for("a process to end", || self.children.borrow_mut()[position].try_wait().unwrap().is_some());
        self.children.borrow_mut().remove(position).wait().unwrap().code()
    }

    /// Makes `name` a small disk of its own: `tmpfs`, `ext4` or `xfs`, with any flags for mkfs.
    pub fn disk(&self, name: &str, kind: &str, mebibytes: u64) {
        self.sh(&match kind {
            "tmpfs" => format!("mkdir -p {name}; mount -t tmpfs -o size={mebibytes}M tmpfs {name}"),
            _ => format!("mkdir -p {name}; truncate -s {mebibytes}M {name}.img; mkfs.{kind} -q {name}.img; mount -o loop {name}.img {name}"),
        });
    }

    #[track_caller]
    pub fn mount(&self, options: &str) {
        self.sh(&format!("bookiefs mount store m -o \"{options}\""));
    }

    #[track_caller]
    pub fn mount_with_config(&self, config: &str) {
        fs::write(self.path("config.toml"), config).unwrap();
        self.mount("config=config.toml");
    }

    #[track_caller]
    pub fn unmount(&self) {
        self.sh("bookiefs unmount m");
    }

    #[track_caller]
    pub fn report(&self, name: &str) -> String {
        let read = || fs::read_to_string(self.path("m/.bookie").join(name));
        read().or_else(|_| read()).unwrap()
    }

    #[track_caller]
    pub fn status(&self) -> serde_json::Value {
        serde_json::from_str(&self.report("status.json")).unwrap()
    }

    pub fn metric(&self, name: &str) -> f64 {
        let metrics = self.report("metrics");
        metrics
            .lines()
            .find_map(|line| line.strip_prefix("bookiefs_")?.strip_prefix(name)?.trim().parse().ok())
            .expect(name)
    }

    #[track_caller]
    pub fn control(&self, command: &str) {
        fs::write(self.path("m/.bookie/control"), command).unwrap();
    }

    #[track_caller]
    pub fn await_state(&self, state: &str) {
        wait_for(&format!("the state {state}"), || {
            fs::read_to_string(self.path("m/.bookie/state")).is_ok_and(|found| found.trim() == state)
        });
    }

    pub fn pid(&self, which: &str) -> Pid {
        Pid::from_raw(self.status()[format!("{which}_pid")].as_i64().unwrap() as i32)
    }

    /// Kills the worker, and waits for the next.
    pub fn kill_worker(&self) {
        let worker = self.pid("worker");
        kill(worker, Signal::SIGKILL).unwrap();
        wait_for("a new worker", || self.pid("worker") != worker);
    }

    /// Kills the supervisor and the worker, which leaves a dead mount.
    pub fn kill_daemon(&self) {
        let pids = [self.pid("supervisor"), self.pid("worker")];
        for pid in pids {
            kill(pid, Signal::SIGKILL).unwrap();
        }
        // The mount dies a moment before the store's locks are released.
        wait_for("the daemon to exit", || pids.into_iter().all(has_exited));
    }

    /// A thread of its own writes the daemon's log, so a line can come after the event that it tells of.
    #[track_caller]
    pub fn await_logged(&self, text: &str) {
        wait_for(&format!("{text:?} in the log"), || self.sh("cat store/bookiefs.log").contains(text));
    }

    pub fn is_mounted(&self) -> bool {
        mounts_below(&self.dir).contains(&self.path("m"))
    }

    pub fn appender(&self, name: &str, flags: i32) -> File {
        File::options().append(true).create(true).custom_flags(flags).open(self.path(name)).unwrap()
    }

    /// What `df` shows: used, and available.
    pub fn df(&self, name: &str) -> (u64, u64) {
        let stats = nix::sys::statvfs::statvfs(&self.path(name)).unwrap();
        (
            (stats.blocks() - stats.blocks_free()) * stats.fragment_size(),
            stats.blocks_available() * stats.fragment_size(),
        )
    }

    pub fn usage(&self, name: &str) -> f64 {
        let (used, available) = self.df(name);
        used as f64 / (used + available) as f64
    }

    /// Sizes another program's file so that the disk `name` is at `usage`.
    pub fn fill_to(&self, name: &str, usage: f64) {
        let filler = File::options().create(true).append(true).open(self.path(name).join("filler")).unwrap();
        let (used, available) = self.df(name);
        let size = filler.metadata().unwrap().len() + ((used + available) as f64 * usage) as u64 - used;
        filler.set_len(size.min(filler.metadata().unwrap().len())).unwrap();
        nix::fcntl::posix_fallocate(&filler, 0, size as i64).unwrap();
    }

    pub fn take_last_byte(&self, name: &str) {
        self.sh(&format!("for size in 1M 4k 1; do dd if=/dev/zero of={name}/filler bs=$size oflag=append conv=notrunc || :; done; sync -f {name}"));
    }

    /// Fills the disk `name` until the store is read-only. The collection that this sets off can free some of it again.
    #[track_caller]
    pub fn exhaust(&self, name: &str) {
        wait_for("the state read-only", || {
            self.take_last_byte(name);
            self.report("state") == "read-only\n"
        });
    }

    /// The file's retired ledgers and then the file, end to end.
    pub fn whole_history(&self, name: &str) -> String {
        let script = format!("cat /dev/null $(ls -v m/.bookie/retired/{name}~* 2>/dev/null || :) m/{name}");
        self.sh(&script)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = self.run("tail -n 25 store*/bookiefs.log; timeout 2 cat m/.bookie/bookies").stdout;
            eprintln!("{:.20000}", String::from_utf8_lossy(&logs));
        }
        for child in self.children.get_mut() {
            let _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
        }
        kill_daemons(&self.dir);
        for child in self.children.get_mut() {
            let _ = child.wait();
        }
        for mount in mounts_below(&self.dir).iter().rev() {
            let _ = shell("umount -l \"$0\" || fusermount3 -uz \"$0\"").arg(mount).output();
        }
    }
}

/// Whether all the threads of a process have ended, whether or not it has been reaped.
fn has_exited(pid: Pid) -> bool {
    match fs::read_to_string(format!("/proc/{pid}/status")) {
        Ok(status) => status.contains("\nState:\tZ") && status.contains("\nThreads:\t1\n"),
        Err(_) => true,
    }
}

fn mounts_below(dir: &Path) -> Vec<PathBuf> {
    let table = String::from_utf8_lossy(&fs::read("/proc/self/mountinfo").unwrap()).into_owned();
    let points = table
        .lines()
        .filter_map(|line| line.split(' ').nth(4))
        .map(|point| PathBuf::from(point.replace("\\040", " ")));
    points.filter(|point| point.starts_with(dir)).collect()
}

/// Kills the daemons that this scratch's commands started: those with its `D` in their environment.
fn kill_daemons(dir: &Path) {
    let wanted = format!("D={}", dir.display());
    for process in fs::read_dir("/proc").unwrap().flatten() {
        let environment = fs::read(process.path().join("environ")).unwrap_or_default();
        if environment.split(|byte| *byte == 0).any(|variable| variable == wanted.as_bytes())
            && let Ok(pid) = process.file_name().to_string_lossy().parse()
        {
            let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
        }
    }
}

#[track_caller]
pub fn wait_for(what: &str, condition: impl FnMut() -> bool) {
    wait_up_to(Duration::from_secs(30), what, condition);
}

#[track_caller]
pub fn wait_up_to(limit: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < limit, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub fn errno<T>(outcome: io::Result<T>) -> Option<i32> {
    outcome.err().and_then(|error| error.raw_os_error())
}

pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Line `number` of `writer`. Its length varies, and its end shows that it is whole.
pub fn line(writer: usize, number: u64) -> String {
    format!("{writer} {number} {} end\n", "x".repeat((number * 37 % 200) as usize))
}

/// Checks that `text` has each writer's lines whole, once and in order. Returns how many each has.
#[track_caller]
pub fn count_lines<const WRITERS: usize>(text: &str) -> [u64; WRITERS] {
    let mut counts = [0; WRITERS];
    for found in text.split_inclusive('\n') {
        let writer: usize = found
            .split(' ')
            .next()
            .and_then(|word| word.parse().ok())
            .unwrap_or_else(|| panic!("torn: {found:?}"));
        assert_eq!(found, line(writer, counts[writer]), "a line is torn, lost or doubled");
        counts[writer] += 1;
    }
    counts
}

/// Set when it is dropped too, so that threads which watch it end when the test fails.
pub struct Stop<'a>(pub &'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Reads `path` as it grows, as `tail -f` does, until `stop`. Panics at a NUL. Returns the bytes read.
pub fn follow(path: &Path, stop: &AtomicBool) -> u64 {
    use std::io::Seek;
    let mut file = File::open(path).unwrap();
    let mut buffer = [0; 5000];
    let mut total = 0;
    loop {
        let stopping = stop.load(Ordering::Relaxed);
        let len = file.read(&mut buffer).unwrap();
        assert!(!buffer[..len].contains(&0), "a reader saw a NUL");
        total += len as u64;
        match len {
            0 if stopping => return total,
            0 if file.metadata().unwrap().len() < file.stream_position().unwrap() => file.rewind().unwrap(),
            _ => {}
        }
    }
}
