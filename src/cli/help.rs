//! The list of commands in `bookiefs --help`, grouped by job. clap would show them as one list.

use clap::builder::styling::Styles;

const GROUPS: [(&str, &[&str]); 7] = [
    ("Mount", &["mount", "unmount", "adopt", "restart"]),
    ("Watch and tune", &["status", "events", "top", "rules", "set"]),
    ("Find and read", &["grep", "read", "ls", "info", "cursor", "ack"]),
    ("Manage a file", &["seal", "fence", "retire", "unprotect"]),
    ("Audit", &["history", "attest", "verify"]),
    ("Look after a store", &["backup", "scrub", "heal", "disk", "gc", "check", "export"]),
    ("On a cluster", &["volume"]),
];

pub fn with_groups(program: clap::Command) -> clap::Command {
    let styles = Styles::default();
    let [header, literal] = [styles.get_header(), styles.get_literal()];
    let mut list = String::new();
    for (job, names) in GROUPS {
        // A build may lack a command.
        let commands: Vec<_> = names.iter().filter_map(|name| program.find_subcommand(name)).collect();
        if commands.is_empty() {
            continue;
        }
        list += &format!("{header}{job}:{header:#}\n");
        for command in commands {
            // What follows a semicolon is left to the command's own help.
            let about = command.get_about().map(ToString::to_string).unwrap_or_default();
            let summary = about.split("; ").next().unwrap_or_default();
            list += &format!("  {literal}{:<10}{literal:#} {summary}\n", command.get_name());
        }
        list.push('\n');
    }
    program.help_template(format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{list}{header}Options:{header:#}\n{{options}}{{after-help}}"
    ))
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::GROUPS;
    use crate::cli::Cli;

    #[test]
    fn every_command_is_in_one_group_and_has_an_example_that_parses() {
        for command in Cli::command().get_subcommands().filter(|command| !command.is_hide_set()) {
            let name = command.get_name();
            assert_eq!(GROUPS.iter().filter(|(_, names)| names.contains(&name)).count(), 1, "{name}");
            let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let is_plain = |line: &&str| !line.contains(['\'', '"', '|', '>', '#', '$']);
            let own = examples.lines().filter(|line| line.starts_with(&format!("  bookiefs {name}")));
            // What follows three spaces is a remark.
            let mut own = own.filter_map(|line| line.split("   ").next());
            assert!(own.clone().next().is_some(), "{name} has no example");
            let bad =
                own.find(|line| is_plain(line) && Cli::try_parse_from(line.split_whitespace()).is_err());
            assert_eq!(bad, None);
        }
    }
}
