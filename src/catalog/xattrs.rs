//! The rows of extended attributes. ACLs are two of those, under a feature of their own.

use super::{Acl, Catalog, ExtensionKey, Name, Owner};
use crate::format::{ACLS, Feature, XATTRS};
use crate::ids::Ino;

pub const ACCESS_ACL: &[u8] = b"system.posix_acl_access";
pub const DEFAULT_ACL: &[u8] = b"system.posix_acl_default";

/// A name and its value.
pub type Xattr = (Name, Box<[u8]>);

pub fn is_acl(name: &[u8]) -> bool {
    name == ACCESS_ACL || name == DEFAULT_ACL
}

pub fn feature_of_xattr(name: &[u8]) -> Feature {
    if is_acl(name) { ACLS } else { XATTRS }
}

impl ExtensionKey {
    pub fn of_xattr(ino: Ino, name: &[u8]) -> ExtensionKey {
        ExtensionKey { owner: Owner::Inode(ino), tag: feature_of_xattr(name).tag, name: name.into() }
    }
}

impl Catalog {
    /// In order of their names.
    pub fn xattrs(&self, ino: Ino) -> Vec<Xattr> {
        let keys = self.extensions_of(Owner::Inode(ino)).map(|(key, _)| key);
        let names = keys.filter(|key| key.tag == XATTRS.tag || key.tag == ACLS.tag).map(|key| &key.name);
        let mut xattrs: Vec<_> =
            names.filter_map(|name| Some((name.clone(), self.xattr(ino, name)?))).collect();
        xattrs.sort();
        xattrs
    }

    pub fn xattr(&self, ino: Ino, name: &[u8]) -> Option<Box<[u8]>> {
        let value = self.extension(&ExtensionKey::of_xattr(ino, name))?;
        if name == ACCESS_ACL {
            return Some(Acl::decode(value)?.with_mode(self.inode(ino)?.mode).encode());
        }
        Some(value.into())
    }
}
