//! Birth times. Reading never changes an atime, so that is the birth time until someone sets it.
//! Only then does the birth time need a row.

use std::time::Duration;

use super::op::Op;
use super::{Attr, Fs, Result};
use crate::catalog::{Change, ExtensionKey};
use crate::format::BIRTH_TIMES;
use crate::ids::{Ino, Time};
use crate::medium::encode;

/// `touch` makes a file and then sets its times to now. An atime this recent is left as it is.
const JUST_NOW: Duration = Duration::from_secs(1);

fn key(ino: Ino) -> ExtensionKey {
    ExtensionKey::of_inode(ino, BIRTH_TIMES.tag)
}

impl Fs {
    pub fn birth(&self, attr: &Attr) -> Time {
        let row = self.bookie.catalog.extension(&key(attr.ino));
        row.and_then(|value| postcard::from_bytes(&value).ok()).unwrap_or(attr.inode.atime)
    }
}

impl Op<'_> {
    /// Stages the birth time's row, if an inode needs one to get `atime`. Returns the atime to give it.
    pub(super) fn keep_birth(&mut self, ino: Ino, atime: Time) -> Result<Time> {
        let old = self.fs.inode(ino)?.atime;
        if atime == old || self.catalog.extension(&key(ino)).is_some() {
            return Ok(atime);
        }
        if atime == self.call.now && atime.distance_to(old) < JUST_NOW {
            return Ok(old);
        }
        // The call matters more than the birth time.
        if self.fs.bookie.upgrader.offer(&BIRTH_TIMES)? {
            let mut value = Vec::new();
            encode(&old, &mut value);
            self.changes.push(Change::Extension(key(ino), Some(value.into())));
        }
        Ok(atime)
    }

    pub(super) fn copy_birth(&mut self, from: Ino, to: Ino) {
        if let Some(value) = self.catalog.extension(&key(from)) {
            self.changes.push(Change::Extension(key(to), Some(value)));
        }
    }
}
