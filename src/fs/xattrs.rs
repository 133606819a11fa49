//! Extended attributes and ACLs. The kernel checks who may read and set them.

use std::sync::atomic::Ordering;

use super::op::{Op, Subject};
use super::{Call, Error, Fs, Invalid, Limit, Result, Unsupported};
use crate::catalog::{
    ACCESS_ACL, Acl, Body, Change, DEFAULT_ACL, ExtensionKey, Inode, Name, Xattr, feature_of_xattr, is_acl,
};
use crate::history::{Event, bounded};
use crate::ids::Ino;
use crate::space::Access;

/// For all of one inode's together: four times what ext4 holds. A roll copies them within one journal record.
const MAX_XATTR_BYTES: u64 = 16 << 10;
/// What a row takes besides its name and value.
const ROW_BYTES: u64 = 16;
const TRUSTED: &[u8] = b"trusted.";
const NAMESPACES: [&[u8]; 3] = [b"user.", b"security.", TRUSTED];
/// Each write would have to remove it, and on a `nosuid` mount it does nothing.
const CAPABILITY: &[u8] = b"security.capability";

/// What must be so before an attribute is set.
#[derive(Clone, Copy, PartialEq)]
pub enum Precondition {
    None,
    Absent,
    Present,
}

pub(super) fn bytes_of(xattrs: &[Xattr]) -> u64 {
    xattrs.iter().map(|(name, value)| ROW_BYTES + (name.len() + value.len()) as u64).sum()
}

/// Fails unless one inode can have all of these.
pub fn check_xattrs(xattrs: &[Xattr]) -> Result<()> {
    for (name, _) in xattrs {
        if **name == *CAPABILITY {
            return Err(Unsupported::Capability.into());
        }
        if !is_acl(name) && !NAMESPACES.iter().any(|start| name.starts_with(start) && **name != **start) {
            return Err(Unsupported::Namespace.into());
        }
    }
    if bytes_of(xattrs) > MAX_XATTR_BYTES {
        return Err(Limit::Xattrs(MAX_XATTR_BYTES).into());
    }
    Ok(())
}

impl Fs {
    pub fn xattr(&self, ino: Ino, name: &[u8]) -> Result<Box<[u8]>> {
        self.bookie.catalog.xattr(self.inode_with_xattrs_of(ino), name).ok_or(Error::NoSuchXattr)
    }

    pub fn xattr_names(&self, call: &Call, ino: Ino) -> Vec<Name> {
        let names =
            self.bookie.catalog.xattrs(self.inode_with_xattrs_of(ino)).into_iter().map(|(name, _)| name);
        names.filter(|name| call.caller.uid == 0 || !name.starts_with(TRUSTED)).collect()
    }

    /// A rolled file that has been deleted shows the mode of its writers' new file, and so must have its ACL.
    fn inode_with_xattrs_of(&self, ino: Ino) -> Ino {
        match self.bookie.catalog.inode(ino) {
            Some(_) => ino,
            None => self.files.lock().heir_of(ino).unwrap_or(ino),
        }
    }

    pub fn set_xattr(
        &self,
        call: &Call,
        ino: Ino,
        name: &[u8],
        value: &[u8],
        precondition: Precondition,
    ) -> Result<()> {
        self.change_xattr(call, ino, name, |op| {
            match (precondition, op.catalog.xattr(ino, name)) {
                (Precondition::Absent, Some(_)) => return Err(Error::Exists),
                (Precondition::Present, None) => return Err(Error::NoSuchXattr),
                _ => {}
            }
            if is_acl(name) {
                let acl = Acl::decode(value).ok_or(Invalid::Acl)?;
                if name == ACCESS_ACL {
                    return op.set_access_acl(ino, &acl);
                }
            }
            op.set_xattr(ino, name, value)
        })
    }

    pub fn remove_xattr(&self, call: &Call, ino: Ino, name: &[u8]) -> Result<()> {
        self.change_xattr(call, ino, name, |op| {
            // As on ext4, an ACL that is not there can be removed.
            if op.catalog.xattr(ino, name).is_none() && !is_acl(name) {
                return Err(Error::NoSuchXattr);
            }
            op.remove_xattr(ino, name);
            Ok(())
        })
    }

    fn change_xattr(
        &self,
        call: &Call,
        ino: Ino,
        name: &[u8],
        stage: impl FnOnce(&mut Op) -> Result<()>,
    ) -> Result<()> {
        self.change(call, "change the extended attributes of", Subject::Inode(ino), |op| {
            if op.already_done().is_some() {
                return Ok(());
            }
            if is_acl(name) && self.kernel_ignores_acls.load(Ordering::Relaxed) {
                return Err(Unsupported::AclsUntilRemount.into());
            }
            op.allows(Access::Alter)?;
            stage(op)?;
            op.update(ino, |_| {})?;
            op.commit(Access::Alter, 0)
        })
    }
}

impl Op<'_> {
    /// Nothing else may be staged yet, as a ring may drop a part for it.
    fn set_xattr(&mut self, ino: Ino, name: &[u8], value: &[u8]) -> Result<()> {
        let mut xattrs = self.catalog.xattrs(ino);
        xattrs.retain(|(other, _)| **other != *name);
        xattrs.push((name.into(), value.into()));
        check_xattrs(&xattrs)?;
        self.fs.bookie.upgrader.require(&feature_of_xattr(name))?;
        self.admit_xattrs(ino, bytes_of(&xattrs))?;
        self.add_xattrs(ino, vec![(name.into(), value.into())]);
        self.record_if_acl(ino, name, Some(value));
        Ok(())
    }

    fn remove_xattr(&mut self, ino: Ino, name: &[u8]) {
        if self.catalog.xattr(ino, name).is_some() {
            self.changes.push(Change::Extension(ExtensionKey::of_xattr(ino, name), None));
            self.record_if_acl(ino, name, None);
        }
    }

    fn record_if_acl(&mut self, ino: Ino, name: &[u8], value: Option<&[u8]>) {
        if !is_acl(name) {
            return;
        }
        let [old, new] = [self.catalog.acl(ino, name), value.and_then(Acl::decode)];
        if old != new {
            let show =
                |acl: Option<Acl>| acl.map_or("none".into(), |acl| bounded(&acl.to_string()).to_owned());
            let acl = if name == ACCESS_ACL { "access" } else { "default" }.into();
            self.record_on_inode(Event::Acl { acl, old: show(old), new: show(new) }, ino);
        }
    }

    fn set_access_acl(&mut self, ino: Ino, acl: &Acl) -> Result<()> {
        if acl.is_extended() {
            self.set_xattr(ino, ACCESS_ACL, &acl.encode())?;
        } else {
            self.remove_xattr(ino, ACCESS_ACL);
        }
        let caller = self.call.caller;
        self.update_rights(ino, |inode| {
            inode.mode = acl.set_in(inode.mode);
            let setgid = libc::S_ISGID as u16;
            if inode.mode & setgid != 0 && caller.uid != 0 && !caller.is_in_group(inode.gid) {
                inode.mode &= !setgid;
            }
        })
    }

    /// Stages rows whose features the store lists already.
    pub(super) fn add_xattrs(&mut self, ino: Ino, xattrs: Vec<Xattr>) {
        for (name, value) in xattrs {
            self.changes.push(Change::Extension(ExtensionKey::of_xattr(ino, &name), Some(value)));
        }
    }

    /// The mode and the ACLs of a new inode in `dir`, whose maker has asked for `mode`. `body` is absent for a ledger.
    pub(super) fn inherit_rights(&self, dir: Ino, body: Option<&Body>, mode: u16) -> (u16, Vec<Xattr>) {
        if matches!(body, Some(Body::Symlink(_))) {
            return (mode, Vec::new());
        }
        let Some(default) = self.catalog.acl(dir, DEFAULT_ACL) else {
            return (mode & !self.call.umask, Vec::new());
        };
        let mut acls = Vec::new();
        if default.is_extended() {
            acls.push((ACCESS_ACL.into(), default.encode()));
        }
        if body == Some(&Body::Directory) {
            acls.push((DEFAULT_ACL.into(), default.encode()));
        }
        (mode & default.set_in(mode), acls)
    }

    /// The mode to show the kernel. One that ignores ACLs must leave a file that has one to its owner.
    pub(super) fn mode_for_kernel(&self, ino: Ino, inode: &Inode) -> u16 {
        let has_ignored_acl = self.fs.kernel_ignores_acls.load(Ordering::Relaxed)
            && self.catalog.acl(ino, ACCESS_ACL).is_some();
        if has_ignored_acl { inode.mode & !0o077 } else { inode.mode }
    }
}
