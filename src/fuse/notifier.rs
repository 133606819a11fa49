//! What the notifier is shown. Its calls have taken effect already, so they are answered and not carried out.

use super::Adapter;
use crate::fs::{Attr, Call, Error, Happening, Result};
use crate::ids::Ino;

impl Adapter {
    pub(super) fn is_from_notifier(&self, call: &Call) -> bool {
        self.fs.notices.given_by(call.caller.pid).is_some()
    }

    /// The kernel may have cached a file that was renamed onto the log's name since the roll. It would then move that
    /// one to the rolled name, and show it there until it next asks.
    pub(super) fn rename_for_notifier(&self, call: &Call) -> Option<Result<()>> {
        let notice = self.fs.notices.given_by(call.caller.pid)?;
        let catalog = &self.fs.bookie.catalog;
        let lineage_of = |ino| catalog.ledger_of(ino).map(|(_, ledger)| ledger.file);
        let there_now = catalog.lookup(notice.dir, &notice.name);
        let is_replaced = there_now.is_some_and(|ino| lineage_of(ino) != lineage_of(notice.ino));
        Some(if is_replaced { Err(Error::NotFound) } else { Ok(()) })
    }

    /// What a name led to before the notice that is being given. `None` for other callers and other names.
    pub(super) fn lookup_for_notifier(&self, call: &Call, dir: Ino, name: &[u8]) -> Option<Result<Attr>> {
        let notice = self.fs.notices.given_by(call.caller.pid).filter(|notice| notice.dir == dir)?;
        match &notice.what {
            Happening::RenamedTo(new_name) if **new_name == *name => Some(Err(Error::NotFound)),
            _ if *notice.name != *name => None,
            Happening::Created => Some(Err(Error::NotFound)),
            Happening::RenamedTo(_) | Happening::Appended => self.attr_for_notifier(call),
        }
    }

    /// The file that the notice is about. `None` for other callers.
    pub(super) fn attr_for_notifier(&self, call: &Call) -> Option<Result<Attr>> {
        let notice = self.fs.notices.given_by(call.caller.pid)?;
        // The kernel must show nobody else what it learns from this.
        Some(self.fs.attr(call, notice.ino).map(|attr| Attr { changes_elsewhere: true, ..attr }))
    }
}
