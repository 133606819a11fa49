//! `control`: the operator's commands.

use super::Reports;
use crate::bookie::Bookie;
use crate::catalog::Change;
use crate::config::{BadSetting, ConfigFile, Sources};
use crate::events::Kind;
use crate::fs::{Call, Error, Result};
use crate::space::Access;
use crate::text;

pub const HELP: &str = "\
# Write one command a line. The write returns when the command is done. A bad one gives EINVAL,
# and .bookie/events says why.
#
#   gc                  collect and compact now
#   checkpoint          move the cached entries from the journal to entry logs
#   scrub               read everything back, and report damage in .bookie/events
#   read-only on|off    refuse every change, also after the next mount; or stop that
#   set KEY VALUE       change a setting until the next mount
#   reload              read the config file again
#   seal PATH           end a file's ledger for good
#   fence PATH          shut out the file's present writers
#   retire PATH         retire a file's ledger, and give the file a new one
#
# A PATH starts at the root of the mount, and may have the \\xNN escapes of .bookie/ledgers.
";

#[derive(Debug, PartialEq)]
pub enum Command<'a> {
    Gc,
    Checkpoint,
    Scrub,
    ReadOnly(bool),
    Set(&'a str, &'a str),
    Reload,
    Seal(Vec<u8>),
    Fence(Vec<u8>),
    Retire(Vec<u8>),
}

fn first_word(line: &[u8]) -> (&[u8], &[u8]) {
    let (word, rest) = line.split_at(line.iter().position(u8::is_ascii_whitespace).unwrap_or(line.len()));
    (word, rest.trim_ascii())
}

/// All the commands in `input`, or why one of them is none.
pub fn parse(input: &[u8]) -> std::result::Result<Vec<Command<'_>>, String> {
    let lines = input.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    let command = |line| {
        let (verb, rest) = first_word(line);
        let setting = || str::from_utf8(rest).ok()?.split_once([' ', '\t', '=']);
        Some(match (&verb.to_ascii_lowercase()[..], rest) {
            (b"gc", b"") => Command::Gc,
            (b"checkpoint", b"") => Command::Checkpoint,
            (b"scrub", b"") => Command::Scrub,
            (b"read-only", b"on" | b"off") => Command::ReadOnly(rest == b"on"),
            (b"set", _) => {
                setting().map(|(key, value)| Command::Set(key, value.trim_matches([' ', '=', '"'])))?
            }
            (b"reload", b"") => Command::Reload,
            (b"seal", [_, ..]) => Command::Seal(text::unescape(rest)),
            (b"fence", [_, ..]) => Command::Fence(text::unescape(rest)),
            (b"retire", [_, ..]) => Command::Retire(text::unescape(rest)),
            _ => return None,
        })
    };
    let unknown = |line: &[u8]| {
        let shown = String::from_utf8_lossy(&line[..line.len().min(80)]);
        format!("{shown:?} is no command; read .bookie/control for the list")
    };
    lines
        .filter(|line| !line.is_empty() && !line.starts_with(b"#"))
        .map(|line| command(line).ok_or_else(|| unknown(line)))
        .collect()
}

impl Reports {
    /// Carries out the commands in `input` in turn. If one cannot be parsed, none is carried out.
    pub fn control(&self, call: &Call, input: &[u8], answer: impl FnOnce(Result<()>)) {
        // Each line has a receipt of its own, and all must last until the kernel has the answer.
        let mut lines = Vec::new();
        let outcome = parse(input).map_err(Error::Invalid).and_then(|commands| {
            (0u64..).zip(commands).try_for_each(|(line, command)| {
                let call = lines.push_mut(Call::new(
                    call.request | line << 44,
                    call.resent,
                    (call.uid, call.gid, call.pid),
                    call.now,
                ));
                self.fs.patiently(|| self.execute(call, &command))
            })
        });
        answer(outcome.map_err(|error| match error {
            Error::Invalid(_) | Error::NotFound => {
                let (program, process) = call.program();
                let text = format!("EINVAL: control by {program} ({process}): {error}");
                self.fs.bookie.events.fold(Kind::Refused, error.to_string(), text);
                Error::Invalid(error.to_string())
            }
            other => other,
        }));
        lines.iter().for_each(|call| self.fs.answered(call));
    }

    fn execute(&self, call: &Call, command: &Command) -> Result<()> {
        let bookie = &self.fs.bookie;
        let storage = |error: crate::error::Error| {
            let refusal = match bookie.begin().space().state().allows(Access::Free) {
                _ if error.is_no_space() => Error::Refused(crate::space::Refusal::NoSpace(error.to_string())),
                Err(refusal) => Error::Refused(refusal),
                Ok(()) => return Error::Io,
            };
            self.fs.explain(call, "control", &refusal);
            refusal
        };
        match command {
            Command::Gc => bookie.on_request(Bookie::collect_now).map_err(storage),
            Command::Checkpoint => bookie.on_request(Bookie::checkpoint).map_err(storage),
            Command::Scrub => bookie.on_request(Bookie::scrub).map_err(storage),
            Command::ReadOnly(on) => {
                let switched =
                    bookie.begin().commit(Access::Control, vec![Change::ReadOnly(*on)]).map_err(Error::from);
                if let Err(refusal @ Error::Refused(_)) = &switched {
                    self.fs.explain(call, "control", refusal);
                }
                switched.and_then(|()| bookie.on_request(Bookie::sync).map_err(storage))
            }
            Command::Set(key, value) => self.change_settings(|sources| {
                sources.set(key, value);
                Ok(())
            }),
            Command::Reload => self.reload(),
            Command::Seal(path) | Command::Fence(path) | Command::Retire(path) => {
                let ino = self.fs.resolve(path)?;
                match command {
                    Command::Seal(_) => self.fs.seal(call, ino).map(drop),
                    Command::Fence(_) => self.fs.fence(call, ino).map(drop),
                    _ => self.fs.retire(call, ino).map(drop),
                }?;
                bookie.on_request(Bookie::sync).map_err(storage)
            }
        }
    }

    /// Reads the config file again. If it is bad, the settings stay as they are.
    pub fn reload(&self) -> Result<()> {
        self.change_settings(|sources| {
            sources.file = sources.file.as_ref().map(|file| ConfigFile::read(&file.path)).transpose()?;
            Ok(())
        })
    }

    fn change_settings(
        &self,
        change: impl FnOnce(&mut Sources) -> std::result::Result<(), BadSetting>,
    ) -> Result<()> {
        let mut sources = self.sources.lock();
        let mut changed = sources.clone();
        let settings = change(&mut changed).and_then(|()| changed.settings());
        let settings = settings.and_then(|new| self.fs.bookie.settings().may_become(&new).map(|()| new));
        let settings = settings.map_err(|bad| Error::Invalid(bad.to_string()))?;
        (self.on_sources)(&changed);
        *sources = changed;
        self.fs.reconfigure(settings);
        self.fs.bookie.events.fold(
            Kind::Notice,
            "settings".into(),
            "the settings have changed; see .bookie/config".into(),
        );
        Ok(())
    }
}
