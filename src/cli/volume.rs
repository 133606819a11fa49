//! `bookiefs volume`

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;

use crate::config::{Address, ConfigFile, Security, Sources, volume_name};
use crate::medium::volume;

const EXAMPLES: &str = "\
Examples:
  bookiefs volume list zk://127.0.0.1:2181/ledgers
  bookiefs volume list zk://zk1:2281/ledgers --config /etc/bookiefs/apps.toml
  bookiefs volume destroy zk://127.0.0.1:2181/ledgers web1";

/// List, look into or destroy the volumes on a BookKeeper cluster
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the volumes, with their quorums and who holds them
    List(Cluster),
    /// List the BookKeeper ledgers that a volume is made of
    Ledgers(Volume),
    /// Print the confirmed entries of any BookKeeper ledger, end to end, verifying their digests
    Cat {
        #[command(flatten)]
        cluster: Cluster,
        /// BookKeeper's id for it
        ledger: u64,
    },
    /// Delete a volume and every file on it, for good
    Destroy {
        #[command(flatten)]
        volume: Volume,
        /// Even if a host holds it; that host turns read-only
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
struct Cluster {
    /// Such as zk://zk1:2181/ledgers
    #[arg(value_name = "CLUSTER", value_parser = |text: &str| Address::parse(text).map_err(with_subject))]
    address: Address,
    /// For a secured cluster: a mount's config file, of which only the security settings count
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The same settings, such as tls-ca=FILE
    #[arg(short, value_name = "KEY=VALUE,...")]
    options: Vec<String>,
}

impl Cluster {
    fn security(&self) -> Result<Security> {
        let mut sources = Sources::default();
        // The security settings are refused without these two, which the file need not have.
        sources.remember([("cluster", self.address.to_string()), ("volume", "any".into())]);
        sources.file = self.config.as_deref().map(ConfigFile::read).transpose()?;
        for options in &self.options {
            sources.add_options(options)?;
        }
        Ok(sources.settings()?.security)
    }
}

#[derive(clap::Args)]
struct Volume {
    #[command(flatten)]
    cluster: Cluster,
    #[arg(value_parser = |text: &str| volume_name(text).map_err(with_subject))]
    name: String,
}

fn with_subject(predicate: String) -> String {
    format!("it {predicate}")
}

pub fn run(args: Args) -> Result<()> {
    let mut out = std::io::stdout().lock();
    let rows = match args.action {
        Action::List(cluster) => volume::list(&cluster.address, &cluster.security()?)?,
        Action::Ledgers(Volume { cluster, name }) => {
            volume::ledgers(&cluster.address, &cluster.security()?, &name)?
        }
        Action::Cat { cluster, ledger } => {
            return volume::read_ledger(&cluster.address, &cluster.security()?, ledger, |data| {
                anyhow::Ok(out.write_all(data)?)
            });
        }
        Action::Destroy { volume: Volume { cluster, name }, force } => {
            return Ok(volume::destroy(&cluster.address, &cluster.security()?, &name, force)?);
        }
    };
    for row in rows {
        writeln!(out, "{row}")?;
    }
    Ok(())
}
