//! Carries out the operator's commands.

use std::sync::Arc;

use super::Reports;
use super::command::{self, Command};
use crate::bookie::Bookie;
use crate::config::{BadSetting, ConfigFile, Settings, Sources};
use crate::events::Kind;
use crate::format::{Feature, Tag};
use crate::fs::{Call, Error, Invalid, Result};
use crate::history::Event;
use crate::ids::Ino;
use crate::space::{Access, Refusal, Shortage};
use crate::text;

/// A line's number goes into its request's id from this bit up, which the kernel's ids never reach.
const LINE_SHIFT: u32 = 44;

fn bad_command(reason: impl std::error::Error + Send + Sync + 'static) -> Error {
    Invalid::Command(Arc::new(reason)).into()
}

impl Reports {
    /// Carries out the commands in `input` in turn. If one cannot be parsed, none is carried out.
    pub fn control(&self, call: &Call, input: &[u8], answer: impl FnOnce(Result<()>)) {
        // Each line has a receipt of its own, and all must last until the kernel has the answer.
        let mut line_calls = Vec::new();
        let outcome = match self.execute_all(call, input, &mut line_calls) {
            Err(error @ (Error::Invalid(_) | Error::NotFound)) => {
                let text = format!("EINVAL: control by {} ({}): {error}", call.caller.program(), call.caller);
                self.fs.bookie.context.events.fold(Kind::Refused, error.to_string(), text);
                Err(bad_command(error))
            }
            outcome => outcome,
        };
        answer(outcome);
        for call in &line_calls {
            self.fs.answered(call);
        }
    }

    fn execute_all(&self, call: &Call, input: &[u8], line_calls: &mut Vec<Call>) -> Result<()> {
        for (line, command) in (0u64..).zip(command::parse(input).map_err(bad_command)?) {
            let request = call.request | line << LINE_SHIFT;
            let call = line_calls.push_mut(Call::new(request, call.resent, call.caller, call.now));
            self.fs.until_done(|| self.execute(call, &command))?;
        }
        Ok(())
    }

    fn execute(&self, call: &Call, command: &Command) -> Result<()> {
        let fs = &self.fs;
        match command {
            Command::Gc => return self.run(call, Bookie::collect_now),
            Command::Checkpoint => return self.run(call, |bookie| bookie.checkpointer.checkpoint()),
            Command::Scrub => return self.run(call, |bookie| bookie.scrubber.scrub()),
            Command::TestPanic => return self.run(call, |_| panic!("a test has asked for it")),
            Command::Set(key, value) => return self.set(call, key, value),
            Command::Reload => return self.reload(call),
            Command::TrustClock => {
                fs.record_event(call, Event::TrustClock);
                fs.clock.trust();
                let text =
                    format!("the clock is trusted, as {} ({}) has said", call.caller.program(), call.caller);
                fs.bookie.context.events.record(Kind::Notice, text);
                return Ok(());
            }
            Command::ReadOnly(on) => self.switch_read_only(call, *on)?,
            Command::Seal(path) => {
                fs.seal(call, fs.resolve(path)?)?;
            }
            Command::Fence(path) => {
                fs.fence(call, fs.resolve(path)?)?;
            }
            Command::Retire(path) => {
                fs.retire(call, fs.resolve(path)?)?;
            }
            Command::TestFeature(need) => {
                let feature = Feature { name: "test".into(), tag: Tag { number: u16::MAX, need: *need } };
                fs.set_extension(call, &feature, Ino::ROOT, b"test")?;
            }
        }
        fs.bookie.committer.wait_for_sync().map_err(|error| self.refusal_for(call, error))
    }

    fn run(&self, call: &Call, work: fn(&Bookie) -> crate::error::Result<()>) -> Result<()> {
        self.fs.bookie.run_until_outage(work).map_err(|error| self.refusal_for(call, error))
    }

    /// What to tell the operator of an error from storage.
    fn refusal_for(&self, call: &Call, error: crate::error::Error) -> Error {
        let refusal = if error.is_no_space() {
            Refusal::NoSpace(Shortage::WriteFailed(error))
        } else if let Err(refusal) = self.fs.bookie.monitor.allows(Access::Free) {
            refusal
        } else {
            return Error::Io;
        };
        let refusal = Error::Refused(refusal);
        self.fs.explain(call, "control", &refusal);
        refusal
    }

    fn switch_read_only(&self, call: &Call, on: bool) -> Result<()> {
        let outcome = self.fs.switch_read_only(call, on);
        if let Err(refusal @ Error::Refused(_)) = &outcome {
            self.fs.explain(call, "control", refusal);
        }
        outcome
    }

    fn set(&self, call: &Call, key: &str, value: &str) -> Result<()> {
        let mut sources = self.sources.lock();
        let mut changed = sources.clone();
        changed.set(key, value);
        self.adopt_settings(call, &mut sources, changed).map_err(bad_command)
    }

    /// Reads the config file again. If it is bad, the settings stay as they are.
    pub fn reload(&self, call: &Call) -> Result<()> {
        let mut sources = self.sources.lock();
        let mut changed = sources.clone();
        if let Some(file) = &mut changed.file {
            *file = ConfigFile::read(&file.path).map_err(bad_command)?;
        }
        self.adopt_settings(call, &mut sources, changed).map_err(bad_command)
    }

    fn adopt_settings(&self, call: &Call, sources: &mut Sources, changed: Sources) -> Result<(), BadSetting> {
        let context = &self.fs.bookie.context;
        let settings = changed.settings()?;
        context.settings().may_become(&settings)?;
        let text = describe_change(&context.settings(), &settings);
        (self.on_sources)(&changed, &settings);
        *sources = changed;
        self.fs.reconfigure(call, settings);
        context.events.fold(Kind::Notice, text.clone(), text);
        self.record_doubts();
        Ok(())
    }
}

fn describe_change(old: &Settings, new: &Settings) -> String {
    let changes = Settings::differences(&old.to_table(), &new.to_table());
    let Some((name, old, new)) = changes.first() else { return "the settings are as they were".into() };
    let first = text::first_of(&format!("{name} from {old:?} to {new:?}"), changes.len());
    format!("the settings have changed: {first}; see .bookie/config")
}
