//! The settings that can differ by path, and the `[[rule]]` tables that set them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use globset::{GlobBuilder, GlobMatcher};

use super::{BadSetting, OnDelete, OnOverwrite, OnTruncate, OverQuota, RollTo, Settings, keys};

/// The characters of a glob that do not stand for themselves.
pub(super) const WILDCARDS: [char; 5] = ['*', '?', '[', '{', '\\'];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Policy {
    pub on_truncate: OnTruncate,
    pub on_overwrite: OnOverwrite,
    pub on_delete: OnDelete,
    pub roll_size: Option<u64>,
    pub roll_age: Option<Duration>,
    pub roll_to: RollTo,
    pub roll_keep: Option<u64>,
    pub retired_max_age: Option<Duration>,
    pub max_age: Option<Duration>,
    pub min_age: Option<Duration>,
    pub keep_adopted: bool,
    /// It counts only when a file is made.
    pub in_place: bool,
    /// These two mean something only in what [`Settings::quotas_of_directories`] and its kin work out.
    pub quota: Option<u64>,
    pub over_quota: OverQuota,
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub(super) pattern: String,
    pub(super) settings: Vec<RuleSetting>,
    /// Its path was a TOML list, whose items are now one pattern.
    pub(super) was_list: bool,
    matcher: GlobMatcher,
    /// For a pattern that ends in `/`: it matches the directories themselves.
    directories: Option<GlobMatcher>,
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
        let compile = |glob: &str| match GlobBuilder::new(glob).literal_separator(true).build() {
            Ok(glob) => Ok(glob.compile_matcher()),
            Err(error) => Err(in_rule(error.kind().to_string())),
        };
        let matcher = compile(&glob)?;
        let directories =
            pattern.ends_with('/').then(|| compile(anchored.trim_end_matches('/'))).transpose()?;
        let mut rule =
            Rule { pattern: pattern.to_owned(), settings: Vec::new(), was_list: false, matcher, directories };
        for (name, value) in assignments {
            let key = keys::path_key(name).map_err(in_rule)?;
            key.apply(&mut Policy::default(), value).map_err(in_rule)?;
            rule.settings.push(RuleSetting { key, value: value.clone() });
        }
        Ok(rule)
    }

    /// The pattern as it is matched against a whole path below the root.
    pub(super) fn glob(&self) -> &str {
        self.matcher.glob().glob()
    }

    pub(super) fn matches(&self, path: &[u8]) -> bool {
        self.matcher.is_match(OsStr::from_bytes(path))
    }

    pub(super) fn is_for_directories(&self) -> bool {
        self.directories.is_some()
    }

    /// The root's path is empty, and only `/` matches it.
    pub(super) fn matches_directory(&self, path: &[u8]) -> bool {
        self.directories.as_ref().is_some_and(|matcher| {
            path.is_empty() == matcher.glob().glob().is_empty() && matcher.is_match(OsStr::from_bytes(path))
        })
    }

    /// Whether it is sure to match no path below `dir`, which ends in `/`.
    pub(super) fn matches_none_below(&self, dir: &[u8]) -> bool {
        let start = self.literal_start().as_bytes();
        !dir.starts_with(start) && !start.starts_with(dir)
    }

    /// What every path that it matches starts with.
    pub(super) fn literal_start(&self) -> &str {
        self.glob().split(WILDCARDS).next().unwrap_or_default()
    }

    /// Whether it is sure to match every path that starts with `start`.
    fn matches_all_from(&self, start: &[u8]) -> bool {
        let dir = self.literal_start();
        let is_whole_dir = dir.ends_with('/') && &self.glob()[dir.len()..] == "**";
        matches!(self.glob(), "**" | "**/*" | "**/**") || (is_whole_dir && start.starts_with(dir.as_bytes()))
    }

    /// Whether it is sure to match every path that `other` does.
    pub(super) fn covers(&self, other: &Rule) -> bool {
        let has_same_name = other.glob().rsplit('/').next() == Some(&self.pattern);
        has_same_name
            || self.glob() == other.glob()
            || self.matches_all_from(other.literal_start().as_bytes())
    }

    /// Whether it is sure to match the same paths below both directories, which end in `/`.
    fn is_same_below(&self, dirs: [&[u8]; 2]) -> bool {
        // A class such as `[!x]` matches a `/` too, and so can reach beyond the name.
        let goes_by_name = !self.pattern.contains(['/', '[']);
        goes_by_name
            || dirs.iter().all(|dir| self.matches_none_below(dir))
            || dirs.iter().all(|dir| self.matches_all_from(dir))
    }

    pub(super) fn sets(&self, name: &str) -> bool {
        self.settings.iter().any(|setting| setting.key.name == name)
    }

    pub(super) fn apply(&self, policy: &mut Policy) {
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
                if rule.matches(&path) {
                    rule.apply(&mut policy);
                }
            }
        }
        policy
    }

    /// False only if every path below the directory `old` is sure to have the same `min-age` as that
    /// path below `new`. Both are below the root.
    pub fn min_age_may_differ_below(&self, old: &[u8], new: &[u8]) -> bool {
        let [old, new] = [old, new].map(|dir| [dir, b"/"].concat());
        self.rules.iter().any(|rule| rule.sets("min-age") && !rule.is_same_below([&old, &new]))
    }

    /// The settings under which files are copied in as they are: none rolls, expires or meets a quota.
    pub fn for_copying_in(&self) -> Settings {
        let mut rules = self.rules.clone();
        for rule in &mut rules {
            rule.settings.retain(|setting| setting.key.name == "in-place");
        }
        Settings { rules, policy: Policy::default(), fair_share: None, ..self.clone() }
    }

    pub fn any_rule_sets(&self, name: &str) -> bool {
        self.rules.iter().any(|rule| rule.sets(name))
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
