//! What `/proc` says about other processes.
//!
//! A process may be gone, or hidden from this one. Each function then answers as if it had found nothing.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use procfs::FromRead;
use procfs::process::{FDTarget, MMapPath, ProcState, Process, Status, Syscall, Task};

use crate::text;

/// The name of the program that `pid` runs, escaped, or `unknown`.
pub fn program_name(pid: u32) -> String {
    ProgramNames::default().of(pid)
}

/// Gives [`program_name`]s, with one system call each while the same process keeps calling.
#[derive(Default)]
pub struct ProgramNames {
    /// The name is read anew each time, since the process may have run another program since.
    last: Option<(u32, fs::File)>,
}

impl ProgramNames {
    pub fn of(&mut self, pid: u32) -> String {
        if let Some(name) = self.read_again(pid) {
            return name;
        }
        // `stat` has the name too, but reading it waits for an `execve`, which may be waiting for this mount.
        self.last = fs::File::open(format!("/proc/{pid}/comm")).ok().map(|file| (pid, file));
        self.read_again(pid).unwrap_or_else(|| "unknown".into())
    }

    fn read_again(&self, pid: u32) -> Option<String> {
        let (_, file) = self.last.as_ref().filter(|(last, _)| *last == pid)?;
        let mut name = [0; 64];
        let len = file.read_at(&mut name, 0).ok()?;
        Some(text::escape(name[..len].trim_ascii_end()))
    }
}

/// As `name (pid N)`.
pub fn describe(pid: u32) -> String {
    format!("{} (pid {pid})", program_name(pid))
}

pub fn all() -> Vec<u32> {
    let processes = procfs::process::all_processes().into_iter().flatten();
    processes.flatten().map(|process| process.pid() as u32).collect()
}

/// The process that `thread` belongs to, or else that number again.
pub fn process_of(thread: u32) -> u32 {
    status(thread).map_or(thread, |status| status.tgid as u32)
}

/// Whether `gid` is one of the supplementary groups of `pid`.
pub fn is_in_group(pid: u32, gid: u32) -> bool {
    status(pid).is_some_and(|status| status.groups.contains(&gid))
}

fn status(pid: u32) -> Option<Status> {
    let bytes = fs::read(format!("/proc/{pid}/status")).ok()?;
    // procfs wants UTF-8, but the kernel cuts a program's name at 15 bytes, even within a character.
    Status::from_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()
}

/// The first argument that `pid` was started with, after the program's name.
pub fn first_argument(pid: u32) -> Option<String> {
    Process::new(pid as i32).ok()?.cmdline().ok()?.into_iter().nth(1)
}

/// Whether the supervisor holds the executable of this process open.
///
/// A supervisor holds open the one binary that it starts when a worker dies. It takes a new binary
/// for that only after a worker of it has reported ready. So until this is true, an older bookiefs
/// may yet have to open the store.
pub fn holds_own_executable(supervisor_pid: u32) -> bool {
    let Ok(own) = fs::metadata("/proc/self/exe") else { return false };
    let Ok(descriptors) = fs::read_dir(format!("/proc/{supervisor_pid}/fd")) else { return false };
    // Inodes are compared, since an upgrade gives the new binary the path of the old.
    descriptors
        .flatten()
        .filter_map(|descriptor| fs::metadata(descriptor.path()).ok())
        .any(|held| held.dev() == own.dev() && held.ino() == own.ino())
}

/// The file in memory that `pid` has made under this name.
pub fn open_memory_file(pid: u32, name: &str) -> Option<fs::File> {
    let wanted = format!("/memfd:{name} (deleted)");
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).ok()?;
    let mut links = descriptors.flatten().map(|descriptor| descriptor.path());
    let link = links.find(|link| fs::read_link(link).is_ok_and(|target| target == Path::new(&wanted)))?;
    fs::File::open(link).ok()
}

/// The effective user of `pid`.
pub fn user_of(pid: u32) -> Option<u32> {
    status(pid).map(|status| status.euid)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ThreadState {
    Running,
    WaitingForDisk,
    Stopped,
    /// It waits for anything else: a lock, a timer, a socket.
    Asleep,
}

/// A wait for a block device or for NFS has a state of its own. One for FUSE or for a lease shows only by the call.
const FILE_CALLS: [libc::c_long; 14] = [
    libc::SYS_pread64,
    libc::SYS_pwrite64,
    libc::SYS_pwritev,
    libc::SYS_fsync,
    libc::SYS_fdatasync,
    libc::SYS_syncfs,
    libc::SYS_fallocate,
    libc::SYS_ftruncate,
    libc::SYS_openat,
    libc::SYS_renameat,
    libc::SYS_unlinkat,
    libc::SYS_getdents64,
    libc::SYS_statx,
    libc::SYS_statfs,
];

/// What each thread of `pid` is doing at this instant, but for the one named `except`.
pub fn thread_states(pid: u32, except: &str) -> Vec<ThreadState> {
    let Ok(threads) = Process::new(pid as i32).and_then(|process| process.tasks()) else { return Vec::new() };
    let is_in_file_call = |thread: &Task| match thread.syscall() {
        Ok(Syscall::Blocked { syscall_number, .. }) => FILE_CALLS.contains(&(syscall_number as libc::c_long)),
        _ => false,
    };
    let mut states = Vec::new();
    for thread in threads.flatten() {
        let Some(stat) = thread.stat().ok().filter(|stat| stat.comm != except) else { continue };
        states.push(match stat.state() {
            Ok(ProcState::Running) => ThreadState::Running,
            Ok(ProcState::Stopped | ProcState::Tracing) => ThreadState::Stopped,
            Ok(ProcState::Waiting) => ThreadState::WaitingForDisk,
            _ if is_in_file_call(&thread) => ThreadState::WaitingForDisk,
            _ => ThreadState::Asleep,
        });
    }
    states
}

/// The processes that have a file, a mapping or their directory at or below `dir`.
pub fn users_of(dir: &Path) -> Vec<u32> {
    let Ok(processes) = procfs::process::all_processes() else { return Vec::new() };
    let uses_dir = |process: &Process| paths_in_use(process).iter().any(|path| path.starts_with(dir));
    processes.flatten().filter(uses_dir).map(|process| process.pid() as u32).collect()
}

fn paths_in_use(process: &Process) -> Vec<PathBuf> {
    let mut paths: Vec<_> = [process.cwd(), process.root(), process.exe()].into_iter().flatten().collect();
    if let Ok(descriptors) = process.fd() {
        for descriptor in descriptors.flatten() {
            if let FDTarget::Path(path) = descriptor.target {
                paths.push(path);
            }
        }
    }
    if let Ok(mappings) = process.maps() {
        for mapping in mappings {
            if let MMapPath::Path(path) = mapping.pathname {
                paths.push(path);
            }
        }
    }
    paths
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::{Read, Write};
    use std::process::{Child, Command, Stdio};

    use super::*;

    /// A `cat` that lasts until it is dropped, and has `held` as its stderr.
    struct Cat(Child);

    impl Cat {
        fn start(mut command: Command, held: File) -> Cat {
            let mut child =
                command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(held).spawn().unwrap();
            // Its echo shows that the `exec` is complete.
            child.stdin.as_mut().unwrap().write_all(b"x").unwrap();
            child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
            Cat(child)
        }

        fn holding(path: &Path) -> Cat {
            Cat::start(Command::new("cat"), File::open(path).unwrap())
        }

        fn pid(&self) -> u32 {
            self.0.id()
        }
    }

    impl Drop for Cat {
        fn drop(&mut self) {
            self.0.wait().unwrap();
        }
    }

    /// No process has this id: it is above the kernel's highest.
    const GONE: u32 = 1 << 23;

    #[test]
    fn only_the_very_file_counts_as_this_executable() {
        let own = std::env::current_exe().unwrap();
        let dir = tempfile::tempdir().unwrap();
        let copy = dir.path().join(own.file_name().unwrap());
        fs::copy(&own, &copy).unwrap();
        assert!(holds_own_executable(Cat::holding(&own).pid()));
        assert!(!holds_own_executable(Cat::holding(&copy).pid()));
        assert!(!holds_own_executable(std::process::id()), "running a binary is not holding it open");
        assert!(!holds_own_executable(GONE));
    }

    #[test]
    fn a_directory_is_in_use_by_who_has_a_file_or_works_in_it() {
        let dir = tempfile::tempdir().unwrap();
        let [used, similar] = ["a b", "a bc"].map(|name| dir.path().canonicalize().unwrap().join(name));
        for dir in [&used, &similar] {
            fs::create_dir(dir).unwrap();
            fs::write(dir.join("file"), "").unwrap();
        }
        let reader = Cat::holding(&used.join("file"));
        let bystander = Cat::holding(&similar.join("file"));
        let mut command = Command::new("cat");
        command.arg("-").current_dir(&used);
        let resident = Cat::start(command, File::open("/dev/null").unwrap());

        let users = users_of(&used);
        assert!(users.contains(&reader.pid()) && users.contains(&resident.pid()), "{users:?}");
        assert!(!users.contains(&bystander.pid()));
        assert_eq!(first_argument(resident.pid()).as_deref(), Some("-"));
    }

    #[test]
    fn a_name_that_is_not_utf8_hides_neither_itself_nor_the_groups() {
        if !nix::unistd::geteuid().is_root() {
            assert!(std::env::var_os("CI").is_none(), "this test needs root");
            writeln!(std::io::stderr(), "SKIPPED a test of groups: it needs root").unwrap();
            return;
        }
        let script = r"printf 'a b\303' > /proc/$$/comm; cat; exit";
        let mut command = Command::new("setpriv");
        command.args(["--groups", "50,60", "sh", "-c", script]);
        let shell = Cat::start(command, File::open("/dev/null").unwrap());
        assert_eq!(program_name(shell.pid()), r"a\x20b\xc3");
        assert_eq!([5, 50, 60].map(|gid| is_in_group(shell.pid(), gid)), [false, true, true]);
        assert_eq!(program_name(GONE), "unknown");
        assert!(!is_in_group(GONE, 0));
    }
}
