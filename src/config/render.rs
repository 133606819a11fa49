//! The settings written out as a config file.

use super::Settings;
use super::keys::{KEYS, PATH_KEYS, Scope};

/// The first release refuses these, so they are comments while they have their defaults.
const NEWER_KEYS: &[&str] = &["fair-share", "max-files-per-user", "metrics-label"];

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
