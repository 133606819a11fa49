//! `bookiefs check`

use std::io::Write;
use std::path::{Path, PathBuf};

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
  bookiefs check /var/lib/bookiefs/apps --repair
  bookiefs check /var/lib/bookiefs/apps --repair --from /mnt/backup/apps";

/// Verify a store that is not mounted; exits 0 if sound, 1 if repaired, 4 if damaged, 8 if it cannot tell
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    store: StoreArgs,
    /// Salvage what is intact, set the damaged files aside, and rebuild the index
    #[arg(long)]
    repair: bool,
    /// Take the blocks that the store has lost from this backup
    #[arg(long, value_name = "DIR")]
    from: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct StoreArgs {
    pub store: PathBuf,
    /// Its directories, if they have moved or its COOKIE is lost; or the cluster and volume, if it is new
    #[arg(short, value_name = "KEY=VALUE,...")]
    options: Vec<String>,
}

impl StoreArgs {
    pub fn survey(&self, intent: Intent, backup: Option<&Path>) -> Result<(Survey, Settings)> {
        let store = crate::daemon::resolve(&self.store)?;
        let mut sources = Sources::default();
        Layout::recall(&store, &mut sources);
        for options in &self.options {
            sources.add_options(options)?;
        }
        let settings = sources.settings()?;
        let progress = crate::progress::bar("verifying");
        Ok((Survey::take_with(backup, &store, &settings, intent, &progress)?, settings))
    }
}

pub fn run(args: Args) -> Result<u8> {
    let intent = if args.repair { Intent::Repair } else { Intent::Inspect };
    let backup = args.from.as_deref().map(crate::daemon::resolve).transpose()?;
    let (survey, settings) = args.store.survey(intent, backup.as_deref())?;
    for line in survey.notes.iter().chain(&survey.findings) {
        say(line);
    }
    let sound = survey.findings.is_empty();
    let totals = survey.catalog.totals();
    let repaired = match (survey.has_losses(), survey.is_backup()) {
        (false, _) => "repaired",
        (true, false) => "repaired; lost bytes give EIO, and `bookiefs read` and `export` pass over them",
        (true, true) => "repaired; the next `bookiefs backup` copies the lost bytes again",
    };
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
        (false, true) => (REPAIRED, repaired),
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
