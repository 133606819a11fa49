//! Where settings come from: STORE, then the config file, then `-o`, then `set`, each winning over the last.

use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::keys::folded;
use super::value::flag;
use super::{BadSetting, Rule, Settings};
use crate::text::{self, KIB};

const MAX_FILE: u64 = 256 * KIB;

/// Options that mount(8) and fstab pass to any filesystem, and that change nothing here.
const GENERIC: &str = "defaults auto noauto nofail _netdev user nouser users owner group dev nodev suid nosuid \
    exec atime noatime relatime norelatime strictatime nostrictatime diratime nodiratime lazytime nolazytime \
    async silent loud comment default_permissions";

type Pairs = Vec<(String, String)>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConfigFile {
    pub path: PathBuf,
    text: String,
}

/// The settings as they were written, so that a new worker can be given the very same ones.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sources {
    /// What STORE remembers.
    remembered: Pairs,
    pub file: Option<ConfigFile>,
    options: Pairs,
    /// `noexec` was among the options.
    pub no_exec: bool,
    takeover: bool,
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<ConfigFile, BadSetting> {
        let mut bytes = Vec::new();
        let read = std::fs::File::open(path).and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes));
        let absolute = read.and_then(|_| std::path::absolute(path));
        let path =
            absolute.map_err(|error| BadSetting(format!("cannot read {}: {error}", text::path(path))))?;
        ConfigFile::from_bytes(path, &bytes)
    }

    pub fn from_bytes(path: PathBuf, bytes: &[u8]) -> Result<ConfigFile, BadSetting> {
        let bad = |why: &str| BadSetting(format!("{} {why}", text::path(&path)));
        if bytes.len() as u64 > MAX_FILE {
            return Err(bad(&format!("is over {}, too large for a config file", text::size(MAX_FILE))));
        }
        let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
            String::from_utf16(&bytes.as_chunks().0.iter().map(|pair| unit(*pair)).collect::<Vec<_>>()).ok()
        };
        let text = match bytes {
            [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
            [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
            [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
        };
        let text = text
            .filter(|text| !text.contains('\0'))
            .ok_or_else(|| bad("is not UTF-8 text; save it as UTF-8"))?;
        Ok(ConfigFile { path, text: text.replace("\r\n", "\n").replace('\r', "\n") })
    }

    fn apply(&self, settings: &mut Settings) -> Result<(), BadSetting> {
        let table: toml::Table = self.text.parse().map_err(|error| self.not_toml(&error))?;
        let (rules, general): (Vec<_>, Vec<_>) =
            table.iter().partition(|(name, _)| ["rule", "rules"].contains(&folded(name).as_str()));
        for (name, value) in pairs(general)? {
            settings.set(&name, &value)?;
        }
        for (_, tables) in rules {
            let not_rules =
                || BadSetting("each rule starts with the line [[rule]], in double brackets".into());
            for table in tables.as_array().ok_or_else(not_rules)? {
                let mut values = pairs(table.as_table().ok_or_else(not_rules)?)?;
                let path =
                    values.iter().position(|(name, value)| folded(name) == "path" && !value.is_empty());
                let path =
                    path.ok_or(BadSetting("a [[rule]] lacks a line such as path = \"nginx/*.log\"".into()))?;
                settings.rules.push(Rule::new(&values.remove(path).1, &values)?);
            }
        }
        Ok(())
    }

    fn not_toml(&self, error: &toml::de::Error) -> BadSetting {
        let before = self.text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
        let index = before.matches('\n').count();
        let line: String = self.text.lines().nth(index).unwrap_or_default().chars().take(80).collect();
        let hint = if line.contains(['“', '”', '‘', '’', '\u{a0}']) {
            "use straight quotes and plain spaces"
        } else {
            "lines look like capacity = \"64MiB\""
        };
        BadSetting(format!(
            "line {} ({line:?}) is not TOML: {}; {hint}",
            index + 1,
            error.message().replace('\n', ", ")
        ))
    }
}

fn pairs<'a>(table: impl IntoIterator<Item = (&'a String, &'a toml::Value)>) -> Result<Pairs, BadSetting> {
    let mut pairs = Pairs::new();
    for (name, value) in table {
        let plain = |value: &toml::Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let value = match value {
            toml::Value::Table(_) => {
                return Err(BadSetting(format!(
                    "there is no section {name:?}; settings stand at the top of the file"
                )));
            }
            toml::Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(":"),
            other => plain(other),
        };
        if let Some((twin, _)) = pairs.iter().find(|(other, _)| folded(other) == folded(name)) {
            return Err(BadSetting(format!("{twin:?} and {name:?} are the same setting; keep one")));
        }
        pairs.push((name.clone(), value));
    }
    Ok(pairs)
}

impl Sources {
    /// Takes one `-o` argument.
    pub fn add_options(&mut self, options: &str) -> Result<(), BadSetting> {
        for option in options.split(',').map(str::trim).filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            match name.trim() {
                "config" => self.file = Some(ConfigFile::read(Path::new(value))?),
                "rw" => self.set("ro", "false"),
                "sync" => self.set("sync-interval", "0s"),
                "noexec" => self.no_exec = true,
                name if folded(name) == "takeover" => {
                    self.takeover =
                        flag(value.trim()).map_err(|why| BadSetting(format!("takeover={value:?} {why}")))?
                }
                name if name.starts_with("x-") || GENERIC.split(' ').any(|generic| generic == name) => {}
                name => self.set(name, value),
            }
        }
        Ok(())
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.options.retain(|(other, _)| folded(other) != folded(name));
        self.options.push((name.to_owned(), value.to_owned()));
    }

    pub fn remember(&mut self, pairs: impl IntoIterator<Item = (&'static str, String)>) {
        self.remembered = pairs.into_iter().map(|(name, value)| (name.into(), value)).collect();
    }

    pub fn settings(&self) -> Result<Settings, BadSetting> {
        let mut settings = Settings { takeover: self.takeover, ..Settings::default() };
        self.remembered.iter().try_for_each(|(name, value)| settings.set(name, value))?;
        if let Some(file) = &self.file {
            file.apply(&mut settings)
                .map_err(|why| BadSetting(format!("{}: {why}", text::path(&file.path))))?;
        }
        for (name, value) in &self.options {
            settings.set(name, value)?;
        }
        settings.validate().map(|()| settings)
    }
}
