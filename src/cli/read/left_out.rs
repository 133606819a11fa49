//! Warns of what a path has had, and a read does not deliver. A warning that cannot be worked out is left out.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use anyhow::Result;

use super::Args;
use crate::cli::log::Log;
use crate::cli::stream::Stream;
use crate::fs::is_compressed;
use crate::fs::stream::protocol::{LedgerInfo, PathQuestion, Request, Response};
use crate::ids::{LedgerId, Time};
use crate::{cli, text};

/// So many names in a directory are looked at for compressed parts.
const MAX_NAMES: usize = 10_000;

/// For a read by inode, whose file has the ledger `own`.
pub fn warn(args: &Args, stream: &Stream, own: LedgerId) {
    // Entries are numbered within a lineage, so whoever names one means that lineage.
    if args.from_entry.is_some() {
        return;
    }
    let parts = count(args, own, args.since.unwrap_or_default(), args.cursor.clone());
    if parts > 0 {
        let files = if parts == 1 { "another file".into() } else { format!("{parts} other files") };
        cli::warn(format!(
            "{}: this leaves out the entries of {files} that had this name; to get them too, use --by-name",
            stream.name
        ));
    }
    let is_own =
        |name: &str, uid| Some(name) == args.cursor.as_deref() && uid == nix::unistd::geteuid().as_raw();
    let has_begun =
        || stream.cursors().is_ok_and(|all| all.iter().any(|cursor| is_own(&cursor.name, cursor.uid)));
    if args.cursor.is_none() || !has_begun() {
        warn_of_compressed_parts(args);
    }
}

fn count(args: &Args, opened: LedgerId, since: Time, cursor: Option<String>) -> u64 {
    let question =
        PathQuestion::LeftOut { opened, since, until: args.until.unwrap_or(Time(i64::MAX)), cursor };
    match Log::open(args.file()).and_then(|log| log.ask(question)) {
        Ok(Response::Count(parts)) => parts,
        _ => 0,
    }
}

/// For a read by name with no cursor, or with a new one.
pub fn warn_by_name(args: &Args, log: &Log) {
    warn_of_compressed_parts(args);
    if args.cursor.is_some() && args.file().is_symlink() {
        cli::warn(format!(
            "{} is a symbolic link, and the cursor belongs to {}; when the link changes, read that once more",
            log.name,
            text::path(&log.path())
        ));
    }
    if has_lineage_elsewhere(args, log).unwrap_or(false) {
        cli::warn(format!(
            "{}: this leaves out what the file had under an earlier name; to get that, read it without --by-name",
            log.name
        ));
    }
}

/// Whether the file at the path had rolled before it came there.
fn has_lineage_elsewhere(args: &Args, log: &Log) -> Result<bool> {
    let earlier = Stream::open(args.file())?.ledgers(&Request::Earlier { after: LedgerId(0) })?;
    let is_wanted = |ledger: &&LedgerInfo| args.since.is_none_or(|since| ledger.last_time >= since);
    let Some(oldest) = earlier.iter().find(is_wanted) else { return Ok(false) };
    let parts = log.parts(0, None, false)?;
    Ok(!parts.iter().filter_map(|part| part.content.as_ref()).any(|part| part.info.id == oldest.id))
}

/// logrotate's `compress` deletes a ledger, and leaves its bytes in a file with no times.
fn warn_of_compressed_parts(args: &Args) {
    let Ok(path) = crate::daemon::resolve(args.file()) else { return };
    let (Some(dir), Some(own_name)) = (path.parent(), path.file_name()) else { return };
    let Ok(listing) = std::fs::read_dir(dir) else { return };
    let is_part = |entry: &std::fs::DirEntry| {
        let name = entry.file_name();
        let is_recent =
            |since| entry.metadata().and_then(|it| it.modified()).is_ok_and(|at| Time::from(at) >= since);
        matches!(name.as_bytes().strip_prefix(own_name.as_bytes()), Some([b'.' | b'-', b'0'..=b'9', ..]))
            && is_compressed(name.as_bytes())
            && args.since.is_none_or(is_recent)
    };
    let names: Vec<_> =
        listing.take(MAX_NAMES).flatten().filter(is_part).map(|entry| entry.file_name()).collect();
    if let Some(first) = names.iter().min() {
        cli::warn(format!(
            "{}: this leaves out what was compressed into {}; use zcat for that, and rotate with nocompress",
            text::path(args.file()),
            text::first_of(&text::escape(first.as_bytes()), names.len())
        ));
    }
}

/// Tells a follower by inode when another file gets entries under its name.
pub struct NameWatch<'a> {
    args: &'a Args,
    stream: &'a Stream,
    inode: u64,
    began: Time,
    has_warned: bool,
}

impl<'a> NameWatch<'a> {
    pub fn new(args: &'a Args, stream: &'a Stream) -> Result<NameWatch<'a>> {
        Ok(NameWatch {
            args,
            stream,
            inode: stream.file.metadata()?.ino(),
            began: Time::now(),
            has_warned: false,
        })
    }

    pub fn warn_if_taken(&mut self) {
        if !self.has_warned
            && self.args.file().metadata().is_ok_and(|found| found.ino() != self.inode)
            && let Ok(own) = self.stream.ledger(&Request::Info)
            && count(self.args, own.id, self.began, None) > 0
        {
            self.has_warned = true;
            cli::warn(format!(
                "{}: another file has this name now; to follow the name, use -F",
                self.stream.name
            ));
        }
    }
}
