//! `bookiefs check`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::config::{Settings, Sources};
use crate::medium::{Intent, Layout};
use crate::offline::Survey;
use crate::text;

// As fsck's.
const REPAIRED: u8 = 1;
const DAMAGED: u8 = 4;
pub const FAILED: u8 = 8;
pub const USAGE: u8 = 16;

const EXAMPLES: &str = "\
Examples:
  bookiefs check /var/lib/bookiefs/apps
  bookiefs check /var/lib/bookiefs/apps --repair";

/// Verify a store that is not mounted; exits 0 if sound, 1 if repaired, 4 if damaged, 8 if it cannot tell
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    store: StoreArgs,
    /// Salvage what is intact, set the damaged files aside, and rebuild the index
    #[arg(long)]
    repair: bool,
}

#[derive(clap::Args)]
pub struct StoreArgs {
    pub store: PathBuf,
    /// Its directories, if they have moved or its COOKIE is lost; or the cluster and volume, if it is new
    #[arg(short, value_name = "KEY=VALUE,...")]
    options: Vec<String>,
}

impl StoreArgs {
    pub fn survey(&self, intent: Intent) -> Result<(Survey, Settings)> {
        let store = crate::daemon::resolve(&self.store)?;
        let mut sources = Sources::default();
        Layout::recall(&store, &mut sources);
        for options in &self.options {
            sources.add_options(options)?;
        }
        let settings = sources.settings()?;
        let progress = crate::progress::bar("verifying");
        Ok((Survey::take(&store, &settings, intent, &progress)?, settings))
    }
}

pub fn run(args: Args) -> Result<u8> {
    let (survey, settings) = args.store.survey(if args.repair { Intent::Repair } else { Intent::Inspect })?;
    for line in survey.notes.iter().chain(&survey.findings) {
        say(line);
    }
    let sound = survey.findings.is_empty();
    let totals = survey.catalog.totals();
    if args.repair {
        let set_aside = survey
            .repair(settings)
            .context("the repair did not finish; `bookiefs export` needs no room in the store")?;
        for path in set_aside {
            say(&format!("set aside: {path}"));
        }
    }
    let (code, verdict) = match (sound, args.repair) {
        (true, _) => (0, "sound"),
        (false, true) => {
            (REPAIRED, "repaired; lost bytes give EIO, and `bookiefs read` and `export` pass over them")
        }
        (false, false) => {
            (DAMAGED, "damaged; nothing was changed, and with --repair the outcome is as listed")
        }
    };
    say(&format!("{} ledgers, {}: {verdict}", totals.ledgers, text::size(totals.bytes)));
    Ok(code)
}

/// Prints a line, and ignores a closed pipe: the repair and the exit code matter even if nobody reads on.
fn say(line: &str) {
    let _ = writeln!(std::io::stdout(), "{line}");
}
