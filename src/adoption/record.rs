//! `STORE/adoption.toml`: which directory a store has adopted, and how far that has come.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::write_durably;
use crate::config::{ConfigFile, Sources};
use crate::text;

const NAME: &str = "adoption.toml";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Adoption {
    #[serde(skip)]
    pub store: PathBuf,
    pub directory: PathBuf,
    /// What its units and its config are called. Absent if nothing mounts it at boot.
    pub name: Option<String>,
    /// For `-o`.
    pub options: String,
    #[serde(flatten)]
    pub phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "phase", rename_all = "kebab-case")]
pub enum Phase {
    /// The directory has the files. The store has only a copy, and must not be served.
    Copying,
    /// The store has the files. The directory may have copies of some, from a move in or out that was cut short.
    Adopted,
    /// The directory has the files again. The store is being removed, and must not be served.
    Ending {
        /// The directories with its segments and its index.
        members: Vec<PathBuf>,
    },
}

impl Adoption {
    pub fn read(store: &Path) -> Result<Option<Adoption>> {
        let path = store.join(NAME);
        let cannot_read = || format!("cannot read {}", text::path(&path));
        let text = match std::fs::read_to_string(&path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Ok(None);
            }
            text => text.with_context(cannot_read)?,
        };
        Ok(Some(Adoption { store: store.into(), ..toml::from_str(&text).with_context(cannot_read)? }))
    }

    pub fn save(&self) -> Result<()> {
        let header = "# `bookiefs adopt` keeps this file. Do not change it.\n";
        write_durably(&self.record_path(), &format!("{header}{}", toml::to_string(self)?))
    }

    /// For whoever has just taken STORE's lock: another command may have got there first.
    pub fn check_is_current(&self) -> Result<()> {
        let is_current = Adoption::read(&self.store)?.is_some_and(|recorded| recorded.phase == self.phase);
        ensure!(is_current, "another `bookiefs adopt` has been at work meanwhile; run this again");
        Ok(())
    }

    pub(super) fn enter(&mut self, phase: Phase) -> Result<()> {
        self.phase = phase;
        self.save()
    }

    pub(super) fn record_path(&self) -> PathBuf {
        self.store.join(NAME)
    }

    pub fn config_path(&self) -> PathBuf {
        match &self.name {
            Some(name) => format!("/etc/bookiefs/{name}.toml").into(),
            None => self.store.join("bookiefs.toml"),
        }
    }

    pub fn write_config(&self, config: &str) -> Result<()> {
        write_durably(&self.config_path(), config)
    }

    /// As its mount will have them, with `config` as the config file.
    pub fn sources(&self, config: Option<ConfigFile>) -> Result<Sources> {
        let mut sources = Sources::default();
        sources.file = config;
        sources.add_options(&self.options)?;
        Ok(sources)
    }

    /// What follows `bookiefs` in the command that mounts it.
    pub fn mount_arguments(&self) -> Vec<String> {
        let [store, directory, config] =
            [&self.store, &self.directory, &self.config_path()].map(|path| path.display().to_string());
        let mut arguments = vec!["mount".into(), store, directory, "--config".into(), config];
        if !self.options.is_empty() {
            arguments.extend(["-o".into(), self.options.clone()]);
        }
        arguments
    }

    /// The `bookiefs adopt` that an operator would type for it.
    pub fn command(&self) -> String {
        let [directory, store] =
            [&self.directory, &self.store].map(|path| text::shell_word(&text::path(path)));
        let mut command = format!("bookiefs adopt {directory}");
        if self.store != super::default_store(&self.directory) {
            command += &format!(" --store {store}");
        }
        if self.name.is_none() {
            command += " --no-boot";
        }
        command
    }
}
