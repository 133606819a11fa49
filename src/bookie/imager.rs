//! Takes an image of the catalog: all its rows as of one instant, while changes go on.
//!
//! It is the stored catalog and what the write cache adds to that. So it needs no checkpoint, and works in a store that
//! is full, has failed or is followed. Appends wait only while the cache's part is copied, as they do at a checkpoint.

use std::sync::Arc;

use super::committer::Committer;
use super::log_manager::LogManager;
use super::open::Foundation;
use crate::error::Result;
use crate::locks::Mutex;

pub struct Imager {
    committer: Arc<Committer>,
    logs: Arc<Mutex<LogManager>>,
}

impl Imager {
    pub(super) fn new(parts: &Foundation) -> Imager {
        Imager { committer: parts.committer.clone(), logs: parts.logs.clone() }
    }

    /// The changes that make an empty catalog equal to the store's, encoded. They may not be durable yet.
    pub fn take(&self) -> Result<Vec<u8>> {
        loop {
            // A checkpoint holds this lock from its edit until it has let go of its generation.
            let logs = self.logs.lock();
            let catalog_file = logs.catalog_file().clone();
            let unstored = self.committer.unstored_changes();
            drop(logs);

            match catalog_file.encoded_changes() {
                Ok(mut changes) => {
                    changes.extend(unstored);
                    return Ok(changes);
                }
                // A merge has replaced the segment, which may have been overwritten since.
                Err(_) if self.logs.lock().catalog_file().id() != catalog_file.id() => {}
                Err(error) => return Err(error),
            }
        }
    }
}
