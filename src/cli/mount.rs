//! `bookiefs mount`

use std::path::PathBuf;

use anyhow::Result;

use crate::config::{ConfigFile, Sources};

const EXAMPLES: &str = "\
Examples:
  bookiefs mount ~/store ~/logs -o capacity=64MiB
  bookiefs mount /srv/store /var/log/apps -o on-truncate=retire,retired-max-age=30d
  bookiefs mount /srv/store /var/log/apps --config /etc/bookiefs/apps.toml
  bookiefs mount /srv/store /var/log/apps -o cluster=zk://zk1:2181/ledgers,volume=web1

MOUNTPOINT/.bookie/config lists every setting with its value.";

/// Mount a store, creating it and the mount point if need be
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The directory that holds the ledgers
    store: PathBuf,
    /// Where they appear as files
    mountpoint: PathBuf,
    /// Settings, which win over the config file
    #[arg(short, value_name = "KEY=VALUE,...")]
    options: Vec<String>,
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Stay until unmounted, and log to stderr
    #[arg(long)]
    foreground: bool,
    /// Exit with this when when-full=stop ends a mount in the foreground, to tell that from a failure
    #[arg(long, value_name = "CODE", default_value_t = 1)]
    pub(super) stop_exit_code: u8,
}

pub fn run(args: Args) -> Result<()> {
    let mut sources = Sources::default();
    sources.file = args.config.as_deref().map(ConfigFile::read).transpose()?;
    sources.add_options(&args.options.join(","))?;
    for warning in crate::daemon::mount(&args.store, &args.mountpoint, sources, args.foreground)? {
        super::warn(warning);
    }
    Ok(())
}
