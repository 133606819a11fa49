//! Opens the entry logs of a local store that is mounted, to read them with no lock.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::local_segment::LocalSegment;
use super::{DirId, Layout, Role, Segment, SegmentId};

pub struct LiveLogs(BTreeMap<DirId, PathBuf>);

impl LiveLogs {
    /// It has none unless `store` is the local store of this [`super::Medium::identity`].
    pub fn of(store: &Path, identity: uuid::Uuid) -> LiveLogs {
        let layout = Layout::listed(store).ok().filter(|layout| layout.journal_id() == identity);
        let dirs = layout.iter().flat_map(Layout::numbered_dirs);
        LiveLogs(dirs.filter(|(role, ..)| *role == Role::Ledger).map(|(_, id, path)| (id, path)).collect())
    }

    pub fn open(&self, id: SegmentId) -> Option<Arc<dyn Segment>> {
        let path = self.0.get(&id.dir)?.join(id.name());
        Some(Arc::new(LocalSegment { file: File::open(&path).ok()?, location: (&path).into() }))
    }
}
