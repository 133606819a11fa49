//! The commands' end of the ioctl that asks about a path.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use nix::errno::Errno;
use nix::sys::statfs::{FUSE_SUPER_MAGIC, fstatfs};

use super::stream::{Stream, exchange, unexpected};
use crate::catalog::NameCursor;
use crate::daemon::resolve;
use crate::fs::BOOKIE_DIR;
use crate::fs::stream::protocol::{
    Bookmark, CursorInfo, Found, NameCursorAction, PATH_COMMAND, Part, PartContent, PathQuestion,
    PathRequest, Response,
};
use crate::ids::{EntryId, LedgerId, Time};
use crate::text;

pub const TOO_MANY_OPEN: &str =
    "too many logs are open at once; name their directory instead, or raise `ulimit -Hn`";

/// All that has been written at one path.
pub struct Log {
    /// The outermost directory on the way that is on the mount and can be opened. The others may be renamed.
    pub dir: File,
    dir_path: PathBuf,
    below_dir: PathBuf,
    pub name: String,
}

/// `None` if it is not on FUSE, or not a directory that the caller may list.
fn open_if_on_fuse(dir: &Path) -> Result<Option<File>> {
    match File::options().read(true).custom_flags(libc::O_DIRECTORY).open(dir) {
        Ok(dir) => Ok(fstatfs(&dir).is_ok_and(|it| it.filesystem_type() == FUSE_SUPER_MAGIC).then_some(dir)),
        Err(error) if error.raw_os_error() == Some(libc::EMFILE) => Err(anyhow!(TOO_MANY_OPEN)),
        Err(_) => Ok(None),
    }
}

impl Log {
    pub fn open(path: &Path) -> Result<Log> {
        let name = text::path(path);
        let path = resolve(path)?;
        let mut ancestors: Vec<_> =
            path.ancestors().filter_map(|dir| Some((dir, dir.metadata().ok()?.dev()))).collect();
        let device = ancestors.first().map(|(_, device)| *device);
        ancestors.truncate(ancestors.iter().take_while(|(_, other)| Some(*other) == device).count());
        for (dir_path, _) in ancestors.into_iter().rev() {
            if let Some(dir) = open_if_on_fuse(dir_path)? {
                return Ok(Log {
                    dir,
                    dir_path: dir_path.into(),
                    below_dir: path.strip_prefix(dir_path)?.into(),
                    name,
                });
            }
        }
        Err(anyhow!("{name} is not on a bookiefs mount, in a directory that you may list"))
    }

    /// The log at `relative` below this path.
    pub fn join(&self, relative: &Path) -> Result<Log> {
        let below_dir = self.below_dir.join(relative);
        let name = text::path(&self.dir_path.join(&below_dir));
        Ok(Log { dir: self.dir.try_clone()?, dir_path: self.dir_path.clone(), below_dir, name })
    }

    /// Messages call it by this name.
    pub fn named(self, name: String) -> Log {
        Log { name, ..self }
    }

    pub fn is_in_reports(&self) -> bool {
        self.below_dir.starts_with(OsStr::from_bytes(BOOKIE_DIR))
    }

    pub fn path(&self) -> PathBuf {
        self.dir_path.join(&self.below_dir)
    }

    pub fn ask(&self, question: PathQuestion) -> Result<Response> {
        let request = PathRequest { path: self.below_dir.as_os_str().as_bytes().into(), question };
        exchange::<PATH_COMMAND>(&self.dir, &self.name, &request)
    }

    /// From the rank `from` on, oldest first.
    pub fn parts(&self, mut from: u64, cursor: Option<&str>, with_holds: bool) -> Result<Vec<Part>> {
        let mut all: Vec<Part> = Vec::new();
        loop {
            let question = PathQuestion::Parts { from, cursor: cursor.map(str::to_owned), with_holds };
            let Response::Parts { parts, has_more } = self.ask(question)? else { return Err(unexpected()) };
            all.extend(parts);
            match all.last() {
                Some(last) if has_more => from = last.rank + 1,
                _ => return Ok(all),
            }
        }
    }

    /// What is in the directory at this path.
    pub fn directory(&self) -> Result<Vec<Found>> {
        self.listing(|from| PathQuestion::Directory { after: from.position })
    }

    /// The ledgers that are or were at this path, and those that have left a path below it.
    pub fn ledgers(&self) -> Result<Vec<Found>> {
        self.listing(PathQuestion::Ledgers)
    }

    fn listing(&self, question: impl Fn(Bookmark) -> PathQuestion) -> Result<Vec<Found>> {
        let mut all = Vec::new();
        let mut bookmark = Some(Bookmark::default());
        while let Some(from) = bookmark {
            let page = self.ask(question(from)).map_err(|error| match error.downcast_ref() {
                Some(Errno::EINVAL) => {
                    anyhow!("{}: its mount is of an older version, so run `bookiefs restart`", self.name)
                }
                _ => error,
            });
            let Response::Listing { found, next } = page? else { return Err(unexpected()) };
            all.extend(found);
            bookmark = next;
        }
        Ok(all)
    }

    pub fn has_parts(&self) -> Result<bool> {
        match self.ask(PathQuestion::Parts { from: 0, cursor: None, with_holds: false })? {
            Response::Parts { parts, .. } => Ok(!parts.is_empty()),
            _ => Err(unexpected()),
        }
    }

    pub fn part(&self, ledger: LedgerId) -> Result<Stream> {
        Ok(Stream::of_part(self.dir.try_clone()?, self.name.clone(), &self.below_dir, ledger))
    }

    /// Where a part is now, if that can be seen from here.
    pub fn location(&self, part: &PartContent) -> PathBuf {
        let path = self.dir_path.join(OsStr::from_bytes(&part.location));
        resolve(&path).unwrap_or(path)
    }

    /// The first entry at or after `time`, with the rank of its part. With none, the end of the last part.
    pub fn find(&self, time: Time) -> Result<(u64, Option<(LedgerId, EntryId)>)> {
        let mut end = (0, None);
        for part in self.parts(0, None, false)? {
            let Some(PartContent { info, .. }) = part.content else {
                end = (part.rank + 1, None);
                continue;
            };
            match self.part(info.id)?.find_within(info.entries.start, time, Time(i64::MAX))? {
                Some(entry) if entry < info.entries.end => return Ok((part.rank, Some((info.id, entry)))),
                _ => end = (part.rank, Some((info.id, info.entries.end))),
            }
        }
        Ok(end)
    }

    /// The paths below this one that ledgers have left.
    pub fn former_paths(&self) -> Result<Vec<PathBuf>> {
        let mut all: Vec<Vec<u8>> = Vec::new();
        loop {
            match self.ask(PathQuestion::FormerPaths { after: all.last().cloned().unwrap_or_default() })? {
                Response::Paths(page) if page.is_empty() => break,
                Response::Paths(page) => all.extend(page),
                _ => return Err(unexpected()),
            }
        }
        Ok(all.iter().map(|path| OsStr::from_bytes(path).into()).collect())
    }

    /// The cursors by name that the caller may see.
    pub fn cursors(&self) -> Result<Vec<CursorInfo>> {
        super::stream::all_cursors(|skip| self.ask(PathQuestion::Cursors { skip }))
    }

    pub fn has_own_cursor(&self, name: &str) -> Result<bool> {
        self.has_cursor(name, nix::unistd::geteuid().as_raw())
    }

    pub fn has_cursor(&self, name: &str, uid: u32) -> Result<bool> {
        Ok(self.cursors()?.iter().any(|cursor| cursor.name == name && cursor.uid == uid))
    }

    pub fn cursor(&self, name: &str, user: Option<u32>, action: NameCursorAction) -> Result<NameCursor> {
        match self.ask(PathQuestion::Cursor { name: name.into(), user, action })? {
            Response::NameCursor(cursor) => Ok(cursor),
            _ => Err(unexpected()),
        }
    }

    /// Has a cursor let go of the parts that it has read.
    pub fn settle(&self, name: &str) -> Result<NameCursor> {
        let settle = || self.cursor(name, None, NameCursorAction::Settle { reported: 0 });
        let mut cursor = settle()?;
        loop {
            let further = settle()?;
            if further == cursor {
                return Ok(cursor);
            }
            cursor = further;
        }
    }

    /// Confirms all that has been written by now.
    pub fn sync(&self) -> Result<()> {
        self.dir.sync_all().with_context(|| format!("cannot sync {}; see .bookie/status", self.name))
    }
}
