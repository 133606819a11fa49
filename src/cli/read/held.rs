//! Keeps a log's file open for a follower that has no cursor, as `tail -F` does, so that it can be read to its end
//! after it has been deleted.

use std::collections::BTreeMap;

use anyhow::Result;

use super::Args;
use super::printer::{Printer, Stop};
use crate::catalog::Cursor;
use crate::cli::log::Log;
use crate::cli::stream::Stream;
use crate::fs::stream::protocol::{Part, Request};
use crate::ids::{EntryId, LedgerId};

#[derive(Default)]
pub struct HeldFiles(BTreeMap<LedgerId, Stream>);

impl HeldFiles {
    /// Opens the file that is at the path, unless it is no longer the one that is listed.
    pub fn hold_current(&mut self, log: &Log, parts: &[Part]) {
        if let Some(Part { is_current: true, content: Some(current), .. }) = parts.last()
            && !self.0.contains_key(&current.info.id)
            && let Ok(mut stream) = Stream::open(&log.path())
            && stream.ledger(&Request::Info).is_ok_and(|found| found.id == current.info.id)
        {
            stream.name.clone_from(&log.name);
            self.0.insert(current.info.id, stream);
        }
    }

    pub fn get(&self, part: LedgerId) -> Option<&Stream> {
        self.0.get(&part)
    }

    /// Delivers what is left in the files that are no longer among `parts`, and closes those that have ended.
    pub fn drain_deleted(
        &mut self,
        args: &Args,
        parts: &[Part],
        positions: &mut BTreeMap<LedgerId, EntryId>,
    ) -> Result<()> {
        let is_listed =
            |id| parts.iter().filter_map(|part| part.content.as_ref()).any(|part| part.info.id == id);
        let deleted: Vec<_> = self.0.keys().copied().filter(|id| !is_listed(*id)).collect();
        for id in deleted {
            let stream = &self.0[&id];
            let own = stream.ledger(&Request::Info)?;
            // A file that has gone on to another ledger is listed under that one.
            if let Some(position) = positions.get_mut(&id).filter(|_| own.id == id) {
                if own.first_unconfirmed < own.entries.end {
                    let _ = stream.sync();
                }
                let mut printer = Printer::new(args, stream, Cursor::at(*position));
                let stop = printer.deliver(EntryId(u64::MAX))?;
                *position = printer.position();
                if stop == Stop::CaughtUp {
                    continue;
                }
            }
            self.0.remove(&id);
        }
        Ok(())
    }

    /// Closes the files that have left the path and have no writer. All of `parts` have been read.
    pub fn close_finished(&mut self, parts: &[Part]) {
        for part in parts.iter().filter(|part| !part.is_current) {
            if let Some(content) = part.content.as_ref().filter(|content| !content.has_writers) {
                self.0.remove(&content.info.id);
            }
        }
    }
}
