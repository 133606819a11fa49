//! `bookiefs backup`

use std::io::{Write, stdout};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::bulk::{BlockFile, Deleted};
use super::log::Log;
use super::reports::Reports;
use crate::backup::{self, InPlaceCopy, InPlaceOutcome, Source, Summary};
use crate::daemon::mounts::{self, Mount};
use crate::daemon::resolve;
use crate::entry_log::{LogReader, segment_id};
use crate::fs::Image;
use crate::fs::stream::bulk::Fetched;
use crate::fs::stream::protocol::PathQuestion;
use crate::ids::{Ino, LedgerId, LogId};
use crate::medium::{BackupDir, DirId, LiveLogs};
use crate::{test_hooks, text};

const EXAMPLES: &str = "\
Examples:
  bookiefs backup /var/log /mnt/backup/web1
  bookiefs mount /mnt/backup/web1 /mnt/old-logs -o ro";

/// Make a directory a copy of a mount's store, as of one instant; run again, it copies only what is new
///
/// Writers go on meanwhile. The copy is a store of its own: mount it with -o ro to read it, or without to restore it.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A mount or a follower
    mountpoint: PathBuf,
    /// A new or empty directory, or the last backup of this store
    dir: PathBuf,
}

struct MountedSource<'a> {
    reports: Reports,
    root: &'a Log,
    logs: LiveLogs,
    in_place: InPlaceCopy,
}

impl Source for MountedSource<'_> {
    fn image(&self) -> Result<Image> {
        read_image(&self.reports)
    }

    fn fetch(
        &self,
        ledger: LedgerId,
        bytes: Range<u64>,
        visit: &mut dyn FnMut(Fetched) -> Result<()>,
    ) -> Result<bool> {
        match BlockFile::open(self.root, ledger).and_then(|file| file.fetch(bytes, visit)) {
            Err(error) if error.is::<Deleted>() => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    fn open_log(&self, log: LogId, dir: DirId) -> Option<LogReader> {
        Some(LogReader { log, file: self.logs.open(segment_id(log, dir))? })
    }

    fn copy_in_place_file(&self, ino: Ino) -> Result<InPlaceOutcome> {
        Ok(self.in_place.copy(ino)?)
    }
}

fn read_image(reports: &Reports) -> Result<Image> {
    let image = Image::decode(&reports.read_bytes("image")?);
    image.context("the mount is of a newer version; use the bookiefs that it runs")
}

pub fn run(args: Args) -> Result<()> {
    let mount = super::find_mount(&args.mountpoint)?;
    let dir = resolve(&args.dir)?;
    let root = Log::open(&mount.mountpoint)?;
    let summary =
        back_up(mount, &root, &dir).with_context(|| format!("cannot back up to {}", text::path(&dir)))?;
    let totals = summary.catalog.totals();
    let [content, stored, copied] = [totals.bytes, totals.log_bytes, summary.copied_bytes].map(text::size);
    let ledgers = totals.ledgers;
    writeln!(
        stdout(),
        "as of {}: {ledgers} ledgers, {content} in {stored}, of which {copied} is new",
        summary.time
    )?;
    if summary.in_place_bytes > 0 {
        writeln!(stdout(), "and {} of in-place files that have changed", text::size(summary.in_place_bytes))?;
    }
    for ino in &summary.absent_in_place {
        super::warn(format!(
            "{}: this host has no content for that in-place file, so the backup has only what it had before",
            summary.catalog.describe(*ino)
        ));
    }
    for (ledger, bytes) in &summary.unreadable {
        let path = summary.catalog.describe_ledger(*ledger);
        super::warn(format!("{path}: bytes {} to {} cannot be read", bytes.start, bytes.end - 1));
    }
    if !summary.unreadable.is_empty() {
        bail!(
            "the backup lacks those bytes, and the next tries them again; `bookiefs events` says what is wrong"
        );
    }
    if let Err(error) = root.ask(PathQuestion::BackedUp(summary.time)) {
        super::warn(format!("the backup is made, but `status` will not show it: {error:#}"));
    }
    Ok(())
}

fn back_up(mount: Mount, root: &Log, dir: &Path) -> Result<Summary> {
    let is_on_mount = mounts::locate(dir).is_ok_and(|(other, _)| other.store == mount.store);
    ensure!(
        !is_on_mount && !dir.starts_with(&mount.store),
        "it is in the mount or its store; name another place"
    );
    super::check_place_for_dir(dir)?;
    let reports = Reports { mount };
    let image = read_image(&reports)?;
    let mut target = BackupDir::open(dir, image.head.store)?;
    let logs = LiveLogs::of(&reports.mount.store, image.head.store);
    let source =
        MountedSource { logs, in_place: InPlaceCopy::new(&reports.mount.store, dir)?, reports, root };
    let bar = crate::progress::bar("copying");
    let summary = backup::run(&source, image, &*target.medium, target.is_new(), &bar)?;
    test_hooks::die_if_asked("backup-committed");
    target.finish()?;
    source.in_place.delete_others(&summary.catalog)?;
    Ok(summary)
}
