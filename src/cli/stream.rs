//! The commands' end of the stream ioctl.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::errno::Errno;
use nix::sys::statfs::{FUSE_SUPER_MAGIC, fstatfs};

use crate::catalog::{Cursor, LedgerState};
use crate::fs::stream::protocol::{
    Absence, BUFFER, COMMAND, CursorAction, CursorInfo, LedgerInfo, PATH_COMMAND, PathQuestion, PathRequest,
    Request, Response,
};
use crate::fs::{Invalid, RefusedWrites};
use crate::ids::{EntryId, LedgerId, Time};
use crate::text;

pub struct Stream {
    pub file: File,
    pub name: String,
    /// For a part of a log, `file` is a directory, and this has the log's path below it.
    part: Option<(Vec<u8>, LedgerId)>,
}

impl Stream {
    pub fn open(path: &Path) -> Result<Stream> {
        let name = text::path(path);
        let file = open_for_ioctl(path).with_context(|| format!("cannot open {name}"))?;
        ensure!(
            file.metadata()?.is_file() && fstatfs(&file)?.filesystem_type() == FUSE_SUPER_MAGIC,
            not_ours(&name)
        );
        Ok(Stream { file, name, part: None })
    }

    pub fn of_part(dir: File, name: String, path: &Path, ledger: LedgerId) -> Stream {
        Stream { file: dir, name, part: Some((path.as_os_str().as_bytes().into(), ledger)) }
    }

    pub fn ask(&self, request: &Request) -> Result<Response> {
        let Some((path, ledger)) = self.part.clone() else {
            return exchange::<COMMAND>(&self.file, &self.name, request);
        };
        let question = PathQuestion::OnPart { ledger, request: request.clone() };
        exchange::<PATH_COMMAND>(&self.file, &self.name, &PathRequest { path, question })
    }

    pub fn ledgers(&self, request: &Request) -> Result<Vec<LedgerInfo>> {
        match self.ask(request)? {
            Response::Ledgers(ledgers) => Ok(ledgers),
            Response::InPlace { .. } => bail!("{}: {}", self.name, Invalid::InPlace),
            _ => Err(unexpected()),
        }
    }

    pub fn ledger(&self, request: &Request) -> Result<LedgerInfo> {
        self.ledgers(request)?.pop().ok_or_else(unexpected)
    }

    /// The first entry that still exists. For a retired ledger, its own first.
    pub fn start(&self) -> Result<EntryId> {
        let own = self.ledger(&Request::Info)?;
        if matches!(own.state, LedgerState::Retired | LedgerState::Rolled) {
            return Ok(own.entries.start);
        }
        match self.ask(&Request::Read { from: EntryId(0), skip: 0 })? {
            Response::Missing { until, why: Absence::Deleted } => Ok(until),
            _ => Ok(EntryId(0)),
        }
    }

    /// The first entry, from `from` on, whose time is from `since` to `until`.
    pub fn find_within(&self, from: EntryId, since: Time, until: Time) -> Result<Option<EntryId>> {
        match self.ask(&Request::FindWithin { from, since, until }) {
            Ok(Response::Found(entry)) => Ok(Some(entry)),
            Ok(Response::End { .. }) => Ok(None),
            Ok(_) => Err(unexpected()),
            // A mount of the first release does not know the request, and its times never go back.
            Err(error) if error.downcast_ref() == Some(&Errno::EINVAL) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn find(&self, time: Time) -> Result<EntryId> {
        match self.ask(&Request::Find(time))? {
            Response::Found(entry) => Ok(entry),
            _ => Err(unexpected()),
        }
    }

    pub fn cursor(&self, name: &str, user: Option<u32>, action: CursorAction) -> Result<Cursor> {
        let request = Request::Cursor { name: name.into(), user, action };
        match self.ask(&request)? {
            Response::Cursor(cursor) => Ok(cursor),
            _ => Err(unexpected()),
        }
    }

    /// The cursors that the caller may see.
    pub fn cursors(&self) -> Result<Vec<CursorInfo>> {
        all_cursors(|skip| self.ask(&Request::Cursors { skip }))
    }

    /// The path that a ledger of the file's lineage was retired from. A mount of the first release does not say.
    pub fn former_path(&self, ledger: LedgerId) -> Option<Vec<u8>> {
        match self.ask(&Request::FormerPath(ledger)) {
            Ok(Response::Paths(mut paths)) => paths.pop(),
            _ => None,
        }
    }

    /// A mount of the first release does not count them.
    pub fn refused_writes(&self, ledger: LedgerId) -> Option<RefusedWrites> {
        match self.ask(&Request::RefusedWrites(ledger)) {
            Ok(Response::RefusedWrites(refused)) => refused,
            _ => None,
        }
    }

    /// Confirms all that has been written by now.
    pub fn sync(&self) -> Result<()> {
        self.file.sync_all().with_context(|| format!("cannot sync {}; see .bookie/status", self.name))
    }
}

/// `name` is what the request is about, for an error.
pub fn exchange<const IOCTL: u32>(
    file: &File,
    name: &str,
    request: &impl serde::Serialize,
) -> Result<Response> {
    let mut buffer = [0; BUFFER];
    postcard::to_slice(request, &mut buffer).map_err(|_| anyhow!("the request is too long"))?;
    match crate::sys::exchange::<BUFFER, IOCTL>(file, &mut buffer) {
        Err(Errno::ENOTTY) if IOCTL == COMMAND => bail!(not_ours(name)),
        Err(Errno::ENOTTY) => {
            bail!("{name} is not on a bookiefs mount, or that needs `bookiefs restart` to know logs by name")
        }
        sent => sent.with_context(|| format!("cannot ask about {name}"))?,
    }
    match postcard::from_bytes(&buffer).context("the mount's version of bookiefs answers in another way")? {
        Response::Failed(why) => bail!("{name}: {why}"),
        response => Ok(response),
    }
}

/// Joins the pages that `page_from` gives, when it is told how many cursors to skip.
pub fn all_cursors(page_from: impl Fn(u32) -> Result<Response>) -> Result<Vec<CursorInfo>> {
    let mut all = Vec::new();
    loop {
        match page_from(all.len() as u32)? {
            Response::Cursors(page) if page.is_empty() => return Ok(all),
            Response::Cursors(page) => all.extend(page),
            _ => return Err(unexpected()),
        }
    }
}

/// An owner can seal a file that it may only write, so that is tried too.
fn open_for_ioctl(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    // Without O_NONBLOCK, a FIFO would hang.
    options.custom_flags(libc::O_NONBLOCK);
    match options.clone().read(true).open(path) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            options.append(true).open(path).or(Err(error))
        }
        opened => opened,
    }
}

fn not_ours(name: &str) -> String {
    format!("{name} is not a ledger: name a regular file on a bookiefs mount")
}

pub fn unexpected() -> anyhow::Error {
    anyhow!("the mount gave an answer that does not fit the question")
}

/// The last entry before `end`, as the commands show it.
pub fn last_entry(end: EntryId) -> String {
    end.previous().map_or("none".into(), |last| last.to_string())
}
