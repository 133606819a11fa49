//! Changes that bookiefs cannot make. Given ENOSYS, the kernel would refuse them by itself, with no event.

use fuser::Errno;

use super::Adapter;
use crate::fs::{Call, Error, Unsupported};
use crate::ids::Ino;

impl Adapter {
    pub(super) fn refuse_unsupported(&self, call: &Call, ino: Ino, what: Unsupported) -> Errno {
        let subject = match what {
            // Copying a tree tries this for each file, so the event names none.
            Unsupported::Attributes => "set an extended attribute".into(),
            Unsupported::Allocation => format!("fallocate {}", self.fs.bookie.catalog.describe(ino)),
            Unsupported::TemporaryFile => format!("create in {}", self.fs.bookie.catalog.describe(ino)),
        };
        let error = Error::from(what);
        self.fs.explain(call, &subject, &error);
        error.into()
    }
}
