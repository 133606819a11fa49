//! What a record says of a change, and how much it matters.

use crate::catalog::{Body, Change, Inode, Ledger};
use crate::fs::op::Op;
use crate::history::{Author, Event, File, Importance, RecordedPath};
use crate::ids::Ino;

/// A record that has yet to get its time and its place.
#[derive(Clone)]
pub struct Draft {
    pub(super) event: Event,
    pub(super) file: Option<File>,
    /// If it is absent, the caller is the author.
    pub(super) author: Option<Author>,
    pub(super) importance: Importance,
    /// The file has entries that `min-age` protects, which keeps it in being, or a digest, which has been charged to
    /// its owner. Either way, nobody gets any number of such files by making and deleting them.
    pub(super) is_established: bool,
}

impl Draft {
    pub(super) fn of_store(event: Event, author: Author) -> Draft {
        Draft {
            event,
            file: None,
            author: Some(author),
            importance: Importance::Vital,
            is_established: false,
        }
    }

    /// Has the record name a setting, where the caller has not asked for the change.
    pub fn caused_by(&mut self, cause: impl ToString) -> &mut Draft {
        self.author = Some(Author::of_cause(cause));
        self
    }

    /// Leaves each path its last `most` bytes.
    pub(super) fn cut_paths(&mut self, most: usize) {
        let own = self.file.as_mut().map(|file| &mut file.path);
        for path in own.into_iter().chain(self.event.other_paths_mut()) {
            path.cut_to(most);
        }
    }

    /// For a change that comes with an entry of `bytes`.
    pub fn grown_by(&mut self, bytes: u64) {
        if let Some(File { size: Some(size), .. }) = &mut self.file {
            *size += bytes;
        }
    }
}

fn kind_of(body: &Body) -> Option<&'static str> {
    match body {
        Body::File(_) => None,
        Body::InPlace { .. } => Some("in-place file"),
        Body::Directory => Some(File::DIRECTORY),
        Body::Symlink(_) => Some("symbolic link"),
        Body::Fifo => Some("FIFO"),
        Body::Socket => Some("socket"),
        Body::CharDevice(_) | Body::BlockDevice(_) => Some("device"),
    }
}

impl Op<'_> {
    /// Stages a record of `event`, about `ino` as it is before the staged changes, and by its name `path`.
    pub(in crate::fs) fn record(&mut self, event: Event, ino: Ino, path: &[u8]) -> &mut Draft {
        let draft = self.draft(event, ino, path);
        self.records.push_mut(draft)
    }

    /// As [`Op::record`], by any of its names. A file that has none left has had its last record.
    pub(in crate::fs) fn record_on_inode(&mut self, event: Event, ino: Ino) {
        if let Some(path) = self.catalog.path(ino) {
            self.record(event, ino, &path);
        }
    }

    /// Stages the record of the loss of a name, after which the file has another or is deleted.
    pub(in crate::fs) fn record_removal(&mut self, ino: Ino, dir: Ino, name: &[u8]) -> &mut Draft {
        let path = self.catalog.path_in(dir, name);
        let names = self.catalog.names_of(ino);
        if let Some((dir, name)) = names.iter().find(|other| (other.0, &*other.1) != (dir, name)) {
            let remains = RecordedPath::new(&self.catalog.path_in(*dir, name));
            return self.record(Event::Unlink { remains }, ino, &path);
        }
        // While the file is open its ledger stays, and must no longer count as one that a receipt covers.
        if self.files.is_open(ino)
            && let Some((id, _)) = self.catalog.ledger_of(ino)
            && self.catalog.digested(id).is_some()
        {
            self.changes.push(Change::digested(id, None));
        }
        self.record(Event::Delete, ino, &path)
    }

    /// Stages the records of what `new` changes in the owner and the mode of `ino`.
    pub(in crate::fs) fn record_rights(&mut self, ino: Ino, old: &Inode, new: &Inode) {
        if (old.uid, old.gid) != (new.uid, new.gid) {
            let [old, new] = [old, new].map(|inode| format!("{}:{}", inode.uid, inode.gid));
            self.record_on_inode(Event::Chown { old, new }, ino);
        }
        if old.mode != new.mode {
            let [old, new] = [old, new].map(|inode| format!("{:04o}", inode.mode));
            self.record_on_inode(Event::Chmod { old, new }, ino);
        }
    }

    pub(super) fn draft(&self, event: Event, ino: Ino, path: &[u8]) -> Draft {
        let inode =
            self.catalog.inode(ino).or_else(|| self.staged_inode(ino)).expect("the caller has found it");
        let id = inode.ledger();
        let ledger = id.and_then(|id| self.catalog.ledger(id));
        let is_protected = self.is_under_min_age(ino, ledger.as_ref(), path);
        let has_digest = id.is_some_and(|id| self.catalog.digested(id).is_some());
        let goes_under_min_age =
            event.other_path().is_some_and(|to| self.settings.policy_for(|| to.bytes()).min_age.is_some());
        let importance = match event {
            Event::Unprotect { .. } => Importance::Vital,
            Event::Delete if has_digest => Importance::Vital,
            Event::Rename { .. } if inode.is_dir() => Importance::Important,
            _ if is_protected || has_digest || goes_under_min_age => Importance::Important,
            _ => Importance::Ordinary,
        };
        let file = File {
            path: RecordedPath::new(if path.is_empty() { b"." } else { path }),
            kind: kind_of(&inode.body).map(str::to_owned),
            ledger: id,
            size: ledger.as_ref().map(|ledger| ledger.size),
            links: (inode.links > 1 && !inode.is_dir()).then_some(inode.links),
            protected: is_protected,
        };
        let has_entries = ledger.is_some_and(|ledger| ledger.entries() > 0);
        let is_established = has_digest || is_protected && has_entries;
        Draft { event, file: Some(file), author: None, importance, is_established }
    }

    /// Whether a `min-age` applies, even if it has run out.
    fn is_under_min_age(&self, ino: Ino, ledger: Option<&Ledger>, path: &[u8]) -> bool {
        let is_set_anywhere = self.settings.policies().any(|policy| policy.min_age.is_some());
        match ledger {
            Some(ledger) => {
                ledger.min_age().is_some() || is_set_anywhere && self.work_out_policy(ino).min_age.is_some()
            }
            None => is_set_anywhere && self.settings.policy_for(|| path.to_vec()).min_age.is_some(),
        }
    }
}
