//! `bookiefs status`

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::inquiry::{self, Answer};
use crate::daemon::{Bulletin, mounts};
use crate::report::{Snapshot, render_status};
use crate::text;

// The exit codes are those of a Nagios plugin.
const FINE: u8 = 0;
const WARNING: u8 = 1;
const REFUSING_WRITES: u8 = 2;
pub const UNKNOWN: u8 = 3;

/// Of several mounts' codes, the last in this list is the command's.
const BY_GRAVITY: [u8; 4] = [FINE, WARNING, UNKNOWN, REFUSING_WRITES];

const ANSWER_TIMEOUT: Duration = Duration::from_secs(4);

const EXAMPLES: &str = "\
Examples:
  bookiefs status
  bookiefs status /var/log/nginx/access.log
  bookiefs status /var/log --json | jq .bytes.available";

/// Show the state of a mount, or of all; exits 0 if fine, 1 on a warning, 2 if it refuses writes, 3 if unknown
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Any path on a mount. Without one, every mount is shown
    path: Option<PathBuf>,
    /// Print .bookie/status.json, or without PATH an object of them by mount point; with --watch, as one line a second
    #[arg(long)]
    json: bool,
    /// Show it again every second
    #[arg(long)]
    watch: bool,
}

/// What to print, and the exit code.
type Screen = (String, u8);

#[derive(Debug, thiserror::Error)]
#[error("{} does not answer: {why}", text::path(path))]
struct Silent {
    path: PathBuf,
    why: String,
}

pub fn run(args: Args) -> Result<u8> {
    let mut terminal = console::Term::stdout();
    loop {
        let screen = match &args.path {
            Some(path) => show_one(path, args.json),
            None => show_all(args.json),
        };
        let (mut text, code) = match screen {
            Err(error) if args.watch && error.is::<Silent>() => {
                super::warn(error);
                continue;
            }
            screen => screen?,
        };
        if !args.watch {
            // The exit code matters even to a caller that has stopped reading.
            let _ = terminal.write_all(text.as_bytes());
            return Ok(code);
        }
        if args.json {
            text = serde_json::from_str::<Value>(&text)?.to_string() + "\n";
        } else if terminal.is_term() {
            terminal.clear_screen()?;
        }
        terminal.write_all(text.as_bytes())?;
        std::thread::sleep(Duration::from_secs(1));
    }
}

fn ask(path: &Path) -> Result<Answer> {
    if let Some(answer) = inquiry::ask(path, ANSWER_TIMEOUT)? {
        return Ok(answer);
    }
    // Following the path's links could hang as well, so it is taken as it is written.
    let path = std::path::absolute(path)?;
    let bulletin = mounts::locate(&path).ok().and_then(|(mount, _)| Bulletin::of(&mount));
    bail!(Silent { path, why: inquiry::explain_silence(bulletin.as_ref()) })
}

fn show_one(path: &Path, as_json: bool) -> Result<Screen> {
    let answer = ask(path)?;
    let snapshot = answer.snapshot()?;
    if as_json {
        return Ok((answer.json, exit_code(&snapshot)));
    }
    let mut text = render_status(&snapshot, console::colors_enabled());
    if !answer.is_of_mountpoint {
        text = heading(&answer.mountpoint) + &text;
    }
    Ok((text, exit_code(&snapshot)))
}

fn show_all(as_json: bool) -> Result<Screen> {
    let mounts = mounts::whole_trees()?;
    ensure!(!mounts.is_empty(), "no bookiefs is mounted; `bookiefs mount --help` shows how");
    // They are asked at once, so that the waits for those that hang do not add up.
    let screens: Vec<_> = std::thread::scope(|scope| {
        let asking = mounts.iter().map(|mount| scope.spawn(|| show_one(&mount.mountpoint, as_json)));
        let asking: Vec<_> = asking.collect();
        asking.into_iter().map(|thread| thread.join().expect("asking does not panic")).collect()
    });
    let mut texts = Vec::new();
    let mut objects = serde_json::Map::new();
    let mut codes = Vec::new();
    for (mount, screen) in mounts.iter().zip(screens) {
        let (text, code) = match screen {
            Ok(screen) => screen,
            Err(error) if as_json => (json!({"error": format!("{error:#}")}).to_string(), UNKNOWN),
            Err(error) => (format!("state: unknown\n{error:#}\n"), UNKNOWN),
        };
        codes.push(code);
        if as_json {
            objects.insert(mount.mountpoint.to_string_lossy().into(), serde_json::from_str(&text)?);
        } else {
            texts.push(heading(&mount.mountpoint) + &text);
        }
    }
    let text = if as_json { serde_json::to_string_pretty(&objects)? + "\n" } else { texts.join("\n") };
    Ok((text, BY_GRAVITY.into_iter().rfind(|code| codes.contains(code)).unwrap_or(FINE)))
}

fn heading(mountpoint: &Path) -> String {
    format!("mount: {}\n", text::path(mountpoint))
}

fn exit_code(snapshot: &Snapshot) -> u8 {
    if snapshot.reason.is_some() {
        REFUSING_WRITES
    } else if snapshot.warnings.is_empty() {
        FINE
    } else {
        WARNING
    }
}
