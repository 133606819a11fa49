//! `bookiefs rules`

use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};

use super::log::Log;
use crate::config::{ConfigFile, NameKind, Sources, Tree, show_size};
use crate::daemon::{mounts, resolve};
use crate::fs::stream::protocol::Hold;
use crate::text;

const EXAMPLES: &str = "\
Examples:
  bookiefs rules /var/log/nginx/access.log
  bookiefs rules /var/log/audit/";

/// Show each setting in force for a path, and the rule that it comes from
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A file or a directory on a mount. It need not exist
    path: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    let (mount, mut path) = mounts::locate(&resolve(&args.path)?)?;
    ensure!(
        !path.starts_with(".bookie"),
        "no rule applies in .bookie; a retired ledger follows the rules of the path that it had, so name that"
    );
    let mut sources = Sources::default();
    sources.file = Some(ConfigFile::read(&mount.mountpoint.join(".bookie/config"))?);
    let settings = sources.settings()?;

    let mut out = std::io::stdout().lock();
    let metadata = fs::metadata(&args.path).ok();
    if metadata.as_ref().is_some_and(|found| found.is_dir())
        || args.path.as_os_str().as_bytes().ends_with(b"/")
    {
        path.push("*");
        writeln!(out, "/{}, for a file there that no rule picks by its name", text::path(&path))?;
    } else {
        writeln!(out, "/{}", text::path(&path))?;
    }
    for setting in settings.in_force(path.as_os_str().as_bytes()) {
        writeln!(out, "{:<16} {:<8} {}", setting.name, setting.value, setting.origin)?;
    }
    let below_root = path.as_os_str().as_bytes();
    for quota in
        settings.quotas_of_directories(below_root).into_iter().chain(settings.quota_of_file(below_root))
    {
        writeln!(
            out,
            "{:<16} {:<8} rule {} (path = {:?}), for the group {}, with over-quota={}",
            "quota",
            show_size(quota.bytes),
            quota.rule + 1,
            settings.pattern_of_rule(quota.rule),
            text::escape(&quota.group),
            quota.over_quota
        )?;
    }
    if let Some(file) = metadata.filter(|found| found.is_file() && found.nlink() > 1) {
        writeln!(
            out,
            "The file has {} names, and the strictest of their rules applies. The above is for this name.",
            file.nlink()
        )?;
    }
    if let Some(left) = min_age_left(&args.path) {
        writeln!(
            out,
            "min-age protects the file for another {}, counting the paths that it has had.",
            text::duration(left)
        )?;
    }
    let tree = WayTo { mountpoint: &mount.mountpoint, path: &path };
    for doubt in settings.doubts(&tree, &[&mount.mountpoint, &mount.store]) {
        if !doubt.is_guess() {
            super::warn(doubt);
        }
    }
    Ok(())
}

fn min_age_left(path: &Path) -> Option<Duration> {
    let current = Log::open(path).ok()?.parts(u64::MAX, None, true).ok()?.pop()?.content?;
    current
        .holds
        .into_iter()
        .find_map(|hold| if let Hold::MinAge { left } = hold { Some(left) } else { None })
}

/// The mount, of which only the file that was asked about and its directories are listed.
struct WayTo<'a> {
    mountpoint: &'a Path,
    path: &'a Path,
}

impl Tree for WayTo<'_> {
    fn kind_of(&self, path: &str) -> Option<NameKind> {
        let found = fs::symlink_metadata(self.mountpoint.join(path)).ok()?;
        Some(if found.is_dir() {
            NameKind::Directory
        } else if found.is_file() {
            NameKind::File
        } else {
            NameKind::Other
        })
    }

    fn sample(&self) -> Vec<(Vec<u8>, NameKind)> {
        let kinds = std::iter::once(NameKind::File).chain(std::iter::repeat(NameKind::Directory));
        self.path.ancestors().map(|path| path.as_os_str().as_bytes().to_vec()).zip(kinds).collect()
    }
}
