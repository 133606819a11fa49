//! `bookiefs set`

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::reports::Reports;

const EXAMPLES: &str = "\
Examples:
  bookiefs set /var/log capacity 40GiB
  bookiefs set /var/log retired-max-age none

The change lasts until the next mount, so make it in the config file too.
MOUNTPOINT/.bookie/config lists every setting with its value.";

/// Change a setting of a mount, until the next mount
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Any path on the mount
    mount: PathBuf,
    /// The setting's name, or KEY=VALUE
    key: String,
    #[arg(allow_hyphen_values = true)]
    value: Option<String>,
}

pub fn run(Args { mount, key, value }: Args) -> Result<()> {
    ensure!(value.is_some() || key.contains('='), "{key:?} needs a value, as in `set MOUNT capacity 40GiB`");
    let command = format!("set {key} {}", value.unwrap_or_default());
    ensure!(!command.contains('\n'), "a setting and its value have to be on one line; set one at a time");
    Reports::of(&mount)?.open_control()?.run(&command)
}
