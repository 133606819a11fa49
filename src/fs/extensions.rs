//! Rows that belong to a feature of the format.

use super::op::Subject;
use super::{Call, Fs, Result};
use crate::catalog::{Change, ExtensionKey};
use crate::format::Feature;
use crate::ids::Ino;
use crate::space::Access;

impl Fs {
    /// Sets the field that `feature` adds to an inode. The store is upgraded first, if it has to be.
    pub fn set_extension(&self, call: &Call, feature: &Feature, ino: Ino, value: &[u8]) -> Result<()> {
        self.change(call, "change", Subject::Inode(ino), |op| {
            self.inode(ino)?;
            let tag = self.bookie.upgrader.require(feature)?;
            let key = ExtensionKey::of_inode(ino, tag);
            op.changes.push(Change::Extension(key, Some(value.into())));
            op.commit_step(Access::Alter)
        })
    }
}
