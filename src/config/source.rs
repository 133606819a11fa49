//! Where settings come from: STORE, then the config file, then `-o`, then `set`, each winning over the last.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::keys::normalize;
use super::value::flag;
use super::{BadSetting, ConfigFile, GenericOptions, Settings, options};
use crate::text;

/// Names of settings, each with its value as text. The supervisor's protocol carries them as pairs.
pub type Assignments = Vec<(String, String)>;

/// The settings as they were written, so that a new worker can be given the very same ones.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sources {
    /// What STORE remembers.
    remembered: Assignments,
    pub file: Option<ConfigFile>,
    options: Assignments,
    #[serde(flatten)]
    pub generic: GenericOptions,
    takeover: bool,
}

impl Sources {
    /// Takes one `-o` argument.
    pub fn add_options(&mut self, options: &str) -> Result<(), BadSetting> {
        let options = options::split(options)?;
        for (index, &(name, value)) in options.iter().enumerate() {
            if self.generic.take(name, value) {
                continue;
            }
            match name {
                "config" => self.file = Some(ConfigFile::read(Path::new(value))?),
                "rw" => self.set("ro", "false"),
                "sync" if options[index..].contains(&("async", "")) => {}
                "sync" => self.set("sync-interval", "0s"),
                name if normalize(name) == "takeover" => {
                    self.takeover =
                        flag(value.trim()).map_err(|why| BadSetting(format!("takeover={value:?} {why}")))?
                }
                name => self.set(name, value),
            }
        }
        Ok(())
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.options.retain(|(other, _)| normalize(other) != normalize(name));
        self.options.push((name.to_owned(), value.to_owned()));
    }

    pub fn remember(&mut self, pairs: impl IntoIterator<Item = (impl Into<String>, String)>) {
        self.remembered.extend(pairs.into_iter().map(|(name, value)| (name.into(), value)));
    }

    pub fn settings(&self) -> Result<Settings, BadSetting> {
        let mut settings = Settings { takeover: self.takeover, ..Settings::default() };
        for (name, value) in &self.remembered {
            settings.set(name, value)?;
        }
        if let Some(file) = &self.file {
            file.apply(&mut settings)
                .map_err(|why| BadSetting(format!("{}: {why}", text::path(&file.path))))?;
        }
        for (name, value) in &self.options {
            settings.set(name, value)?;
        }
        settings.validate()?;
        Ok(settings)
    }
}
