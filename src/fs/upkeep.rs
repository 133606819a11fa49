//! The worker's side of the commands that look after a mounted store: `backup`, `scrub`, `heal` and `disk`.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::stream::protocol::{JobOrder, JobOutcome, Response};
use super::{Call, Fs, Result};
use crate::catalog::{Catalog, Change};
use crate::clock;
use crate::events::Kind;
use crate::format::Features;
use crate::ids::Time;

/// What a backup starts from. As a file, it is a line of JSON with the head, and then the catalog's changes.
pub struct Image {
    pub head: ImageHead,
    pub catalog: Catalog,
}

#[derive(Serialize, Deserialize)]
pub struct ImageHead {
    pub store: uuid::Uuid,
    /// The image has all that was written before this. A follower's has what it could show by then.
    pub time: Time,
    pub features: Features,
}

impl Image {
    pub fn decode(bytes: &[u8]) -> Option<Image> {
        let (head, changes) = bytes.split_at(bytes.iter().position(|byte| *byte == b'\n')?);
        let mut catalog = Catalog::default();
        for change in Change::decode_each(&changes[1..]) {
            catalog.apply(change?);
        }
        Some(Image { head: serde_json::from_slice(head).ok()?, catalog })
    }
}

/// The time is kept as the mtime of an empty file in STORE. So a full store can note it, and so can a follower.
#[derive(Default)]
pub struct LastBackup {
    path: OnceLock<PathBuf>,
    time: Mutex<Option<Time>>,
}

impl LastBackup {
    pub fn keep_in(&self, path: PathBuf) {
        *self.time.lock() = path.metadata().and_then(|file| file.modified()).ok().map(Time::from);
        self.path.get_or_init(|| path);
    }

    pub fn time(&self) -> Option<Time> {
        *self.time.lock()
    }
}

impl Fs {
    /// The file that [`Image::decode`] reads. It waits for storage.
    pub fn encode_image(&self) -> crate::error::Result<Vec<u8>> {
        let bookie = &self.bookie;
        let time = Time::now();
        if let Some(follower) = &bookie.follower {
            follower.catch_up_fully();
        }
        let mut image = bookie.imager.take()?;
        // A backup must have no entry that a power cut could take from the store, which would then write others in its
        // place. Where no sync works any more, a backup is needed all the more.
        let _ = bookie.committer.wait_for_sync();
        // A feature is listed before its first row is written, so this list covers the image.
        let medium = &bookie.context.medium;
        let features =
            if bookie.follower.is_some() { medium.features()? } else { bookie.upgrader.features() };
        let head = ImageHead { store: medium.identity(), time, features };
        let head = serde_json::to_string(&head).expect("plain data always encodes") + "\n";
        image.splice(..0, head.into_bytes());
        Ok(image)
    }

    pub(super) fn note_backup(&self, call: &Call, time: Time) -> Result<Response> {
        call.caller.check_operator()?;
        *self.last_backup.time.lock() = Some(time);
        if let Some(path) = self.last_backup.path.get() {
            // If STORE takes no file, the time lasts as long as this worker.
            let _ = File::create(path).and_then(|file| file.set_modified(time.into()));
        }
        let text = format!("a backup as of {time} was made by {}", call.caller);
        self.bookie.context.events.fold(Kind::Notice, "backup".into(), text);
        Ok(Response::Done)
    }

    pub(super) fn ask_for_job(
        &self,
        call: &Call,
        order: JobOrder,
        asked: Option<Duration>,
    ) -> Result<Response> {
        call.caller.check_operator()?;
        let asked = asked.unwrap_or_else(clock::monotonic);
        let state = match order {
            JobOrder::Scrub => self.bookie.scrubber.jobs.ask((), asked).map(JobOutcome::Scrubbed),
            JobOrder::RemoveDisk(dir) => self.bookie.disks.removals.ask(dir, asked).map(|outcome| {
                outcome.map_or_else(JobOutcome::Failed, |moved_bytes| JobOutcome::Removed { moved_bytes })
            }),
            JobOrder::Heal { backup } => {
                let state = self.bookie.healer.jobs.ask(backup, asked);
                state.map(|outcome| outcome.map_or_else(JobOutcome::Failed, JobOutcome::Healed))
            }
        };
        Ok(Response::Job { asked, state })
    }

    pub(super) fn add_disk(&self, call: &Call, dir: &Path) -> Result<Response> {
        call.caller.check_operator()?;
        Ok(match self.bookie.disks.add(dir) {
            Ok(()) => Response::Done,
            Err(error) => Response::Failed(error.to_string()),
        })
    }
}
