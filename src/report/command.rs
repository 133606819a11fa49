//! The commands that `control` takes, and how they are written.

use crate::format::Need;
use crate::{test_hooks, text};

pub const HELP: &str = "\
# Write one command a line. The write returns when the command is done. A bad one gives EINVAL,
# and .bookie/events says why. So does a read through the same descriptor, and `bookiefs set`.
#
#   gc                  collect and compact now
#   checkpoint          move the cached entries from the journal to entry logs
#   scrub               read everything back, and report damage in .bookie/events
#   read-only on|off    refuse every change, also after the next mount; or stop that
#   set KEY VALUE       change a setting until the next mount
#   reload              read the config file again
#   trust-clock         the clock is right: count the time that its jumps have skipped in ages
#   seal PATH           end a file's ledger for good
#   fence PATH          shut out the file's present writers
#   retire PATH         retire a file's ledger, and give the file a new one
#
# A PATH starts at the root of the mount, and may have the \\xNN escapes of .bookie/ledgers.
";

/// A descriptor of `control` whose command has failed reads as this, and the reason.
pub const FAILED_COMMAND: &str = "failed: ";

/// How much of a bad line its error shows.
const SHOWN_BYTES: usize = 80;

#[derive(Debug, PartialEq)]
pub enum Command<'a> {
    Gc,
    Checkpoint,
    Scrub,
    ReadOnly(bool),
    Set(&'a str, &'a str),
    Reload,
    TrustClock,
    Seal(Vec<u8>),
    Fence(Vec<u8>),
    Retire(Vec<u8>),
    /// Uses a feature that no release has, as a newer bookiefs would. It is a test hook.
    TestFeature(Need),
    /// Panics where `gc`, `checkpoint` and `scrub` do their work. It is a test hook.
    TestPanic,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is no command; read .bookie/control for the list")]
pub struct UnknownCommand(String);

/// All the commands in `input`, or the first line that is none.
pub fn parse(input: &[u8]) -> Result<Vec<Command<'_>>, UnknownCommand> {
    let mut commands = Vec::new();
    for line in input.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii) {
        if line.is_empty() || line.starts_with(b"#") {
            continue;
        }
        let shown = &line[..line.len().min(SHOWN_BYTES)];
        commands.push(parse_line(line).ok_or_else(|| UnknownCommand(String::from_utf8_lossy(shown).into()))?);
    }
    Ok(commands)
}

fn parse_line(line: &[u8]) -> Option<Command<'_>> {
    let (verb, rest) = line.split_at(line.iter().position(u8::is_ascii_whitespace).unwrap_or(line.len()));
    let rest = rest.trim_ascii();
    Some(match (&verb.to_ascii_lowercase()[..], rest) {
        (b"gc", b"") => Command::Gc,
        (b"checkpoint", b"") => Command::Checkpoint,
        (b"scrub", b"") => Command::Scrub,
        (b"read-only", b"on") => Command::ReadOnly(true),
        (b"read-only", b"off") => Command::ReadOnly(false),
        (b"set", _) => {
            let (key, value) = str::from_utf8(rest).ok()?.split_once([' ', '\t', '='])?;
            Command::Set(key, value.trim_matches([' ', '=', '"']))
        }
        (b"reload", b"") => Command::Reload,
        (b"trust-clock", b"") => Command::TrustClock,
        (b"seal", [_, ..]) => Command::Seal(text::unescape(rest)),
        (b"fence", [_, ..]) => Command::Fence(text::unescape(rest)),
        (b"retire", [_, ..]) => Command::Retire(text::unescape(rest)),
        (b"test-feature", _) if test_hooks::are_on() => {
            Command::TestFeature(serde_json::from_slice(rest).ok()?)
        }
        (b"test-panic", b"") if test_hooks::are_on() => Command::TestPanic,
        _ => return None,
    })
}
