//! Which groups a path is in. A rule for directories makes a group of each, and any other a group of each file.

use super::{OverQuota, Policy, Rule, Settings};

/// A group, and its limit.
#[derive(Clone, Debug, PartialEq)]
pub struct Quota {
    /// Below the root. A directory's ends in `/`, and the root's is only that.
    pub group: Vec<u8>,
    pub bytes: u64,
    pub over_quota: OverQuota,
    /// The position of the rule that sets `bytes`.
    pub rule: usize,
}

impl Settings {
    pub fn has_quotas(&self) -> bool {
        self.any_rule_sets("quota")
    }

    /// All that decides which groups there are, and their limits.
    pub fn quota_rules(&self) -> Vec<(usize, &str, Option<u64>, OverQuota)> {
        let rules =
            self.rules.iter().enumerate().filter(|(_, rule)| rule.sets("quota") || rule.sets("over-quota"));
        let summary = |(position, rule): (usize, &Rule)| {
            let mut policy = Policy::default();
            rule.apply(&mut policy);
            (position, self.pattern_of_rule(position), policy.quota, policy.over_quota)
        };
        rules.map(summary).collect()
    }

    pub fn pattern_of_rule(&self, position: usize) -> &str {
        self.rules.get(position).map_or("", |rule| &rule.pattern)
    }

    /// Those of the directories that `path` is in, outermost first.
    pub fn quotas_of_directories(&self, path: &[u8]) -> Vec<Quota> {
        let slashes = path.iter().enumerate().filter(|(_, byte)| **byte == b'/').map(|(at, _)| at);
        std::iter::once(0).chain(slashes).filter_map(|end| self.quota_of_directory(&path[..end])).collect()
    }

    pub fn quota_of_directory(&self, path: &[u8]) -> Option<Quota> {
        self.quota(|rule| rule.matches_directory(path), || [path, b"/"].concat())
    }

    pub fn quota_of_file(&self, path: &[u8]) -> Option<Quota> {
        self.quota(|rule| !rule.is_for_directories() && rule.matches(path), || path.to_vec())
    }

    /// False only if the rename of a directory is sure to leave all below it in the same groups.
    pub fn groups_may_differ_below(&self, old: &[u8], new: &[u8]) -> bool {
        let dirs = [old, new].map(|dir| [dir, b"/"].concat());
        let may_match_below = |rule: &Rule| {
            let is_around_both = rule.is_for_directories()
                && rule.glob() == format!("{}**", rule.literal_start())
                && dirs.iter().all(|dir| {
                    dir.len() > rule.literal_start().len() && dir.starts_with(rule.literal_start().as_bytes())
                });
            !is_around_both && !dirs.iter().all(|dir| rule.matches_none_below(dir))
        };
        self.rules.iter().any(|rule| rule.sets("quota") && may_match_below(rule))
    }

    /// Where several rules make the same group, the later wins.
    fn quota(&self, makes_group: impl Fn(&Rule) -> bool, group: impl FnOnce() -> Vec<u8>) -> Option<Quota> {
        let mut policy = Policy::default();
        let mut source = 0;
        for (position, rule) in self.rules.iter().enumerate() {
            if (rule.sets("quota") || rule.sets("over-quota")) && makes_group(rule) {
                rule.apply(&mut policy);
                if rule.sets("quota") {
                    source = position;
                }
            }
        }
        Some(Quota { bytes: policy.quota?, group: group(), over_quota: policy.over_quota, rule: source })
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::from_file;

    #[test]
    fn a_path_is_in_the_group_of_each_directory_that_matches_and_in_its_own() {
        let rules = [
            ("/", "9M"),
            ("pods/*/", "8M"),
            ("pods/big/", "7M"),
            ("pods/free/", "none"),
            ("**/old/", "6M"),
            ("*.log", "5M"),
        ];
        let config: String =
            rules.map(|(path, quota)| format!("[[rule]]\npath = '{path}'\nquota = '{quota}'\n")).concat();
        let settings = from_file(config.as_bytes()).unwrap();
        let groups = |path: &str| {
            let quotas = settings
                .quotas_of_directories(path.as_bytes())
                .into_iter()
                .chain(settings.quota_of_file(path.as_bytes()));
            quotas
                .map(|quota| format!("{} {}", quota.group.escape_ascii(), quota.bytes >> 20))
                .collect::<Vec<_>>()
                .join(", ")
        };
        assert_eq!(groups("pods/x"), "/ 9");
        assert_eq!(groups("pods/a/b/c"), "/ 9, pods/a/ 8");
        assert_eq!(groups("pods/big/old/0.log"), "/ 9, pods/big/ 7, pods/big/old/ 6, pods/big/old/0.log 5");
        assert_eq!(groups("pods/free/x"), "/ 9");
    }
}
