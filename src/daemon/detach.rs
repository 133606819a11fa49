//! Leaving the terminal, while the command that the user ran waits to hear how the start went.

use std::fs::File;
use std::io::{PipeWriter, Read, Write};

use anyhow::{Context, Result, anyhow};
use nix::unistd::{self, ForkResult};

/// The warnings follow it, one a line.
const SERVING: &str = "serving\n";

/// Which of the two processes `detach` has returned in.
pub enum Side {
    /// The command that the user ran, with what the daemon reported of its start: warnings, or an error.
    Parent(Result<Vec<String>>),
    Daemon(WaitingParent),
}

/// The daemon's end of the pipe on which the parent waits.
pub struct WaitingParent(PipeWriter);

impl WaitingParent {
    pub fn report_serving(self, warnings: &[String]) {
        self.report(&format!("{SERVING}{}", warnings.join("\n")));
    }

    pub fn report_failure(self, error: &anyhow::Error) {
        self.report(&format!("{error:#}"));
    }

    fn report(mut self, text: &str) {
        // The parent may have been killed, and then nobody is asking.
        let _ = self.0.write_all(text.as_bytes());
    }
}

/// Forks. The process must have one thread, so this comes before logging starts.
pub fn detach() -> Result<Side> {
    let (mut reader, writer) = std::io::pipe()?;
    if let ForkResult::Parent { .. } = crate::sys::fork().context("cannot start the daemon")? {
        drop(writer);
        let mut report = String::new();
        reader.read_to_string(&mut report)?;
        return Ok(Side::Parent(match report.strip_prefix(SERVING) {
            Some(warnings) => Ok(warnings.lines().map(String::from).collect()),
            None if report.is_empty() => {
                Err(anyhow!("the daemon died as it started; run it with --foreground to see why"))
            }
            None => Err(anyhow!(report)),
        }));
    }
    unistd::setsid()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    unistd::dup2_stdin(&null)?;
    unistd::dup2_stdout(&null)?;
    unistd::dup2_stderr(&null)?;
    Ok(Side::Daemon(WaitingParent(writer)))
}
