//! `bookiefs export`

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::daemon::resolve;
use crate::medium::Intent;
use crate::text;

const EXAMPLES: &str = "\
Examples:
  bookiefs export /var/lib/bookiefs/apps /tmp/apps";

/// Copy every ledger of a store that is not mounted to plain files; needs no FUSE, and writes nothing to the store
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    store: super::check::StoreArgs,
    /// A new or empty directory
    dir: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    let dir = resolve(&args.dir)?;
    let shown = text::path(&args.dir);
    ensure!(
        !dir.starts_with(resolve(&args.store.store)?),
        "{shown} is inside the store; export to another place"
    );
    ensure!(!dir.exists() || is_empty_dir(&dir), "{shown} is not an empty directory; name a new one");
    let (survey, _) = args.store.survey(Intent::Inspect, None)?;
    survey.export_proof(&dir)?;
    let failures = survey.export(&dir, &crate::progress::bar("exporting"))?;
    let problems = [survey.findings, survey.known_losses, failures].concat();
    for line in &problems {
        eprintln!("{line}");
    }
    ensure!(
        problems.is_empty(),
        "the export to {shown} is complete but for the above; any lost bytes are zeros in it"
    );
    Ok(())
}

/// The root of a new filesystem counts as empty.
fn is_empty_dir(dir: &Path) -> bool {
    let Ok(mut entries) = std::fs::read_dir(dir) else { return false };
    entries.all(|entry| entry.is_ok_and(|entry| entry.file_name() == "lost+found"))
}
