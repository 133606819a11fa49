//! Reads a store back: the catalog, and the journal from the catalog's mark.

use super::replay::{read_to_end, replay};
use super::write_cache::WriteCache;
use crate::catalog::{Catalog, CatalogFile};
use crate::entry_log;
use crate::error::{Damage, Error, Result};
use crate::ids::LogId;
use crate::journal::{self, JournalSegment, Position, Ring};
use crate::medium::{Advice, Kind, Medium, SegmentId};

/// How often a follower tries to load a catalog that its holder keeps replacing.
const LOAD_ATTEMPTS: u32 = 9;

pub(super) struct Recovered {
    pub catalog_file: CatalogFile,
    pub catalog: Catalog,
    pub cache: WriteCache,
    /// Where replay stopped.
    pub end: Position,
}

/// What recovery finds out besides, for going on to write. A follower has no need of it.
pub(super) struct Tail {
    /// The segment in which the journal ends.
    pub segment: JournalSegment,
    /// The entry logs of a step that never committed, or that committed and did not get to delete them.
    pub unlisted_logs: Vec<SegmentId>,
}

/// Makes sure that what recovery is about to read is on the disk. A process that died may have left it
/// in a cache: unsynced, or, after a failed sync, never to be written at all. `warm` says that no sync has failed,
/// so the cache can be kept.
pub(super) fn sync_what_was_left(medium: &dyn Medium, warm: bool) -> Result<()> {
    let mut ids = medium.list()?;
    ids.retain(|id| matches!(id.kind, Kind::Catalog | Kind::Journal));
    for id in &ids {
        let file = medium.open(*id)?;
        file.sync()?;
        if !warm {
            file.advise(Advice::Uncache, 0, 0);
        }
    }
    ids.dedup_by_key(|id| (id.kind, id.dir));
    ids.into_iter().try_for_each(|id| medium.sync_names(id))
}

/// Reads a store that nobody else writes. Entries beyond `cache_limit` stay in the journal, and are served from there.
pub(super) fn recover(medium: &dyn Medium, cache_limit: u64) -> Result<(Recovered, Tail)> {
    let (catalog_file, mut catalog) = CatalogFile::load(medium)?;
    let unlisted_logs = unlisted_logs(medium, &catalog)?;
    let mut cache = WriteCache::default();
    let mut at = catalog.mark();
    let reader = read_to_end(medium, &mut at, |found| replay(found, &mut catalog, &mut cache, cache_limit))?;
    let tail = Tail { segment: reader.segment().clone(), unlisted_logs };
    Ok((Recovered { catalog_file, catalog, cache, end: reader.position() }, tail))
}

/// Reads the catalog of a store that another host writes. The follower goes on from there.
pub(super) fn load_for_following(medium: &dyn Medium) -> Result<Recovered> {
    let mut attempts = 1;
    loop {
        match CatalogFile::load(medium) {
            Ok((catalog_file, catalog)) => {
                return Ok(Recovered {
                    catalog_file,
                    end: catalog.mark(),
                    catalog,
                    cache: WriteCache::default(),
                });
            }
            // The holder may have replaced a segment between its being listed and its being opened.
            Err(error) if !error.is_out_of_reach() && attempts < LOAD_ATTEMPTS => attempts += 1,
            Err(error) => return Err(error),
        }
    }
}

/// Starts a new run of the journal after `end`.
pub(super) fn resume_journal(
    medium: &dyn Medium,
    segment: JournalSegment,
    end: Position,
) -> Result<(journal::Writer, Ring)> {
    let (ring, ready) = Ring::open(medium, end.segment)?;
    let mut writer = journal::Writer::resume(segment, end);
    for segment in ready {
        writer.add_ready(segment);
    }
    writer.strike_out_leftovers()?;
    Ok((writer, ring))
}

fn unlisted_logs(medium: &dyn Medium, catalog: &Catalog) -> Result<Vec<SegmentId>> {
    let found = medium.list_of(Kind::EntryLog)?;
    let is_listed =
        |id: &SegmentId| catalog.logs().get(&LogId(id.number)).is_some_and(|log| log.dir == id.dir);
    let unlisted: Vec<_> = found.iter().copied().filter(|id| !is_listed(id)).collect();
    let mut listed = catalog.logs().iter().map(|(id, log)| entry_log::segment_id(*id, log.dir));
    let missing = listed.find(|id| found.binary_search(id).is_err());
    // One log missing and another unlisted is what the loss of a compaction's edit leaves. The unlisted
    // log is then the only copy of its blocks, and must not be cleared as debris.
    if let (Some(missing), Some(stray)) = (missing, unlisted.first()) {
        return Err(Error::damaged(
            medium.location(missing),
            Damage::MissingBesideUnknown(medium.location(*stray)),
        ));
    }
    Ok(unlisted)
}
