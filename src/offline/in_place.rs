//! Compares the in-place files' inodes with their backing files.

use super::Survey;
use super::mend::private_inode;
use crate::catalog::{Body, Change, Inode};
use crate::error::Result;
use crate::format::IN_PLACE_FILES;
use crate::text;

const STORED: Body = Body::InPlace { is_stored: true };

impl Survey {
    /// It comes before the names are mended, which gives one to each inode that it makes.
    pub(super) fn check_in_place_files(&mut self) -> Result<()> {
        if let Some(dir) = &self.in_place_dir {
            self.backing = dir.list()?;
        }
        // In a sound store, a backing file with no inode is one whose deletion was cut short.
        let may_lack_inodes = !self.findings.is_empty();
        for ino in self.backing.keys() {
            if may_lack_inodes && self.catalog.inode(*ino).is_none() {
                self.features.add(IN_PLACE_FILES);
                self.catalog.apply(Change::Inode(*ino, Some(private_inode(STORED))));
            }
        }
        self.backing.retain(|ino, _| self.catalog.inode(*ino).is_some_and(|inode| inode.body.is_in_place()));

        let stored = self.catalog.inodes().filter(|(_, inode)| inode.body == STORED);
        let missing = stored.filter(|(ino, _)| !self.backing.contains_key(ino));
        for (ino, inode) in missing.map(|(ino, inode)| (ino, inode.clone())).collect::<Vec<_>>() {
            let path = self.catalog.describe(ino);
            if self.medium.cluster().is_some() {
                self.notes.push(format!("{path} is an in-place file of another host's, and empty here"));
                continue;
            }
            self.findings
                .push(format!("{path}: its content, in-place/{ino}, is missing, so it reads as empty"));
            self.catalog
                .apply(Change::Inode(ino, Some(Inode { body: Body::InPlace { is_stored: false }, ..inode })));
        }
        if !self.backing.is_empty() {
            let bytes = text::size(self.backing.values().map(|file| file.allocated).sum());
            self.notes.push(format!(
                "{} in-place files take {bytes}; they are there, but have no checksums to be verified by",
                self.backing.len()
            ));
        }
        Ok(())
    }
}
