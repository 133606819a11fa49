//! Where each setting that is in force for a path comes from.

use std::fmt;

use super::keys::{PATH_KEYS, PathKey, Scope};
use super::{Policy, Settings};

pub struct InForce<'a> {
    pub name: &'static str,
    pub value: String,
    pub origin: Origin<'a>,
}

pub enum Origin<'a> {
    Default,
    WholeMount,
    /// Rules are numbered from 1.
    Rule {
        number: usize,
        pattern: &'a str,
    },
}

impl fmt::Display for Origin<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Origin::Default => out.write_str("the default"),
            Origin::WholeMount => out.write_str("set for the whole mount"),
            Origin::Rule { number, pattern } => write!(out, "rule {number} (path = {pattern:?})"),
        }
    }
}

impl Settings {
    /// Each setting that can differ by path, for a file below the root.
    pub fn in_force(&self, path: &[u8]) -> Vec<InForce<'_>> {
        let policy = self.policy_for(|| path.to_vec());
        let in_force = |key: &PathKey| InForce {
            name: key.name,
            value: key.value_in(&policy),
            origin: self.origin(key, path),
        };
        PATH_KEYS.iter().filter(|key| key.scope != Scope::Group).map(in_force).collect()
    }

    fn origin(&self, key: &PathKey, path: &[u8]) -> Origin<'_> {
        match self.rules.iter().rposition(|rule| rule.sets(key.name) && rule.matches(path)) {
            Some(index) => Origin::Rule { number: index + 1, pattern: &self.rules[index].pattern },
            None if key.value_in(&self.policy) == key.value_in(&Policy::default()) => Origin::Default,
            None => Origin::WholeMount,
        }
    }
}
