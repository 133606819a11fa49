//! Leaves out the copies that a rotator has made of ledgers that are still there, as with `copytruncate` and
//! `on-truncate=retire`. The ledger has the same lines, and it has their times too.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::source::{Key, Packing, Standing};
use super::{Query, Source, unpack};
use crate::text::KIB;

/// Names and times say what a file can be a copy of. So much of its text then has to agree.
const COMPARED: u64 = 64 * KIB;

/// A suspect with its size, and an original.
type Pair = (Key, u64, Key);

#[derive(Default)]
pub struct Copies {
    /// What the last round has found.
    verdicts: HashMap<Pair, bool>,
}

impl Copies {
    pub fn leave_out(
        &mut self,
        sources: &[Arc<Source>],
        query: &Query,
        is_last_round: bool,
    ) -> Vec<Arc<Source>> {
        let known = std::mem::take(&mut self.verdicts);
        let mut plain_by_log: HashMap<&Path, Vec<&Source>> = HashMap::new();
        for source in sources.iter().filter(|source| source.packing == Packing::Plain) {
            plain_by_log.entry(&source.unrotated).or_default().push(source);
        }
        let mut is_copy_of = |suspect: &Source, original: &Source| {
            let pair = (suspect.key(), suspect.extent.size, original.key());
            let verdict = known.get(&pair).copied().unwrap_or_else(|| {
                // The rotator may have deleted either since it was listed. If it was the original, the next round
                // goes on in the copy. With no next round, the copy is all that is left to read.
                starts_alike(suspect, original)
                    .unwrap_or_else(|_| suspect.is_deleted() || original.is_deleted() && !is_last_round)
            });
            self.verdicts.insert(pair, verdict);
            verdict
        };
        let mut kept = Vec::new();
        for source in sources {
            let is_suspect = source.standing == Standing::OnlyRotated && source.may_have(&query.times);
            let mut originals = plain_by_log.get(source.unrotated.as_path()).into_iter().flatten();
            if !(is_suspect && originals.any(|it| may_be_made_from(source, it) && is_copy_of(source, it))) {
                kept.push(source.clone());
            }
        }
        kept
    }
}

/// Logs of different days can have the same text, so that alone must not decide.
fn may_be_made_from(suspect: &Source, original: &Source) -> bool {
    let made = suspect.extent.mtime;
    let is_packed = suspect.packing != Packing::Plain;
    let is_named_after = suspect.name.rsplit_once('.').is_some_and(|(stem, _)| stem == original.name);
    // logrotate gives it the mtime that the original had a moment before the rotation.
    let has_its_time = (original.extent.earliest..=original.extent.mtime).contains(&made);
    let was_packed = is_packed && (has_its_time || is_named_after);
    let was_there_then = original.extent.earliest <= made
        && match original.standing {
            Standing::Current => true,
            Standing::Former => original.extent.retired.is_some_and(|retired| made <= retired),
            Standing::OnlyRotated => false,
        };
    original.extent.id < suspect.extent.id && (was_packed || was_there_then)
}

fn starts_alike(suspect: &Source, original: &Source) -> Result<bool> {
    // A listing is not of one instant: the original may have grown after it was listed, and before it was copied.
    let original = &original.with_present_size()?;
    if suspect.packing == Packing::Plain && suspect.extent.size > original.extent.size {
        return Ok(false);
    }
    let start = |source| -> Result<Vec<u8>> {
        let mut start = Vec::new();
        unpack::text_of(source)?.take(COMPARED).read_to_end(&mut start)?;
        Ok(start)
    };
    Ok(start(original)?.starts_with(&start(suspect)?))
}
