//! The text after `-o`: how it is split, and the options in it that mount(8) has for any filesystem.

use serde::{Deserialize, Serialize};

use super::BadSetting;

/// The generic options that change nothing here.
const IGNORED: &str = "defaults auto noauto nofail _netdev user nouser users nousers owner noowner group nogroup \
    dev nodev suid nosuid atime noatime relatime norelatime strictatime nostrictatime diratime nodiratime \
    lazytime nolazytime iversion noiversion mand nomand async silent loud comment helper uhelper seclabel \
    default_permissions nonempty";

/// The generic options that the kernel is told of, or the operator warned of. They matter only while
/// the mount is made, so the supervisor's protocol carries no more of them than it was released with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GenericOptions {
    pub no_exec: bool,
    #[serde(skip)]
    pub no_symfollow: bool,
    #[serde(skip)]
    pub dirsync: bool,
    /// SELinux's labels, each as the kernel takes it: `context="..."`.
    #[serde(skip)]
    pub contexts: Vec<String>,
}

impl GenericOptions {
    /// Returns whether the option is a generic one. Of two opposites, the later wins.
    pub(super) fn take(&mut self, name: &str, value: &str) -> bool {
        match name {
            "exec" | "noexec" => self.no_exec = name == "noexec",
            "symfollow" | "nosymfollow" => self.no_symfollow = name == "nosymfollow",
            "dirsync" => self.dirsync = true,
            "context" | "fscontext" | "defcontext" | "rootcontext" => {
                self.contexts.push(format!("{name}=\"{value}\""));
            }
            _ => {
                let is_for_other_programs = name.starts_with("x-") || name.starts_with("X-");
                return is_for_other_programs || IGNORED.split(' ').any(|ignored| ignored == name);
            }
        }
        true
    }
}

/// Each option's name and value. A value may be in quotes, as in fstab, and can then have commas.
pub(super) fn split(options: &str) -> Result<Vec<(&str, &str)>, BadSetting> {
    let mut pairs = Vec::new();
    let mut rest = options;
    while !rest.is_empty() {
        let (name, after_name) = rest.split_at(rest.find([',', '=']).unwrap_or(rest.len()));
        let (value, after_value) = split_value(after_name.strip_prefix('=').unwrap_or(after_name))
            .ok_or_else(|| BadSetting(format!("the quotes after {name:?} must enclose its whole value")))?;
        if !name.trim().is_empty() || !value.is_empty() {
            pairs.push((name.trim(), value));
        }
        rest = after_value;
    }
    Ok(pairs)
}

/// The value that `text` starts with, and what follows its comma.
fn split_value(text: &str) -> Option<(&str, &str)> {
    let text = text.trim_start();
    let Some(quote @ ('"' | '\'')) = text.chars().next() else {
        let (value, rest) = text.split_once(',').unwrap_or((text, ""));
        return Some((value.trim_end(), rest));
    };
    let (value, rest) = text[1..].split_once(quote)?;
    match rest.trim_start() {
        "" => Some((value, "")),
        rest => Some((value, rest.strip_prefix(',')?)),
    }
}
