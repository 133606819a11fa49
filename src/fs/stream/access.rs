//! Who may read a ledger that the kernel has not been asked to open.

use crate::catalog::{ACCESS_ACL, Ledger};
use crate::fs::{Call, Fs};
use crate::ids::{Ino, LedgerId};

pub(super) const READ: u16 = libc::S_IROTH as u16;
const SEARCH: u16 = libc::S_IXOTH as u16;

impl Fs {
    pub(super) fn has_right(&self, call: &Call, ino: Ino, right: u16) -> bool {
        let catalog = &self.bookie.catalog;
        let acl = catalog.acl(ino, ACCESS_ACL);
        catalog.inode(ino).is_some_and(|inode| call.caller.has_right(&inode, acl, right))
    }

    /// Whether a caller who has `opened` that inode may read `ledger`, which is of its lineage. Having opened the
    /// file stands in for the way to its retired ledgers and to the rolled files beside it.
    pub(super) fn may_read(&self, call: &Call, opened: Ino, ledger: &Ledger) -> bool {
        let catalog = &self.bookie.catalog;
        if ledger.inode == opened {
            return true;
        }
        let may_reach = || match catalog.parent(ledger.inode) {
            Some(dir) if dir != Ino::RETIRED && Some(dir) != catalog.parent(opened) => {
                self.may_search(call, Ino::ROOT, dir)
            }
            _ => true,
        };
        self.has_right(call, ledger.inode, READ) && may_reach()
    }

    /// Whether a caller who has the directory `opened` could get into `dir`, from there or from the root.
    pub(super) fn may_search(&self, call: &Call, opened: Ino, dir: Ino) -> bool {
        let catalog = &self.bookie.catalog;
        for dir in std::iter::successors(Some(dir), |dir| catalog.parent(*dir)) {
            if !self.has_right(call, dir, SEARCH) {
                return false;
            }
            if dir == opened {
                break;
            }
        }
        true
    }

    /// By name no file has been opened, so a part needs its own read permission, and search permission on its directory.
    pub(super) fn may_read_part(&self, call: &Call, opened: Ino, id: LedgerId, ledger: &Ledger) -> bool {
        let catalog = &self.bookie.catalog;
        let Some(inode) = catalog.inode(ledger.inode) else { return false };
        let may_get_into = |dir: Ino| {
            if dir != Ino::RETIRED {
                return self.may_search(call, opened, dir);
            }
            match self.former_directory(id, ledger) {
                Some(former) => self.may_search(call, opened, former),
                None => call.caller.is_owner_or_root(&inode),
            }
        };
        self.has_right(call, ledger.inode, READ)
            && catalog.names_of(ledger.inode).into_iter().any(|(dir, _)| may_get_into(dir))
    }

    /// The directory that a retired ledger was in, if that is still where it was. One that has come to
    /// its path since says nothing of who was let in.
    fn former_directory(&self, id: LedgerId, ledger: &Ledger) -> Option<Ino> {
        let catalog = &self.bookie.catalog;
        let path = ledger.retired_from().filter(|path| catalog.has_had_path(id, path))?;
        let dir = catalog.at_path(&path[..path.iter().rposition(|byte| *byte == b'/').unwrap_or(0)])?;
        // Inodes, ledgers and moves take their ids from one rising series, so ids tell what came first. The ledger
        // was at the path at its last move, and when an inode was made for it to retire in. A directory that came
        // no later than that is the one that it was in.
        let last_seen = catalog.arrival(id).max(ledger.inode.0);
        let mut way = std::iter::successors(Some(dir), |dir| catalog.parent(*dir));
        way.all(|dir| catalog.directory_arrival(dir) <= last_seen).then_some(dir)
    }
}
