//! The settings that can differ by path, and the `[[rule]]` tables that set them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use globset::{GlobBuilder, GlobMatcher};

use super::{BadSetting, OnDelete, OnOverwrite, OnTruncate, Settings, keys};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Policy {
    pub on_truncate: OnTruncate,
    pub on_overwrite: OnOverwrite,
    pub on_delete: OnDelete,
    pub roll_size: Option<u64>,
    pub roll_age: Option<Duration>,
    pub retired_max_age: Option<Duration>,
    pub max_age: Option<Duration>,
    pub min_age: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub(super) pattern: String,
    pub(super) settings: Vec<RuleSetting>,
    matcher: GlobMatcher,
}

#[derive(Clone, Debug)]
pub(super) struct RuleSetting {
    pub key: &'static keys::PathKey,
    /// As it was written. It is known to parse.
    pub value: String,
}

impl Rule {
    /// As in `.gitignore`: a pattern with no `/` matches a name at any depth, any other starts at
    /// the root, and one that ends in `/` matches all below that directory.
    pub(super) fn new(pattern: &str, assignments: &[(String, String)]) -> Result<Rule, BadSetting> {
        let in_rule = |why: String| BadSetting(format!("in the rule for {pattern:?}, {why}"));
        let anchored = pattern.trim_start_matches("./").trim_start_matches('/');
        let glob = if pattern.ends_with('/') {
            format!("{anchored}**")
        } else if pattern.contains('/') {
            anchored.to_owned()
        } else {
            format!("**/{pattern}")
        };
        let glob = GlobBuilder::new(&glob).literal_separator(true).build();
        let matcher = glob.map_err(|error| in_rule(error.kind().to_string()))?.compile_matcher();
        let mut rule = Rule { pattern: pattern.to_owned(), settings: Vec::new(), matcher };
        for (name, value) in assignments {
            let key = keys::path_key(name).map_err(in_rule)?;
            key.apply(&mut Policy::default(), value).map_err(in_rule)?;
            rule.settings.push(RuleSetting { key, value: value.clone() });
        }
        Ok(rule)
    }

    fn apply(&self, policy: &mut Policy) {
        for RuleSetting { key, value } in &self.settings {
            // `new` has seen each of these values parse.
            let _ = key.apply(policy, value);
        }
    }
}

impl Settings {
    /// The policy for a path below the root. Each rule that matches applies in turn, so a later
    /// rule wins. `path` is not called when there are no rules.
    pub fn policy_for(&self, path: impl FnOnce() -> Vec<u8>) -> Policy {
        let mut policy = self.policy;
        if !self.rules.is_empty() {
            let path = path();
            for rule in &self.rules {
                if rule.matcher.is_match(OsStr::from_bytes(&path)) {
                    rule.apply(&mut policy);
                }
            }
        }
        policy
    }

    /// The general policy, and the one that each rule makes of it.
    pub fn policies(&self) -> impl Iterator<Item = Policy> {
        let with_rule = |rule: &Rule| {
            let mut policy = self.policy;
            rule.apply(&mut policy);
            policy
        };
        std::iter::once(self.policy).chain(self.rules.iter().map(with_rule))
    }
}
