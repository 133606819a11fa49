//! Which groups an inode counts in.
//!
//! | An inode | Counts in the groups of the directories around | And in the group of the file at |
//! |---|---|---|
//! | with names | each name | each name |
//! | that is rolled | each name | its former path |
//! | that is retired | its former path | its former path |
//! | that is unlinked and open | its last name | its last name |
//! | that was renamed | its former paths too, until the writers of that time close | its first former path that has a group, too |

use super::accounts::Standing;
use super::rotated;
use super::weight::Weight;
use crate::catalog::{Body, Change, ExtensionKey, Inode, Name};
use crate::config::{Quota, Settings};
use crate::format::UNLINKED_PATHS;
use crate::fs::op::Op;
use crate::fs::table::HandleFlags;
use crate::fs::{Call, Fs, Result, xattrs};
use crate::ids::Ino;

impl Fs {
    /// Works out all groups anew. Other calls go on meanwhile, and find each inode counted by the old rules or the new.
    pub fn count_groups(&self) {
        let members = self.accounts.lock().members();
        let has_quotas = self.bookie.context.settings().has_quotas();
        let others = has_quotas.then(|| self.bookie.catalog.inodes()).into_iter().flatten();
        for ino in members.into_iter().chain(others) {
            self.with_op(&Call::default(), |op| op.recount(ino));
        }
    }
}

/// The groups of something new at `path`.
pub(super) fn quotas_at(settings: &Settings, path: &[u8], is_file: bool) -> Vec<Quota> {
    let mut quotas = settings.quotas_of_directories(path);
    if is_file {
        quotas.extend(settings.quota_of_file(path));
    }
    quotas
}

impl Op<'_> {
    pub(in crate::fs) fn counts_groups(&self) -> bool {
        !self.accounts.is_empty() || self.settings.has_quotas()
    }

    /// The inodes to recount once `changes` are committed.
    pub(in crate::fs) fn inodes_to_recount(&self, changes: &[Change]) -> Vec<Ino> {
        if changes.is_empty() || !self.counts_groups() {
            return Vec::new();
        }
        let inode_of = |change: &Change| match change {
            Change::Inode(ino, _) => Some(*ino),
            Change::Ledger(_, Some(ledger)) => Some(ledger.inode),
            Change::Gap(id, ..) => self.catalog.ledger(*id).map(|ledger| ledger.inode),
            _ => None,
        };
        let mut inodes: Vec<_> = changes.iter().filter_map(inode_of).collect();
        // What is gone comes last, so that a group that has only changed its member lives on.
        inodes.sort_by_key(|ino| (changes.contains(&Change::Inode(*ino, None)), *ino));
        inodes.dedup();
        inodes
    }

    pub(in crate::fs) fn recount(&mut self, ino: Ino) {
        let standing = match self.catalog.inode(ino) {
            Some(inode) if ino != Ino::RETIRED && self.settings.has_quotas() => self.standing(ino, &inode),
            _ => Standing::default(),
        };
        self.accounts.set(ino, standing);
    }

    fn standing(&self, ino: Ino, inode: &Inode) -> Standing {
        let names = self.catalog.names_of(ino);
        let in_tree = names.iter().filter(|(dir, _)| *dir != Ino::RETIRED);
        let paths: Vec<Name> = in_tree.map(|(dir, name)| self.catalog.path_in(*dir, name).into()).collect();
        let mut standing =
            Standing { weight: self.weight(ino), ledger: inode.ledger(), ..Standing::default() };
        standing.quotas = self.quotas_with_names(ino, &paths);
        if inode.is_dir() {
            standing.own_quota = self.settings.quota_of_directory(paths.first().map_or(&[], |path| path));
        }
        if let Some((_, ledger)) = self.catalog.ledger_of(ino)
            && let [(dir, name)] = &names[..]
            && (*dir == Ino::RETIRED || rotated::origin(name).is_some())
        {
            standing.part_time = Some(if ledger.entries() == 0 { inode.mtime } else { ledger.last_time });
        }
        standing
    }

    pub(super) fn weight(&self, ino: Ino) -> Weight {
        let Some(inode) = self.catalog.inode(ino) else { return Weight::default() };
        let weight = Weight {
            names: if inode.is_dir() { 1 } else { inode.links.into() },
            xattr_bytes: xattrs::bytes_of(&self.catalog.xattrs(ino)),
            ..Weight::default()
        };
        match &inode.body {
            Body::Symlink(target) => return weight.with_path(target),
            Body::InPlace { .. } => return Weight { bytes: self.fs.in_place.charge(ino), ..weight },
            _ => {}
        }
        let Some((id, ledger)) = self.catalog.ledger_of(ino) else { return weight };
        let gaps = self.catalog.gap_totals(id);
        let moved_from = self.catalog.moved_from(id);
        let paths = moved_from.iter().map(|path| &path[..]).chain(ledger.retired_from());
        Weight {
            bytes: ledger.size.saturating_sub(gaps.zeros),
            entries: ledger.entries(),
            gaps: gaps.count,
            ..paths.fold(weight, Weight::with_path)
        }
    }

    /// The groups that `ino` is in, if `paths` are its names in the tree.
    pub(super) fn quotas_with_names(&self, ino: Ino, paths: &[Name]) -> Vec<Quota> {
        let mut around = paths.to_vec();
        if self.catalog.is_orphan(ino) {
            // With no room for that row, it stays where it was for as long as this worker does.
            let Some(path) = self.catalog.extension(&self.unlinked_path_key(ino)) else {
                return self.accounts.quotas_of(ino);
            };
            around.push(path);
        }
        let mut own = if self.fs.is_in_place(ino) { around.clone() } else { Vec::new() };
        let mut former_group = None;
        if let Some((id, ledger)) = self.catalog.ledger_of(ino) {
            own = ledger.retired_from().map_or_else(|| around.clone(), |path| vec![path.into()]);
            if around.is_empty() {
                around.clone_from(&own);
            }
            let moved_from = self.catalog.moved_from(id);
            former_group = moved_from.iter().find_map(|path| self.settings.quota_of_file(path));
            // A file that has left a name stays in the groups around that, until its writers of that time close it.
            for (position, path) in moved_from.into_iter().enumerate() {
                if self.files.any_writer_has(ino, HandleFlags::rename(position)) {
                    around.push(path);
                }
            }
        }
        let of_directories = around.iter().flat_map(|path| self.settings.quotas_of_directories(path));
        let of_files = own.iter().filter_map(|path| self.settings.quota_of_file(path));
        let mut quotas: Vec<_> = of_directories.chain(of_files).chain(former_group).collect();
        quotas.sort_by(|one, other| one.group.cmp(&other.group));
        quotas.dedup();
        quotas
    }

    /// Stages the last path of a file that is in a group, and is about to be unlinked while open.
    pub(in crate::fs) fn note_unlinked_path(&mut self, ino: Ino, path: &[u8]) -> Result<()> {
        if self.accounts.member(ino).is_none() || !self.fs.bookie.committer.has_room_for_rows() {
            return Ok(());
        }
        let retired = self.catalog.ledger_of(ino).filter(|_| self.catalog.parent(ino) == Some(Ino::RETIRED));
        let path = retired.as_ref().and_then(|(_, ledger)| ledger.retired_from()).unwrap_or(path);
        if self.fs.bookie.upgrader.offer(&UNLINKED_PATHS)? {
            self.changes.push(Change::Extension(self.unlinked_path_key(ino), Some(path.into())));
        }
        Ok(())
    }

    fn unlinked_path_key(&self, ino: Ino) -> ExtensionKey {
        match self.catalog.ledger_of(ino) {
            Some((id, _)) => ExtensionKey::of_ledger(id, UNLINKED_PATHS.tag),
            None => ExtensionKey::of_inode(ino, UNLINKED_PATHS.tag),
        }
    }
}
