//! The config file that suits what a directory holds.

use std::collections::BTreeSet;
use std::path::Path;

use super::Originals;

const SETTINGS: &str = r#"# Written by `bookiefs adopt`, and yours to edit. docs/settings.md has every setting.
# After a change: echo reload > MOUNTPOINT/.bookie/control

# `>` and logrotate's copytruncate work. The old content goes to .bookie/retired/.
on-truncate = "retire"

# Retired ledgers go a month after their last line, or sooner if the disk is getting full.
retired-max-age = "30d"
clean-threshold = "85%"

# But no setting deletes what was adopted, however old it is. `rm` and logrotate still can.
keep-adopted = true

# The last tenth of the room is for quiet logs. A flood gets EDQUOT before it can silence them.
fair-share = "10%"
"#;

const RULES: &str = "
# These are no logs: their programs rewrite them. They are ordinary files, with none of a ledger's promises.
# A rule applies only to new files, so add one before a program that needs it first runs.
";

/// What is known to rewrite its files in a system's log directory.
struct Known {
    what: &'static str,
    /// In any other directory, the rule is there only if one of these is.
    signs: &'static [&'static str],
    pattern: &'static str,
}

const KNOWN: [Known; 5] = [
    Known { what: "journald", signs: &["journal", "remote"], pattern: "*.{journal,journal~}" },
    Known { what: "journald's key for sealing", signs: &["journal"], pattern: "/journal/*/fss*" },
    Known {
        what: "The tables of logins, with a record for each user",
        signs: &["lastlog", "faillog", "tallylog"],
        pattern: "/{lastlog,faillog,tallylog}",
    },
    Known {
        what: "sudo's counter of sessions, and the summary that it ends each with",
        signs: &["sudo-io"],
        pattern: "/sudo-io/{seq,**/seq,**/log.json}",
    },
    Known { what: "The tables of sysstat", signs: &["sysstat", "sa"], pattern: "/{sysstat,sa}/sa[0-9]*" },
];

const SQLITE_EXTENSIONS: [&str; 3] = ["db", "sqlite", "sqlite3"];

pub fn suitable_config(originals: &Originals) -> String {
    let is_systems = originals.directory == Path::new("/var/log");
    // Each is a comment and a pattern.
    let mut rules = Vec::new();
    for known in KNOWN {
        if is_systems || known.signs.iter().any(|sign| originals.files.contains_key(Path::new(sign))) {
            rules.push((known.what, known.pattern.to_owned()));
        }
    }
    let by_extension = format!("*.{{{}}}", SQLITE_EXTENSIONS.join(","));
    let mut databases = BTreeSet::from_iter(is_systems.then(|| by_extension.clone()));
    for path in originals.sqlite_databases() {
        let extension = path.extension().unwrap_or_default();
        let is_usual = SQLITE_EXTENSIONS.iter().any(|usual| *usual == extension);
        databases.insert(if is_usual { by_extension.clone() } else { pattern_for(path) });
    }
    for pattern in databases {
        let beside = format!("{pattern}-{{wal,shm,journal}}");
        rules.extend([("SQLite", pattern), ("What SQLite keeps beside such a database", beside)]);
    }

    let mut config = SETTINGS.to_owned();
    if !rules.is_empty() {
        config += RULES;
    }
    for (what, pattern) in rules {
        config +=
            &format!("\n# {what}\n[[rule]]\npath = {}\nin-place = true\n", toml::Value::String(pattern));
    }
    config
}

/// A pattern for this one path. A `?` stands for each byte that a pattern might read as more than itself.
fn pattern_for(path: &Path) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-+@=".contains(byte);
    let bytes = path.as_os_str().as_encoded_bytes().iter();
    ['/'].into_iter().chain(bytes.map(|byte| if is_plain(byte) { char::from(*byte) } else { '?' })).collect()
}
