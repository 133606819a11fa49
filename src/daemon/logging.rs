//! Where the log goes: to stderr in the foreground, and otherwise to a bounded file or to syslog.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use env_logger::{Builder, Env, Target};

use crate::config::{LogTo, Settings};

/// At this size the file becomes `NAME.old`. The two must fit in the slack of a 64 MiB disk.
const FILE_LIMIT: u64 = 96 << 10;

/// Opened for each line: two processes share it, and lines are few.
struct BoundedFile(PathBuf);

impl Write for BoundedFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if fs::symlink_metadata(&self.0).is_ok_and(|file| file.is_file() && file.len() >= FILE_LIMIT) {
            fs::rename(&self.0, self.0.with_added_extension("old"))?;
        }
        File::options().append(true).create(true).mode(0o600).open(&self.0)?.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Syslog;

impl Write for Syslog {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // Never waits: syslog may itself be waiting for this mount.
        let socket = UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        socket.send_to(line, "/dev/log")
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `RUST_LOG` overrides the levels.
pub fn init(store: &Path, settings: &Settings, foreground: bool) {
    let mut builder = Builder::from_env(Env::default().default_filter_or("bookiefs=info,fuser=off,sled=off"));
    let target = match &settings.log_to {
        LogTo::Auto if foreground => LogTo::Auto,
        LogTo::Auto if settings.read_only => LogTo::Syslog,
        LogTo::Auto => LogTo::File(store.join("bookiefs.log")),
        chosen => chosen.clone(),
    };
    let to_syslog = target == LogTo::Syslog;
    builder.format(move |out, record| {
        let (pid, message) = (std::process::id(), record.args().to_string().replace(char::is_control, " "));
        if to_syslog {
            let severity =
                [libc::LOG_ERR, libc::LOG_WARNING, libc::LOG_INFO].get(record.level() as usize - 1);
            write!(
                out,
                "<{}>bookiefs[{pid}]: {message}",
                libc::LOG_DAEMON | severity.unwrap_or(&libc::LOG_DEBUG)
            )
        } else {
            writeln!(out, "{} {} [{pid}] {message}", out.timestamp_millis(), record.level())
        }
    });
    builder.target(match target {
        LogTo::Auto => Target::Stderr,
        LogTo::Syslog => Target::Pipe(Box::new(Syslog)),
        LogTo::File(path) => Target::Pipe(Box::new(BoundedFile(path))),
    });
    // It fails only if there is a logger already.
    let _ = builder.try_init();
}
