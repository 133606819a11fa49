//! Where an in-place file is made, and where none may be: under `min-age`, which could not protect it.

use crate::catalog::{Body, Inode};
use crate::format::IN_PLACE_FILES;
use crate::fs::op::Op;
use crate::fs::{Forbidden, Result};
use crate::ids::Ino;

impl Op<'_> {
    /// The body of a new regular file, unless that is to be a ledger.
    pub(in crate::fs) fn in_place_body_at(&self, dir: Ino, name: &[u8]) -> Result<Option<Body>> {
        let policy = self.policy_of_name(dir, name);
        if policy.in_place && policy.min_age.is_some() {
            return Err(Forbidden::InPlaceUnderMinAge.into());
        }
        Ok(policy.in_place.then_some(Body::InPlace { is_stored: false }))
    }

    pub(in crate::fs) fn check_in_place_file_may_be_at(&self, inode: &Inode, path: &[u8]) -> Result<()> {
        if inode.body.is_in_place() && self.settings.policy_for(|| path.to_vec()).min_age.is_some() {
            return Err(Forbidden::InPlaceUnderMinAge.into());
        }
        Ok(())
    }

    /// Checks all that is at or below `top`.
    pub(in crate::fs) fn check_in_place_files_may_move(
        &self,
        top: Ino,
        old: &[u8],
        new: &[u8],
    ) -> Result<()> {
        if !self.fs.bookie.upgrader.features().contains(IN_PLACE_FILES.tag) {
            return Ok(());
        }
        let may_differ_below = self.settings.min_age_may_differ_below(old, new);
        let mut pending = vec![(top, new.to_vec())];
        while let Some((ino, path)) = pending.pop() {
            self.check_in_place_file_may_be_at(&self.fs.inode(ino)?, &path)?;
            if may_differ_below {
                for child in self.catalog.children(ino, 0) {
                    pending.push((child.ino, [&path, &b"/"[..], &child.name].concat()));
                }
            }
        }
        Ok(())
    }
}
