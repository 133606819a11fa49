//! The filesystems under test, each mounted for as long as its value lives.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use crate::MIB;

/// The bookiefs under test: `BOOKIEFS_BENCH_BINARY`, or else the one that was built with the benchmark.
pub fn binary() -> PathBuf {
    std::env::var_os("BOOKIEFS_BENCH_BINARY").unwrap_or(env!("CARGO_BIN_EXE_bookiefs").into()).into()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Bookiefs,
    /// The filesystem that the benchmark's directory is on.
    Native,
    Bindfs,
    FloorSleeping,
    FloorSpinning,
}

pub struct Peer {
    kind: Kind,
    pub dir: PathBuf,
    pub store: PathBuf,
    floor: Option<Child>,
}

#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn drop_caches() {
    nix::unistd::sync();
    fs::write("/proc/sys/vm/drop_caches", "1").unwrap();
}

impl Peer {
    pub fn new(kind: Kind, base: &Path) -> Peer {
        Peer::with_options(kind, base, "")
    }

    pub fn with_options(kind: Kind, base: &Path, options: &str) -> Peer {
        let own = tempfile::tempdir_in(base).unwrap().keep();
        let mut peer = Peer { kind, dir: own.join("m"), store: own.join("store"), floor: None };
        fs::create_dir(&peer.dir).unwrap();
        fs::create_dir(&peer.store).unwrap();
        match kind {
            Kind::Native => {}
            Kind::Bookiefs => peer.mount(options),
            Kind::Bindfs => {
                run(Command::new("bindfs").args([&peer.store, &peer.dir]));
            }
            Kind::FloorSleeping | Kind::FloorSpinning => {
                let mode = if kind == Kind::FloorSpinning { "spinning" } else { "sleeping" };
                peer.floor = Some(
                    Command::new(std::env::current_exe().unwrap())
                        .arg("--floor")
                        .arg(&peer.dir)
                        .arg(mode)
                        .spawn()
                        .unwrap(),
                );
                // The floor cannot list a directory, which is how to tell that it is there.
                while fs::read_dir(&peer.dir).is_ok_and(|mut listing| listing.all(|entry| entry.is_ok())) {}
            }
        }
        peer
    }

    pub fn mount(&self, options: &str) {
        run(Command::new(binary()).arg("mount").args([&self.store, &self.dir]).args(["-o", options]));
    }

    /// Runs a subcommand on the mount point.
    pub fn bookiefs(&self, command: &str) -> String {
        run(Command::new(binary()).arg(command).arg(&self.dir))
    }

    /// Returns how long mounting took.
    pub fn remount_cold(&self) -> f64 {
        self.bookiefs("unmount");
        drop_caches();
        crate::seconds(|| self.mount(""))
    }

    pub fn control(&self, command: &str) {
        fs::write(self.dir.join(".bookie/control"), command).unwrap();
    }

    pub fn status(&self) -> serde_json::Value {
        serde_json::from_slice(&fs::read(self.dir.join(".bookie/status.json")).unwrap()).unwrap()
    }

    pub fn pids(&self) -> [i32; 2] {
        let status = self.status();
        ["supervisor_pid", "worker_pid"].map(|key| status[key].as_i64().unwrap() as i32)
    }

    /// A number from a file in `/proc/PID`, added up over the supervisor and the worker.
    pub fn proc_sum(&self, file: &str, key: &str) -> f64 {
        let value = |pid| {
            let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
            text.lines()
                .find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse::<f64>().ok())
                .unwrap()
        };
        self.pids().map(value).iter().sum()
    }

    /// In MiB: `VmRSS` for now, or `VmHWM` for the peak.
    pub fn memory(&self, key: &str) -> f64 {
        self.proc_sum("status", &format!("{key}:")) * 1024.0 / MIB as f64
    }

    /// The share of one core that the daemon takes during `work`.
    pub fn cpu_during(&self, work: impl FnOnce()) -> f64 {
        let clocks = self
            .pids()
            .map(|pid| nix::time::ClockId::pid_cpu_clock_id(nix::unistd::Pid::from_raw(pid)).unwrap());
        let used = || {
            clocks
                .iter()
                .map(|clock| std::time::Duration::from(clock.now().unwrap()).as_secs_f64())
                .sum::<f64>()
        };
        let before = used();
        let elapsed = crate::seconds(work);
        (used() - before) / elapsed
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        match self.kind {
            Kind::Native => {}
            Kind::Bookiefs => {
                let _ = Command::new(binary()).arg("unmount").arg(&self.dir).status();
            }
            Kind::Bindfs | Kind::FloorSleeping | Kind::FloorSpinning => {
                let _ = nix::mount::umount2(&self.dir, nix::mount::MntFlags::MNT_DETACH);
            }
        }
        if let Some(floor) = &mut self.floor {
            let _ = floor.wait();
        }
        let _ = fs::remove_dir_all(self.dir.parent().unwrap());
        // The next peer must not pay for this one's dirty pages and discards.
        nix::unistd::sync();
    }
}
