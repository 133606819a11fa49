//! Holds the rules against the mount's names, to warn of those that are probably mistakes.

use std::collections::VecDeque;

use super::Reports;
use crate::catalog::{Body, Inode};
use crate::config::{Doubt, NameKind, Tree};
use crate::events::Kind;
use crate::fs::Fs;
use crate::ids::Ino;

/// Anyone can ask for a report, so one looks at no more names than this, the nearest to the root first.
const SAMPLE_NAMES: usize = 2048;

impl Reports {
    pub(super) fn doubts(&self) -> Vec<Doubt> {
        let host_paths = self.host_paths.each_ref().map(|path| path.as_path());
        self.fs.bookie.context.settings().doubts(&*self.fs, &host_paths)
    }

    /// Records an event for each doubt, and returns them.
    pub fn record_doubts(&self) -> Vec<Doubt> {
        let doubts = self.doubts();
        for doubt in &doubts {
            self.fs.bookie.context.events.fold(Kind::Notice, doubt.to_string(), doubt.to_string());
        }
        doubts
    }
}

fn kind(inode: &Inode) -> NameKind {
    match inode.body {
        Body::File(_) | Body::InPlace { .. } => NameKind::File,
        Body::Directory => NameKind::Directory,
        _ => NameKind::Other,
    }
}

impl Tree for Fs {
    fn kind_of(&self, path: &str) -> Option<NameKind> {
        let catalog = &self.bookie.catalog;
        let ino = path.split('/').try_fold(Ino::ROOT, |dir, name| catalog.lookup(dir, name.as_bytes()))?;
        catalog.inode(ino).as_ref().map(kind)
    }

    fn sample(&self) -> Vec<(Vec<u8>, NameKind)> {
        let mut sample = Vec::new();
        let mut pending = VecDeque::from([(Ino::ROOT, Vec::new())]);
        while let Some((dir, prefix)) = pending.pop_front() {
            for child in self.bookie.catalog.children(dir, 0) {
                if sample.len() == SAMPLE_NAMES {
                    return sample;
                }
                let Some(inode) = &child.inode else { continue };
                let path = [&prefix, &child.name[..]].concat();
                if inode.is_dir() && path.len() < libc::PATH_MAX as usize {
                    pending.push_back((child.ino, [&path, &b"/"[..]].concat()));
                }
                sample.push((path, kind(inode)));
            }
        }
        sample
    }
}
