//! `bookiefs export`

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::daemon::resolve;
use crate::medium::Intent;
use crate::text;

/// Copy every ledger of a store that is not mounted to plain files; needs no FUSE, and writes nothing to the store
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    store: super::check::Store,
    /// A new or empty directory
    dir: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    let (dir, shown) = (resolve(&args.dir)?, text::path(&args.dir));
    ensure!(
        !dir.starts_with(resolve(&args.store.store)?),
        "{shown} is inside the store; export to another place"
    );
    ensure!(
        !dir.exists()
            || std::fs::read_dir(&dir)
                .is_ok_and(|mut all| all.all(|it| it.is_ok_and(|it| it.file_name() == "lost+found"))),
        "{shown} is not an empty directory; name a new one"
    );
    let (survey, _) = args.store.survey(Intent::Inspect)?;
    let failures = survey.export(&dir, &super::progress_bar("exporting"))?;
    let trouble: Vec<String> =
        survey.findings.iter().cloned().chain(survey.known_losses()).chain(failures).collect();
    trouble.iter().for_each(|line| eprintln!("{line}"));
    ensure!(
        trouble.is_empty(),
        "the export to {shown} is complete but for the above; lost bytes are zeros in it"
    );
    Ok(())
}
