//! Where the log goes: to stderr in the foreground, and otherwise to a bounded file or to syslog.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use log::Level;
use nix::syslog::{Facility, LogFlags, Severity, openlog, syslog};

use crate::config::{LogTo, Settings};
use crate::logging::{self, Line};

/// At this size the file becomes `NAME.old`. The two must fit in the slack of a 64 MiB disk.
const FILE_LIMIT: u64 = 96 << 10;

pub fn init(store: &Path, settings: &Settings, foreground: bool) -> Result<()> {
    let started = match settings.log_to.clone() {
        LogTo::Auto if foreground => logging::start(write_to_stderr),
        LogTo::Auto if settings.read_only => start_syslog(),
        LogTo::Auto => {
            let path = store.join("bookiefs.log");
            logging::start(move |line| write_to_file(&path, line))
        }
        LogTo::Syslog => start_syslog(),
        LogTo::File(path) => logging::start(move |line| write_to_file(&path, line)),
    };
    started.context("cannot start the log thread")
}

/// The whole line is made first, so that one `write` keeps it apart from the other process's lines.
fn render(line: &Line) -> String {
    format!("{} {} [{}] {}\n", line.time, line.level, std::process::id(), line.text)
}

fn write_to_stderr(line: &Line) -> io::Result<()> {
    io::stderr().write_all(render(line).as_bytes())
}

/// The file is opened for each line, since the supervisor and the worker may each rotate it.
fn write_to_file(path: &Path, line: &Line) -> io::Result<()> {
    let is_full = fs::symlink_metadata(path).is_ok_and(|file| file.is_file() && file.len() >= FILE_LIMIT);
    if is_full {
        fs::rename(path, path.with_added_extension("old"))?;
    }
    let mut file = File::options().append(true).create(true).mode(0o600).open(path)?;
    file.write_all(render(line).as_bytes())
}

fn start_syslog() -> io::Result<()> {
    openlog(Some(c"bookiefs"), LogFlags::LOG_PID, Facility::LOG_DAEMON)?;
    logging::start(write_to_syslog)
}

fn write_to_syslog(line: &Line) -> io::Result<()> {
    let severity = match line.level {
        Level::Error => Severity::LOG_ERR,
        Level::Warn => Severity::LOG_WARNING,
        Level::Info => Severity::LOG_INFO,
        Level::Debug | Level::Trace => Severity::LOG_DEBUG,
    };
    Ok(syslog(severity, &line.text)?)
}
