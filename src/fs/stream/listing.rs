//! Lists the ledgers that a search of a path has to read. A caller learns no name that they could not list.

use super::access::READ;
use super::by_name::Log;
use super::protocol::{BUFFER, Bookmark, Extent, Found, FoundKind, Response};
use crate::catalog::{Body, Ledger, MAX_LOG_PATH};
use crate::fs::{Call, Error, Fs, Invalid, Result};
use crate::ids::{Ino, LedgerId};

/// What one response holds.
struct Page {
    found: Vec<Found>,
    room: usize,
}

impl Page {
    fn new() -> Page {
        // That leaves room for the item that fills it, and for the bookmark.
        Page { found: Vec::new(), room: BUFFER - 2 * MAX_LOG_PATH - 256 }
    }

    /// Returns whether the page can take another.
    fn add(&mut self, path: &[u8], kind: FoundKind) -> bool {
        let found = self.found.push_mut(Found { path: path.into(), kind });
        let size = postcard::experimental::serialized_size(found).expect("plain data always encodes");
        self.room = self.room.saturating_sub(size);
        self.room > 0
    }

    fn end(self, next: Option<Bookmark>) -> Response {
        Response::Listing { found: self.found, next }
    }
}

impl Fs {
    pub(super) fn list_directory(&self, call: &Call, log: &Log, after: u64) -> Result<Response> {
        let catalog = &self.bookie.catalog;
        let mut page = Page::new();
        // It may have been removed since it was found.
        let Some(dir) = catalog.at_path(&log.path) else { return Ok(page.end(None)) };
        if !self.inode(dir)?.is_dir() {
            return Err(Error::NotDirectory);
        }
        if !self.may_list(call, log, dir) {
            return Err(Invalid::NotListable.into());
        }
        for child in catalog.children(dir, after) {
            let kind = child.inode.and_then(|inode| match inode.body {
                Body::Directory => Some(FoundKind::Directory),
                Body::InPlace { .. } => Some(FoundKind::InPlace),
                Body::File(_) if !self.has_right(call, child.ino, READ) => Some(FoundKind::Private),
                Body::File(id) => Some(self.found_ledger(id, &catalog.ledger(id)?)),
                _ => None,
            });
            if kind.is_some_and(|kind| !page.add(&child.name, kind)) {
                return Ok(page.end(Some(Bookmark { path: Vec::new(), position: child.position })));
            }
        }
        Ok(page.end(None))
    }

    /// The parts of the log at this path, and then the former parts of each path below it. A page goes on at the
    /// bookmark's rank of the bookmark's path.
    pub(super) fn list_ledgers(&self, call: &Call, log: &Log, from: &Bookmark) -> Response {
        let prefix = if log.path.is_empty() { Vec::new() } else { [&log.path, &b"/"[..]].concat() };
        let bookmarked = [&prefix[..], &from.path].concat();
        let first = if from.path.is_empty() { log.path.to_vec() } else { bookmarked.clone() };
        let later = self.bookie.catalog.former_paths(&bookmarked);
        let later = later.take_while(|path| path.starts_with(&prefix)).map(|path| (path.into(), 0));
        let mut page = Page::new();
        for (path, rank) in std::iter::once((first, from.position)).chain(later) {
            let relative = path.strip_prefix(&prefix[..]).unwrap_or_default();
            let may_know = self.may_list_way_to(call, log, relative);
            for part in self.parts(&path, rank) {
                // The file that is at a path below is in its directory's listing.
                if part.is_current && !relative.is_empty() {
                    continue;
                }
                if may_know && self.may_read_part(call, log.opened, part.id, &part.ledger) {
                    let has_room = page.add(relative, self.found_ledger(part.id, &part.ledger));
                    // A bookmark has a name, so it comes only after one that the caller may know. No rank comes
                    // after that of the current part, so the page then takes one more.
                    if !has_room && !part.is_current {
                        return page.end(Some(Bookmark { path: relative.into(), position: part.rank + 1 }));
                    }
                } else if part.is_current {
                    page.add(relative, FoundKind::Private);
                }
            }
        }
        page.end(None)
    }

    /// Whether the caller may list those of the directories from that of `log` to a path below it that exist.
    fn may_list_way_to(&self, call: &Call, log: &Log, relative: &[u8]) -> bool {
        let catalog = &self.bookie.catalog;
        let mut dir = catalog.at_path(&log.path).filter(|_| !relative.is_empty());
        for name in relative.split(|byte| *byte == b'/') {
            let Some(known) = dir.filter(|dir| catalog.is_dir(*dir)) else { break };
            if !self.may_list(call, log, known) {
                return false;
            }
            dir = catalog.lookup(known, name);
        }
        true
    }

    fn may_list(&self, call: &Call, log: &Log, dir: Ino) -> bool {
        self.has_right(call, dir, READ) && self.may_search(call, log.opened, dir)
    }

    fn found_ledger(&self, id: LedgerId, ledger: &Ledger) -> FoundKind {
        let catalog = &self.bookie.catalog;
        let stretches = catalog.stretches(id, ledger);
        let has_writers = self.has_writers(ledger.inode);
        let inode = catalog.inode(ledger.inode);
        FoundKind::Ledger(Extent {
            id,
            size: ledger.size,
            earliest: stretches.iter().map(|stretch| stretch.first_time).min().unwrap_or_default(),
            latest: stretches.iter().map(|stretch| stretch.last_time).max().unwrap_or_default(),
            mtime: inode.as_ref().map(|inode| inode.mtime).unwrap_or_default(),
            retired: inode.filter(|_| ledger.is_retired()).map(|inode| inode.ctime),
            has_writers,
            is_final: ledger.is_sealed() || ledger.is_retired() && !has_writers,
        })
    }
}
