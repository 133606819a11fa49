//! The config file: from its bytes to TOML, and from that to settings and rules.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::keys::normalize;
use super::source::Assignments;
use super::{BadSetting, Rule, Settings};
use crate::text::{self, KIB};

const MAX_FILE: u64 = 256 * KIB;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConfigFile {
    pub path: PathBuf,
    text: String,
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<ConfigFile, BadSetting> {
        let cannot_read = |error| BadSetting(format!("cannot read {}: {error}", text::path(path)));
        let mut bytes = Vec::new();
        let file = File::open(path).map_err(cannot_read)?;
        file.take(MAX_FILE + 1).read_to_end(&mut bytes).map_err(cannot_read)?;
        ConfigFile::from_bytes(std::path::absolute(path).map_err(cannot_read)?, &bytes)
    }

    pub fn from_bytes(path: PathBuf, bytes: &[u8]) -> Result<ConfigFile, BadSetting> {
        let refuse = |why: &str| Err(BadSetting(format!("{} {why}", text::path(&path))));
        if bytes.len() as u64 > MAX_FILE {
            return refuse(&format!("is over {}, too large for a config file", text::size(MAX_FILE)));
        }
        // A byte order mark overrides the encoding, so this reads UTF-16 too.
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        if is_malformed || text.contains('\0') {
            return refuse("is not UTF-8 text; save it as UTF-8");
        }
        Ok(ConfigFile { path, text: text.replace("\r\n", "\n").replace('\r', "\n") })
    }

    pub(super) fn apply(&self, settings: &mut Settings) -> Result<(), BadSetting> {
        let table: toml::Table = self.text.parse().map_err(|error| self.explain_syntax_error(&error))?;
        let is_rules = |name: &str| matches!(normalize(name).as_str(), "rule" | "rules");
        let (rule_lists, general): (Vec<_>, Vec<_>) = table.iter().partition(|(name, _)| is_rules(name));
        for (name, value) in assignments(general)? {
            settings.set(&name, &value)?;
        }
        let not_rules = || BadSetting("each rule starts with the line [[rule]], in double brackets".into());
        for (_, list) in rule_lists {
            for table in list.as_array().ok_or_else(not_rules)? {
                settings.rules.push(rule(table.as_table().ok_or_else(not_rules)?)?);
            }
        }
        Ok(())
    }

    fn explain_syntax_error(&self, error: &toml::de::Error) -> BadSetting {
        let offset = error.span().map_or(0, |span| span.start);
        let line_index = self.text.get(..offset).unwrap_or_default().matches('\n').count();
        let line: String = self.text.lines().nth(line_index).unwrap_or_default().chars().take(80).collect();
        let hint = if line.contains(['“', '”', '‘', '’', '\u{a0}']) {
            "use straight quotes and plain spaces"
        } else if line.starts_with("```") {
            "delete the lines of backticks, which came with a copy from Markdown"
        } else {
            "lines look like capacity = \"64MiB\""
        };
        let cause = error.message().replace('\n', ", ");
        BadSetting(format!("line {} ({line:?}) is not TOML: {cause}; {hint}", line_index + 1))
    }
}

fn rule(table: &toml::Table) -> Result<Rule, BadSetting> {
    let mut assignments = assignments(table)?;
    let path_index =
        assignments.iter().position(|(name, value)| normalize(name) == "path" && !value.is_empty());
    let Some(path_index) = path_index else {
        return Err(BadSetting("a [[rule]] lacks a line such as path = \"nginx/*.log\"".into()));
    };
    let (_, pattern) = assignments.remove(path_index);
    let mut rule = Rule::new(&pattern, &assignments)?;
    let is_list = |value: &toml::Value| value.as_array().is_some_and(|items| items.len() > 1);
    rule.was_list = table.iter().any(|(name, value)| normalize(name) == "path" && is_list(value));
    Ok(rule)
}

/// A table's values as they would be written after `-o`.
fn assignments<'a>(
    table: impl IntoIterator<Item = (&'a String, &'a toml::Value)>,
) -> Result<Assignments, BadSetting> {
    let mut assignments = Assignments::new();
    for (name, value) in table {
        let value = match value {
            toml::Value::Table(_) => {
                return Err(BadSetting(format!(
                    "there is no section {name:?}; settings stand at the top of the file"
                )));
            }
            toml::Value::Array(items) => items.iter().map(unquoted).collect::<Vec<_>>().join(":"),
            other => unquoted(other),
        };
        if let Some((earlier, _)) = assignments.iter().find(|(other, _)| normalize(other) == normalize(name))
        {
            return Err(BadSetting(format!("{earlier:?} and {name:?} are the same setting; keep one")));
        }
        assignments.push((name.clone(), value));
    }
    Ok(assignments)
}

fn unquoted(value: &toml::Value) -> String {
    match value {
        toml::Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
