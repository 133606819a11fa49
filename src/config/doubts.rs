//! Rules that are valid, and probably not what was meant.
//!
//! Anyone can read `status`, so a doubt quotes only the rule, which anyone can read in `config`.
//! It never names a file or a directory that it has found.

use std::cell::LazyCell;
use std::fmt;
use std::path::Path;

use super::keys::{PathKey, Scope};
use super::rules::WILDCARDS;
use super::{Policy, Rule, Settings};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NameKind {
    File,
    Directory,
    Other,
}

/// The names in a mount. Paths start below its root.
pub trait Tree {
    /// It follows no symbolic link, as rules do not.
    fn kind_of(&self, path: &str) -> Option<NameKind>;
    /// As many of the paths as are cheap to list.
    fn sample(&self) -> Vec<(Vec<u8>, NameKind)>;
}

#[derive(Debug, PartialEq)]
pub struct Doubt {
    /// Rules are numbered from 1.
    rule: usize,
    pattern: String,
    cause: Cause,
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum Cause {
    #[error("sets nothing; its settings go below its path, before the next [[rule]]")]
    SetsNothing,
    #[error("is read as one pattern, and not as a list; write a rule for each, or {{a,b}}")]
    List,
    #[error(
        "has an empty choice in its braces, which matches nothing; spell each name out, as in {{a.db,a.db-wal}}"
    )]
    EmptyChoice,
    #[error("has a space at one end, which a name would need too; remove it")]
    Space,
    #[error("looks like a regular expression; write a pattern such as \"nginx/*.log\"")]
    Regex,
    #[error("matches only names that start with !; to make an exception, add a later rule for it")]
    Negation,
    #[error("has a backslash, which only escapes what follows; put / between directories")]
    Backslash,
    #[error("has a ~ or a variable, which only a shell expands; start at the root of the mount")]
    Unexpanded,
    #[error("matches nothing, since no path has //, . or .. in it; remove that")]
    NotNormal,
    #[error("matches nothing, since a retired ledger follows the rules of the path that it had; name that")]
    Reserved,
    #[error("names a place on the host, but patterns start at the root of the mount; write {0:?}")]
    HostPath(String),
    #[error("matches nothing, since it leads through a file or a symbolic link; name the real directory")]
    NotThroughDirectory,
    #[error("matches a directory, which does not cover the files in it; for those write {0:?}")]
    Directory(String),
    #[error("matches no file yet; if it stands for a directory, write {0:?}")]
    MayBeDirectory(String),
    #[error("protects no file, though {0:?} would; if you meant that, write it")]
    NearMiss(String),
    #[error("protects no file, though it would in other letter case; patterns tell upper case from lower")]
    OtherCase,
    #[error("has no effect, since no rule has a roll-size or a roll-age; add one")]
    NothingRolls,
    #[error("has an over-quota and no quota, so it has no effect; put the two in one rule")]
    NoQuota,
    #[error("has in-place where min-age applies, so no file can be made there; add min-age = \"none\" to it")]
    InPlaceUnderMinAge,
    #[error("loses its {setting} to rule {by}, since the later rule wins; put it after that one")]
    Overridden { setting: &'static str, by: usize },
}

impl Doubt {
    /// Whether an ordinary rule has this doubt too, until its file is created. That is worth saying
    /// once, and is no fault of the mount.
    pub fn is_guess(&self) -> bool {
        matches!(self.cause, Cause::MayBeDirectory(_))
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "rule {} (path = {:?}) {}", self.rule, self.pattern, self.cause)
    }
}

impl Settings {
    /// At most one doubt for each rule. `host_paths` are those of the mount point and the store.
    pub fn doubts(&self, tree: &impl Tree, host_paths: &[&Path]) -> Vec<Doubt> {
        let sample = LazyCell::new(|| tree.sample());
        let mut doubts = Vec::new();
        for (index, rule) in self.rules.iter().enumerate() {
            let cause = misspelling(rule)
                .or_else(|| host_paths.iter().find_map(|path| host_path(rule, path, tree)))
                .or_else(|| self.overridden(index))
                .or_else(|| non_directory_on_the_way(rule, tree))
                .or_else(|| directory_for_file(rule, tree, || &sample))
                .or_else(|| near_miss(rule, tree, || &sample))
                .or_else(|| self.has_no_effect(rule));
            if let Some(cause) = cause {
                doubts.push(Doubt { rule: index + 1, pattern: rule.pattern.clone(), cause });
            }
        }
        doubts
    }

    fn has_no_effect(&self, rule: &Rule) -> Option<Cause> {
        let any_rolls = self.any_rule_sets("roll-size") || self.any_rule_sets("roll-age");
        let is_alike = |other: &&Rule| other.is_for_directories() == rule.is_for_directories();
        let mut policy = self.policy;
        for wider in self.rules.iter().filter(|other| other.covers(rule)) {
            wider.apply(&mut policy);
        }
        if rule.sets("in-place") && policy.in_place && policy.min_age.is_some() {
            Some(Cause::InPlaceUnderMinAge)
        } else if rule.sets("roll-to") && !any_rolls && !self.has_quotas() {
            Some(Cause::NothingRolls)
        } else if rule.sets("over-quota")
            && !self.rules.iter().filter(is_alike).any(|other| other.sets("quota"))
        {
            Some(Cause::NoQuota)
        } else {
            None
        }
    }

    fn overridden(&self, index: usize) -> Option<Cause> {
        let rule = &self.rules[index];
        let later_rules = self.rules.iter().enumerate().skip(index + 1);
        for (later_index, later) in later_rules.filter(|(_, later)| later.covers(rule)) {
            let mut policy = Policy::default();
            rule.apply(&mut policy);
            let own = policy;
            later.apply(&mut policy);
            // Groups nest, so a quota is lost only to one on the same groups.
            let can_be_lost = |key: &&PathKey| key.scope != Scope::Group || later.glob() == rule.glob();
            let mut keys = rule.settings.iter().map(|setting| setting.key).filter(can_be_lost);
            if let Some(lost) = keys.find(|key| key.value_in(&own) != key.value_in(&policy)) {
                return Some(Cause::Overridden { setting: lost.name, by: later_index + 1 });
            }
        }
        None
    }
}

/// What the rule's text alone shows.
fn misspelling(rule: &Rule) -> Option<Cause> {
    let pattern = rule.pattern.as_str();
    let has = |parts: &[&str]| parts.iter().any(|part| pattern.contains(part));
    let escapes_a_letter = |rest: &str| rest.starts_with(|c: char| c.is_alphanumeric() || c == '*');
    if rule.settings.is_empty() {
        Some(Cause::SetsNothing)
    } else if pattern.trim() != pattern {
        Some(Cause::Space)
    } else if pattern.starts_with('^') || pattern.ends_with('$') || has(&[".*\\.", "\\d", ".+"]) {
        Some(Cause::Regex)
    } else if rule.was_list || (has(&[", ", ",*", "/,", " *.", ";*", "|"]) && !has(&["{"])) {
        Some(Cause::List)
    } else if has(&["{,", ",}"]) {
        Some(Cause::EmptyChoice)
    } else if pattern.starts_with('!') {
        Some(Cause::Negation)
    } else if pattern.split('\\').skip(1).any(escapes_a_letter) {
        Some(Cause::Backslash)
    } else if pattern.starts_with("~/") || pattern.starts_with('$') || has(&["/$"]) {
        Some(Cause::Unexpanded)
    } else if rule.glob().split('/').any(|name| matches!(name, "" | "." | "..")) {
        Some(Cause::NotNormal)
    } else if rule.glob().starts_with(".bookie/") {
        Some(Cause::Reserved)
    } else {
        None
    }
}

/// Looks for the last two names of `path`, since a symbolic link may give it another start.
fn host_path(rule: &Rule, path: &Path, tree: &impl Tree) -> Option<Cause> {
    let names: Vec<_> = path.to_str()?.split('/').skip(1).collect();
    let pattern = format!("/{}/", rule.pattern.trim_matches('/'));
    let end = match names[..] {
        [.., parent, name] => format!("/{parent}/{name}/"),
        // One name could well be that of a directory in the mount, unless the pattern is absolute.
        [name] if rule.pattern.starts_with(&format!("/{name}/")) => format!("/{name}/"),
        _ => return None,
    };
    let (start, below) = pattern.split_once(&end)?;
    let is_in_mount = tree.kind_of(format!("{start}{end}").trim_matches('/')).is_some();
    if is_in_mount || start.contains(WILDCARDS) {
        return None;
    }
    let below = if rule.pattern.ends_with('/') { below } else { below.trim_end_matches('/') };
    Some(Cause::HostPath(format!("/{below}")))
}

fn non_directory_on_the_way(rule: &Rule, tree: &impl Tree) -> Option<Cause> {
    let start = rule.literal_start();
    let mut kinds = start.match_indices('/').filter_map(|(end, _)| tree.kind_of(&start[..end]));
    kinds.any(|kind| kind != NameKind::Directory).then_some(Cause::NotThroughDirectory)
}

/// Rules apply to files, so one whose pattern ends in the name of a directory does nothing.
fn directory_for_file<'a>(
    rule: &Rule,
    tree: &impl Tree,
    sample: impl FnOnce() -> &'a Vec<(Vec<u8>, NameKind)>,
) -> Option<Cause> {
    let last_name = rule.glob().rsplit('/').next()?;
    // Such as `*.log` is meant for files, whatever directories it matches too.
    if last_name.starts_with('*') && !rule.sets("min-age") || last_name.trim_matches('*').is_empty() {
        return None;
    }
    let matching = sample().iter().filter(|(path, _)| rule.matches(path));
    let mut kinds: Vec<_> = matching.map(|(_, kind)| *kind).collect();
    // The sample may have missed the most likely path.
    kinds.extend(tree.kind_of(rule.glob().trim_start_matches("**/")));
    let could_be_directory = !last_name.contains('.') && !last_name.contains(WILDCARDS);
    let with_slash = format!("{}/", rule.pattern);
    if kinds.contains(&NameKind::File) {
        None
    } else if kinds.contains(&NameKind::Directory) {
        let is_at_root = rule.pattern.contains('/') || tree.kind_of(&rule.pattern).is_some();
        Some(Cause::Directory(if is_at_root { with_slash } else { format!("**/{with_slash}") }))
    } else if could_be_directory && rule.sets("min-age") {
        Some(Cause::MayBeDirectory(with_slash))
    } else {
        None
    }
}

/// A rule with `min-age` that matches no file, where one that is much like it would.
fn near_miss<'a>(
    rule: &Rule,
    tree: &impl Tree,
    sample: impl FnOnce() -> &'a Vec<(Vec<u8>, NameKind)>,
) -> Option<Cause> {
    if !rule.sets("min-age") {
        return None;
    }
    let sample = sample();
    let files = || sample.iter().filter(|(_, kind)| *kind == NameKind::File).map(|(path, _)| path);
    if files().any(|path| rule.matches(path)) {
        return None;
    }
    let pattern = rule.pattern.as_str();
    let with_pattern = |pattern: &str| Rule::new(pattern, &[]).ok();
    let in_lower_case = with_pattern(&pattern.to_ascii_lowercase())?;
    if files().any(|path| in_lower_case.matches(&path.to_ascii_lowercase())) {
        return Some(Cause::OtherCase);
    }
    let mut variants = vec![pattern.replace("/.*", "/*")];
    if pattern.starts_with('.') && !pattern.contains('/') {
        variants.push(format!("*{pattern}"));
    }
    // If its first directory exists, the files may be yet to come, or beyond the sample.
    let below_root = pattern.trim_start_matches("./").trim_start_matches('/');
    if below_root.split_once('/').is_some_and(|(first, _)| tree.kind_of(first).is_none()) {
        variants.push(format!("**/{below_root}"));
        let rests = below_root.match_indices('/').map(|(slash, _)| &below_root[slash + 1..]);
        variants.extend(rests.filter(|rest| rest.contains('/') && !rest.starts_with('*')).map(str::to_owned));
    }
    let matches_a_file =
        |variant: &String| with_pattern(variant).is_some_and(|it| files().any(|path| it.matches(path)));
    variants.into_iter().find(matches_a_file).map(Cause::NearMiss)
}

#[cfg(test)]
mod tests {
    use super::super::tests::from_file;
    use super::*;

    struct Names(&'static [(&'static str, NameKind)]);

    impl Tree for Names {
        fn kind_of(&self, path: &str) -> Option<NameKind> {
            self.0.iter().find(|(other, _)| *other == path).map(|(_, kind)| *kind)
        }

        fn sample(&self) -> Vec<(Vec<u8>, NameKind)> {
            self.0.iter().map(|(path, kind)| (path.as_bytes().to_vec(), *kind)).collect()
        }
    }

    const TREE: Names = Names(&[
        ("audit", NameKind::Directory),
        ("audit/a.log", NameKind::File),
        ("nginx", NameKind::Directory),
        ("nginx/nginx.log", NameKind::File),
        ("nginx/old", NameKind::Directory),
        ("nginx/old/a", NameKind::File),
        ("current", NameKind::Other),
        ("syslog", NameKind::File),
    ]);

    fn causes(config: &str) -> Vec<Cause> {
        let host_paths = ["/var/log/apps", "/store"].map(Path::new);
        let doubts = from_file(config.as_bytes()).unwrap().doubts(&TREE, &host_paths);
        doubts.into_iter().map(|doubt| doubt.cause).collect()
    }

    fn rule(pattern: &str, min_age: &str) -> String {
        format!("[[rule]]\npath = '{pattern}'\nmin-age = '{min_age}'\n")
    }

    #[test]
    fn a_pattern_that_misses_its_aim_is_doubted() {
        for (pattern, cause) in [
            ("audit", Cause::Directory("audit/".into())),
            ("/audit", Cause::Directory("/audit/".into())),
            ("old", Cause::Directory("**/old/".into())),
            ("nginx/old", Cause::Directory("nginx/old/".into())),
            ("billing", Cause::MayBeDirectory("billing/".into())),
            ("/var/log/apps/audit/*.log", Cause::HostPath("/audit/*.log".into())),
            ("var/log/apps/audit/", Cause::HostPath("/audit/".into())),
            ("/linked/log/apps", Cause::HostPath("/".into())),
            ("/store/audit/", Cause::HostPath("/audit/".into())),
            ("current/*.log", Cause::NotThroughDirectory),
            ("syslog/", Cause::NotThroughDirectory),
            ("audit//a.log", Cause::NotNormal),
            ("../audit/", Cause::NotNormal),
            (".", Cause::NotNormal),
            (".bookie/retired/", Cause::Reserved),
            ("~/logs/", Cause::Unexpanded),
            ("$LOGS/audit/", Cause::Unexpanded),
            (r"audit\*.log", Cause::Backslash),
            (r".*\.log", Cause::Regex),
            ("!*.gz", Cause::Negation),
            ("a.db{,-wal}", Cause::EmptyChoice),
            ("*.log, *.txt", Cause::List),
            ("*.log,*.txt", Cause::List),
            ("audit/ ", Cause::Space),
            ("*audit*", Cause::Directory("**/*audit*/".into())),
            ("Audit/", Cause::OtherCase),
            ("audit/*.LOG", Cause::OtherCase),
            (".log", Cause::NearMiss("*.log".into())),
            ("audit/.*", Cause::NearMiss("audit/*".into())),
            ("/srv/audit/", Cause::NearMiss("audit/".into())),
            ("old/", Cause::NearMiss("**/old/".into())),
        ] {
            assert_eq!(causes(&rule(pattern, "1d")), [cause], "{pattern}");
        }
        assert_eq!(causes("[[rule]]\npath = ['a/', 'b/']\nmin-age = '1d'"), [Cause::List]);
        assert_eq!(causes("[[rule]]\npath = 'a/'"), [Cause::SetsNothing]);
    }

    #[test]
    fn ordinary_rules_raise_no_doubt() {
        let patterns = "audit/ /audit/ ./audit/ audit/* audit/** audit/*.log *.log * / **/old/ syslog nginx* \
                        app.log later/ later/*.log apps/*.log store/ {*.log,*.txt} *.[0-9] a\\[1\\].log c++.log";
        for pattern in patterns.split(' ').chain(["my logs/", "{a, b}.log"]) {
            assert_eq!(causes(&rule(pattern, "1d")), [], "{pattern}");
        }
        assert_eq!(causes("[[rule]]\npath = 'messages'\nroll-size = '1M'"), []);
    }

    #[test]
    fn a_rule_that_a_later_one_wholly_overrides_is_doubted() {
        for (narrow, wide) in
            [("audit/", "*"), ("audit/a/", "audit/"), ("audit/*.log", "*.log"), ("*.log", "/")]
        {
            let overridden = [Cause::Overridden { setting: "min-age", by: 2 }];
            assert_eq!(causes(&(rule(narrow, "1y") + &rule(wide, "1d"))), overridden, "{narrow}");
            assert_eq!(causes(&(rule(wide, "1d") + &rule(narrow, "1y"))), [], "{narrow}");
            assert_eq!(causes(&(rule(narrow, "24h") + &rule(wide, "1d"))), [], "{narrow}");
        }
    }
}
