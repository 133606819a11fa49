//! The settings written out as a config file.

use std::collections::{BTreeMap, BTreeSet};

use super::Settings;
use super::keys::{KEYS, PATH_KEYS, Scope};
use crate::text;

/// The first release refuses these, so they are comments while they have their defaults.
const NEWER_KEYS: &[&str] = &[
    "fair-share",
    "history-max-age",
    "history-max-size",
    "attest-interval",
    "hang-timeout",
    "max-files-per-user",
    "metrics-label",
];

/// With any of these left out, a mount fills the disk or deletes what the last one would not have.
const GUARDING_KEYS: [&str; 2] = ["capacity", "min-age"];

type Table = BTreeMap<String, String>;

impl Settings {
    /// The defaults that follow another setting are shown as the values that they come to.
    pub fn to_toml(&self) -> String {
        let mut resolved = self.clone();
        resolved.warn_threshold = Some(self.warn_threshold());
        resolved.low_water_mark = Some(self.low_water_mark());

        let mut text = String::new();
        for key in KEYS {
            let value = key.value_in(&resolved);
            if NEWER_KEYS.contains(&key.name) && value == key.value_in(&Settings::default()) {
                text.push('#');
            }
            text += &line(key.name, &value);
        }
        for key in PATH_KEYS.iter().filter(|key| key.scope == Scope::Live) {
            text += &line(key.name, &key.value_in(&self.policy));
        }
        for rule in &self.rules {
            text += &format!("\n[[rule]]\npath = {}\n", toml::Value::from(rule.pattern.as_str()));
            for setting in &rule.settings {
                text += &line(setting.key.name, &setting.value);
            }
        }
        text
    }

    /// Each setting's value by its name, and each rule on one line by its place, as in `rule 2`.
    pub fn to_table(&self) -> Table {
        let mut table = Table::new();
        for key in KEYS {
            table.insert(key.name.to_owned(), key.value_in(self));
        }
        for key in PATH_KEYS.iter().filter(|key| key.scope == Scope::Live) {
            table.insert(key.name.to_owned(), key.value_in(&self.policy));
        }
        for (number, rule) in (1..).zip(&self.rules) {
            let mut text = format!("path={}", rule.pattern);
            for setting in &rule.settings {
                text += &format!(" {}={}", setting.key.name, setting.value);
            }
            table.insert(format!("rule {number}"), text);
        }
        table
    }

    /// A warning if these settings have none of some limits or rules that are in `last`: the last mount's
    /// [`Settings::to_table`], less the defaults. A limit with another value, or an edited rule, is taken to be meant.
    pub fn lacks_of(&self, last: &Table) -> Option<String> {
        if self.read_only {
            return None;
        }
        let own = self.to_table();
        let has_path_of = |text: &str| {
            self.rules.iter().any(|rule| format!("{text} ").starts_with(&format!("path={} ", rule.pattern)))
        };
        let mut lacking = Vec::new();
        for name in GUARDING_KEYS.into_iter().filter(|name| own[*name] == "none") {
            lacking.extend(last.get(name).map(|value| format!("{name}={value}")));
        }
        let last_rules = last.iter().filter(|(name, _)| name.starts_with("rule ")).map(|(_, text)| text);
        let rules: Vec<_> = last_rules.filter(|text| !has_path_of(text)).collect();
        lacking
            .extend(rules.first().map(|first| text::first_of(&format!("the rule {first:?}"), rules.len())));
        if lacking.is_empty() {
            return None;
        }
        Some(format!(
            "this mount lacks what the last one had: {}; if that is not meant, unmount, and mount it with the same \
             --config and -o as before. `bookiefs history MOUNTPOINT` lists all that has changed",
            lacking.join(" and ")
        ))
    }

    /// The name, the old value and the new of all that differs between two results of [`Settings::to_table`].
    pub fn differences(old: &Table, new: &Table) -> Vec<(String, String, String)> {
        let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
        let value = |table: &Table, name: &String| table.get(name).map_or("none".into(), String::clone);
        let all = names.into_iter().map(|name| (name.clone(), value(old, name), value(new, name)));
        all.filter(|(_, old, new)| old != new).collect()
    }
}

fn line(name: &str, value: &str) -> String {
    // A volume may have a name such as NaN, -0 or twenty digits, which TOML would not give back as a number.
    let is_plain = |number: f64| number.is_sign_positive() && number < f64::from(u32::MAX);
    let is_number = value.parse().is_ok_and(|number: f64| is_plain(number) && number.to_string() == value);
    if is_number || value.parse::<bool>().is_ok() {
        format!("{name} = {value}\n")
    } else {
        format!("{name} = {}\n", toml::Value::from(value))
    }
}
