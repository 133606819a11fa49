//! The commands' end of the stream ioctl.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::errno::Errno;
use nix::sys::statfs::{FUSE_SUPER_MAGIC, fstatfs};

use crate::catalog::Cursor;
use crate::fs::stream::protocol::{BUFFER, COMMAND, CursorAction, LedgerInfo, Request, Response};
use crate::ids::{EntryId, LedgerId, Time};
use crate::text;

pub struct Stream {
    pub file: File,
    pub name: String,
}

impl Stream {
    pub fn open(path: &Path) -> Result<Stream> {
        let name = text::path(path);
        // Without O_NONBLOCK, a FIFO would hang. An owner can seal a file that it may only write.
        let open =
            |read: bool| File::options().read(read).append(!read).custom_flags(libc::O_NONBLOCK).open(path);
        let file = open(true).or_else(|error| {
            if error.kind() == ErrorKind::PermissionDenied { open(false).or(Err(error)) } else { Err(error) }
        });
        let file = file.with_context(|| format!("cannot open {name}"))?;
        ensure!(
            file.metadata()?.is_file() && fstatfs(&file)?.filesystem_type() == FUSE_SUPER_MAGIC,
            not_ours(&name)
        );
        Ok(Stream { file, name })
    }

    pub fn ask(&self, request: &Request) -> Result<Response> {
        let mut buffer = [0; BUFFER];
        postcard::to_slice(request, &mut buffer).map_err(|_| anyhow!("the request is too long"))?;
        match crate::sys::exchange::<BUFFER, COMMAND>(&self.file, &mut buffer) {
            Err(Errno::ENOTTY) => bail!(not_ours(&self.name)),
            sent => sent.with_context(|| format!("cannot ask about {}", self.name))?,
        }
        match postcard::from_bytes(&buffer)
            .context("the mount's version of bookiefs answers in another way")?
        {
            Response::Failed(why) => bail!("{}: {why}", self.name),
            response => Ok(response),
        }
    }

    pub fn ledgers(&self, request: &Request) -> Result<Vec<LedgerInfo>> {
        if let Response::Ledgers(ledgers) = self.ask(request)? { Ok(ledgers) } else { Err(unexpected()) }
    }

    pub fn ledger(&self, request: &Request) -> Result<LedgerInfo> {
        self.ledgers(request)?.pop().ok_or_else(unexpected)
    }

    /// The first entry that still exists. For a retired ledger, its own first.
    pub fn start(&self) -> Result<EntryId> {
        let own = self.ledger(&Request::Info)?;
        let earlier = if own.state == "retired" {
            Vec::new()
        } else {
            self.ledgers(&Request::Earlier { after: LedgerId(0) })?
        };
        Ok(earlier.first().unwrap_or(&own).entries.start)
    }

    pub fn find(&self, time: Time) -> Result<EntryId> {
        if let Response::Found(entry) = self.ask(&Request::Find(time))? {
            Ok(entry)
        } else {
            Err(unexpected())
        }
    }

    pub fn cursor(&self, name: &str, user: Option<u32>, action: CursorAction) -> Result<Cursor> {
        let request = Request::Cursor { name: name.into(), user, action };
        if let Response::Cursor(cursor) = self.ask(&request)? { Ok(cursor) } else { Err(unexpected()) }
    }

    /// Confirms all that has been written by now.
    pub fn sync(&self) -> Result<()> {
        self.file.sync_all().with_context(|| format!("cannot sync {}; see .bookie/status", self.name))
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
